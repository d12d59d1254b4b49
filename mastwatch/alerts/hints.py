"""Warn when a silence names something that no recent run has, since it would silence nothing."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches

import sqlalchemy as sa

from mastwatch.engine.incidents.incident import Incident
from mastwatch.engine.silences import Silence
from mastwatch.store import events, findings, runs

RECENT = 500
# A tool with no finding is named only in events, which are expensive to read, so only a few are read.
RUNS_READ = 20
EVENTS_PER_RUN = 100


def hint_for(connection: sa.Connection, silence: Silence) -> str | None:
    recent = runs.search(connection, limit=RUNS_READ, service=silence.service)
    if silence.service is not None and not recent:
        services = {run.service for run in runs.search(connection, limit=RECENT)}
        return _unknown("No stored run has the service", silence.service, services)

    known = [row.finding for row in findings.search(connection, limit=RECENT, service=silence.service)]
    looping = runs.search(connection, limit=RECENT, service=silence.service, looping=True)
    known += [incident.page for run in looping for incident in run.incidents_kept if incident.page]
    if any(silence.matches(finding) for finding in known):
        return None
    if silence.tool is not None:
        tools = {tool for finding in known for tool in Incident.opened_by(finding).tools}
        for run in recent:
            latest = events.of_run(connection, run.id, run.events - EVENTS_PER_RUN, limit=EVENTS_PER_RUN)
            tools.update(event.tool for _, event in latest if event.tool)
        if silence.tool not in tools:
            return _unknown("No recent run called the tool", silence.tool, tools)
    if silence.pattern is None:
        return None
    patterns = {finding.pattern for finding in known}
    if silence.pattern in patterns:
        return "No recent finding has both this tool and this pattern."
    return _unknown("No recent finding has the pattern", silence.pattern, patterns)


def _unknown(opening: str, name: str, known: Collection[str]) -> str:
    by_folded = {other.casefold(): other for other in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    advice = f"Did you mean “{by_folded[close[0]]}”?" if close else "A silence needs the exact name."
    return f"{opening} “{name}”. {advice}"
