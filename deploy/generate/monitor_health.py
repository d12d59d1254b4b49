"""The dashboard about mastwatch itself.

Values that each process counts are summed. Values read from the shared store are the same on every process, so the
queries take their max or min.
"""

from __future__ import annotations

from typing import Any

from deploy.generate.panels import DOLLARS, Panel, assemble, graph, number, ranking

JOB = '{job="$job"}'


def build() -> dict[str, Any]:
    rows = {
        "Now": _now(),
        "Ingest": _ingest(),
        "Analysis": _analysis(),
        "Alerts": _alerts(),
        "Second opinion": _second_opinion(),
        "Judge": _judge(),
        "Cluster": _cluster(),
        "Processes": _processes(),
    }
    return assemble("mastwatch: monitor health", "mastwatch-monitor-health", {"job": "mastwatch_build_info"}, rows)


def _rate(counter: str, by: str = "") -> str:
    return f"sum by ({by}) (rate(mastwatch_{counter}{JOB}[$__rate_interval]))"


def _counter(title: str, about: str, counter: str, *labels: str, span: int = 8) -> Panel:
    legend = " ".join(f"{{{{{label}}}}}" for label in labels)
    return graph(title, about, {legend: _rate(f"{counter}_total", ", ".join(labels))}, "cps", span)


def _now() -> list[Panel]:
    return [
        number("Processes up", "Those that answered the last scrape.", f"sum(up{JOB})"),
        number("Processes down", "Those that failed the last scrape.", f"sum(1 - up{JOB})", red_from=1),
        number("Live runs", "Capped by limits.live_runs.", f"sum(mastwatch_live_runs{JOB})"),
        number("Alerts waiting", "Over all targets. Updates about one cause wait for minutes.", f"sum({_waiting()})"),
        number(
            "Config refused",
            "Processes that refused the config file and run on the old settings.",
            f"sum(1 - mastwatch_config_reload_ok{JOB})",
            red_from=1,
        ),
        number("Store", "Capped by retention.max_megabytes.", f"max(mastwatch_store_bytes{JOB})", "bytes"),
    ]


def _ingest() -> list[Panel]:
    return [
        _counter("Spans", "Ignored spans are not about agents. Rejected ones could not be read.", "spans", "outcome"),
        _counter("OTLP requests", "Senders retry overloaded and unavailable ones.", "ingest_requests", "outcome"),
        _counter("Blind spots", "Telemetry that hides part of a run.", "blind_spots", "kind"),
    ]


def _analysis() -> list[Panel]:
    buckets = _rate("analysis_delay_seconds_bucket", "le")
    return [
        graph(
            "Delay",
            "From a request's arrival until its spans have been read.",
            {name: f"histogram_quantile({quantile}, {buckets})" for name, quantile in (("p50", 0.5), ("p99", 0.99))},
            "s",
            8,
        ),
        graph("Backlog", "Acknowledged and not yet analysed.", {"spans": f"sum(mastwatch_backlog_spans{JOB})"}, span=8),
        graph(
            "Events",
            "Duplicates come from retries and replays, and change no finding.",
            {"analysed": _rate("events_total"), "duplicates": _rate("duplicate_events_total")},
            "cps",
            8,
        ),
        _counter("Dropped", "Items dropped at a limit.", "dropped", "reason"),
        _counter("Errors", "The service's own failures. Its log has the details.", "errors", "cause"),
        _counter("Retention", "Deletions by size cut history short of retention.days.", "retention_deleted", "limit"),
        graph(
            "Self-check",
            "Time since the service last detected the test loop that it sends itself each minute.",
            {"age": f"max(mastwatch_self_check_age_seconds{JOB})"},
            "s",
        ),
        _counter("Store repairs", "Damaged data that was set aside.", "store_repairs", "kind", span=12),
    ]


def _waiting() -> str:
    return f"max by (target) (mastwatch_pending_deliveries{JOB})"


def _alerts() -> list[Panel]:
    return [
        _counter("Deliveries", "A partial one missed a replica of Alertmanager.", "deliveries", "target", "outcome"),
        graph("Waiting for delivery", "Empty while no target is set.", {"{{target}}": _waiting()}, span=8),
        _counter("Findings by detector", "A noisy detector shows here.", "detector_findings", "detector", "severity"),
    ]


def _second_opinion() -> list[Panel]:
    off = "Empty while the second opinion is off."
    spent = {
        "second opinion": f"sum(increase(mastwatch_second_opinion_spend_dollars_total{JOB}[1h]))",
        "watched agents": f"sum(increase(mastwatch_dollars_total{JOB}[1h]))",
    }
    missing = {
        "failed: {{cause}}": _rate("second_opinion_failures_total", "cause"),
        "skipped: {{reason}}": _rate("second_opinion_skips_total", "reason"),
    }
    return [
        _counter("Verdicts", off, "second_opinion_checks", "verdict"),
        graph("Checks with no answer", f"The rules then decide alone. {off}", missing, "cps", 8),
        graph("Spent in the hour before", off, spent, DOLLARS, 8),
    ]


def _judge() -> list[Panel]:
    off = "Empty while the judge is off."
    budget = {
        "left today": f"min(mastwatch_judge_budget_remaining_dollars{JOB})",
        "spent in the hour before": f"sum(increase(mastwatch_judge_spend_dollars_total{JOB}[1h]))",
    }
    return [
        _counter("Checks", f"Any outcome but ok is the cause of a failure. {off}", "judge_checks", "outcome"),
        _counter("Skipped checks", f"Checks that were due and did not run. {off}", "judge_skips", "reason"),
        graph("Budget", f"It starts anew at 00:00 UTC. {off}", budget, DOLLARS, 8),
        _counter("Tokens", off, "judge_tokens", "kind"),
        _counter(
            "Dropped verdicts", f"Positive verdicts that were rejected. {off}", "judge_dropped_verdicts", "reason"
        ),
        graph("Queued checks", off, {"checks": f"sum(mastwatch_judge_queued_checks{JOB})"}, span=8),
    ]


def _cluster() -> list[Panel]:
    single = "Empty for a single process."
    owned = {
        "{{instance}}": f"mastwatch_cluster_owned_partitions{JOB}",
        "owned": f"sum(mastwatch_cluster_owned_partitions{JOB})",
        "configured": f"max(mastwatch_cluster_partitions{JOB})",
    }
    disruptions = {
        name.replace("_", " "): f"sum(increase(mastwatch_cluster_{name}_total{JOB}[5m]))"
        for name in ("takeovers", "lost_batches", "stream_resets", "cut_spans")
    }
    lag = f"max by (partition) (mastwatch_cluster_lag_seconds{JOB})"
    return [
        graph("Lag", f"The age of the newest message analysed. {single}", {"{{partition}}": lag}, "s"),
        graph("Partitions", f"Each needs one worker. {single}", owned),
        graph("Broker reachable", f"1 is yes. {single}", {"{{instance}}": f"mastwatch_cluster_broker_up{JOB}"}),
        graph("Takeovers and losses", f"In the 5 minutes before each point. {single}", disruptions),
    ]


def _processes() -> list[Panel]:
    cores = f"rate(process_cpu_seconds_total{JOB}[$__rate_interval])"
    return [
        graph("CPU", "In cores. A process can use little more than one.", {"{{instance}}": cores}, span=8),
        graph("Memory", "Resident.", {"{{instance}}": f"process_resident_memory_bytes{JOB}"}, "bytes", 8),
        ranking(
            "Versions",
            "Processes by version.",
            f"count by (version) (mastwatch_build_info{JOB})",
            ["version"],
            "processes",
            span=8,
        ),
    ]
