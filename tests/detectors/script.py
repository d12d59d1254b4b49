"""Write a run step by step, and play it through the detectors."""

import random
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.engine.record import RunRecord
from mastwatch.events import DEFAULT_SERVICE, Event, as_text, canonical_args, run_id
from mastwatch.handoffs import mark_handoff
from mastwatch.progress.fingerprint import strip_text

START = 1_790_000_000.0
NOUNS = [
    "anchor",
    "basil",
    "cedar",
    "dune",
    "ember",
    "fjord",
    "garnet",
    "heron",
    "indigo",
    "juniper",
    "kelp",
    "lotus",
    "maple",
    "nectar",
    "onyx",
    "pebble",
    "quartz",
    "raven",
    "saffron",
    "tundra",
    "umber",
    "violet",
    "walnut",
    "xenon",
    "yarrow",
    "zephyr",
    "acorn",
    "birch",
    "clover",
    "delta",
    "elm",
    "fern",
    "grove",
    "hazel",
    "iris",
    "jade",
    "kiwi",
    "larch",
    "moss",
    "nutmeg",
]


class Script:
    """Each step comes a model's turn after the last: 1 to 6 seconds, unless `after` says otherwise."""

    def __init__(self, seed=0, task="Please take care of the job described in the ticket."):
        self.random = random.Random(seed)
        self.events = []
        self.now = START
        self.deadline = None
        if task:
            self.user(task, after=0)

    def add(self, kind, after=None, **fields):
        self.now += self.random.uniform(1, 6) if after is None else after
        self.events.append(Event(kind=kind, time=self.now, **fields))
        return self

    def call(self, tool, args=None, result=None, *, agent="agent", error=False, after=None, duration=None):
        fields = {"duration": duration, "tool": tool, "args": canonical_args(args), "result": as_text(result)}
        return self.add("tool", after, agent=agent, error=error, **fields)

    def fail(self, tool, args=None, result=None, **more):
        return self.call(tool, args, result, error=True, **more)

    def say(self, text, agent="agent", to=None, *, role="assistant", after=None):
        return self.add("message", after, agent=agent, to=to, role=role, text=text)

    def user(self, text, to="agent", *, after=None):
        return self.say(text, "user", to, role="user", after=after)

    def hand(self, agent, to, reason=None):
        return self.add("handoff", agent=agent, to=to, text=reason)

    def model(self, agent="agent", **fields):
        return self.add("model", agent=agent, model="small", **fields)

    def end(self, **fields):
        return self.add("run_end", **fields)

    def work(self, steps, agent="agent"):
        for _ in range(steps):
            self.call("read_page", {"title": self.prose(3)}, self.prose(40), agent=agent)
        return self

    def rounds(self, count, due=7):
        """Count rounds from 0, and note the end of round number `due` as the latest place for a page."""
        for number in range(count):
            yield number
            if number + 1 == due:
                self.deadline = len(self.events) - 1

    def prose(self, words):
        return " ".join("".join(self.random.choices("bcdfgklmnprstvaeiou", k=6)) for _ in range(words))

    def uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def hex(self, digits=12):
        return f"{self.random.getrandbits(4 * digits):0{digits}x}"

    def stamp(self):
        return datetime.fromtimestamp(self.now, UTC).isoformat()

    def play(self, form="plain", **settings):
        return play(self.events, form, **settings)


def fail_loudly(name, error):
    raise error


def in_form(event, form):
    """Yield the event as another source would report it, with any events that such a source adds before it."""
    event = msgspec.structs.replace(event)
    mark_handoff(event)
    if form == "untimed":
        event.time = None
    elif form == "fingerprints":
        strip_text(event, b"a key")
    elif form == "live" and event.role == "assistant":
        before = None if event.time is None else event.time - 0.01
        call = {"agent": event.agent, "time": before}
        yield Event(kind="call_start", call_id="m", **call)
        yield Event(kind="model", call_id="m", duration=0.0, input_tokens=900, output_tokens=40, **call)
        if event.kind == "tool":
            event.call_id = "t"
            yield Event(kind="call_start", call_id="t", tool=event.tool, **call)
    yield event


def play(events, form="plain", suite=None, **settings):
    """Return each finding with the index of the scripted event that raised it.

    The events go through an engine, because it is the engine that makes one incident of a loop's many signals.
    """
    engine, found = Engine(DetectionConfig(**settings), price_calls=False), []
    engine._detector_failed = fail_loudly
    if suite:
        record = RunRecord(id=run_id(DEFAULT_SERVICE, "", ""), service=DEFAULT_SERVICE, name="")
        engine.admit(record).suite = suite
    for scripted, event in enumerate(events):
        for reported in in_form(event, form):
            reported.run, reported.execution = "", ""
            found += [(scripted, finding) for finding in engine.feed(reported)]
    return found


def pages(signals):
    return [(index, signal) for index, signal in signals if signal.severity == "page"]


def brief(signals, detector=None):
    return [(s.severity, s.mode, s.pattern) for _, s in signals if detector in (None, s.detector)]


class Case(NamedTuple):
    """A kind of run. `write` fills a script, and for a stuck run also sets its deadline."""

    name: str
    write: Callable
    timed: bool
    """It can be told from its opposite only by its timing."""
    text: bool
    """It needs the events' text, and not only their fingerprints."""
    quiet: bool
    """If it is healthy, it should raise no warning either."""

    @property
    def forms(self):
        return ["plain", "live", *["fingerprints"] * (not self.text), *["untimed"] * (not self.timed)]


def cases(registry):
    """Return a decorator that adds a case to `registry`."""

    def case(*, timed=False, text=False, quiet=True):
        def register(write):
            registry.append(Case(write.__name__, write, timed, text, quiet))
            return write

        return register

    return case
