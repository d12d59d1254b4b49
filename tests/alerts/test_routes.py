"""Each service's alerts go to its own targets."""

import pytest
from typer.testing import CliRunner

from mastwatch.alerts import outbox
from mastwatch.cli import build_app
from mastwatch.config import ConfigError, load_settings
from mastwatch.store import schema
from tests.alerts.support import api_of, delivering, live_rig, on_sqlite
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.service import receiver, serve
from tests.support.tenants import ADMIN, Tenants
from tests.support.traffic import Script

# A rig that is not delivering sends nothing to this.
NOWHERE = "http://127.0.0.1:9/"


def route(service, **more):
    return {"service": service, "webhook": NOWHERE} | more


def services_by_target(rig):
    with rig.store.read() as connection:
        rows = connection.execute(schema.deliveries.select()).all()
    return {target: {row.service for row in rows if row.target == target} for target in {row.target for row in rows}}


def test_the_first_route_that_matches_is_used_and_otherwise_the_top_level(store):
    routes = [route("*-bank", name="audit", continue_matching=True), route("red-*"), route("red-shop")]
    rig = Rig(store, alerts={"routes": routes})
    rig.send([span for name in ("red-shop", "red-bank", "blue-bank", "Red-shop") for span in Script("a", name).stuck()])
    assert services_by_target(rig) == {
        "webhook:audit": {"red-bank", "blue-bank"},
        "webhook:red-*": {"red-shop", "red-bank"},
        "webhook": {"blue-bank", "Red-shop"},
    }


@pytest.mark.parametrize("deleted", [False, True])
def test_an_alert_that_fired_before_its_route_was_added_still_resolves_where_it_fired(store, deleted):
    run = Script("a", "red-shop")
    with receiver() as old, receiver() as new:
        rig = live_rig(store, webhook=old.url)
        with delivering(rig):
            rig.send(run.stuck())
            eventually(old.alerts)
        alerts = {"group_interval_seconds": 0, "routes": [route("red-*", webhook=new.url)]}
        rig = live_rig(store, webhook=old.url, alerts=alerts)
        with delivering(rig):
            if deleted:
                api_of(rig).delete(f"runs/{run.id}").raise_for_status()
            rig.send(run.end())
            eventually(lambda: old.statuses() == ["firing", "resolved"])


@on_sqlite
@pytest.mark.parametrize("has_top_level", [True, False])
def test_an_outage_goes_to_the_top_level_or_else_to_every_team(store, has_top_level, tmp_path):
    with receiver() as platform, receiver() as team:
        alerts = {"routes": [route("red-*", webhook=team.url)]}
        rig = live_rig(store, webhook=platform.url if has_top_level else None, alerts=alerts, data_dir=tmp_path)
        rig.context.notifier.report_outage("the disk is full")
        with delivering(rig):
            eventually((platform if has_top_level else team).alerts)
        assert (bool(platform.bodies), bool(team.bodies)) == (has_top_level, not has_top_level)


@on_sqlite
def test_a_team_learns_only_of_its_own_targets(store):
    tenants = Tenants(Rig(store, api_token=ADMIN, alerts={"routes": [route("red-*"), route("blue-shop")]}))
    seen = {who: tenants.json(who, "GET", "status")["targets"] for who in ("red-viewer", "blue-viewer", "admin")}
    assert seen == {
        "red-viewer": ["webhook:red-*"],
        "blue-viewer": ["webhook", "webhook:blue-shop"],
        "admin": ["webhook", "webhook:red-*", "webhook:blue-shop"],
    }
    assert tenants.json("red-operator", "POST", "test-page", {"service": "red-a"})["targets"] == ["webhook:red-*"]
    assert tenants.call("red-operator", "POST", "/api/v1/test-page").status_code == 403


@on_sqlite
def test_idle_targets_share_one_query(store, monkeypatch):
    asked = []
    monkeypatch.setattr(outbox, "due_groups", lambda *arguments: asked.append(arguments) or [])
    with delivering(live_rig(store, alerts={"routes": [route(f"team-{number}") for number in range(20)]})):
        pass
    assert asked == []


def test_test_page_proves_one_service_s_route(tmp_path):
    with receiver() as red, receiver() as rest:
        config = f'[[alerts.routes]]\nservice = "red-*"\nwebhook = "{red.url}"\n'
        with serve(tmp_path, "--webhook", rest.url, config=config) as service:
            words = ["test-page", "--service", "red-shop", "--endpoint", service.url]
            done = CliRunner().invoke(build_app("test-page"), words)
        assert (done.exit_code, done.stdout) == (0, "webhook:red-*: delivered\n")
        assert (red.alerts()[0]["labels"]["service"], rest.bodies) == ("red-shop", [])


@pytest.mark.parametrize(
    ("routes", "reason"),
    [
        ([{"service": "red-*"}], "needs a target"),
        ([route("red-*"), route("red-*")], "two routes"),
        ([route("red-*", webhook="hunter2")], "alerts.routes.0.webhook"),
        ([route("red-*", apprise="pagerduty://hunter2@key")], "set pagerduty_key"),
    ],
)
def test_a_route_that_cannot_work_stops_start_up(routes, reason):
    with pytest.raises(ConfigError, match=reason) as refused:
        load_settings(alerts={"routes": routes})
    assert "hunter2" not in str(refused.value)
