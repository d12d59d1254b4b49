"""Tokens, and what their roles and scopes allow."""

import json
import logging

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from mastwatch import conventions
from mastwatch.cli import build_app
from mastwatch.config import load_settings
from mastwatch.config.scope import ServiceScope
from mastwatch.server.access.audit_log import log_new_entries
from mastwatch.server.access.identity import check_exposure
from mastwatch.store import StoreError, runs
from mastwatch.store.overrides import AppliedOverrides
from tests.alerts.support import on_sqlite
from tests.ingest.test_captures import assert_true_to
from tests.support import captures, otlp
from tests.support.pages import Page, client_of
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.service import serve
from tests.support.tenants import ADMIN, Tenants, bearer, create_token, looping_run
from tests.support.traffic import Script, request

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def command(*words, env=None):
    return CliRunner().invoke(build_app("token"), ["token", *map(str, words)], env=env)


def test_a_sender_sends_only_for_its_own_services(tenants):
    own, other = Script("own", "red-shop"), Script("other", "blue-shop")
    refused = tenants.send("red-ingest", other.stuck())
    assert (refused.status_code, b"not for the service blue-shop" in refused.content) == (403, True)

    mixed = ExportTraceServiceResponse.FromString(tenants.send("red-ingest", own.busy(3) + other.busy(2)).content)
    assert mixed.partial_success.rejected_spans == 2
    assert [(run["name"], run["events"]) for run in tenants.listing("admin", "runs")] == [("own", 3)]
    assert tenants.rig.metric("mastwatch_ingest_requests_total", outcome="forbidden") == 1
    assert tenants.rig.metric("mastwatch_spans_total", outcome="accepted") == 3


def send_span(tenants, who, service, span):
    headers = bearer(tenants.tokens[who]) | {"content-type": "application/x-protobuf"}
    body = otlp.traces(span, service=service).SerializeToString()
    tenants.http.post("/v1/traces", content=body, headers=headers).raise_for_status()
    tenants.rig.step()
    tenants.rig.step(after=1)


@on_sqlite
@pytest.mark.parametrize("name", captures.MANIFEST)
def test_a_token_for_a_frameworks_service_loses_none_of_its_records(rig, name):
    requests = captures.requests(name)
    services = {run.service for run in otlp.analyse(otlp.assemble(*requests))[0]}
    for export, (file, _) in zip(requests, captures.bodies(name), strict=True):
        signal = "logs" if ".logs." in file else "traces"
        rig.intake.accept(export.SerializeToString(), signal, "protobuf", scope=ServiceScope.of(services))
    assert rig.metric("mastwatch_spans_total", outcome="rejected") == 0
    rig.step()
    rig.step(after=30)
    with rig.store.read() as connection:
        [record] = runs.search(connection, limit=10)
    assert_true_to(name, record)


@on_sqlite
@pytest.mark.parametrize(
    ("override", "status"),
    [
        ({"shadow": True}, 403),
        ({"service": "red-shop", "disabled": ["budget", "second_opinion"]}, 403),
        ({"service": "red-*-shop", "shadow": True}, 403),
        ({"service": "red-bank", "disabled": ["loop"]}, 403),
        ({"service": "red-bank", "disabled": ["loop", "second_opinion"]}, 201),
        ({"service": "red-bank", "shadow": True}, 201),
        ({"service": "red-lab", "disabled": ["budget"]}, 201),
        ({"repeats": 50}, 201),
    ],
)
def test_a_team_cannot_undo_the_config_files_limits_but_an_unscoped_operator_can(store, override, status):
    detection = {
        "budgets": [{"service": "*-shop", "dollars": 1}],
        "overrides": [{"service": "*-bank", "disabled": ["second_opinion"]}],
    }
    tenants = Tenants(Rig(store, api_token=ADMIN, detection=detection))
    assert tenants.call("red-operator", "POST", "/api/v1/overrides", {"override": override}).status_code == status
    assert tenants.call("admin", "POST", "/api/v1/overrides", {"override": override}).is_success


@pytest.mark.parametrize(("hook", "calls_seen"), [("blue", 1), ("red", 0)])
def test_a_hook_replaces_only_its_own_teams_third_party_spans_in_a_trace(tenants, hook, calls_seen):
    attributes = {conventions.KIND: "tool", conventions.HOST_TRACE: otlp.make_id("shared", 16).hex()}
    send_span(tenants, f"{hook}-ingest", f"{hook}-hooked", otlp.span(attributes))
    send_span(tenants, "red-ingest", "red-shop", otlp.tool_span("get", {"page": 1}, "done", trace="shared"))
    assert sum(run["tool_calls"] for run in tenants.listing("admin", "runs", service="red-shop")) == calls_seen


@pytest.mark.parametrize(
    ("senders", "expected"),
    [
        (("red-ingest", "blue-ingest"), {"red-shop": 3, "blue-shop": 3}),
        (("every", "blue-ingest"), {"red-shop": 3, "blue-shop": 3}),
        (("every", "every"), {"red-shop": 6}),
    ],
)
def test_a_trace_through_two_teams_services_is_one_run_only_if_its_sender_covers_both(tenants, senders, expected):
    tenants.tokens["every"] = create_token(tenants.rig.store, "collector", "ingest")
    tenants.rig.context.tokens.refresh()
    for number in range(3):
        for who, service in zip(senders, ("red-shop", "blue-shop"), strict=True):
            send_span(tenants, who, service, otlp.tool_span(service, {"page": number}, "done", trace="shared"))
    assert {run["service"]: run["tool_calls"] for run in tenants.listing("admin", "runs")} == expected

    # The second team's root span ends only the run that its calls joined.
    send_span(tenants, senders[1], "blue-shop", otlp.agent_span("clerk", trace="shared"))
    ended = [run["service"] for run in tenants.listing("admin", "runs", state="ended")]
    assert ended == [list(expected)[-1]]


def test_a_hook_fetches_only_its_own_stops_notes_silences_and_overrides(tenants):
    red, blue = tenants.start_runs().use_everything().red, tenants.blue
    poll = {"runs": [red.ids["run_id"], blue.ids["run_id"]], "services": [red.service, blue.service]}
    fetched = tenants.call("blue-ingest", "POST", "/v1/stops", poll | {"delivered": [red.ids["note"]]})
    assert fetched.json().keys() == {"stop", "notes", "overrides", "silences"}
    assert ("quince" in fetched.text, "red-" in fetched.text, "damson" in fetched.text) == (False, False, True)
    assert tenants.json("red-viewer", "GET", f"runs/{red.ids['run_id']}/notes")["notes"][0]["delivered"] is None


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("silences", {"tool": "get_order", "seconds": 600}),
        ("overrides", {"override": {"tool": "get_order", "repeats": 50}}),
    ],
)
def test_one_with_no_service_covers_only_its_author_s_scope(tenants, route, body):
    rig = tenants.rig
    assert tenants.json("red-operator", "POST", route, body)["scope"] == ["red-*"]
    rig.context.detection = AppliedOverrides(rig.store).over(rig.settings.detection)
    rig.step(after=2)
    rig.send(Script("a", "red-shop").stuck() + Script("b", "blue-shop").stuck())
    assert [alert.labels["service"] for alert in rig.alerts()] == ["blue-shop"]

    # The same again from another team is its own, and so is one for everyone.
    others = [tenants.json(who, "POST", route, body)["id"] for who in ("blue-operator", "admin")]
    assert len(tenants.listing("admin", route)) == 3
    assert {each["id"] for each in tenants.listing("blue-viewer", route)} == set(others)
    assert tenants.call("blue-operator", "DELETE", f"/api/v1/{route}/{others[1]}").status_code == 403
    assert len(tenants.listing("admin", route)) == 3


@pytest.mark.parametrize(
    ("pattern", "status"),
    [("red-shop", 201), ("red-[ab]?", 201), ("r*", 403), ("[r]ed-*", 403), ("?ed-shop", 403), ("*red-*", 403)],
)
@on_sqlite
def test_an_override_s_pattern_must_lie_within_the_scope(tenants, pattern, status):
    body = {"override": {"service": pattern, "repeats": 50}}
    assert tenants.call("red-operator", "POST", "/api/v1/overrides", body).status_code == status


@on_sqlite
def test_a_team_scrapes_only_its_own_series(tenants):
    families = text_string_to_metric_families(tenants.start_runs().call("red-viewer", "GET", "/metrics").text)
    assert {sample.labels.get("service") for family in families for sample in family.samples} == {"red-quince"}
    assert tenants.json("red-viewer", "GET", "status").items() >= {"runs": 1, "spans": {}}.items()


@on_sqlite
def test_the_metrics_token_opens_nothing_else(store):
    http = client_of(Rig(store, api_token=ADMIN, metrics_token="scraper"))
    assert "mastwatch_spans_total" in http.get("/metrics", headers=bearer("scraper")).text
    for method, path in (("GET", "/api/v1/runs"), ("GET", "/"), ("POST", "/api/v1/test-page")):
        assert http.request(method, path, headers=bearer("scraper")).status_code == 403


def test_a_team_s_admin_makes_tokens_only_within_the_team(tenants):
    made = tenants.json("red-admin", "POST", "tokens", {"name": "intern", "role": "viewer", "days": 1})
    tenants.tokens["intern"] = made["token"]
    assert (made["services"], made["created_by"]) == (["red-*"], "quince-admin")
    assert tenants.listing("intern", "runs") == []
    assert made["token"] not in json.dumps([tenants.listing("admin", name) for name in ("tokens", "audit")])

    def status(who, **fields):
        return tenants.call(who, "POST", "/api/v1/tokens", {"name": "next", "role": "admin"} | fields).status_code

    assert status("red-admin", services=["*"]) == status("red-admin", services=["red-a", "blue-a"]) == 403
    assert status("red-operator") == 403
    assert status("admin", name="intern") == 409
    assert status("admin", service=["red-*"]) == status("admin", services=[]) == status("admin", services=["a?"]) == 422

    tenants.rig.now += 86_401
    assert tenants.call("intern", "GET", "/api/v1/runs").status_code == 401


def test_a_loopback_service_is_open_until_it_has_a_token_and_never_again(rig):
    http = client_of(rig)

    def statuses():
        return http.post("/v1/traces", json={}).status_code, http.get("/api/v1/runs").status_code

    assert statuses() == (200, 200)
    admin = http.post("/api/v1/tokens", json={"name": "first", "role": "admin"}).json()["token"]
    assert statuses() == (200, 401)
    http.post("/api/v1/tokens", json={"name": "sender", "role": "ingest"}, headers=bearer(admin)).raise_for_status()
    assert statuses() == (401, 401)
    check_exposure(load_settings(host="0.0.0.0"), rig.context.tokens.stored_roles)
    for name in ("sender", "first"):
        http.delete(f"/api/v1/tokens/{name}", headers=bearer(admin)).raise_for_status()
    assert statuses() == (401, 401)
    assert http.get("/api/v1/runs", headers=bearer(admin)).status_code == 401


def test_a_new_token_works_at_once_and_a_known_one_while_the_store_is_down(tenants, monkeypatch):
    tenants.tokens["new"] = create_token(tenants.rig.store, "new", "viewer")
    assert tenants.call("new", "GET", "/metrics").status_code == 200

    def unavailable():
        raise StoreError("the store is unavailable")

    monkeypatch.setattr(tenants.rig.store, "read", unavailable)
    assert tenants.http.get("/metrics", headers=bearer("mwt_unknown")).status_code == 401
    assert tenants.call("new", "GET", "/metrics").status_code == 200


@on_sqlite
def test_web_pages_name_the_visitor_and_hide_what_they_may_not_do(tenants):
    ids = tenants.start_runs().use_everything().red.ids
    paths = (f"/runs/{ids['run_id']}", f"/issues/{ids['issue_id']}", "/silences")
    for who, may_act in (("red-viewer", False), ("red-operator", True)):
        for path in paths:
            page = Page(tenants.call(who, "GET", path))
            assert f"Signed in with the token {who.replace('red', 'quince')} : {who[4:]} of red-*" in page.text
            assert any({"data-call", "data-open"} & found.keys() for _, found in page.elements) == may_act, path
    assert "A stop was requested by quince-operator" in Page(tenants.call("red-viewer", "GET", paths[0])).text
    assert "quince-operator run.stop" in Page(tenants.call("red-viewer", "GET", "/audit")).text


def test_each_audit_entry_is_logged_once_on_one_line(tenants, caplog):
    tenants.json("red-operator", "POST", "silences", {"tool": "t", "seconds": 60, "comment": "first\nsecond"})
    with caplog.at_level(logging.INFO, "mastwatch"):
        log_new_entries(tenants.rig.store)
        log_new_entries(tenants.rig.store)
    assert not any("\n" in line for line in caplog.messages)
    logged = [json.loads(line.removeprefix("audit ")) for line in caplog.messages]
    assert [entry["action"] for entry in logged] == ["token.create"] * 8 + ["silence.create"]
    assert logged[-1]["actor"] == "quince-operator"


def test_runs_are_filtered_by_exact_user_and_tag(tenants):
    for number in range(5):
        tenants.rig.now += 1
        tenants.send("red-ingest", looping_run("red-shop", "quince", f"{number}", user=f"u{number % 2}")[1][:2])
    tenants.send("blue-ingest", looping_run("blue-shop", "damson", user="u1")[1][:2])

    def names(who="admin", **query):
        return [run["name"].removeprefix("quince-") for run in tenants.listing(who, "runs", **query)]

    assert sorted(names("red-viewer", user="u1")) == sorted(names(user="u1", tag="quince-tag")) == ["1", "3"]
    assert names(tag="quince-tag", q="quince-3") == ["3"]
    assert names(user="u") == names(tag="quince") == names("blue-viewer", tag="quince-tag") == []
    cursor = tenants.json("admin", "GET", "runs", tag="quince-tag", limit=2)["cursor"]
    for who in ("admin", "red-viewer"):
        assert names(who, tag="quince-tag", cursor=cursor) == names(service="red-shop")[2:]
    for query in ("user=", "tag=", "conversation=", "user=u0&user=u1"):
        assert tenants.call("admin", "GET", f"/api/v1/runs?{query}").status_code == 422


def test_the_command_manages_a_running_service_s_tokens_over_grpc_too(tmp_path):
    data = tmp_path / "data"
    sender = command("create", "red", "--role", "ingest", "--service", "red-*", "--data-dir", data).stdout.strip()
    admin = command("create", "boss", "--role", "admin", "--data-dir", data).stdout.strip()
    with (
        serve(tmp_path, headers=bearer(admin)) as service,
        grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}") as channel,
    ):

        def send(token, name):
            try:
                channel.unary_unary(EXPORT)(request(Script("run", name).busy(2)), metadata=[*bearer(token).items()])
            except grpc.RpcError as error:
                return error.code().name
            return "OK"

        assert [send(sender, "red-shop"), send(sender, "blue-shop")] == ["OK", "PERMISSION_DENIED"]
        assert send(admin, "red-shop") == send("wrong", "red-shop") == "UNAUTHENTICATED"

        remote = {"MASTWATCH_ENDPOINT": service.url, "MASTWATCH_API_TOKEN": admin}
        blue = command("create", "blue", "--role", "ingest", "--service", "blue-*", env=remote).stdout.strip()
        assert send(blue, "blue-shop") == "OK"
        assert command("revoke", "red", "--data-dir", data, env=remote).exit_code == 0
        eventually(lambda: send(sender, "red-shop") == "UNAUTHENTICATED")
        eventually(lambda: '"action": "token.revoke"' in service.log())
        listed = command("list", env=remote).stdout
        assert listed == command("list", "--data-dir", data).stdout
        assert [line.split()[0] for line in listed.splitlines() if "revoked" in line] == ["red"]
        assert command("revoke", "red", env=remote).exit_code == 1
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(token.encode() in stored for token in (sender, admin, blue))


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["a b"], "bad name"),
        (["a", "--service", "red-[ab]"], "only wildcard"),
        (["a", "--service", "red-*,blue-*"], "commas"),
        (["a", "--days=0"], "days"),
    ],
)
def test_the_command_says_what_is_wrong(tmp_path, words, reason):
    done = command("create", *words, "--role", "viewer", "--data-dir", tmp_path)
    assert (done.exit_code, reason in done.output) == (2, True)
