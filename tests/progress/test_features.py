"""What each feature measures. None of this depends on the fitted model."""

import random
from itertools import cycle

import msgspec
import pytest

from mastwatch.events import Event, as_text, canonical_args
from mastwatch.privacy.redact import Redactor
from mastwatch.progress.extractor import FeatureExtractor
from mastwatch.progress.features import AVERAGED, INPUT_NAMES, Features, is_plainly_new
from mastwatch.progress.memory import IN_INPUT, STEPS_KEPT, History, Totals, Vocabulary
from mastwatch.progress.numbers import numbers_in
from mastwatch.progress.sketch import sketch
from tests.detectors.script import NOUNS, Script


class Run:
    def __init__(self):
        self.extractor, self.events = FeatureExtractor(), 0

    def measure(self, tool, args, result, seconds=7):
        self.events += 1
        event = Event(kind="tool", tool=tool, args=canonical_args(args), result=as_text(result))
        return self.extractor.measure_call(self.events, event, self.events * seconds)

    def call(self, *arguments, **options):
        return self.measure(*arguments, **options).features

    def poll(self, results):
        return [self.call("status", {"job": "export"}, result) for result in results][-1]


def trends(features):
    return {name for name in ("advancing_trend", "trend_to_an_end", "counting_trend") if getattr(features, name) > 0.6}


def test_the_model_gets_one_input_for_each_name():
    assert set(AVERAGED) <= set(Features.__struct_fields__)
    assert len([run.measure("get", {}, "ok") for run in [Run()] * 2][-1].inputs) == len(INPUT_NAMES)


def test_repeats_are_counted_exactly_and_by_shape():
    run = Run()
    for result in ("order 1 is late", "order 1 is late", "order 2 is late"):
        run.call("get", {"id": 7}, result)
    features = run.call("get", {"id": 7}, "order 1 is late")
    assert (features.same_action, features.same_step, features.same_step_shape) == (3, 2, 3)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([f"{n * n} rows" for n in range(2, 12)], {"advancing_trend"}),
        ([{"percent": 8 + 12 * n} for n in range(8)], {"advancing_trend"}),
        ([f"{n} of 40" for n in range(10)], {"trend_to_an_end"}),
        ([f"{n}%" for n in range(10)], {"trend_to_an_end"}),
        ([f"place {30 - n}" for n in range(10)], {"trend_to_an_end"}),
        ([f"attempt {n}" for n in range(10)], {"counting_trend"}),
        ([f"waited {7 * n}s" for n in range(10)], set()),
        ([f"age {7000 * n} ms" for n in range(10)], set()),
        ([f"load {n}" for n in (5, 9, 2, 7, 3, 8, 1, 6, 4, 9)], set()),
    ],
)
def test_how_a_number_moves(results, expected):
    assert trends(Run().poll(results)) == expected


def test_a_quick_poll_that_advances_is_no_clock_in_milliseconds():
    run = Run()
    features = [run.call("status", {}, {"percent": 12 * n}, seconds=0.3) for n in range(8)][-1]
    assert trends(features) == {"advancing_trend"}


def test_ids_dates_and_times_are_not_numbers():
    text = "job 3f9a12 at 2026-05-04 10:15:02, id 550e8400-1234-41d4, took 1.5s for 12,000 rows"
    assert [number.value for number in numbers_in(text)] == [1.5, 12_000]


def test_a_number_that_runs_through_every_result_is_not_the_jobs_progress():
    def polled(opening):
        run, costs = Run(), (n * n for n in range(3, 99))
        for noun in NOUNS[:opening]:
            run.call(noun, {}, f"{noun} found. Spent: {next(costs)}")
        return run.poll(f"waiting. Spent: {next(costs)}" for _ in range(8))

    assert trends(polled(opening=0)) == {"advancing_trend"}
    assert (trends(polled(opening=3)), polled(opening=3).boilerplate_words) == (set(), 1)


def test_a_job_advances_although_the_polls_have_various_options():
    run = Run()
    options = cycle([{}, {"timeout": 30, "verbose": False}, {"colour": "never", "retries": 2}])
    for done in (3, 9, 11, 20, 34, 37, 52, 60):
        features = run.call("status", {"job": "export", **next(options)}, f"running, {done}%")
    assert features.advancing_trend > 0.7


def test_a_job_advances_although_lines_with_numbers_come_and_go_around_it():
    run = Run()
    for at, done in enumerate((3, 9, 11, 20, 34, 37, 52, 60)):
        before, after = "pool size 70\n" * (at % 2), "\nretry in 40 ms" * (at % 3 == 0)
        features = run.call("status", {"job": "export"}, f"{before}running, {done}%{after}")
    assert features.advancing_trend > 0.7


@pytest.mark.parametrize("stamp", [Script.uuid, lambda script: script.prose(6)])
def test_a_field_that_every_call_has_is_recognised(stamp):
    run, script = Run(), Script()
    for noun in NOUNS[:3]:
        run.call(noun, {"name": noun, "extra": stamp(script)}, noun)
    features = [run.call("get", {"id": 7, "extra": stamp(script)}, "late") for _ in range(4)][-1]
    assert (features.same_action, features.same_but_one_field, features.changed_field_use) == (0, 3, 1)


def test_the_item_of_a_batch_is_no_such_field():
    run = Run()
    run.call("list", {"folder": "inbox"}, NOUNS)
    features = [run.call("archive", {"item": noun, "mode": "cold"}, "ok") for noun in NOUNS[:4]][-1]
    assert (features.same_but_one_field, features.changed_field_use, features.supplied_words) == (3, 0, 1)


def test_what_came_between_is_measured_from_the_same_call_and_not_from_the_same_tool():
    run = Run()
    run.call("shell", {"command": "make test"}, "1 failed")
    run.call("shell", {"command": "edit parser"}, "")
    run.call("shell", {"command": "true"}, "")
    features = run.call("shell", {"command": "make test"}, "1 failed")
    assert (features.steps_between, features.new_calls_between, features.action_words_between) == (2, 2, 3)


@pytest.mark.parametrize("cut_by_the_service", [False, True])
@pytest.mark.parametrize("frame_words", [200, 1200, 5000])
def test_pages_that_differ_only_in_their_middle_are_plainly_new(frame_words, cut_by_the_service):
    script, run = Script(), Run()
    header, footer = script.prose(frame_words), script.prose(frame_words)
    pages = [Event(kind="tool", result=f"{header} {script.prose(1500)} {footer}") for _ in range(5)]
    if cut_by_the_service:
        Redactor().clean_all(pages)
    assert all(is_plainly_new(run.call("next", {}, page.result)) for page in pages)
    assert run.call("next", {}, pages[-1].result).same_step == 1


def test_rows_of_numbers_are_plainly_new_though_they_bring_no_word():
    run, choose = Run(), random.Random(0)
    for size in (20, 20, 400, 400):
        features = run.call("rows", {}, [[choose.randrange(10**6), choose.random()] for _ in range(size)])
        assert is_plainly_new(features)


@pytest.mark.parametrize("rows", [3, 60])
@pytest.mark.parametrize("seed", range(5))
def test_a_text_keeps_its_shape_under_other_values_and_in_another_order(seed, rows):
    script = Script(seed)
    names = [script.prose(3) for _ in range(rows)]

    def listing():
        return "\n".join(f"{name} {script.random.randrange(9999)}" for name in script.random.sample(names, rows))

    one, other = sketch(listing()), sketch(listing())
    assert (one.shape, one.long) == (other.shape, rows == 60)
    assert one.exact != other.exact
    assert sketch(f"{listing()}\nquantum mirror").shape != one.shape


@pytest.mark.parametrize(
    ("text", "words"),
    [("Größe der Straße", 3), ("订单已发货", 5), ("заказ отправлен", 2), ('"\\u8ba2\\u5355"', 2), ("\x1b[31mred", 1)],
)
def test_any_script_is_split_into_words(text, words):
    assert len(sketch(text).words) == words


def test_words_and_steps_are_forgotten_oldest_first():
    vocabulary, history = Vocabulary(), History()
    for code in range(4000):
        vocabulary.add([code], IN_INPUT)
        history.add(Totals(), [0xABCD0000 + code])
    assert [vocabulary.add([code], IN_INPUT)[0] for code in (0, 3999)] == [1, 0]
    assert [history.count(0xABCD0000 + code) for code in (3999 - STEPS_KEPT, 4000 - STEPS_KEPT)] == [0, 1]
    assert len(msgspec.msgpack.encode((vocabulary, history))) < 35_000
