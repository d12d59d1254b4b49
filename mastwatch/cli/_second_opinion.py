"""Get second opinions on recorded runs, at the steps where `serve` would have asked for them."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from mastwatch.cli._judging import NO_BUDGET, backend_or_exit, print_estimate, say
from mastwatch.cli._shared import fail
from mastwatch.config import Settings
from mastwatch.config.judge import JudgeConfig
from mastwatch.engine.opinions.messages import Opinion, Request
from mastwatch.judge.batch import Batch
from mastwatch.judge.budget import DailyBudget
from mastwatch.judge.caller import Caller
from mastwatch.judge.check import Check, Skip
from mastwatch.judge.costs import MICROS_PER_DOLLAR
from mastwatch.judge.estimate import Estimate
from mastwatch.judge.opinion.question import LIKELY_ANSWER_TOKENS, Inquiry
from mastwatch.judge.opinion.view import Excerpt
from mastwatch.store import Store, StoreError
from mastwatch.wording import counted, dollars

ReadExcerpts = Callable[[Request], dict[str, Excerpt]]


class Consultation:
    """Answers an engine's requests by calling the model, and keeps count of how that went."""

    def __init__(self, config: JudgeConfig, caller: Caller, runner: asyncio.Runner, read: ReadExcerpts) -> None:
        self._config = config
        self._caller = caller
        self._runner = runner
        self._read = read
        self._batch = Batch(config)
        self._asked = self._micros = 0
        self._verdicts: Counter[str] = Counter()
        self._problems: Counter[str] = Counter()

    @property
    def complete(self) -> bool:
        return self._verdicts.total() == self._asked

    def __call__(self, requests: Sequence[Request]) -> list[Opinion]:
        inquiries = _inquiries(requests, self._read, self._config)
        self._asked += len(inquiries)
        checks: dict[Inquiry, Check | Skip] = {}
        try:
            self._runner.run(self._batch.check_all(inquiries, lambda each: each.ask(self._caller), checks.__setitem__))
        except StoreError as error:
            fail(f"the second opinion keeps its daily budget in the store, and cannot go on without it: {error}")
        opinions = (self._count(checks.get(inquiry)) for inquiry in inquiries)
        return [opinion for opinion in opinions if opinion]

    def summarise(self) -> None:
        verdicts = "".join(f", {count:,} {verdict}" for verdict, count in self._verdicts.most_common())
        cost = dollars(self._micros / MICROS_PER_DOLLAR)
        say(f"second opinion from {self._config.model} for {cost}: {counted(self._asked, 'check')}{verdicts}")
        for problem, count in self._problems.most_common():
            say(f"{counted(count, 'check')} gave no answer, which left the rules to decide alone: {problem}")

    def _count(self, check: Check | Skip | None) -> Opinion | None:
        if not isinstance(check, Check):
            self._problems[NO_BUDGET if check else "not tried, because the provider kept failing"] += 1
            return None
        self._micros += check.micros
        if check.opinion:
            self._verdicts[check.opinion.verdict] += 1
        else:
            self._problems[str(check.error)] += 1
        return check.opinion


class CostEstimate:
    """Adds up what an engine's requests would cost, and answers none of them."""

    def __init__(self, config: JudgeConfig, read: ReadExcerpts) -> None:
        self._config = config
        self._read = read
        self._total = Estimate()
        self._runs: set[str] = set()

    def __call__(self, requests: Sequence[Request]) -> list[Opinion]:
        for inquiry in _inquiries(requests, self._read, self._config):
            self._total.add([inquiry.question], self._config, LIKELY_ANSWER_TOKENS)
            self._runs.add(inquiry.request.run_id)
        self._total.runs = len(self._runs)
        return []

    def print(self, *, as_json: bool) -> None:
        print_estimate("A second opinion on", self._total, self._config, as_json=as_json)


@contextmanager
def consultation(settings: Settings, read: ReadExcerpts) -> Iterator[Consultation]:
    """Exit if the model or the store cannot be used. At the end, say on standard error how the checks went."""
    config = settings.judge
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())
        backend = backend_or_exit(config)
        stack.callback(lambda: runner.run(backend.close()))
        try:
            store = stack.enter_context(closing(Store.open(settings)))
        except StoreError as error:
            fail(f"the second opinion keeps its daily budget in the store, and cannot open it: {error}")
        consulting = Consultation(
            config, Caller(config, backend, DailyBudget(store, config.daily_dollars)), runner, read
        )
        yield consulting
        consulting.summarise()


def _inquiries(requests: Sequence[Request], read: ReadExcerpts, config: JudgeConfig) -> list[Inquiry]:
    return [inquiry for request in requests if (inquiry := Inquiry.about(request, read(request), config))]
