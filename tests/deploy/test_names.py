"""The rules, the dashboards and the docs speak of the metrics that the service has.

Prometheus answers a misspelt name with an empty result, so an alert on one would simply never fire.
"""

import re
from collections import defaultdict
from types import SimpleNamespace

import pytest

from mastwatch.config.detection import DetectionConfig
from mastwatch.config.judge import JudgeConfig
from mastwatch.engine import Engine
from mastwatch.events import Event
from mastwatch.judge.budget import BudgetMetrics
from mastwatch.judge.metrics import JudgeMetrics
from mastwatch.judge.opinion.metrics import SecondOpinionMetrics
from mastwatch.metrics.registry import Metrics
from mastwatch.metrics.usage import UsageMetrics
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.health import HealthMetrics
from tests.deploy.shipped import ALERTS, CASES, DASHBOARDS, DOCS, RECORDINGS, panels

SELECTOR = re.compile(r"(?<![\w:])((?:\w+:)?mastwatch_[a-z_]++(?!\*)(?::\w+)?)(?:\{([^}]*)\})?")
MATCHER = re.compile(r'(\w+)(=~|!~|!=|=)"([^"]*)"')
RECORDED = {rule["record"] for rule in RECORDINGS}
# Prometheus adds the first two. Agents and operators choose the others' values.
TARGET_LABELS = {"job", "instance"}
OPEN_LABELS = {"service", "release", "agent", "tool", "model", "detector", "partition", "version", "mode"}
PYTEST_OPTIONS = {"mastwatch_config"}
QUESTION = {"name": "rude", "ask": "Is an agent rude to the user?"}
PAGES = [page.relative_to(DOCS) for page in DOCS.rglob("*.md")]


@pytest.fixture(scope="module")
def exposed():
    """`types` by metric, and `labels` with their values by sample name, once a loop has touched every metric."""
    metrics = Metrics()
    usage = UsageMetrics(metrics, 10)
    HealthMetrics(metrics)
    engine = metrics.engines["only"] = Engine(DetectionConfig(), track_changes=True)
    for _ in range(12):
        engine.feed(Event(run="r", kind="tool", agent="clerk", tool="get_order", result="403", error=True))
    engine.feed(Event(run="r", kind="model", agent="clerk", model="m"))
    changes = engine.take_changes()
    usage.count(changes)
    metrics.count_changes(changes)
    metrics.count_findings(changes.findings)
    for target in ("webhook", "alertmanager", "slack"):
        metrics.declare_target(target)
    JudgeMetrics(metrics, 10, JudgeConfig(questions=[QUESTION])).expect(changes.new_runs[0])
    SecondOpinionMetrics(metrics, usage.dollars)
    BudgetMetrics(metrics)
    ClusterMetrics(metrics).lags = lambda: {0: 0.0}

    types, labels = {}, defaultdict(lambda: defaultdict(set))
    for family in metrics.registry.collect():
        if family.name.startswith("mastwatch_"):
            assert family.samples, f"give {family.name} a sample here"
            types[family.name + "_total" * (family.type == "counter")] = family.type
            for sample in family.samples:
                its_labels = labels[sample.name]
                for label, value in sample.labels.items():
                    its_labels[label].add(value)
    labels["mastwatch_looping_runs"]["muted"].add("true")
    return SimpleNamespace(types=types, labels=dict(labels))


def unknown_names(text, exposed):
    for name, matchers in SELECTOR.findall(text):
        if name in RECORDED | PYTEST_OPTIONS or exposed.types.get(name) == "histogram":
            continue
        if name not in exposed.labels:
            yield name
            continue
        for label, operator, value in MATCHER.findall(matchers):
            if label in TARGET_LABELS:
                continue
            known = exposed.labels[name].get(label)
            values = value.split("|") if "~" in operator else [value]
            if known is None or (label not in OPEN_LABELS and not known.issuperset(values)):
                yield f"{name}: {label}{operator}{value}"


def test_a_misspelt_metric_label_or_value_is_noticed(exposed):
    wrong = [
        "mastwatch_span_total",
        'mastwatch_spans_total{result="accepted"}',
        'mastwatch_spans_total{outcome=~"accepted|refused"}',
        "service:mastwatch_runs_failing:ratio2h",
    ]
    assert len(list(unknown_names(" + ".join(wrong), exposed))) == len(wrong)


SOURCES = {
    "alerts": lambda: [rule["expr"] for rule in ALERTS.values()],
    "recordings": lambda: [rule["expr"] for rule in RECORDINGS],
    "cases": lambda: [given["series"] for case in CASES for given in case["input_series"]],
    "dashboards": lambda: [
        target["expr"] for name in DASHBOARDS for _, panel in panels(name) for target in panel["targets"]
    ],
    "docs": lambda: [(DOCS / page).read_text() for page in PAGES],
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_metric_label_and_value_that_is_named_exists(exposed, source):
    text = "\n".join(SOURCES[source]())
    assert SELECTOR.search(text)
    assert not set(unknown_names(text, exposed))


def rows(page, first_cell):
    """The table rows whose first cell matches, by the pattern's group."""
    found = re.findall(rf"^\| {first_cell} \|(.*)\|$", (DOCS / page).read_text(), re.MULTILINE)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in found}


def quoted(text):
    return set(re.findall("`([^`]+)`", text))


def test_the_doc_lists_every_metric_with_its_type_and_labels(exposed):
    table = rows("reference/metrics.md", r"`(mastwatch_\w+)`")
    listed = {name: (cells[0], quoted(cells[1])) for name, cells in table.items()}
    assert listed == {name: (kind, set(exposed.labels.get(name, ()))) for name, kind in exposed.types.items()}


def test_the_doc_lists_every_recording_rule():
    assert set(re.findall(r"`(\w+:\w+:\w+)`", (DOCS / "reference/prometheus-rules.md").read_text())) == RECORDED


def test_the_doc_lists_every_alert_with_its_severity_and_delay():
    table = rows("reference/prometheus-rules.md", r"\[(\w+)\]\(\.\./runbook\S+")
    listed = {name: (cells[0], cells[2]) for name, cells in table.items()}
    assert listed == {name: (rule["labels"]["severity"], rule.get("for", "0s")) for name, rule in ALERTS.items()}


def runbook():
    entries = (DOCS / "runbook.md").read_text().split("\n## ")[1:]
    return dict(entry.split("\n", 1) for entry in entries)


def test_each_alert_links_to_its_own_runbook_entry():
    assert set(runbook()) == {*ALERTS, "MastwatchTestPage", "MastwatchNewIssue", "MastwatchIssueRegressed"}
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


@pytest.mark.parametrize(
    ("alert", "metric", "label", "harmless"),
    [
        ("MastwatchBlind", "blind_spots", "kind", []),
        ("MastwatchDropping", "dropped", "reason", ["label_values", "agents_per_run", "deleted_run"]),
        ("MastwatchErrors", "errors", "cause", []),
        ("MastwatchJudgeFailing", "judge_checks", "outcome", ["ok"]),
        ("MastwatchSecondOpinionMissing", "second_opinion_skips", "reason", ["shutdown"]),
        ("MastwatchRefusingSpans", "ingest_requests", "outcome", ["ok"]),
    ],
)
def test_the_runbook_explains_each_cause_that_an_alert_can_have(exposed, alert, metric, label, harmless):
    causes = exposed.labels[f"mastwatch_{metric}_total"][label] - set(harmless)
    assert causes - quoted(runbook()[alert]) == set()
