"""The pages in headless Chromium, against a real service and a really hooked process."""

import json
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from tests.support.browser import button, expect, refreshed_until, tab
from tests.support.programs import ROOT, eventually, missing
from tests.support.scenes import MARKUP, Team, said
from tests.support.service import MASTWATCH, receiver, serve
from tests.support.traffic import request

TOKEN = "reading-token"
AGENT = """
import sys, time, mastwatch

endpoint, said = sys.argv[1:]
mastwatch.watch(endpoint, service="shop", stoppable=True)
try:
    with mastwatch.run("ticket-42") as run:
        while True:
            run.message("planner", "Fetch order A-1009.", to="clerk")
            run.tool("clerk", "get_order", args={"id": "A-1009"}, result=said, error=True)
            time.sleep(0.1)
except mastwatch.RunStopped as stop:
    print(stop)
"""
OPENAI_AGENT_WITH_NO_HOOK = """
import itertools, sys, time, mastwatch
from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_trace_processors
from openai import AsyncOpenAI
from examples.scripted_model import Reply, ScriptedModel

@function_tool
def get_order() -> str:
    time.sleep(0.2)
    return "Not found."

set_trace_processors([])
mastwatch.watch(sys.argv[1], service="unhooked", stoppable=True)
server = ScriptedModel()
server.script("Find it.", itertools.repeat(Reply(tool="get_order")))
model = OpenAIResponsesModel("scripted", AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none"))
try:
    Runner.run_sync(Agent("clerk", model=model, tools=[get_order]), "Find it.", max_turns=10_000)
except mastwatch.RunStopped as stop:
    print(stop)
"""


@pytest.fixture(scope="module")
def pager():
    with receiver() as server:
        yield server


@pytest.fixture(scope="module")
def service(tmp_path_factory, pager):
    folder, headers = tmp_path_factory.mktemp("web"), {"authorization": f"Bearer {TOKEN}"}
    with serve(folder, "--webhook", pager.url, config=f'api_token = "{TOKEN}"', headers=headers) as running:
        yield running


@pytest.fixture
def page(browser, service):
    with tab(browser, service.url, http_credentials={"username": "", "password": TOKEN}) as opened:
        yield opened


@contextmanager
def looping_agent(service, program=AGENT):
    command = [sys.executable, "-c", program, service.url, MARKUP]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as agent:
        try:
            yield agent
        finally:
            agent.kill()


def stuck(service, team, rounds=10):
    service.export(request(team.opening() + team.circling(rounds)))
    eventually(lambda: service.pages(run_id=team.id))
    return f"/runs/{team.id}"


def test_from_the_overview_to_the_looping_run_and_through_each_action(page, service, pager, tmp_path):
    def statuses():
        return [alert["status"] for alert in pager.alerts() if alert["labels"]["service"] == "shop"]

    page.goto("/")
    link = page.locator("#looping").get_by_role("link", name="ticket-42")
    expect(link).to_have_count(0)
    with looping_agent(service) as agent:
        eventually(lambda: statuses() == ["firing"], 60)
        refreshed_until(page, link)
        link.click()
        lead = page.locator(".lead")
        expect(lead.get_by_role("heading", level=2)).to_contain_text("get_order")

        row = page.locator(".step.repeated", has_text="get_order").first
        row.locator("summary").click()
        expect(row.locator("pre").last).to_have_text(MARKUP)
        expect(page.locator("main :is(img, script, b)")).to_have_count(0)
        assert page.title() == "(looping) ticket-42 · mastwatch"

        for name, stored in (("Wrong", "wrong"), ("Right", "right"), ("Right", None)):
            button(lead, name).click()
            expect(button(lead, name)).to_have_attribute("aria-pressed", "true" if stored else "false")
            assert service.pages(service="shop")[0]["feedback"] == stored

        with page.expect_download() as download:
            page.get_by_role("link", name="Export").click()
        download.value.save_as(tmp_path / "run.jsonl")
        scan = subprocess.run([*MASTWATCH, "scan", tmp_path / "run.jsonl", "--format", "json"], capture_output=True)
        assert service.pages(service="shop")[0]["id"] in [json.loads(line)["id"] for line in scan.stdout.splitlines()]

        button(page, "Silence…").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("combobox").select_option(label="4 hours")
        dialog.get_by_label("Comment").fill("key rotation")
        button(dialog, "Silence").click()
        expect(page.locator("main")).to_contain_text("Silenced for another 4 h (key rotation)")
        (silence,) = service.listing("silences")
        assert (silence["service"], silence["tool"], silence["pattern"]) == ("shop", "get_order", None)
        eventually(lambda: statuses() == ["firing", "resolved"])

        page.get_by_role("link", name="See the silence").click()
        button(page, "End now").click()
        expect(page.locator("#active")).to_contain_text("Nothing is silenced")
        eventually(lambda: statuses() == ["firing", "resolved", "firing"])

        page.go_back()
        button(page, "Stop run…").click()
        dialog.get_by_label("Reason").fill("wrong key")
        button(dialog, "Stop run").click()
        expect(page.locator("main")).to_contain_text("A stop was requested by api_token (wrong key)")
        assert "wrong key" in agent.communicate(timeout=60)[0]
    refreshed_until(page, page.get_by_text("The run has ended."))


def test_an_openai_agents_run_with_no_hook_is_stopped_from_its_page(page, service):
    if not find_spec("agents"):
        missing("openai-agents is not installed")
    with looping_agent(service, OPENAI_AGENT_WITH_NO_HOOK) as agent:
        (run,) = eventually(lambda: service.listing("runs", service="unhooked"), 240, every=0.5)
        page.goto(f"/runs/{run['id']}")
        refreshed_until(page, button(page, "Stop run…"))
        button(page, "Stop run…").click()
        button(page, "Stop run").click()
        assert "an operator stopped" in agent.communicate(timeout=60)[0]
    refreshed_until(page, page.get_by_text("Stopped by an operator", exact=True))


def test_an_issue_is_resolved_in_a_release_and_comes_back(page, service):
    def loop_in(release):
        team = Team(f"sync-{release}", service="sync")
        service.export(request(team.stuck(), release))

    loop_in("1.0")
    page.goto("/?service=sync")
    link = page.locator("#issues").get_by_role("link", name="get_order")
    refreshed_until(page, link)
    link.click()
    expect(page.locator("#releases")).to_contain_text("1/1")
    button(page, "Resolve…").click()
    page.get_by_label("Fixed in release").fill("1.1")
    button(page, "Resolve").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Resolved in 1.1")
    loop_in("1.1")
    eventually(lambda: service.listing("issues", service="sync", state="regressed"))
    refreshed_until(page, page.locator("#regressed"))
    button(page, "Ignore").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Ignored")


def test_a_pattern_is_silenced_by_keyboard_alone(page, service):
    page.goto(stuck(service, Team("keyboard", service="keys")))

    def press_on(target, key):
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press(key)
        pytest.fail(f"Tab never reached {target}")

    press_on(button(page, "Silence…"), "Enter")
    press_on(page.get_by_role("checkbox", name="tool"), "Space")
    press_on(page.get_by_role("checkbox", name="pattern"), "Space")
    press_on(button(page, "Silence"), "Enter")
    expect(page.locator("main")).to_contain_text("Silenced for another")
    expect(button(page, "Silence…")).to_be_focused()
    (silence,) = service.listing("silences")
    service.http.delete(f"/api/v1/silences/{silence['id']}")
    assert (silence["tool"], silence["pattern"]) == (None, service.pages(service="keys")[0]["pattern"])


def test_a_refresh_keeps_open_rows_and_half_filled_forms(page, service):
    team = Team("growing", service="growth")
    page.goto(stuck(service, team))
    page.locator("#e2 summary").click()
    button(page, "Silence…").click()
    page.get_by_label("Comment").fill("half a thou")
    service.export(request(team.circling(5)))
    refreshed_until(page, page.locator("#e63"))
    expect(page.get_by_label("Comment")).to_have_value("half a thou")
    expect(page.get_by_label("Comment")).to_be_focused()
    expect(page.locator("#e2 pre").first).to_be_visible()
    expect(page.locator("#e43")).to_have_count(0)


def test_a_page_says_when_it_is_stale_and_when_an_action_failed(page):
    page.goto("/silences")
    button(page, "Silence").click()
    expect(page.locator(".problem")).to_have_text("Not done: name a tool, a pattern or a service to silence.")
    page.context.set_offline(True)
    refreshed_until(page, page.get_by_text("The service does not answer. This page is from"))
    page.context.set_offline(False)
    refreshed_until(page, page.locator("#stale:empty"))
    expect(page.locator(".problem")).to_contain_text("Not done")


def test_no_page_is_wider_than_a_small_phone_whatever_the_names(page, service):
    name = "W" * 150
    team = Team(name, service=name)
    service.export(
        request(
            [team.start(name, name, name), *(team.call(name, name, name, name, error=True) for _ in range(20))], name
        )
    )
    for release in (name, "M" * 150):
        service.export(request([Team(release + "2", service=name).by(name, "instructions", said(release))], release))
    eventually(lambda: service.http.get("/api/v1/comparison", params={"service": name}).is_success)
    eventually(lambda: service.pages(run_id=team.id))
    silence = service.http.post("/api/v1/silences", json={"seconds": 600, "tool": name, "comment": name}).json()
    page.set_viewport_size({"width": 320, "height": 640})
    (issue,) = eventually(lambda: service.listing("issues", service=name))
    about_run = (f"/runs/{team.id}", f"/runs/{team.id}?at=9", f"/issues/{issue['id']}", f"/conversation?id={name}")
    for path in (
        "/",
        "/runs",
        "/findings",
        *about_run,
        "/silences",
        f"/compare?service={name}",
        f"/profile?service={name}",
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path
    service.http.delete(f"/api/v1/silences/{silence['id']}")
