"""From a wrong page to an override, through the API."""

import tomllib

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.findings import Signal
from mastwatch.store import pending, schema
from mastwatch.store.overrides import AppliedOverrides
from tests.alerts.support import api_of, on_sqlite
from tests.support.programs import eventually
from tests.support.rig import Rig
from tests.support.scenes import Team
from tests.support.service import serve
from tests.support.traffic import Script, request


def retried(rig, name, times, tool="get_order", **script):
    """Send a run that gets through in the end, and return its page, if it has one."""
    run = Script(name, **script)
    rig.send(run.stuck(times, tool) + run.busy(3) + run.end())
    return next(iter(rig.findings(run_id=run.id, severity="page")), None)


def offer(rig, page):
    return api_of(rig).get(f"findings/{page.id}/override").raise_for_status().json()


def reload(rig):
    rig.context.detection = AppliedOverrides(rig.store).over(rig.settings.detection)


def test_the_offer_is_the_narrowest_and_shows_what_else_it_would_hide(rig):
    api = api_of(rig)
    wrong, shorter = retried(rig, "wrong", 9), retried(rig, "shorter", 7)
    retried(rig, "longer", 30), retried(rig, "other tool", 7, "pay"), retried(rig, "other agent", 7, agent="boss")
    retried(rig, "other service", 7, service="depot")
    api.put(f"findings/{shorter.id}/feedback", json={"verdict": "right"}).raise_for_status()

    offered = offer(rig, wrong)["offer"]
    assert offered["override"] == {"service": "shop", "agent": "clerk", "tool": "get_order", "repeats": 14}
    assert [(hidden["run"], hidden["feedback"]) for hidden in offered["hidden"]] == [("shorter", "right")]
    assert (offered["checked"], offered["unchecked"]) == (4, 0)
    assert tomllib.loads(offered["toml"]) == {"detection": {"overrides": [offered["override"]]}}

    body = {"override": offered["override"], "finding": wrong.id}
    assert [api.post("overrides", json=body).status_code for _ in range(2)] == [201, 200]
    [applied] = api.get("overrides").json()["overrides"]
    assert applied["summary"] == "For tool get_order of agent clerk of service shop, alert only after 14 repeats."
    reload(rig)
    assert (retried(rig, "half as long again", 14) is None, retried(rig, "more", 15) is None) == (True, False)
    assert "as they are set now" in offer(rig, wrong)["reason"]

    assert [api.delete(f"overrides/{applied['id']}").status_code for _ in range(2)] == [204, 204]
    reload(rig)
    assert retried(rig, "undone", 9)


@on_sqlite
def test_a_name_is_never_read_as_a_pattern(rig):
    wrong, _ = retried(rig, "a", 7, 'get*"[é]'), retried(rig, "b", 7, 'get_order"é')
    offered = offer(rig, wrong)["offer"]
    assert (offered["hidden"], offered["checked"]) == ([], 1)
    assert tomllib.loads(offered["toml"])["detection"]["overrides"] == [offered["override"]]


@on_sqlite
def test_each_of_a_runs_loops_has_its_own_offer(rig):
    run = Script("a")
    rig.send(run.stuck(7) + run.busy(20) + run.stuck(20, "pay"))
    first, second = (offer(rig, page)["offer"] for page in rig.findings(severity="page"))
    assert [(each["override"]["tool"], each["override"]["repeats"]) for each in (first, second)] == [
        ("get_order", 11),
        ("pay", pytest.approx(32, abs=2)),
    ]
    assert ["still going" in each["summary"] for each in (first, second)] == [False, True]


@on_sqlite
def test_a_ceiling_is_raised_for_the_service(store):
    rig = Rig(store, detection={"max_steps": 10, "ceiling_severity": "page"})
    rig.send(Script("a").busy(130, words=5))
    assert offer(rig, rig.findings(severity="page")[0])["offer"]["override"] == {"service": "shop", "max_steps": 300}


@on_sqlite
def test_where_there_is_no_offer_it_says_why(rig):
    page, judged = retried(rig, "a", 7), Script("judged")
    rig.send(judged.busy(2))
    with rig.store.write() as connection:
        pending.add(connection, judged.id, [Signal(detector="judge", severity="page", summary="Off its task.")])
        connection.execute(schema.events.delete().where(schema.events.c.position == 0))
    rig.step(after=2)
    assert "Retention" in offer(rig, page)["reason"]
    assert "another source" in offer(rig, rig.findings(run_id=judged.id)[0])["reason"]
    assert "not an alert" in offer(rig, rig.findings(severity="warning")[0])["reason"]
    assert api_of(rig).get("findings/unknown/override").status_code == 404


@on_sqlite
def test_an_override_that_the_config_file_would_refuse_is_refused(rig):
    wrong = [{"tool": "a"}, {"repeats": 1}, {"repets": 9}, {"disabled": ["lop"]}, {"tool": "a" * 5000, "repeats": 9}]
    api = api_of(rig)
    assert [api.post("overrides", json={"override": override}).status_code for override in wrong] == [422] * 5
    half_an_emoji = b'{"override": {"tool": "\\ud83d", "repeats": 9}}'
    assert api.post("overrides", content=half_an_emoji, headers={"content-type": "application/json"}).status_code == 422
    assert api.get("overrides").json() == {"overrides": []}


def test_every_node_puts_them_after_the_files_own(rig):
    file = DetectionConfig(overrides=[{"tool": "a", "repeats": 3}])
    node = AppliedOverrides(rig.store)
    api_of(rig).post("overrides", json={"override": {"tool": "a", "repeats": 9}}).raise_for_status()
    assert [override.repeats for override in node.over(file).overrides] == [3, 9]
    assert node.over(file) is node.over(file)


def test_one_that_was_overruled_wins_when_it_is_applied_again(rig):
    narrow, broad = {"tool": "get_order", "repeats": 20}, {"repeats": 7}
    for override in (narrow, broad, narrow):
        rig.now += 1
        api_of(rig).post("overrides", json={"override": override}).raise_for_status()
    reload(rig)
    assert (len(rig.context.detection.overrides), retried(rig, "a", 15)) == (2, None)


def test_an_override_takes_effect_with_no_restart_and_outlasts_one(tmp_path):
    sent = []

    def pages(service):
        sent.append(run := Script(f"run-{len(sent)}"))
        service.export(request(run.stuck(8) + run.end()))
        eventually(lambda: service.runs(name=run.name, state="ended"))
        return bool(service.pages(run_id=run.id))

    with serve(tmp_path) as service:
        assert pages(service)
        service.http.post("/api/v1/overrides", json={"override": {"repeats": 20}}).raise_for_status()
        eventually(lambda: not pages(service), every=0.5)
    with serve(tmp_path) as service:
        assert not pages(service)


@on_sqlite
def test_the_offer_leaves_room_in_a_loop_of_several_steps_too(rig):
    def circled(name, rounds):
        team = Team(name)
        rig.send(team.circling(rounds) + team.busy(3) + team.end())
        return rig.findings(run_id=team.id, severity="page")

    offered = offer(rig, circled("wrong", 10)[0])["offer"]
    api_of(rig).post("overrides", json={"override": offered["override"]}).raise_for_status()
    reload(rig)
    assert (bool(circled("longer", 15)), bool(circled("endless", 60))) == (False, True)
