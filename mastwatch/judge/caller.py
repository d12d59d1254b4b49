"""Call a model inside the budget: reserve the worst case, ask, and give back what was not used."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from mastwatch.config.judge import JudgeConfig
from mastwatch.judge.backends.base import Backend
from mastwatch.judge.check import Check
from mastwatch.judge.costs import cost, worst_cost
from mastwatch.judge.failures import CheckError
from mastwatch.judge.question import Question


class Budget(Protocol):
    """The daily budget, in millionths of a dollar. Its methods may block."""

    def reserve(self, micros: int) -> int | None:
        """Take `micros` if that much is left, atomically, and return the day that it was taken from."""

    def refund(self, day: int, micros: int) -> None: ...


def worst_case(config: JudgeConfig, questions: Iterable[Question]) -> int:
    """Return the most that these questions can cost, if each is also put to the confirming model.

    Both calls are reserved together. Otherwise, near the end of the budget, healthy runs would be judged while flagged
    runs could not be confirmed, and the failure rates would look lower than they are.
    """
    models = [model for model in (config.model, config.confirm_model) if model]
    return sum(worst_cost(config, model, q.most_prompt_tokens, q.answer_tokens) for q in questions for model in models)


class Caller:
    def __init__(self, config: JudgeConfig, backend: Backend, budget: Budget) -> None:
        self._config = config
        self._backend = backend
        self._budget = budget
        self._reserving = asyncio.Lock()
        self._held: set[asyncio.Event] = set()

    async def spend(self, micros: int, work: Callable[[Check], Awaitable[None]]) -> Check | None:
        """Let `work` fill in a check, with calls that cost at most `micros`. Return `None` if that much is not left."""
        if (held := await self._reserve(micros)) is None:
            return None
        day, released = held
        check = Check()
        try:
            await work(check)
        except CheckError as error:
            check.error = error
        finally:
            try:
                await asyncio.to_thread(self._budget.refund, day, micros - check.micros)
            finally:
                self._held.remove(released)
                released.set()
        return check

    async def ask(self, model: str, question: Question, check: Check) -> str:
        """Return the answer's text or raise `CheckError`, and either way add the call's cost to the check."""
        # Until the provider says what it charged, assume the worst.
        worst = worst_cost(self._config, model, question.most_prompt_tokens, question.answer_tokens)
        check.micros += worst
        try:
            async with asyncio.timeout(self._config.deadline_seconds):
                reply = await self._backend.ask(model, question)
        except TimeoutError:
            raise CheckError("timeout") from None
        except CheckError as error:
            if error.free:
                check.micros -= worst
            raise
        if reply.usage:
            check.usage.append(reply.usage)
            check.micros += cost(self._config, model, reply.usage) - worst
        if reply.failure:
            raise CheckError(reply.failure, reply.refusal_category)
        return reply.text

    async def _reserve(self, micros: int) -> tuple[int, asyncio.Event] | None:
        async with self._reserving:
            while True:
                # A check under way will refund most of its reservation, so wait for it before giving up.
                under_way = next(iter(self._held), None)
                if (day := await asyncio.to_thread(self._budget.reserve, micros)) is not None:
                    self._held.add(released := asyncio.Event())
                    return day, released
                if under_way is None:
                    return None
                await under_way.wait()
