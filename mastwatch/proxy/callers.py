"""What a request's headers say about who sent it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from mastwatch.events import stable_id
from mastwatch.providers.apis import api_keys

HEADER_PREFIX = "x-mastwatch-"
"""Headers that begin with this are for the proxy, and are not forwarded."""
_MAX_CHARS = 200


class Caller(NamedTuple):
    key: str
    """A digest of the API key."""
    connection: Hashable
    run: str = ""
    service: str = ""
    user: str = ""
    agent: str = ""
    session: str = ""
    thread: str = ""
    """Which of a session's agents is calling, where the client says."""


def identify(
    headers: Mapping[str, str], query: Iterable[tuple[str, str]], connection: Hashable
) -> tuple[Caller, list[str]]:
    """Return the caller and its API keys."""
    named: dict[str, str] = {}
    for header, value in headers.items():
        name = header.lower().replace("_", "-")
        if name.startswith(HEADER_PREFIX):
            named[name.removeprefix(HEADER_PREFIX)] = value
        # Each client has its own prefix: `x-claude-code-session-id`, `x-litellm-session-id`, or none for Codex.
        elif name.endswith("session-id"):
            named.setdefault("session", value)
        elif name.endswith(("thread-id", "agent-id")) and "parent" not in name:
            named.setdefault("thread", value)
    keys = api_keys([*headers.items(), *query])
    names = {field: named[field][:_MAX_CHARS] for field in Caller._field_defaults if field in named}
    return Caller(stable_id(*keys), connection, **names), keys
