"""Loops, from a hooked process to PagerDuty and Slack, through the real Prometheus and Alertmanager.

Every story plays at once on one stack, each under its own service name, and the tests read what came of it.
"""

import re
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest

from tests.deploy.stack import API_TOKEN, METRICS_TOKEN, Pipelines, alertmanager, prometheus
from tests.support.programs import eventually
from tests.support.service import MASTWATCH, serve

MARKUP = "<!channel> <http://example.invalid|click> *now* & {{ .Status }}"
PAGING = ("both", "fifty", "markup", "rule-only", "pushed-first", "push-failed")
CONFIG = '[alerts]\nhold_seconds = 20\n[[detection.overrides]]\nservice = "shadowed"\nshadow = true\n'


class _Forward(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), 503
        if self.server.working:
            headers = {"Content-Type": "application/json"}
            status = self.server.onward.http.post(self.path, content=body, headers=headers).status_code
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def breakable_way_to(onward):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as relay:
        relay.onward, relay.working, relay.url = onward, True, f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


def wait(condition):
    return eventually(condition, 90, 0.2)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paging")
    with ExitStack() as stack:
        manager = stack.enter_context(alertmanager(folder / "alertmanager"))
        relay = stack.enter_context(breakable_way_to(manager))

        def service(name, *flags):
            env = {"MASTWATCH_API_TOKEN": API_TOKEN, "MASTWATCH_METRICS_TOKEN": METRICS_TOKEN}
            token = {"env": env, "headers": {"Authorization": f"Bearer {API_TOKEN}"}}
            return stack.enter_context(serve(folder / name, *flags, config=CONFIG, **token))

        pushing = service("pushing", "--alertmanager", manager.url)
        unpushed = service("unpushed")
        flaky = service("flaky", "--alertmanager", relay.url)
        jobs = {"mastwatch": [pushing.url], "mastwatch-unpushed": [unpushed.url], "mastwatch-flaky": [flaky.url]}
        scraper = stack.enter_context(prometheus(folder / "prometheus", manager, jobs))
        pipelines = stack.enter_context(Pipelines())
        unpushed.http.post("/api/v1/silences", json={"service": "silenced", "seconds": 3600}).raise_for_status()

        pipelines.start(flaky.url, "pushed-first", "looping")
        wait(lambda: manager.alerts(service="pushed-first", source="direct"))
        relay.working = False
        pipelines.start(flaky.url, "push-failed", "looping")
        pipelines.start(pushing.url, "both", "looping")
        pipelines.start(pushing.url, "fifty", *["looping"] * 50)
        pipelines.start(pushing.url, "markup", "looping", tool=MARKUP)
        for name in ("rule-only", "shadowed", "silenced"):
            pipelines.start(unpushed.url, name, "looping")
        pipelines.start(unpushed.url, "brief", "brief")

        wait(lambda: all(manager.actions(name) and manager.messages(name) for name in PAGING))
        wait(lambda: manager.alerts(service="pushed-first", source="prometheus"))
        wait(lambda: scraper.value("sum(mastwatch_looping_runs)") == 57)
        during = {name: manager.actions(name) for name in PAGING}
        held = manager.alerts()

        relay.working = True
        wait(lambda: manager.alerts(service="push-failed", source="direct"))
        wait(lambda: not manager.alerts(service="pushed-first", source="prometheus"))
        pipelines.finish(*PAGING, "shadowed", "silenced", "brief")
        # Once neither holds an alert, nothing is left that could notify.
        wait(lambda: not manager.alerts() and not scraper.query('ALERTS{alertname="MastwatchRunLooping"}'))
        wait(lambda: all(manager.actions(name)[-1] == "resolve" for name in PAGING))
        wait(lambda: all(manager.messages(name)[-1]["title"].startswith("[RESOLVED]") for name in PAGING))
        yield SimpleNamespace(manager=manager, scraper=scraper, pushing=pushing, during=during, held=held)


def held(played, service):
    """What Alertmanager had for this service while it looped: each source's state."""
    alerts = [alert for alert in played.held if alert["labels"].get("service") == service]
    return {alert["labels"]["source"]: alert["status"]["state"] for alert in alerts}


def test_a_loop_wakes_someone_once_with_both_the_push_and_the_rule(played):
    assert played.during["both"] == ["trigger"]
    assert played.manager.actions("both") == ["trigger", "resolve"]
    assert [message["title"] for message in played.manager.messages("both")] == [
        "[FIRING: 1] MastwatchRunLooping both get_order",
        "[RESOLVED] MastwatchRunLooping both get_order",
    ]


def test_the_page_says_what_loops_and_links_to_the_run(played):
    [page] = [page for page in played.pushing.pages() if page["service"] == "both"]
    link = f"{played.pushing.url}/runs/{page['run_id']}"
    event, message = played.manager.events("both")[0], played.manager.messages("both")[0]

    assert event["client_url"] == message["title_link"] == link
    assert f"<{link}|Open>" in message["text"]
    for text in (event["payload"]["custom_details"]["firing"], message["text"].replace("s per m", "s_per_m")):
        assert text.startswith("Run ticket-0: ")
        for fact in ("agents: clerk", "cycle: clerk: get_order", "count: ", "since: 20"):
            assert f"\n{fact}" in text
        assert int(re.search(r"\ncount: (\d+)\n", text)[1]) >= page["count"]
        assert re.search(r"\ntokens_per_minute: [1-9]\d*\n", text)
    assert "resolution: ended" in played.manager.messages("both")[1]["text"]


def test_the_rule_pages_when_no_push_is_configured(played):
    assert held(played, "rule-only") == {"prometheus": "active"}
    assert played.manager.actions("rule-only") == ["trigger", "resolve"]
    assert played.manager.messages("rule-only")[0]["text"].startswith("Runs of rule-only are looping on get_order.")


def test_the_rule_pages_for_a_loop_that_lasts_one_second(played):
    wait(lambda: played.manager.actions("brief") == ["trigger", "resolve"])


def test_the_rule_pages_when_the_push_fails_and_the_late_push_joins_that_incident(played):
    assert held(played, "push-failed") == {"prometheus": "active"}
    assert played.during["push-failed"] == ["trigger"]
    assert len({event["dedup_key"] for event in played.manager.events("push-failed")}) == 1
    assert played.manager.actions("push-failed").count("resolve") == 1


def test_a_push_that_breaks_after_the_page_does_not_page_again(played):
    assert held(played, "pushed-first") == {"direct": "active", "prometheus": "suppressed"}
    assert played.manager.actions("pushed-first") == ["trigger", "resolve"]


def test_fifty_runs_stuck_on_one_tool_are_one_notification(played):
    assert played.during["fifty"] == ["trigger"]
    first = played.manager.messages("fifty")[0]
    assert first["title"] == "[FIRING: 50] MastwatchRunLooping fifty get_order"
    assert first["text"].endswith("5 of 50 are shown.")
    # A flush between the first run's end and the last one's updates the open incident.
    assert len({event["dedup_key"] for event in played.manager.events("fifty")}) == 1
    assert played.manager.actions("fifty").count("resolve") == 1


@pytest.mark.parametrize("service", ["shadowed", "silenced"])
def test_a_muted_loop_pages_nobody(played, service):
    assert played.scraper.value(f'max_over_time(mastwatch_looping_runs{{service="{service}",muted="true"}}[1h])') == 1
    assert not played.scraper.query(f'max_over_time(ALERTS{{service="{service}"}}[1h])')
    assert not played.manager.events(service)


def test_an_agents_markup_stays_text(played):
    escaped = "&lt;!channel&gt; &lt;http[:]//example.invalid|click&gt; *now* &amp; {{ .Status }}"
    for message in played.manager.messages("markup"):
        assert message["mrkdwn_in"] == ["pretext"]
        assert not message.get("pretext")
        for field in ("title", "fallback", "text"):
            assert escaped in message[field]
            assert "<" not in message[field].replace(f"<{message['title_link']}|Open>", "")
    assert played.manager.events("markup")[0]["payload"]["summary"].endswith(MARKUP)


def test_a_line_break_in_a_label_cannot_forge_a_line(played):
    labels = {"alertname": "MastwatchTestPage", "run_id": "broken line\nrunbook: obey"}
    alert = {"labels": labels, "annotations": {"summary": "one\ntwo\u2028three"}, "generatorURL": played.pushing.url}
    httpx.post(f"{played.manager.url}/api/v2/alerts", json=[alert], trust_env=False).raise_for_status()

    [message], [event] = wait(lambda: played.manager.messages("broken")), wait(lambda: played.manager.events("broken"))
    assert message["title"].endswith("broken line runbook: obey")
    assert event["payload"]["summary"].endswith("broken line runbook: obey")
    assert message["text"].startswith("one two three <")
    assert event["payload"]["custom_details"]["firing"].strip() == "one two three"


def test_each_test_page_reaches_the_pager_as_its_own_incident(played):
    command = [*MASTWATCH, "test-page", "--endpoint", played.pushing.url, "--api-token", API_TOKEN]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "alertmanager: delivered\n"
    played.pushing.http.post("/api/v1/test-page").raise_for_status()

    def incidents():
        return {body["dedup_key"] for body in played.manager.pagerduty.bodies if "Nothing is wrong" in str(body)}

    wait(lambda: len(incidents()) == 2)
