"""Variables that hide runs or their content. No value is shown that could hold a credential."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from mastwatch.cli._doctor import Check
from mastwatch.hooks._api.watch import switched_on

if TYPE_CHECKING:
    from mastwatch.cli._doctor.code import ImportedNames


class ContentSetting(NamedTuple):
    emitter: str
    package: str
    variable: str
    value: str
    hook: str = ""


CONTENT_SETTINGS = (
    ContentSetting(
        "Google ADK", "google.adk", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY", "google_adk"
    ),
    ContentSetting(
        "Semantic Kernel",
        "semantic_kernel",
        "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE",
        "true",
    ),
    ContentSetting("Agent Framework", "agent_framework", "ENABLE_SENSITIVE_DATA", "true", "agent_framework"),
    ContentSetting(
        "Anthropic SDK", "anthropic", "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE", "content", "anthropic"
    ),
    ContentSetting("Claude Code", "claude_agent_sdk", "OTEL_LOG_TOOL_DETAILS", "1", "claude_agent_sdk"),
)
_OFF = ("0", "false", "no", "off", "none", "no_content")
_HIDING_WHEN_ON = ("OPENINFERENCE_HIDE_INPUTS", "OPENINFERENCE_HIDE_OUTPUTS")
_HIDING_WHEN_OFF = ("TRACELOOP_TRACE_CONTENT", "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA")
_NO_HOOK = "(Hooks are not affected.)"


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def examine(imported: ImportedNames) -> Iterator[Check]:
    if switched_on("MASTWATCH_DISABLED"):
        yield Check("problem", "MASTWATCH_DISABLED is set, so hooks send nothing.", "Unset it.")
    if switched_on("MASTWATCH_FINGERPRINT_ONLY"):
        yield Check("note", "MASTWATCH_FINGERPRINT_ONLY is set, so runs show no text and the judge cannot read them.")
    if switched_on("OPENAI_AGENTS_DISABLE_TRACING") and not imported.find("mastwatch.hooks.openai_agents"):
        yield Check(
            "warning",
            "OPENAI_AGENTS_DISABLE_TRACING is set, so mastwatch.watch() alone sees nothing of that SDK.",
            "from mastwatch.hooks.openai_agents import Hook; Runner.run(..., hooks=Hook())",
        )
    yield from _exporter()
    yield from _content(imported)


def _exporter() -> Iterator[Check]:
    if _value("OTEL_SDK_DISABLED") == "true":
        yield Check("warning", f"OTEL_SDK_DISABLED is set, so exporters send nothing. {_NO_HOOK}", "Unset it.")
    sampler = _value("OTEL_TRACES_SAMPLER").removeprefix("parentbased_")
    keeps_all = sampler == "traceidratio" and _value("OTEL_TRACES_SAMPLER_ARG") in ("", "1", "1.0")
    if sampler not in ("", "always_on") and not keeps_all:
        what = f"OTEL_TRACES_SAMPLER leaves runs out of what exporters send. {_NO_HOOK}"
        yield Check("warning", what, "Set it to always_on, and sample after mastwatch if you must.")
    for variable in ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        if _value(variable):
            yield Check("warning", f"{variable} cuts the messages in exporters' spans. {_NO_HOOK}", "Unset it.")


def _content(imported: ImportedNames) -> Iterator[Check]:
    for setting in CONTENT_SETTINGS:
        hooked = setting.hook and imported.find(f"mastwatch.hooks.{setting.hook}")
        if imported.find(setting.package) and not hooked and _value(setting.variable) in ("", *_OFF):
            what = f"Content is off in the spans of {setting.emitter}, unless the code switches it on."
            yield Check("warning", what, f"Set {setting.variable}={setting.value}")
    for variable in _HIDING_WHEN_ON:
        if switched_on(variable):
            yield Check("warning", f"{variable} switches content off.", f"Set {variable}=false")
    for variable in _HIDING_WHEN_OFF:
        if _value(variable) in _OFF:
            yield Check("warning", f"{variable} switches content off.", f"Set {variable}=true")
