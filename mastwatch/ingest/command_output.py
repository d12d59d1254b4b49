"""Read the report that Codex or Gemini CLI wraps around a command's output.

The report holds the exit code, and details such as the time taken or a process id. Those differ between equal results,
so they are taken out of the text.
"""

from __future__ import annotations

import re

from mastwatch.events import Event
from mastwatch.ingest.text_actions import failed
from mastwatch.providers.messages import result_text
from mastwatch.values import amount, dig, first, label, parsed

_REPORT = re.compile(r"((?:.{0,80}\n){0,3}?)Wall time:? (\d+(?:\.\d+)?) seconds\n((?:.{0,80}\n){0,4}?Output:)")
_VARYING_LINE = re.compile(r"^(?:Chunk ID|Original token count):.*\n", re.MULTILINE)
# A script may print the same report as JSON, once for each command that it ran.
_VARYING_FIELD = re.compile(r'"(?:chunk_id|wall_time_seconds|original_token_count)":\s*[\w".+-]{1,40},?')
_FAILING_FIELD = re.compile(r'"exit_code":\s*-?[1-9]')
_REFUSAL = re.compile(r"(?:[a-z_.]{1,40} ){0,3}(?:failed|error|rejected|aborted|unsupported|unable)\b")
"""When Codex cannot run a call at all there is no report, only its own message, such as `write_stdin failed: ...`."""
_GEMINI_PROCESS_IDS = re.compile(r"\n(?:Process Group PGID|Background PIDs): [\w(), ]*")
_GEMINI_FAILURE = re.compile(r"\nExit Code: -?[1-9]")
_GEMINI_FOOTER_CHARS = 300


def read_report(result: Event) -> bool:
    """Move a report's exit code and duration from a result's text into its fields. Say whether it had a report."""
    text = result.result or ""
    envelope = parsed(text) if text.startswith('{"output"') else None
    if (code := dig(envelope, "metadata", "exit_code")) is not None:
        result.result, result.error = label(dig(envelope, "output")), code != 0
        result.duration = amount(dig(envelope, "metadata", "duration_seconds"))
    elif report := _REPORT.match(text):
        header, output = _VARYING_LINE.sub("", report[1] + report[3]), text[report.end() :]
        result.error = result.error or failed(header) or header.startswith("Script failed")
        if header.startswith("Script") and '"wall_time_seconds"' in output:
            result.error = result.error or _FAILING_FIELD.search(output) is not None
            output = _VARYING_FIELD.sub("", output)
        result.result, result.duration = header + output, amount(float(report[2]))
    else:
        return False
    return True


def read_codex_result(result: Event) -> None:
    """As `read_report`, for a result that is known to come from Codex, and so may be its refusal of the call."""
    if not read_report(result) and _REFUSAL.match(result.result or ""):
        result.error = True


def gemini_result(parts: object, status: object) -> Event:
    """Read what Gemini CLI records of a finished call: the parts that it gave the model, and the call's status."""
    response = dig(parts, 0, "functionResponse", "response")
    text = result_text((first(response, "error", "output") or response) if isinstance(response, dict) else parts)
    result = Event(kind="tool", result=text, error=status in ("error", "cancelled"))
    read_gemini_footer(result)
    return result


def read_gemini_footer(result: Event) -> None:
    """Read the exit code from the output, since Gemini CLI calls any command a success. Drop the process id."""
    if (text := result.result) and _GEMINI_PROCESS_IDS.search(footer := text[-_GEMINI_FOOTER_CHARS:]):
        result.result = text[:-_GEMINI_FOOTER_CHARS] + _GEMINI_PROCESS_IDS.sub("", footer)
        result.error = result.error or _GEMINI_FAILURE.search(footer) is not None
