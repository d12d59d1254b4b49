"""One module for each way of describing agents in spans and log records.

Attributes decide a span's dialect, never its name. A log record's is decided by the name of its event.
"""

from __future__ import annotations

from collections.abc import Callable

from mastwatch import conventions
from mastwatch.ingest.dialects import (
    autogen,
    claude_code,
    codex,
    crewai,
    gemini_cli,
    genai,
    genai_logs,
    hook,
    litellm,
    openinference,
    openllmetry,
    vercel,
)
from mastwatch.ingest.observation import Observation
from mastwatch.ingest.records import Log, Span

# The most specific dialects come first, since most dialects also carry some GenAI attributes.
_READERS: tuple[tuple[tuple[str, ...], Callable[[Span], Observation | None]], ...] = (
    ((conventions.KIND,), hook.observe),
    # Our hook has read this span in the agents' process and reports its steps, so it is skipped here.
    ((conventions.EXECUTION,), lambda _: None),
    (openinference.MARKERS, openinference.observe),
    (litellm.MARKERS, litellm.observe),
    (openllmetry.MARKERS, openllmetry.observe),
    (crewai.MARKERS, crewai.observe),
    (vercel.MARKERS, vercel.observe),
    (autogen.MARKERS, autogen.observe),
    (claude_code.MARKERS, claude_code.observe),
    (gemini_cli.MARKERS, gemini_cli.observe),
)
_PARTICULAR = frozenset(marker for markers, _ in _READERS for marker in markers)

MARKERS = _PARTICULAR.union(genai.MARKERS)
"""A span with none of these attributes is not about agents."""

_LOG_READERS: dict[str, Callable[[Log], Observation | None]] = {
    genai_logs.PREFIX: genai_logs.observe,
    claude_code.LOG_PREFIX: claude_code.observe_log,
    codex.LOG_PREFIX: codex.observe_log,
    gemini_cli.LOG_PREFIX: gemini_cli.observe_log,
}
LOG_PREFIXES = tuple(_LOG_READERS)
"""A log record whose event's name starts with none of these is not about agents."""


def observe(span: Span) -> Observation | None:
    attributes = span.attributes
    if not _PARTICULAR.isdisjoint(attributes):
        for markers, read in _READERS:
            if not attributes.keys().isdisjoint(markers):
                return read(span)
    return genai.observe(span)


def observe_log(log: Log) -> Observation | None:
    prefix = log.name[: log.name.find(".") + 1]
    if prefix == genai_logs.PREFIX and log.source.scope == gemini_cli.SCOPE:
        # Gemini CLI repeats each of its model calls in two such records.
        return None
    return _LOG_READERS[prefix](log)


def application_root(span: Span) -> Observation:
    """Record that a trace has ended. When the root is a web request's span, nothing else shows that the run is over."""
    return Observation(route=span.trace, kind="scope", trace=span.trace, span=span.id, end=span.end)
