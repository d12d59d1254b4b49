"""Real agent programs, unchanged, under `mastwatch run`. `.ci/run` installs them."""

import importlib.util
import itertools
import json
import shutil
import sys
from pathlib import Path

import pytest

from examples import scripted_model
from examples.scripted_model import Reply
from tests.support.agents import KEY, NUDGE, ReactingModel, run_watched, stuck_on
from tests.support.frameworks import require_framework
from tests.support.programs import ROOT, missing, require_program
from tests.support.sink import running_sink

TASK = "Fix the build."
NPM_PACKAGES = ROOT / ".tools/agents/lib/node_modules"


def claude_code(model, home, *flags, **options):
    require_framework("claude_agent_sdk")
    program = Path(importlib.util.find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude"
    quiet = dict.fromkeys(["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"], "1")
    command = [program, "-p", TASK, "--allowedTools", "Bash(cat:*)"]
    return run_watched(model, home, command, *flags, ANTHROPIC_API_KEY=KEY, **quiet, **options)


def from_npm(program):
    """Return the program, and the folder of the Node.js that it needs."""
    if not (path := ROOT / ".tools/agents/bin" / program).exists():
        missing(f"{program} is not installed in .tools/agents")
    return path, node().parent


def node():
    own = ROOT / ".tools/node/bin/node"
    return own if own.exists() else Path(require_program("node"))


def codex(model, home, *flags, settings="", arguments=(), **options):
    program, folder = from_npm("codex")
    quiet = [
        "check_for_update_on_startup",
        "analytics.enabled",
        "feedback.enabled",
        "features.plugins",
        "features.apps",
    ]
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text("".join(f"{name} = false\n" for name in quiet) + settings)
    command = [program, "exec", *arguments, "--skip-git-repo-check", TASK]
    return run_watched(model, home, command, *flags, folders=[folder], CODEX_API_KEY=KEY, **options)


def gemini_cli(model, home, *flags, **options):
    program, folder = from_npm("gemini")
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        # Its own check for identical calls would end the loop first.
        "model": {"disableLoopDetection": True},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    command = [program, "--model", "gemini-2.5-pro", "--allowed-tools", "run_shell_command(cat)", "--prompt", TASK]
    variables = {"GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true", "TMPDIR": str(home)}
    return run_watched(model, home, command, *flags, folders=[folder], **variables, **options)


def vercel_agent(model, home, *flags, **options):
    if not (NPM_PACKAGES / "ai").exists():
        missing("the Vercel AI SDK is not installed in .tools/agents")
    (home / "node_modules").symlink_to(NPM_PACKAGES)
    (home / "package.json").write_text('{"type": "module"}')
    agent = shutil.copy(ROOT / "examples/vercel_agent.ts", home)
    return run_watched(model, home, [node(), agent, TASK], *flags, OPENAI_API_KEY=KEY, **options)


SDK_AGENTS = {
    "openai": """
import openai
client, messages = openai.OpenAI(), [{"role": "user", "content": "Fix the build."}]
while True:
    with client.chat.completions.stream(model="gpt-4o", messages=messages) as stream:
        reply = stream.get_final_completion().choices[0].message
    messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "403: not allowed"}]
""",
    "anthropic": """
import anthropic
client, messages = anthropic.Anthropic(), [{"role": "user", "content": "Fix the build."}]
while True:
    reply = client.messages.create(model="claude-sonnet-4-5", max_tokens=99, messages=messages)
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "403: not allowed"}
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
""",
    "google.genai": """
from google import genai
client = genai.Client()
chat, message = client.chats.create(model="gemini-2.5-pro"), "Fix the build."
while True:
    call = chat.send_message(message).function_calls[0]
    message = genai.types.Part.from_function_response(name=call.name, response={"error": "403: not allowed"})
""",
}


def python_sdk(package):
    def start(model, home, *flags, **options):
        require_framework(package)
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY)
        return run_watched(model, home, [sys.executable, "-c", SDK_AGENTS[package]], *flags, **keys, **options)

    return start


ORDER = "get_order", {"order_id": "A-1009"}
PROGRAMS = {
    "claude-code": (claude_code, "Bash", {"command": "cat missing.txt"}),
    "codex": (codex, "exec_command", {"cmd": "cat missing.txt"}),
    "gemini-cli": (gemini_cli, "run_shell_command", {"command": "cat missing.txt"}),
    "vercel-ai-sdk": (vercel_agent, *ORDER),
    **{f"python-{package}": (python_sdk(package), *ORDER) for package in SDK_AGENTS},
}


def history(request):
    """A request's messages, without the cache markers that a client moves along."""

    def bare(value):
        if isinstance(value, dict):
            return {key: bare(item) for key, item in value.items() if key != "cache_control"}
        return list(map(bare, value)) if isinstance(value, list) else value

    return bare(request.get("messages") or request.get("input") or request["contents"])


def nudged_messages(request):
    return {at: message for at, message in enumerate(history(request)) if NUDGE in json.dumps(message)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_is_nudged_twice_and_then_stopped(name, tmp_path):
    start, tool, args = PROGRAMS[name]
    with ReactingModel(stuck_on(tool, **args)) as model, running_sink() as sink:
        done = start(model, tmp_path, "--guard", "nudge", endpoint=sink.url)
    nudged = list(map(nudged_messages, model.requests))
    assert len(nudged[-1]) == 2, done.stderr
    assert len(model.requests) <= 12
    for earlier, later in itertools.pairwise(nudged):
        assert earlier.items() <= later.items(), "a nudge moved or changed, which loses the prompt cache"
    assert done.returncode != 0
    assert "the guard stopped run" in done.stderr
    assert "kept trying" not in done.stderr
    assert f"1 run (1 stopped), {len(model.requests)} model calls, {len(model.requests)} tool calls" in done.stderr

    events = sink.received()
    assert len({event.execution for event in events}) == 1
    assert events[0].text.endswith(TASK)
    assert len({(event.tool, event.args, event.result) for event in events if event.kind == "tool"}) == 1
    assert (events[-1].kind, events[-1].stopped_by) == ("run_end", "guard")
    assert KEY.encode() not in b"".join(sink.bodies)


def test_claude_codes_sub_agent_is_told_from_its_parent(tmp_path):
    subtask = "Find out which file the build is missing."
    parent = iter([Reply(tool="Agent", args={"description": "Look", "prompt": subtask, "subagent_type": "Explore"})])
    child = iter([Reply(tool="Bash", args={"command": "cat missing.txt"})])

    def answer(request):
        return next(child if subtask in json.dumps(request["messages"][0]) else parent, Reply("Done."))

    with ReactingModel(answer) as model, running_sink() as sink:
        done = claude_code(model, tmp_path, endpoint=sink.url)
    assert done.returncode == 0, done.stderr
    events = sink.received()
    assert len({event.execution for event in events}) == 1
    assert [(event.agent, event.to) for event in events if event.kind == "handoff"] == [("claude", "Explore")]
    assert {(event.agent, event.tool) for event in events if event.kind == "tool"} == {
        ("claude", "Agent"),
        ("Explore", "Bash"),
    }


def test_codex_keeps_a_provider_of_its_own_and_its_own_flags(tmp_path):
    with ReactingModel(lambda _: Reply("Wrong.")) as default, ReactingModel(lambda _: Reply("Done.")) as own:
        provider = f'{{name = "Ours", base_url = "{own.url}/v1", wire_api = "responses"}}'
        settings = f'model_provider = "ours"\nmodel_providers.ours = {provider}\n'
        done = codex(default, tmp_path, settings=settings, arguments=["-c", "model=gpt-5"])
    assert (done.returncode, done.stdout.strip()) == (0, "Done."), done.stderr
    assert ([request["model"] for request in own.requests], default.requests) == (["gpt-5"], [])
    assert "1 run, 1 model call" in done.stderr


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_loop_is_followed_through_the_programs_own_compaction(name, tmp_path, monkeypatch):
    start, tool, args = PROGRAMS[name]
    compactions, steps = [], itertools.count(1)

    def answer(request):
        last = json.dumps(history(request)[-1])
        monkeypatch.setattr(scripted_model, "INPUT_TOKENS", 100)
        if "compaction_trigger" in last or "<summary>" in last:
            compactions.append(request)
            compacted = {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}
            return Reply(blocks=(compacted,)) if name == "codex" else Reply("<summary>It is missing.</summary>")
        if (step := next(steps)) == 3:
            # The program now takes its context for full.
            monkeypatch.setattr(scripted_model, "INPUT_TOKENS", 990_000)
        return Reply(tool=tool, args=args) if step < 20 else Reply("I give up.")

    with ReactingModel(answer) as model, running_sink() as sink:
        done = start(model, tmp_path, "--guard", "nudge", endpoint=sink.url)
    events = sink.received()
    assert (len(compactions), events[-1].stopped_by) == (1, "guard"), done.stderr
    assert len({event.execution for event in events}) == 1
    assert len([event for event in events if event.kind == "tool"]) == len(model.requests) - 1
    assert not [event for event in events if (event.kind, event.role) == ("message", "user")]
    assert (len(nudged_messages(compactions[0])), len(nudged_messages(model.requests[-1]))) == (0, 2)
