import os
import ssl
import subprocess

import grpc
import httpx
import pytest
import trustme

from mastwatch.config import ConfigError, load_settings
from mastwatch.server.access.identity import check_exposure
from tests.support.programs import free_port
from tests.support.service import MASTWATCH, serve

SEND, READ = "sending-token-123", "reading-token-456"
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
SILENCE = {"tool": "get_order", "seconds": 5}


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, authority):
    """A service with both tokens, behind TLS that demands a client certificate."""
    folder = tmp_path_factory.mktemp("guarded")
    certificate = authority.issue_cert("127.0.0.1")
    files = {
        "CERT": certificate.cert_chain_pems[0],
        "KEY": certificate.private_key_pem,
        "CLIENT_CA": authority.cert_pem,
    }
    env = {"MASTWATCH_INGEST_TOKEN": SEND, "MASTWATCH_API_TOKEN": READ}
    for name, pem in files.items():
        pem.write_to_path(folder / name)
        env[f"MASTWATCH_TLS_{name}"] = str(folder / name)
    tls = trusting(authority)
    authority.issue_cert("client.test").configure_cert(tls)
    with serve(folder, env=env, scheme="https", verify=tls) as service:
        yield service
    assert SEND not in service.log()
    assert READ not in service.log()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("local"), config='allowed_hosts = ["watch.test"]') as service:
        yield service


def trusting(authority):
    return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


@pytest.mark.parametrize("token", [SEND, READ, "wrong", None])
def test_each_token_opens_only_its_own_routes(guarded, token):
    for path, body in (("/v1/traces", {}), ("/v1/logs", {}), ("/v1/stops", {"runs": []})):
        assert guarded.http.post(path, json=body, headers=bearer(token)).status_code == (200 if token == SEND else 401)
    for path in ("/", "/metrics", "/api/v1/runs", "/api/v1/findings", "/openapi.json"):
        assert guarded.http.get(path, headers=bearer(token)).status_code == (200 if token == READ else 401)
    action = guarded.http.post("/api/v1/silences", json=SILENCE, headers=bearer(token))
    assert action.status_code == (201 if token == READ else 401)
    assert guarded.http.get("/healthz", headers=bearer(token)).status_code == 200


def test_a_browser_signs_in_with_the_api_token_as_its_password(guarded):
    assert guarded.http.get("/api/v1/runs").headers["www-authenticate"].startswith("Basic")
    assert guarded.http.get("/api/v1/runs", auth=("anyone", READ)).status_code == 200
    assert guarded.http.get("/api/v1/runs", headers={"authorization": "Basic %%%é".encode()}).status_code == 401


def test_grpc_needs_tls_and_the_sending_token(guarded, authority):
    client = authority.issue_cert("client.test")
    credentials = grpc.ssl_channel_credentials(
        authority.cert_pem.bytes(), client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()
    )
    with grpc.secure_channel(f"127.0.0.1:{guarded.grpc_port}", credentials) as channel:
        assert channel.unary_unary(EXPORT)(b"", metadata=list(bearer(SEND).items())) == b""
        with pytest.raises(grpc.RpcError) as refused:
            channel.unary_unary(EXPORT)(b"", metadata=list(bearer(READ).items()))
    assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_client_without_a_certificate_is_refused(guarded, authority):
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{guarded.url}/healthz", verify=trusting(authority), trust_env=False)


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:4318", 200), ("[::1]:1", 200), ("WATCH.test", 200), ("rebound.test", 403), ("[", 403)],
)
def test_a_tokenless_service_checks_the_host_header(local, host, status):
    assert local.http.get("/api/v1/runs", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 201),
        ({"sec-fetch-site": "same-origin"}, 201),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 201),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"origin": "http://other.test"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_actions_from_other_sites_are_refused(local, headers, status):
    silence = {**SILENCE, "tool": str(headers)}
    assert local.http.post("/api/v1/silences", json=silence, headers=headers).status_code == status


def test_an_api_body_is_bounded(local):
    assert local.http.post("/api/v1/silences", content=bytes(1024 * 1024 + 1)).status_code == 413
    assert local.http.post("/api/v1/silences", content=iter([b"{}"])).status_code == 411


def test_listening_beyond_loopback_needs_both_tokens_or_the_flag():
    with pytest.raises(ConfigError, match="set api_token, or pass --allow-unauthenticated"):
        check_exposure(load_settings(host="0.0.0.0", ingest_token=SEND))
    check_exposure(load_settings(host="0.0.0.0", ingest_token=SEND, api_token=READ))
    check_exposure(load_settings(host="0.0.0.0", allow_unauthenticated=True))


@pytest.mark.parametrize("flag", ["--port", "--grpc-port"])
def test_a_busy_port_stops_start_up_and_leaves_the_running_service_alone(local, flag):
    ports = {"--port": free_port(), "--grpc-port": 0}
    ports[flag] = local.grpc_port if flag == "--grpc-port" else httpx.URL(local.url).port
    flags = [f"{name}={port}" for name, port in ports.items()]
    command = [*MASTWATCH, "serve", "--data-dir", str(local.log_path.parent / "data"), *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "cannot listen on" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert local.ready()


def test_commands_take_the_hook_s_certificate_settings(guarded, authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    env = {"MASTWATCH_CA_FILE": str(tmp_path / "ca.pem"), "MASTWATCH_CLIENT_CERT": str(tmp_path / "client.pem")}
    command = [*MASTWATCH, "delete", "absent", "--endpoint", guarded.url, "--api-token", READ]
    assert "cannot reach the service" in subprocess.run(command, capture_output=True, text=True).stderr
    assert "404: no run" in subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stderr
