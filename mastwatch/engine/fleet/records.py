"""The records that an engine writes for the fleet. They are stored, and hold hashes but never an agent's text."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any

import msgspec

from mastwatch.engine.opinions.messages import Opinion
from mastwatch.engine.record import RunRecord
from mastwatch.events import stable_id
from mastwatch.findings import Finding
from mastwatch.progress.sketch import packed

CODE_BYTES = 2
# A task quotes an output if it has this share of the output's codes.
_QUOTED_SHARE = 0.8


def packed_in_order(codes: Iterable[int]) -> bytes:
    """The codes are sorted, so that equal sets give equal bytes and the smallest codes come first."""
    return packed(sorted(codes))


def is_quoted(output: set[int], heard: set[int]) -> bool:
    return len(output & heard) >= _QUOTED_SHARE * len(output)


class Location(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One event of one run, where a finding can be put."""

    run_id: str
    run: str
    service: str
    release: str
    event: int
    time: float | None

    @classmethod
    def latest(cls, record: RunRecord) -> Location:
        return cls(record.id, record.name, record.service, record.release, record.events - 1, record.last_time)

    def unnamed_if_in(self, deleted: Set[str]) -> Location:
        return msgspec.structs.replace(self, run="(deleted)") if self.run_id in deleted else self

    def finding(self, detector: str, pattern: str, *distinct: str, **fields: Any) -> Finding:
        """The same arguments give the same id, so a page that is sent again renews the first."""
        identity = stable_id(self.run_id, str(self.event), detector, pattern, *distinct)
        return Finding(id=identity, detector=detector, pattern=pattern, **msgspec.structs.asdict(self), **fields)


class Quote(msgspec.Struct, array_like=True, gc=False):
    """The codes by which a later task can be seen to quote a run's output, or the id that the output was given."""

    codes: bytes
    echo: bool
    """The output only repeats what was in the run's own task."""

    @property
    def telling(self) -> bool:
        """Whether it has enough codes that a task would not hold them all by chance."""
        return len(self.codes) >= 3 * CODE_BYTES


class RunContent(msgspec.Struct, array_like=True, gc=False):
    """What a run was about, and what came of it. The bytes are packed codes."""

    subject: str
    """Equal for runs of one service that were asked the same thing by the same asker."""
    named: bool
    """The subject is one particular thing, such as a ticket."""
    stamped: bool
    """Its task has other ids too, such as the number of the attempt."""
    addressed: bool
    """The run was sent a message, so a person may have started it."""
    conversation: str
    """A hash of the conversation's id, if the run names no user."""
    agent: str
    started: float
    ended: float
    failed: bool
    task: bytes
    heard: bytes
    """The task, and what the run fetched first, for comparison with a `Quote`."""
    outputs: list[Quote]
    said: bytes
    """The words of its messages and arguments."""
    learned: bytes
    """The other words of its successful calls' results."""
    handled: list[int]
    """The items that the run was given, or found, and then passed to a tool."""
    passing: list[int]
    """Those of them that it only mentioned, or had just made itself."""
    receipts: list[int]
    """The ids that it got for what it wrote."""
    numbers: dict[int, float]
    """The numbers in its latest steps, by a hash of where each stands."""


class RunSummary(msgspec.Struct, array_like=True, tag=1, gc=False):
    """The record of a run that has ended or gone idle."""

    location: Location
    at: float
    steps: int
    tokens: int
    seconds: float
    dollars: float | None
    paged: bool
    content: RunContent | None


class Spend(msgspec.Struct, array_like=True, tag=2, gc=False):
    """A model call that counts towards a budget which many runs share."""

    location: Location
    at: float
    conversation: str
    dollars: float
    is_estimate: bool = False
    """The call's price or its tokens were not known."""


class SeriesOpinion(msgspec.Struct, array_like=True, tag=3, gc=False):
    """A second opinion on a series of runs. Its one sentence is a model's words, not an agent's."""

    location: Location
    at: float
    opinion: Opinion


FleetRecord = RunSummary | Spend | SeriesOpinion
