"""The span attributes that our hooks write and our ingest reads. Released hooks keep sending these.

Hook spans follow the OpenTelemetry GenAI conventions. The `mastwatch.*` attributes carry only what
those have no place for. One span is one event, and the span's end is the event's time.

| Event field     | Attribute                                                                   |
|-----------------|-----------------------------------------------------------------------------|
| run             | gen_ai.conversation.id                                                      |
| agent           | gen_ai.agent.name                                                           |
| role, text      | gen_ai.output.messages: `[{"role", "parts": [{"type": "text", "content"}]}]` |
| tool, call_id   | gen_ai.tool.name, gen_ai.tool.call.id (on model calls too)                  |
| args, result    | gen_ai.tool.call.arguments, gen_ai.tool.call.result (any error text too)    |
| error           | status code 2                                                               |
| model           | gen_ai.request.model                                                        |
| response_model  | gen_ai.response.model                                                       |
| tokens          | gen_ai.usage.input_tokens, gen_ai.usage.output_tokens                       |
| stop_reason     | gen_ai.response.finish_reasons                                              |
| release         | service.version, on the resource                                            |
"""

from __future__ import annotations

SCOPE = "mastwatch"
VERSION = "0.3.0"
"""The version of both distributions, `mastwatch` and `mastwatch-client`."""

KIND = "mastwatch.kind"
"""The event's kind. Its presence marks a span as ours."""
SERVICE = "mastwatch.service"
"""The service that began the run. A process that resumes the run sends the same name."""
EXECUTION = "mastwatch.execution"
"""On another instrumentor's span, it says that a hook has read the span and reported its steps."""
TO = "mastwatch.to"
INPUT_SIZE = "mastwatch.input_size"
OUTPUT_SIZE = "mastwatch.output_size"
FINGERPRINT = "mastwatch.fingerprint"
"""The event's fingerprint, in base64."""
STOPPABLE = "mastwatch.stoppable"
STOPPED_BY = "mastwatch.stopped_by"
RESUMED = "mastwatch.resumed"
IDENTICAL_CALLS_WAITING = "mastwatch.identical_calls_waiting"
CONVERSATION = "mastwatch.conversation"
"""The conversation's id. `gen_ai.conversation.id` cannot hold it, because that attribute holds the run's name."""
USER = "user.id"
TAGS = "mastwatch.tags"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_creation.input_tokens"
CACHE_WRITE_1H_TOKENS = "mastwatch.cache_write_1h_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
DROPPED = "mastwatch.dropped"
"""How many events the sending process has dropped since it last said so."""
HOST_TRACE = "mastwatch.host_trace_id"
"""The hex id of the host's own trace, if one was active: another instrumentor reports the same calls there."""
TRACE = "mastwatch.trace_id"
"""The hex id of the trace that a step was read from. Unlike `HOST_TRACE`, it does not hide that trace's spans."""

STOPS_PATH = "/v1/stops"
"""POST `{"runs": [run id, ...]}` with the sending token; the response is `{"stop": {run id: reason}}`.

The response may also hold `"notes": {run id: [{"id", "text"}, ...]}`, each until a request lists its id in
`"delivered"`. A guard sends `"services": [name, ...]`, and gets their `"overrides"` and `"silences"`, if any.
"""
