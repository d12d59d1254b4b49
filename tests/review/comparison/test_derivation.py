"""Derived releases: an edit is one, and whatever varies from run to run is none."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from mastwatch.review.comparison.derivation import COUNTERS, ReleaseHistory
from mastwatch.review.comparison.prompts import phrases

RULES = "You answer for the shop.\nBe brief. Retry a failed call at most 3 times.\nNever invent an order."
NAMES = [f"{first} {last}" for first in ("Ana", "Bo", "Cy", "Di", "Ed", "Flo") for last in ("Ito", "Roy", "Sy", "Wu")]
WORDS = [f"{a}{b}{c}" for a in "bdgklmpt" for b in ("a", "e", "io", "ou") for c in ("n", "rt", "sk", "x", "ll")]
START = datetime(2026, 12, 20, tzinfo=UTC).timestamp()


def prose(chance, words):
    """As in a real language, a few words are far more common than the rest."""
    return " ".join(chance.choices(WORDS, [1 / rank for rank in range(1, len(WORDS) + 1)], k=words)) + "."


def day(time, spelling):
    return datetime.fromtimestamp(time, UTC).strftime(spelling)


VARYING = {
    "nothing": lambda chance, time: "",
    "a name": lambda chance, time: f"You are helping {chance.choice(NAMES)} today.",
    "an id": lambda chance, time: f"Ticket {chance.getrandbits(64):x}",
    "a common flag": lambda chance, time: f"Plan: {chance.choice(['gold', 'basic'])}",
    "a rare flag": lambda chance, time: f"Plan: {'gold' if chance.random() < 0.05 else 'basic'}",
    "an ISO date": lambda chance, time: day(time, "Today is %Y-%m-%d."),
    "a date in words": lambda chance, time: day(time, "It is %A, %B %d, %Y."),
    "a month": lambda chance, time: day(time, "The month is %B %Y."),
    "a Spanish date": lambda chance, time: day(time, "Hoy es %d de %b de %Y."),
    "a Chinese date": lambda chance, time: day(time, "今天是%Y年%m月%d日。"),
    "the hour": lambda chance, time: day(time, "Local time: %H:00"),
    "retrieved text": lambda chance, time: "Context:\n" + "\n".join(prose(chance, 20) for _ in range(8)),
}


def releases(runs, seconds_apart=3_000):
    """Take each run as its agents' prompts, and return the release that each is given in the end."""
    history, seen = ReleaseHistory(), []
    for number, prompts in enumerate(runs):
        began, asker = START + number * seconds_apart, prompts.pop("asker", "")
        setups = {agent: phrases(prompt) for agent, prompt in prompts.items()}
        for agent, found in setups.items():
            history.learn(agent, found, began, asker)
        seen.append((setups, began))
    assert all(len(agent.differences) <= COUNTERS for agent in history.agents.values())
    return [history.release_of(*run) for run in seen]


def with_varying(kind, fixed_parts, seed=0):
    chance = random.Random(seed)
    return [{"clerk": f"{fixed}\n{VARYING[kind](chance, START + 3_000 * n)}"} for n, fixed in enumerate(fixed_parts)]


@pytest.mark.parametrize("kind", VARYING)
def test_what_varies_from_run_to_run_is_no_release(kind):
    assert set(releases(with_varying(kind, [RULES] * 500))) == {"auto-1"}


@pytest.mark.parametrize("kind", VARYING)
@pytest.mark.parametrize(
    "edited", [RULES.replace("3 times", "30 times"), RULES + "\nNever give up.", RULES.replace("Be brief. ", "")]
)
def test_an_edit_is_a_release_from_its_first_run(kind, edited):
    assert releases(with_varying(kind, [RULES] * 30 + [edited] * 20)) == ["auto-1"] * 30 + ["auto-2"] * 20


def test_five_runs_before_and_after_are_enough():
    assert (
        releases([{"clerk": text} for text in ["Be brief."] * 5 + ["Be kind."] * 5]) == ["auto-1"] * 5 + ["auto-2"] * 5
    )


def test_an_edit_beside_a_name_is_seen():
    chance = random.Random(1)
    endings = ["and give up after two tries"] * 20 + ["and never give up"] * 20
    found = releases([{"clerk": f"Help {chance.choice(NAMES)} with the order {ending}."} for ending in endings])
    assert found == ["auto-1"] * 20 + ["auto-2"] * 20


@pytest.mark.parametrize("seed", range(5))
def test_a_canary_and_a_rollback_put_each_run_with_its_own_prompt(seed):
    chance = random.Random(seed)
    shares = [0] * 100 + [0.05] * 100 + [0.5] * 100 + [1] * 60 + [0] * 60
    is_new = [chance.random() < share for share in shares]
    found = releases(with_varying("a name", [RULES + "\nNever give up." * new for new in is_new], seed))
    assert found == ["auto-2" if new else "auto-1" for new in is_new]


def test_one_deployment_that_changes_two_agents_is_one_release_though_no_run_has_both():
    runs = [{("clerk", "billing")[n % 2]: f"Be {'brief' if n < 30 else 'kind'}."} for n in range(60)]
    assert releases(runs) == ["auto-1"] * 30 + ["auto-2"] * 30


def test_a_run_of_an_agent_that_did_not_change_belongs_to_the_release_of_its_time():
    runs = [{"billing": RULES} if n % 2 else {"clerk": f"Be {('brief', 'kind', 'calm')[n // 20]}."} for n in range(60)]
    assert releases(runs) == ["auto-1"] * 20 + ["auto-2"] * 20 + ["auto-3"] * 20


def test_a_long_conversation_does_not_make_its_customer_a_release():
    names = random.Random(0).sample(NAMES, len(NAMES))
    runs = [{"clerk": f"{RULES}\nCustomer: {name}", "asker": name} for name in names for _ in range(12)]
    assert set(releases(runs, seconds_apart=30)) == {"auto-1"}


def test_a_flag_with_two_values_is_seldom_taken_for_a_release():
    counts = Counter(len(set(releases(with_varying("a common flag", [RULES] * 60, seed)))) for seed in range(300))
    assert counts[1] >= 0.96 * 300
    assert max(counts) <= 2
