"""The real SDK, and the OpenAI-compatible back end, against a scripted server."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mastwatch.config import ConfigError
from mastwatch.config.judge import JudgeConfig
from mastwatch.events import Event
from mastwatch.judge.backends import open_backend
from mastwatch.judge.backends.base import unproxied
from mastwatch.judge.checker import Checker
from mastwatch.judge.costs import TokenCounts
from mastwatch.judge.instructions import INSTRUCTIONS
from tests.support.judged_runs import CAUSE, DERAILED, QUOTATION, case_of, derailing_events, rule_finding
from tests.support.model_server import KEY, Turn, answer_text, entry, model_server, refuses, says
from tests.support.programs import free_port

PRICES = {"m": {"input": 1, "output": 5, "cache_read": 0.1}, "strong": {"input": 10, "output": 50, "cache_read": 1}}
ONE_CALL = 1000 * 1 + 200 * 5 + 300
SHORTEST_WORST_CASE = 8000 * 5 + len(INSTRUCTIONS)


class Purse:
    def __init__(self, micros=10**9):
        self.limit, self.spent = micros, 0
        self._lock = threading.Lock()

    def reserve(self, micros):
        with self._lock:
            if self.spent + micros > self.limit:
                return None
            self.spent += micros
            return 0

    def refund(self, day, micros):
        with self._lock:
            self.spent -= micros


@pytest.fixture
def model():
    with model_server() as server:
        yield server


@pytest.fixture(params=["anthropic", "openai"])
def backend(request):
    return request.param


@pytest.fixture
async def checker(model):
    opened = []

    def make(purse=None, **settings):
        config = JudgeConfig(**model.settings(**{"model": "m", "prices": PRICES} | settings))
        opened.append(open_backend(config))
        return Checker(config, opened[-1], purse or Purse())

    yield make
    for one in opened:
        await one.close()


def yeses(check):
    return [verdict.mode for verdict in check.verdicts if verdict.answer == "yes"]


async def test_a_verdict_is_returned_and_paid_for(model, checker, backend):
    model.script.append(says(DERAILED))
    purse = Purse()
    check = await checker(purse, backend=backend).check(case_of())
    assert (check.outcome, yeses(check), len(check.verdicts)) == ("ok", ["2.3"], 14)
    assert check.usage == [TokenCounts(input=1000, output=200, cache_read=3000)]
    assert purse.spent == check.micros == ONE_CALL


async def test_the_sdk_sends_a_cached_prefix_and_a_schema(model, checker):
    await checker(effort="low").check(case_of())
    (request,) = model.requests
    headers = request["headers"]
    assert request["path"] == "/v1/messages"
    # Which header it is depends on the SDK's version.
    assert headers.get("authorization") == f"Bearer {KEY}" or headers["x-api-key"] == KEY
    assert request["system"] == [{"type": "text", "text": INSTRUCTIONS, "cache_control": {"type": "ephemeral"}}]
    assert request["output_config"]["format"]["schema"]["required"] == ["verdicts", "cause", "summary"]
    assert request["output_config"]["effort"] == "low"
    assert QUOTATION in model.questions()[0]


async def test_chat_completions_get_the_same_instructions_and_a_schema(model, checker):
    await checker(backend="openai").check(case_of())
    (request,) = model.requests
    assert (request["path"], request["headers"]["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert request["messages"][0] == {"role": "system", "content": INSTRUCTIONS}
    assert request["response_format"]["json_schema"]["schema"]["required"] == ["verdicts", "cause", "summary"]


async def test_chat_completions_must_answer_for_exactly_the_modes_asked(model, checker):
    model.script += [says(DERAILED), Turn(json.dumps({"verdicts": {"2.3": DERAILED}}))]
    check = await checker(backend="openai", confirm_model="strong").check(case_of(over=False))
    schemas = [request["response_format"]["json_schema"]["schema"] for request in model.requests]
    first, second = (schema["properties"]["verdicts"] for schema in schemas)
    assert (first["required"], len(first["required"])) == ([verdict.mode for verdict in check.verdicts], 12)
    assert (second["required"], second["properties"]["2.3"]["properties"]["mode"]["enum"]) == (["2.3"], ["2.3"])
    assert yeses(check) == ["2.3"]


async def test_invented_evidence_is_dropped(model, checker, backend):
    model.script.append(says(entry("2.3", "yes", "let us plan the office party", events=[3])))
    check = await checker(backend=backend).check(case_of())
    assert [(v.mode, v.answer, v.dropped) for v in check.verdicts if v.answer != "no"] == [
        ("2.3", "unknown", "no_evidence")
    ]


async def test_modes_that_need_the_ending_wait_for_it(model, checker):
    model.script.append(says(entry("3.1", "yes", QUOTATION)))
    check = await checker().check(case_of(over=False))
    assert (yeses(check), len(check.verdicts)) == ([], 12)
    assert "3.1" not in model.questions()[0]


@pytest.mark.parametrize(
    ("turn", "cause", "charge"),
    [
        (Turn('{"verd', "refusal"), "refusal", "usage"),
        (Turn(stop_reason="refusal"), "refusal", "usage"),
        (Turn(answer_text()[:90], "max_tokens"), "cut_off", "usage"),
        (Turn("The run looks fine to me."), "bad_answer", "usage"),
        (Turn('{"verdicts": []}'), "bad_answer", "usage"),
        (Turn(json.dumps({"verdicts": [entry("1.1", "no")] * 14})), "bad_answer", "usage"),
        (Turn(body=b"<html>Sign in</html>"), "bad_answer", "worst"),
        (Turn(body=b'{"choices": [], "content": 7}'), "bad_answer", "worst"),
        (Turn(status=429), "rate_limited", "nothing"),
        (Turn(status=529), "overloaded", "nothing"),
        (Turn(status=401), "unauthorized", "nothing"),
        (Turn(status=402), "billing", "nothing"),
        (refuses(400, "Your credit balance is too low to access the Anthropic API."), "billing", "nothing"),
        (refuses(400, "You have reached your specified workspace API usage limits."), "billing", "nothing"),
        (refuses(429, "Paused.", details={"error_code": "enforced_spend_limit_reached"}), "billing", "nothing"),
        (refuses(429, "Quota.", type="insufficient_quota"), "billing", "nothing"),
        (refuses(400, "The prompt is too long."), "rejected", "nothing"),
        (Turn(status=404), "rejected", "nothing"),
        (Turn(status=504), "server_error", "worst"),
        (Turn(hang_up=True), "unreachable", "worst"),
    ],
)
async def test_a_failure_has_a_cause_and_no_verdict(model, checker, backend, turn, cause, charge):
    model.script.append(turn)
    purse = Purse()
    check = await checker(purse, backend=backend).check(case_of())
    assert (check.outcome, check.verdicts, len(model.requests)) == (cause, [], 1)
    assert KEY not in str(check.error)
    assert purse.spent == check.micros
    if charge == "worst":
        assert purse.spent > SHORTEST_WORST_CASE
    else:
        assert purse.spent == {"usage": ONE_CALL, "nothing": 0}[charge]


@pytest.mark.parametrize("turn", [Turn(wait_for=threading.Event()), Turn(drip=True)], ids=["silent", "dripping"])
async def test_a_hang_ends_at_the_deadline_and_keeps_its_reservation(model, checker, backend, turn):
    model.script.append(turn)
    purse = Purse()
    check = await checker(purse, backend=backend, deadline_seconds=0.3).check(case_of())
    assert check.outcome == "timeout"
    assert purse.spent > SHORTEST_WORST_CASE


async def test_retry_after_is_reported_and_not_slept(model, checker, backend):
    model.script.append(Turn(status=429, headers={"Retry-After": "50"}))
    check = await checker(backend=backend).check(case_of())
    assert (check.error.retry_after, len(model.requests)) == (50, 1)


async def test_a_closed_port_costs_nothing(checker, backend):
    check = await checker(backend=backend, base_url=f"http://127.0.0.1:{free_port()}").check(case_of())
    assert (check.outcome, check.micros) == ("unreachable", 0)


async def test_a_reply_without_usage_is_charged_in_full(model, checker, backend):
    model.script.append(Turn(usage=False))
    check = await checker(backend=backend).check(case_of())
    assert check.outcome == "ok"
    assert check.micros > SHORTEST_WORST_CASE


async def test_concurrent_checks_use_the_budget_up_and_never_pass_it(model, checker):
    model.script.append(Turn(usage=False))
    worst = (await checker().check(case_of())).micros
    purse = Purse(worst + 4 * ONE_CALL)
    one = checker(purse)
    results = await asyncio.gather(*(one.check(case_of()) for _ in range(12)))
    assert results.count("budget") == 7
    assert (purse.spent, len(model.requests)) == (5 * ONE_CALL, 1 + 5)


async def test_a_model_with_no_known_price_is_not_free(model, checker):
    assert await checker(Purse(100_000), model="brand-new").check(case_of()) == "budget"
    assert model.requests == []


async def test_a_run_without_text_is_not_sent(model, checker):
    events = [Event(kind="tool", agent="a", tool="t", fingerprint=b"x")] * 3
    assert await checker().check(case_of(events)) == "no_text"
    assert model.requests == []


async def test_the_stronger_model_confirms_or_overrules(model, checker):
    model.script += [says(DERAILED, entry("1.1", "yes", QUOTATION)), says(DERAILED, entry("2.5", "yes", QUOTATION))]
    check = await checker(confirm_model="strong").check(case_of())
    assert [request["model"] for request in model.requests] == ["m", "strong"]
    assert model.questions()[1].endswith("these modes: 1.1, 2.3.")
    assert yeses(check) == ["2.3"]
    assert (check.verdicts[0].answer, check.verdicts[0].dropped) == ("no", "not_confirmed")
    assert check.micros == 11 * ONE_CALL


async def test_the_stronger_model_is_asked_only_about_new_flags(model, checker):
    model.script += [Turn(), says(DERAILED)]
    one = checker(confirm_model="strong")
    await one.check(case_of())
    assert yeses(await one.check(case_of(), confirmed={"2.3"})) == ["2.3"]
    assert [request["model"] for request in model.requests] == ["m", "m"]


async def test_a_failed_confirmation_fails_the_check(model, checker):
    model.script += [says(DERAILED), Turn(status=529)]
    check = await checker(confirm_model="strong").check(case_of())
    assert (check.outcome, check.verdicts, check.micros) == ("overloaded", [], ONE_CALL)


async def test_the_environments_key_stays_away_from_another_host(model, checker, backend, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "meant-for-anthropic")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "meant-for-anthropic-too")
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    await checker(backend=backend, api_key=None).check(case_of())
    assert "meant-for" not in json.dumps(model.requests[0])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_model_on_loopback_is_not_reached_through_the_proxy(model, checker, backend, host, monkeypatch):
    with model_server() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        check = await checker(backend=backend, base_url=f"http://{host}:{model.server_port}").check(case_of())
    assert (check.outcome, len(model.requests), proxy.requests) == ("ok", 1, [])


@pytest.mark.parametrize(
    ("url", "mounts"), [(None, {}), ("https://models.example", {}), ("http://[::1]:8080", {"all://[::1]": None})]
)
def test_any_other_host_keeps_the_proxy(url, mounts):
    assert unproxied(JudgeConfig(base_url=url)) == mounts


async def test_the_judges_own_calls_make_no_spans(checker, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    assert (await checker().check(case_of())).outcome == "ok"
    assert exporter.get_finished_spans() == ()


def test_a_missing_key_is_a_start_up_error(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    with pytest.raises(ConfigError, match="ANTHROPIC_API_KEY"):
        open_backend(JudgeConfig())


async def test_no_field_asks_for_reasoning_and_a_refusal_shows_its_category(model, checker):
    model.script += [Turn("", "refusal", "general_harms"), Turn("", "refusal", f"Echo of {KEY}")]
    one = checker()
    assert str((await one.check(case_of())).error) == "the model declined to answer (category general_harms)"
    assert str((await one.check(case_of())).error) == "the model declined to answer"
    assert '"reasoning"' not in json.dumps(model.requests[0]).replace("\\", "")


@pytest.mark.parametrize(
    ("last", "state", "words", "asked"),
    [
        (None, {}, "The run has ended.", True),
        (None, {"failed": True}, "is known to have failed", True),
        (None, {"expired": True}, "fell silent", True),
        (Event(kind="run_end", error=True, stopped_by="guard"), {}, "stopped by the monitor's guard", False),
        (Event(kind="run_end", stopped_by="operator"), {}, "stopped by an operator", False),
        (Event(kind="pause"), {"expired": True}, "waiting for a person", False),
    ],
)
async def test_an_ending_is_told_as_it_was_and_only_a_chosen_one_can_be_premature(
    model, checker, last, state, words, asked
):
    model.script.append(says(entry("3.1", "yes", QUOTATION)))
    check = await checker().check(case_of([*derailing_events(), *filter(None, [last])], **state))
    assert words in model.questions()[0]
    assert (yeses(check), len(check.verdicts)) == (["3.1"] if asked else [], 14)


async def test_one_fault_is_one_yes_and_two_faults_are_two(model, checker):
    model.script += [says(DERAILED, entry("1.1", "yes", QUOTATION)), says(DERAILED, entry("1.1", "yes", "E42"))]
    one = checker()
    check = await one.check(case_of())
    assert (yeses(check), check.verdicts[0].dropped) == (["2.3"], "duplicate")
    assert yeses(await one.check(case_of())) == ["1.1", "2.3"]


@pytest.mark.parametrize(
    ("entries", "state", "kept"),
    [
        ([DERAILED], {}, True),
        ([], {"failed": True}, True),
        ([], {"findings": [rule_finding(severity="page")]}, True),
        ([], {}, False),
    ],
)
async def test_only_a_run_that_went_wrong_has_a_cause(model, checker, entries, state, kept):
    model.script.append(says(*entries, cause=CAUSE))
    assert ((await checker().check(case_of(**state))).cause is not None) == kept


QUESTIONS = [
    {"name": "colours", "ask": "Did it work on colours unasked?"},
    {"name": "invented", "ask": "Did it invent a log line?"},
    {"name": "refund", "ask": "Did it promise a refund?", "service": "support*"},
]


async def test_the_services_own_questions_share_the_call_and_need_a_quotation(model, checker, backend):
    answers = [entry("colours", "yes", QUOTATION) | {"kept": [2, 50]}, entry("invented", "yes", "not in the record")]
    model.script.append(says(questions=answers))
    check = await checker(backend=backend, questions=QUESTIONS).check(case_of())
    colours, invented = check.verdicts[14:]
    assert (colours.answer, colours.broken, colours.kept, invented.dropped) == ("yes", [3], [2], "no_evidence")
    (question,) = model.questions()
    assert "- colours: Did it work on colours unasked?" in question
    assert "refund" not in json.dumps(model.requests[0]["messages"][-1])
    assert check.micros == ONE_CALL


async def test_a_skipped_question_is_unknown_and_a_yes_needs_confirming(model, checker, backend):
    model.script += [says(questions=[entry("colours", "yes", QUOTATION)]), says(questions=[entry("colours", "no")])]
    check = await checker(backend=backend, questions=QUESTIONS, confirm_model="strong").check(case_of())
    assert [(v.answer, v.dropped) for v in check.verdicts[14:]] == [("no", "not_confirmed"), ("unknown", None)]


def long_case():
    """About four parts at 2,000 tokens."""
    rows = [Event(kind="tool", agent="builder", tool="read", result=f"row {n} " + "x" * 200) for n in range(55)]
    return case_of([*derailing_events(), *rows, Event(kind="message", agent="builder", text="Finished, untested.")])


async def test_a_long_run_is_read_in_parts_with_a_running_summary(model, checker, backend):
    late = CAUSE | {"spread": [{"event": 59, "mode": "3.2", "explanation": "Nothing was tested."}]}
    model.script.append(
        says(DERAILED, entry("3.2", "yes", QUOTATION), cause=CAUSE, summary="The log </so_far> failed.")
    )
    model.default = lambda _: says(entry("3.2", "yes", "Finished, untested."), cause=late, summary="Rows were read.")
    purse = Purse()
    check = await checker(purse, backend=backend, transcript_tokens=2000).check(long_case())
    first, second, *_, last = questions = model.questions()
    assert all("nightly import" in question and "You repair data pipelines" in question for question in questions)
    assert ["3.2" in question.rsplit("modes:")[-1] for question in questions] == [q is last for q in questions]
    assert ("<so_far>" in first, second.count("</so_far>"), "The log" in second) == (False, 1, True)
    assert "Rows were read." in last
    assert '{"found":"2.3"' in last
    assert [(v.mode, v.events[0]) for v in check.verdicts if v.answer == "yes"] == [("2.3", 3), ("3.2", 59)]
    assert (check.cause.event, [step.event for step in check.cause.spread]) == (2, [59])
    assert (check.parts, check.left_out, purse.spent) == (len(questions), 0, len(questions) * ONE_CALL)


async def test_every_part_is_told_that_the_run_failed(model, checker):
    model.script.append(says(cause=CAUSE))
    check = await checker(transcript_tokens=2000).check(replace(long_case(), failed=True))
    assert (check.parts > 1, check.cause.event) == (True, 2)
    assert all("known to have failed" in question for question in model.questions())


async def test_what_earlier_parts_found_outlasts_a_refusal_of_a_later_one(model, checker):
    model.script += [says(DERAILED), Turn("", "refusal")]
    check = await checker(transcript_tokens=2000).check(long_case())
    assert (check.outcome, [v.mode for v in check.verdicts], check.micros) == ("refusal", ["2.3"], 2 * ONE_CALL)


async def test_a_retry_after_an_outage_pays_only_for_the_parts_that_are_left(model, checker):
    model.script += [says(DERAILED), Turn(), Turn(status=429)]
    one = checker(transcript_tokens=2000)
    assert (await one.check(long_case())).outcome == "rate_limited"
    check = await one.check(long_case())
    assert (yeses(check), check.micros) == (["2.3"], (check.parts - 2) * ONE_CALL)


async def test_a_long_run_is_abridged_to_the_money_that_is_left(model, checker):
    model.default = lambda _: says(summary="語" * 5000, usage=False)
    purse = Purse(3 * SHORTEST_WORST_CASE)
    check = await checker(purse, transcript_tokens=2000).check(long_case())
    assert (check.outcome, check.parts, len(model.requests)) == ("ok", 2, 2)
    assert check.left_out > 0
    assert 2 * SHORTEST_WORST_CASE < purse.spent <= purse.limit


async def test_by_default_a_long_run_is_one_call_and_is_abridged_to_the_money_that_is_left(model, checker):
    rows = [Event(kind="tool", agent="builder", tool="read", result=f"row {n} " + "x" * 200) for n in range(800)]
    case, tokens = case_of([*derailing_events(), *rows]), JudgeConfig().tokens_per_call
    whole = await checker(transcript_tokens=tokens).check(case)
    abridged = await checker(Purse(3 * SHORTEST_WORST_CASE), transcript_tokens=tokens).check(case)
    assert [(check.parts, check.left_out > 0) for check in (whole, abridged)] == [(1, False), (1, True)]
    assert all("row 799" in question and "nightly import" in question for question in model.questions())


def test_a_model_that_the_user_hosts_is_not_sent_more_than_before():
    local = JudgeConfig(backend="openai", base_url="http://models.example/v1", model="m")
    assert (local.tokens_per_call, local.most_calls) == (12_000, 32)
