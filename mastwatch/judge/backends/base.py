"""What every back end has in common. A back end makes one attempt: its caller handles deadlines and retries."""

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
    """Why the model gave no complete answer. The provider still charges for such a reply."""
    refusal_category: str = ""


class Backend(Protocol):
    async def ask(self, model: str, question: Question) -> Reply:
        """Return the model's reply to the question, or raise `CheckError`."""

    async def close(self) -> None: ...


def unproxied(config: JudgeConfig) -> dict[str, None]:
    """Return httpx mounts that bypass the environment's HTTP proxy for a local model, which a proxy could not reach."""
    return {f"all://{config.loopback_host}": None} if config.loopback_host else {}
