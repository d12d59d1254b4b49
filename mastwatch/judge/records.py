"""Stored checks, and rates from the random sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa

from mastwatch.engine.record import RunRecord
from mastwatch.judge.answer import Answer, JudgeVerdict
from mastwatch.judge.cause import Cause
from mastwatch.judge.schedule import Trigger
from mastwatch.store import Store, runs, ungrouped
from mastwatch.store.database import upsert
from mastwatch.store.schema import judge_checks, judge_samples
from mastwatch.taxonomy import MODES


class StoredCheck(msgspec.Struct, kw_only=True, frozen=True):
    """A stored format: add fields with defaults, and never rename one."""

    time: float
    trigger: Trigger | Literal["stall"]
    """`stall` is the short question about stalled talk, which only release 0.2 asked."""
    over: bool
    """The run was over, so the modes that need its ending were asked about too."""
    outcome: str
    """`ok`, or the cause of the failure."""
    detail: str
    model: str
    event: int
    """The last event that the judge saw."""
    left_out: int
    dollars: float
    verdicts: list[JudgeVerdict]
    cause: Cause | None = None
    parts: int = 1


class JudgedRate(msgspec.Struct, frozen=True):
    """One mode's counts. The rate is `affected / decided`, and neither includes runs whose answer was unknown."""

    service: str
    release: str
    mode: str
    """A mode's number, or the name of one of the user's questions."""
    affected: int
    decided: int
    unknown: int


_decode = msgspec.msgpack.Decoder(StoredCheck).decode


class JudgeRecords:
    def __init__(self, store: Store) -> None:
        self._store = store

    def checks(self, run_id: str) -> list[StoredCheck]:
        """Return the run's checks, oldest first."""
        table = judge_checks.c
        with self._store.read() as connection:
            bodies = connection.scalars(sa.select(table.body).where(table.run_id == run_id).order_by(table.seq))
            return [_decode(body) for body in bodies]

    def final_verdicts(self, run_ids: Sequence[str]) -> list[JudgeVerdict]:
        """Return the verdicts of each of these runs' last full check, in the runs' order."""
        table = judge_checks.c
        query = sa.select(table.run_id, table.body).where(table.run_id.in_(run_ids), table.outcome == "ok")
        with self._store.read() as connection:
            checks = [(run_id, _decode(body)) for run_id, body in connection.execute(query.order_by(table.seq))]
        last = {run_id: check.verdicts for run_id, check in checks if check.trigger != "stall"}
        return [verdict for run_id in run_ids for verdict in last.get(run_id, ())]

    def outcomes(self, since: float, until: float | None = None) -> dict[str, int]:
        """Count the period's checks by outcome."""
        table = judge_checks.c
        query = sa.select(table.outcome, sa.func.count()).where(_during(table.time, since, until))
        with self._store.read() as connection:
            return {row[0]: row[1] for row in connection.execute(query.group_by(table.outcome))}

    def rates(
        self,
        since: float,
        until: float | None = None,
        service: str | None = None,
        release: str | None = None,
        *,
        questions: bool = False,
    ) -> list[JudgedRate]:
        """Return the counts for the sampled runs that were judged in the period, by mode or by the user's question."""
        table = judge_samples.c
        groups = table.service, table.release, table.mode
        counts = [
            sa.func.count().filter(table.answer.in_(answers)) for answers in (["yes"], ["yes", "no"], ["unknown"])
        ]
        is_mode = table.mode.in_(list(MODES))
        query = sa.select(*groups, *counts).where(_during(table.time, since, until), ~is_mode if questions else is_mode)
        for column, value in ((table.service, service), (table.release, release)):
            if value is not None:
                query = query.where(column == value)
        with self._store.read() as connection:
            return [JudgedRate(*row) for row in connection.execute(query.group_by(*groups).order_by(*groups))]

    def save(self, run: RunRecord, check: StoredCheck, sample: Mapping[str, Answer]) -> bool:
        """Store a check and, with a sampled run's last, its answers. Return whether those answers are new."""
        with self._store.write() as connection:
            # A check quotes its run, so it must not be stored if the run was deleted during the model call.
            if runs.get(connection, run.id) is None:
                return False
            common = {"run_id": run.id, "time": check.time}
            body = msgspec.msgpack.encode(check)
            connection.execute(judge_checks.insert().values(**common, outcome=check.outcome, body=body))
            if not sample:
                return False
            common |= {"service": run.service, "release": run.release}
            # Queue the run for grouping, which adds these answers to the totals that release comparisons read.
            ungrouped.add(connection, [run.id])
            rows = [common | {"mode": mode, "answer": answer} for mode, answer in sample.items()]
            insert = upsert(connection, judge_samples).values(rows).on_conflict_do_nothing()
            return bool(connection.scalars(insert.returning(judge_samples.c.mode)).all())


def _during(time: sa.ColumnElement[float], since: float, until: float | None) -> sa.ColumnElement[bool]:
    return time >= since if until is None else sa.and_(time >= since, time < until)
