import os
import ssl

import httpx
import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typer.testing import CliRunner

from mastwatch.cli import build_app
from mastwatch.cli._doctor import code, service
from mastwatch.hooks._frameworks import attaching
from mastwatch.ingest.otlp import BLIND_SPOTS
from tests.support import otlp
from tests.support.programs import eventually, free_port
from tests.support.service import serve
from tests.support.sink import running_sink

INSTALLED = {"langchain-core": "1.9.6", "pydantic-ai-slim": "2.82.0", "google-adk": "2.17.1", "anthropic": "2.25.0"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    for module in (code, attaching):
        monkeypatch.setattr(module, "installed_version", lambda framework: INSTALLED.get(framework.distribution))
    return folder


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("doctor")) as running:
        yield running.url


def doctor(endpoint, *arguments, **env):
    result = CliRunner().invoke(build_app("doctor"), ["doctor", "--endpoint", endpoint, *arguments], env=env)
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result.exit_code, result.output


def span(attributes, **fields):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    added = spans.add(trace_id=os.urandom(16), span_id=os.urandom(8), name="step", end_time_unix_nano=10**18, **fields)
    for key, value in attributes.items():
        added.attributes.add(key=key).value.string_value = value
    return request.SerializeToString()


def test_a_service_that_is_down_is_a_problem_and_its_urls_secret_is_not_shown():
    address = f"127.0.0.1:{free_port()}"
    status, output = doctor(f"http://ann:hunter2@{address}/hunter2")
    assert (status, f"Nothing answers at http://{address}" in output, "hunter2" in output) == (1, True, False)


def test_a_bad_url_is_named():
    status, output = doctor("localhost:4318")
    assert (status, "must be an http:// or https:// URL" in output) == (1, True)


def test_another_receiver_on_the_port_is_not_taken_for_the_service():
    with running_sink() as collector:
        collector.status = 404
        status, output = doctor(collector.url)
    assert (status, "not as mastwatch does" in output) == (1, True)


def test_a_new_service_is_no_problem_and_the_check_leaves_no_trace(empty):
    doctor(empty)
    status, output = doctor(empty)
    assert status == 0
    for said in ("accepts spans", "No run has arrived yet", "Alerts go nowhere"):
        assert said in output


def test_it_follows_a_service_from_useless_spans_to_half_blind_ones(tmp_path):
    with serve(tmp_path) as running:
        assert "not gRPC's" in doctor(f"http://127.0.0.1:{running.grpc_port}")[1]
        running.export(span({"http.request.method": "GET"}))
        status, output = doctor(running.url)
        assert (status, "none is about agents" in output) == (1, True)

        call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_order"}
        running.export(span(call, dropped_attributes_count=3, trace_state="ot=th:8"))
        eventually(lambda: running.runs() and running.metric("mastwatch_blind_spots_total", kind="content_missing"))
        status, output = doctor(running.url)
    assert (status, "Runs stored: 1" in output, "none is about agents" in output) == (0, True, False)
    for setting in ("CAPTURE_MESSAGE_CONTENT=SPAN_ONLY", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_TRACES_SAMPLER"):
        assert setting in output


def test_a_service_whose_records_nothing_understands_is_named_until_one_is_understood(tmp_path):
    def send(running, request):
        path = "/v1/logs" if request.DESCRIPTOR.name.startswith("ExportLogs") else "/v1/traces"
        headers = {"content-type": "application/x-protobuf"}
        httpx.post(running.url + path, content=request.SerializeToString(), headers=headers).raise_for_status()
        return httpx.get(f"{running.url}/api/v1/status").json()["not_understood"]

    with serve(tmp_path) as running:
        assert send(running, otlp.traces(otlp.tool_span(), otlp.span({"http.route": "/"}), service="shop")) == []
        send(running, otlp.logs(otlp.log("robot.tool_used"), service="robot"))
        unknown = otlp.span({"gen_ai.operation.name": "ponder"})
        listed = send(running, otlp.traces(unknown, service="robot", scope="robot.tracing"))
        assert listed == [{"service": "robot", "records": 2, "scopes": ["robot.tracing"]}]
        assert "robot (2 from robot.tracing)" in doctor(running.url)[1]
        assert send(running, otlp.traces(otlp.tool_span(), service="robot")) == []


def test_every_blind_spot_is_explained():
    assert set(service.BLIND_SPOTS) == set(BLIND_SPOTS)


def test_tls_and_each_token_are_checked_in_turn(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "service.pem")
    sending, reading = {"MASTWATCH_INGEST_TOKEN": "s3nding"}, {"MASTWATCH_API_TOKEN": "r3ading"}
    tls = dict.fromkeys(["MASTWATCH_TLS_CERT", "MASTWATCH_TLS_KEY"], str(tmp_path / "service.pem"))
    trusted = {"MASTWATCH_CA_FILE": str(tmp_path / "ca.pem")}
    verify = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with serve(tmp_path, env=sending | reading | tls, scheme="https", verify=verify) as running:
        for env, expected_status, expected in [
            ({}, 1, "MASTWATCH_CA_FILE"),
            (trusted | reading, 1, "MASTWATCH_INGEST_TOKEN"),
            (trusted | sending, 0, "MASTWATCH_API_TOKEN"),
            (trusted | sending | reading, 0, "No run has arrived yet"),
        ]:
            status, output = doctor(running.url, **env)
            assert (status, expected in output) == (expected_status, True), output
            assert "s3nding" not in output
            assert "r3ading" not in output
        assert "use https://" in doctor(running.url.replace("https", "http"))[1]


@pytest.mark.parametrize(
    ("source", "expected_status", "expected"),
    [
        ("from langgraph.graph import StateGraph", 1, "add: import mastwatch; mastwatch.watch()"),
        ("import langgraph\n# mastwatch.watch()", 1, "langchain-core 1.9.6 is found in app.py, but not hooked"),
        ("import langgraph, mastwatch as mw\nmw.watch()", 0, "langchain-core 1.9.6 is hooked"),
        ("import pydantic_ai\nfrom mastwatch import watch", 0, "add: from mastwatch.hooks.pydantic_ai import Hook"),
        ("from mastwatch.hooks.pydantic_ai import Hook", 1, "nothing calls mastwatch.watch()"),
        ("from mastwatch import watch\nfrom mastwatch.hooks import pydantic_ai", 0, "2.82.0 is hooked"),
        ("from google import adk", 1, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        ("import crewai", 0, "crewai is not installed here"),
        ("import semantic_kernel", 0, "Semantic Kernel, which has no hook"),
        ("import agents\nfrom . import langgraph", 0, "not imported under .: langchain-core, pydantic-ai-slim"),
        ("import langgraph (\0", 0, "not imported under"),
    ],
)
def test_code_is_told_what_it_lacks(empty, project, source, expected_status, expected):
    (project / "app.py").write_text(source)
    status, output = doctor(empty)
    assert (status, expected in output) == (expected_status, True), output


def test_a_framework_that_is_too_old_is_a_problem(empty, project, monkeypatch):
    monkeypatch.setitem(INSTALLED, "langchain-core", "0.3.1")
    (project / "app.py").write_text("import langgraph, mastwatch\nmastwatch.watch()")
    status, output = doctor(empty, "app.py")
    assert (status, "pip install 'langchain-core>=1.0'" in output) == (1, True)


def test_environments_are_not_read_and_a_large_tree_is_cut_short(empty, project, monkeypatch):
    (project / "env" / "lib").mkdir(parents=True)
    (project / "env" / "pyvenv.cfg").touch()
    (project / "env" / "lib" / "other.py").write_text("import langgraph")
    assert doctor(empty)[0] == 0
    monkeypatch.setattr(code, "MAX_FOLDERS", 1)
    assert "too large to read whole" in doctor(empty)[1]


@pytest.mark.parametrize(
    ("variable", "harmful", "harmless"),
    [
        ("MASTWATCH_DISABLED", "1", "0"),
        ("OTEL_SDK_DISABLED", "true", "false"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off", "parentbased_always_on"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "256", ""),
        ("OPENAI_AGENTS_DISABLE_TRACING", "1", "false"),
        ("OPENINFERENCE_HIDE_OUTPUTS", "True", "False"),
        ("TRACELOOP_TRACE_CONTENT", "false", "true"),
    ],
)
def test_a_variable_that_hides_runs_is_named(empty, variable, harmful, harmless):
    assert variable in doctor(empty, **{variable: harmful})[1]
    assert variable not in doctor(empty, **{variable: harmless})[1]
