"""A notification, and the request body that each kind of target expects for it."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from mastwatch.alerts.alert import BUDGET_ALERT, Alert, timestamp
from mastwatch.wording import dollars

MAX_LISTED = 10
SLACK_MAX_CHARS = 2_900
_FACTS = (
    *("agents", "cycle", "count", "since", "tokens_per_minute", "dollars_wasted", "dollars_per_hour"),
    *("fix", "runbook"),
)


@dataclass(frozen=True, slots=True)
class Notification:
    """The content of one request to a target, about one group of alerts."""

    news: Sequence[Alert]
    firing: Sequence[Alert]
    """All of the group's firing alerts, including those that were sent earlier."""

    @classmethod
    def of(cls, alert: Alert) -> Notification:
        return cls([alert], [] if alert.ends else [alert])

    @property
    def status(self) -> str:
        return "firing" if self.firing else "resolved"

    @property
    def cause(self) -> str | None:
        """A one-sentence summary if several runs in the group are firing, else `None`."""
        # A run that has passed two budgets has two alerts, and is still one run that spends at one rate.
        firing = list({alert.labels.get("run_id"): alert for alert in self.firing}.values())
        if len(firing) < 2 or not firing[0].about_a_run:
            return None
        labels = firing[0].labels
        trouble = "went over budget" if labels["alertname"] == BUDGET_ALERT else "got stuck"
        tool = f" on {labels['tool']}" if "tool" in labels else ""
        rates = [float(rate) for alert in firing if (rate := alert.annotations.get("dollars_per_hour"))]
        least = "at least " * (len(rates) < len(firing))
        cost = f", burning {least}{dollars(sum(rates))} an hour" if rates else ""
        return f"{len(firing):,} runs of {labels.get('service', 'a service')} {trouble}{tool}{cost}."


def alertmanager_body(notification: Notification, expires: float) -> object:
    return [_fields(alert, timestamp(alert.ends or expires)) for alert in notification.news]


def webhook_body(notification: Notification) -> object:
    """Version 4 of Alertmanager's own webhook."""
    alerts, first = list(notification.news), notification.news[0]
    if all(alert.ends for alert in alerts):
        # A receiver treats a group as firing only if the request lists at least one firing alert.
        alerts = [*notification.firing[:1], *alerts]
    cause = notification.cause
    return {
        "version": "4",
        "receiver": "mastwatch",
        "status": notification.status,
        "groupKey": json.dumps(first.group),
        "groupLabels": first.group,
        "commonLabels": _common([alert.labels for alert in alerts]),
        "commonAnnotations": _common([alert.annotations for alert in alerts]) | ({"summary": cause} if cause else {}),
        "externalURL": first.url.partition("/runs/")[0].partition("/issues/")[0],
        "truncatedAlerts": len(notification.firing) - sum(not alert.ends for alert in alerts),
        "alerts": [
            _fields(alert, timestamp(alert.ends) if alert.ends else "0001-01-01T00:00:00Z")
            | {"status": alert.status, "fingerprint": alert.fingerprint}
            for alert in alerts
        ],
    }


def title_of(notification: Notification) -> str:
    first = notification.news[0]
    state = notification.status.upper() if first.labels["severity"] == "page" else "NOTICE"
    return f"[{state}: {len(notification.firing or notification.news)}] " + " ".join(first.group.values())


def lines_of(alert: Alert) -> list[str]:
    """Return the lines that describe one alert in a chat message or an e-mail."""
    notes = alert.annotations
    facts = ("resolution", "dollars_wasted") if alert.ends else _FACTS
    return [notes["summary"], *(f"{name.replace('_', ' ')}: {notes[name]}" for name in facts if name in notes)]


def links_of(alert: Alert) -> dict[str, str]:
    """Return the alert's URLs, by the words to show for each."""
    links = {"Open in mastwatch": alert.url, "Open the trace": alert.annotations.get("trace")}
    links |= {f"Run {number}": url for number, url in enumerate(alert.annotations.get("runs", "").split(), 1)}
    return {words: url for words, url in links.items() if url}


def slack_body(notification: Notification) -> object:
    alerts, title = notification.news, title_of(notification)
    blocks = [_slack_text("\n".join(filter(None, [title, notification.cause])))]
    for alert in alerts[:MAX_LISTED]:
        elements = [_slack_link(url, words) for words, url in links_of(alert).items()]
        blocks += [_slack_text("\n".join(lines_of(alert))), {"type": "context", "elements": elements}]
    if len(alerts) > MAX_LISTED:
        blocks.append(_slack_text(f"and {len(alerts) - MAX_LISTED} more"))
    return {"text": html.escape(title, quote=False), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _slack_text(text: str) -> dict[str, object]:
    # As plain text, an agent's `<!channel>` or link is shown and not acted on.
    return {"type": "section", "text": {"type": "plain_text", "text": text[:SLACK_MAX_CHARS], "emoji": False}}


def _slack_link(url: str, words: str) -> dict[str, str]:
    # Characters that are valid in a URL are kept. `<`, `>` and `|` are escaped, since they would end Slack's link.
    address = quote(url, safe="%:/?#[]@!$&'()*+,;=")
    return {"type": "mrkdwn", "text": f"<{address.replace('&', '&amp;')}|{words}>"}


def _fields(alert: Alert, ends: str) -> dict[str, object]:
    return {
        "labels": alert.labels,
        "annotations": alert.annotations,
        "startsAt": timestamp(alert.starts),
        "endsAt": ends,
        "generatorURL": alert.url,
    }


def _common(mappings: Sequence[dict[str, str]]) -> dict[str, str]:
    return {name: value for name, value in mappings[0].items() if all(m.get(name) == value for m in mappings)}
