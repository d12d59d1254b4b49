"""The telemetry of Claude Code, Codex and Gemini CLI. `test_captures.py` holds each recording to its true counts."""

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from mastwatch.events import run_id
from tests.support.captures import records, requests
from tests.support.otlp import (
    alarms,
    analyse,
    assemble,
    by_run,
    calls,
    decoded,
    log,
    logs,
    new_assembler,
    observations,
    of_kind,
    traces,
)


def channels(name):
    """Return a recording's requests of log records, and those of spans."""
    sent = requests(name)
    return [[each for each in sent if isinstance(each, ExportLogsServiceRequest) == is_log] for is_log in (True, False)]


def steps(events):
    return "".join(event.kind[0] for event in events if event.kind in ("model", "tool"))


def deliver(first, second, seconds_later):
    assembler = new_assembler()
    for arrival, sent in ((0, first), (seconds_later, second)):
        for request in sent:
            assembler.add(observations(request), arrival)
    return assembler.release(seconds_later + 60)


def test_claude_codes_log_events_give_cost_cached_tokens_and_the_size_of_a_result():
    prompt, model, call, *_ = assemble(*requests("claude-code-logs.healthy"))
    assert (prompt.role, prompt.conversation == prompt.run, bool(prompt.user)) == ("user", True, True)
    assert (model.input_tokens, model.cache_read_tokens, model.cache_write_tokens) == (100, 60, 10)
    assert model.dollars == pytest.approx(0.000582)
    assert (call.args, call.result, call.output_size, call.duration) == (
        '{"command":"cat alpha.txt"}',
        None,
        311,
        pytest.approx(0.022, abs=1e-4),
    )


@pytest.mark.parametrize("name", ["claude-code-both.healthy", "gemini-cli.loop"])
def test_a_log_record_and_a_span_of_one_call_make_one_step_with_its_result(name):
    log_records, spans = channels(name)
    # Gemini CLI's log records do not show that spans with content will follow, but its spans always have log records.
    events = deliver(log_records, spans, 5) if "claude" in name else deliver(spans, log_records, 5)
    assert steps(events) == "mt" * len(calls(events)) + "m"
    assert all(args and result for _, args, result in calls(events))
    assert {event.cache_read_tokens for event in of_kind(events, "model")} == {60}


@pytest.mark.parametrize(("name", "count"), [("claude-code-both.healthy", 8), ("gemini-cli.loop", 12)])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", ["late", "missing"])
def test_each_step_counts_once_if_one_channel_is_late_or_missing(name, count, order, other):
    first, second = channels(name)[::order]
    assert steps(deliver(first, second if other == "late" else [], 40)) == "mt" * count + "m"


@pytest.mark.parametrize("channel", [0, 1], ids=["logs", "spans"])
def test_a_call_that_is_refused_permission_has_failed_and_follows_its_model_call(channel):
    events = assemble(*channels("claude-code-both.denied")[channel])
    assert set(calls(events)) == {
        ("Bash", '{"command":"touch /home/user/w/new.txt"}', "Permission was refused (config)")
    }
    assert (steps(events), "page" in alarms(events)) == ("mt" * 12 + "m", True)


def test_a_claude_code_subagent_is_a_run_of_its_parents_conversation():
    runs, findings = analyse(assemble(*requests("claude-code-both.subagent")))
    parent, helper = sorted(runs, key=lambda run: run.name)
    assert (parent.tool_calls, helper.tool_calls, helper.tool_errors, helper.state) == (1, 12, 12, "ended")
    assert helper.conversation == parent.conversation == parent.name
    assert [finding.run_id for finding in findings if finding.severity == "page"] == [helper.id]


def test_a_deleted_runs_calls_are_left_out_of_a_checkpoint():
    assembler = new_assembler()
    for request in requests("claude-code-both.healthy"):
        assembler.add(observations(request), 0)
    first, *_ = assembler.release(10)
    assert b"kettle" in assembler.dump()
    assert b"kettle" not in assembler.dump({run_id(first.service, first.run, first.execution)})


def test_a_codex_command_fails_by_its_exit_code_and_equal_results_are_equal():
    found = of_kind(assemble(*requests("codex-logs.loop")), "tool")
    assert (len({call.result for call in found}), all(call.error for call in found)) == (1, True)


@pytest.mark.parametrize(
    ("name", "attributes", "text"),
    [
        ("claude_code.api_error", {"session.id": "s", "error": "Overloaded"}, "Overloaded"),
        ("codex.api_request", {"conversation.id": "s", "http.response.status_code": 429}, "HTTP 429"),
        ("gemini_cli.api_error", {"session.id": "s", "error.message": "Quota"}, "Quota"),
    ],
)
def test_a_providers_error_is_a_failed_model_call(name, attributes, text):
    [event] = assemble(logs(log(name, attributes=attributes, trace=None)))
    assert (event.kind, event.run, event.error, event.result) == ("model", "s", True, text)


def test_a_withheld_prompt_is_a_turn_of_the_user_with_no_text():
    [event] = assemble(logs(log("codex.user_prompt", attributes={"conversation.id": "s", "prompt": "[REDACTED]"})))
    assert (event.role, event.text) == ("user", None)


def test_a_record_without_its_session_is_rejected():
    assert decoded(logs(log("codex.user_prompt"))).rejected == 1


def with_attribute(name, key, value):
    sent = requests(name)
    for record in (record for request in sent for record in records(request)):
        for pair in (pair for pair in record.attributes if pair.key == key):
            pair.value.string_value = value(record)
    return sent


def test_litellm_gives_the_user_the_cost_and_cached_tokens():
    [run], _ = analyse(events := assemble(*requests("litellm-default.anthropic")))
    assert {(event.cache_read_tokens, event.cache_write_tokens) for event in of_kind(events, "model")} == {(60, 10)}
    assert run.dollars == pytest.approx(13 * 0.0004455)
    assert {assemble(*requests(name))[0].user for name in ("litellm-default.loop", "litellm-v2.loop")} == {"bob"}


def test_litellm_requests_with_different_api_keys_are_never_joined():
    sent = with_attribute("litellm-v2.loop", "litellm.api_key.hash", lambda span: span.span_id.hex())
    assert len(by_run(assemble(*sent))) == 13


def test_litellm_with_message_logging_off_reports_no_text():
    withheld = '[{"role": "user", "content": "redacted-by-litellm"}]'
    events = assemble(*with_attribute("litellm-default.loop", "gen_ai.input.messages", lambda _: withheld))
    assert [event.kind for event in events] == ["model"] * 13


def test_vercels_user_and_session_come_before_the_run_ends():
    *unfinished, _ = requests("vercel-ai-7.loop")
    [run], _ = analyse(assemble(*unfinished, every=1))
    assert (run.state, run.user, run.conversation) == ("running", "bob", "chat-7")


def test_an_agent_that_is_named_only_at_its_end_is_named_at_once_in_its_next_run():
    again = requests("vercel-ai-7.loop")[:-1]
    for span in (span for request in again for span in records(request)):
        span.trace_id = span.trace_id[::-1]
        span.start_time_unix_nano += 10**11
        span.end_time_unix_nano += 10**11
    first, second = by_run(assemble(*requests("vercel-ai-7.loop"), *again, every=1))
    assert (of_kind(first, "tool")[0].agent, of_kind(second, "tool")[0].agent) == ("", "support-agent")


def test_a_request_that_a_client_sends_through_litellm_again_stays_in_its_run_and_repeats_no_call():
    sent = requests("litellm-v2.loop")
    spans = [span for request in sent for span in records(request) if span.name.startswith("chat")]
    retry = type(spans[0])()
    retry.CopyFrom(spans[3])
    retry.span_id, retry.trace_id = retry.span_id[::-1], retry.trace_id[::-1]
    retry.start_time_unix_nano = retry.end_time_unix_nano = retry.end_time_unix_nano + 1000
    [events] = by_run(assemble(traces(*spans[:4], retry, *spans[4:])))
    assert (len(of_kind(events, "model")), len(calls(events))) == (14, 12)
