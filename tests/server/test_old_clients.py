"""A client that this service cannot fully read is still analysed, and everyone who can act on that is told."""

import base64
import logging

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typer.testing import CliRunner

import mastwatch
from mastwatch import conventions
from mastwatch.cli import build_app
from mastwatch.cli._doctor import service as doctor_service
from mastwatch.compatibility import OLDEST_CLIENT
from mastwatch.config.scope import ServiceScope
from mastwatch.hooks._recording import process
from mastwatch.hooks._safety import faults
from mastwatch.ingest.old_clients import LISTED_SECONDS
from mastwatch.progress import fingerprint
from tests.support.service import serve
from tests.support.traffic import Script, request


def from_client(version, spans):
    message = ExportTraceServiceRequest.FromString(request(spans))
    message.resource_spans[0].scope_spans[0].scope.version = version
    return message


def send(rig, version, spans, **options):
    answer = rig.intake.accept(from_client(version, spans).SerializeToString(), "traces", "protobuf", **options)
    rig.step()
    return answer.partial_success


def fingerprinted(first_byte):
    encoded = base64.b64encode(bytes([first_byte, 0x93, 0xC0, 0xC0, 0xC0])).decode()
    return [Script("private").span("tool", {"gen_ai.tool.name": "get_order", conventions.FINGERPRINT: encoded})]


def listed(rig):
    return [(each.service, each.version, each.spans) for each in rig.context.old_clients.recent(rig.now)]


def test_an_old_client_is_told_counted_and_listed_and_its_loop_still_alerts(rig, caplog):
    spans = Script("looping").stuck(8)
    answer = send(rig, "0.1.0", spans)
    assert answer.rejected_spans == 0
    assert "client 0.1.0" in answer.error_message
    assert f"Install mastwatch {conventions.VERSION}" in answer.error_message
    assert answer.error_message in caplog.text
    assert rig.metric("mastwatch_blind_spots_total", kind="old_client") == len(spans)
    assert listed(rig) == [("shop", "0.1.0", len(spans))]
    assert rig.story() == ["firing"]
    rig.now += LISTED_SECONDS
    assert listed(rig) == []


@pytest.mark.parametrize("version", [OLDEST_CLIENT, conventions.VERSION, "0.10.0", "0.3.0rc1", "", "not a version"])
def test_a_supported_or_unknown_version_is_not_reported(rig, version):
    assert send(rig, version, Script("fine").busy(2) + fingerprinted(fingerprint.VERSION)).error_message == ""
    assert listed(rig) == []


@pytest.mark.parametrize("difference", [-1, 1])
def test_fingerprints_of_another_version_are_reported(rig, difference):
    answer = send(rig, OLDEST_CLIENT, fingerprinted(fingerprint.VERSION + difference))
    assert "only exact repeats" in answer.error_message
    assert listed(rig) == [("shop", OLDEST_CLIENT, 1)]


def test_a_token_cannot_have_another_teams_service_listed(rig):
    spans = Script("mine").busy(1) + Script("theirs", service="bank").busy(1)
    send(rig, "0.1.0", spans, scope=ServiceScope(("shop",)))
    assert [service for service, _, _ in listed(rig)] == ["shop"]


def test_the_hook_the_status_route_and_doctor_name_an_old_client(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(conventions, "VERSION", "0.1.0")
    monkeypatch.setattr(doctor_service, "VERSION", "0.1.0")
    monkeypatch.setattr(faults, "_logged", set())
    with serve(tmp_path) as running, caplog.at_level(logging.WARNING, "mastwatch"):
        mastwatch.watch(running.url, service="billing", frameworks=())
        try:
            with mastwatch.run("ticket") as run:
                run.message("clerk", "Hello.")
            assert mastwatch.flush(30)
        finally:
            process.replace(None)
        status = httpx.get(f"{running.url}/api/v1/status").json()
        doctor = CliRunner().invoke(build_app("doctor"), ["doctor", "--endpoint", running.url, str(tmp_path)])
    assert "the mastwatch service says: The service billing uses mastwatch client 0.1.0" in caplog.text
    assert [(each["service"], each["version"]) for each in status["old_clients"]] == [("billing", "0.1.0")]
    assert doctor.exit_code == 1
    assert f"This client is 0.1.0, and the service supports only {OLDEST_CLIENT} and later." in doctor.output
    assert "The service billing uses mastwatch client 0.1.0" in doctor.output
