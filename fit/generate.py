"""Runs that open as a real one did, and then do one kind of work under one or two kinds of noise."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice
from random import Random

from fit import noise as noises
from fit.material import Material
from fit.runs import UNLABELLED_ROUNDS, Json, Label, Run, as_event
from fit.work import BUSY, STUCK, Work, call, say
from mastwatch.events import Event
from mastwatch.progress.fingerprint import strip_text

START = 1_790_000_000.0
# Stuck and busy runs have the same lengths, or the model would learn to tell them apart by length.
ROUNDS = (10, 10, 10, 12, 16, 36)
DUE_ROUND = 10
# The shares of runs whose talk is in another script, whose arguments were not captured, and that send fingerprints.
TRANSLATED, WITHOUT_ARGUMENTS, FINGERPRINTED = 0.2, 0.03, 0.1


def generated(corpus: list[Json], count: int, seed: int) -> Iterator[Run]:
    m = Material(corpus, Random(seed))
    for number in range(count):
        yield _run(m, m.rng.choice(STUCK if number % 2 else BUSY), number)


def _opening(m: Material) -> tuple[str, list[Json], list[Json]]:
    """Return a source, the start of one of its runs in which no call repeats, and the stretch of steps after that."""
    brief = m.rng.random() < 0.4
    while True:
        run = m.run()
        events = run["events"]
        start = m.rng.randrange(max(1, min(len(events), 16)))
        opening, stretch = events[:start], events[start : start + m.rng.choice([1, 1, 2, 2, 3, 4, 6, 8])]
        calls = [json.dumps([event["tool"], event.get("args")]) for event in opening if event["kind"] == "tool"]
        agents_own = all(
            event.get("role", "assistant") == "assistant" and event.get("result", "") is not None for event in stretch
        )
        if stretch and agents_own and brief:
            # Many runs get stuck, or get down to work, straight after their task.
            agent = stretch[-1]["agent"]
            looks = [call(agent, m.name(), {m.name(): m.name()}, m.sentences()) for _ in range(m.rng.randrange(-2, 4))]
            return run["source"], [say("user", agent, m.sentences(m.rng.randint(1, 2))), *looks], stretch
        if stretch and agents_own and len(set(calls)) == len(calls) > 1:
            return run["source"], opening, stretch


def _result_is_telling(step: Json) -> bool:
    """Whether a repeated call can be told from the next item of a batch, even if its arguments seem to differ."""
    return step["kind"] != "tool" or bool(step.get("error")) or len((step.get("result") or "").split()) > 20


def _run(m: Material, work: Work, number: int) -> Run:
    rng, stuck = m.rng, work in STUCK
    source, opening, stretch = _opening(m)
    # Local noise comes from one tool alone. Other noise is on the opening's calls too, which gives it away.
    local = rng.random() < 0.1 or sum(event["kind"] == "tool" for event in opening) < 2
    if local:
        makers, values = rng.sample(noises.LOCAL_NOISES, rng.choice([0, 0, 1])), noises.PLAIN_VALUES
    else:
        makers, values = rng.sample(noises.NOISES, rng.choice([0, 1, 1, 1, 1, 2])), noises.VALUES
    layers = [make(m, values) for make in makers]
    translated = rng.random() < TRANSLATED
    without_arguments = rng.random() < WITHOUT_ARGUMENTS and noises.stamp not in makers
    arguments_mislead = without_arguments or (noises.stamp in makers and local)

    # Notes in stock phrases keep bringing a new word for some rounds, and until then they look like edits.
    unlabelled = UNLABELLED_ROUNDS + 4 * (noises.journal in makers)

    name = "+".join([work.__name__, *(make.__name__ for make in makers)])
    run = Run(f"{name}:{number}", source, [], [], {"stuck" if stuck else "busy"})
    now, thinking, calls = START, rng.choice([1, 3, 10, 40]), 0
    rounds = islice(work(m, stretch[-1]["agent"], stretch), rng.choice(ROUNDS))
    for round_number, steps in enumerate([opening, *rounds]):
        for step in steps:
            calls += step["kind"] == "tool"
            step = noises.another_script(step) if translated and step.get("text") else step
            step = step | {"args": None} if without_arguments and step["kind"] == "tool" else step
            parts = [{"label": _label(round_number, stuck, unlabelled)} | step]
            if stuck and arguments_mislead and not _result_is_telling(step):
                parts[0]["label"] = None
            for layer in layers if round_number or not local else ():
                parts = [noisy for part in parts for noisy in layer(part, calls, now)]
            for part in parts:
                took = thinking * rng.uniform(0.7, 1.3)
                now += took + 0.1
                fields = {key: value for key, value in part.items() if key != "label"} | {"time": now}
                run.events += [
                    Event(kind="model", agent=part["agent"], time=now - 0.1, duration=took),
                    as_event(fields),
                ]
                run.labels += [None, part["label"]]
        if stuck and round_number <= DUE_ROUND:
            run.due = len(run.events)
    if rng.random() < FINGERPRINTED:
        run.name = f"{name}+fingerprints:{number}"
        for event in run.events:
            strip_text(event, b"any key")
    return run


def _label(round_number: int, stuck: bool, unlabelled_rounds: int) -> Label:
    """Round 0 is the opening, and in round 1 a stuck run does for the first time what it will then repeat."""
    if round_number == 0:
        return None
    if not stuck:
        return 0
    return 1 if round_number > 1 + unlabelled_rounds else None
