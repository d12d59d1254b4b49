"""The web pages say what is true and keep what a person entered, in a browser."""

import random
import re

import pytest

from mastwatch.conventions import STOPS_PATH
from mastwatch.server.reload import Reloader
from mastwatch.server.web import routes
from mastwatch.store.issues import DAY
from tests.server.pipeline.test_fleet import GAPS, HOUSE, relaunch, script_at, send
from tests.server.web.test_on_call import figure, looping
from tests.support.browser import button, expect, refreshed_until
from tests.support.pages import client_of, group
from tests.support.releases import PRICES, STUBBORN, Shop
from tests.support.scenes import MARKUP, Team, said


def refresh(rig, page):
    """Move both clocks on, and wait until the web page has caught up."""
    rig.now += 1
    shown = page.locator("main").get_attribute("data-time")
    refreshed_until(page, page.locator(f"main:not([data-time='{shown}'])"))


def open_only_issue(rig, page):
    group(rig)
    (issue,) = client_of(rig).get("/api/v1/issues?state=all").json()["issues"]
    page.goto(f"/issues/{issue['id']}")
    return page.get_by_role("heading", level=1)


def resolve(page, release=None):
    button(page, "Resolve…").click()
    if release:
        page.get_by_label("Fixed in release").fill(release)
    button(page, "Resolve").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Resolved")


def mark_wrong(page, team):
    page.goto(f"/runs/{team.id}")
    button(page.locator(".lead"), "Wrong").click()
    expect(button(page.locator(".lead"), "Wrong")).to_have_attribute("aria-pressed", "true")


def silence_tool(page, period, comment):
    page.get_by_label("Tool").fill("get_order")
    page.locator("select[name=seconds]").select_option(label=period)
    page.get_by_label("Comment").fill(comment)
    button(page, "Silence").click()


def test_from_an_issue_to_the_changed_line_and_the_comparison(start):
    rig, page = start(detection=PRICES)
    Shop(rig, "depot").send(1, "7.0")
    shop = Shop(rig)
    shop.send(12, "1.0", tag="a")
    shop.send(12, "1.1", stuck=7, prompt=f"{STUBBORN}\n{MARKUP}", tag="b")
    open_only_issue(rig, page)
    expect(page.locator("#changes")).to_contain_text("first appeared in 1.1")
    expect(page.locator("#changes")).to_contain_text("a lead and not proof")
    expect(page.locator("#changes ins")).to_have_text(["If a call fails, try until it works.", MARKUP])
    page.get_by_role("link", name="Compare the releases").click()
    expect(page.locator("#issue-rates tbody tr")).to_contain_text(
        re.compile(r"get_order.*Higher.*0/12.*7/12", re.DOTALL)
    )
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)
    page.get_by_role("link", name="Tags").click()
    expect(page.locator("#overall-title")).to_have_text("b against a")
    page.get_by_role("link", name="Releases").click()
    page.locator("select[name=service]").select_option("depot")
    expect(page.locator("#nothing")).to_contain_text("only one release")


@pytest.mark.parametrize("clock_ahead", [-600, 600])
def test_turns_that_arrive_in_one_batch_or_after_a_restart_are_in_the_order_in_which_they_happened(start, clock_ahead):
    rig, page = start()
    turns = [Team(f"turn-{number}", start=rig.now + clock_ahead + 30 * number) for number in range(11)]
    shuffled = random.Random(0).sample(turns, len(turns)) if clock_ahead < 0 else turns
    for some in (shuffled[:6], shuffled[6:]):
        rig.acknowledge([span for turn in some for span in (turn.start("Hello?", "chat"), *turn.end())])
        rig.crash()
        rig.step(after=5)
    page.goto("/conversation?id=chat")
    expect(page.locator("#turns li a")).to_have_text([turn.name for turn in turns])
    if clock_ahead < 0:
        expect(page.locator("#turns time").first).to_have_attribute("datetime", "2026-09-21T14:03:20Z")
    page.goto("/runs")
    expect(page.locator("#runs tbody th > a")).to_have_text([turn.name for turn in reversed(turns)])


def test_a_delivered_note_stays_near_the_top_and_out_of_the_fold(start):
    rig, page = start()
    team, hook = looping(rig, stoppable=True), client_of(rig)
    note = hook.post(f"/api/v1/runs/{team.id}/notes", json={"text": "Use the archive."}).json()
    hook.post(STOPS_PATH, json={"runs": [team.id], "delivered": [note["id"]]}).raise_for_status()
    told = {"gen_ai.output.messages": said("Use the archive.")["gen_ai.output.messages"].replace("assistant", "user")}
    rig.send([team.by("clerk", "nudge", told), *team.circling(20)], after=30)
    page.goto(f"/runs/{team.id}")
    notice = page.locator(f"#note-{note['id']}")
    expect(notice).to_have_text("A note was delivered 30 s ago: Use the archive.")
    assert notice.bounding_box()["y"] < page.locator(".lead").bounding_box()["y"]
    expect(page.locator(".fold + .step.aside:has(+ .fold)")).to_contain_text("An operator's note")


@pytest.mark.parametrize(("asks", "why"), [(False, "has not asked for it"), (True, "run.advice()")])
def test_a_run_that_is_not_collecting_notes_says_so_and_why(start, asks, why):
    rig, page = start()
    team, hook = looping(rig, stoppable=True), client_of(rig)
    hook.post(f"/api/v1/runs/{team.id}/notes", json={"text": "Use the archive."}).raise_for_status()
    if asks:
        assert hook.post(STOPS_PATH, json={"runs": [team.id]}).json()["notes"]
    page.goto(f"/runs/{team.id}")
    expect(page.locator("main")).to_contain_text("A note is waiting")
    rig.send(team.circling(3), after=20)
    refreshed_until(page, page.get_by_text("This run is not collecting notes"))
    expect(page.locator("[id^=note-].notice")).to_contain_text(why)


def test_every_run_of_a_loop_across_runs_leads_to_the_loop_which_lists_them_all(start):
    rig, page = start(detection=HOUSE)
    # More runs come in one batch than a finding can name.
    batch = []
    for gap in GAPS * 2:
        rig.now += gap
        batch += relaunch(script_at(rig, f"late-{rig.now}"))
    send(rig, batch)
    (looper,) = client_of(rig).get("/api/v1/runs?looping=true").json()["runs"]
    count = client_of(rig).get(f"/api/v1/runs/{looper['id']}").json()["loops"][0]["count"]
    assert count == 2 * len(GAPS) - 1
    page.goto("/runs")
    expect(page.locator("#runs .pill.solid")).to_have_count(count)
    page.locator("#runs tbody th > a").nth(count - 1).click()
    expect(page.locator("#across")).to_contain_text("Its alert is firing.")
    expect(page.locator("#all-clear")).to_have_count(0)
    page.get_by_role("link", name="See the loop and all its runs").click()
    expect(page.locator("#runs li")).to_have_count(count)
    rig.step(10_000)
    refreshed_until(page, page.get_by_text("Over", exact=True))


def test_a_release_is_chosen_from_the_known_ones_however_it_is_spelt_and_a_hotfix_is_no_regression(start):
    rig, page = start()
    shop = Shop(rig)
    shop.send(1, "1.0", stuck=1)
    shop.send(1, "2.0")
    heading = open_only_issue(rig, page)
    assert page.locator("#known-releases option").evaluate_all("all => all.map(one => one.value)") == ["2.0", "1.0"]
    resolve(page, "v2.0")
    expect(heading).to_contain_text("Resolved in 2.0")
    shop.send(1, "1.0.1", stuck=1)
    assert group(rig) == []
    expect(open_only_issue(rig, page)).to_contain_text("Resolved in 2.0")
    shop.send(1, "2.0", stuck=1)
    expect(open_only_issue(rig, page)).to_contain_text("Regressed")


@pytest.mark.parametrize(("release", "warning"), [("1.0", "No run has had the release"), ("", "name no release")])
def test_resolving_in_a_release_that_no_run_has_had_gets_a_warning(start, release, warning):
    rig, page = start()
    shop = Shop(rig)
    shop.send(1, release, stuck=1)
    open_only_issue(rig, page)
    resolve(page, "2.0")
    expect(page.locator("#said")).to_contain_text(warning)
    shop.send(1, release, stuck=1)
    expect(open_only_issue(rig, page)).to_contain_text("Resolved in 2.0" if release else "Regressed")
    expect(page.locator("#awaited")).to_have_count(1 if release else 0)


def test_an_alert_marked_wrong_leaves_the_rates_and_undoes_its_regression(start):
    rig, page = start()
    shop = Shop(rig)
    shop.send(2, "1.0", stuck=1)
    open_only_issue(rig, page)
    resolve(page)
    first, second = shop.send(2, "1.0", stuck=2)
    for team, state, rate in ((first, "Regressed", "50.0%"), (second, "Resolved", "25.0%")):
        group(rig)
        mark_wrong(page, team)
        expect(open_only_issue(rig, page)).to_contain_text(state)
        expect(page.locator("#releases")).to_contain_text(rate)
        page.goto("/findings")
        refreshed_until(page, page.locator("#modes dd").nth(1).get_by_text(rate))
    expect(page.locator("#modes dd").last).to_have_text("1")


def test_the_offered_override_leaves_room_and_keeps_the_dismissed_issue_away(start):
    def retry(name, times):
        team = Team(name)
        rig.send(team.stuck(times, "get[0]") + team.busy(3) + team.end(), after=1)
        group(rig)
        return team

    rig, page = start()
    mark_wrong(page, retry("wrong", 8))
    expect(page.locator(".offer")).to_contain_text("For tool get[0] of")
    button(page, "Apply override").click()
    expect(page.locator(".offer")).to_contain_text("An override is applied. For tool get[0] of")
    Reloader(rig.context, lambda: rig.settings).check()
    retry("longer", 11)
    page.goto("/")
    expect(page.locator("#issues")).to_contain_text("No unresolved issue")
    retry("endless", 40)
    assert [found.run for found in rig.findings(severity="page")] == ["wrong", "endless"]
    page.reload()
    expect(page.locator("#issues h3")).to_contain_text("get[0]")


def test_a_shorter_silence_says_until_when_and_the_issue_says_that_it_is_silenced(start):
    rig, page = start()
    looping(rig)
    page.goto("/silences")
    silence_tool(page, "7 days", "key rotation")
    expect(page.locator("li.silence")).to_have_count(1)
    silence_tool(page, "15 minutes", "lunch")
    expect(page.locator("#said")).to_have_text("Already silenced until 2026-09-28 14:13 UTC.")
    expect(page.locator("li.silence")).to_contain_text("key rotation; lunch")
    page.get_by_label("Service").fill("shop")
    silence_tool(page, "15 minutes", "")
    expect(page.locator("#said")).to_contain_text("Already silenced until 2026-09-28 14:13 UTC, by a wider silence")
    open_only_issue(rig, page)
    expect(page.locator("main")).to_contain_text("Silenced for another 7 days (key rotation; lunch)")
    expect(page.locator("#heading")).to_contain_text(f"pattern {rig.findings(severity='page')[0].pattern}")


def test_a_search_puts_names_first_and_explains_the_rest(start, monkeypatch):
    rig, page = start()
    for name, user in (("ticket-42", ""), ("ticket-420", ""), ("ticket-7", "customer-42")):
        rig.send([Team(name, service="Shop").start("Hello?", user=user)], after=1)
    group(rig)
    page.goto("/runs")
    page.get_by_label("Search", exact=True).fill("ticket 42")
    page.get_by_label("Service").fill("sHOP")
    button(page, "Search").click()
    names = page.locator("#runs tbody th > a")
    expect(names).to_have_text(["ticket-42", "ticket-420", "ticket-7"])
    expect(page.locator(".matched")).to_contain_text("user customer-42")
    monkeypatch.setattr(routes, "RUNS", 1)
    page.reload()
    for name in ("ticket-420", "ticket-7"):
        page.get_by_role("link", name="More").click()
        expect(names).to_have_text([name])
    page.goto("/runs?since=2026-09-22T00:00&until=2026-09-21T00:00")
    page.get_by_role("link", name="Swap the two times").click()
    expect(names).to_have_count(1)


@pytest.mark.parametrize("path", ["/", "/findings", "/runs"])
def test_a_chosen_filter_stays_and_the_releases_follow_the_service(start, path):
    def choose(name, value):
        field = page.locator(f"[name={name}]")
        field.fill(value) if path == "/runs" else field.select_option(value)
        page.get_by_role("heading", level=1).click()
        return field

    rig, page = start()
    for service, release in (("shop", "1.0"), ("depot", "7.0")):
        Shop(rig, service).send(1, release, stuck=1)
    group(rig)
    page.goto(f"{path}?service=shop&release=1.0")
    service = choose("service", "depot")
    Shop(rig, "archive").send(1, "0.1")
    group(rig)
    refresh(rig, page)
    expect(service).to_have_value("depot")
    expect(page.locator("[name=release]")).to_have_value("")
    assert page.locator("option[data-services]:not([disabled])").evaluate_all("all => all.map(o => o.value)") == ["7.0"]
    page.goto(f"{path}?service=depot&release=1.0")
    expect(page.locator("main")).to_contain_text("get_order" if path != "/runs" else "depot 7.0")


def test_a_half_typed_note_stays_though_the_run_ends(start):
    rig, page = start()
    team = looping(rig, stoppable=True)
    page.goto(f"/runs/{team.id}")
    button(page, "Send a note…").click()
    note = page.get_by_role("textbox", name="Note")
    note.fill("Use the arch")
    rig.send(team.end())
    refreshed_until(page, page.get_by_text("The run ended without recovering."))
    expect(note).to_have_value("Use the arch")
    expect(note).to_be_focused()
    button(page, "Send").click()
    expect(page.locator("dialog[open] .problem")).to_have_text("Not done: this run has already ended.")
    expect(note).to_have_value("Use the arch")


def test_every_form_can_be_found_again_after_a_refresh(start):
    """The script matches elements by id, so a form inside one that has none could be replaced."""
    rig, page = start()
    shop = Shop(rig)
    shop.send(1, "1.0", stuck=1)
    shop.send(1, "1.1")
    team = looping(rig, stoppable=True)
    open_only_issue(rig, page)
    paths = [page.url, "/", "/runs", "/findings", "/compare", "/silences", "/audit", f"/runs/{team.id}?at=3"]
    for path in paths:
        page.goto(path)
        assert page.locator("main form").count(), path
        assert page.locator("main :not([id]):has(form), main form:not([id], dialog > form)").count() == 0, path


def test_the_empty_page_gives_an_install_line_notices_refusals_and_then_links_to_the_run(start):
    rig, page = start()
    page.goto("/")
    expect(page.locator("#install")).to_contain_text("pip install")
    client_of(rig).post("/v1/traces", content=b"\xff\xff", headers={"content-type": "application/x-protobuf"})
    refreshed_until(page, page.get_by_text("Spans are being refused."))
    expect(page.locator("#refused-bad_request")).to_contain_text("refused 1 request")
    rig.send(Team("first-run").busy(1))
    refreshed_until(page, page.get_by_role("link", name="first-run"))


def test_a_phones_first_screen_has_the_loop_its_count_its_dollars_and_a_labelled_switch(start):
    rig, page = start(detection=PRICES, trace_url="http://localhost/{run}")
    team = Team("ticket-42", stoppable=True, model="large")
    rig.send([team.start("Refund it.", "chat-110", "customer-110"), *team.circling(25)], release="2.5")
    # What a small phone shows of a web page, between its browser's bars.
    page.set_viewport_size({"width": 375, "height": 553})
    page.goto(f"/runs/{team.id}")
    for shown in (page.locator("#lead-title"), figure(page, "Times"), figure(page, "Wasted")):
        expect(shown).to_be_in_viewport(ratio=1, timeout=2_000)
    page.goto("/")
    expect(page.locator("#looping .cost")).to_be_in_viewport(ratio=1)
    live = page.get_by_role("switch", name="Live")
    assert float(live.evaluate("one => getComputedStyle(one).fontSize").removesuffix("px")) >= 12
    live.click()
    expect(live).not_to_be_checked()


def test_a_loop_that_was_warned_of_and_then_alerted_for_is_one_problem(start):
    rig, page = start()
    team = looping(rig, rounds=20)
    assert {finding.severity for finding in rig.findings()} == {"warning", "page"}
    page.goto(f"/runs/{team.id}")
    expect(page.locator("[id^=finding-]")).to_have_count(1)
    expect(page.locator(".lead")).to_contain_text("first warned of at")
    page.goto("/findings")
    expect(page.locator("[id^=finding-]")).to_have_count(1)
    expect(page.locator("#findings")).to_contain_text("20 times")


def test_times_before_today_have_a_date(start):
    rig, page = start()
    team = looping(rig)
    rig.now += 2 * DAY
    page.goto(f"/runs/{team.id}")
    expect(page.locator("#heading")).to_contain_text("began 21 Sep, 14:13")
    expect(page.locator("#lead-title")).to_contain_text("since 21 Sep 14:13:20 UTC")
    expect(page.locator(".step .when").first).to_contain_text("21 Sep 14:13:20")


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("/runs?state=busy", "“state” must be running, idle, paused, ended, expired or looping."),
        ("/runs?since=yesterday", "“since” must be a date and time, such as 2026-03-01T14:30."),
        ("/?skip=-1", "“skip” must be at least 0."),
        ("/conversation", "“id” is missing."),
        ("/compare?service=%00", "“service” has a character that cannot be used."),
    ],
)
def test_a_wrong_value_is_explained_in_plain_words(start, path, told):
    _, page = start()
    page.goto(path)
    expect(page.locator("#error p").first).to_have_text(told)
