"""The diff of a prompt shows edits, and hides what varies from run to run."""

import json
import random

import pytest

from mastwatch.review.comparison import versions
from mastwatch.review.comparison.differences import diff
from mastwatch.review.comparison.prompts import VARIES, tools_as_text
from tests.review.comparison.test_derivation import RULES, START, VARYING


def changed(before, after):
    return [(line.mark, line.text) for line in diff(before, after) if line.mark in ("removed", "added")]


def samples(fixed, kind, seed):
    chance = random.Random(seed)
    return [f"{fixed}\n{VARYING[kind](chance, START + seed * 400_000)}" for _ in range(12)]


@pytest.mark.parametrize("kind", sorted(VARYING.keys() - {"a common flag"}))
@pytest.mark.parametrize("seed", range(0, 10, 2))
def test_only_the_edit_is_shown(kind, seed):
    before = samples(RULES, kind, seed)
    assert diff(before, samples(RULES, kind, seed + 1)) == []
    assert changed(before, samples(f"Never give up.\n{RULES}", kind, seed + 1)) == [("added", "Never give up.")]


def test_a_flag_with_two_values_is_seldom_shown_as_an_edit():
    shown = [diff(*(samples(RULES, "a common flag", seed + side) for side in (0, 1))) for seed in range(0, 400, 2)]
    assert sum(map(bool, shown)) <= 4


def test_the_changed_words_of_a_line_are_marked_beside_a_part_that_varies():
    def side(tries):
        return [f"Help {name} and try at most {tries} times." for name in ("Ana", "Bo", "Cy", "Di")]

    old, new = diff(side(3), side(30))
    assert new.text == f"Help {VARIES} and try at most 30 times."
    assert [[text for text, is_edit in line.parts() if is_edit] for line in (old, new)] == [["3"], ["30"]]


def test_far_lines_are_left_out_and_a_moved_line_is_a_change():
    lines = [f"Rule {letter}." for letter in "abcdefghij"]
    shown = diff(["\n".join(lines)], ["\n".join([*lines[1:], lines[0]])])
    assert [line.mark for line in shown] == ["removed", "same", "same", "skipped", "same", "same", "added"]
    assert shown[3].text == "5 unchanged lines"


def test_tools_are_compared_by_parameter_and_in_no_order():
    def tools(*definitions):
        return [tools_as_text(json.dumps(definitions))]

    def search(**properties):
        return {"name": "search", "description": "Find it.", "parameters": {"type": "object", "properties": properties}}

    text, refund = {"type": "string"}, {"name": "refund"}
    assert diff(tools(search(q=text), refund), tools(refund, search(q=text))) == []
    assert changed(tools(search(q=text), refund), tools(search(q=text, page=text))) == [
        ("removed", "refund"),
        ("added", '  search.page: {"type":"string"}'),
    ]


@pytest.mark.parametrize(
    ("name", "other", "older"),
    [
        ("1.0.1", "2.0", True),
        ("2.10", "v2.9", False),
        ("2.0.0-rc.1", "2.0", True),
        ("v2", "2.0.0", False),
        ("1234567", "7654321", None),
        ("12345a6", "2.0", None),
        ("2.0+abc", "2.0+123", None),
        ("main-3", "main-4", None),
    ],
)
def test_which_release_is_older(name, other, older):
    assert versions.is_older(name, other) is older


def test_a_hotfix_takes_its_place_among_the_versions():
    assert versions.in_order(["1.0", "canary", "2.0", "1.0.1"]) == ["1.0", "canary", "1.0.1", "2.0"]
    assert [versions.known_spelling(name, ["2.0", "Main"]) for name in ("V2.0.0", "main", "2.1")] == [
        "2.0",
        "Main",
        None,
    ]


def test_an_edit_in_a_long_paragraph_shows_its_sentence_alone():
    paragraph = " ".join(f"Follow rule {letter} in every case." for letter in "abcdefghijklmnop")
    edited = paragraph.replace("rule h in every", "rule h in no")
    assert changed([paragraph], [edited]) == [
        ("removed", "Follow rule h in every case."),
        ("added", "Follow rule h in no case."),
    ]


def test_prompts_with_no_fixed_part_are_not_called_unchanged():
    assert diff(["Sort the mail.", "Plan a trip."] * 6, ["Sort the post.", "Plan a trip."] * 6) is None
