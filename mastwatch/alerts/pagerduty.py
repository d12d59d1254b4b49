"""Events for PagerDuty's Events API v2. One group of alerts is one PagerDuty incident."""

from __future__ import annotations

from mastwatch.alerts.alert import timestamp
from mastwatch.alerts.formats import Notification, links_of
from mastwatch.wording import cut

# PagerDuty refuses a longer summary, and an event over 512 KB.
MAX_SUMMARY_CHARS = 1_024
MAX_LISTED = 20


def pagerduty_body(routing_key: str, notification: Notification) -> object:
    """Trigger while any alert of the group is firing, and resolve with the last.

    PagerDuty adds a trigger to the open incident that has its `dedup_key`, so a repeat pages nobody again.
    """
    event = {"routing_key": routing_key, "dedup_key": f"mastwatch-{notification.news[0].group_id}"}
    if not notification.firing:
        return event | {"event_action": "resolve"}
    alert, *others = notification.firing
    labels = alert.labels
    details: dict[str, object] = {**labels, **alert.annotations, "firing": len(notification.firing)}
    if others:
        details["other_runs"] = [f"{other.annotations['summary']} {other.url}" for other in others[:MAX_LISTED]]
    payload = {
        "summary": cut(notification.cause or alert.annotations["summary"], MAX_SUMMARY_CHARS),
        "source": labels.get("service") or labels.get("node") or "mastwatch",
        "severity": "critical",
        "timestamp": timestamp(alert.starts),
        "class": labels["alertname"],
        "custom_details": details,
    }
    return event | {
        "event_action": "trigger",
        "payload": payload | ({"component": labels["tool"]} if "tool" in labels else {}),
        "client": "mastwatch",
        "client_url": alert.url,
        "links": [{"href": url, "text": text} for text, url in links_of(alert).items()],
    }
