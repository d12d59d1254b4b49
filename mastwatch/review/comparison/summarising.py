"""Keep each run's summary, and with it the totals of its release and its tags, up to date."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from mastwatch.engine.record import MAX_AGENTS, RunRecord
from mastwatch.events import Event, stable_id
from mastwatch.findings import Finding
from mastwatch.review.comparison import prompts
from mastwatch.review.comparison.derivation import ReleaseHistory, pack, unpack
from mastwatch.review.issues.grouping import Found
from mastwatch.store import Store, cohorts, events, runs, summaries, ungrouped
from mastwatch.store.cohorts import RunSummary, Setup

# An agent's setup is its prompt, tools and model. Only this many of a run's first events are searched for setups.
EVENTS_SEARCHED = 2_000
# When a derived release is recognised, up to so many earlier runs are checked again for whether they belong to it.
RUNS_CHECKED_AGAIN = 20_000

ALERTED = "alerted"
ANY_MODE = "any_mode"
MODE, ISSUE, JUDGE_FOUND, JUDGE_DECIDED = "mode:", "issue:", "judge found:", "judge decided:"

_decode_history = msgspec.msgpack.Decoder(ReleaseHistory).decode
_tools_as_text = lru_cache(maxsize=32)(prompts.tools_as_text)


class Setups(NamedTuple):
    by_agent: dict[str, Setup]
    events_read: int


def read_setups(store: Store, run_ids: Sequence[str]) -> dict[str, Setups]:
    """Read the agents' setups from the events that each run has had since it was last summarised.

    This needs no lock, so it is done before the write transaction begins.
    """
    with store.read() as connection:
        records, known = list(runs.get_many(connection, run_ids)), cohorts.summaries_of(connection, run_ids)
    found, unread = {}, {}
    for run in records:
        summary = known.get(run.id)
        start, end = summary.events_read if summary else 0, min(run.events, EVENTS_SEARCHED)
        found[run.id] = Setups(summary.setups if summary else {}, end)
        if start < end:
            unread[run.id] = range(start, end)
    unnamed = {run.id for run in records if not run.release}
    for run_id, position, event in events.first_of_kinds(store, unread, ("instructions", "model")):
        _take(found[run_id].by_agent, position, event, with_phrases=run_id in unnamed)
    return found


def _take(setups: dict[str, Setup], position: int, event: Event, *, with_phrases: bool) -> None:
    """Add an `instructions` or a `model` event to its agent's setup, if it is the agent's first of that kind."""
    setup = setups.get(event.agent) or Setup()
    # The model that answered is preferred, since a gateway can change what an alias means.
    model = event.response_model or event.model
    if event.kind == "instructions" and setup.instructions_at is None:
        setup.instructions_at = position
        if with_phrases:
            setup.phrases += pack(prompts.phrases(f"{event.text or ''}\n{_tools_as_text(event.args)}"))
    elif event.kind == "model" and model and not setup.model:
        setup.model = model
        if with_phrases:
            setup.phrases += pack([prompts.name_as_phrase(model)])
    else:
        return
    if len(setups) < MAX_AGENTS:
        setups[event.agent] = setup


def summarise(
    connection: sa.Connection,
    run_ids: Sequence[str],
    records: Sequence[RunRecord],
    setups: Mapping[str, Setups],
    found: Mapping[str, Sequence[Found]],
) -> dict[str, str]:
    """Store the summaries of these runs, and return each one's release. A run with no record has been deleted."""
    before = cohorts.summaries_of(connection, run_ids)
    judged = summaries.judge_answers(connection, run_ids)
    after = {}
    for run in records:
        summary = after[run.id] = _summary(run, _latest(setups.get(run.id), before.get(run.id)))
        summary.failures = dict(_failures(found[run.id], judged.get(run.id, {})))
        summary.release = run.release or (before[run.id].release if run.id in before else "")
    derived = [after[run.id] for run in records if not run.release]
    _derive_releases(connection, derived)
    runs.set_derived_releases(connection, {run.run_id: run.release for run in derived if run.release})
    cohorts.replace_summaries(connection, before, after)
    return {run_id: summary.release for run_id, summary in after.items()}


def _latest(read: Setups | None, stored: RunSummary | None) -> Setups:
    """Return the newer of the two, since another node may have summarised the run after its events were read here."""
    if stored and (read is None or read.events_read <= stored.events_read):
        return Setups({agent: msgspec.structs.replace(one) for agent, one in stored.setups.items()}, stored.events_read)
    return read or Setups({}, 0)


def _summary(run: RunRecord, setups: Setups) -> RunSummary:
    finished, asker = run.state != "running", run.conversation or run.user
    return RunSummary(
        run_id=run.id,
        service=run.service,
        tags=run.tags,
        arrived=run.first_arrival,
        began=run.began,
        asker=asker and stable_id(asker),
        steps=run.messages + run.tool_calls + run.handoffs if finished else None,
        dollars=run.dollars if finished and not run.dollars_partial else None,
        setups=setups.by_agent,
        events_read=setups.events_read,
    )


def _failures(issues: Sequence[Found], judged: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    standing: list[Finding] = [finding for issue in issues for finding in issue.findings]
    for mode in summaries.modes_found_by_rules(standing):
        yield from ((MODE + mode, 1), (ANY_MODE, 1))
    if any(finding.severity == "page" for finding in standing):
        yield ALERTED, 1
    yield from ((ISSUE + issue.occurrence.issue_id, issue.occurrence.runs) for issue in issues if not issue.excused)
    yield from ((JUDGE_FOUND + mode, 1) for mode, answer in judged.items() if answer == "yes")
    yield from ((JUDGE_DECIDED + mode, 1) for mode, answer in judged.items() if answer != "unknown")


def _derive_releases(connection: sa.Connection, unnamed: Sequence[RunSummary]) -> None:
    stored = cohorts.histories_of(connection, {run.service for run in unnamed})
    histories = {service: _decode_history(body) for service, body in stored.items()}
    learned, changed_since = set(), dict[str, float]()
    for run in sorted(unnamed, key=lambda run: run.began):
        for agent, setup in run.setups.items():
            # An agent's instructions come before its first model call, so its setup is whole after that call.
            if not setup.learned_from and (setup.model or run.steps is not None):
                setup.learned_from = True
                learned.add(run.service)
                history = histories.setdefault(run.service, ReleaseHistory())
                if (since := history.learn(agent, unpack(setup.phrases), run.began, run.asker)) is not None:
                    changed_since[run.service] = min(since, changed_since.get(run.service, since))
    for run in unnamed:
        if (known := histories.get(run.service)) and (known.covers(run.began) or not run.release):
            changed = known.changed_agents
            whole = {
                agent: unpack(one.phrases) for agent, one in run.setups.items() if one.learned_from and agent in changed
            }
            run.release = known.release_of(whole, run.began)
    cohorts.save_histories(connection, {service: msgspec.msgpack.encode(histories[service]) for service in learned})
    for service, since in changed_since.items():
        ungrouped.add(connection, runs.ids_begun_since(connection, service, since, RUNS_CHECKED_AGAIN))
