"""The Chat Completions API, as vLLM, Ollama and llama.cpp serve it."""

from __future__ import annotations

from typing import Annotated

import httpx
import msgspec

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.backends.base import CONNECT_SECONDS, Reply, unproxied
from mastwatch.judge.costs import Count, TokenCounts
from mastwatch.judge.failures import CheckError, Failure, from_status, from_transport
from mastwatch.judge.question import Question

_STOPS: dict[str | None, Failure | None] = {"stop": None, "length": "cut_off", "content_filter": "refusal"}


class _PromptDetails(msgspec.Struct):
    cached_tokens: Count | None = None


class _OpenAIUsage(msgspec.Struct):
    prompt_tokens: Count
    completion_tokens: Count
    prompt_tokens_details: _PromptDetails | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _OpenAIUsage | None = None


class OpenAIBackend:
    def __init__(self, config: JudgeConfig) -> None:
        headers = {"Authorization": f"Bearer {config.api_key.get_secret_value()}"} if config.api_key else {}
        timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
        self._client = httpx.AsyncClient(
            base_url=str(config.base_url), headers=headers, timeout=timeout, mounts=unproxied(config)
        )
        self._effort = {"reasoning_effort": config.effort} if config.effort else {}

    async def ask(self, model: str, question: Question) -> Reply:
        messages = [{"role": "system", "content": question.instructions}, {"role": "user", "content": question.text}]
        schema = {"name": "answer", "strict": True, "schema": question.strict_schema or question.schema}
        request = {
            "model": model,
            "messages": messages,
            "max_tokens": question.answer_tokens,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        try:
            response = await self._client.post("chat/completions", json={**request, **self._effort})
        except httpx.RequestError as error:
            raise from_transport(error) from None
        if not response.is_success:
            raise from_status(response.status_code, response.headers.get("retry-after"), response.text)
        try:
            completion = msgspec.json.decode(response.content, type=_Completion)
        except (msgspec.DecodeError, UnicodeError):
            raise CheckError("bad_answer", "the server does not speak the Chat Completions API") from None
        choice = completion.choices[0]
        failure = "refusal" if choice.message.refusal else _STOPS.get(choice.finish_reason, "bad_answer")
        return Reply(choice.message.content or "", _usage(completion.usage), failure)

    async def close(self) -> None:
        await self._client.aclose()


def _usage(used: _OpenAIUsage | None) -> TokenCounts | None:
    if used is None:
        return None
    details = used.prompt_tokens_details or _PromptDetails()
    cached = min(details.cached_tokens or 0, used.prompt_tokens)
    return TokenCounts(used.prompt_tokens - cached, used.completion_tokens, cached)
