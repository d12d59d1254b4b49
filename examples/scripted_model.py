"""A stand-in for a hosted model, so that the examples and tests need no key and no network.

It listens on loopback and speaks enough of Anthropic's Messages API, of OpenAI's Responses and
Chat Completions APIs and of the Gemini API, streamed or not, for the frameworks' real clients to talk to it.
"""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS = 100
OUTPUT_TOKENS = 20
# These counts are included in the input and output counts above.
CACHE_READ_TOKENS = 60
CACHE_WRITE_TOKENS = 10
REASONING_TOKENS = 5

_CACHED = {"cached_tokens": CACHE_READ_TOKENS, "cache_write_tokens": CACHE_WRITE_TOKENS}


@dataclass
class Reply:
    """Text, a tool call or both; or, with a `status` of 400 or more, a refusal to answer."""

    text: str = ""
    tool: str = ""
    args: dict = field(default_factory=dict)
    status: int = 200
    blocks: tuple = ()
    """Further content, in the API's own form."""
    stop_reason: str = ""
    """The stop reason, as Anthropic's API names it. The other APIs take only `refusal`."""


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self._scripts = {}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, task, replies):
        """Answer each request that mentions `task` with the next of `replies`."""
        self._scripts[task] = iter(replies)

    def reply_to(self, request, key):
        self.requests.append(json.loads(request))
        script = next((script for task, script in list(self._scripts.items()) if task in request), iter(()))
        # A client that keeps its history on the server sends only the id of the last reply.
        self._scripts[key] = script
        return next(script, Reply("I have nothing to add."))


def stuck_model(task, tool="get_order"):
    """A model that answers `task` by asking for the same order again and again."""
    model = ScriptedModel()
    model.script(task, [Reply(tool=tool, args={"order_id": "A-1009"})] * 40)
    return model


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        # Gemini names the model and the method in the path: /v1beta/models/MODEL:generateContent.
        path, _, method = self.path.partition("?")[0].partition(":")
        api, key = _APIS.get(method or path), uuid.uuid4().hex
        reply = self.server.reply_to(body, key) if api else Reply("No such path.", status=404)
        if reply.status >= 400:
            error = {"type": "error", "error": {"type": "api_error", "message": reply.text}}
            return self._send(reply.status, "application/json", json.dumps(error))
        request = json.loads(body)
        whole, events = api(reply, request.get("model") or path.rpartition("/")[2], key)
        if not (request.get("stream") or method.startswith("stream")):
            return self._send(200, "application/json", json.dumps(whole))
        frames = [
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        ]
        return self._send(200, "text/event-stream", "".join(frames))

    def _send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _messages(reply, model, key):
    blocks = []  # Each entry has the whole block, the block as a stream opens it, and the rest.
    if reply.text:
        text = {"type": "text", "text": reply.text}
        blocks.append((text, {**text, "text": ""}, {"type": "text_delta", "text": reply.text}))
    if reply.tool:
        call = {"type": "tool_use", "id": f"toolu_{key}", "name": reply.tool, "input": reply.args}
        arguments = {"type": "input_json_delta", "partial_json": json.dumps(reply.args)}
        blocks.append((call, {**call, "input": {}}, arguments))
    blocks += [(block, block, None) for block in reply.blocks]
    output = {"output_tokens": OUTPUT_TOKENS, "output_tokens_details": {"thinking_tokens": REASONING_TOKENS}}
    usage = {
        "input_tokens": INPUT_TOKENS - CACHE_READ_TOKENS - CACHE_WRITE_TOKENS,
        "cache_read_input_tokens": CACHE_READ_TOKENS,
        "cache_creation_input_tokens": CACHE_WRITE_TOKENS,
    }
    stop = {"stop_reason": reply.stop_reason or ("tool_use" if reply.tool else "end_turn"), "stop_sequence": None}
    head = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": model}
    opening = {**head, **dict.fromkeys(stop), "content": [], "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, (_, start, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            *([{"type": "content_block_delta", "index": index, "delta": delta}] if delta else []),
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": stop, "usage": output},
        {"type": "message_stop"},
    ]
    return {**head, **stop, "content": [whole for whole, _, _ in blocks], "usage": usage | output}, events


def _responses(reply, model, key):
    output = list(reply.blocks)
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{key}", "role": "assistant", "content": content})
    if reply.tool:
        call = {"call_id": f"call_{key}", "name": reply.tool, "arguments": json.dumps(reply.args)}
        output.append({"type": "function_call", "id": f"fc_{key}", **call})
    whole = {
        "id": f"resp_{key}",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in output],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "input_tokens_details": _CACHED,
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        },
    }
    if reply.stop_reason:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    events = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(whole["output"]):
        events += [
            {"type": f"response.output_item.{step}", "output_index": index, "item": item} for step in ("added", "done")
        ]
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _chat_completions(reply, model, key):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.args)}
        message["tool_calls"] = [{"index": 0, "id": f"call_{key}", "type": "function", "function": function}]
    choice = {
        "index": 0,
        "finish_reason": "content_filter" if reply.stop_reason else "tool_calls" if reply.tool else "stop",
    }
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": _CACHED,
        "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    head = {"id": key, "created": 0, "model": model}
    whole = {**head, "object": "chat.completion", "choices": [{**choice, "message": message}], "usage": usage}
    chunks = [{"choices": [{"index": 0, "delta": message, "finish_reason": None}]}]
    if reply.tool:
        # As the real API does, a stream sends a call's arguments in pieces.
        first = {**message["tool_calls"][0], "function": {**function, "arguments": function["arguments"][:1]}}
        rest = {"index": 0, "function": {"arguments": function["arguments"][1:]}}
        deltas = {**message, "tool_calls": [first]}, {"tool_calls": [rest]}
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [{"choices": [{**choice, "delta": {}}]}, {"choices": [], "usage": usage}]
    return whole, [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]


def _generate_content(reply, model, key):
    parts = [{"text": reply.text}] if reply.text else []
    if reply.tool:
        parts.append({"functionCall": {"name": reply.tool, "args": reply.args}})
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "cachedContentTokenCount": CACHE_READ_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    candidate = {"content": {"role": "model", "parts": [*parts, *reply.blocks]}, "finishReason": "STOP", "index": 0}
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": key}
    return whole, [whole]


_APIS = {
    "/v1/messages": _messages,
    "/v1/responses": _responses,
    "/v1/chat/completions": _chat_completions,
    "generateContent": _generate_content,
    "streamGenerateContent": _generate_content,
}
