"""A budget or override with a misspelt service is shown as such, wherever it was set."""

from typer.testing import CliRunner

import mastwatch
from mastwatch.cli import build_app
from mastwatch.config.scope import ServiceScope
from mastwatch.server.unmatched import unmatched_for
from tests.support.pages import client_of
from tests.support.rig import Rig
from tests.support.traffic import Script

DETECTION = {
    "budgets": [{"dollars": 5, "service": "shops"}, {"dollars": 9, "service": "bill*"}, {"dollars": 1}],
    "overrides": [{"service": "team-b-*", "shadow": True}],
}
BUDGET = "The budget of $5 per run for “shops” has matched no service. Did you mean “shop”?"
OVERRIDE = "An override for “team-b-*” has matched no service."


def test_the_service_shows_them_until_a_run_matches(store):
    rig = Rig(store, detection=DETECTION)
    client = client_of(rig)
    assert unmatched_for(rig.context) == []
    rig.send(Script("a").busy(1) + Script("b", service="billing").busy(1))
    assert client.get("/api/v1/status").json()["unmatched"] == [BUDGET, OVERRIDE]
    assert BUDGET in client.get("/silences").text
    assert unmatched_for(rig.context.for_caller(rig.context.caller, ServiceScope.of(["shop*"]))) == [BUDGET]
    rig.send(Script("c", service="team-b-search").busy(1))
    assert unmatched_for(rig.context) == [BUDGET]


def test_a_guard_logs_them(caplog):
    mastwatch.watch(send=False, service="shop", guard=True, detection=DETECTION)
    mastwatch.watch(send=False)
    assert BUDGET in caplog.text


def test_a_scan_prints_them(tmp_path):
    (tmp_path / "run.jsonl").write_text('{"kind": "message", "service": "shop", "text": "Hello."}\n')
    (tmp_path / "settings.toml").write_text('[[detection.budgets]]\ndollars = 5\nservice = "shops"\n')
    arguments = ["scan", str(tmp_path / "run.jsonl"), "--config", str(tmp_path / "settings.toml")]
    assert BUDGET in CliRunner().invoke(build_app(), arguments).stderr
