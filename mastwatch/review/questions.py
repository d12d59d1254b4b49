"""How often the judge's random sample fails each of the user's own questions."""

from __future__ import annotations

from mastwatch.judge.records import JudgeRecords
from mastwatch.review.statistics import Share
from mastwatch.store import Store
from mastwatch.store.summaries import Scope


def question_rates(store: Store, scope: Scope) -> dict[str, Share]:
    """Return each question's share of yes answers, among the runs for which the judge answered yes or no."""
    shares: dict[str, Share] = {}
    for rate in JudgeRecords(store).rates(scope.since, scope.until, scope.service, scope.release, questions=True):
        before = shares.get(rate.mode, Share(0, 0))
        shares[rate.mode] = Share(before.hits + rate.affected, before.total + rate.decided)
    return {name: share for name, share in sorted(shares.items()) if share.total}
