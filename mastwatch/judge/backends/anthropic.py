"""The Messages API, through Anthropic's SDK."""

from __future__ import annotations

import inspect
import re
from typing import Any

import anthropic
import msgspec
from anthropic.types import OutputConfigParam

from mastwatch.config import ConfigError
from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.backends.base import CONNECT_SECONDS, Reply, unproxied
from mastwatch.judge.costs import Count, TokenCounts
from mastwatch.judge.failures import CheckError, Failure, from_status, from_transport
from mastwatch.judge.question import Question

_STOPS: dict[str | None, Failure | None] = {
    "end_turn": None,
    "stop_sequence": None,
    "refusal": "refusal",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
}


# The SDK does not validate responses, and a server at a custom base URL may send anything, so these structs do.
class _AnthropicUsage(msgspec.Struct):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None


class _Block(msgspec.Struct):
    type: str
    text: str = ""


class _StopDetails(msgspec.Struct):
    category: str | None = None


class _Message(msgspec.Struct):
    content: list[_Block]
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: _AnthropicUsage | None = None


class AnthropicBackend:
    def __init__(self, config: JudgeConfig) -> None:
        key = config.api_key.get_secret_value() if config.api_key else None
        if config.base_url and not key:
            # Otherwise the SDK would send the environment's Anthropic key to this other host.
            key = "none"
        # The monitor must not watch itself. Older SDKs, which some agent frameworks need, emit no spans.
        traces = "open_telemetry" in inspect.signature(anthropic.AsyncAnthropic).parameters
        untraced: dict[str, Any] = {"open_telemetry": False} if traces else {}
        try:
            self._client = anthropic.AsyncAnthropic(
                api_key=key,
                base_url=str(config.base_url) if config.base_url else None,
                # The SDK must not retry. Each attempt needs its own reservation in the budget, and the SDK's waits
                # between attempts ignore our deadline.
                max_retries=0,
                timeout=anthropic.Timeout(None, connect=CONNECT_SECONDS),
                http_client=anthropic.DefaultAsyncHttpxClient(mounts=unproxied(config)),
                **untraced,
            )
        except anthropic.AnthropicError as error:
            raise ConfigError(f"the judge cannot load its Anthropic credentials ({type(error).__name__})") from None
        if key:
            # Older SDKs would send the environment's token as well as an explicit key.
            self._client.auth_token = None
        if not (self._client.api_key or self._client.auth_token or getattr(self._client, "credentials", None)):
            raise ConfigError("the judge needs a key: set ANTHROPIC_API_KEY or judge.api_key")
        self._effort: OutputConfigParam = {"effort": config.effort} if config.effort else {}

    async def ask(self, model: str, question: Question) -> Reply:
        schema = anthropic.transform_schema(question.schema)
        try:
            response = await self._client.messages.with_raw_response.create(
                model=model,
                max_tokens=question.answer_tokens,
                system=[{"type": "text", "text": question.instructions, "cache_control": {"type": "ephemeral"}}],
                messages=[{"role": "user", "content": question.text}],
                output_config=self._effort | {"format": {"type": "json_schema", "schema": schema}},
            )
            message = msgspec.json.decode(response.http_response.content, type=_Message)
        except anthropic.APIStatusError as error:
            raise from_status(
                error.status_code, error.response.headers.get("retry-after"), error.response.text
            ) from None
        except anthropic.APIConnectionError as error:
            raise from_transport(error.__cause__) from None
        except anthropic.AnthropicError as error:
            raise CheckError("unauthorized", type(error).__name__, free=True) from None
        except (msgspec.DecodeError, UnicodeError):
            raise CheckError("bad_answer", "the server does not speak the Messages API") from None
        text = "".join(block.text for block in message.content if block.type == "text")
        return Reply(text, _usage(message.usage), _STOPS.get(message.stop_reason, "bad_answer"), _category(message))

    async def close(self) -> None:
        await self._client.close()


def _usage(used: _AnthropicUsage | None) -> TokenCounts | None:
    if used is None:
        return None
    read, written = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
    return TokenCounts(used.input_tokens, used.output_tokens, read, written)


def _category(message: _Message) -> str:
    category = (message.stop_details.category if message.stop_details else None) or ""
    # Keep only a short name. Any other text from the provider could echo the key or the transcript.
    return f"category {category}" if re.fullmatch(r"[a-z_]{1,40}", category) else ""
