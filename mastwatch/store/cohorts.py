"""Totals for each cohort, which is the runs of one service that have one release or one tag.

The totals are kept up to date for each day, so reading a cohort costs the same however many runs it has.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from mastwatch.store.database import chunks, insert_rows
from mastwatch.store.issues import DAY
from mastwatch.store.schema import cohort_days, release_histories, run_summaries, runs

CohortKind = Literal["release", "tag"]

# This many runs of an agent are enough to tell the fixed parts of its prompt from those that vary.
SAMPLES_PER_AGENT = 12
MAX_SAMPLED_AGENTS = 50
# A list of cohorts is limited to this many: the latest releases, or the most common tags.
MAX_COHORTS = 2_000


class Setup(msgspec.Struct, omit_defaults=True):
    """The first instructions and the first model that one agent had in one run. A stored format."""

    instructions_at: int | None = None
    """The position of the `instructions` event in the run."""
    model: str = ""
    phrases: bytes = b""
    """Hashes of the prompt, tools and model. Only a run that names no release has them."""
    learned_from: bool = False
    """Whether the service's release history has counted this setup."""


class RunSummary(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What one run adds to its cohorts. A stored format: add fields with defaults, and never rename one."""

    run_id: str
    service: str
    release: str = ""
    """The release that the run names, or else the one derived for it."""
    tags: tuple[str, ...] = ()
    arrived: float
    began: float
    asker: str = ""
    """Who the run is for: a hash of its conversation or else its user, or empty if it has neither."""
    steps: int | None = None
    """`None` while the run is running."""
    dollars: float | None = None
    """`None` while the run is running, or if any of its model calls has no price."""
    failures: dict[str, int] = {}
    """The number of runs that this one counts as, for each kind of failure, such as `mode:1.3` or `issue:ID`."""
    setups: dict[str, Setup] = {}
    events_read: int = 0
    """How many of the run's events have been searched for setups."""


class Sample(msgspec.Struct, array_like=True, frozen=True):
    """Where to read one agent's setup in one run. The text is not copied, so it is deleted with the run."""

    run_id: str
    asker: str
    instructions_at: int | None
    model: str


class Moments(msgspec.Struct, array_like=True):
    """The count, sum and sum of squares of some numbers, which give their mean and its confidence interval."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float | None, sign: int = 1) -> None:
        if value is not None:
            self.merge(Moments(sign, sign * value, sign * value * value))

    def merge(self, other: Moments) -> None:
        self.count += other.count
        self.total += other.total
        self.squares += other.squares


class CohortTotals(msgspec.Struct, omit_defaults=True):
    """The sum of some runs' summaries. A stored format."""

    runs: int = 0
    first_seen: float = 0.0
    steps: Moments = msgspec.field(default_factory=Moments)
    dollars: Moments = msgspec.field(default_factory=Moments)
    failures: dict[str, int] = {}
    samples: dict[str, list[Sample]] = {}
    """The sampled setups of each agent."""

    def add(self, run: RunSummary) -> None:
        self.first_seen = min(self.first_seen, run.arrived) if self.runs else run.arrived
        self._count(run, 1)
        for agent, setup in run.setups.items():
            self._keep_sample(agent, Sample(run.run_id, run.asker, setup.instructions_at, setup.model))

    def remove(self, run: RunSummary) -> None:
        if self.runs <= 0:
            # The row that had counted the run was damaged, and has been set aside.
            return
        self._count(run, -1)
        for agent in run.setups.keys() & self.samples.keys():
            self.samples[agent] = [sample for sample in self.samples[agent] if sample.run_id != run.run_id]
            if not self.samples[agent]:
                del self.samples[agent]

    def merge(self, other: CohortTotals) -> None:
        """Add the other's runs. The samples that are already here take precedence."""
        self.first_seen = min(self.first_seen, other.first_seen) if self.runs else other.first_seen
        self.runs += other.runs
        self.steps.merge(other.steps)
        self.dollars.merge(other.dollars)
        self._count_failures(other.failures, 1)
        for agent, samples in other.samples.items():
            for sample in samples:
                self._keep_sample(agent, sample)

    def _count(self, run: RunSummary, sign: int) -> None:
        self.runs += sign
        self.steps.add(run.steps, sign)
        self.dollars.add(run.dollars, sign)
        self._count_failures(run.failures, sign)

    def _count_failures(self, counts: Mapping[str, int], sign: int) -> None:
        for key, count in counts.items():
            self.failures[key] = self.failures.get(key, 0) + sign * count
            if self.failures[key] <= 0:
                del self.failures[key]

    def _keep_sample(self, agent: str, sample: Sample) -> None:
        if agent not in self.samples and len(self.samples) >= MAX_SAMPLED_AGENTS:
            return
        kept = self.samples.setdefault(agent, [])
        if len(kept) < SAMPLES_PER_AGENT:
            kept.append(sample)
            return
        # Prefer samples from different users, so a new user's sample replaces one from a user who has several.
        # Otherwise one customer's name, which is in all of their prompts, would look like a fixed part of the prompt.
        askers = [other.asker for other in kept]
        if sample.asker not in askers and len(set(askers)) < len(askers):
            kept[askers.index(max(askers, key=askers.count))] = sample


class Cohort(NamedTuple):
    service: str
    name: str
    runs: int
    first_seen: float


class _DayKey(NamedTuple):
    kind: CohortKind
    service: str
    name: str
    day: int


_encode = msgspec.msgpack.Encoder().encode
_decode_summary = msgspec.msgpack.Decoder(RunSummary).decode
_decode_totals = msgspec.msgpack.Decoder(CohortTotals).decode


def summaries_of(connection: sa.Connection, run_ids: Sequence[str]) -> dict[str, RunSummary]:
    queries = (sa.select(run_summaries.c.body).where(run_summaries.c.run_id.in_(chunk)) for chunk in chunks(run_ids))
    found = (_decode_summary(body) for query in queries for body in connection.scalars(query))
    return {summary.run_id: summary for summary in found}


def summaries_in_period(
    connection: sa.Connection, service: str | None, since: float, until: float | None
) -> Iterator[RunSummary]:
    """Yield the summaries of the runs that arrived in the period, the latest first."""
    query = sa.select(run_summaries.c.body).where(run_summaries.c.run_id == runs.c.id, runs.c.first_arrival >= since)
    if until is not None:
        query = query.where(runs.c.first_arrival < until)
    if service is not None:
        query = query.where(runs.c.service == service)
    return map(_decode_summary, connection.scalars(query.order_by(runs.c.first_arrival.desc())))


def replace_summaries(
    connection: sa.Connection, before: Mapping[str, RunSummary], after: Mapping[str, RunSummary]
) -> None:
    """Swap these runs' summaries, and correct the totals. The caller must hold the lock on issues."""
    removed = [summary for run_id, summary in before.items() if summary != after.get(run_id)]
    added = [summary for run_id, summary in after.items() if summary != before.get(run_id)]
    days = _load_days(connection, {key for summary in (*removed, *added) for key in _days_of(summary)})
    for summary in removed:
        for key in _days_of(summary):
            days[key].remove(summary)
    for summary in added:
        for key in _days_of(summary):
            days[key].add(summary)
    _save_days(connection, days)

    if deleted := [run_id for run_id in before if run_id not in after]:
        connection.execute(run_summaries.delete().where(run_summaries.c.run_id.in_(deleted)))
    rows = [(summary.run_id, summary.service, _encode(summary)) for summary in added]
    insert_rows(connection, run_summaries, ("run_id", "service", "body"), rows, update=("body",))


def listing(connection: sa.Connection, kind: CohortKind, service: str | None = None) -> list[Cohort]:
    """Return the cohorts of one service or of all, in the order in which they were first seen."""
    table = cohort_days.c
    count, first = sa.func.sum(table.runs), sa.func.min(table.first_seen)
    query = sa.select(table.service, table.name, count, first).where(table.kind == kind)
    if service is not None:
        query = query.where(table.service == service)
    query = (
        query.group_by(table.service, table.name)
        .order_by((count if kind == "tag" else first).desc())
        .limit(MAX_COHORTS)
    )
    found = (Cohort(service, name, int(count), first) for service, name, count, first in connection.execute(query))
    return sorted(found, key=lambda cohort: (cohort.first_seen, cohort.name))


def services(connection: sa.Connection) -> list[str]:
    query = sa.select(cohort_days.c.service).where(cohort_days.c.kind == "release").distinct()
    return sorted(connection.scalars(query))


def totals(connection: sa.Connection, kind: CohortKind, service: str, name: str, since: float = 0.0) -> CohortTotals:
    """Add up the cohort from the start of the day of `since`. Its samples come from its latest days."""
    table = cohort_days.c
    query = sa.select(table.body).where(table.kind == kind, table.service == service, table.name == name)
    whole = CohortTotals()
    for body in connection.scalars(query.where(table.day >= int(since // DAY)).order_by(table.day.desc())):
        whole.merge(_decode_totals(body))
    return whole


def histories_of(connection: sa.Connection, services: Collection[str]) -> dict[str, bytes]:
    query = release_histories.select().where(release_histories.c.service.in_(services))
    return {row.service: row.body for row in connection.execute(query)} if services else {}


def save_histories(connection: sa.Connection, histories: Mapping[str, bytes]) -> None:
    insert_rows(connection, release_histories, ("service", "body"), list(histories.items()), update=("body",))


def _days_of(summary: RunSummary) -> Iterable[_DayKey]:
    day = int(summary.arrived // DAY)
    yield _DayKey("release", summary.service, summary.release, day)
    yield from (_DayKey("tag", summary.service, tag, day) for tag in summary.tags)


def _load_days(connection: sa.Connection, keys: Collection[_DayKey]) -> dict[_DayKey, CohortTotals]:
    days = {key: CohortTotals() for key in keys}
    columns = [cohort_days.c[name] for name in _DayKey._fields]
    for chunk in chunks(list(keys)):
        # A condition on each column can use the primary key in both databases. It may also match other rows.
        wanted = (column.in_(set(values)) for column, values in zip(columns, zip(*chunk, strict=True), strict=True))
        for *key, body in connection.execute(sa.select(*columns, cohort_days.c.body).where(*wanted)):
            if (found := _DayKey(*key)) in days:
                days[found] = _decode_totals(body)
    return days


def _save_days(connection: sa.Connection, days: Mapping[_DayKey, CohortTotals]) -> None:
    if not days:
        return
    same_key = (cohort_days.c[name] == sa.bindparam(name) for name in _DayKey._fields)
    connection.execute(cohort_days.delete().where(*same_key), [key._asdict() for key in days])
    rows = [(*key, day.runs, day.first_seen, _encode(day)) for key, day in days.items() if day.runs > 0]
    insert_rows(connection, cohort_days, (*_DayKey._fields, "runs", "first_seen", "body"), rows)
