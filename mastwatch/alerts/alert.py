"""Build alerts, each with labels and annotations as in Alertmanager."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

import msgspec

from mastwatch.engine.incidents.incident import BUDGET, Incident
from mastwatch.engine.incidents.states import Transition
from mastwatch.engine.record import trace_link
from mastwatch.events import stable_id
from mastwatch.store.issues import Issue
from mastwatch.taxonomy import MODES

LOOPING_ALERT = "MastwatchRunLooping"
BUDGET_ALERT = "MastwatchOverBudget"
STALLED_ALERT = "MastwatchAnalysisStalled"
TEST_ALERT = "MastwatchTestPage"
NEW_ISSUE_ALERT = "MastwatchNewIssue"
REGRESSED_ALERT = "MastwatchIssueRegressed"
MAX_ANNOTATION_CHARS = 1_000
LINKED_RUNS = 5


class Alert(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One alert, or its resolution. This is a stored format: add fields with defaults, and never rename one."""

    labels: dict[str, str]
    annotations: dict[str, str]
    url: str
    starts: float
    ends: float | None = None
    """Set on a resolution."""
    reminder: bool = False
    """Whether this repeats an alert that Alertmanager already has, to keep it from expiring there."""
    tools: list[str] = []
    """Every tool in the loop, since a silence may name any."""

    @property
    def status(self) -> str:
        return "firing" if self.ends is None else "resolved"

    @property
    def about_a_run(self) -> bool:
        """Only alerts about a run can arrive in large numbers, can be silenced, and are always resolved."""
        return "incident" in self.labels

    @property
    def group(self) -> dict[str, str]:
        """Runs that are stuck on the same thing belong in one notification."""
        return {name: self.labels[name] for name in ("alertname", "service", "tool") if name in self.labels}

    @property
    def group_id(self) -> str:
        """A test alert or an outage is sent by itself, since no record is kept of which others are firing with it."""
        alone = self.labels["severity"] == "page" and not self.about_a_run
        return self.fingerprint if alone else _labels_id(self.group)

    @property
    def fingerprint(self) -> str:
        return _labels_id(self.labels)


def timestamp(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except (OverflowError, OSError, ValueError):
        return "unknown"


def alert_for(transition: Transition, base_url: str, *, trace_url: str | None = None, reminder: bool = False) -> Alert:
    finding, incident = transition.page, transition.incident
    labels = {
        "alertname": BUDGET_ALERT if finding.detector == BUDGET else LOOPING_ALERT,
        "severity": "page",
        "service": finding.service,
        "tool": finding.tool,
        "mode": finding.mode,
        "run_id": finding.run_id,
        # If the run was deleted before the finding was raised, there is no incident number, so the finding's id is
        # used.
        "incident": str(finding.incident or finding.id),
    }
    annotations = {
        "summary": f"Run {finding.run}: {incident.summary}" if finding.run else incident.summary,
        "run": finding.run,
        "runs": " ".join(f"{base_url}/runs/{run_id}" for run_id in incident.runs[-LINKED_RUNS:]),
        "release": finding.release,
        "agents": ", ".join(incident.agents),
        "cycle": "; ".join(incident.cycle),
        "pattern": finding.pattern,
        "count": str(incident.count),
        "since": timestamp(transition.since if incident.since is None else incident.since),
        "tokens_wasted": str(incident.tokens),
        "tokens_per_minute": "unknown" if incident.tokens_per_minute is None else f"{incident.tokens_per_minute:.0f}",
        "dollars_wasted": _dollars(incident.dollars),
        "dollars_per_hour": _dollars(incident.dollars_per_hour),
        "failure_mode": MODES[finding.mode].name if finding.mode in MODES else None,
        "fix": finding.fix,
        "finding": finding.id,
        "resolution": transition.resolution,
    }
    if finding.detector == BUDGET:
        # Spending over a budget is not necessarily waste, so the annotations about waste are left out.
        annotations |= dict.fromkeys(("count", "tokens_wasted", "tokens_per_minute", "dollars_wasted"))
    run = transition.run
    link = f"{base_url}/runs/{finding.run_id}" if run else f"{base_url}/runs?{urlencode({'service': finding.service})}"
    alert = _alert(labels, annotations, link, transition.since)
    if run and (trace := trace_link(trace_url, run)):
        alert.annotations["trace"] = trace
    alert.ends = transition.at if transition.resolution else None
    alert.reminder, alert.tools = reminder, Incident.opened_by(finding).tools
    return alert


def without_run_name(alert: Alert) -> Alert:
    """Return the alert without the name of its run, or the link to the run's trace."""
    notes = {name: value for name, value in alert.annotations.items() if name not in ("run", "trace")}
    notes["summary"] = notes["summary"].removeprefix(f"Run {alert.annotations.get('run')}: ")
    return msgspec.structs.replace(alert, annotations=notes)


def issue_alert(issue: Issue, base_url: str, now: float) -> Alert:
    """Return an informational alert about an issue. It is sent once and never resolved."""
    regressed = issue.state == "regressed"
    labels = {
        "alertname": REGRESSED_ALERT if regressed else NEW_ISSUE_ALERT,
        "severity": "info",
        "service": issue.service,
        "mode": issue.mode,
        "issue": issue.id,
        # The time makes each regression a distinct alert, so that receivers do not drop it as a duplicate.
        "noticed": timestamp(now),
    }
    annotations = {
        "summary": f"{'An issue is back' if regressed else 'A new issue'}: {issue.title}",
        "release": issue.release,
        "fix": issue.fix,
    }
    return _alert(labels, annotations, f"{base_url}/issues/{issue.id}", now)


def trial_alert(trial_id: str, base_url: str, now: float, service: str = "mastwatch") -> Alert:
    labels = {"alertname": TEST_ALERT, "severity": "page", "service": service, "run_id": trial_id}
    return _alert(labels, {"summary": "This is a test alert from mastwatch. Nothing is wrong."}, base_url, now)


def outage_alert(reason: str, base_url: str, now: float) -> Alert:
    labels = {"alertname": STALLED_ALERT, "severity": "page", "node": socket.gethostname()}
    annotations = {
        "summary": f"mastwatch cannot analyse spans, so a looping run may page nobody: {reason}",
        "runbook": f"docs/runbook.md#{STALLED_ALERT.lower()}",
    }
    return _alert(labels, annotations, base_url, now)


def _alert(labels: Mapping[str, str | None], annotations: Mapping[str, str | None], url: str, starts: float) -> Alert:
    return Alert(
        labels={name: value for name, value in labels.items() if value} | {"source": "direct"},
        annotations={name: _one_line(value) for name, value in annotations.items() if value} | {"link": url},
        url=url,
        starts=starts,
    )


def _dollars(amount: float | None) -> str | None:
    """Format dollars as a bare number, like the other annotations, with enough digits for a fraction of a cent."""
    return None if amount is None else f"{amount:.{4 if 0 < amount < 0.1 else 2}f}"


def _labels_id(labels: Mapping[str, str]) -> str:
    return stable_id(*(f"{name}={value}" for name, value in sorted(labels.items())))


def _one_line(text: str) -> str:
    """Replace control characters, which could take effect when a receiver prints an agent's text, and cut it."""
    return "".join(char if char.isprintable() else " " for char in text[:MAX_ANNOTATION_CHARS])
