"""What a report was asked for, by the command or through the API."""

from __future__ import annotations

from dataclasses import dataclass, replace

from mastwatch.config.detection import DetectionConfig
from mastwatch.review.report import review, review_tags
from mastwatch.review.section import Section
from mastwatch.store import Store
from mastwatch.store.summaries import Scope


class BadRequestError(Exception):
    """The options contradict each other. The message names them as the command does."""


@dataclass(frozen=True, slots=True)
class ReportRequest:
    since: float
    until: float
    service: str | None = None
    release: str | None = None
    baseline_release: str | None = None
    baseline_since: float | None = None
    tag: str | None = None
    baseline_tag: str | None = None

    def __post_init__(self) -> None:
        if self.since >= self.until:
            raise BadRequestError("--since must be before --until, which is now unless given")
        if self.baseline_release is not None and self.release in (None, self.baseline_release):
            raise BadRequestError("--baseline-release needs a different --release to compare with")
        if (self.tag is None) != (self.baseline_tag is None) or (
            self.tag is not None and self.tag == self.baseline_tag
        ):
            raise BadRequestError("give --tag and --baseline-tag together, with two different tags")
        if self.tag is not None and (self.release or self.baseline_since is not None):
            raise BadRequestError("--tag compares all runs of one period, so leave out --release and --baseline-since")
        # A second is taken off, so that rounding cannot make two periods that only touch overlap.
        overlap = self.baseline_since is not None and abs(self.baseline_since - self.since) < self._length - 1
        if overlap and self.baseline_release is None:
            raise BadRequestError(
                "the period from --baseline-since overlaps the one reviewed, so they would share runs"
            )

    def sections(self, store: Store, detection: DetectionConfig) -> list[Section]:
        scope = Scope(self.since, self.until, self.service, self.release)
        if self.tag is not None and self.baseline_tag is not None:
            return review_tags(store, scope, self.tag, self.baseline_tag, detection)
        return review(store, scope, self._baseline(scope), detection)

    @property
    def _length(self) -> float:
        return self.until - self.since

    def _baseline(self, scope: Scope) -> Scope:
        if self.baseline_release is not None:
            scope = replace(scope, release=self.baseline_release)
        if self.baseline_since is not None:
            return replace(scope, since=self.baseline_since, until=self.baseline_since + self._length)
        if self.baseline_release is None:
            return replace(scope, since=max(0.0, self.since - self._length), until=self.since)
        return scope
