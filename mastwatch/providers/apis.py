"""The APIs that can be read, and which of them a path belongs to."""

from __future__ import annotations

from collections.abc import Iterable

from mastwatch.providers.anthropic import Messages
from mastwatch.providers.api import Api
from mastwatch.providers.gemini import GenerateContent
from mastwatch.providers.openai import ChatCompletions, Responses

CHAT_COMPLETIONS = ChatCompletions()
RESPONSES = Responses()
MESSAGES = Messages()
GENERATE_CONTENT = GenerateContent()
APIS: tuple[Api, ...] = (CHAT_COMPLETIONS, RESPONSES, MESSAGES, GENERATE_CONTENT)

_KEY_FIELDS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key", "key"})


def api_for(path: str) -> Api | None:
    """`path` is without its query."""
    return next((api for api in APIS if api.serves(path)), None)


def api_keys(fields: Iterable[tuple[str, object]]) -> list[str]:
    """Return the API keys among a request's headers or query parameters, without a scheme such as `Bearer`."""
    return sorted({str(value).rpartition(" ")[2] for name, value in fields if name.lower() in _KEY_FIELDS})
