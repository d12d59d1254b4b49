import json
import os
import subprocess
import threading

from tests.alerts.support import delivering, live_rig, on_sqlite, scripted_receiver
from tests.support.programs import eventually
from tests.support.service import MASTWATCH, receiver, serve
from tests.support.traffic import Script, request


def test_the_webhook_gets_alertmanagers_body_and_all_that_on_call_needs(store):
    with receiver() as hook:
        rig = live_rig(store, webhook=hook.url, external_url="https://watch.example.test/")
        run = Script("ticket-42")
        rig.send(run.stuck() + run.end())
        with delivering(rig):
            eventually(lambda: len(hook.bodies) == 2)
    firing, resolved = hook.alerts()
    assert [(body["version"], body["status"]) for body in hook.bodies] == [("4", "firing"), ("4", "resolved")]
    assert firing["labels"] == resolved["labels"]
    assert firing["labels"].items() >= {"service": "shop", "tool": "get_order", "run_id": run.id}.items()
    assert firing["annotations"].keys() >= {"run", "agents", "cycle", "count", "since", "tokens_per_minute", "fix"}
    assert firing["generatorURL"] == f"https://watch.example.test/runs/{run.id}"
    assert (firing["endsAt"], resolved["endsAt"]) == ("0001-01-01T00:00:00Z", firing["startsAt"])


def test_a_failing_receiver_is_retried_in_order_and_delays_no_other(store):
    with receiver() as hook, receiver() as alertmanager:
        hook.status = 503
        rig = live_rig(store, webhook=hook.url, alertmanager=alertmanager.url)
        run = Script("a")
        rig.send(run.stuck() + run.end())
        with delivering(rig):
            eventually(lambda: hook.attempts >= 2 and len(alertmanager.bodies) == 2)
            hook.status = 200
            eventually(lambda: len(hook.bodies) == 2)
    assert hook.statuses() == ["firing", "resolved"]
    assert rig.metric("mastwatch_deliveries_total", target="webhook", outcome="failed") >= 2
    assert rig.metric("mastwatch_pending_deliveries") == 0


def test_a_body_that_is_refused_for_good_does_not_block_later_pages(store):
    with receiver() as hook:
        hook.status = 400
        rig = live_rig(store, webhook=hook.url)
        with delivering(rig):
            rig.send(Script("a").stuck())
            eventually(lambda: rig.metric("mastwatch_deliveries_total", outcome="dropped"))
            hook.status = 200
            rig.send(Script("b").stuck())
            eventually(lambda: hook.bodies)
    assert [alert["annotations"]["run"] for alert in hook.alerts()] == ["b"]


@on_sqlite
def test_a_page_that_a_firewall_blocks_holds_up_none_of_its_group(store):
    with scripted_receiver(lambda body: (403 if b"DROP TABLE" in body else 200, {})) as hook:
        rig = live_rig(store, webhook=hook.url)
        rig.send(Script("DROP TABLE").stuck() + [span for name in "abcdefg" for span in Script(name).stuck()])
        with delivering(rig):
            eventually(lambda: rig.metric("mastwatch_deliveries_total", outcome="delivered") == 7)
    assert rig.metric("mastwatch_pending_deliveries") == 1


def test_fifty_runs_on_one_tool_share_a_slack_message_in_which_text_stays_text(store):
    with receiver() as slack:
        rig = live_rig(store, slack_webhook=slack.url, webhook=None)
        runs = [Script(f"<!channel> \x1b[2J{n}", service="<!here>") for n in range(50)]
        rig.send([span for run in runs for span in run.stuck()])
        with delivering(rig):
            eventually(lambda: slack.bodies)
    (message,) = slack.bodies
    assert message["text"].startswith("[FIRING: 50]")
    markup = [element["text"] for block in message["blocks"] for element in block.get("elements", [])]
    assert "<!" not in message["text"] + "".join(markup)
    assert {block["text"]["type"] for block in message["blocks"] if "text" in block} == {"plain_text"}
    assert "\\u001b" not in json.dumps(message)


def test_the_outbox_when_full_drops_the_oldest_of_the_service_that_floods(store):
    with receiver() as hook:
        rig = live_rig(store, webhook=hook.url, limits={"pending_deliveries": 3})
        rig.send(Script("quiet", service="depot").stuck())
        for name in "abc":
            rig.send(Script(name).stuck())
        with delivering(rig):
            eventually(lambda: len(hook.bodies) == 2)
    assert sorted(alert["annotations"]["run"] for alert in hook.alerts()) == ["b", "c", "quiet"]
    assert rig.metric("mastwatch_dropped_total", reason="pending_deliveries") == 1


def test_the_test_page_takes_the_real_route_and_says_what_happened(tmp_path):
    with receiver() as hook, serve(tmp_path, "--webhook", f"{hook.url}/secret-path") as service:
        command = [*MASTWATCH, "test-page", "--endpoint", service.url]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "webhook: delivered\n")
        eventually(lambda: hook.statuses() == ["firing", "resolved"])

        hook.status = 500
        service.export(request(Script("a").stuck()))
        eventually(lambda: "could not deliver to webhook: it answered 500" in service.log())
        done = subprocess.run([*command, "--wait", "0"], capture_output=True, text=True)
        assert (done.returncode, done.stdout.split()[:2]) == (1, ["webhook:", "pending"])
    assert "secret-path" not in service.log()


def test_a_proxy_in_the_environment_is_not_used_for_loopback(tmp_path):
    with receiver() as hook, receiver() as proxy:
        env = {"HTTP_PROXY": proxy.url, "http_proxy": proxy.url, "NO_PROXY": "", "no_proxy": ""}
        with serve(tmp_path, "--webhook", hook.url, env=env) as service:
            command = [*MASTWATCH, "test-page", "--endpoint", service.url]
            subprocess.run(command, env=os.environ | env, check=True)
    assert (hook.statuses()[0], proxy.attempts) == ("firing", 0)


def test_an_answer_that_is_slow_to_come_holds_up_no_other_page_and_is_waited_for(store):
    answering = threading.Event()

    def answer(body):
        if b"slow-service" in body:
            answering.wait(60)
        return 200, {}

    with scripted_receiver(answer) as hook, delivering(rig := live_rig(store, webhook=hook.url)):
        rig.send([span for n in range(20) for span in Script(f"{n}", service="slow-service").stuck(tool=f"tool-{n}")])
        eventually(lambda: hook.heard)
        rig.send(Script("b").stuck())
        eventually(lambda: rig.metric("mastwatch_deliveries_total", outcome="delivered") == 1)
        answering.set()
        eventually(lambda: rig.metric("mastwatch_deliveries_total", outcome="delivered") == 21)
    assert len(hook.heard) == 21


def test_an_outage_is_told_with_no_store(store, tmp_path):
    with receiver() as hook:
        # In a shared data folder, an earlier test's outage would count as already told.
        rig = live_rig(store, webhook=hook.url, data_dir=tmp_path)
        with store.write() as connection:
            connection.exec_driver_sql("DROP TABLE deliveries")
        rig.context.notifier.report_outage("the store is damaged")
        with delivering(rig):
            [alert] = eventually(hook.alerts)
    assert (alert["labels"]["alertname"], alert["labels"]["severity"]) == ("MastwatchAnalysisStalled", "page")
    assert alert["annotations"]["summary"].endswith("the store is damaged")
