"""The logs of coding agents. Each file in `logs/` is synthetic, and modelled on a real one."""

import json

import pytest

from mastwatch.ingest.files import read_events
from tests.ingest.files.support import LOGS, kinds, read_log, read_records, records_of, with_each_value_replaced
from tests.support.otlp import analyse, by_run, of_kind

LOOPS = ("claude-subagent-in-progress-lines.jsonl", "codex-exec-script-loop.jsonl", "langfuse-js-tools-as-spans.json")
MAY_WARN = (
    "codex-failures-without-exit-code.jsonl",
    "codex-waits-for-install.jsonl",
    "openhands-running-and-error.json",
)


def total(events, field):
    return sum(getattr(event, field) for event in events)


def test_the_calls_of_one_claude_code_reply_follow_its_one_model_event():
    events = read_log("claude-siblings-of-one-reply.jsonl")
    assert kinds(events)[:10] == ["message", "model", *["tool"] * 7, "model"]
    results = [event.result for event in events[2:9] if event.error]
    assert ["Sibling" in result for result in results] == [False, *[True] * 6]


def test_usage_that_claude_code_writes_after_a_result_still_counts():
    events = read_log("claude-usage-after-result.jsonl")
    assert kinds(events) == ["message", "model", "tool", "tool"]
    assert (total(events, "input_tokens"), total(events, "output_tokens")) == (1000, 300)
    assert [event.duration for event in events[2:]] == pytest.approx([0.01, 0.01], abs=1e-3)


def test_a_cache_write_for_an_hour_costs_twice_the_input():
    [run], _ = analyse(read_log("claude-one-hour-cache.jsonl"))
    assert run.dollars == pytest.approx(0.60)


def test_a_subagent_in_progress_lines_is_a_run_of_its_own():
    events = read_log("claude-subagent-in-progress-lines.jsonl")
    runs, findings = analyse(events)
    assert [(run.name, run.tool_calls) for run in runs] == [("progress", 1), ("progress/helper1", 8)]
    assert (total(events, "input_tokens"), {event.conversation for event in events}) == (9000, {"progress"})
    assert [finding.tool for finding in findings if finding.severity == "page"] == ["Bash"]


@pytest.mark.parametrize("own_log_first", [True, False])
def test_a_subagent_is_read_from_its_own_log_alone_if_that_is_there_too(tmp_path, own_log_first):
    parent = records_of("claude-subagent-in-progress-lines.jsonl")
    flags = {"sessionId": "progress", "agentId": "helper1", "isSidechain": True}
    own = [line["data"]["message"] | flags for line in parent if line["type"] == "progress"]
    own[0]["message"] = own[0]["message"] | {"usage": {"input_tokens": 1000, "output_tokens": 520}}
    events = read_records(tmp_path, *([own, parent] if own_log_first else [parent, own]))
    assert (len(by_run(events)), len(of_kind(events, "tool"))) == (2, 9)
    assert (total(events, "input_tokens"), total(events, "output_tokens")) == (9000, 680)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ({"type": "user", "message": {"content": "<task-notification>done"}}, ("message", "system", False)),
        ({"type": "user", "message": {"content": "<command-name>/review"}}, ("message", "user", False)),
        ({"type": "assistant", "message": {"model": "<synthetic>", "content": "None."}}, ("message", "system", False)),
        ({"type": "system", "subtype": "api_error", "error": {"status": 529}}, ("model", "assistant", True)),
        ({"type": "result", "subtype": "error_max_turns"}, ("run_end", "assistant", True)),
    ],
)
def test_what_claude_code_writes_itself_is_neither_a_person_nor_a_reply(tmp_path, line, expected):
    [event] = read_records(tmp_path, [line | {"sessionId": "s"}])
    assert (event.kind, event.role, event.error) == expected


def test_a_call_that_codex_could_not_run_has_failed():
    assert [call.error for call in of_kind(read_log("codex-failures-without-exit-code.jsonl"), "tool")] == [True] * 4


def test_a_failing_command_inside_a_codex_script_gives_equal_failed_calls_and_pages_by_the_sixth():
    events = read_log("codex-exec-script-loop.jsonl")
    calls = of_kind(events, "tool")
    assert (len(calls), len({call.result for call in calls}), all(call.error for call in calls)) == (12, 1, True)
    assert "page" in [finding.severity for finding in analyse(events[: 1 + 2 * 6])[1]]


def test_a_codex_call_lasts_as_long_as_its_report_says():
    calls = of_kind(read_log("codex-waits-for-install.jsonl"), "tool")
    assert [round(call.duration) for call in calls[:3]] == [5, 5, 5]
    assert not any(call.error for call in calls)


def test_a_codex_subagent_belongs_to_its_parents_conversation():
    events = read_log("codex-subagent.jsonl")
    assert {(event.run, event.conversation, event.error) for event in events} == {("child", "parent", False)}


def rollout(order, session="s", **header):
    """Write a log from letters: a user's message, an answer, a call, a call's output, and new or repeated tokens."""
    yield {"timestamp": 1, "type": "session_meta", "payload": {"id": session, **header}}
    for at, letter in enumerate(order):
        number = order[: at + 1].count("T" if letter == "t" else letter)
        counts = {"total_token_usage": {"input_tokens": 100 * number}, "last_token_usage": {"input_tokens": 100}}
        payload = {
            "u": {"role": "user", "content": f"Question {number}"},
            "a": {"role": "assistant", "content": f"Answer {number}"},
            "C": {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": f"c{number}"},
            "o": {"type": "function_call_output", "call_id": f"c{number}", "output": "ok"},
        }.get(letter)
        line = {"type": "response_item", "payload": payload}
        usage = {"type": "event_msg", "payload": {"type": "token_count", "info": counts}}
        yield {"timestamp": 2 + at} | (line if payload else usage)


@pytest.mark.parametrize("order", ["uaCCToo CTo aT", "uaCCooT CoT aT", "uTaCCoo TCo Ta", "uaCCToot CTot aTt"])
def test_a_codex_reply_has_one_model_event_wherever_its_tokens_are_written(tmp_path, order):
    events = read_records(tmp_path, rollout(order.replace(" ", "")))
    assert kinds(events) == ["message", "model", "message", "tool", "tool", "model", "tool", "model", "message"]
    assert [event.input_tokens for event in of_kind(events, "model")] == [100] * 3


def test_the_history_that_a_codex_fork_copies_is_counted_once(tmp_path):
    events = read_records(tmp_path, rollout("uCToaT"), rollout("uCToaTuCTo", "fork", forked_from_id="s"))
    assert [kinds(run) for run in by_run(events)] == [
        ["message", "model", "tool", "model", "message"],
        ["message", "model", "tool"],
    ]


def test_a_resumed_codex_session_repeats_its_header_and_its_counts(tmp_path):
    *first, repeated = rollout("uaTt")
    assert total(read_records(tmp_path, [*first, first[0], repeated]), "input_tokens") == 100


def test_codex_says_apart_from_the_result_that_an_mcp_call_failed(tmp_path):
    *lines, output = rollout("uCTo")
    end = {"type": "mcp_tool_call_end", "call_id": "c1", "result": {"Ok": {"isError": True}}}
    events = read_records(tmp_path, [*lines, output | {"type": "event_msg", "payload": end}, output])
    assert [call.error for call in of_kind(events, "tool")] == [True]


def test_the_first_versions_of_codex_wrote_bare_items(tmp_path):
    report = json.dumps({"output": "no", "metadata": {"exit_code": 1, "duration_seconds": 2.5}})
    question, call, output = (line["payload"] for line in list(rollout("uCo"))[1:])
    header = {"id": "s", "timestamp": "2025-09-10T02:47:38Z", "instructions": None}
    *_, event = read_records(tmp_path, [header, {"record_type": "state"}, question, call, output | {"output": report}])
    assert (event.tool, event.result, event.error, event.duration) == ("shell", "no", True, 2.5)


def test_logs_that_were_joined_without_a_line_break_lose_nothing(tmp_path):
    names = "codex-subagent.jsonl", "claude-usage-after-result.jsonl"
    (tmp_path / "joined").write_text("".join((LOGS / name).read_text().strip() for name in names))
    assert len(read_log(tmp_path / "joined")) == sum(len(read_log(name)) for name in names)


def test_a_gemini_cli_session_has_its_call():
    events = read_log("gemini-cli-session.json")
    assert kinds(events) == ["message", "model", "tool"]
    assert (events[1].model, events[2].tool, events[2].args) == ("gemini-2.5-pro", "list_directory", '{"path":"."}')


def gemini_lines(calls):
    yield {"sessionId": "g", "projectHash": "0", "kind": "main"}
    yield {"id": "u", "timestamp": 1, "type": "user", "content": [{"text": "Build it."}]}
    for number in range(calls):
        output = f"Output: no rule\nExit Code: 2\nProcess Group PGID: {7000 + number}"
        result = [{"functionResponse": {"id": f"c{number}", "response": {"output": output}}}]
        call = {"id": f"c{number}", "name": "run_shell_command", "args": {"command": "make"}, "result": result}
        reply = {"id": f"r{number}", "timestamp": 10 + 5 * number, "type": "gemini", "content": "", "model": "m"}
        tokens = {"input": 100, "output": 10, "cached": 60, "thoughts": 5, "tool": 0, "total": 115}
        yield reply
        yield {"$set": {"lastUpdated": 10}}
        yield reply | {"tokens": tokens, "toolCalls": [call | {"status": "success", "timestamp": 10.5 + 5 * number}]}
        yield {"id": f"u{number}", "timestamp": 10.5 + 5 * number, "type": "user", "content": result}


def test_a_gemini_cli_message_that_is_written_again_counts_once(tmp_path):
    _, model, call = read_records(tmp_path, gemini_lines(1))
    assert (model.input_tokens, model.cache_read_tokens, model.output_tokens) == (100, 60, 15)
    assert (call.result, call.error, call.duration) == ("Output: no rule\nExit Code: 2", True, 0.5)


def test_a_loop_in_gemini_cli_pages(tmp_path):
    assert "page" in [finding.severity for finding in analyse(read_records(tmp_path, gemini_lines(12)))[1]]


def atif(*steps, **fields):
    task = {"source": "user", "message": "Build it."}
    header = {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": {"name": "terminus", "model_name": "m"}}
    return header | {"steps": [task, *steps]} | fields


def atif_step(*commands, results, **fields):
    calls = [{"tool_call_id": name, "function_name": "bash", "arguments": {"run": name}} for name in commands]
    return {"source": "agent", "message": "", "tool_calls": calls, "observation": {"results": results}} | fields


def test_an_atif_step_is_one_reply_with_its_calls_tokens_and_cost(tmp_path):
    results = [{"source_call_id": "b", "content": "no", "extra": {"is_error": True}}, {"source_call_id": "a"}]
    metrics = {"prompt_tokens": 100, "completion_tokens": 10, "cached_tokens": 60, "cost_usd": 0.25}
    _, model, *calls = read_records(tmp_path, [atif(atif_step("a", "b", results=results, metrics=metrics))])
    assert (model.model, model.input_tokens, model.cache_read_tokens, model.dollars) == ("m", 100, 60, 0.25)
    assert [(call.call_id, call.result, call.error) for call in calls] == [("b", "no", True), ("a", None, False)]


def test_one_terminal_output_for_several_atif_calls_belongs_to_the_last(tmp_path):
    events = read_records(tmp_path, [atif(atif_step("a", "b", results=[{"content": "$"}]))])
    assert {call.call_id: call.result for call in of_kind(events, "tool")} == {"a": None, "b": "$"}


def test_atif_copied_steps_are_no_work_and_a_subagent_is_a_run(tmp_path):
    step = atif_step("a", results=[{"content": "ok"}])
    child = atif(step, trajectory_id="child", final_metrics={"total_prompt_tokens": 70})
    events = read_records(tmp_path, [atif(step | {"is_copied_context": True}, subagent_trajectories=[child])])
    assert [(run[0].run, run[0].conversation, kinds(run)) for run in by_run(events)] == [
        ("s", "s", ["message"]),
        ("child", "s", ["message", "model", "tool"]),
    ]
    assert total(events, "input_tokens") == 70


def test_an_openhands_command_that_still_runs_has_not_failed_and_the_providers_error_is_reported():
    *_, call, end = read_log("openhands-running-and-error.json")
    assert (call.kind, call.error, call.duration) == ("tool", False, 30)
    assert (end.kind, end.error, end.result) == (
        "run_end",
        True,
        "LLMBadRequestError: The provider refused the request.",
    )


def test_openhands_token_counts_come_from_its_base_state(tmp_path):
    (tmp_path / "events").mkdir()
    counts = {"response_id": "r", "model": "m", "prompt_tokens": 100, "completion_tokens": 20, "context_window": 9000}
    state = {"agent": {}, "workspace": {}, "max_iterations": 9}
    stats = {"usage_to_metrics": {"agent": {"token_usages": [counts]}}}
    (tmp_path / "base_state.json").write_text(json.dumps(state | {"stats": stats}))
    action = json.loads((LOGS / "openhands-running-and-error.json").read_text())[1]
    (tmp_path / "events" / "event-1.json").write_text(json.dumps(action | {"llm_response_id": "r"}))
    model, _ = read_log(tmp_path)
    assert (model.model, model.input_tokens, model.output_tokens) == ("m", 100, 20)


@pytest.mark.parametrize(
    "records",
    [
        records_of("claude-subagent-in-progress-lines.jsonl")[:4],
        records_of("codex-subagent.jsonl"),
        list(gemini_lines(1)),
        [atif(atif_step("a", results=[{"content": "ok"}], metrics={"cost_usd": 1}), subagent_trajectories=[atif()])],
        json.loads((LOGS / "openhands-running-and-error.json").read_text()),
    ],
    ids=["Claude Code", "Codex", "Gemini CLI", "ATIF", "OpenHands"],
)
def test_a_value_of_any_other_type_in_any_place_is_no_crash(tmp_path, records):
    for position, record in enumerate(records):
        for damaged in with_each_value_replaced(record):
            lines = [*records[:position], damaged, *records[position + 1 :]]
            (tmp_path / "log").write_text("\n".join(map(json.dumps, lines)))
            problems = []
            assert list(read_events([tmp_path], problems.append)) or problems or lines == [[[]]]


@pytest.mark.parametrize("name", sorted(path.name for path in LOGS.iterdir()))
def test_each_sample_log_raises_what_it_should(name):
    severities = {finding.severity for finding in analyse(read_log(name))[1]}
    assert ("page" in severities) == (name in LOOPS)
    assert not severities or name in (*LOOPS, *MAY_WARN)
