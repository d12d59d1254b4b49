import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import grpc
import pytest
import zstandard
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import StatusCode
from starlette.testclient import TestClient

from mastwatch.server.app import create_app
from mastwatch.server.receivers import allowance, refusals
from mastwatch.server.receivers.otlp_grpc import start_grpc
from tests.support.programs import eventually, free_port
from tests.support.rig import Rig
from tests.support.service import serve
from tests.support.traffic import Script, request

PROTOBUF = "application/x-protobuf"
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
GOOD = request(Script("good").busy(2))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    config = "[limits]\nbody_bytes = 200_000\nunpacked_bytes = 400_000\n[privacy]\nredact = ['ACME-\\d+']"
    with serve(tmp_path_factory.mktemp("otlp"), config=config) as running:
        yield running


def post(service, body, kind=PROTOBUF, compression="identity"):
    return service.http.post(
        "/v1/traces", content=body, headers={"content-type": kind, "content-encoding": compression}
    )


@pytest.mark.parametrize(
    ("body", "kind", "compression", "status", "named"),
    [
        (GOOD, PROTOBUF, "identity", 200, ""),
        (b"", PROTOBUF, "gzip", 200, ""),
        (gzip.compress(GOOD), PROTOBUF, "gzip", 200, ""),
        (gzip.compress(GOOD[:50]) + gzip.compress(GOOD[50:]), PROTOBUF, "gzip", 200, ""),
        (zlib.compress(GOOD), PROTOBUF, "deflate", 200, ""),
        (zstandard.compress(GOOD[:50]) + zstandard.compress(GOOD[50:]), PROTOBUF, "zstd", 200, ""),
        (zstandard.compress(GOOD)[:-5], PROTOBUF, "zstd", 400, "cut short"),
        (GOOD, PROTOBUF, "zstd", 400, "not compressed"),
        (zstandard.compress(bytes(400_001)), PROTOBUF, "zstd", 413, "limits.unpacked_bytes"),
        (b"{}", "Application/JSON; charset=utf-8", "identity", 200, ""),
        (GOOD[:-9], PROTOBUF, "identity", 400, "protobuf"),
        (gzip.compress(GOOD)[:-20], PROTOBUF, "gzip", 400, "cut short"),
        (GOOD, PROTOBUF, "gzip", 400, "not compressed"),
        (b'{"resourceSpans": 7}', "application/json", "identity", 400, "resourceSpans"),
        (bytes(200_001), PROTOBUF, "identity", 413, "limits.body_bytes"),
        (gzip.compress(bytes(400_001)), PROTOBUF, "gzip", 413, "limits.unpacked_bytes"),
        (GOOD, "text/plain", "identity", 415, "Content-Type"),
        (GOOD, PROTOBUF, "br", 415, "Content-Encoding"),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
def test_each_request_gets_its_status_and_a_reason(service, body, kind, compression, status, named):
    reply = post(service, body, kind, compression)
    assert reply.status_code == status
    if named:
        assert named in (Status.FromString(reply.content).message if kind == PROTOBUF else reply.json()["message"])


def test_a_chunked_body_is_read(service):
    body = request(Script("chunked").busy(3))
    assert post(service, iter([body[:100], body[100:]])).status_code == 200
    eventually(lambda: [run["tool_calls"] for run in service.runs(name="chunked")] == [3])


def test_one_bad_span_does_not_cost_its_batch(service):
    spans = Script("partly").busy(3)
    spans[1].trace_id = b"short"
    answer = ExportTraceServiceResponse.FromString(post(service, request(spans)).content)
    assert answer.partial_success.rejected_spans == 1
    eventually(lambda: [run["tool_calls"] for run in service.runs(name="partly")] == [2])
    assert service.metric("mastwatch_spans_total", outcome="rejected") == 1
    assert "rejected part of a request: 1 records; a span has no valid trace id" in service.log()


def test_a_retried_request_is_not_a_loop(service):
    run = Script("retried")
    body = request(run.stuck(1))
    for _ in range(20):
        service.export(body)
    service.export(request(run.end()))
    (ended,) = eventually(lambda: service.runs(name="retried", state="ended"))
    assert (ended["tool_calls"], ended["incidents"]) == (1, 0)


def test_secrets_never_reach_the_disk(service):
    run = Script("secrets")
    service.export(request([run.tool("login", {"password": "correct-horse-9"}, "account ACME-123456 is open")]))
    eventually(lambda: service.runs(name="secrets"))
    stored = b"".join(path.read_bytes() for path in (service.log_path.parent / "data").iterdir())
    assert b"is open" in stored
    assert b"correct-horse-9" not in stored
    assert b"ACME-123456" not in stored


@pytest.mark.parametrize("transport", ["grpc", "grpc-gzip", "http"])
def test_a_loop_from_the_real_exporter_pages(service, transport):
    if transport == "http":
        exporter = HttpExporter(f"{service.url}/v1/traces")
    else:
        compression = grpc.Compression.Gzip if transport == "grpc-gzip" else None
        exporter = GrpcExporter(f"127.0.0.1:{service.grpc_port}", insecure=True, compression=compression)
    provider = TracerProvider(resource=Resource({"service.name": transport}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    call = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_order",
        "gen_ai.tool.call.arguments": '{"id": 7}',
        "gen_ai.tool.call.result": "403",
    }
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("agent"):
        for _ in range(10):
            with tracer.start_as_current_span("call", attributes=call) as span:
                span.set_status(StatusCode.ERROR)
        assert [page["tool"] for page in eventually(lambda: service.pages(service=transport))] == ["get_order"]
    provider.shutdown()


def test_grpc_takes_logs_and_refuses_what_is_not_otlp(service):
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}") as channel:
        assert not LogsServiceStub(channel).Export(ExportLogsServiceRequest()).HasField("partial_success")
        with pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary(EXPORT)(GOOD[:-9])
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_message_that_grpc_itself_refuses_is_logged_and_counted(service):
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}") as channel, pytest.raises(grpc.RpcError) as refused:
        channel.unary_unary(EXPORT)(bytes(400_001), timeout=60)
    assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    eventually(lambda: service.metric("mastwatch_ingest_requests_total", transport="grpc", outcome="too_large"))
    eventually(lambda: "over grpc as too_large: the message is over 400000 bytes" in service.log())


def test_a_sender_that_writes_all_before_it_reads_hears_the_refusal(service):
    connection = HTTPConnection(service.url.removeprefix("http://"), timeout=60)
    with closing(connection):
        connection.request("POST", "/v1/traces", bytes(20_000_000), {"content-type": PROTOBUF, "connection": "close"})
        assert connection.getresponse().status == 413


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
class TestInProcess:
    @pytest.fixture
    def rig(self, store):
        return Rig(store, grpc_port=free_port(), limits={"concurrent_requests": 2, "in_flight_bytes": 3_000_000})

    @pytest.fixture
    def http(self, rig):
        app = create_app(rig.context, rig.intake, bool)
        return TestClient(app, base_url="http://localhost", headers={"content-type": PROTOBUF})

    @pytest.fixture
    def impatient(self, monkeypatch):
        monkeypatch.setattr(allowance, "WAIT_SECONDS", 0.5)

    @pytest.mark.parametrize("size", [1_000, 1_000_000, 5_000_000])
    @pytest.mark.parametrize("pack", [None, gzip, zstandard])
    def test_a_body_of_any_size_is_stored_once(self, rig, http, size, pack):
        run = Script("a")
        body = request([run.tool("read", {}, "x" * size)])
        headers = {"content-encoding": {None: "", gzip: "gzip", zstandard: "zstd"}[pack]}
        http.post("/v1/traces", content=pack.compress(body) if pack else body, headers=headers).raise_for_status()
        rig.step()
        assert (rig.run(run).tool_calls, rig.metric("mastwatch_duplicate_events_total")) == (1, 0)

    @pytest.mark.parametrize("chunked", [False, True])
    @pytest.mark.usefixtures("impatient")
    def test_large_bodies_are_bounded_by_bytes_and_keep_no_small_one_out(self, rig, http, chunked):
        large = request([Script("a").tool("read", {}, "x" * 2_000_000)])
        with ExitStack() as held:
            rig.intake.bytes.take(2_000_000, held)
            refused = http.post("/v1/traces", content=iter([large]) if chunked else large)
            assert http.post("/v1/traces", content=GOOD).status_code == 200
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert "limits.in_flight_bytes" in Status.FromString(refused.content).message
        assert http.post("/v1/traces", content=iter([large]) if chunked else large).status_code == 200

    def test_a_request_waits_for_its_turn(self, rig, http):
        with ThreadPoolExecutor() as pool:
            with ExitStack() as held:
                rig.intake.requests.take(2, held)
                reply = pool.submit(http.post, "/v1/traces", content=GOOD)
                with pytest.raises(TimeoutError):
                    reply.result(0.3)
            assert reply.result().status_code == 200

    @pytest.mark.usefixtures("impatient")
    def test_grpc_says_when_to_retry_in_the_status_details(self, rig):
        server = start_grpc(rig.context, rig.intake)
        with grpc.insecure_channel(f"127.0.0.1:{rig.settings.grpc_port}") as channel, ExitStack() as held:
            held.callback(server.stop, 0)
            rig.intake.requests.take(2, held)
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(EXPORT)(GOOD)
        trailers, retry = dict(refused.value.trailing_metadata()), RetryInfo()
        status = Status.FromString(trailers["grpc-status-details-bin"])
        assert (status.code, status.message) == (refused.value.code().value[0], refused.value.details())
        assert status.details[0].Unpack(retry)
        assert (refused.value.code(), retry.retry_delay.seconds) == (grpc.StatusCode.UNAVAILABLE, 1)
        assert RetryInfo.FromString(trailers["google.rpc.retryinfo-bin"]) == retry
        assert rig.metric("mastwatch_ingest_requests_total", transport="grpc", outcome="overloaded") == 1

    def test_every_refusal_is_counted_and_a_storm_of_them_shares_lines_of_the_log(self, rig, http, caplog, monkeypatch):
        for seconds in (3600, 3600, 3600, 0):
            monkeypatch.setattr(refusals, "LOG_SECONDS", seconds)
            http.post("/v1/traces", content=GOOD[:-9])
        http.post("/v1/traces", headers={"host": "elsewhere.example"})
        first, last, stranger = (record.message for record in caplog.records if record.name == "mastwatch")
        assert first.startswith("refused a request over http as bad_request: the body is cut short")
        assert last == f"{first}, and 2 more since the last such line"
        assert "unauthorized" in stranger
        assert rig.metric("mastwatch_ingest_requests_total", outcome="bad_request") == 4
