import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastwatch.review.statistics import Mean, Share, change
from mastwatch.wording import duration, percent

SHARES = st.integers(1, 10**6).flatmap(lambda total: st.builds(Share, st.integers(0, total), st.just(total)))


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ((10, 200), (40, 200), "higher"),
        ((40, 200), (10, 200), "lower"),
        ((100, 5_000), (104, 5_000), "no clear change"),
        ((3, 12), (0, 13), "too few runs to tell"),
        ((0, 20), (0, 20), "too few runs to tell"),
        ((0, 5), (5, 5), "too few runs to tell"),
        ((0, 0), (50, 100), "too few runs to tell"),
    ],
)
def test_verdicts(before, after, verdict):
    assert change(Share(*before), Share(*after)).direction == verdict


@pytest.mark.parametrize(("old", "new"), [(0.02, 0.02), (0.1, 0.1), (0.5, 0.5), (0.05, 0.3)])
@pytest.mark.parametrize(("first", "second"), [(12, 13), (20, 150), (100, 100)])
def test_the_interval_holds_the_true_change_about_95_times_in_100(old, new, first, second):
    def outcomes(rate, total):
        return [(Share(k, total), math.comb(total, k) * rate**k * (1 - rate) ** (total - k)) for k in range(total + 1)]

    covered = sum(
        chance * other
        for before, chance in outcomes(old, first)
        for after, other in outcomes(new, second)
        if chance * other > 1e-9 and (found := change(before, after).difference).low <= new - old <= found.high
    )
    assert covered > 0.93
    if old == 0.5:
        assert covered < 0.97, "an interval that is too wide would cover everything"


@given(SHARES, SHARES)
def test_swapping_the_sides_mirrors_the_change(one, other):
    there, back = change(one, other).difference, change(other, one).difference
    assert -1 <= there.low <= there.value <= there.high <= 1
    assert (there.low, there.high) == pytest.approx((-back.high, -back.low))


def test_wording_never_rounds_something_to_nothing():
    assert [percent(share) for share in (0, 1e-6, 0.25, 0.99999, 1)] == ["0%", "<0.1%", "25.0%", ">99.9%", "100%"]
    spelt = [duration(seconds) for seconds in (-3, 45, 600, 3 * 3600 - 1, 9_000, 40 * 3600, 5 * 86_400)]
    assert spelt == ["0 s", "45 s", "10 min", "3 h", "2 h 30 min", "40 h", "5 days"]


@pytest.mark.parametrize(("before", "after"), [(Share(5, 50), Share(10, 50)), (Share(8, 200), Share(4, 50))])
def test_the_more_runs_that_are_named_find_a_real_difference_about_four_times_in_five(before, after):
    more = change(before, after).more_runs
    growth, chance = 1 + more / (before.total + after.total), random.Random(0)

    def grown(share):
        total = round(share.total * growth)
        return Share(sum(chance.random() < share.hits / share.total for _ in range(total)), total)

    found = sum(change(grown(before), grown(after)).direction == "higher" for _ in range(500))
    assert 0.72 < found / 500 < 0.9


def test_a_change_in_a_mean_is_judged_by_its_spread():
    def mean(values):
        return Mean.of(len(values), sum(values), sum(value**2 for value in values))

    usual = [8, 10, 12] * 10
    assert mean(usual).variance == pytest.approx(statistics.variance(usual))
    assert change(mean(usual), mean([value + 2 for value in usual])).direction == "higher"
    assert change(mean([0.1] * 30), mean([0.1] * 70)).direction == "no clear change"
    unclear = change(mean(usual), mean([value + 0.5 for value in usual]))
    # The textbook formula gives 2 * (1.96 + 0.84) ** 2 * 2.76 / 0.5 ** 2 = 173 runs a side, of which 30 are there.
    assert (unclear.direction, unclear.more_runs) == ("too few runs to tell", 290)
