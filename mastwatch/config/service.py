"""The `[runs]`, `[limits]`, `[retention]` and `[privacy]` tables."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from mastwatch.config.section import Section

MIB = 1024 * 1024


class RunsConfig(Section):
    idle_seconds: PositiveFloat = 300
    """A run is idle after this long with no event, or 2.5 times its longest recent wait if more. Its alert resolves."""
    forget_seconds: PositiveFloat = 6 * 3600
    """A run that is quiet this long has expired."""
    assembly_seconds: NonNegativeFloat = 0.25
    """How long a third-party span waits for earlier spans and for its content."""


class LimitsConfig(Section):
    body_bytes: PositiveInt = 64 * MIB
    """A larger request gets 413."""
    unpacked_bytes: PositiveInt = 64 * MIB
    """The same limit after decompression. It is also gRPC's message limit."""
    in_flight_bytes: PositiveInt = 160 * MIB
    """The total size of large bodies in memory, with gRPC's counted twice. A request waits 8 s for room, then gets 503.
    """
    text_chars: PositiveInt = 16_000
    """Longer text is cut in the middle, not refused."""
    live_runs: PositiveInt = 50_000
    """Past this the longest idle runs expire, looping ones last. A run that sends another event is resumed."""
    backlog_spans: PositiveInt = 20_000
    """Spans acknowledged but not yet analysed, each 2 KB counting as one. Past this the busiest services get 503."""
    concurrent_requests: PositiveInt = 64
    """A request beyond this limit waits up to 8 s, then gets 503."""
    label_values: PositiveInt = 100
    """Further services, releases, agents or tools are labelled `other`. A value unused for 6 hours can be replaced."""
    pending_deliveries: PositiveInt = 50_000
    """Past this a target's oldest undelivered alerts are dropped."""
    silences: PositiveInt = 1_000
    """The most silences that may exist. A request for another gets 409."""


class ServiceRetention(Section):
    """Another age limit for the services that match. Where several match, the later one wins."""

    service: str
    """A shell-style pattern."""
    days: PositiveFloat
    """It may be shorter or longer than the general limit."""


class RetentionConfig(Section):
    days: PositiveFloat = 30
    """Events and finished runs that arrived longer ago are deleted."""
    max_megabytes: PositiveFloat = 10_240
    """Past this size the oldest are deleted. On PostgreSQL the size is an estimate."""
    audit_days: PositiveFloat = 400
    """Older entries of the audit log are deleted."""
    rewrite_megabytes: NonNegativeFloat = 128
    """An SQLite store up to this size is rewritten after a deletion, which removes every fragment."""
    services: tuple[ServiceRetention, ...] = ()

    @property
    def longest_days(self) -> float:
        return max([self.days, *(rule.days for rule in self.services)])

    def days_for(self, service: str) -> float:
        return next((rule.days for rule in reversed(self.services) if fnmatchcase(service, rule.service)), self.days)


class PrivacyConfig(Section):
    redact: tuple[str, ...] = ()
    """Regular expressions to redact besides the built-in secret patterns."""

    @field_validator("redact")
    @classmethod
    def _compiles(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for number, pattern in enumerate(patterns, 1):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"pattern {number} is not a regular expression: {error.msg}") from None
        return patterns
