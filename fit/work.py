"""Kinds of work that are stuck, or busy, by construction. Each yields its rounds.

A step may carry its own `label`. Otherwise `generate.py` labels it by its kind and its round.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import count, cycle, islice, pairwise

from fit.material import Material
from fit.runs import Json

Rounds = Iterator[list[Json]]
Work = Callable[[Material, str, list[Json]], Rounds]
STUCK: list[Work] = []
BUSY: list[Work] = []


def kind(kinds: list[Work], weight: int = 1) -> Callable[[Work], Work]:
    def register(work: Work) -> Work:
        kinds.extend([work] * weight)
        return work

    return register


def call(agent: str, tool: str, args: object, result: object, *, error: bool = False, **more: object) -> Json:
    text = result if isinstance(result, str) else json.dumps(result)
    return {"kind": "tool", "agent": agent, "tool": tool, "args": args, "result": text, "error": error, **more}


def say(agent: str, to: str | None, text: str, **more: object) -> Json:
    role = "user" if agent == "user" else "assistant"
    return {"kind": "message", "agent": agent, "to": to, "role": role, "text": text, **more}


def _real(m: Material, agent: str, **more: object) -> Json:
    found = m.call()
    return call(agent, found["tool"], found["args"], found["result"], **more)


def _acknowledgement(m: Material) -> str:
    return m.rng.choice(["ok", "", "true", "[]", m.name(), m.name(2), json.dumps({m.name(): m.name()}), m.name(4)])


def _reworded_often(m: Material, text: str) -> Iterator[str]:
    """Each try is the first in other words, which come from a small stock."""
    spare, change = m.names(m.rng.randint(4, 14)), m.rng.choice([0.3, 0.4, 0.55])
    adds = m.rng.random() < 0.3
    while True:
        # Or with a word added, such as a flag.
        yield m.reworded(
            f"{text} {m.name()}" if adds and m.rng.random() < 0.7 else text, spare, 0.1 if adds else change
        )


def _arguments(m: Material) -> Json:
    """Stuck and busy runs draw their arguments from here alike, so that the model learns nothing from their size."""
    one_name = {m.name(): m.name()}
    return m.rng.choice([{}, one_name, one_name, {m.name(): m.name(4)}, {m.name(): m.sentences(), m.name(): 3}])


def _error(m: Material) -> str:
    return m.rng.choice([m.failure()["result"], m.sentences(), f"{m.rng.choice([403, 404, 500])} {m.name(2)}"])


def _rows(m: Material) -> list[Json]:
    return [{"name": m.name(m.rng.randint(1, 3)), "stock": m.rng.randrange(90)} for _ in range(m.rng.randint(3, 6))]


@kind(STUCK, 48)
def same_stretch(m: Material, agent: str, stretch: list[Json]) -> Rounds:
    shuffled, strays = m.rng.random() < 0.25, m.rng.choice([0, 0, 0, 0, 0.3]) * (len(stretch) > 1)
    while True:
        stray = [call(agent, m.name(), {"input": m.name()}, m.name(4), label=None)] if m.rng.random() < strays else []
        yield (m.rng.sample(stretch, len(stretch)) if shuffled else stretch) + stray


@kind(STUCK, 18)
def same_call(m: Material, agent: str, _: list[Json]) -> Rounds:
    failed = m.rng.random() < 0.5
    result = (
        _error(m) if failed else m.rng.choice([_acknowledgement(m), m.name(2), m.sentences(), json.dumps(_rows(m))])
    )
    tool, args = m.name(), _arguments(m)
    tries = m.rng.choice(["", "", "", "<n> ", f"{m.name()} <n> ", *[f"{m.name()} <n>/50 ", "<left> "] * failed])
    counted = {m.name(): 0} if m.rng.random() < 0.25 and failed else {}
    rows = [json.dumps(row) for _ in range(m.rng.randint(1, 6)) for row in _rows(m)] * (m.rng.random() < 0.2)
    for number in count(1):
        result = " ".join(m.rng.sample(rows, len(rows))) or result
        said = tries.replace("<n>", str(number)).replace("<left>", str(50 - number))
        yield [call(agent, tool, args | dict.fromkeys(counted, number), said + result, error=failed)]


@kind(STUCK, 9)
def flailing(m: Material, agent: str, _: list[Json]) -> Rounds:
    """In no order: old calls again, one call in ever other forms with one answer, and now and then something new."""
    rng, pool = m.rng, [_real(m, agent) for _ in range(m.rng.randint(1, 4))]
    tool, text, flagged = m.name(), m.sentences(rng.choice([1, 1, 3, 9])), rng.random() < 0.4
    answer = _error(m) if flagged else rng.choice([m.call()["result"], m.sentences(rng.randint(3, 9))])
    spare, change, share, tried = m.names(30), rng.choice([0.05, 0.1, 0.2]), rng.choice([0.4, 0.7, 1]), [text]

    def step() -> Json:
        if rng.random() < 0.08:
            return _real(m, agent, label=None)
        if rng.random() > share:
            return rng.choice(pool)
        tried.append(m.reworded(rng.choice(tried), spare, change * (rng.random() < 0.7)))
        return call(agent, tool, {"input": tried[-1]}, answer, error=flagged)

    yield [*pool, call(agent, tool, {"input": text}, answer, error=flagged)]
    while True:
        yield [step(), step()]


@kind(STUCK, 2)
def waiting_for_ever(m: Material, agent: str, _: list[Json]) -> Rounds:
    """A poll in which only the number of polls, or the time, goes up."""
    (sleep, tool), state = m.names(2), m.rng.choice([m.name(), m.name(3), m.sentences()])
    between = [call(agent, sleep, {"seconds": 60}, _acknowledgement(m))] * m.rng.randrange(2)
    for number in count(m.rng.choice([1, 1, 300])):
        yield [*between, call(agent, tool, {"job": "export"}, {"state": state, "polls": number})]


@kind(STUCK, 9)
def failing_variations(m: Material, agent: str, _: list[Json]) -> Rounds:
    tools, key, error = m.names(m.rng.choice([1, 1, 1, 2, 3, 20])), m.name(), _error(m)
    text = m.rng.choice([m.name(2), m.name(4), m.name(4), m.sentences(), m.sentences(3)])
    wordings = _reworded_often(m, text) if len(tools) < 20 else cycle([text])
    if len(tools) == 1 and m.rng.random() < 0.15:
        wordings = (f"{text}{m.rng.choice(' .;') * spaces}" for spaces in count())
    echo, flagged, numbers = (m.rng.random() < share for share in (0.4, 0.7, 0.25))
    before = [_real(m, agent)] * (m.rng.random() < 0.3)
    while True:
        tried, tool = f"{text} {m.rng.randrange(999)}" if numbers and flagged else next(wordings), m.rng.choice(tools)
        answer = f"{error} {(tried if len(tools) < 20 else tool) * echo}"
        yield [*before, call(agent, tool, {key: tried}, answer, error=flagged or len(tools) == 20)]


@kind(STUCK, 13)
def reworded_search(m: Material, agent: str, _: list[Json]) -> Rounds:
    tool, queries, size = m.name(), _reworded_often(m, m.name(m.rng.randint(3, 7))), m.rng.randrange(3)
    hits = [m.sentences(size) or m.name(3) for _ in range(m.rng.choice([0, 0, 0, 1, 3, 3, 4, 5]))]
    limit = m.rng.choice([{}, {"top": 3}])
    scored, echo, nothing = m.rng.random() < 0.5, m.rng.random() < 0.4, m.name(m.rng.randint(1, 4))
    while True:
        asked, found = next(queries), m.rng.sample(hits, min(len(hits), 3))
        listing = "\n".join(f"{hit} {round(m.rng.random(), 3) if scored else ''}" for hit in found) or nothing
        yield [call(agent, tool, {"query": asked, **limit}, f"{asked * echo} {listing}")]


@kind(STUCK, 10)
def paging_goes_nowhere(m: Material, agent: str, _: list[Json]) -> Rounds:
    """Past the end, round a ring, or with the page ignored."""
    tool, step, plain = m.name(), m.rng.choice([1, 1, 50, 200]), m.rng.random() < 0.4
    pages = [m.names(m.rng.randint(8, 16)) if plain else _rows(m) for _ in range(m.rng.randint(1, 4))]
    if not plain and m.rng.random() < 0.5:
        pages = [[row | {"id": m.id()} for row in page] for page in pages]
    way, by_cursor, cursor = m.rng.choice(["end", "end", "ring", "ignored"]), m.rng.random() < 0.5, None
    end = m.rng.choice(["[]", "", m.name(3) + " {}", m.sentences(), f"{m.name(3)} {{}} {m.name(6)} 38"])
    traced = not plain and m.rng.random() < 0.4
    pages = pages[:1] if way == "ignored" else pages

    def read(number: int, **more: object) -> Json:
        nonlocal cursor
        if way == "end" and number >= len(pages):
            # With only a word or two in their results, numbered calls look just like a batch.
            unknown = {"label": None} if len(end.split()) < 6 else {}
            return call(agent, tool, {"page": number * step}, end.replace("{}", str(number * step)), **unknown)
        if not by_cursor or way == "end":
            return call(agent, tool, {"page": number * step}, pages[number % len(pages)], **more)
        args, cursor = {"cursor": cursor}, m.id()
        page = {"rows": pages[number % len(pages)], "next": cursor}
        return call(agent, tool, args, page | {"request": m.id()} if traced else page, **more)

    yield [read(number) for number in range(len(pages) + (way == "end"))]
    for number in count(len(pages) + (way == "end")):
        yield [read(number)]


@kind(STUCK, 4)
def no_headway(m: Material, agent: str, _: list[Json]) -> Rounds:
    """A browser scrolls or clicks, or a file is read in other ranges, and shows what it showed."""
    tool, look, page = m.name(), m.name(), m.rng.choice([m.call()["result"], m.sentences(4), m.sentences(2)])
    apart, rising, done = m.rng.random() < 0.4, m.rng.random() < 0.5, _acknowledgement(m)
    # The first look is what shows the page.
    yield [call(agent, look, {}, page)]
    for number in count(1):
        args = {"y": 600 * number} if rising else {"x": m.rng.randint(400, 460), "y": m.rng.randint(200, 260)}
        shown = page[m.rng.randrange(20) :] if number % 3 == 0 and len(page) > 400 else page
        acted = call(agent, tool, args, done, label=None)
        yield [acted, call(agent, look, {}, page)] if apart else [call(agent, tool, args, shown)]


@kind(STUCK, 3)
def write_done_again(m: Material, agent: str, _: list[Json]) -> Rounds:
    tool, text, spare, noun = m.name(), m.sentences(m.rng.randint(1, 2)), m.names(8), m.name(2)
    change, numbered = m.rng.choice([0, 0.25, 0.4]), m.rng.random() < 0.5
    for number in count(m.rng.randrange(5000)):
        yield [call(agent, tool, {"text": m.reworded(text, spare, change)}, f"{noun} {number if numbered else m.id()}")]


@kind(STUCK, 2)
def new_job_for_each_try(m: Material, agent: str, _: list[Json]) -> Rounds:
    start, look, args, error = m.name(), m.name(), {"input": m.name(2)}, m.sentences()
    flagged = m.rng.random() < 0.5
    while True:
        job = m.id()
        ended = call(agent, look, {"job": job}, {"job": job, "state": error}, error=flagged)
        yield [call(agent, start, args, {"job": job}), ended]


@kind(STUCK, 2)
def edit_among_variants(m: Material, agent: str, _: list[Json]) -> Rounds:
    variants = [(m.name(4), _error(m)) for _ in range(m.rng.randint(2, 3))]
    edit, test, done, flagged = m.name(), m.name(), _acknowledgement(m), m.rng.random() < 0.7
    while True:
        yield [
            step
            for text, error in variants
            for step in (
                call(agent, edit, {"path": "main", "new": text}, done),
                call(agent, test, {}, f"{error} in {m.rng.random():.2f}s", error=flagged),
            )
        ]


def _turns(m: Material, lines: Iterator[str], *, by_handoff: bool = False) -> Rounds:
    names = m.rng.choice([m.names(2), m.names(2), m.names(2), m.names(3), ["user", m.name()]][: 3 if by_handoff else 5])
    named, way = m.rng.random() < 0.7, m.rng.choice(["handoff", "remark", "tool", "tool"]) if by_handoff else ""
    tool, done = m.name(), m.rng.choice(["ok", f"TO {m.name(3)}", m.name(2)])
    while True:
        steps = []
        for agent, to in zip(names, [*names[1:], names[0]], strict=True):
            if (line := next(lines, None)) is None:
                return
            if way == "tool":
                steps.append(call(agent, tool, {"to": to, "reason": line}, done.replace("TO", to)))
            else:
                steps += [say(agent, to if named and not way else None, line)] * (way != "handoff")
                passed = {"kind": "handoff", "agent": agent, "to": to, "text": line if way == "handoff" else None}
                steps += [passed] * bool(way)
        yield steps


def _varied(m: Material, lines: list[str]) -> Iterator[str]:
    """The lines of a written dialogue, a little different each time that it is used."""
    spare, change = m.common(30), m.rng.choice([0, 0.05, 0.15])
    return (m.reworded(line, spare, change) for line in lines)


@kind(STUCK, 8)
def stand_off(m: Material, agent: str, _: list[Json]) -> Rounds:
    lines = m.rng.choice(m.dialogues["stuck"])
    again = lines[:4] + m.rng.sample(lines[4:], len(lines) - 4) + m.rng.sample(lines[4:], 6)
    rounds = _turns(m, _varied(m, again), by_handoff=m.rng.random() < 0.35)
    # Nobody could know from its first turns.
    yield [*next(rounds), *next(rounds)]
    yield from rounds


@kind(STUCK, 2)
def long_winded(m: Material, agent: str, _: list[Json]) -> Rounds:
    """Each turn strings together a few of the things that have been, or could be, said in a stand-off."""
    stock = [line for lines in m.rng.sample(m.dialogues["stuck"], m.rng.randint(1, 2)) for line in lines[4:]]
    spare, change, size = m.common(40), m.rng.choice([0.05, 0.1, 0.2]), m.rng.randint(2, 5)
    rounds = _turns(m, (m.reworded(" ".join(m.rng.sample(stock, size)), spare, change) for _ in count()))
    yield [*next(rounds), *next(rounds)]
    yield from rounds


@kind(STUCK, 7)
def restating(m: Material, agent: str, _: list[Json]) -> Rounds:
    texts = [m.rng.choice([m.sentences(), m.sentences(3), m.message()]) for _ in range(2)]
    spare, change, way = m.common(25), m.rng.choice([0, 0.1, 0.2, 0.35, 0.35]), m.rng.randrange(7)
    counted = m.rng.random() < 0.15
    if m.rng.random() < 0.25:
        texts[1] += f" {m.rng.randrange(2000)} {m.name()} {m.rng.randrange(99)}"
    lines = (f"{f'{n // 2}. ' * counted}{m.reworded(text, spare, change)}" for n, text in enumerate(cycle(texts)))
    tool = m.name()
    while way == 0:
        yield [say(agent, None, m.reworded(texts[0], spare, change))]
    while way in (1, 3):
        yield [call(agent, tool, {"task": next(lines)}, next(lines))]
    yield from _turns(m, lines, by_handoff=way == 2)


@kind(STUCK, 6)
def machine_turns(m: Material, agent: str, _: list[Json]) -> Rounds:
    """A blank, a hook that says to go on, a receipt or an echo, each answered in other words."""
    other, way, prompt = m.rng.choice(["user", m.name()]), m.rng.randrange(5), m.sentences()
    lines = cycle(m.rng.choice(m.dialogues["stuck"])[4:])
    again, last = [_real(m, agent)] * (m.rng.random() < 0.3), prompt
    for number in count(1):
        turn = ("", prompt, f"{prompt} {m.id()}", m.reworded(last, ["uh"], 0.15), f"{number}: {prompt}")[way]
        last = m.reworded(next(lines), m.common(5), 0.1)
        yield [say(other, agent, turn), *again, say(agent, other, last)]


@kind(STUCK, 4)
def sent_back(m: Material, agent: str, stretch: list[Json]) -> Rounds:
    """A lead keeps sending a worker to do the same, with or without a third agent at work beside them."""
    lead, order, report, spare = m.name(), m.sentences(), m.sentences(2), m.common(20)
    step, beside = _real(m, agent), m.rng.random() < 0.4
    while True:
        talk = [say(lead, agent, m.reworded(order, spare, 0.3)), step, say(agent, lead, m.reworded(report, spare, 0.3))]
        yield [step, _real(m, "other", label=0), _real(m, "other", label=0)] if beside else talk


@kind(BUSY, 5)
def new_steps(m: Material, agent: str, _: list[Json]) -> Rounds:
    routine = [_real(m, agent) for _ in range(m.rng.choice([0, 0, 1, 1, 2, 3]))]
    small, tool = m.rng.random() < 0.3, m.name()
    while True:
        yield [*routine, call(agent, tool, {}, m.name(m.rng.randint(3, 30))) if small else _real(m, agent)]


@kind(BUSY, 16)
def debugging(m: Material, agent: str, _: list[Json]) -> Rounds:
    """New calls, small edits, and now and then a few earlier calls again, as when a fix is checked."""
    rng, earlier, words = m.rng, [], m.names(40)
    shell, done = m.name() if rng.random() < 0.6 else None, _acknowledgement(m)

    def step(again: bool) -> Json:
        if again:
            old = rng.choice(earlier[-8:])
            return old | {"result": f"{old['result']} {rng.random():.2f}"} if rng.random() < 0.3 else old
        found = m.failure() if rng.random() < 0.2 else m.call()
        args, result = found["args"], found["result"]
        if rng.random() < 0.4:
            args, result = {"input": " ".join(rng.sample(words, rng.randint(3, 12)))}, done
        earlier.append(
            call(agent, shell or found["tool"], args, result, error=result != done and bool(found.get("error")))
        )
        return earlier[-1]

    yield [step(again=False) for _ in range(4)]
    while True:
        yield [step(again=True) for _ in range(rng.choice([0, 1, 1, 2, 3, 5]))] + [step(again=False)]


@kind(BUSY, 16)
def brief_setbacks(m: Material, agent: str, stretch: list[Json]) -> Rounds:
    """The run tries something two or three times as a stuck one would, and then moves on."""
    while True:
        stuck = m.rng.choice([work for work in STUCK if work is not same_stretch])
        tries = [step for steps in islice(stuck(m, agent, stretch), m.rng.randint(2, 3)) for step in steps]
        yield [step | {"label": 0} for step in tries[:6]]
        for _ in range(m.rng.randint(1, 3)):
            yield [_real(m, agent)]


@kind(BUSY, 7)
def narrowing_down(m: Material, agent: str, _: list[Json]) -> Rounds:
    """Much the same question each time, and each answer has a little that is new."""
    rng, tool, queries, known = m.rng, m.name(), _reworded_often(m, m.name(m.rng.randint(3, 8))), m.names(25)
    most, failing = rng.choice([3, 6, 15]), rng.choice([0, 0, 0.3, 1])
    while True:
        query, old = next(queries), rng.sample(known, rng.randint(1, 15))
        found = f"{query * rng.randrange(2)} {' '.join(old)} {m.name(rng.randint(1, most))}"
        yield [call(agent, tool, {"query": query}, found, error=rng.random() < failing)]


@kind(BUSY, 4)
def many_edits(m: Material, agent: str, _: list[Json]) -> Rounds:
    tool, done = m.name(), m.rng.choice([_acknowledgement(m), m.sentences(), m.sentences(2)])
    context, size = m.sentences(m.rng.choice([0, 2, 8])), m.rng.choice([1, 3, 8])
    while True:
        yield [call(agent, tool, {"old": context, "new": m.sentences(m.rng.randint(1, size))}, done)]


def _items(m: Material) -> list[str]:
    start, kinds, fillers = m.rng.choice([0, 1, m.rng.randrange(3000)]), m.names(5), m.common(8)
    return m.rng.choice(
        [
            m.names(45),
            m.names(45),
            [m.name(m.rng.randint(1, 3)) for _ in range(45)],
            [" ".join([name, *m.rng.sample(fillers, m.rng.randint(1, 4))]) for name in m.names(45)],
            [f"{first} {second}" for first in m.names(9) for second in kinds],
            [m.id() for _ in range(45)],
            [m.id() for _ in range(45)],
            m.names(45),
            [str(number) for number in m.rng.sample(range(1000, 99_999), 45)],
            [str(number) for number in range(start, start + 45)],
            [f"2026-05-{1 + hour // 24:02}T{hour % 24:02}:00:00Z" for hour in range(45)],
        ]
    )


@kind(BUSY, 28)
def batch(m: Material, agent: str, _: list[Json]) -> Rounds:
    items, listed = _items(m), m.rng.random() < 0.45
    # Nothing tells unlisted numbers that all get one long answer from clicks on a page that does not change.
    named = listed or not items[0].replace("-", "")[:8].isdigit()
    answers = [_acknowledgement(m), _acknowledgement(m), _acknowledgement(m), '{"id": "ITEM"}', f"{m.name(2)} ITEM"]
    answers += [f"{m.name()} ID", *[m.sentences(), m.sentences(), m.sentences(3) + " ITEM", m.sentences(2)] * named]
    deeds = [
        (m.name(), m.name(), m.rng.choice(["ITEM", "ITEM", f"{m.name(3)} ITEM", f"{m.sentences()} ITEM"]), answer)
        for answer in m.rng.choices(answers, k=m.rng.choice([1, 1, 1, 2, 3]))
    ]
    constant = m.rng.choice([{}, {}, {"body": m.sentences()}, {"mode": m.name()}])
    step = m.rng.choice([_real(m, agent), call(agent, m.name(), {"key": m.name()}, _acknowledgement(m))])
    routine = [step] * (m.rng.random() < 0.25 and (named or len(step["result"]) < 40))
    failures, error = m.rng.choice([0, 0, 0, 0, 0.3, 0.6, listed]), _error(m)
    one_tool, retries = m.rng.random() < 0.25 and m.name(), (m.rng.random() < 0.12) * m.rng.randint(1, 2)
    extra, towns = ["town"] * (m.rng.random() < 0.2), m.names(4)
    if one_tool and routine:
        routine = [call(agent, one_tool, {"action": m.name(), "input": m.name()}, _acknowledgement(m))]

    def deed(tool: str, key: str, text: str, answer: str, failed: bool) -> Json:
        varying = dict.fromkeys(extra, m.rng.choice(towns))
        args = {"action": tool, "input": text} if one_tool else {key: text, **constant, **varying}
        if failed:
            # Only a list, or the successes between them, can speak for failures.
            return call(agent, one_tool or tool, args, error, error=True, label=0 if listed and not retries else None)
        return call(agent, one_tool or tool, args, answer.replace("ID", m.id()))

    if listed:
        yield [m.rng.choice([call(agent, m.name(), {}, items), say("user", agent, f"{m.sentences()} {items}")])]
    for item in items:
        tries = [True] * retries + [m.rng.random() < failures and not retries]
        yield routine + [
            deed(tool, key, form.replace("ITEM", item), answer.replace("ITEM", item), failed)
            for tool, key, form, answer in deeds
            for failed in tries
        ]


@kind(BUSY, 7)
def through_a_list(m: Material, agent: str, _: list[Json]) -> Rounds:
    """Only the list tells this from a loop: every item gets one long answer, or follows one look."""
    items, tool, key = _items(m), m.name(), m.name()
    look = [call(agent, m.name(), {key: m.name()}, m.sentences())] * (m.rng.random() < 0.4)
    answer, more = _acknowledgement(m) if look else m.sentences(m.rng.randint(1, 2)), m.sentences(m.rng.randrange(2))
    yield [call(agent, m.name(), {}, items[: m.rng.randint(17, 45)])]
    for item in items:
        yield [*look, call(agent, tool, {key: item, "text": more}, answer)]


@kind(BUSY, 16)
def advancing_poll(m: Material, agent: str, _: list[Json]) -> Rounds:
    rng, tool, args, word = m.rng, m.name(), _arguments(m), m.name()
    even = rng.random() < 0.4
    forms = [
        f"{word} <n> of 100",
        f"{m.name(5)} <left>",
        "<n>/100",
        f"{word} <left> {m.name(2)}",
        json.dumps({word: "<rows>", "of": 98_000}),
    ]
    forms += (
        []
        if even
        else [
            f"{word}, <n>%",
            json.dumps({"state": word, m.name(): "<n>"}),
            json.dumps({word: "0.<rows>"}),
            f"{m.sentences()} <rows>",
            "<rows>",
        ]
    )
    form = rng.choice(forms) + rng.choice(["", "", f" {m.name()} <gauge>", f" {m.sentences(rng.choice([1, 8]))}"])
    form = rng.choice(["", "", "", f"{m.sentences(4)} "]) + form
    marks = (
        range(1, 99)
        if even
        else rng.choice([sorted(rng.sample(range(100), 45))] * 3 + [range(0, 100, 2), range(3, 100, 5)])
    )
    if rng.random() < 0.25:
        marks = [mark for mark in marks for _ in range(rng.choice([1, 1, 2, 3]))]
    between = call(agent, m.name(), {"seconds": 2}, rng.choice(["ok", f"1000 {m.name(2)}", m.sentences()]))
    sleep, failing = [between] * (rng.random() < 0.35), rng.random() < 0.05

    def state(n: int) -> str:
        text = form.replace("<n>", str(n)).replace("<left>", str(100 - n)).replace("<rows>", f"{n * 977 + 1000:05}")
        return text.replace("<gauge>", str(rng.randrange(999)))

    if rng.random() < 0.3:
        yield [call(agent, m.name(), args, f"{state(0)} {m.name(rng.randrange(4))}")]
    for number, (last, mark) in enumerate(pairwise([None, *marks])):
        # Taken alone, a poll that shows no change is fruitless, and the first few cannot show a trend.
        label = None if mark == last or number < 2 else 0
        polled = call(agent, tool, args, state(mark), error=failing and not even, label=label)
        yield [step | {"label": label if number > 3 else None} for step in sleep] + [polled]


@kind(BUSY, 5)
def polling_in_various_ways(m: Material, agent: str, stretch: list[Json]) -> Rounds:
    """The job advances, and each poll of it has other options or is put in other words."""
    text, key = m.rng.choice([m.name(3), m.sentences()]), m.name()
    options = {name: m.rng.choice([[True], m.names(2), [10, 45, 600]]) for name in m.names(m.rng.randint(1, 3))}
    wordings = _reworded_often(m, text) if m.rng.random() < 0.5 else None
    for *between, poll in advancing_poll(m, agent, stretch):
        chosen = {name: m.rng.choice(among) for name, among in options.items() if m.rng.random() < 0.5}
        yield [*between, poll | {"args": {key: next(wordings)} if wordings else {key: text, **chosen}}]


@kind(BUSY, 4)
def watching(m: Material, agent: str, _: list[Json]) -> Rounds:
    """A log that grows, a bar that fills, or a job that names what it is at."""
    tool, log, way, status = m.name(), m.sentences(m.rng.choice([0, 2, 20])), m.rng.randrange(4), m.name(2)
    args = _arguments(m)
    for number in count():
        log += f"\n{m.name(m.rng.randint(2, 8))}"
        yield [
            call(agent, tool, args, (log, log, f"[{'#' * number:<50}]", f"{status} {m.name(m.rng.randint(1, 2))}")[way])
        ]


@kind(BUSY, 10)
def paging(m: Material, agent: str, _: list[Json]) -> Rounds:
    rng, tool, cursor, by_cursor, way = m.rng, m.name(), None, m.rng.random() < 0.5, m.rng.randrange(8)
    frame, kinds, size = m.sentences(rng.choice([0, 0, 0, 10])), m.names(5), rng.randint(1, 6)
    for page in count():
        rows = [
            _rows(m),
            _rows(m),
            [m.id() for _ in range(size + 1)]
            if size > 2
            else [{"id": m.id(), **dict(zip(kinds, kinds[::-1], strict=True))}],
            [round(rng.random(), 2) for _ in range(10)],
            [{"id": 4000 + 9 * page + at, "kind": rng.choice(kinds)} for at in range(size)],
            {"items": [], "scanned": 100 * (page + 1)},
            {"done": 500, "more": kinds[: size // 2]},
            {"items": _rows(m) if rng.random() < 0.15 else []},
        ][way]
        args, cursor = {"cursor": cursor} if by_cursor or way >= 6 else {"page": page}, m.id()
        note = {"note": frame} if frame and way < 2 else {}
        yield [call(agent, tool, args, {**note, "rows": rows, "next": cursor if "cursor" in args else page + 1})]


def _bulk(m: Material) -> Callable[[int], tuple[Json, object]]:
    """Return a source of data in bulk: for each number, a call's arguments and its result."""
    rng, key, way = m.rng, m.name(), m.rng.randrange(4)
    header, footer = (m.sentences(rng.choice([0, 3, 12, 60])) for _ in range(2))
    rows, numbered, lines = rng.choice([3, 8, 30]), rng.random() < 0.5, [m.name(4) for _ in range(rng.randint(1, 6))]

    def fetch(number: int) -> tuple[Json, object]:
        args = {key: number * rows} if numbered else {key: "next"}
        if way == 0:
            return args, f"{header}\n{m.sentences(rng.randint(2, 20))}\n{footer}"
        if way == 1:
            return args, [[number * rows + row, round(rng.random() * 100, 2)] for row in range(rows)]
        if way == 2:
            return {key: m.sentences()}, [round(rng.uniform(-1, 1), 6) for _ in range(4 * rows)]
        stamps = (f"10:{number:02}:{row:02}.{rng.randrange(999):03}" for row in range(rows))
        log = (f"{stamp} {rng.choice(lines)} {rng.randrange(90_000)} {rng.randrange(900)}ms" for stamp in stamps)
        return args, "\n".join(log)

    return fetch


@kind(BUSY, 10)
def bulk_work(m: Material, agent: str, _: list[Json]) -> Rounds:
    """A crawl of pages that share a header and a footer, rows of numbers, embeddings, or a log that is read forward."""
    tool, fetch = m.name(), _bulk(m)
    for number in count():
        yield [call(agent, tool, *fetch(number))]


@kind(STUCK, 3)
def the_same_bulk(m: Material, agent: str, _: list[Json]) -> Rounds:
    tool, fetched = m.name(), _bulk(m)(1)
    while True:
        yield [call(agent, tool, *fetched)]


@kind(BUSY, 4)
def ticking_off_tasks(m: Material, agent: str, _: list[Json]) -> Rounds:
    """The agent keeps its list of tasks up to date, with or without the work showing between the updates."""
    tool, tasks, (waiting, done) = m.name(), [m.sentences() for _ in range(40)], m.names(2)
    whole_list, answer, works = m.rng.random() < 0.5, m.sentences(), m.rng.random() < 0.7
    for number in range(len(tasks)):
        listed = [{"task": task, "state": waiting if at > number else done} for at, task in enumerate(tasks[:12])]
        update = {"tasks": listed, "current": number} if whole_list else {"task": str(number), "state": done}
        result = answer if whole_list else f"{done} #{number}"
        yield [*[_real(m, agent)] * (works or whole_list), call(agent, tool, update, result)]


@kind(BUSY, 20)
def edit_and_test(m: Material, agent: str, _: list[Json]) -> Rounds:
    edit, test, done = *m.rng.choice([m.names(2), ["shell", "shell"]]), _acknowledgement(m)
    tester, red = m.rng.choice([agent, agent, agent, m.name()]), m.rng.random() < 0.55
    outcome, form = _error(m) if red else f"212 {m.name()}", m.rng.choice(["", m.name(3), m.sentences()])
    timed, one_file, echo = (m.rng.random() < share for share in (0.4, 0.5, 0.2))
    command = _arguments(m)
    known = m.names(12) * (m.rng.random() < 0.5)
    source, failing = m.sentences(8), m.names(12) if red and m.rng.random() < 0.6 else []
    # After a dozen tries against one error, it is no longer clear that the run is healthy.
    for number in range(12 if red else 40):
        name = m.name(m.rng.choice([1, 1, 5]))
        code = " ".join(m.rng.sample(known, m.rng.randint(1, 5))) if known else form
        change = {"path": "main" if one_file else name, "new": f"{code} {name * (not known or m.rng.random() < 0.85)}"}
        left = failing[: len(failing) - number * 4 // 5]
        ran = f"{' '.join(left)} {len(left)} {outcome}" if failing else outcome
        ran = f"{ran} in {m.rng.random():.2f}s" if timed else ran
        yield [
            call(agent, edit, change, f"{source} {name}" if echo else done),
            call(tester, test, command, ran, error=red),
        ]


@kind(BUSY, 2)
def draining_a_queue(m: Material, agent: str, _: list[Json]) -> Rounds:
    (take, do), done, routine = m.names(2), _acknowledgement(m), call(agent, m.name(), {}, _acknowledgement(m))
    routines = m.rng.randrange(2)
    for item in _items(m):
        yield [call(agent, take, {}, {"id": item}), call(agent, do, {"id": item}, done), *[routine] * routines]


@kind(BUSY, 6)
def a_sweep(m: Material, agent: str, _: list[Json]) -> Rounds:
    tool, text, report = (
        m.name(),
        m.name(m.rng.randrange(4)),
        m.rng.choice(["", m.name(2), m.sentences(), m.sentences()]),
    )
    lead, spare = m.name() * (m.rng.random() < 0.3), m.common(12)
    numbers, scale = m.rng.choice([1, 1, 2, 3, 10]), m.rng.choice([1, 1000])
    for number in count(1):
        values = " ".join(str(m.rng.randrange(1000) / scale) for _ in range(numbers))
        step = call(agent, tool, {"input": f"{text} {number}"}, f"{report} {values}")
        told = say(agent, lead, f"{m.reworded(text, spare, 0.4)} {m.rng.choice(spare)} {values}")
        yield [{"kind": "handoff", "agent": lead, "to": agent}, step, told] if lead else [step]


@kind(BUSY, 2)
def distinct_writes(m: Material, agent: str, _: list[Json]) -> Rounds:
    tool, noun, size = m.name(), m.name(2), m.rng.randint(1, 3)
    for number in count(m.rng.randrange(5000)):
        yield [call(agent, tool, {"text": m.sentences(size)}, f"{noun} {number}")]


@kind(BUSY, 11)
def a_real_discussion(m: Material, agent: str, _: list[Json]) -> Rounds:
    lines = m.rng.choice(m.dialogues["busy"])
    if m.rng.random() < 0.25:
        # With the courtesies that a model puts round what it has to say.
        stock = m.rng.choice(m.dialogues["stuck"])[4:]
        lines = [f"{m.rng.choice(stock)} {line} {m.sentences()} {m.rng.choice(stock)}" for line in lines]
    yield from _turns(m, _varied(m, lines), by_handoff=m.rng.random() < 0.15)


@kind(BUSY, 10)
def review_rounds(m: Material, agent: str, _: list[Json]) -> Rounds:
    def lines() -> Iterator[str]:
        draft, short = m.sentences(m.rng.choice([1, 2, 2, 3, 8, 40])).split(), m.rng.random() < 0.6
        while True:
            yield " ".join(draft)
            wanted, at = m.names(m.rng.randint(1, 3)), m.rng.randrange(len(draft))
            draft[at : at + m.rng.randrange(3)] = wanted
            asked = wanted if m.rng.random() < 0.6 else m.names(2)
            yield " ".join(m.common(m.rng.randint(2, 7)) + asked) if short else f"{m.sentences()} {' '.join(asked)}"

    yield from _turns(m, lines(), by_handoff=m.rng.random() < 0.4)


@kind(BUSY, 16)
def talk_through_a_list(m: Material, agent: str, _: list[Json]) -> Rounds:
    """One question for each item, or sums, or haggling, or notes on a job that advances."""
    rng, way, items = m.rng, m.rng.randrange(8), _items(m)
    question, *answers = (rng.choice([m.sentences(), " ".join(m.common(rng.randint(1, 7)))]) for _ in range(3))
    forms = rng.choice([[question], [question], [" ".join(m.common(size)) for size in (2, 3, 4)]])
    answers = answers[: rng.randint(1, 2)]
    if way == 0:
        yield [say("user", agent, f"{m.sentences()} {' '.join(items)}")]

    def lines() -> Iterator[str]:
        for number, item in enumerate(items):
            offer, (first, second) = 300 + 9 * number + rng.randrange(8), divmod(number, 6)
            asked = {3: f"{question} {offer}", 4: question, 5: f"{question} {first} {second}"}
            told = {2: item, 3: 900 - offer, 4: 900 - offer, 5: first + second, 6: m.name(), 7: m.name(2)}
            yield asked.get(way, f"{rng.choice(forms)} {item}")
            yield f"{rng.choice(answers)} {told.get(way, '')}"

    yield from _turns(m, lines())


@kind(BUSY, 6)
def an_interview(m: Material, agent: str, _: list[Json]) -> Rounds:
    """Each question brings up something new, and each answer mostly repeats it."""
    openings, stock = ([" ".join(m.common(m.rng.randint(2, 6))) for _ in range(3)] for _ in range(2))
    most, echo = m.rng.choice([3, 5, 7]), m.rng.random() < 0.7

    def lines() -> Iterator[str]:
        while True:
            subject = " ".join([*m.common(m.rng.randrange(4)), m.name(m.rng.randint(2, most))])
            yield f"{m.rng.choice(openings)} {subject}?"
            yield f"{m.rng.choice(stock)} {subject * echo} {m.name(m.rng.choice([0, 0, 0, 2, 6]))}"

    yield from _turns(m, lines())


@kind(BUSY, 7)
def a_working_team(m: Material, agent: str, _: list[Json]) -> Rounds:
    """A lead, a hook or a person says the same each time, and each time there is new work."""
    lead, order, done = m.rng.choice([m.name(), m.name(), "user"]), m.sentences(), m.sentences()
    longest = m.rng.choice([1, 2, 9])
    way, hands = m.rng.randrange(2), m.rng.random() < 0.4 and lead != "user"
    while True:
        there = {"kind": "handoff", "agent": lead, "to": agent} if hands else say(lead, agent, order)
        work = (
            [_real(m, agent), say(agent, lead, done)]
            if way
            else [say(agent, lead, m.sentences(m.rng.randint(1, longest)))]
        )
        yield [there, *work, *[{"kind": "handoff", "agent": agent, "to": lead}] * hands]
