import json

import pytest
from typer.testing import CliRunner

from mastwatch.cli import build_app
from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.engine.fleet import loops
from mastwatch.engine.fleet.core import Fleet
from mastwatch.engine.fleet.recorded import Recorded
from mastwatch.engine.fleet.recorder import FleetRecorder
from mastwatch.events import run_id
from mastwatch.ingest.files.event_file import to_line
from mastwatch.progress.fingerprint import strip_text
from tests.engine import fleets

SEEDS = range(3)
CONFIG = DetectionConfig()


def pages(stream, config=CONFIG):
    recorded = Recorded(config)
    for event in stream.events():
        recorded.engine.feed(event)
    return recorded.finish()


def notes_of(stream):
    recorder = FleetRecorder()
    engine = Engine(CONFIG, recorder=recorder)
    for event in stream.events():
        engine.feed(event)
    return recorder.take()[0]


def fail(error):
    raise error


@pytest.mark.parametrize("case", fleets.LOOPS, ids=lambda case: case.__name__)
def test_a_loop_pages_once_and_soon(case):
    for seed in SEEDS:
        soon = pages(fleets.build(case, seed, runs=fleets.LOOPS[case] + 1))
        assert len(soon) == 1, seed
        assert [page.id for page in pages(fleets.build(case, seed))] == [soon[0].id], seed


@pytest.mark.parametrize("case", fleets.HEALTHY, ids=lambda case: case.__name__)
def test_healthy_traffic_does_not_page(case):
    assert [page.summary for seed in SEEDS for page in pages(fleets.build(case, seed))] == []


@pytest.mark.parametrize(
    ("case", "count"),
    [
        (fleets.relaunch_among_other_work, 1),
        (fleets.two_bots_in_two_services, 1),
        (fleets.batch_of_ids, 0),
        (fleets.queue_worker, 0),
        (fleets.schedule_with_jitter, 0),
    ],
)
def test_fingerprints_give_the_same_answer(case, count):
    stream = fleets.build(case)
    for event in stream.events():
        strip_text(event, b"key")
    assert len(pages(stream)) == count


def test_the_page_names_the_runs_and_says_what_they_cost():
    stream = fleets.build(fleets.finished_task_relaunched)
    (page,) = pages(stream)
    last = stream.runs[-1][0]
    assert (page.detector, page.mode, page.count, page.tokens_wasted) == ("across_runs", "1.3", 29, 58_000)
    assert (page.runs[-1], len(page.runs), last.run in page.summary) == (run_id("shop", last.run, ""), 10, True)
    assert page.dollars_wasted == pytest.approx(29 * 0.005)
    assert page.dollars_per_hour == pytest.approx(30 * 0.005 * 3600 / (stream.now - fleets.START), rel=0.1)


def test_scan_pages_by_event_time_whatever_the_order_of_the_runs(tmp_path):
    stream, path = fleets.build(fleets.two_bots_in_chinese, runs=12), tmp_path / "runs.jsonl"
    path.write_bytes(b"\n".join(to_line(event).strip() for run in reversed(stream.runs) for event in run))
    done = CliRunner().invoke(build_app(), ["scan", str(path), "--format", "json"])
    (page,) = map(json.loads, done.stdout.splitlines())
    assert (page["severity"], page["mode"], page["run"]) == ("page", "1.5", stream.runs[7][0].run)


def test_a_chain_in_ever_fresh_words_pages_in_the_end():
    assert len(pages(fleets.build(fleets.two_agents_write_a_story, runs=210))) == 1


def test_settings_apply():
    stream = fleets.build(fleets.crash_and_restart_at_once, runs=12)
    assert [page.muted for page in pages(stream, DetectionConfig(shadow=True))] == ["shadow"]
    assert pages(stream, DetectionConfig(overrides=[{"service": "shop", "disabled": ["across_runs"]}])) == []
    assert pages(stream, DetectionConfig(repeats=15)) == []


@pytest.mark.parametrize("repeats", [2, 3, 100])
def test_any_setting_of_repeats_pages_in_the_end_and_spares_a_schedule(repeats):
    config = DetectionConfig(repeats=repeats)
    assert len(pages(fleets.build(fleets.finished_task_relaunched), config)) == 1
    assert pages(fleets.build(fleets.schedule_every_minute), config) == []


def test_runs_that_never_say_that_they_ended_are_compared_too():
    stream = fleets.build(fleets.finished_task_relaunched)
    stream.runs = [run[:-1] for run in stream.runs]
    assert len(pages(stream)) == 1


def test_a_loop_that_stopped_must_show_itself_again_for_a_second_page():
    stream = fleets.build(fleets.finished_task_relaunched, runs=10)
    stream.rest(3_000, 3_000)
    counts = []
    for number in range(10):
        fleets.finished_task_relaunched(stream, number)
        counts.append(len(pages(stream)))
    assert (counts[3], counts[-1]) == (1, 2)


@pytest.mark.parametrize("case", [fleets.finished_task_relaunched, fleets.ring_of_three])
def test_a_fleet_that_is_saved_and_loaded_after_each_run_pages_the_same(case):
    notes = notes_of(fleets.build(case))
    fleet, found = Fleet(), {}
    for number, note in enumerate(notes):
        found |= {page.id: page for page in fleet.read([note], CONFIG, fail)}
        fleet = Fleet(memory=fleet.memory()) if number else fleet
    assert list(found.values()) == Fleet().read(notes, CONFIG, fail) != []


def test_memory_is_bounded_holds_no_text_and_keeps_a_loop_through_a_flood(monkeypatch):
    monkeypatch.setattr(loops, "MAX_NEW_SUBJECTS", 20)
    stream = fleets.build(fleets.finished_task_relaunched, runs=2)
    for number in range(2, 10):
        resume = stream.now
        for item in range(30):
            stream.run(f"Archive {number}0{item}", ("archive", {"id": f"{number}0{item}"}, "ok"), took=(0.1, 0.1))
        stream.now = resume + 3
        fleets.finished_task_relaunched(stream, number)
    fleet = Fleet()
    assert len(fleet.read(notes_of(stream), CONFIG, fail)) == 1
    assert len(fleet.memory()) < 12_000
    assert [word for word in (b"PAY-208", b"Archive", json.dumps("done").encode()) if word in fleet.memory()] == []
