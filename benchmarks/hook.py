"""What the hook costs its host, as ratios to a bare OpenTelemetry SDK span, and whether it leaks.

Run `python -m benchmarks.hook`. It exits 1 if the calling thread pays over twice a bare span, or if memory grows.
Times are CPU times. The receiver is another process, so its work is not counted.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import json
import multiprocessing
import operator
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from typing import NamedTuple

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import mastwatch

MAX_RATIO = 2.0
# Caches and the allocator's own lists settle at a few hundred blocks. A leak of one object a run would be 100,000.
MAX_BLOCKS_PER_RUN = 0.02
STEPS_PER_RUN = 50
RUNS_PER_FLUSH = 1_000

NAMED = {"gen_ai.operation.name": "execute_tool", "gen_ai.agent.name": "clerk", "gen_ai.tool.name": "search"}

Step = tuple[dict[str, str], str]


class Cost(NamedTuple):
    calling: float
    whole: float


class _Accept(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def _receive(parent: Connection) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Accept) as server:
        parent.send(server.server_port)
        server.serve_forever()


@contextmanager
def receiver() -> Iterator[str]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_receive, args=(theirs,), daemon=True)
    process.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}"
    finally:
        process.terminate()


def make_steps(count: int) -> list[Step]:
    """Tool calls with 1 KB of text each, all different."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 9))) for _ in range(5_000)]

    def text(size: int) -> str:
        return " ".join(chance.choices(words, k=size // 4))[:size]

    return [({"query": text(200)}, text(824)) for _ in range(count)]


def measure(work: Callable[[], None], flush: Callable[[], bool], calls: int) -> Cost:
    gc.collect()
    thread, process = time.thread_time(), time.process_time()
    work()
    calling = time.thread_time() - thread
    if not flush():
        sys.exit("spans were lost, so the measured cost would be too low")
    return Cost(calling / calls, (time.process_time() - process) / calls)


def sdk_span(steps: list[Step], url: str | None) -> Cost:
    """A span with a tool call's attributes. Given no `url`, it is bare: no processor sees it."""
    provider = TracerProvider(shutdown_on_exit=False)
    if url:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"), len(steps) + 512))
    tracer = provider.get_tracer("benchmark")
    # The attributes are built in advance, so that the baseline measures only the span.
    attributes = [
        {**NAMED, "gen_ai.tool.call.arguments": json.dumps(args), "gen_ai.tool.call.result": result}
        for args, result in steps
    ]

    def work() -> None:
        for of_call in attributes:
            tracer.start_span("execute_tool search", attributes=of_call).end()

    try:
        return measure(work, provider.force_flush, len(steps))
    finally:
        provider.shutdown()


def reported(run: mastwatch.Run, args: dict[str, str], result: str) -> None:
    run.tool("clerk", "search", args, result)


_results: list[str] = [""]


@mastwatch.tool(agent="clerk")
def search(query: str) -> str:
    return _results[0]


def decorated(run: mastwatch.Run, args: dict[str, str], result: str) -> None:
    _results[0] = result
    search(**args)


def hooked(steps: list[Step], url: str, call: Callable[..., None], **options: bool) -> Cost:
    mastwatch.watch(url, frameworks=[], **options)

    def work() -> None:
        for first in range(0, len(steps), STEPS_PER_RUN):
            with mastwatch.run("benchmark") as run:
                for args, result in steps[first : first + STEPS_PER_RUN]:
                    call(run, args, result)

    return measure(work, lambda: mastwatch.flush(120), len(steps))


def compare(url: str, calls: int, rounds: int) -> bool:
    steps = make_steps(calls)
    cases: dict[str, Callable[[], Cost]] = {
        "bare SDK span": lambda: sdk_span(steps, None),
        "SDK span, batched and exported": lambda: sdk_span(steps, url),
        "run.tool()": lambda: hooked(steps, url, reported),
        "@mastwatch.tool (two spans)": lambda: hooked(steps, url, decorated),
        "run.tool(), fingerprint only": lambda: hooked(steps, url, reported, fingerprint_only=True),
        "run.tool(), guard on": lambda: hooked(steps, url, reported, guard=True),
    }
    # The cases take turns, so that a busy moment on the machine slows them alike. The first round warms up.
    measured = [{name: case() for name, case in cases.items()} for _ in range(rounds + 1)][1:]
    medians = {name: Cost(*map(statistics.median, zip(*(r[name] for r in measured), strict=True))) for name in cases}
    bare = medians["bare SDK span"].calling
    print(f"{'One tool call with 1 KB of text':34}{'calling thread':>20}{'all threads':>20}")
    for name, cost in medians.items():
        print(f"{name:34}" + "".join(f"{part / bare:>10.2f}x{part * 1e6:>6.0f} us" for part in cost))
    return all(cost.calling <= MAX_RATIO * bare for name, cost in medians.items() if "SDK" not in name)


def compare_in_langchain(url: str, calls: int) -> bool:
    """Between a framework's own steps the caches are cold and any span costs more, so the baseline runs there too."""
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.tools import StructuredTool

    from mastwatch.hooks.langgraph import _Handler

    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("benchmark")

    class BareSpan(BaseCallbackHandler):
        def on_tool_start(self, serialized: object, arguments: str, **_: object) -> None:
            attributes = {**NAMED, "gen_ai.tool.call.arguments": arguments}
            self.span = tracer.start_span("execute_tool search", attributes=attributes)

        def on_tool_end(self, result: str, **_: object) -> None:
            self.span.set_attribute("gen_ai.tool.call.result", result)
            self.span.end()

    tool = StructuredTool.from_function(lambda query: _results[0], name="search", description="Search.")
    handlers = [[], [BareSpan()], [_Handler()]]
    seconds: list[list[float]] = [[], [], []]
    steps = make_steps(calls)
    mastwatch.watch(url, frameworks=[])
    for first in range(0, calls, STEPS_PER_RUN):
        block = steps[first : first + STEPS_PER_RUN]
        for callbacks, spent in zip(handlers, seconds, strict=True):
            with mastwatch.run("benchmark"):
                started = time.thread_time()
                for args, result in block:
                    _results[0] = result
                    tool.invoke(args, {"callbacks": callbacks})
                spent.append((time.thread_time() - started) / len(block))
    mastwatch.flush(120)
    bare, ours = (statistics.median(map(operator.sub, spent, seconds[0])) for spent in seconds[1:])
    print(f"Added to a LangChain tool call: {ours * 1e6:.0f} us, {ours / bare:.2f}x what a bare span adds")
    return ours <= MAX_RATIO * bare


def blocks_after(runs: int) -> int:
    for number in range(1, runs + 1):
        with mastwatch.run(f"ticket-{number}", task="Find the order.") as run:
            with run.model("clerk", "scripted") as call:
                call.text = f"Looking for order {number}."
            search(f"order {number}")
        if (number % RUNS_PER_FLUSH == 0 or number == runs) and not mastwatch.flush(120):
            sys.exit("spans were lost, so the measured cost would be too low")
    gc.collect()
    return sys.getallocatedblocks()


def leak(url: str, runs: int) -> bool:
    mastwatch.watch(url, frameworks=[])
    before = blocks_after(2 * RUNS_PER_FLUSH)
    grown = blocks_after(runs) - before
    print(f"Memory blocks after {runs:,} more runs: {grown:+,} on {before:,}")
    return grown <= max(MAX_BLOCKS_PER_RUN * runs, 500)


def main() -> None:
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=4_000, help="tool calls in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=100_000, help="runs in the leak check")
    args = parser.parse_args()
    with receiver() as url:
        held = [compare(url, args.calls, args.rounds), leak(url, args.runs)]
        if importlib.util.find_spec("langchain_core"):
            held.append(compare_in_langchain(url, args.calls))
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
