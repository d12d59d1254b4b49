"""One story as each tool records it. The records follow the tools' own source or reference."""

import json
from datetime import UTC, datetime

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from mastwatch.ingest.files import read_events
from tests.ingest.files.support import with_each_value_replaced
from tests.support.otlp import analyse, by_run, of_kind

PROMPT, TASK, ANSWER = "Act in one ```bash block.", "Why does the import fail?", "A module is missing."
HEALTHY = [
    ("ls src", "api.py billing.py"),
    ("cat src/api.py", "import ledger\nfrom billing import charge"),
    ("pip show ledger", "Package not found: ledger"),
]
STUCK = [("python src/api.py", "ModuleNotFoundError: ledger")] * 12
START = 1790605450
OPENAI_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 60}}


def iso(second):
    return datetime.fromtimestamp(START + second, UTC).isoformat()


def openai_call(number, command):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": f"call_{number}", "function": function}]}


def openai_turns(steps):
    """Yield each step's number, the history before it, and its reply."""
    history = [{"role": "system", "content": PROMPT}, {"role": "user", "content": TASK}]
    for number, (command, output) in enumerate(steps):
        yield number, history, openai_call(number, command)
        result = {"role": "tool", "tool_call_id": f"call_{number}", "content": output}
        history = [*history, openai_call(number, command), result]
    yield len(steps), history, {"role": "assistant", "content": ANSWER}


def mini_swe_agent_1(steps):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": TASK}]
    for number, (command, output) in enumerate(steps):
        extra = {"response": {"created": START + number, "model": "m", "usage": OPENAI_USAGE}}
        messages.append({"role": "assistant", "content": f"```bash\n{command}\n```", "extra": extra})
        messages.append({"role": "user", "content": f"<returncode>0</returncode>\n<output>\n{output}</output>"})
    return [{"info": {"exit_status": "Submitted"}, "messages": messages, "trajectory_format": "mini-swe-agent-1"}]


def mini_swe_agent_2(steps):
    *_, (_, history, _) = openai_turns(steps)
    extra = {"response": {"usage": OPENAI_USAGE}, "timestamp": START}
    messages = [message | {"extra": extra} if message["role"] == "assistant" else message for message in history]
    messages.append({"role": "exit", "content": "", "extra": {"exit_status": "Submitted"}})
    return [{"info": {"exit_status": "Submitted"}, "messages": messages, "trajectory_format": "mini-swe-agent-1.1"}]


def swe_agent(steps):
    history = [
        {"role": "system", "content": PROMPT},
        {"role": "user", "content": "An example.", "is_demo": True},
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": "", "action": steps[0][0]},
        {"role": "user", "content": steps[0][1]},
    ]
    trajectory = [{"action": command, "observation": output, "thought": ""} for command, output in steps]
    info = {"exit_status": "submitted", "model_stats": {"tokens_sent": 100 * len(steps), "instance_cost": 0.25}}
    return [{"environment": "main", "trajectory": trajectory, "history": history, "info": info}]


def claude_code(steps):
    def line(kind, second, name, message, **rest):
        return {
            "type": kind,
            "sessionId": "s1",
            "uuid": f"{name}{second}",
            "timestamp": iso(second),
            "message": message,
            **rest,
        }

    yield {"type": "summary", "summary": "Imports", "leafUuid": "u0"}
    yield {"type": "file-history-snapshot", "messageId": "u0", "snapshot": {}}
    yield line("user", 0, "meta", {"role": "user", "content": "Caveat: local commands"}, isMeta=True)
    yield line("user", 0, "task", {"role": "user", "content": TASK})
    for number, (command, output) in enumerate(steps, 1):
        usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {"command": command}}
        for block, written in (({"type": "thinking", "thinking": "Hm."}, 1), (call, 20)):
            reply = {"id": f"msg_{number}", "role": "assistant", "content": [block]}
            yield line("assistant", 2 * number, block["type"], reply | {"usage": usage | {"output_tokens": written}})
        yield {"type": "progress", "sessionId": "s1", "data": {}}
        result = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": output}
        yield line("user", 2 * number + 1, "result", {"role": "user", "content": [result]})


def codex(steps):
    def line(kind, second=0, **payload):
        return {"timestamp": iso(second), "type": kind, "payload": payload}

    yield line("session_meta", id="s1", base_instructions={"text": PROMPT})
    for text in ("<environment_context>\n<cwd>/app</cwd>", TASK):
        yield line("response_item", type="message", role="user", content=[{"type": "input_text", "text": text}])
    yield line("event_msg", type="user_message", message=TASK)
    yield line("turn_context", model="m")
    for number, (command, output) in enumerate(steps, 1):
        call = {"call_id": f"call_{number}", "name": "exec_command", "arguments": json.dumps({"cmd": command})}
        yield line("response_item", number, type="reasoning", summary=[], encrypted_content="gAAA")
        yield line("response_item", number, type="function_call", **call)
        last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 20, "total_tokens": 120}
        info = {"total_token_usage": {"total_tokens": 120 * number}, "last_token_usage": last}
        yield from [line("event_msg", number, type="token_count", info=info)] * 2
        text = f"Chunk ID: {number:06x}\nWall time: 0.{number} seconds\nProcess exited with code 0\nOutput:\n{output}"
        yield line("response_item", number, type="function_call_output", call_id=f"call_{number}", output=text)


def openhands_0(steps):
    yield {"id": 0, "source": "agent", "action": "system", "args": {"content": PROMPT}}
    yield {"id": 1, "source": "user", "action": "message", "args": {"content": TASK}}
    yield {"id": 2, "source": "user", "action": "recall", "args": {"query": TASK}}
    yield {"id": 3, "source": "environment", "observation": "recall", "cause": 2, "content": "Added", "extras": {}}
    for number, (command, output) in enumerate(steps, 2):
        about = {"function_name": "execute_bash", "model_response": {"id": f"r{number}", "usage": OPENAI_USAGE}}
        both = {"source": "agent", "timestamp": iso(number)[:19], "tool_call_metadata": about}
        yield both | {"id": 2 * number, "action": "run", "args": {"command": command, "thought": ""}}
        yield both | {"id": 2 * number + 1, "observation": "run", "cause": 2 * number, "content": output, "extras": {}}


def openhands_1(steps):
    def event(kind, source, **fields):
        return {"kind": kind, "source": source, "timestamp": iso(0)[:19], **fields}

    yield event("SystemPromptEvent", "agent", system_prompt={"type": "text", "text": PROMPT}, tools=[])
    yield event("MessageEvent", "user", llm_message={"role": "user", "content": [{"type": "text", "text": TASK}]})
    for number, (command, output) in enumerate(steps):
        call = {"tool_name": "terminal", "tool_call_id": f"call_{number}"}
        action = {"kind": "TerminalAction", "command": command}
        yield event("ActionEvent", "agent", thought=[], action=action, llm_response_id=f"r{number}", **call)
        yield event("ConversationStateUpdateEvent", "environment", key="stats", value={})
        yield event(
            "ObservationEvent", "environment", observation={"content": [{"type": "text", "text": output}]}, **call
        )


def langfuse_rows(steps):
    for number, history, reply in openai_turns(steps):
        definition = {"role": "tool", "content": {"type": "function", "function": {"name": "bash"}}}
        both = {"traceId": "t1", "parentObservationId": None, "startTime": iso(2 * number), "level": "DEFAULT"}
        counts = {"input": 40, "input_cached_tokens": 60, "output": 20, "total": 120} if "tool_calls" in reply else {}
        content = {"input": [*history, definition], "output": reply, "usageDetails": counts}
        yield both | content | {"id": f"g{number}", "type": "GENERATION", "endTime": iso(2 * number + 0.5)}
        if number < len(steps):
            content = {"name": "bash", "input": {"command": steps[number][0]}, "output": steps[number][1]}
            times = {"startTime": iso(2 * number + 1), "endTime": iso(2 * number + 1.5)}
            yield both | content | times | {"id": f"o{number}", "type": "TOOL"}


def langfuse_download(steps):
    return [{"trace": {"id": "t1", "sessionId": "s1"}, "observations": list(langfuse_rows(steps))[::-1]}]


def langfuse_blob_storage(steps):
    for row in langfuse_rows(steps):
        if row["type"] == "GENERATION":
            times = {f"{end}_time": row[f"{end}Time"].replace("T", " ").partition("+")[0] for end in ("start", "end")}
            content = {side: json.dumps(row[side]) for side in ("input", "output")}
            ids = {"id": row["id"], "trace_id": "t1", "parent_observation_id": ""}
            yield ids | times | content | {"type": "GENERATION", "usage_details": row["usageDetails"]}


def langsmith_tree(steps):
    """The runs that the real LangChain hands to its tracer."""
    counts = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    asked = (
        [{"name": "bash", "args": {"command": command}, "id": f"call_{n}"}] for n, (command, _) in enumerate(steps)
    )
    model = GenericFakeChatModel(messages=(AIMessage("", tool_calls=calls, usage_metadata=counts) for calls in asked))
    bash = StructuredTool.from_function(lambda command: dict(steps)[command], name="bash", description="Runs it.")

    def agent(task):
        history = [SystemMessage(PROMPT), HumanMessage(task)]
        for _ in steps:
            history.append(model.invoke(history))
            history.append(bash.invoke(history[-1].tool_calls[0]))

    def exported(run):
        fields = ("id", "trace_id", "parent_run_id", "name", "run_type", "start_time", "end_time", "inputs", "outputs")
        return {field: getattr(run, field) for field in fields} | {"child_runs": list(map(exported, run.child_runs))}

    collector = RunCollectorCallbackHandler(_schema_format="original+chat")  # Keeps the messages apart.
    RunnableLambda(agent).invoke(TASK, {"callbacks": [collector]})
    text = json.dumps(
        exported(collector.traced_runs[0]), default=lambda value: getattr(value, "model_dump", value.__str__)()
    )
    return [json.loads(text)]


def langsmith_cli(steps):
    for number, history, reply in openai_turns(steps):
        run = {"run_id": f"r{number}", "trace_id": "t1", "parent_run_id": "t1", "run_type": "llm"}
        outputs = {"choices": [{"message": reply}], "usage": OPENAI_USAGE if "tool_calls" in reply else None}
        yield run | {
            "start_time": iso(number),
            "end_time": iso(number + 0.5),
            "inputs": {"messages": history},
            "outputs": outputs,
        }


def phoenix_rows(steps):
    def dotted(message):
        calls = [{f"tool_call.{key}": value for key, value in call.items()} for call in message.get("tool_calls", ())]
        return {f"message.{key}": value for key, value in (message | {"tool_calls": calls or None}).items()}

    for number, history, reply in openai_turns(steps):
        ids = {"context.trace_id": "ab" * 16, "context.span_id": f"{number + 1:016x}", "parent_id": "f" * 16}
        yield ids | {
            "span_kind": "LLM",
            "start_time": (START + number) * 1000,
            "end_time": (START + number) * 1000 + 500,
            "attributes.llm.input_messages": list(map(dotted, history)),
            "attributes.llm.output_messages": [dotted(reply)],
            "attributes.llm.token_count.prompt": 100.0 if "tool_calls" in reply else float("nan"),
            "attributes.tool.name": None,
        }


def phoenix_columns(steps):
    rows = list(phoenix_rows(steps))
    return [{column: {row["context.span_id"]: row[column] for row in rows} for column in rows[0]}]


def phoenix_api(steps):
    def span(row):
        attributes = {key.removeprefix("attributes."): value for key, value in row.items() if "attributes." in key}
        context = {"trace_id": row["context.trace_id"], "span_id": row["context.span_id"]}
        return {key: value for key, value in row.items() if "." not in key} | {
            "context": context,
            "attributes": attributes,
        }

    return [{"data": list(map(span, phoenix_rows(steps))), "next_cursor": None}]


WRITERS = [
    *(mini_swe_agent_1, mini_swe_agent_2, swe_agent, claude_code, codex, openhands_0, openhands_1),
    *(langfuse_rows, langfuse_download, langfuse_blob_storage, langsmith_tree, langsmith_cli),
    *(phoenix_rows, phoenix_columns, phoenix_api),
]
every_format = pytest.mark.parametrize("write", WRITERS)


@pytest.fixture
def read(tmp_path):
    def read(records, *, lines=True):
        records = list(records)
        text = "\n".join(map(json.dumps, records)) if lines else json.dumps(records, indent=2)
        (tmp_path / "log").write_text(text)
        return list(read_events([tmp_path], pytest.fail))

    return read


@every_format
@pytest.mark.parametrize("lines", [True, False], ids=["lines", "indented"])
def test_a_healthy_run_has_its_task_calls_and_tokens_once(read, write, lines):
    events = read(write(HEALTHY), lines=lines)
    [record], findings = analyse(events)
    assert [event.text for event in of_kind(events, "message") if event.role == "user"] == [TASK]
    assert [event.text for event in of_kind(events, "instructions")] == [PROMPT] * (write is not claude_code)
    for call, (command, output) in zip(of_kind(events, "tool"), HEALTHY, strict=True):
        assert (command in json.loads(call.args).values(), output in call.result, call.error) == (True, True, False)
    assert (record.input_tokens, findings) == (0 if write is openhands_1 else 300, [])


@every_format
def test_a_loop_pages_once_for_its_tool(read, write):
    events = read(write(STUCK))
    [page] = [finding for finding in analyse(events)[1] if finding.severity == "page"]
    assert page.tool == of_kind(events, "tool")[0].tool
    assert len({(event.args, event.result) for event in of_kind(events, "tool")}) == 1


@every_format
def test_a_value_of_any_other_type_in_any_place_is_no_crash(tmp_path, write):
    records = list(write(HEALTHY[:1]))
    damaged = [variant for record in records for variant in with_each_value_replaced(record)]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, records + damaged)))
    problems = []
    assert analyse(list(read_events([tmp_path], problems.append)))[0]
    assert problems


def test_claude_codes_reply_is_counted_with_its_last_usage_and_a_resumed_copy_is_not(read, tmp_path):
    (tmp_path / "resumed").write_text(
        "\n".join(json.dumps(line | {"sessionId": "s2"}) for line in claude_code(HEALTHY))
    )
    models = of_kind(read(claude_code(HEALTHY)), "model")
    assert [(event.run, event.output_tokens, event.cache_read_tokens) for event in models] == [("s1", 20, 60)] * 3


def test_claude_codes_subagent_is_a_run_of_the_same_conversation(read):
    side = [line | {"agentId": "a1", "uuid": f"a{n}"} for n, line in enumerate(claude_code(HEALTHY))]
    runs = by_run(read([*claude_code(HEALTHY), *side]))
    assert [(run[0].run, run[0].conversation) for run in runs] == [("s1", "s1"), ("s1/a1", "s1")]


@pytest.mark.parametrize(
    "output",
    [
        "Exit code: 2\nWall time: 1 seconds\nOutput:\nno",
        '{"output": "no", "metadata": {"exit_code": 2, "duration_seconds": 1}}',
    ],
)
def test_codex_marks_a_failed_command(read, output):
    *lines, last = codex(HEALTHY[:1])
    [call] = of_kind(read([*lines, last | {"payload": last["payload"] | {"output": output}}]), "tool")
    assert (call.error, call.result.endswith("no"), "seconds" in call.result) == (True, True, False)


def test_codexs_web_search_is_a_call_with_an_unknown_result(read):
    *lines, last = codex(HEALTHY[:1])
    search = last | {"payload": {"type": "web_search_call", "action": {"query": "ledger"}}}
    _, call = of_kind(read([*lines, last, search]), "tool")
    assert (call.tool, call.args, call.result) == ("web_search", '{"query":"ledger"}', None)


@pytest.mark.parametrize("write", [openhands_0, openhands_1])
def test_openhands_folder_with_a_file_for_each_event_is_one_run(tmp_path, write):
    for conversation in ("one", "two"):
        (tmp_path / conversation / "events").mkdir(parents=True)
        for number, event in enumerate(write(STUCK)):
            (tmp_path / conversation / "events" / f"event-{number}.json").write_text(json.dumps(event))
    runs, _ = analyse(list(read_events([tmp_path], pytest.fail)))
    assert [(run.name[-3:], run.tool_calls) for run in runs] == [("one", 12), ("two", 12)]


def test_openhands_evaluation_output_is_a_run_for_each_instance(read):
    events = read({"instance_id": name, "history": list(openhands_0(HEALTHY))} for name in ("a", "b"))
    assert [run[0].run for run in by_run(events)] == ["a", "b"]


def test_mini_swe_agents_own_complaints_are_not_a_person_and_its_limit_is_a_failure(read):
    [saved] = mini_swe_agent_1(HEALTHY[:1])
    saved["messages"] += [{"role": "assistant", "content": "Done?"}, {"role": "user", "content": "Give one action."}]
    *_, complaint, end = read([saved | {"info": {"exit_status": "LimitsExceeded"}}])
    assert (complaint.role, end.kind, end.error, end.result) == ("system", "run_end", True, "LimitsExceeded")
