"""The recording rules for failure-mode rates, money, stops and nudges."""

from __future__ import annotations

from typing import Any

RUNS = "service_release:mastwatch_runs:increase1h"
AFFECTED = "service_release_mode:mastwatch_runs_affected:increase1h"
CHECKED = "service_release_mode:mastwatch_runs_checked:increase1h"
FAILING = "service_release:mastwatch_runs_failing:increase1h"
CATEGORY_AFFECTED = "service_release_category:mastwatch_runs_affected:increase1h"
AGENT_RUNS = "service_agent:mastwatch_runs:increase1h"
AGENT_AFFECTED = "service_agent_mode:mastwatch_runs_affected:increase1h"
JUDGED = "service_release:mastwatch_judge_sampled_runs:increase1h"
UNKNOWN = "service_release_mode:mastwatch_judge_sampled_runs_unknown:increase1h"
PROVIDER_FAULTS = "service_kind:mastwatch_provider_faults:increase1h"
DOLLARS = "service:mastwatch_dollars:increase1h"
DOLLARS_WASTED = "service_mode:mastwatch_dollars_wasted:increase1h"
MODEL_DOLLARS = "service_agent_model:mastwatch_dollars:increase1h"
TOOL_DOLLARS = "service_agent_tool:mastwatch_dollars:increase1h"
STOPS = "service_by:mastwatch_stops:increase1h"
NUDGES = "service_by:mastwatch_nudges:increase1h"


def counted(counter: str, by: str, window: str) -> str:
    """Return a query for how much `counter` grew in `window`, summed over processes.

    A new service's or release's first runs are counted before Prometheus first sees the series, and `increase` leaves
    that first value out. It is added here for each series that began in the window.
    """
    first_value = f"min_over_time({counter}[{window}]) unless last_over_time({counter}[{window}] offset {window})"
    return (
        f"sum by ({by}) (\n"
        f"  increase({counter}[{window}])\n"
        f'  or label_replace({first_value}, "part", "first", "", "")\n'
        ")"
    )


def share(part: str, whole: str, by: str, split_by: str = "") -> str:
    """Return a query for `part` over `whole`. `split_by` is a label that only `part` has.

    A run counts when it starts and its failure comes later, so a window can hold more failures than runs.
    """
    parts, matching = (f"{by}, {split_by}", f"on ({by}) group_left () ") if split_by else (by, "")
    return f"clamp_max(sum by ({parts}) ({part}) / {matching}(sum by ({by}) ({whole}) > 0), 1)"


def groups() -> list[dict[str, Any]]:
    return [
        {"name": "mastwatch-rates", "interval": "30s", "rules": [*_counts(), *_rates(), *_day_before()]},
        {"name": "mastwatch-money", "interval": "30s", "rules": _money()},
    ]


def _rule(name: str, query: str, found_by: str = "") -> dict[str, Any]:
    return {"record": name, "expr": query} | ({"labels": {"found_by": found_by}} if found_by else {})


def _hourly(name: str, counter: str, found_by: str = "") -> dict[str, Any]:
    labels = name.partition(":")[0].split("_")
    return _rule(name, counted(f"mastwatch_{counter}_total", ", ".join(["job", *labels]), "1h"), found_by)


def _counts() -> list[dict[str, Any]]:
    each_mode = "on (job, service, release) group_right"
    return [
        _hourly(RUNS, "runs"),
        _hourly(FAILING, "runs_failing"),
        _hourly(CATEGORY_AFFECTED, "category_runs_affected"),
        _hourly(AGENT_RUNS, "agent_runs"),
        _hourly(AGENT_AFFECTED, "agent_runs_affected"),
        _hourly(PROVIDER_FAULTS, "provider_faults"),
        _hourly(AFFECTED, "runs_affected", "rules"),
        _rule(CHECKED, f'{RUNS} + {each_mode} () 0 * {AFFECTED}{{found_by="rules"}}', "rules"),
        # The judge sees a random sample. A run on which it reached no verdict counts as neither checked nor affected.
        _hourly(JUDGED, "judge_sampled_runs"),
        _hourly(UNKNOWN, "judge_sampled_runs_unknown"),
        _hourly(AFFECTED, "judge_sampled_runs_affected", "judge"),
        _rule(CHECKED, f"{JUDGED} - {each_mode} () {UNKNOWN}", "judge"),
    ]


def _rates() -> list[dict[str, Any]]:
    service, mode = "job, service", "job, service, mode, found_by"
    return [
        _rule("service_mode:mastwatch_runs_affected:increase1h", f"sum by ({mode}) ({AFFECTED})"),
        _rule("service_mode:mastwatch_runs_checked:increase1h", f"sum by ({mode}) ({CHECKED})"),
        _rule("service_mode:mastwatch_runs_affected:ratio1h", share(AFFECTED, CHECKED, mode)),
        _rule("service_release_mode:mastwatch_runs_affected:ratio1h", share(AFFECTED, CHECKED, f"{mode}, release")),
        _rule("service_category:mastwatch_runs_affected:ratio1h", share(CATEGORY_AFFECTED, RUNS, service, "category")),
        _rule(
            "service_agent_mode:mastwatch_runs_affected:ratio1h",
            share(AGENT_AFFECTED, AGENT_RUNS, f"{service}, agent", "mode"),
        ),
        _rule("service:mastwatch_runs_failing:ratio1h", share(FAILING, RUNS, service)),
    ]


def _money() -> list[dict[str, Any]]:
    return [
        _hourly(DOLLARS, "dollars"),
        _hourly(DOLLARS_WASTED, "dollars_wasted"),
        _rule("service:mastwatch_dollars_wasted:ratio1h", share(DOLLARS_WASTED, DOLLARS, "job, service")),
        _hourly(MODEL_DOLLARS, "usage_dollars"),
        _hourly(TOOL_DOLLARS, "usage_tool_dollars"),
        _hourly(STOPS, "stops"),
        _hourly(NUDGES, "nudges"),
    ]


def _day_before() -> list[dict[str, Any]]:
    # One sample an hour, so that no run counts twice; the offset keeps the last hour out of its own baseline.
    affected, checked = (
        f"sum_over_time(service_mode:mastwatch_runs_{count}:increase1h[1d:1h] offset 1h)"
        for count in ("affected", "checked")
    )
    return [
        _rule("service_mode:mastwatch_runs_checked:increase_day_before", checked),
        _rule("service_mode:mastwatch_runs_affected:ratio_day_before", f"{affected} / ({checked} > 0)"),
    ]
