"""The files that people have, read into events."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from mastwatch.events import Event, canonical_args
from mastwatch.ingest.files import InputError, read_events
from mastwatch.ingest.files.event_file import from_record, to_line
from mastwatch.ingest.files.formats import UNKNOWN
from tests.support.otlp import as_json, asks, calls, log, logs, model_span, of_kind, says, tool_span, traces

TIME = 1790605450.0
RECORDS = [
    {"run": "r1", "time": TIME, "kind": "message", "agent": "planner", "to": "clerk", "text": "Zoë 的订单?"},
    {"run": "r1", "kind": "tool", "agent": "clerk", "tool": "get", "args": {"id": 9}, "result": "403", "error": True},
]
EVENTS = [
    Event(run="r1", time=TIME, kind="message", agent="planner", to="clerk", text="Zoë 的订单?"),
    Event(run="r1", kind="tool", agent="clerk", tool="get", args='{"id":9}', result="403", error=True),
]


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Return the events and the problems in a file with this content."""
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("f").write_bytes(content if isinstance(content, bytes) else content.encode())
        problems = []
        return list(read_events([Path("f")], problems.append)), problems

    return read


SPELLINGS = {
    "lines": lines(*RECORDS),
    "no last newline": lines(*RECORDS).strip(),
    "BOM": "\ufeff" + lines(*RECORDS),
    "joined files with BOMs": "".join("\ufeff" + lines(record) for record in RECORDS),
    "CRLF": lines(*RECORDS).replace("\n", "\r\n"),
    "blank lines": "\n \n" + lines(*RECORDS).replace("\n", "\n\n"),
    "UTF-16": lines(*RECORDS).encode("utf-16"),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "run with events": json.dumps({"id": "r1", "events": [record | {"run": None} for record in RECORDS]}),
    "gzip": gzip.compress(lines(*RECORDS).encode()),
    "joined gzip": b"".join(gzip.compress(lines(record).encode()) for record in RECORDS),
    "arguments as text": lines(RECORDS[0], RECORDS[1] | {"args": '{ "id": 9 }', "kind": "Tool", "error": "true"}),
    "error as text": lines(RECORDS[0], RECORDS[1] | {"result": None, "error": "403"}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_an_event_file_reads_the_same(read, spelling):
    assert read(SPELLINGS[spelling]) == (EVENTS, [])


@pytest.mark.parametrize(
    "time",
    [
        "1790605450",
        1790605450_000,
        1790605450_000_000_000,
        "2026-09-28T14:24:10Z",
        "2026-09-28 14:24:10",
        "2026-09-28T16:24:10.000+02:00",
        "2026/09/28 14:24:10",
        "28.09.2026 14:24:10",
        "9/28/2026 2:24:10 PM",
        "Mon, 28 Sep 2026 14:24:10 GMT",
    ],
)
def test_every_spelling_of_a_time_reads_the_same(read, time):
    assert read(lines(RECORDS[0] | {"time": time})) == (EVENTS[:1], [])


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("time", "01/02/2026 10:00", "day or month first"),
        ("time", "14:24:10", "incomplete"),
        ("time", "2026-09-28 14:24 XYZ", "time zone"),
        ("time", "soon", "not a date"),
        ("time", -1, "out of range"),
        ("duration", "N/A", "not a number"),
        ("duration", float("nan"), "out of range"),
        ("input_tokens", "1,200", "not a number"),
        ("input_tokens", [1], "not a number"),
    ],
)
def test_a_bad_measure_is_named_and_its_event_kept(read, field, value, cause):
    events, [problem] = read(lines(RECORDS[0], RECORDS[1] | {field: value}))
    assert events == EVENTS
    assert problem.startswith(f"f:2: the event is kept without its {field}: '{value}'")
    assert cause in problem


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"run": "r1", "kind": "to', "not JSON"),
        ("# a comment", "not JSON"),
        ("42", "not a JSON object"),
        ('{"run": "r1"}', "has no `kind`"),
        ('{"kind": "thought"}', "kind 'thought' is not one of message, tool"),
        ('{"kind": "tool", "agent": ["clerk"]}', "agent"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_broken_line_is_named_and_the_rest_is_read(read, line, cause, at):
    content = lines(*RECORDS).splitlines()
    content.insert(at, line)
    events, [problem] = read("\n".join(content))
    assert events == EVENTS
    assert problem.startswith(f"f:{at + 1}: ")
    assert cause in problem


def test_a_broken_item_of_an_indented_array_is_named_by_the_line_at_fault(read):
    content = json.dumps([RECORDS[0], {"kind": "tool", "args": "BROKEN"}, RECORDS[1]], indent=2)
    number = content[: content.index("BROKEN")].count("\n") + 1
    assert read(content.replace('"BROKEN"', "oops")) == ([], [f"f:{number}: not JSON (Expecting value)"])


def test_a_cut_gzip_file_gives_what_it_holds(read):
    whole = gzip.compress(lines(*({"kind": "message", "text": str(7**n)} for n in range(500))).encode())
    events, [problem] = read(whole[: len(whole) // 2])
    assert [event.text for event in events] == [str(7**n) for n in range(len(events))]
    assert len(events) > 100
    assert problem.startswith("f: Compressed file ended")


def test_a_name_that_starts_again_after_its_end_is_another_run(read):
    events, _ = read(lines(*({"run": "r1", "kind": kind} for kind in ("run_start", "message", "run_end") * 2)))
    assert [event.execution for event in events] == ["", "", "", "2", "2", "2"]


texts = st.none() | st.text(st.characters(exclude_categories=()), max_size=20)
values = st.recursive(
    texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
)


@given(text=texts, args=texts | values.map(canonical_args), mark=st.none() | st.binary(), time=st.floats(0, 2e9))
def test_an_exported_event_reads_back_unchanged(text, args, mark, time):
    event = msgspec.structs.replace(EVENTS[1], text=text, args=args, fingerprint=mark, time=time, input_size=0)
    exported = json.loads(to_line(event))
    assert json.loads(to_line(from_record(exported, pytest.fail))) == exported
    assert from_record(exported, pytest.fail).fingerprint == mark


SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "Where are my orders?"}
ANSWER = {"role": "assistant", "content": "One is lost."}
ORDERS = {"c1": "lost", "c2": "sent"}
OPENAI = [
    SYSTEM,
    QUESTION,
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": id, "function": {"name": "get", "arguments": json.dumps({"id": id})}} for id in ORDERS],
    },
    *({"role": "tool", "tool_call_id": id, "content": result} for id, result in ORDERS.items()),
    ANSWER,
]
RESPONSES = [
    SYSTEM | {"role": "developer"},
    QUESTION,
    {"type": "reasoning", "summary": []},
    *({"type": "function_call", "call_id": id, "name": "get", "arguments": json.dumps({"id": id})} for id in ORDERS),
    *({"type": "function_call_output", "call_id": id, "output": result} for id, result in ORDERS.items()),
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER["content"]}]},
]
ANTHROPIC = [
    QUESTION,
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": id, "name": "get", "input": {"id": id}} for id in ORDERS],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": result}]}
            for id, result in ORDERS.items()
        ],
    },
    ANSWER,
]
CHATS = {
    "OpenAI list": json.dumps(OPENAI),
    "OpenAI indented": json.dumps(OPENAI, indent=1),
    "OpenAI lines": lines(*OPENAI),
    "OpenAI request": json.dumps({"model": "m", "messages": OPENAI}),
    "Responses items": json.dumps(RESPONSES),
    "Anthropic request": json.dumps({"system": "Be brief.", "messages": ANTHROPIC}, indent=1),
    "roles as typed": lines(*(message | {"role": f" {message['role'].title()} "} for message in OPENAI)),
}


@pytest.mark.parametrize("style", CHATS)
def test_every_style_of_message_list_reads_the_same(read, style):
    events, problems = read(CHATS[style])
    assert problems == []
    assert [(event.run, event.kind, event.role, event.text or event.args, event.result) for event in events] == [
        ("f", "instructions", "system", "Be brief.", None),
        ("f", "message", "user", "Where are my orders?", None),
        ("f", "model", "assistant", None, None),
        ("f", "tool", "assistant", '{"id":"c1"}', "lost"),
        ("f", "tool", "assistant", '{"id":"c2"}', "sent"),
        ("f", "model", "assistant", None, None),
        ("f", "message", "assistant", "One is lost.", None),
    ]


@pytest.mark.parametrize("join", [lambda chats: lines(*chats), lambda chats: json.dumps(chats, indent=1)])
def test_each_conversation_in_a_file_is_a_run(read, join):
    chats = [[ANSWER], {"messages": [ANSWER]}, {"id": "t1", "messages": [ANSWER]}, {"id": "t1", "messages": [ANSWER]}]
    events, _ = read(join(chats))
    runs = [(event.run, event.execution) for event in events if event.kind == "message"]
    assert runs == [("f", ""), ("f#2", ""), ("t1", ""), ("t1", "2")]


def test_an_unknown_role_is_named_once(read):
    events, [problem] = read(lines(QUESTION, *[{"role": "critic", "content": "No."}] * 2))
    assert [event.role for event in events] == ["user", "system", "system"]
    assert problem.startswith("f:2: role 'critic' is read as system")


def test_a_call_that_got_no_result_is_kept_with_an_unknown_one(read):
    events, _ = read(json.dumps(OPENAI[:4]))
    assert calls(events) == [("get", '{"id":"c1"}', "lost"), ("get", '{"id":"c2"}', None)]


def framed(request):
    return request.ByteSize().to_bytes(4, "big") + request.SerializeToString()


OTLP = {
    "protobuf": lambda requests: b"".join(request.SerializeToString() for request in requests),
    "Collector protobuf": lambda requests: b"".join(map(framed, requests)),
    "Collector JSON": lambda requests: lines(*map(as_json, requests)),
    "indented JSON": lambda requests: "".join(json.dumps(as_json(request), indent=2) for request in requests),
    "gzipped protobuf": lambda requests: gzip.compress(b"".join(map(framed, requests))),
}


@pytest.mark.parametrize("encoding", OTLP)
def test_otlp_is_put_in_order_in_every_encoding(read, encoding):
    requests = [traces(tool_span(args={"id": n}, result=f"order {n}")) for n in range(3)]
    events, problems = read(OTLP[encoding](requests[::-1]))
    assert (calls(events), problems) == ([("get_order", f'{{"id":{n}}}', f"order {n}") for n in range(3)], [])


def test_a_cut_collector_file_gives_its_whole_requests(read):
    first, second = (framed(traces(tool_span(result="sent"))) for _ in range(2))
    events, problems = read(first + second[:-5])
    assert (len(events), problems) == (1, [f"f: the request at byte {len(first)} is cut short"])


def test_spans_and_logs_in_separate_files_are_joined(tmp_path):
    content = {"gen_ai.input.messages": [says("Where is it?", "user")], "gen_ai.output.messages": [asks("c1", id=1)]}
    record = log("gen_ai.client.inference.operation.details", attributes=content, span="call")
    (tmp_path / "a").write_bytes(
        traces(model_span(name="call"), tool_span(call_id="c1", result="ok")).SerializeToString()
    )
    (tmp_path / "b").write_bytes(logs(record).SerializeToString())
    events = list(read_events([tmp_path], pytest.fail))
    assert calls(events) == [("get_order", '{"id":1}', "ok")]
    assert len(of_kind(events, "model")) == 1


def test_a_folder_is_read_in_order_once_and_without_hidden_files(tmp_path):
    for name in ("10.jsonl", "2.jsonl", "old/1.jsonl", ".DS_Store", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(lines({"kind": "message", "text": name}))
    events = read_events([tmp_path, tmp_path / "2.jsonl"], pytest.fail)
    assert [event.text for event in events] == ["2.jsonl", "10.jsonl", "old/1.jsonl"]


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(InputError, match="nothing: no such file"):
        list(read_events([tmp_path / "nothing"], pytest.fail))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_windows_1252_file_is_refused_by_name(read, indent):
    content = "\n".join(
        json.dumps({"kind": "tool", "agent": "employé"}, indent=indent, ensure_ascii=False) for _ in "ab"
    )
    assert read(content.encode("cp1252")) == ([], ["f:1: not UTF-8 (byte 0xe9); save the file as UTF-8"])


def test_a_line_cut_inside_a_character_costs_only_itself(read):
    content = lines(*RECORDS).encode()
    events, [problem] = read(content + content[: content.index("的".encode()) + 1])
    assert (events, problem[:14]) == (EVENTS, "f:3: not UTF-8")


@pytest.mark.parametrize(
    "content", ["time,agent\n1,clerk\n" * 99, '{"level": "info"}\n' * 99, "[INFO] started\n", "[1, 2]"]
)
def test_a_file_of_another_kind_costs_one_line(read, content):
    assert read(content) == ([], [f"f: {UNKNOWN}"])


@pytest.mark.parametrize("top", ["// saved on Monday", "```json"])
def test_a_comment_or_a_fence_above_indented_json_is_named(read, top):
    assert read(f"{top}\n{json.dumps(RECORDS, indent=1)}") == ([], ["f:1: not JSON (a comment or a code fence)"])


def test_an_id_that_a_data_frame_wrote_with_a_point_is_the_same_id(read):
    events, _ = read(lines({"kind": "run_start", "run": 12}, {"kind": "run_end", "run": 12.0}))
    assert [event.run for event in events] == ["12", "12"]


def test_so_do_all_such_files_in_a_folder(tmp_path):
    for name, content in {"a.log": "started", "b.yaml": "steps: 9", "c.jsonl": lines(*RECORDS), "d.json": "{}"}.items():
        (tmp_path / name).write_text(content, "utf-8")
    problems = []
    assert list(read_events([tmp_path], problems.append)) == EVENTS
    assert problems == [f"{tmp_path / 'a.log'} and 2 more: {UNKNOWN}"]


def test_zstd_is_read_to_its_last_frame_and_a_damaged_one_is_named(read):
    frames = b"".join(zstandard.compress(lines(record).encode()) for record in RECORDS)
    assert read(frames) == (EVENTS, [])
    assert "zstd" in read(frames[:4] + b"\xff" * 20)[1][0]


@pytest.mark.parametrize(
    ("records", "kinds"),
    [
        ([{"kind": "tool", "tool": "transfer_to_billing"}], ["handoff"]),
        ([{"kind": "tool", "tool": "transfer_to_savings", "args": {"amount": 5}}], ["tool"]),
        ([{"kind": "tool", "tool": "transfer_to_savings", "fingerprint": "AAAA"}], ["tool"]),
        (
            [says("Action: transfer_to_billing\nAction Input: {}"), says("Observation: done", "user")],
            ["handoff"],
        ),
    ],
)
def test_a_tool_that_hands_off_is_a_handoff(read, records, kinds):
    assert [event.kind for event in read(lines(*records))[0] if event.kind != "model"] == kinds


def test_runs_are_interleaved_by_time_and_each_keeps_its_own_order(tmp_path):
    for run, times in {"a": [None, 20, 5, None, 40], "b": [10, 30], "c": [None]}.items():
        (tmp_path / run).write_text(lines(*({"run": run, "kind": "message", "time": time} for time in times)))
    order = [(event.run, event.time) for event in read_events([tmp_path], pytest.fail)]
    assert order == [("c", None), ("b", 10), ("a", None), ("a", 20), ("a", 5), ("a", None), ("b", 30), ("a", 40)]


def test_whose_run_it_is_and_the_kinds_that_are_not_steps_are_read(read):
    whose = {"conversation": 7, "user": "ana", "tags": "beta", "trace_id": "ab"}
    records = [
        {"kind": "instructions", "text": "Be brief.", "args": [{"name": "get"}]} | whose,
        {"kind": "model", "input_tokens": 9, "cache_read_tokens": "5", "reasoning_tokens": 2.0, "dollars": 0.5},
        {"kind": "nudge", "text": "Try again."},
        {"kind": "pause", "tags": {"team": "eu"}},
        {"kind": "run_end", "stopped_by": "guard"},
    ]
    (told, model, _, pause, end), problems = read(lines(*records))
    assert (told.conversation, told.user, told.tags, told.trace_id, problems) == ("7", "ana", ("beta",), "ab", [])
    assert pause.tags == ("team=eu",)
    assert (model.cache_read_tokens, model.reasoning_tokens, model.dollars, end.stopped_by) == (5, 2, 0.5, "guard")


def test_deep_arguments_are_exported_as_text():
    event = Event(kind="tool", args='{"a":' * 300 + "1" + "}" * 300)
    exported = json.loads(to_line(event))
    assert exported == {"kind": "tool", "args_text": event.args}
    assert from_record(exported, pytest.fail) == event


def test_a_message_list_of_an_agent_that_acts_in_text_has_calls(read):
    reply = {"role": "assistant", "content": "Look it up.\nAction: get\nAction Input: {}"}
    events, _ = read(json.dumps([QUESTION, reply, {"role": "user", "content": "Observation: lost"}, ANSWER]))
    texts = [event.text or event.result for event in events[1:] if event.kind != "model"]
    assert texts == ["Look it up.", "Observation: lost", "One is lost."]
