import random

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.engine.fleet import baselines
from mastwatch.engine.fleet.core import Fleet
from mastwatch.engine.fleet.recorder import FleetRecorder
from mastwatch.engine.fleet.records import Location, RunSummary
from mastwatch.events import Event

START = 1_790_000_000.0 // 3600 * 3600


def learn(fleet, tokens, *, release="1", service="shop", at=START, paged=False):
    """Finish a run for each count of tokens, and return the warnings."""
    location = Location("id", "run", service, release, 0, None)
    return [
        each
        for count in tokens
        for each in fleet.baselines.add(RunSummary(location, at, 8, count, 20, None, paged, None))
    ]


def watch(fleet, calls, **detection):
    recorder = FleetRecorder()
    recorder.usual = fleet.baselines.usual()
    engine = Engine(DetectionConfig(**detection), recorder=recorder)
    events = (Event(kind="model", run="live", service="shop", input_tokens=tokens) for tokens in calls)
    return [finding for event in events for finding in engine.feed(event)]


def test_nothing_is_said_until_there_is_enough_history():
    fleet = Fleet()
    learn(fleet, [10_000] * (baselines.RUNS_NEEDED - 1))
    assert watch(fleet, [9_000_000]) == []
    learn(fleet, [10_000])
    (warning,) = watch(fleet, [60_000] * 20)
    assert (warning.severity, warning.event, warning.pattern) == ("warning", 1, "unusual_tokens")
    assert watch(fleet, [9_000_000], disabled=["baseline"]) == []


def test_a_long_tail_is_usual_where_it_is_usual():
    rng, fleet = random.Random(1), Fleet()
    sizes = [int(rng.lognormvariate(10, 1.2)) for _ in range(1_200)]
    learn(fleet, sizes[:200])
    assert sum(len(watch(fleet, [size])) for size in sizes[200:]) <= 3


def test_loops_do_not_become_what_is_usual():
    fleet = Fleet()
    learn(fleet, [10_000] * 100)
    learn(fleet, [900_000] * 500, paged=True)
    assert len(watch(fleet, [900_000])) == 1


def test_a_release_that_moves_a_measure_is_warned_of_once_with_both_figures():
    rng, fleet = random.Random(2), Fleet()

    def runs(*sizes):
        return [int(rng.choice(sizes) * rng.uniform(0.99, 1.01)) for _ in range(300)]

    assert learn(fleet, runs(10_000)) + learn(fleet, [11_000] * 300, release="2") == []
    (warning,) = learn(fleet, [33_000] * 300, release="3")
    assert "release 3 takes 3 times the tokens of one of 2: 33,000 against 11,000" in warning.summary
    mixed = Fleet()
    assert [each for release in range(20) for each in learn(mixed, runs(1_000, 50_000), release=str(release))] == []


def test_a_surge_of_runs_is_warned_of_once_but_not_a_daily_one():
    steady, nightly = Fleet(), Fleet()
    for hour in range(50):
        assert learn(steady, [1] * 12, at=START + hour * 3600) == []
        assert learn(nightly, [1] * (400 if hour % 24 == 3 else 12), at=START + hour * 3600) == []
    (warning,) = learn(steady, [1] * 900, at=START + 50 * 3600)
    assert "130 against 12" in warning.summary


def test_memory_is_bounded_and_is_saved(monkeypatch):
    monkeypatch.setattr(baselines, "MAX_SERVICES", 2)
    fleet = Fleet()
    for service in ("a", "b", "shop"):
        for release in range(6):
            learn(fleet, [10_000] * 300, service=service, release=str(release), at=START + release * 3600)
    assert (len(fleet.memory()) < 30_000, fleet.dropped) == (True, 1)
    assert Fleet(memory=fleet.memory()).baselines.usual() == fleet.baselines.usual() != {}
