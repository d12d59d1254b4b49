"""The ways to reach a model. A back end makes one attempt: deadlines, retries and money are its caller's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.costs import TokenCounts
from mastwatch.judge.failures import Failure
from mastwatch.judge.question import Question

CONNECT_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    usage: TokenCounts | None
    """`None` if the server reported none."""
    failure: Failure | None
    """Why the model stopped short. Such a reply is still paid for."""
    refusal_category: str = ""


class Backend(Protocol):
    async def ask(self, model: str, question: Question) -> Reply:
        """Return the model's reply to the question, or raise `CheckError`."""

    async def close(self) -> None: ...


def unproxied(config: JudgeConfig) -> dict[str, None]:
    """Return httpx mounts that keep a local model's text from the environment's proxy, which could not reach it."""
    return {f"all://{config.loopback_host}": None} if config.loopback_host else {}


def open_backend(config: JudgeConfig) -> Backend:
    """Return the configured back end, or raise `ConfigError`."""
    if config.backend == "openai":
        from mastwatch.judge.backends.openai import OpenAIBackend

        return OpenAIBackend(config)
    if config.backend == "files":
        from mastwatch.judge.backends.files import FilesBackend

        return FilesBackend(config)
    # The SDK takes a second to import, which only those who use it should pay.
    from mastwatch.judge.backends.anthropic import AnthropicBackend

    return AnthropicBackend(config)
