"""The overrides that people applied from the web pages or the API, which every node reads from here."""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass

import sqlalchemy as sa

from mastwatch.config.detection import DetectionConfig, Override
from mastwatch.config.scope import EVERYTHING, ServiceScope
from mastwatch.events import stable_id
from mastwatch.store.database import Store, upsert
from mastwatch.store.schema import overrides


@dataclass(frozen=True, slots=True)
class Applied:
    override: Override
    finding: str | None
    """The id of the wrong alert that it was offered for."""
    comment: str
    created: float
    scope: ServiceScope = EVERYTHING
    """The services that it covers. If the override names none, these are the ones its author may act on."""
    dismissed_issue: str | None = None
    """The issue of that wrong alert. While the override is applied, warnings alone do not reopen the issue."""

    @property
    def id(self) -> str:
        """The id is derived from the content, so applying the same override twice stores it once."""
        return stable_id(*(override.model_dump_json(exclude_defaults=True) for override in self.in_effect))

    @property
    def in_effect(self) -> list[Override]:
        if self.override.service != "*":
            return [self.override]
        return [self.override.model_copy(update={"service": pattern}) for pattern in self.scope.patterns]

    @property
    def summary(self) -> str:
        services = " or ".join(override.service for override in self.in_effect)
        return describe(self.override.model_copy(update={"service": services}))


def describe(override: Override) -> str:
    given = override.model_dump(exclude_defaults=True)
    scope = [f"{name} {as_typed(given.pop(name))}" for name in ("tool", "agent", "service") if name in given]
    changes = ", and ".join(_describe_setting(name, value) for name, value in given.items())
    return f"For {' of '.join(scope) or 'every service'}, {changes}."


def as_typed(pattern: str) -> str:
    """Return the name that a pattern was escaped from, such as `get[0]` for `get[[]0]`, or else the pattern."""
    name = re.sub(r"\[([*?[])]", r"\1", pattern)
    return name if glob.escape(name) == pattern else pattern


def _describe_setting(name: str, value: object) -> str:
    if name == "disabled" and value and isinstance(value, tuple):
        return f"switch off the detector{'s' * (len(value) > 1)} {' and '.join(value)}"
    if name == "repeats":
        return f"alert only after {value:,} repeats"
    if name == "max_wait_seconds" and isinstance(value, float):
        return f"let paced waiting go on for {value / 60:,g} minutes"
    return f"set {name} to {list(value) if isinstance(value, tuple) else value}"


def apply(connection: sa.Connection, new: Applied) -> None:
    """Store the override. If it is already stored it becomes the latest, since a later one may have overruled it."""
    settings = new.override.model_dump_json(exclude_defaults=True)
    values: dict[str, object]
    values = {"settings": settings, "finding": new.finding, "comment": new.comment, "created": new.created}
    values |= {"scope": list(new.scope.patterns), "dismissed_issue": new.dismissed_issue}
    insert = upsert(connection, overrides).values(id=new.id, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values))


def undo(connection: sa.Connection, override_id: str) -> bool:
    """Return whether an override was removed."""
    return connection.execute(overrides.delete().where(overrides.c.id == override_id)).rowcount > 0


def applied(connection: sa.Connection) -> list[Applied]:
    """Return the applied overrides oldest first, which is the order in which they take effect."""
    rows = connection.execute(sa.select(overrides).order_by(overrides.c.created, overrides.c.id))
    return [
        Applied(
            Override.model_validate_json(row.settings),
            row.finding,
            row.comment,
            row.created,
            ServiceScope.of(row.scope),
            row.dismissed_issue,
        )
        for row in rows
    ]


def dismissed_issues(connection: sa.Connection) -> dict[str, float]:
    """Return the issues that applied overrides have dismissed, each with the time when it was dismissed."""
    issue = overrides.c.dismissed_issue
    query = sa.select(issue, sa.func.min(overrides.c.created)).where(issue.is_not(None)).group_by(issue)
    return dict(connection.execute(query).all())


def with_overrides(detection: DetectionConfig, *more: Override) -> DetectionConfig:
    return detection.model_copy(update={"overrides": (*detection.overrides, *more)}) if more else detection


class AppliedOverrides:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._latest: DetectionConfig | None = None

    def over(self, detection: DetectionConfig) -> DetectionConfig:
        """Return the file's settings with the applied overrides after its own.

        The same object is returned until something changes, because the detectors cache by its identity.
        """
        with self._store.read() as connection:
            merged = with_overrides(detection, *(one for each in applied(connection) for one in each.in_effect))
        if self._latest is None or merged != self._latest:
            self._latest = merged
        return self._latest
