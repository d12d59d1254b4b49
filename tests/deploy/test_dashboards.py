"""Every dashboard query, as Grafana would fill it in, on a real Prometheus that scrapes real processes."""

import math
import re
import time
from contextlib import ExitStack
from itertools import combinations

import pytest

from tests.deploy.shipped import DASHBOARDS, RECORDINGS, panels
from tests.deploy.stack import Pipelines, alertmanager, haproxy, prometheus
from tests.support.model_server import entry, model_server, says
from tests.support.programs import eventually
from tests.support.service import receiver, serve

VARIABLES = {"job": "mastwatch", "service": ".*", "release": ".*", "__range": "21600s", "__rate_interval": "5m"}
MODES, HEALTH = "failure-modes", "monitor-health"
LOOPING, ENDED = 8, 17
"""Runs, over both services."""
DETECTION = """
[detection]
prices = [{model = "small-model", input = 10, output = 25}]
"""
DOLLARS_A_CALL = 0.01


def wait(condition):
    return eventually(condition, 120, 0.3)


def start_single(stack, folder, flags, config):
    node = stack.enter_context(serve(folder / "service", *flags, config=config))
    return node.url, [node]


def start_cluster(stack, folder, flags, config):
    from tests.support.cluster import Cluster
    from tests.support.postgres import postgres
    from tests.support.rabbitmq import rabbitmq

    database, broker = stack.enter_context(postgres()), stack.enter_context(rabbitmq(folder / "rabbitmq"))
    cluster = stack.enter_context(Cluster(folder, broker, database.new_database(), *flags, config=config))
    nodes = cluster.start("receiver", "receiver", "worker", "worker")
    cluster.settle()
    return stack.enter_context(haproxy(folder / "haproxy", nodes[:2])), nodes


class Watched:
    def __init__(self, scraper, nodes):
        self.scraper = scraper
        self.nodes = nodes
        self.clustered = len(nodes) > 1

    def ask(self, target, **chosen):
        """Return the latest value of each of a panel's series, with its labels."""
        query = re.sub(r"\$(\w+)", lambda match: (VARIABLES | chosen)[match[1]], target["expr"])
        if target.get("instant"):
            return [(series["metric"], float(series["value"][1])) for series in self.scraper.query(query)]
        now = time.time()
        found = self.scraper.query(query, "query_range", start=now - 60, end=now, step=15)
        return [(series["metric"], float(series["values"][-1][1])) for series in found]

    def shown(self, dashboard, title, **chosen):
        """Return what a panel shows, by legend or by table row."""
        [panel] = [panel for _, panel in panels(dashboard) if panel["title"] == title]
        return {
            caption(panel, target, labels): value
            for target in panel["targets"]
            for labels, value in self.ask(target, **chosen)
        }

    def number(self, dashboard, title, **chosen):
        [value] = self.shown(dashboard, title, **chosen).values()
        return value


def shown_labels(panel, target):
    if panel["type"] == "table":
        places = panel["transformations"][0]["options"]["indexByName"]
        return sorted(places.keys() - {"Value"}, key=places.get)
    return re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))


def caption(panel, target, labels):
    template = target.get("legendFormat") or " ".join(f"{{{{{name}}}}}" for name in shown_labels(panel, target))
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels[match[1]], template)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(start_single, id="single"),
        pytest.param(start_cluster, id="cluster", marks=pytest.mark.cluster),
    ],
)
def watched(request, tmp_path_factory):
    """`shop` is done before the first scrape, so its counts are exact. `depot` goes on after it, and so has rates."""
    folder = tmp_path_factory.mktemp("dashboards")
    with ExitStack() as stack:
        manager = stack.enter_context(alertmanager(folder / "alertmanager"))
        model, broken = stack.enter_context(model_server()), stack.enter_context(receiver())
        model.default = lambda _: says(entry("2.3", "yes", "Your order left the depot on Monday."))
        broken.status = 503
        flags = ["--alertmanager", manager.url, "--webhook", broken.url]
        config = "second_opinion = true\n" + model.config(sample_rate=1, warning_checks_per_run=0) + DETECTION
        url, nodes = request.param(stack, folder, flags, config)

        def total(name):
            return sum(node.metric(f"mastwatch_{name}") for node in nodes)

        pipelines = stack.enter_context(Pipelines())
        pipelines.start(url, "shop", *["healthy"] * 9, "throttled", *["looping"] * 2, release="v1")
        pipelines.start(url, "shop", *["healthy"] * 2, *["looping"] * 6, release="v2")
        pipelines.start(url, "depot", "healthy")
        wait(lambda: total("looping_runs") == LOOPING and total("judge_sampled_runs_total") == ENDED - 4)
        wait(lambda: len(nodes[0].runs(service="shop")) == 20 and total("model_calls_total") == 10 * LOOPING + 14)

        scraper = stack.enter_context(prometheus(folder / "prometheus", manager, {"mastwatch": [n.url for n in nodes]}))
        pipelines.start(url, "depot", *["healthy"] * 2, "throttled")
        wait(lambda: scraper.value("sum(mastwatch_judge_sampled_runs_total)") == ENDED - 1)
        # Those may all have gone to a worker that had not seen `depot`, and a counter's first sample makes no rate.
        pipelines.start(url, "depot", "healthy")
        wait(lambda: scraper.value("sum(mastwatch_judge_sampled_runs_total)") == ENDED)
        # The other processes' scrapes and the recording rules follow a moment later.
        sent = time.time()
        wait(lambda: scraper.value("min(timestamp(up))") > sent)
        judged = 'sum(service_mode:mastwatch_runs_checked:increase1h{mode="2.3", found_by="judge"})'
        wait(lambda: (scraper.value(judged) or 0) >= ENDED)
        yield Watched(scraper, nodes)


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_every_query_returns_data_with_the_labels_that_its_panel_shows(watched, dashboard):
    wrong = []
    for row, panel in panels(dashboard):
        for target in panel["targets"]:
            found = watched.ask(target)
            expected = set(shown_labels(panel, target))
            if row == "Cluster" and not watched.clustered:
                right = not found
            else:
                captions = {caption(panel, target, labels) for labels, _ in found if expected <= labels.keys()}
                right = found and len(captions) == len(found) and all(math.isfinite(value) for _, value in found)
            if not right:
                wrong.append((panel["title"], target["refId"], found))
    assert not wrong


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_every_filter_offers_its_values(watched, dashboard):
    offered = {"job": {"mastwatch"}, "service": {"shop", "depot"}, "release": {"v1", "v2"}}
    filters = [variable for variable in DASHBOARDS[dashboard]["templating"]["list"] if variable["type"] == "query"]
    assert filters
    for variable in filters:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = watched.ask({"expr": series, "instant": True})
        assert {labels[label] for labels, _ in found} == offered[variable["name"]]


def test_every_rule_evaluates_and_the_hourly_ones_record(watched):
    def health():
        groups = watched.scraper.http.get("/api/v1/rules").json()["data"]["groups"]
        return {rule["health"] for group in groups for rule in group["rules"]}

    wait(lambda: "unknown" not in health())
    assert health() == {"ok"}
    hourly = {rule["record"] for rule in RECORDINGS if rule["record"].endswith("1h")}
    assert {name for name in hourly if not watched.scraper.query(name)} == set()


def test_the_failure_modes_are_those_of_the_runs_that_were_sent(watched):
    def shop(title, **chosen):
        return {name: value for name, value in watched.shown(MODES, title, service="shop", **chosen).items() if value}

    assert shop("Looping now") == shop("Alerts") == {"": LOOPING}
    assert shop("Looping runs") == {"shop": LOOPING}
    assert shop("What is looping") == {"shop get_order false": LOOPING}
    assert shop("Runs") == {"": 20}
    assert shop("Runs", release="v2") == {"": 8}
    assert shop("Runs with a failure") == {"": 8 / 20}
    assert shop("By mode, found by rules") == {"1.3 Step repetition": 8 / 20}
    assert shop("By mode, found by rules", release="v2") == {"1.3 Step repetition": 6 / 8}
    assert shop("By mode, found by the judge") == {"2.3 Task derailment": 1}
    assert shop("By category, found by rules") == {"system_design": 8 / 20}
    assert shop("Runs behind these rates") == {"all runs": 20, "judged": 12}
    assert shop("By release") == {"shop v1": 2 / 12, "shop v2": 6 / 8}
    assert shop("Modes by release") == {"shop v1 1.3 Step repetition": 2 / 12, "shop v2 1.3 Step repetition": 6 / 8}
    assert shop("Modes by agent") == {"shop clerk 1.3 Step repetition": 8 / 20}
    assert shop("Provider faults and failing runs") == {"provider: rate_limit": 1, "agents: runs with a failure": 8}
    wasted = sum(node.metric("mastwatch_tokens_wasted_total") for node in watched.nodes)
    assert wasted > 0
    assert shop("Tokens wasted") == {"": wasted}


def test_money_and_errors_are_those_of_the_calls_that_were_sent(watched):
    def shop(title):
        return watched.shown(MODES, title, service="shop")

    calls = 10 * LOOPING + 12
    spent = pytest.approx(calls * DOLLARS_A_CALL)
    assert shop("Dollars spent") == {"": spent}
    assert (shop("Dollars by model")["small-model"], shop("Dollars by agent")["clerk"]) == (spent, spent)
    assert shop("Dollars an hour") == {"shop": spent}
    assert shop("Dollars by tool") == {"get_order": spent}
    assert 0 < shop("Dollars wasted")[""] <= 10 * LOOPING * DOLLARS_A_CALL + 1e-9
    assert shop("Calls with no price") == shop("Runs stopped") == {"": 0}
    assert shop("Tokens by agent and model")["shop clerk small-model"] == calls * 940
    assert shop("Errors by agent and tool") == {"shop clerk get_order": pytest.approx(10 * LOOPING / calls)}


def test_a_service_with_no_loop_shows_zero(watched):
    assert watched.number(MODES, "Looping now", service="depot") == 0


def test_what_processes_share_is_counted_once(watched):
    assert watched.number(HEALTH, "Processes up") == len(watched.nodes)
    assert watched.number(HEALTH, "Live runs") == LOOPING
    assert watched.shown(HEALTH, "Waiting for delivery")["webhook"] == LOOPING
    wait(lambda: watched.number(HEALTH, "Alerts waiting") == LOOPING)
    assert 4 < watched.shown(HEALTH, "Budget")["left today"] < 5
    if watched.clustered:
        receivers, workers = watched.nodes[:2], watched.nodes[2:]
        assert all(node.metric("mastwatch_spans_total") for node in receivers)
        assert all(node.metric("mastwatch_runs_total", service="shop") for node in workers)
        partitions = watched.shown(HEALTH, "Partitions")
        assert partitions["owned"] == partitions["configured"] == len(watched.shown(HEALTH, "Lag")) == 4


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_panels_have_their_own_ids_and_places(dashboard):
    everything = DASHBOARDS[dashboard]["panels"]
    assert len({panel["id"] for panel in everything}) == len(everything)
    places = [panel["gridPos"] for panel in everything]
    assert all(place["x"] + place["w"] <= 24 for place in places)
    for one, other in combinations(places, 2):
        assert any(
            a[start] + a[size] <= b[start] for a, b in ((one, other), (other, one)) for start, size in ("xw", "yh")
        )
