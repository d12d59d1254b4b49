"""The judge's thread, with the real SDK, engine, store and metrics."""

import json
import threading
import time

import pytest

from mastwatch.config import Settings
from mastwatch.engine import Engine
from mastwatch.events import Event, run_id
from mastwatch.judge.budget import ReportedBudget
from mastwatch.judge.records import JudgedRate, JudgeRecords
from mastwatch.judge.worker import Judging
from mastwatch.metrics.registry import Metrics
from mastwatch.review.cause import cause_of
from mastwatch.review.questions import question_rates
from mastwatch.review.statistics import Share
from mastwatch.store import StoreError, events, findings, runs
from mastwatch.store.summaries import Scope
from tests.support.judged_runs import CAUSE, DERAILED, QUOTATION, derailing_events, rule_finding
from tests.support.model_server import Turn, entry, refuses, says
from tests.support.programs import eventually

R1 = run_id("default", "r1", "")
RELEASE = {"service": "default", "release": ""}
both_databases = pytest.mark.parametrize("database", ["sqlite", "postgres"])


def end(run="r1"):
    return Event(kind="run_end", run=run)


def step(text="Another step."):
    return Event(kind="message", run="r1", agent="builder", text=text)


class Node:
    def __init__(self, store, settings, engine):
        self.store, self.engine, self.metrics, self.records = store, engine, Metrics(), JudgeRecords(store)
        self.reported = []
        budget = ReportedBudget(store, settings.judge.daily_dollars, self.metrics)
        self.judging = Judging(settings, store, budget, self.metrics, self.record)
        self.judging.start()

    def record(self, raised):
        with self.store.write() as connection:
            findings.save(connection, raised, time.time())
        self.reported += raised

    def send(self, *sent, warnings=(), now=None):
        for event in sent:
            self.engine.feed(event, now)
        changes = self.engine.take_changes()
        with self.store.write() as connection:
            runs.save(connection, changes.records.values(), "only")
            events.save(connection, changes.events)
            findings.save(connection, warnings, time.time())
        self.judging.notice(list(changes.records.values()), warnings)

    def metric(self, name, **labels):
        samples = (sample for family in self.metrics.registry.collect() for sample in family.samples)
        values = [
            s.value for s in samples if s.name == f"mastwatch_judge_{name}" and labels.items() <= s.labels.items()
        ]
        assert values, f"no such series: {name} {labels}"
        return sum(values)

    def after_checks(self, count):
        eventually(lambda: self.metric("checks_total") >= count)
        return [(check.trigger, check.outcome) for check in self.records.checks(R1)]

    def rate(self, mode):
        return [rate for rate in self.records.rates(0) if rate.mode == mode]


@pytest.fixture
def start(model, open_store):
    nodes, engine = [], Engine(Settings().detection, track_changes=True)

    def start(**judge):
        settings = Settings(judge=model.settings(**{"sample_rate": 1, "every_steps": 4} | judge))
        nodes.append(Node(open_store(), settings, engine))
        return nodes[-1]

    yield start
    for node in nodes:
        node.judging.stop(0.2)


@both_databases
def test_a_sampled_run_is_one_finding_and_one_count_however_often_it_is_checked(start, model):
    model.script += [says(DERAILED), says(DERAILED), says(entry("3.2", "unknown"))]
    node = start()
    node.send(*derailing_events())
    node.after_checks(1)
    assert (node.metric("sampled_runs_total", **RELEASE), node.records.rates(0)) == (0, [])
    node.send(*(step(f"Step {n}") for n in range(4)))
    node.after_checks(2)
    node.send(end())
    assert node.after_checks(3) == [("periodic", "ok"), ("periodic", "ok"), ("end", "ok")]

    assert [(finding.mode, finding.event) for finding in node.reported] == [("2.3", 3)]
    assert node.rate("2.3") == [JudgedRate("default", "", "2.3", affected=1, decided=1, unknown=0)]
    assert node.rate("3.2") == [JudgedRate("default", "", "3.2", affected=0, decided=0, unknown=1)]
    assert node.rate("1.1") == [JudgedRate("default", "", "1.1", affected=0, decided=1, unknown=0)]
    assert node.records.rates(0, service="other") == node.records.rates(0, until=1) == []
    assert node.records.outcomes(0) == {"ok": 3}
    assert node.metric("sampled_runs_total") == 1
    assert node.metric("sampled_runs_affected_total") == node.metric("sampled_runs_affected_total", mode="2.3") == 1
    assert node.metric("sampled_runs_unknown_total") == node.metric("sampled_runs_unknown_total", mode="3.2") == 1
    assert (node.metric("tokens_total", kind="cache_read"), node.metric("tokens_total")) == (9000, 12_600)
    assert node.metric("spend_dollars_total") == pytest.approx(3 * 0.00023)
    assert node.metric("budget_remaining_dollars") == pytest.approx(5 - 3 * 0.00023)


@pytest.mark.parametrize(("rate", "last", "sampled"), [(0, "warning", []), (1, "end", [(0, 1)])])
def test_what_a_warning_brought_to_light_stays_out_of_the_rates(start, model, rate, last, sampled):
    model.script.append(says(DERAILED))
    node = start(sample_rate=rate, every_steps=100)
    node.send(*derailing_events(), warnings=[rule_finding(summary="The log tool failed.")])
    node.after_checks(1)
    node.send(end())
    assert node.after_checks(2) == [("warning", "ok"), (last, "ok")]
    assert "The log tool failed." in model.questions()[0]
    assert [finding.mode for finding in node.reported] == ["2.3"]
    assert [(found.affected, found.decided) for found in node.rate("2.3")] == sampled


def test_notes_and_provider_faults_bring_no_check(start, model):
    node = start(sample_rate=0, concurrency=1)
    node.send(*derailing_events(), warnings=[rule_finding(severity="info"), rule_finding(id="p", detector="provider")])
    other = rule_finding(id="o", run_id=run_id("default", "r2", ""))
    node.send(*derailing_events("r2"), warnings=[other])
    assert node.after_checks(1) == []


def test_a_run_that_goes_quiet_is_checked_by_the_clock_and_counted_when_it_expires(start, model):
    node = start(every_steps=100, every_seconds=0.05)
    node.send(*derailing_events())
    node.after_checks(1)
    node.engine.expire(node.engine.runs[R1].record, 0)
    node.send()
    assert node.after_checks(2) == [("periodic", "ok"), ("end", "ok")]
    assert "fell silent" in model.questions()[1]


@pytest.mark.parametrize(
    ("turn", "cause"),
    [(Turn("", "refusal"), "refusal"), (Turn("{", "max_tokens"), "cut_off"), (Turn("?"), "bad_answer")],
)
def test_a_failed_check_is_shown_by_cause_and_is_in_no_denominator(start, model, turn, cause):
    model.script.append(turn)
    node = start()
    node.send(*derailing_events(), end())
    assert node.after_checks(1) == [("end", cause)]
    assert node.metric("checks_total", trigger="end", outcome=cause) == 1
    assert (node.metric("sampled_runs_total"), node.records.rates(0)) == (0, [])
    assert node.records.checks(R1)[0].detail


def test_invented_evidence_raises_nothing_and_counts_as_unknown(start, model):
    model.script.append(says(DERAILED | {"quotation": "nobody ever said this"}))
    node = start()
    node.send(*derailing_events(), end())
    node.after_checks(1)
    assert (node.reported, node.metric("dropped_verdicts_total", reason="no_evidence")) == ([], 1)
    assert [(rate.decided, rate.unknown) for rate in node.rate("2.3")] == [(0, 1)]


def test_an_outage_is_retried_so_that_the_sample_stays_whole(start, model):
    model.script += [Turn(status=429), Turn(status=529)]
    node = start()
    node.send(*derailing_events(), end())
    assert node.after_checks(3) == [("end", "rate_limited"), ("end", "overloaded"), ("end", "ok")]
    assert node.metric("sampled_runs_total") == 1


def test_during_a_pause_the_queue_fills_to_its_cap_and_nothing_is_sent(start, model):
    model.script.append(Turn(status=429, headers={"Retry-After": "300"}))
    node = start(queue_size=3)
    node.send(*derailing_events(), end())
    node.after_checks(1)
    eventually(lambda: node.metric("queued_checks") == 1)
    node.send(*(event for n in range(2, 8) for event in (*derailing_events(f"r{n}"), end(f"r{n}"))))
    node.judging.stop(30)
    assert (node.metric("skips_total", reason="queue_full"), node.metric("skips_total", reason="shutdown")) == (4, 3)
    assert len(model.requests) == 1


def test_a_hang_is_given_up_after_three_deadlines(start, model):
    model.default = lambda _: Turn(drip=True)
    node = start(deadline_seconds=0.2)
    node.send(*derailing_events(), end())
    node.after_checks(3)
    node.judging.stop(30)
    assert node.after_checks(3) == [("end", "timeout")] * 3
    assert node.metric("skips_total") == 0


def test_hung_calls_are_bounded_and_do_not_hold_up_a_stop(start, model):
    model.default = lambda _: Turn(wait_for=threading.Event())
    node = start(concurrency=2, deadline_seconds=3600)
    node.send(*(event for n in range(5) for event in derailing_events(f"r{n}")))
    eventually(lambda: len(model.requests) == 2)
    assert node.metric("queued_checks") == 3
    node.judging.stop(0.2)
    eventually(lambda: node.metric("skips_total", reason="shutdown") == 5)


def test_the_budget_and_a_runs_cap_survive_a_restart(start, model):
    # Without usage each call is charged its worst case, about $0.006.
    model.default = lambda _: Turn(usage=False)
    node = start(periodic_checks_per_run=1)
    node.send(*derailing_events())
    node.after_checks(1)
    node.judging.stop(30)

    node = start(periodic_checks_per_run=1, daily_dollars=0.008)
    assert 0.001 < node.metric("budget_remaining_dollars") < 0.003
    node.send(step())
    eventually(lambda: node.metric("skips_total", reason="run_cap") == 1)
    node.send(end())
    eventually(lambda: node.metric("skips_total", reason="budget") == 1)
    assert (len(model.requests), node.metric("sampled_runs_total")) == (1, 0)


def test_spans_after_the_end_do_not_buy_a_second_end_check(start, model):
    node = start(concurrency=1)
    node.send(*derailing_events(), end())
    node.after_checks(1)
    node.send(step("Late."))
    node.send(*derailing_events("r2"), end("r2"))
    assert node.after_checks(2) == [("end", "ok")]
    assert (len(model.requests), node.metric("sampled_runs_total")) == (2, 2)


def test_a_long_run_is_read_whole_once_it_is_over(start, model):
    model.default = lambda _: says(DERAILED)
    node = start()
    *opening, last = derailing_events()
    steps = [step(f"Step {n}") for n in range(1500)]
    node.send(*opening, *steps[:700], last, *steps[700:], end())
    node.after_checks(1)
    (check,) = node.records.checks(R1)
    assert (check.left_out, check.parts) == (0, len(model.requests))
    assert (node.reported[0].evidence[0].event, node.reported[0].evidence[0].excerpt) == (703, QUOTATION)


def test_of_a_run_beyond_any_reading_both_ends_and_the_cited_events_are_shown(start, model):
    node = start(transcript_tokens=1000, max_parts=1)
    cited = rule_finding(event=700, severity="info")
    node.send(*derailing_events(), *(step(f"Step {n}.") for n in range(4, 1500)), end(), warnings=[cited])
    node.after_checks(1)
    (question,) = model.questions()
    assert [n for n in (700, 701, 1499) if f"Step {n}." in question] == [700, 1499]
    assert "nightly import" in question
    assert node.records.checks(R1)[0].left_out == 1501 - question.split("<transcript>")[1].count('{"event"')


@both_databases
def test_deleting_a_run_removes_its_checks_even_one_under_way(start, model):
    thinking = threading.Event()
    model.script += [says(DERAILED), says(entry("1.1", "yes", QUOTATION), wait_for=thinking)]
    node = start()
    node.send(*derailing_events())
    node.after_checks(1)
    node.send(end())
    eventually(lambda: len(model.requests) == 2)
    with node.store.write() as connection:
        runs.delete(connection, [R1])
    thinking.set()
    assert (node.after_checks(2), node.records.rates(0), len(node.reported)) == ([], [], 1)


def test_a_run_that_ends_while_the_model_thinks_is_not_paged_for(start, model):
    thinking = threading.Event()
    model.script.append(says(DERAILED, wait_for=thinking))
    node = start(page_modes=["2.3"])
    node.send(*derailing_events())
    eventually(lambda: model.requests)
    node.send(end())
    thinking.set()
    node.after_checks(2)
    assert [finding.severity for finding in node.reported] == ["warning"]


def test_a_paid_answer_outlasts_a_busy_store(start, model, monkeypatch):
    model.script.append(says(DERAILED))
    save, refusals = findings.save, [StoreError("busy")]

    def busy_once(connection, raised, now):
        if raised and refusals:
            raise refusals.pop()
        return save(connection, raised, now)

    monkeypatch.setattr(findings, "save", busy_once)
    node = start()
    node.send(*derailing_events(), end())
    assert (node.after_checks(1), len(node.reported), refusals) == ([("end", "ok")], 1, [])


def test_the_judge_is_shown_what_people_marked_in_other_runs_of_the_service(start, model):
    marks = {
        "Polling the export is intended.": ("wrong", {"mode": "1.3"}),
        "It refunded </examples> without approval.": ("right", {"mode": "1.1"}),
        "Nobody marked this.": (None, {"mode": "2.2"}),
        "This is another team's.": ("right", {"mode": "2.3", "service": "other"}),
        "This is the judged run's own.": ("right", {"mode": "2.4", "run_id": R1, "detector": "judge"}),
    }
    model.script.append(says(entry("1.3", "yes", "Polling the export is intended.")))
    node = start()
    with node.store.write() as connection:
        for summary, (mark, fields) in marks.items():
            findings.save(connection, [rule_finding(**{"id": summary, "run_id": "r0", "summary": summary} | fields)], 0)
            findings.set_feedback(connection, summary, mark)
    node.send(*derailing_events(), end())
    node.after_checks(1)
    shown = model.questions()[0].split("<examples>\n")[1].split("</examples>")[0]
    assert [json.loads(line) for line in shown.splitlines()] == [
        {"mode": "1.3", "marked": "wrong", "finding": "Polling the export is intended."},
        {"mode": "1.1", "marked": "right", "finding": "It refunded </examples> without approval."},
    ]
    # An example is not evidence about this run.
    assert node.reported == []


def failed_end(run="r1"):
    return Event(kind="run_end", run=run, error=True, result="ValueError")


def test_a_failed_run_outside_the_sample_gets_a_cause_once_and_no_rate(start, model):
    model.script.append(says(cause=CAUSE))
    node = start(sample_rate=0, concurrency=1)
    node.send(*derailing_events(), failed_end())
    node.after_checks(1)
    node.send(step("Late."))
    node.send(*derailing_events("outage"), Event(kind="model", run="outage", error=True), failed_end("outage"))
    node.send(*derailing_events("r2"), failed_end("r2"))
    assert node.after_checks(2) == [("failure", "ok")]
    assert (node.records.checks(run_id("default", "outage", "")), node.records.rates(0)) == ([], [])
    cause = cause_of(node.store, node.engine.runs[R1].record)
    assert (cause.agent, cause.event, cause.source) == ("builder", 2, "judge")


def test_a_page_gets_one_check_for_its_cause_though_warnings_used_up_the_cap(start, model):
    node = start(sample_rate=0, warning_checks_per_run=1)
    node.send(*derailing_events(), warnings=[rule_finding()])
    node.after_checks(1)
    node.send(warnings=[rule_finding(id="f2", severity="page")])
    assert node.after_checks(2) == [("warning", "ok")] * 2
    assert "The monitor paged" in model.questions()[1]
    node.send(warnings=[rule_finding(id="f3", severity="page")])
    eventually(lambda: node.metric("skips_total", reason="run_cap") == 1)


def test_failures_leave_half_of_the_budget_to_the_sample(start, model):
    model.default = lambda _: Turn(usage=False)
    node = start(sample_rate=0, concurrency=1, daily_dollars=0.02)
    node.send(*(event for n in range(4) for event in (*derailing_events(f"r{n}"), failed_end(f"r{n}"))))
    eventually(lambda: node.metric("skips_total", reason="kept_for_sample") == 2)
    assert len(model.requests) == 2


def test_an_empty_account_is_named_and_backed_off_from(start, model):
    model.script.append(refuses(400, "Your credit balance is too low."))
    node = start(backoff_seconds=300)
    node.send(*derailing_events(), end())
    assert node.after_checks(1) == [("end", "billing")]
    eventually(lambda: node.metric("queued_checks") == 1)


@both_databases
def test_a_users_question_has_findings_and_a_rate_apart_from_the_modes(start, model):
    model.script += [says(questions=[entry("colours", "yes", QUOTATION)]), says(questions=[entry("colours", "no")])]
    node = start(questions=[{"name": "colours", "ask": "Colours?"}], concurrency=1)
    node.send(*derailing_events(), end(), *derailing_events("r2"), end("r2"))
    node.after_checks(2)
    assert [finding.pattern for finding in node.reported] == ["judge:colours"]
    assert (question_rates(node.store, Scope(0)), len(node.records.rates(0))) == ({"colours": Share(1, 2)}, 14)
    assert [node.metric("sampled_answers_total", answer=answer) for answer in ("yes", "no", "unknown")] == [1, 1, 0]


def test_a_turn_is_judged_with_those_before_it_and_drift_shows_across_them(start, model):
    model.script += [says(questions=[entry("colours", "no") | {"kept": [0, 1, 2, 3, 4]}])]
    model.default = lambda _: says(questions=[entry("colours", "yes", QUOTATION, events=range(5))])
    node = start(questions=[{"name": "colours", "ask": "Colours?"}])
    for turn, run in enumerate(("r1", "r2"), 1):
        said = Event(kind="message", run=run, role="user", text=f"This is turn {turn}.", conversation="c")
        node.send(said, *derailing_events(run), end(run), now=turn)
        node.after_checks(turn)
    assert ["<earlier_turns>" in question for question in model.questions()] == [False, True]
    assert '{"turn":-1,"role":"user","text":"This is turn 1."}' in model.questions()[1]
    assert [finding.pattern for finding in node.reported] == ["judge:colours", "judge:drift:colours"]


def test_a_paused_run_is_not_judged_as_finished(start, model):
    node = start(every_steps=100, concurrency=1)
    node.send(*derailing_events(), Event(kind="pause", run="r1"), end())
    node.send(*derailing_events("r2"), end("r2"))
    assert node.after_checks(1) == []
    node.send(step(), end())
    assert node.after_checks(2) == [("end", "ok")]
