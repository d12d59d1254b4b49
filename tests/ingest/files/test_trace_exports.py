"""The exports of tracing tools, and files of no known kind."""

import json
import random

import pytest

from mastwatch.ingest.files import read_events
from tests.ingest.files.support import LOGS, kinds, read_log, read_records
from tests.support.otlp import alarms, calls, of_kind


def rows_of(name):
    return json.loads((LOGS / name).read_text())["observations"]


def test_langfuse_tools_that_are_stored_as_spans_are_calls():
    events = read_log("langfuse-js-tools-as-spans.json")
    assert calls(events) == [("track", '{"id":7}', "not found")] * 8
    assert [event.role for event in of_kind(events, "message")] == ["user"]
    assert "page" in alarms(events)


def test_a_langfuse_span_that_raised_is_a_call_if_the_model_asked_for_it(tmp_path):
    root, generation, span = rows_of("langfuse-js-tools-as-spans.json")[:3]
    failed = span | {"output": None, "level": "ERROR", "statusMessage": "timeout"}
    [call] = of_kind(
        read_records(tmp_path, [failed, root, generation, span | {"id": "x", "name": "log", "output": 1}]), "tool"
    )
    assert (call.tool, call.error, call.result) == ("track", True, "timeout")


def test_a_langfuse_reply_with_its_calls_in_additional_kwargs_is_not_blank(tmp_path):
    assert kinds(read_log("langfuse-calls-in-additional-kwargs.json")) == ["message", "model"]
    root, generation = rows_of("langfuse-calls-in-additional-kwargs.json")
    answered = [*generation["input"], generation["output"], {"role": "tool", "tool_call_id": "c0", "content": "Oslo"}]
    later = {"id": "g1", "input": answered, "output": "In Oslo.", "startTime": root["endTime"], "endTime": None}
    assert calls(read_records(tmp_path, [root, generation, generation | later])) == [("track", '{"id":7}', "Oslo")]


@pytest.mark.parametrize("seed", range(8))
def test_of_nested_langfuse_generations_only_the_innermost_count(tmp_path, seed):
    rows = rows_of("langfuse-nested-generations.json")
    random.Random(seed).shuffle(rows)
    events = read_records(tmp_path, rows)
    assert [event.input_tokens for event in of_kind(events, "model")] == [100, 200]
    assert calls(events) == [("hours", '{"day":"Monday"}', "9 to 5")]


@pytest.mark.parametrize(
    "output",
    [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "At nine."}]}}]},
        {"content": {"role": "model", "parts": [{"text": "At nine."}]}, "finish_reason": "STOP"},
        {"index": 0, "message": {"role": "assistant", "content": "At nine."}},
        [{"type": "text", "text": "At nine."}],
    ],
)
def test_a_generations_reply_is_read_in_each_providers_shape(tmp_path, output):
    _, generation = rows_of("langfuse-calls-in-additional-kwargs.json")
    assert read_records(tmp_path, [generation | {"output": output}])[-1].text == "At nine."


@pytest.mark.parametrize("order", [1, -1])
def test_a_langsmith_patch_completes_its_post_in_another_batch(tmp_path, order):
    ids = {"id": "r", "trace_id": "r", "dotted_order": "1r"}
    post = ids | {"run_type": "tool", "name": "track", "start_time": 10, "inputs": {"id": 7}, "outputs": {}}
    patch = ids | {"end_time": 12, "outputs": {"output": "lost"}, "inputs": None}
    [call] = read_records(tmp_path, *[[{"post": [post]}], [{"post": [], "patch": [patch]}]][::order])
    assert (call.tool, call.args, call.result, call.duration) == ("track", '{"id":7}', "lost", 2)


def test_otlp_in_protobufs_own_json_has_base64_ids():
    [call] = read_log("otlp-base64-ids.json")
    assert (call.tool, call.trace_id) == ("track", bytes(range(1, 17)).hex())


@pytest.mark.parametrize(
    "record",
    [
        {"role": "assistant", "message": {"content": [{"type": "text", "text": "Hello."}]}},
        {"messages": [{"role": "assistant", "text": "Hello."}] * 6},
        {"messages": [{"info": {"role": "assistant"}, "parts": []}] * 6},
        {"sessionId": "s", "type": "user", "message": "Hello."},
        {"timestamp": 1, "type": "order_placed", "payload": {"id": 7}},
        {"id": "1", "timestamp": 1, "type": "info", "content": "Started."},
    ],
)
def test_a_file_that_only_resembles_a_format_is_named_as_unknown(tmp_path, record):
    (tmp_path / "log").write_text(f"{json.dumps(record)}\n" * 6)
    problems = []
    assert list(read_events([tmp_path], problems.append)) == []
    assert [problem.partition(",")[0] for problem in problems] == [f"{tmp_path / 'log'}: not in a known format"]


@pytest.mark.parametrize("content", [{"content": [{"type": "step"}]}, {"content": "", "toolCalls": [{"name": "ls"}]}])
def test_a_reply_that_cannot_be_read_is_not_a_blank_turn(tmp_path, content):
    assert kinds(read_records(tmp_path, [{"role": "assistant"} | content] * 6)) == ["model"] * 6
