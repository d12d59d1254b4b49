"""What an on-call engineer does in a browser, against a service whose clock the test moves."""

import json
import re
import subprocess
import sys
import time
from importlib.util import find_spec

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.engine import Engine
from mastwatch.ingest.files import open_file, read_events
from mastwatch.server.reload import Reloader
from tests.support.browser import button, expect, refreshed_until, tab
from tests.support.pages import client_of, group
from tests.support.programs import eventually, missing
from tests.support.scenes import Team
from tests.support.service import receiver

TOKENS_A_ROUND = 2_460


def looping(rig, name="ticket", rounds=10, tool="get_order", **options):
    team = Team(name, **options)
    rig.send(team.opening() + team.circling(rounds, tool), after=0.01)
    return team


def figure(page, label):
    return page.locator(".lead dl div", has=page.get_by_text(label, exact=True)).locator("dd")


def add_silence(page, tool):
    page.goto("/silences")
    page.get_by_label("Tool").fill(tool)
    button(page, "Silence").click()
    expect(page.locator("#active")).to_contain_text(tool)


def test_a_loop_that_went_on_shows_its_present_figures_and_only_its_own_tokens(start):
    rig, page = start()
    team = looping(rig)
    page.goto(f"/runs/{team.id}")
    rig.send([span for _ in range(290) for span in (*team.circling(1), team.think("bystander", 50_000))], after=5)
    refreshed_until(page, figure(page, "Times").get_by_text("300", exact=True))
    wasted = f"{299 * TOKENS_A_ROUND:,}"
    expect(figure(page, "Tokens wasted")).to_have_text(wasted)
    expect(figure(page, "Stuck for")).to_have_text("2 min")
    expect(page.locator("#lead-title")).to_contain_text("300")
    group(rig)
    page.goto("/")
    for place in ("#looping", "#issues"):
        expect(page.locator(place)).to_contain_text(wasted)
    page.goto("/findings?severity=page")
    expect(page.locator("#findings")).to_contain_text(wasted)


def test_silencing_a_tool_also_quiets_the_handoffs_that_lead_to_it(start):
    rig, page = start()
    add_silence(page, "get_order")
    rig.step(after=2)
    team = Team("supervised")
    for _ in range(30):
        there, back = team.hand_off("supervisor", "clerk"), team.hand_off("clerk", "supervisor")
        rig.send([there, team.call("clerk", "get_order", {"id": 1}, "403", error=True), back])
    page.goto(f"/runs/{team.id}")
    expect(page.locator("main")).to_contain_text("Silenced for another")
    expect(page.locator("#lead-title")).to_contain_text("get_order")
    assert rig.story() == []


def test_a_page_that_waits_for_a_retry_is_not_sent_once_silenced(start):
    with receiver() as pager:
        pager.status = 503
        rig, page = start(webhook=pager.url)
        # Delivery goes by the real clock.
        rig.context.clock = time.time
        team = looping(rig)
        rig.context.notifier.start()
        try:
            page.goto(f"/runs/{team.id}")
            refreshed_until(page, page.get_by_text("has not reached webhook"))
            add_silence(page, "get_order")
            eventually(lambda: rig.step() or "silenced" in rig.story())
            pager.status = 200
            page.goto(f"/runs/{team.id}")
            refreshed_until(page, page.get_by_text("was not sent to webhook"))
        finally:
            rig.context.notifier.stop(0)
        assert "firing" not in pager.statuses()


def test_a_misspelt_silence_gets_a_hint_and_a_repeated_one_is_one(start):
    rig, page = start()
    looping(rig)
    for _ in range(2):
        add_silence(page, "get_oder")
        expect(page.locator("#new")).to_contain_text("get_order")
    expect(page.locator("li.silence")).to_have_count(1)


def test_when_a_silence_ends_the_page_says_what_is_true_now(start):
    rig, page = start()
    add_silence(page, "get_order")
    rig.step(after=2)
    team = looping(rig)
    page.goto(f"/runs/{team.id}")
    expect(page.locator("main")).to_contain_text("Silenced for another")
    rig.send(team.circling(1), after=3_700)
    refreshed_until(page, page.locator("#paging"))
    expect(page.locator("#story")).not_to_contain_text(re.compile("silenced|not sent", re.IGNORECASE))
    page.goto("/findings")
    expect(page.locator("#findings")).not_to_contain_text("not sent")


@pytest.mark.parametrize("slow", [False, True])
def test_a_double_click_is_one_action(start, slow):
    def double_click(target, first_has_acted):
        target.hover()
        for count in (1, 2):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            if slow or count == 2:
                first_has_acted()

    rig, page = start()
    team, calls = looping(rig), []
    for tool in ("one", "two"):
        add_silence(page, tool)
    page.on("request", lambda sent: sent.method != "GET" and calls.append(sent.method))
    double_click(button(page, "End now").first, lambda: expect(page.locator("li.silence")).to_have_count(1))
    page.goto(f"/runs/{team.id}")
    wrong = button(page.locator(".lead"), "Wrong")
    double_click(wrong, lambda: expect(wrong).to_have_attribute("aria-pressed", "true"))
    page.reload()
    expect(wrong).to_have_attribute("aria-pressed", "true")
    assert calls == ["DELETE", "PUT"]


@pytest.mark.parametrize("stack", ["plain", "pydantic_ai"])
def test_the_empty_pages_snippet_makes_a_run_appear(start, stack):
    rig, page = start()
    page.goto("/")
    program = page.locator("#snippet").inner_text()
    if stack == "pydantic_ai":
        if not find_spec("pydantic_ai"):
            missing("pydantic-ai is not installed")
        own = "from pydantic_ai import Agent\nmodel = 'test'"
        snippet = page.locator("#pydantic-ai-snippet").inner_text()
        program = "\n".join([program.partition("with ")[0], own, snippet, "agent.run_sync('Hello')"])
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    rig.step()
    refreshed_until(page, page.locator("#issues"))
    assert [run["service"] for run in client_of(rig).get("/api/v1/runs").json()["runs"]] == ["my-pipeline"]


@pytest.mark.parametrize("path", ["/", "/findings", "/runs"])
def test_after_back_the_filters_match_the_data(start, path):
    rig, page = start()
    looping(rig)
    page.goto(path)
    period = page.locator("select[name=period]")
    before = period.input_value()
    period.select_option("1h")
    page.locator("form.filters button").click()
    page.wait_for_url("**period=1h**")
    page.go_back()
    expect(period).to_have_value(before)
    page.go_forward()
    expect(period).to_have_value("1h")


def test_a_two_hour_loop_is_counted_in_the_last_hour(start):
    rig, page = start()
    team = looping(rig)
    rig.send(team.circling(1), after=2 * 3600)
    group(rig)
    for path, listed in (("/", "#issues h3"), ("/runs", "#runs tbody tr"), ("/findings", "#findings .pill.page")):
        page.goto(f"{path}?period=1h")
        expect(page.locator(listed)).to_have_count(1)
    refreshed_until(page, page.locator("#modes").get_by_text("1/1"))


@pytest.mark.parametrize("kind", ["circling", "busy"])
def test_an_open_step_stays_when_the_run_moves_on_and_is_whole(start, kind):
    rig, page = start()
    team, long = Team("live"), "The beginning. " + "And more. " * 1_000 + "The very end."
    more = (lambda: team.busy(100)) if kind == "busy" else (lambda: team.circling(25, refusal=long))
    rig.send(more() + ([team.call("clerk", "get_order", {}, long)] if kind == "busy" else []))
    page.goto(f"/runs/{team.id}")
    step = page.locator("#" + page.locator(".step", has_text="The beginning").last.get_attribute("id"))
    step.locator("summary").click()
    rig.send(more())
    refreshed_until(page, page.locator("#e199"))
    expect(step.locator("pre").last).to_be_visible()
    expect(step.locator("pre").last).to_have_text(long)
    places = page.locator(".step").evaluate_all("steps => steps.map(step => Number(step.dataset.place))")
    assert places == sorted(places)


def test_a_handoff_loop_is_marked_from_its_first_round(start):
    rig, page = start()
    team = Team("passing")
    rounds = [team.hand_off(*pair) for _ in range(20) for pair in (("billing", "tech"), ("tech", "billing"))]
    rig.send([team.start("My bill is wrong."), *rounds])
    page.goto(f"/runs/{team.id}")
    expect(page.locator(".step.repeated").first).to_have_id("e1")


def test_a_call_at_the_edge_of_the_window_is_shown_with_its_answer(start, monkeypatch):
    monkeypatch.setattr("mastwatch.server.web.run.WINDOW_EVENTS", 10)
    rig, page = start()
    team, call = Team("long"), {"gen_ai.tool.name": "build", "gen_ai.tool.call.id": "c1"}
    rig.send([*team.busy(9), team.by("clerk", "call_start", call)])
    rig.send([team.by("clerk", "tool", call | {"gen_ai.tool.call.result": "built"}), *team.busy(9), *team.end()])
    page.goto(f"/runs/{team.id}?at=0")
    expect(page.locator(".step").last).to_contain_text("built")
    expect(page.locator("#timeline")).not_to_contain_text("no answer")


@pytest.mark.parametrize("answered_late", [False, True])
def test_an_exported_run_with_a_hung_call_scans_to_the_same_findings(start, tmp_path, answered_late):
    rig, page = start()
    team, call = Team("hung"), {"gen_ai.tool.name": "build", "gen_ai.tool.call.id": "c1"}
    rig.send([team.by("clerk", "call_start", call), team.say("planner", "Meanwhile, I will draft the letter.")])
    rig.step(after=rig.settings.detection.hung_call_seconds + 5)
    if answered_late:
        rig.send([team.by("clerk", "tool", call)], after=1)
    page.goto(f"/runs/{team.id}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(tmp_path / "run.jsonl")
    engine = Engine(DetectionConfig())
    scanned = [
        found for event in read_events([tmp_path / "run.jsonl"], pytest.fail, open_file) for found in engine.feed(event)
    ]
    assert [finding.detector for finding in scanned] == ["hung_call"]
    assert scanned == rig.findings()


def test_a_wrong_page_is_offered_an_override_which_is_applied_listed_and_undone(start):
    rig, page = start()
    wrong, alike = Team("wrong"), Team("alike")
    rig.send(wrong.stuck(8) + wrong.end() + alike.stuck(7) + alike.end())
    page.goto(f"/runs/{wrong.id}")
    button(page.locator(".lead"), "Wrong").click()
    expect(page.locator(".offer")).to_contain_text("also have hidden 1 other alert")
    expect(page.locator(".offer").get_by_role("link", name="alike")).to_be_visible()
    button(page, "Apply override").click()
    expect(page.locator(".offer")).to_contain_text("An override is applied")
    Reloader(rig.context, lambda: rig.settings).check()
    rig.send(Team("quiet").stuck(8))
    assert len(rig.findings(severity="page")) == 2
    page.goto("/silences")
    expect(page.locator("#overrides")).to_contain_text("get_order")
    button(page, "Undo").click()
    expect(page.locator("#overrides")).to_contain_text("None.")


def test_a_note_is_sent_from_beside_stop_and_shown_while_it_waits(start):
    rig, page = start()
    page.goto(f"/runs/{looping(rig, stoppable=True).id}")
    button(page, "Send a note…").click()
    page.get_by_role("textbox", name="Note").fill("Use the archive instead.")
    button(page, "Send").click()
    expect(page.locator("main")).to_contain_text("waiting for the model's next step: Use the archive instead.")


def test_a_run_that_nothing_can_stop_says_why_and_promises_nothing(start):
    rig, page = start()
    page.goto(f"/runs/{looping(rig).id}")
    expect(page.locator(".lead")).to_contain_text("cannot be stopped from here, because nothing in its process listens")
    expect(button(page, "Stop run…")).to_have_count(0)


@pytest.mark.parametrize(
    ("settings", "path", "status", "advice"),
    [
        ({}, "/run/abc", 404, "search for a run"),
        ({}, "/api/v1/runs/gone", 404, "Search for a run"),
        ({}, "/v1/traces", 405, "It is for programs"),
        ({"api_token": "reading"}, "/runs", 401, "a token as the password"),
    ],
)
def test_a_wrong_address_or_token_gets_a_page_that_says_what_to_do(start, browser, settings, path, status, advice):
    rig, _ = start(**settings)
    with tab(browser, rig.settings.external_url, http_credentials={"username": "", "password": "wrong"}) as page:
        assert page.goto(path).status == status
        expect(page.locator("#error")).to_contain_text(advice)
        expect(page.locator("#error")).to_have_css("border-top-style", "solid")
    assert "detail" in json.loads(client_of(rig).get(path).text)
