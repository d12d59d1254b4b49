import json
import os
import random
import subprocess
import sys
import textwrap
from collections import Counter

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import mastwatch
from mastwatch import conventions
from mastwatch.hooks._recording.recorder import Recorder
from mastwatch.hooks._sending import sender
from tests.support.programs import eventually, free_port
from tests.support.service import serve
from tests.support.sink import running_sink
from tests.support.tenants import ADMIN, bearer


def work(steps=3, text="Hello"):
    with mastwatch.run("r") as run:
        for _ in range(steps):
            run.message("planner", text)


def python(code, *arguments, **env):
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env}, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def spans(sink):
    requests = map(ExportTraceServiceRequest.FromString, sink.bodies)
    return [span for request in requests for span in request.resource_spans[0].scope_spans[0].spans]


def attribute(span, key):
    return next((pair.value for pair in span.attributes if pair.key == key), None)


def test_events_leave_while_the_run_goes_on_with_no_flush(sink):
    with mastwatch.run("r") as run:
        for count in (2, 3):
            run.message("planner", "Hello")
            eventually(lambda count=count: len(sink.received()) == count)


def test_a_run_is_one_trace_under_its_root_span(sink):
    work()
    assert mastwatch.flush(30)
    *children, root = spans(sink)
    assert {(span.trace_id, span.parent_span_id) for span in children} == {(root.trace_id, root.span_id)}
    assert (root.parent_span_id, len({span.span_id for span in children})) == (b"", 4)


def test_a_hung_service_holds_up_nothing_and_the_overflow_is_counted(sink, caplog, monkeypatch):
    monkeypatch.setattr(sender, "MAX_QUEUED_EVENTS", 100)
    sink.answering.clear()
    work(1)
    eventually(lambda: sink.headers)
    work(2000)
    assert not sink.attempts
    assert not mastwatch.flush(0.01)
    sink.answering.set()
    eventually(lambda: mastwatch.stats()["queued"] == 0)
    stats = mastwatch.stats()
    assert stats["sent"] == len(sink.received()) <= 103
    assert stats["dropped"] == {"queue_full": 2005 - stats["sent"]}
    assert caplog.text.count("dropping events") == 1
    told = [attribute(span, conventions.DROPPED) for span in spans(sink)]
    assert sum(value.int_value for value in told if value) == 2005 - stats["sent"]


def test_the_queue_is_bounded_in_size_too(sink, monkeypatch):
    monkeypatch.setattr(sender, "MAX_QUEUED_CHARS", 10_000)
    sink.answering.clear()
    work(1)
    eventually(lambda: sink.headers)
    work(100, "x" * 1000)
    assert mastwatch.stats()["queued"] <= 14


def test_huge_results_do_not_crowd_out_what_follows_and_stay_distinct(sink):
    sink.answering.clear()
    with mastwatch.run("r") as run:
        for number in range(20):
            run.tool("clerk", "download", {}, f"{'a ' * 500_000}{number:02}{' z' * 500_000}")
        run.message("clerk", "Done.")
    sink.answering.set()
    assert len({event.result for event in sink.events("tool")}) == 20
    assert len(sink.events("message")) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_service_gets_the_same_bytes_again(sink, status):
    sink.status = status
    work()
    eventually(lambda: len(sink.attempts) >= 2)
    sink.status = 200
    assert len(sink.events()) == 5
    assert sink.attempts[0] == sink.attempts[1] == sink.bodies[0]


@pytest.mark.parametrize("status", [400, 401, 500])
def test_refused_events_are_dropped_and_later_ones_still_go(sink, status, caplog):
    sink.status = status
    for _ in range(2):
        work()
        assert not mastwatch.flush(30)
    assert mastwatch.stats()["dropped"] == {"refused": 10}
    assert [str(status) in record.message for record in caplog.records] == [True]
    sink.status = 200
    work()
    assert len(sink.events()) == 5


def test_events_outlast_a_restart_of_the_service():
    port = free_port()
    mastwatch.watch(f"http://127.0.0.1:{port}")
    work()
    assert not mastwatch.flush(0.3)
    with running_sink(port) as sink:
        assert len(sink.events()) == 5


def test_retrying_has_an_end(monkeypatch):
    monkeypatch.setattr(sender, "RETRY_SECONDS", 0.2)
    mastwatch.watch(f"http://127.0.0.1:{free_port()}")
    work()
    eventually(lambda: mastwatch.stats()["dropped"] == {"unreachable": 5})


SHORT_LIVED = """
    import sys, mastwatch
    mastwatch.watch(sys.argv[1])
    with mastwatch.run("r") as run:
        run.message("planner", "Hello")
"""
# The real bound is for people. A loaded test machine needs longer.
PATIENT = "\n    from mastwatch.hooks._sending import sender; sender.EXIT_STALL_SECONDS = sender.EXIT_SECONDS = 60"


def test_a_process_sends_its_last_events_as_it_exits(sink):
    assert python(PATIENT + SHORT_LIVED, sink.url).stderr == ""
    assert len(sink.received()) == 3


@pytest.mark.parametrize("trouble", ["down", "hung", "busy"])
def test_a_process_exits_and_says_once_what_it_lost(sink, trouble):
    sink.status = 503
    if trouble == "hung":
        sink.answering.clear()
    done = python(SHORT_LIVED, f"http://127.0.0.1:{free_port()}" if trouble == "down" else sink.url)
    (line,) = done.stderr.splitlines()
    assert "the process is exiting" in line


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_report_and_nothing_is_sent_twice(sink):
    code = """
    import multiprocessing, os, sys, mastwatch
    mastwatch.watch(sys.argv[1])
    with mastwatch.run("r") as run:
        run.message("parent", "sent before the fork")
        mastwatch.flush(30)
        run.message("parent", "queued at the fork")
        worker = multiprocessing.get_context("fork").Process(target=run.message, args=("worker", "no flush"))
        worker.start()
        worker.join()
        if os.fork() == 0:
            run.message("child", "leaves the block too")
            sys.exit()
        os.wait()
    """
    python(PATIENT + code, sink.url)
    events = sink.received()
    assert sorted(e.agent or e.kind for e in events) == ["child", "parent", "parent", "run_end", "run_start", "worker"]
    assert len({event.id for event in events}) == 6


POOL = """
import multiprocessing, sys, mastwatch
from mastwatch.hooks._sending import sender
sender.EXIT_STALL_SECONDS = float(sys.argv[3])
mastwatch.watch(sys.argv[1])

@mastwatch.tool
def look(number):
    return number

def job(number):
    with mastwatch.run("job"):
        look(number)

if __name__ == "__main__":
    with mastwatch.run("parent"), multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        pool.map(job, range(3))
        pool.map(look, range(3))
"""


def run_pool(folder, *arguments):
    (folder / "pool.py").write_text(POOL)
    return subprocess.run([sys.executable, folder / "pool.py", *arguments], capture_output=True, text=True, check=True)


@pytest.mark.parametrize(("method", "inherited"), [("fork", 3), ("spawn", 0)])
def test_the_workers_of_a_pool_report_before_it_is_terminated(sink, tmp_path, method, inherited):
    run_pool(tmp_path, sink.url, method, "60")
    seen = Counter((event.run, event.kind) for event in sink.received())
    assert (seen["job", "run_end"], seen["job", "tool"], seen["parent", "tool"]) == (3, 3, inherited)


def test_a_pool_finishes_without_a_service_and_says_what_it_may_lose(tmp_path):
    assert "pool is terminated" in run_pool(tmp_path, f"http://127.0.0.1:{free_port()}", "fork", "0.1").stderr


def test_the_hosts_otel_variables_do_not_leak_in(sink):
    with running_sink() as vendor:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": vendor.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-vendor-key=theirs",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": "/no/such/file",
            "OTEL_RESOURCE_ATTRIBUTES": "team=theirs",
            "OTEL_SERVICE_NAME": "shop",
            "OTEL_TRACES_SAMPLER": "always_off",
            "OTEL_SDK_DISABLED": "true",
            "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "1",
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "1",
            "HTTP_PROXY": vendor.url,
        }
        python(PATIENT + SHORT_LIVED, "", MASTWATCH_ENDPOINT=sink.url, MASTWATCH_INGEST_TOKEN="ours", **env)
        assert not vendor.headers
    assert [event.text for event in sink.received()] == [None, "Hello", None]
    assert {(h["authorization"], h["x-vendor-key"]) for h in sink.headers} == {("Bearer ours", None)}
    assert b"theirs" not in b"".join(sink.bodies)
    # The service's name is the one setting that a hook takes from these variables.
    assert {event.service for event in sink.received()} == {"shop"}


def test_the_hosts_otel_endpoint_and_headers_are_used_on_request(sink, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{sink.url}/v1/traces")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=support")
    mastwatch.watch(use_otel_env=True)
    work()
    assert len(sink.events()) == 5
    assert sink.headers[0]["x-team"] == "support"


def test_the_hosts_tracing_is_left_alone(sink):
    from opentelemetry import trace

    theirs, provider, global_provider = InMemorySpanExporter(), TracerProvider(), trace.get_tracer_provider()
    provider.add_span_processor(SimpleSpanProcessor(theirs))
    sink.watch()
    with provider.get_tracer("host").start_as_current_span("request") as request, mastwatch.run("r"):
        assert trace.get_current_span() is request
    assert mastwatch.flush(30)
    assert trace.get_tracer_provider() is global_provider
    assert [span.name for span in theirs.get_finished_spans()] == ["request"]
    host_trace = f"{request.get_span_context().trace_id:032x}"
    assert {attribute(span, conventions.HOST_TRACE).string_value for span in spans(sink)} == {host_trace}
    assert {event.trace_id for event in sink.events()} == {host_trace}
    assert host_trace not in {span.trace_id.hex() for span in spans(sink)}


def test_sending_writes_nothing_to_the_hosts_log(sink, caplog):
    caplog.set_level("INFO")
    work()
    assert len(sink.events()) == 5
    assert caplog.records == []


def test_the_hosts_random_state_is_neither_used_nor_changed(sink):
    state = random.getstate()
    for _ in range(2):
        with mastwatch.run("r") as run, run.model("planner"):
            pass
    assert len(sink.runs()) == 2
    assert random.getstate() == state


def test_importing_loads_nothing_heavy():
    loaded = json.loads(python("import json, sys, mastwatch; print(json.dumps(list(sys.modules)))").stdout)
    packages = {name.partition(".")[0] for name in loaded if name[0] != "_"} - set(sys.stdlib_module_names)
    assert packages - {"sitecustomize", "typing_extensions"} == {"mastwatch", "msgspec", "xxhash"}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"endpoint": "localhost:4318"}, "endpoint"),
        ({"endpoint": "http://127.0.0.1:1", "token": "a\nb"}, "token"),
        ({"redact": ["("]}, "redact"),
        ({"guard": "stop"}, "guard"),
        ({"nudge": "Stop it."}, "needs guard"),
        ({"guard": "nudge", "nudge": "{tol}"}, "only fields"),
        ({"guard": True, "detection": {"no_such": 1}}, "no_such"),
        ({"frameworks": ["langraph"]}, "langraph"),
    ],
)
def test_a_bad_argument_is_named(options, named):
    with pytest.raises(ValueError, match=named):
        mastwatch.watch(**options)


def test_a_bad_variable_does_not_take_the_host_down(monkeypatch, caplog):
    monkeypatch.setenv("MASTWATCH_ENDPOINT", "not a url")
    mastwatch.watch()
    work()
    assert "will send nothing" in caplog.text


def test_one_variable_switches_everything_off(sink, monkeypatch):
    monkeypatch.setenv("MASTWATCH_DISABLED", "1")
    sink.watch(guard=True)
    work(100)
    assert sink.events() == []


def test_events_that_a_scoped_token_may_not_send_count_as_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "BATCH_WAIT_SECONDS", 30)
    with serve(tmp_path, env={"MASTWATCH_API_TOKEN": ADMIN}, headers=bearer(ADMIN)) as service:
        wanted = {"name": "red", "role": "ingest", "services": ["red-*"]}
        mastwatch.watch(service.url, token=service.http.post("/api/v1/tokens", json=wanted).json()["token"])
        for name in ("red-shop", "blue-shop", "red-billing"):
            Recorder("r", service=name).end()
        assert not mastwatch.flush(30)
    assert (mastwatch.stats()["sent"], mastwatch.stats()["dropped"]) == (2, {"refused": 1})
