"""`watch()`, and the other public functions that concern the whole process."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from mastwatch.events import DEFAULT_SERVICE
from mastwatch.hooks._recording import process
from mastwatch.hooks._safety import table
from mastwatch.hooks._safety.faults import logger, swallowed
from mastwatch.hooks._steering.advice_text import NudgeText
from mastwatch.privacy import markers
from mastwatch.privacy.redact import Redactor, clean_name

if TYPE_CHECKING:
    from ssl import SSLContext

    from mastwatch.findings import Finding


def switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def watch(
    endpoint: str | None = None,
    *,
    service: str | None = None,
    release: str | None = None,
    token: str | None = None,
    tls: SSLContext | None = None,
    use_otel_env: bool = False,
    send: bool = True,
    frameworks: Sequence[str] | None = None,
    redact: Sequence[str] = (),
    fingerprint_only: bool = False,
    fingerprint_key: str | None = None,
    guard: bool | Literal["nudge"] | Callable[[Finding], object] = False,
    nudge: str | Callable[[Finding], str] | None = None,
    detection: Mapping[str, Any] | None = None,
    stoppable: bool = False,
) -> None:
    """Report this process's runs to a mastwatch service. Call it once, at start-up; a second call replaces the first.

    A bad argument raises `ValueError` here. After that nothing raises, except a stop that you opted in to.

    Args:
        endpoint: The service's URL. Else `MASTWATCH_ENDPOINT`, else `http://127.0.0.1:4318`.
        service: This pipeline's name in alerts and metrics. Else `MASTWATCH_SERVICE`, else the name that
            OpenTelemetry's variables give the service.
        release: Its version. Else `MASTWATCH_RELEASE`.
        token: The service's sending token. Else `MASTWATCH_INGEST_TOKEN`.
        tls: An SSL context, for a private certificate authority or a client certificate.
        use_otel_env: Also take the endpoint and headers from `OTEL_EXPORTER_OTLP_*`.
        send: `False` sends nothing, for a guard without a service.
        frameworks: The frameworks to attach to. By default, each one that the process imports.
        redact: Regular expressions to redact besides the built-in secret patterns.
        fingerprint_only: Send keyed hashes in place of all text. Also `MASTWATCH_FINGERPRINT_ONLY`.
        fingerprint_key: The key of those hashes, and of the markers for what `redact` matches. Else
            `MASTWATCH_FINGERPRINT_KEY`, else a key that is kept on this machine.
        guard: `True` stops a looping run with `RunStopped`. `"nudge"` first warns its model twice. A function is
            called with the finding, and stops the run only if it returns `True`.
        nudge: The nudge's text, with any of the fields `{what}`, `{count}`, `{outcome}` and `{warning}`, or a
            function from the finding to the text.
        detection: The guard's settings, with the keys of the config file's `[detection]` table.
        stoppable: Let an operator stop this process's runs, and send them notes.
    """
    # Imported here so that `import mastwatch` stays quick.
    from mastwatch.hooks._frameworks.attaching import attach

    key = markers.key_from(fingerprint_key) if fingerprint_key else None
    try:
        redactor = Redactor([redact] if isinstance(redact, str) else redact, key=key)
    except re.error as error:
        raise ValueError(f"redact: not a regular expression: {error.msg}") from None
    if inspect.iscoroutinefunction(guard) or not (isinstance(guard, bool) or callable(guard) or guard == "nudge"):
        raise ValueError('guard must be True, False, "nudge" or a plain function that takes a finding')
    if nudge is not None and guard != "nudge":
        raise ValueError('nudge needs guard="nudge"')
    client = process.Client(
        service=clean_name(str(service or "").strip() or _service_from_environment()),
        release=clean_name(str(release or os.environ.get("MASTWATCH_RELEASE", ""))),
        redactor=redactor,
        detection=detection or {},
    )
    if switched_on("MASTWATCH_DISABLED"):
        process.replace(client)
        return
    if guard:
        from mastwatch.config.unmatched import unmatched_settings
        from mastwatch.hooks._steering.guard import Guard

        text = NudgeText(nudge) if guard == "nudge" else None
        client.guard = Guard(client.detection, redactor, callback=guard if callable(guard) else None, nudge=text)
        for sentence in unmatched_settings(client.guard.config, [client.service]):
            logger.warning("%s This process reports as “%s”.", sentence, client.service)
    if send:
        from mastwatch.hooks._sending.connection import Connection

        try:
            client.connection = Connection(endpoint, token, tls, use_otel_env)
        except ValueError as error:
            if endpoint:
                raise
            # A mistake in an environment variable is only logged, so that it cannot take the application down.
            logger.error("mastwatch will send nothing: %s", error)
    if client.connection:
        from mastwatch.hooks._sending.sender import Sender
        from mastwatch.hooks._sending.spans import SpanWriter
        from mastwatch.hooks._steering.polling import SettingsListener, StopListener

        private = fingerprint_only or switched_on("MASTWATCH_FINGERPRINT_ONLY")
        key = (key or markers.default_key()) if private else None
        client.sender = Sender(client.connection, SpanWriter(client.service, client.release, redactor, key))
        client.stops = StopListener(client.connection) if stoppable else None
        client.settings = SettingsListener(client.connection, client.guard) if client.guard else None
    attach([frameworks] if isinstance(frameworks, str) else frameworks)
    process.replace(client)


def _service_from_environment() -> str:
    # Imported here so that `import mastwatch` stays quick.
    from urllib.parse import unquote

    pairs = (pair.partition("=") for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    attributes = {key.strip(): unquote(value) for key, _, value in pairs}
    names = os.environ.get("MASTWATCH_SERVICE"), os.environ.get("OTEL_SERVICE_NAME"), attributes.get("service.name")
    return next((name.strip() for name in names if name and name.strip()), DEFAULT_SERVICE)


def flush(timeout: float = 5.0) -> bool:
    """Wait until the events so far are sent. Return whether the service took all since the last flush."""
    client = process.active
    return client.sender.flush(timeout) if client and client.sender else True


def stats() -> dict[str, Any]:
    """Count this process's events: `sent`, `queued`, and `dropped` by reason.

    The rest is in docs/reference/hooks.md.
    """
    sender = process.active.sender if process.active else None
    return {
        "sent": sender.sent if sender else 0,
        "queued": sender.queued if sender else 0,
        "dropped": dict(sender.dropped) if sender else {},
        "forgotten": table.evictions,
        "faults": list(swallowed),
    }
