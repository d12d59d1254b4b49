"""Reach Microsoft Teams, Discord, e-mail and the other services that Apprise knows."""

from __future__ import annotations

import re
from urllib.parse import quote

from mastwatch.alerts.formats import MAX_LISTED, Notification, lines_of, links_of, title_of
from mastwatch.alerts.transport import SendResult
from mastwatch.config import ConfigError

# A chat service acts on `@everyone`, `<@123>`, `[words](url)` and bare URLs, whatever format Apprise is told to send.
# A zero-width space after each such opening leaves an agent's text readable, and makes it plain text.
_ACTIVE_MARKUP = re.compile(r"[@<]|](?=\()|:(?=//)")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>]")
_ZERO_WIDTH_SPACE = "\u200b"


class AppriseTransport:
    def __init__(self, url: str, target_name: str) -> None:
        try:
            import apprise
        except ImportError:
            raise ConfigError(
                "the apprise setting needs the `apprise` extra: pip install 'mastwatch[apprise]'"
            ) from None
        # Without Apprise's own pictures, which each reader's device would fetch from another site.
        asset = apprise.AppriseAsset(app_id="mastwatch", app_desc="mastwatch", image_url_mask="", image_url_logo="")
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(url):
            raise ConfigError(f"Apprise does not understand the URL of the target {target_name}")
        # Apprise's own conversion of text to Markdown would escape our links too, and Teams would show them as text.
        self._format = "markdown" if getattr(self._apprise[0], "notify_format", None) == "markdown" else "text"

    def message(self, notification: Notification) -> dict[str, str]:
        paragraphs = [self._quote(notification.cause)] if notification.cause else []
        for alert in notification.news[:MAX_LISTED]:
            links = [self._link(words, url) for words, url in links_of(alert).items()]
            # Markdown joins lines that have no empty one between them.
            line_break = "\n\n" if self._format == "markdown" else "\n"
            paragraphs.append(line_break.join([*map(self._quote, lines_of(alert)), *links]))
        if len(notification.news) > MAX_LISTED:
            paragraphs.append(f"and {len(notification.news) - MAX_LISTED} more")
        is_notice = notification.news[0].labels["severity"] != "page"
        kind = "info" if is_notice else "failure" if notification.firing else "success"
        return {"title": _inert(title_of(notification)), "body": "\n\n".join(paragraphs), "kind": kind}

    def send(self, message: dict[str, str]) -> SendResult:
        if self._apprise.notify(message["body"], message["title"], message["kind"], self._format):
            return SendResult()
        # Apprise gives no status that could put the blame on one alert, so all of them are tried again.
        return SendResult("Apprise could not deliver it; the service's log says why", "receiver")

    def _quote(self, text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _inert(text)) if self._format == "markdown" else _inert(text)

    def _link(self, words: str, url: str) -> str:
        address = quote(url, safe="%:/?#@!$&*+,;=")
        return f"[{words}]({address})" if self._format == "markdown" else f"{words}: {address}"


def _inert(text: str) -> str:
    return _ACTIVE_MARKUP.sub(lambda found: found[0] + _ZERO_WIDTH_SPACE, text)
