"""A scope: the services that a token, a person, a silence or an override covers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Annotated

from pydantic import AfterValidator, Field

from mastwatch.values import matches

MAX_PATTERNS = 50
MAX_PATTERN_CHARS = 200
_OTHER_WILDCARD = re.compile(r"\?|\[!?+.[^]]*]", re.DOTALL)


def _only_stars(pattern: str) -> str:
    # With `*` as the only wildcard, both databases match a pattern as Python does,
    # and it is simple to decide whether one scope lies within another.
    if "?" in pattern or "[" in pattern:
        raise ValueError("`*` is the only wildcard in a scope; list several patterns in place of `?` or `[...]`")
    if "," in pattern:
        raise ValueError("give each service pattern by itself, not with commas between them")
    if pattern != pattern.strip() or not pattern.isprintable():
        raise ValueError("a service pattern cannot have control characters, or spaces at its ends")
    return pattern


ServicePattern = Annotated[str, Field(min_length=1, max_length=MAX_PATTERN_CHARS), AfterValidator(_only_stars)]
ServicePatterns = Annotated[tuple[ServicePattern, ...], Field(min_length=1, max_length=MAX_PATTERNS)]


@dataclass(frozen=True, slots=True)
class ServiceScope:
    """Service names in which `*` stands for any text. A scope with no patterns covers nothing."""

    patterns: tuple[str, ...]

    @classmethod
    def of(cls, patterns: Iterable[str]) -> ServiceScope:
        """Build a scope that equals any other with the same patterns, in whatever order."""
        unique = set(patterns)
        return cls(("*",) if "*" in unique else tuple(sorted(unique)))

    @classmethod
    def around(cls, shell_pattern: str) -> ServiceScope:
        """Return a scope that covers every service that a pattern with `?` or `[...]` can match."""
        return cls((_OTHER_WILDCARD.sub("*", shell_pattern),))

    @property
    def is_everything(self) -> bool:
        return "*" in self.patterns

    def covers(self, service: str) -> bool:
        return matches(service, self.patterns)

    def overlaps(self, other: ServiceScope) -> bool:
        """Whether some service is covered by both."""
        return any(_have_a_common_match(*pair) for pair in product(self.patterns, other.patterns))

    def __str__(self) -> str:
        return "every service" if self.is_everything else ", ".join(self.patterns) or "no service"


def _have_a_common_match(one: str, other: str) -> bool:
    if "*" not in one or "*" not in other:
        return matches(one, (other,)) or matches(other, (one,))
    # Stars can take up any difference in the middle, so only the two ends have to agree.
    ours, theirs = one.split("*"), other.split("*")
    same_start = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return same_start and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


EVERYTHING = ServiceScope(("*",))
