"""The latency that `mastwatch proxy` adds to a model call, beside what LiteLLM's proxy adds in the same run.

Run `python -m benchmarks.proxy --litellm PATH`, where PATH is the `litellm` command of an environment that has
`litellm[proxy]`. It exits 1 if mastwatch adds more than a third of what LiteLLM adds. The guard is on and every step
is reported. LiteLLM has no callbacks or database, and only the master key that it insists on. Each request goes to
the three targets in turn, so that a change in the machine's load affects all alike.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import psutil
from aiohttp import web

from mastwatch.proxy.upstreams import PROVIDERS
from tests.support.programs import free_port

MAX_SHARE = 1 / 3
STREAMS, CHUNKS, CHUNK_SECONDS = 200, 50, 0.02
SHORT_CONVERSATION_STEPS = 4
LITELLM_DOWNLOADS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
"""What LiteLLM would fetch when it starts, unless it is told to use its own copy."""
USAGE = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object", "properties": {}}}}]
KEY = f"sk-{uuid.uuid4().hex}{uuid.uuid4().hex}"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}

_random = random.Random(1)
_WORDS = ["".join(_random.choices("abcdefghijklmnopqrstuvwxyz", k=_random.randint(2, 9))) for _ in range(20_000)]


def words(count: int) -> str:
    return " ".join(_random.choices(_WORDS, k=count))


def asks_for_a_call() -> dict[str, Any]:
    function = {"name": "read", "arguments": json.dumps({"path": words(3)})}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


async def model(request: web.Request) -> web.StreamResponse:
    """Responds immediately. It does not parse the request, so that its own time is the same for every target."""
    body, head = await request.read(), {"id": uuid.uuid4().hex, "created": 0, "model": "gpt-4o"}
    if b'"stream":' not in body:
        choice = {"index": 0, "message": asks_for_a_call(), "finish_reason": "tool_calls"}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": USAGE})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for left in reversed(range(CHUNKS)):
        choice = {"index": 0, "delta": {"content": f"{words(1)} "}, "finish_reason": None if left else "stop"}
        chunk = {**head, "object": "chat.completion.chunk", "choices": [choice]}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await asyncio.sleep(CHUNK_SECONDS)
    await response.write(b"data: [DONE]\n\n")
    return response


async def service(request: web.Request) -> web.Response:
    await request.read()
    return web.json_response({"stop": {}})


def serve_model(port: int) -> None:
    app = web.Application(client_max_size=2**24)
    app.add_routes([web.post("/v1/chat/completions", model), web.post("/{other:.*}", service)])
    web.run_app(app, host="127.0.0.1", port=port, backlog=1024, print=None, access_log=None)


class Target(NamedTuple):
    name: str
    url: str
    process: psutil.Process

    def cpu(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in (self.process, *self.process.children(recursive=True)))


@contextmanager
def started(name: str, command: list[str], environment: dict[str, str]) -> Iterator[Target]:
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=environment, cwd=environment["HOME"], stdout=subprocess.DEVNULL) as process:
        try:
            yield Target(name, f"http://127.0.0.1:{port}", psutil.Process(process.pid))
        finally:
            process.terminate()


@contextmanager
def targets(litellm: str) -> Iterator[list[Target]]:
    with ExitStack() as stack:
        home, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        url = f"http://127.0.0.1:{port}"
        upstream = multiprocessing.Process(target=serve_model, args=(port,))
        upstream.start()
        stack.callback(upstream.terminate)
        # The scripted model is also the proxies' HTTPS proxy. It opens no tunnel, so nothing can leave the machine.
        environment = {
            "HOME": str(home),
            "PATH": os.defpath,
            "HTTPS_PROXY": url,
            "NO_PROXY": "127.0.0.1",
            "DO_NOT_TRACK": "1",
        }
        flags = ["--guard", "nudge", "--endpoint", url, *(f"--upstream={name}={url}/v1" for name in PROVIDERS)]
        ours = started("mastwatch", [sys.executable, "-m", "mastwatch", "proxy", *flags], environment)
        route = {"model": "openai/gpt-4o", "api_base": f"{url}/v1", "api_key": "made-up"}
        (home / "litellm.yaml").write_text(
            json.dumps({"model_list": [{"model_name": "gpt-4o", "litellm_params": route}]})
        )
        offline = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_DOWNLOADS}
        settings = offline | {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION", "LITELLM_MASTER_KEY": KEY}
        theirs = started(
            "LiteLLM", [litellm, "--config", "litellm.yaml", "--telemetry", "False"], environment | settings
        )
        yield [Target("direct", url, psutil.Process(upstream.pid)), *map(stack.enter_context, (ours, theirs))]


def answered(message: dict[str, Any]) -> list[dict[str, Any]]:
    call = message["tool_calls"][0]
    asked = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{key: call[key] for key in ("id", "type", "function")}],
    }
    return [asked, {"role": "tool", "tool_call_id": call["id"], "content": words(60)}]


def history(size: int) -> list[dict[str, Any]]:
    messages = [{"role": "user", "content": words(30)}]
    step_size = len(json.dumps(answered(asks_for_a_call())))
    for _ in range(size // step_size):
        messages += answered(asks_for_a_call())
    return messages


async def call(session: aiohttp.ClientSession, target: Target, messages: list[Any]) -> float:
    """Take one step of a conversation, and return the seconds that the request took."""
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": TOOLS}).encode()
    began = time.perf_counter()
    async with session.post(f"{target.url}/v1/chat/completions", data=body) as response:
        reply = await response.read()
    seconds = time.perf_counter() - began
    messages += answered(json.loads(reply)["choices"][0]["message"])
    return seconds


async def stream(session: aiohttp.ClientSession, target: Target) -> tuple[float, float]:
    """Return the seconds to the first event and to the last."""
    body = json.dumps({"model": "gpt-4o", "messages": history(2_000), "stream": True}).encode()
    began = time.perf_counter()
    async with session.post(f"{target.url}/v1/chat/completions", data=body) as response:
        await response.content.readline()
        first = time.perf_counter() - began
        assert (await response.read()).endswith(b"[DONE]\n\n")
    return first, time.perf_counter() - began


async def wait_until_up(session: aiohttp.ClientSession, target: Target) -> None:
    for _ in range(600):
        with suppress(aiohttp.ClientConnectionError):
            await call(session, target, history(0))
            await stream(session, target)
            return
        await asyncio.sleep(0.2)
    sys.exit(f"{target.name} did not start")


def report(case: str, seconds: dict[str, list[float]], cpu: dict[str, float] | None = None) -> float:
    """Print one row, and return mastwatch's added latency as a share of LiteLLM's."""
    direct, ours, theirs = (statistics.median(each) * 1000 for each in seconds.values())
    share, requests = (ours - direct) / (theirs - direct), len(seconds["direct"])
    used = ", ".join(f"{cpu[name] / requests * 1000:.1f}" for name in ("mastwatch", "LiteLLM")) if cpu else ""
    print(f"{case:<28}{direct:>10.1f}{ours - direct:>12.1f}{theirs - direct:>12.1f}{share:>8.2f}  {used}")
    return share


async def measure(all_targets: list[Target], requests: int) -> list[float]:
    connector, shares = aiohttp.TCPConnector(limit=0, keepalive_timeout=2), []
    async with aiohttp.ClientSession(connector=connector, headers=HEADERS, raise_for_status=True) as session:
        for target in all_targets:
            await wait_until_up(session, target)
        print(f"{'Median ms':<28}{'direct':>10}{'+mastwatch':>12}{'+LiteLLM':>12}{'share':>8}  CPU ms a request")
        # A short conversation grows quickly, so it starts below 2 KB, passes it, and is begun again.
        for case, size, steps in (("2 KB history", 1_300, SHORT_CONVERSATION_STEPS), ("500 KB history", 480_000, 60)):
            seconds, before = defaultdict(list), {target.name: target.cpu() for target in all_targets}
            for step in range(requests):
                if step % steps == 0:
                    histories = {target.name: history(size) for target in all_targets}
                for target in all_targets:
                    seconds[target.name].append(await call(session, target, histories[target.name]))
            shares.append(report(case, seconds, {each.name: each.cpu() - before[each.name] for each in all_targets}))

        firsts, wholes, cpu = defaultdict(list), defaultdict(list), defaultdict(float)
        for target in all_targets * 3:
            used = target.cpu()
            for first, whole in await asyncio.gather(*(stream(session, target) for _ in range(STREAMS))):
                firsts[target.name].append(first)
                wholes[target.name].append(whole)
            cpu[target.name] += target.cpu() - used
        shares += [report(f"{STREAMS} streams, first event", firsts), report(f"{STREAMS} streams, whole", wholes, cpu)]

        async with session.get(f"{all_targets[1].url}/mastwatch/status") as response:
            status = await response.json()
        # A proxy that skipped its work would be quick for the wrong reason.
        assert status["model_calls"] == status["requests"] > status["runs"], status
        assert status["tool_calls"] >= 2 * requests, status
        assert (status["events"]["faults"], status["events"]["dropped"]) == ([], {}), status
        memory = ", ".join(f"{each.name} {each.process.memory_info().rss / 1e6:.0f} MB" for each in all_targets[1:])
        print(f"Memory at the end: {memory}")
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm", required=True, type=os.path.abspath, help="the path of the `litellm` command")
    parser.add_argument("--requests", type=int, default=240, help="for each size of history and each target")
    options = parser.parse_args()
    with targets(options.litellm) as all_targets:
        shares = asyncio.run(measure(all_targets, options.requests))
    sys.exit(max(shares) > MAX_SHARE)


if __name__ == "__main__":
    main()
