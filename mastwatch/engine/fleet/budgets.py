"""Budgets. A run's own is checked at each of its calls; those that runs share are added up by the fleet."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from fnmatch import fnmatchcase

import msgspec

from mastwatch import wording
from mastwatch.bounded import Table
from mastwatch.config.detection import DetectionConfig
from mastwatch.config.money import Budget
from mastwatch.engine import prices
from mastwatch.engine.fleet.records import Location, Spend
from mastwatch.engine.incidents.incident import BUDGET
from mastwatch.engine.record import RunRecord
from mastwatch.events import stable_id
from mastwatch.findings import Finding

MAX_CONVERSATIONS, MAX_SERVICES = 20_000, 1_000
_MINUTES = 60
_SENTENCES = {
    "run": "The run has cost {spent}, which is over its budget of {budget}.",
    "conversation": "The conversation has cost {spent}, which is over its budget of {budget}.",
    "hour": "The service has spent {spent} in the last hour, which is over its budget of {budget}.",
}


def budgets_of(rules: DetectionConfig, service: str) -> list[Budget]:
    if BUDGET in rules.disabled:
        return []
    return [budget for budget in rules.budgets if fnmatchcase(service, budget.service)]


def check_run(record: RunRecord, budgets: list[Budget]) -> Iterator[Finding]:
    """Yield a finding for each budget that the run has now passed, once."""
    spent = (record.dollars or 0.0) + record.dollars_estimated
    for budget in budgets:
        if budget.per == "run" and spent > budget.dollars and (key := _key(budget)) not in record.limits_passed:
            record.limits_passed.append(key)
            seconds = record.seconds
            rate = spent * 3600 / seconds if seconds >= 1 else None
            location, has_estimates = Location.latest(record), record.dollars_estimated > 0
            yield _finding(location, budget, spent, has_estimates, dollars_per_hour=rate, since=record.first_time)


class Overspend(msgspec.Struct, array_like=True, gc=False):
    location: Location
    """Where the budget was passed."""
    until: float = 0.0
    told: float = 0.0


class Account(msgspec.Struct, array_like=True):
    total: float = 0.0
    minutes: dict[int, float] = {}
    """For a service, what it spent in each minute of the last hour."""
    over: dict[str, Overspend] = {}
    estimated_at: float | None = None
    """When the latest call that had to be estimated arrived."""


Saved = tuple[list[tuple[str, Account]], list[tuple[str, Account]]]


class SharedBudgets:
    def __init__(self, quiet_seconds: float, saved: Saved = ([], [])) -> None:
        self.dropped = 0
        self._quiet_seconds = quiet_seconds
        self._conversations: Table[str, Account] = Table(MAX_CONVERSATIONS)
        self._services: Table[str, Account] = Table(MAX_SERVICES)
        for table, accounts in zip((self._conversations, self._services), saved, strict=True):
            table.load((key, (0.0, account)) for key, account in accounts)

    def save(self) -> Saved:
        return self._conversations.items(), self._services.items()

    def forget_text(self, run_ids: Set[str]) -> None:
        for account in self._conversations.values() + self._services.values():
            for over in account.over.values():
                over.location = over.location.unnamed_if_in(run_ids)

    def add(self, spend: Spend, rules: DetectionConfig) -> Iterator[Finding]:
        service = spend.location.service
        budgets = budgets_of(rules, service)
        if spend.conversation and (own := [budget for budget in budgets if budget.per == "conversation"]):
            account = self._account(self._conversations, stable_id(service, spend.conversation), spend)
            account.total += spend.dollars
            for budget in own:
                over = account.over.get(_key(budget))
                # A conversation stays over its budget for good, so one that comes back is not paged for again.
                if account.total > budget.dollars and (over is None or spend.at <= over.until):
                    yield from self._tell(account, budget, spend, account.total, self._quiet_seconds)
        # An event with no time belongs to no hour.
        if spend.at and (own := [budget for budget in budgets if budget.per == "hour"]):
            account, now = self._account(self._services, service, spend), int(spend.at // 60)
            if now not in account.minutes:
                account.minutes = {at: spent for at, spent in account.minutes.items() if abs(now - at) < _MINUTES}
            account.minutes[now] = account.minutes.get(now, 0.0) + spend.dollars
            spent = sum(account.minutes.values())
            for budget in own:
                if (over := account.over.get(_key(budget))) and spend.at > over.until:
                    del account.over[_key(budget)]
                if spent > budget.dollars:
                    lasts = max(self._quiet_seconds, _back_under(account.minutes, budget.dollars) - spend.at)
                    yield from self._tell(account, budget, spend, spent, lasts)

    def _account(self, table: Table[str, Account], key: str, spend: Spend) -> Account:
        account = table.get(key) or Account()
        if spend.is_estimate:
            account.estimated_at = spend.at
        self.dropped += table.put(key, account) is not None
        return account

    def _tell(self, account: Account, budget: Budget, spend: Spend, spent: float, lasts: float) -> Iterator[Finding]:
        """Yield the finding when it is new. One of severity `page` is yielded again at intervals, to keep it firing."""
        new = _key(budget) not in account.over
        over = account.over.setdefault(_key(budget), Overspend(spend.location))
        if new or spend.at - over.told >= min(60, lasts / 4):
            over.told, over.until = spend.at, spend.at + lasts
            if new or budget.severity == "page":
                rate = spent if budget.per == "hour" else None
                counts_from = spend.at - _MINUTES * 60 if budget.per == "hour" else -math.inf
                has_estimates = account.estimated_at is not None and account.estimated_at >= counts_from
                yield _finding(over.location, budget, spent, has_estimates, dollars_per_hour=rate, lasts=lasts)


def _back_under(minutes: dict[int, float], limit: float) -> float:
    """Return when the last hour's spending will be within the limit, if nothing more is spent."""
    kept = 0.0
    for minute in sorted(minutes, reverse=True):
        kept += minutes[minute]
        if kept > limit:
            break
    return (minute + _MINUTES) * 60


def _key(budget: Budget) -> str:
    return f"{budget.dollars} {budget.severity}"


def _finding(location: Location, budget: Budget, spent: float, has_estimates: bool, **fields: float | None) -> Finding:
    summary = _SENTENCES[budget.per].format(spent=wording.dollars(spent), budget=wording.dollars(budget.dollars))
    fix = "Stop what is spending if it is not meant to, or raise the budget."
    if has_estimates:
        summary += (
            " That includes estimates for calls with no known price or no token count."
            f" An unknown price counts as {prices.describe_unknown_price()}."
        )
        fix += " Give a model with no known price its own in detection.prices."
    return location.finding(
        BUDGET, budget.per, _key(budget), severity=budget.severity, summary=summary, fix=fix, **fields
    )
