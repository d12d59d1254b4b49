"""What gateways, shells and frameworks put around a run's content.

A noise is made once for a run, and then changes each of its steps, given the step's number and time.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from functools import cache
from random import Random

from fit.material import Material
from fit.runs import Json

Noise = Callable[[Json, int, float], list[Json]]
Value = Callable[[int, float], object]


def _clock(m: Material) -> Value:
    form = m.rng.choice(["%H:%M", "%H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%a, %d %b %Y %H:%M:%S GMT", "%Hh%Mm%Ss", "%s"])
    other = m.rng.choice([None, None, None, lambda now: int(now * 1000), lambda now: round(now % 10_000, 1)])
    return lambda _, now: other(now) if other else time.strftime(form, time.gmtime(now))


def _age(m: Material) -> Value:
    form, started = m.rng.choice(["{}", "{}s", "{} ms"]), []

    def value(_: int, now: float) -> object:
        started.append(now)
        return form.format(int((now - started[0]) * (1000 if "ms" in form else 1)))

    return value


def _counter(m: Material) -> Value:
    start = m.rng.choice([1, 1, 1, 100, 4711])
    return lambda number, _: start + number


def _gauge(m: Material) -> Value:
    form = m.rng.choice(["{}", "{}ms", "0.{}", "{} MB", "1.{}s", "{}{}"])
    return lambda *_: form.format(m.rng.randint(10, 999), m.rng.randint(10, 99))


def _id(m: Material) -> Value:
    return lambda *_: m.id()


def _total(m: Material) -> Value:
    """A budget that is used up, or a cost that adds up."""
    state, sign = [m.rng.choice([0, 200_000])], m.rng.choice([1, 1, -1])
    form = m.rng.choice([lambda n: n, lambda n: f"{n:,}", lambda n: f"${n / 10_000:.4f}"])

    least, most = m.rng.choice([(200, 900), (200, 900), (3, 3), (25, 25)])

    def value(*_: object) -> object:
        state[0] += m.rng.randint(least, most) * (sign if state[0] > 5000 else 1)
        return form(state[0])

    return value


def _countdown(m: Material) -> Value:
    form = m.rng.choice(["{left}", "{done}/200", "{done} of 200"])
    return lambda number, _: form.format(left=200 - number, done=number)


def _drift(m: Material) -> Value:
    state = [500.0]

    def value(*_: object) -> object:
        state[0] += m.rng.gauss(0, 5)
        return round(state[0], 1)

    return value


def _nickname(m: Material) -> Value:
    pool = m.names(m.rng.choice([4, 12, 200]))
    return lambda *_: "-".join(m.rng.sample(pool, 2))


def _letters(m: Material) -> Value:
    alphabet = "abcdefghijklmnopqrstuvwxyz" + m.rng.choice(["", "0123456789_"])
    return lambda *_: "".join(m.rng.choices(alphabet, k=8))


def _prose(m: Material) -> Value:
    if m.rng.random() < 0.5:
        return _stock_phrases(m)
    pool = [m.sentences() for _ in range(m.rng.choice([4, 10, 30]))]
    return lambda *_: m.rng.choice(pool)


def _stock_phrases(m: Material) -> Value:
    phrases = [[" ".join(m.common(size)) for _ in range(m.rng.randint(2, 6))] for size in (1, 5, 4)]
    return lambda *_: ", ".join(m.rng.choice(choices) for choices in phrases)


# These show for what they are from the loop alone. The others can be told from progress only by being everywhere.
PLAIN_VALUES = [_clock, _age, _counter, _gauge, _id]
VALUES = [*PLAIN_VALUES, _total, _countdown, _drift, _nickname, _letters, _prose]


def _on_results(change: Callable[[str, int, float], str]) -> Noise:
    def noise(step: Json, number: int, now: float) -> list[Json]:
        known = step["kind"] == "tool" and step.get("result") is not None
        return [step | {"result": change(step["result"], number, now)} if known else step]

    return noise


def _labelled(m: Material, values: list[Callable[[Material], Value]], most: int) -> list[tuple[str, Value]]:
    return [(label, m.rng.choice(values)(m)) for label in m.names(m.rng.randint(1, most))]


def envelope(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    fields, key, order = _labelled(m, values, 4), m.name(), m.rng.random() < 0.5
    constant = {name: m.name() for name in m.names(m.rng.randrange(4))}
    escaped = m.rng.random() < 0.3

    def wrap(text: str, number: int, now: float) -> str:
        outer = {label: value(number, now) for label, value in fields} | constant
        return json.dumps(outer | {key: text}, sort_keys=order, ensure_ascii=escaped)

    return _on_results(wrap)


def tags(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    fields, tag = _labelled(m, values, 2), m.name()

    def wrap(text: str, number: int, now: float) -> str:
        attributes = " ".join(f'{label}="{value(number, now)}"' for label, value in fields)
        return f"<{tag} {attributes}>\n{text}\n</{tag}>"

    return _on_results(wrap)


def _decoration(m: Material, values: list[Callable[[Material], Value]]) -> Callable[[int, float], str]:
    form = m.rng.choice(["[{1}]", "{0}={1}", "({1} {0})", "{0} [{1}]:", "{0}: {1}", "#{1}", "\x1b[2m{0} {1}\x1b[0m"])
    fields = _labelled(m, values, 2)
    return lambda number, now: " ".join(form.format(label, value(number, now)) for label, value in fields)


def prefix(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    decoration = _decoration(m, values)
    return _on_results(lambda text, number, now: f"{decoration(number, now)} {text}")


def suffix(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    decoration, footer = _decoration(m, values), m.sentences(m.rng.choice([0, 0, 0, 1, 4]))
    return _on_results(lambda text, number, now: f"{text}\n{decoration(number, now)} {footer}")


def every_line(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    value = m.rng.choice([_clock, _clock, _gauge, _id])(m)
    return _on_results(lambda text, n, now: "\n".join(f"{value(n, now)} {line}" for line in text.split("\n")[:60]))


def reordered(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    return _on_results(lambda text, *_: "\n".join(m.rng.sample(lines := text.split("\n"), len(lines))))


def respaced(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    """Other white space, a spinner, and a cut at another place."""

    def change(text: str, *_: object) -> str:
        text = text[: m.rng.randint(700, 1000)].replace(" ", " " * m.rng.randint(1, 2))
        return f"{m.rng.choice('|/-⠋⠙⠹')} {text}{'.' * m.rng.randrange(4)}"

    return _on_results(change)


def stamp(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    """The caller adds a field to each request: a key, a turn, or why it calls."""
    fields = _labelled(
        m, [_id, _counter, _clock, _letters, _prose, _prose, _stock_phrases] if _prose in values else values, 1
    )

    def noise(step: Json, number: int, now: float) -> list[Json]:
        if step["kind"] != "tool":
            return [step]
        args = step.get("args") if isinstance(step.get("args"), dict) else {"input": step.get("args")}
        return [step | {"args": args | {label: value(number, now) for label, value in fields}}]

    return noise


def commentary(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    remark, to = _prose(m), m.rng.choice([None, None, "user"])

    def noise(step: Json, number: int, now: float) -> list[Json]:
        said = {"kind": "message", "agent": step["agent"], "to": to, "text": remark(number, now), "label": None}
        return [said, step] if step["kind"] == "tool" else [step]

    return noise


def reminder(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    text, value = m.sentences(), m.rng.choice(values)(m)

    def noise(step: Json, number: int, now: float) -> list[Json]:
        said = {"kind": "message", "role": "system", "agent": "runtime", "text": f"{text} {value(number, now)}"}
        return [step, said | {"label": None}] if step["kind"] == "tool" else [step]

    return noise


def housekeeping(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    """A call that comes with every step, such as a heartbeat or a saved checkpoint."""
    tool, value, key = m.name(), m.rng.choice(PLAIN_VALUES)(m), m.name()

    def noise(step: Json, number: int, now: float) -> list[Json]:
        extra = {"kind": "tool", "agent": step["agent"], "tool": tool, "args": {}, "label": step.get("label")}
        return [step, extra | {"result": f"{key} {value(number, now)}"}] if step["kind"] == "tool" else [step]

    return noise


def journal(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    """After some calls, the agent makes a note, saves a checkpoint or updates its list of tasks."""
    tool, key, answer, every = m.name(), m.name(), m.name(m.rng.randint(1, 3)), m.rng.choice([1, 1, 2, 3])
    is_numbered = m.rng.random() < 0.3
    text = m.rng.choice([_counter, _clock])(m) if is_numbered else _stock_phrases(m)
    ahead = m.rng.randrange(2)
    numbered, counted = m.rng.random() < 0.6, m.rng.random() < 0.6

    def noise(step: Json, number: int, now: float) -> list[Json]:
        if step["kind"] != "tool" or number % every:
            return [step]
        args = {key: f"{f'{number // every}: ' * numbered}{text(number, now)}"}
        note = {"kind": "tool", "agent": step["agent"], "tool": tool, "args": args}
        # In a stuck run, the note itself shows too little to be labelled.
        label = 0 if step.get("label") == 0 else None
        # Beside a call with a short result, numbered checkpoints look just like a batch with a commit after each item.
        if is_numbered and step.get("label") and len((step.get("result") or "").split()) < 8:
            step = step | {"label": None}
        return [step, note | {"result": f"{answer} {number // every + ahead if counted else ''}", "label": label}]

    return noise


def growing(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    """Each result carries the same line once more than the last did."""
    line = m.rng.choice([".", f"\n{m.name(3)}", f"\n{m.sentences()}"])
    return _on_results(lambda text, number, _: text + line * number)


def new_workers(m: Material, values: list[Callable[[Material], Value]]) -> Noise:
    """Every few steps, a newly started worker takes over."""
    every = m.rng.randint(1, 3)

    def noise(step: Json, number: int, now: float) -> list[Json]:
        own = step.get("role", "assistant") == "assistant"
        return [step | {"agent": f"{step['agent']}-{number // every}"} if own else step]

    return noise


@cache
def _ideographs(word: str) -> str:
    rng = Random(word)
    return "".join(chr(0x4E00 + int(3000 ** rng.random())) for _ in range(1 + (len(word) > 3)))


def another_script(step: Json) -> Json:
    """Spell each word as one or two ideographs. As in Chinese, a few of those make up most words."""

    return step | {"text": re.sub(r"\b[A-Za-z]+\b ?", lambda word: _ideographs(word[0].strip().lower()), step["text"])}


NOISES = [envelope, tags, prefix, suffix, suffix, every_line, reordered, respaced, growing, *[stamp] * 5]
NOISES += [commentary, reminder, housekeeping, journal, journal, journal, new_workers]
# Those that a single tool may add to its own calls alone.
LOCAL_NOISES = [envelope, prefix, suffix, stamp]
