"""Whether a hook can reach the service, and what the service says that it cannot see."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from mastwatch.cli._doctor import Check
from mastwatch.cli._doctor.environment import CONTENT_SETTINGS
from mastwatch.cli._probe import Probe, ProbeError
from mastwatch.compatibility import is_older
from mastwatch.conventions import VERSION

# By the `kind` label of mastwatch_blind_spots_total.
BLIND_SPOTS = {
    "content_missing": (
        "Calls that came without their content, so that a repeat cannot be told from progress",
        "Switch content on. " + " ".join(f"{s.emitter}: {s.variable}={s.value}." for s in CONTENT_SETTINGS),
    ),
    "attributes_dropped": (
        "Spans that lost attributes at the sender's limit",
        "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=4096 and OTEL_SPAN_EVENT_COUNT_LIMIT=4096 in the agents' process.",
    ),
    "sampled": (
        "Spans that passed a sampler, so that other runs never arrive",
        "Export to mastwatch before any sampling, or set OTEL_TRACES_SAMPLER=always_on.",
    ),
    "run_split": (
        "Runs that arrived in pieces, so that a loop across the pieces is missed",
        "Put one span around each run, set gen_ai.conversation.id, or use the framework's hook.",
    ),
    "hook_dropped": (
        "Events that hooks dropped while the service was down or slow",
        "`mastwatch.stats()` in the agents' process gives the reasons.",
    ),
    "late": (
        "Spans or content that came too late to be put in order",
        "Lower OTEL_BSP_SCHEDULE_DELAY and OTEL_BLRP_SCHEDULE_DELAY, or raise the service's runs.assembly_seconds.",
    ),
    "runs_evicted": ("Live runs that were forgotten for lack of room", "Raise the service's limits.live_runs."),
    "old_client": (
        "Spans from a mastwatch client whose release this service cannot fully read",
        "Install the service's release of mastwatch where the agents run.",
    ),
}
_SENDERS_SHOWN = 5


class Sender(msgspec.Struct):
    service: str
    records: int
    scopes: list[str]


class ListedClient(msgspec.Struct):
    service: str
    version: str
    problem: str


class Status(msgspec.Struct):
    version: str
    runs: int
    spans: dict[str, int]
    blind_spots: dict[str, int]
    targets: list[str]
    not_understood: list[Sender] = []
    unmatched: list[str] = []
    oldest_client: str = ""
    old_clients: list[ListedClient] = []


def examine(endpoint: str | None, api_token: str | None) -> tuple[list[Check], Status | None]:
    try:
        probe = Probe(endpoint, None, api_token)
    except ProbeError as error:
        return [Check("problem", error.what, error.fix)], None
    try:
        probe.send_nothing()
        checks = [Check("ok", f"{probe.address} accepts spans.")]
    except ProbeError as error:
        checks = [Check("problem", f"Spans cannot be sent. {error.what}", error.fix)]
        if not error.unauthorized:
            return checks, None
    try:
        status = msgspec.convert(probe.api("status"), Status)
    except ProbeError as error:
        return [*checks, Check("warning", f"What arrives cannot be checked. {error.what}", error.fix)], None
    except msgspec.ValidationError:
        return [*checks, Check("warning", "Its status is not mastwatch's.", "Check MASTWATCH_ENDPOINT.")], None
    return [
        *checks,
        *_arrivals(status),
        *_old_clients(status),
        *_not_understood(status),
        *_blind_spots(status),
        *_unmatched(status),
        _paging(status),
    ], status


def _arrivals(status: Status) -> Iterator[Check]:
    accepted, ignored, rejected = (status.spans.get(outcome, 0) for outcome in ("accepted", "ignored", "rejected"))
    if status.runs:
        # A token with a limited scope gets no count of spans, since the count covers every service.
        spans = f" Spans since start: {accepted:,}." if status.spans else ""
        yield Check("ok", f"mastwatch {status.version}. Runs stored: {status.runs:,}.{spans}")
    if ignored and not (accepted and status.runs):
        yield Check(
            "warning" if status.runs else "problem",
            f"Spans arrive ({ignored:,}), but none is about agents.",
            "Add the framework's hook, or an instrumentor for the GenAI conventions, OpenInference or OpenLLMetry.",
        )
    elif not status.runs:
        yield Check(
            "warning",
            "No run has arrived yet.",
            "Run the pipeline once. A process that is killed or frozen at its end must call mastwatch.flush() first.",
        )
    if rejected:
        yield Check("warning", f"Spans rejected as malformed: {rejected:,}.", "The exporter's log has the reason.")


def _old_clients(status: Status) -> Iterator[Check]:
    upgrade = f"Install mastwatch {status.version} where"
    if is_older(VERSION, status.oldest_client):
        what = f"This client is {VERSION}, and the service supports only {status.oldest_client} and later."
        yield Check("problem", what, f"{upgrade} the agents run.")
    for client in status.old_clients[:_SENDERS_SHOWN]:
        what = f"The service {client.service} uses mastwatch client {client.version}, {client.problem}."
        yield Check("warning", what, f"{upgrade} its agents run.")
    if (more := len(status.old_clients) - _SENDERS_SHOWN) > 0:
        yield Check("warning", f"Other clients that need upgrading: {more}.", "GET /api/v1/status lists them all.")


def _not_understood(status: Status) -> Iterator[Check]:
    senders = status.not_understood
    if not senders:
        return
    shown = [
        f"{sender.service} ({sender.records:,}{' from ' * bool(sender.scopes)}{', '.join(sender.scopes)})"
        for sender in senders[:_SENDERS_SHOWN]
    ]
    if len(senders) > _SENDERS_SHOWN:
        shown.append(f"and {len(senders) - _SENDERS_SHOWN} more")
    yield Check(
        "warning",
        f"Records arrive in which no agent's step is understood, from these services: {'; '.join(shown)}.",
        "If one is an agent, add its framework's hook or start it with `mastwatch run`. Otherwise nothing is wrong.",
    )


def _blind_spots(status: Status) -> Iterator[Check]:
    for kind, count in status.blind_spots.items():
        if count:
            what, fix = BLIND_SPOTS.get(kind, (f"Blind spots of kind {kind}", "A newer mastwatch can explain these."))
            yield Check("warning", f"{what}: {count:,}.", fix)


def _unmatched(status: Status) -> Iterator[Check]:
    for sentence in status.unmatched:
        yield Check("warning", sentence, "Its `service` must match the name that the runs are reported under.")


def _paging(status: Status) -> Check:
    if status.targets:
        return Check("ok", f"Alerts go to: {', '.join(status.targets)}. `mastwatch test-page` sends one.")
    return Check(
        "warning", "Alerts go nowhere.", "Start the service with --webhook, --alertmanager or --slack-webhook."
    )
