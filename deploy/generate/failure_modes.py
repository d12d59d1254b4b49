"""The dashboard about the agents."""

from __future__ import annotations

from typing import Any

from deploy.generate import recording
from deploy.generate.panels import DOLLARS, SHARE, Panel, assemble, graph, number, ranking
from deploy.generate.recording import counted, share
from mastwatch.taxonomy import MODES

SERVICE = 'job="$job", service=~"$service"'
RELEASE = f'{SERVICE}, release=~"$release"'
HOURLY = "Each point covers the hour before it."

RUNS = f"{recording.RUNS}{{{RELEASE}}}"
FAILING = f"{recording.FAILING}{{{RELEASE}}}"


def build() -> dict[str, Any]:
    filters = {
        "job": "mastwatch_build_info",
        "service": 'mastwatch_runs_total{job="$job"}',
        "release": f"mastwatch_runs_total{{{SERVICE}}}",
    }
    rows = {
        "Now": _now(),
        "Rates": _rates(),
        "By service, release and agent": _breakdown(),
        "Money": _money(),
        "By model, agent and tool": _usage(),
        "Stops and nudges": _interventions(),
        "Tokens wasted": _waste(),
        "The provider's faults beside the agents' errors": _blame(),
    }
    return assemble("mastwatch: failure modes", "mastwatch-failure-modes", filters, rows)


def _named(query: str) -> str:
    """Add each mode's name as the label `name`. The metrics carry only its number."""
    names = " or ".join(
        f'label_replace(label_replace(vector(1), "mode", "{mode.id}", "", ""), "name", "{mode.name}", "", "")'
        for mode in MODES.values()
    )
    return f"({query}) * on (mode) group_left (name) ({names})"


def _mode_share(found_by: str, by: str) -> str:
    chosen = f'{{{RELEASE}, found_by="{found_by}"}}'
    return share(recording.AFFECTED + chosen, recording.CHECKED + chosen, by)


def _in_range(counter: str, selector: str, by: str = "") -> str:
    return f"round({_amount(counter, selector, by)})"


def _amount(counter: str, selector: str = SERVICE, by: str = "") -> str:
    return counted(f"mastwatch_{counter}_total{{{selector}}}", by, "$__range")


def _hourly(rule: str, by: str) -> dict[str, str]:
    """Return a graph's query for a recording rule, with one line for each value of the label `by`."""
    return {f"{{{{{by}}}}}": f"sum by ({by}) ({rule}{{{SERVICE}}})"}


def _error_share(counter: str) -> str:
    calls = f"rate(mastwatch_{counter}_total{{{SERVICE}%s}}[$__rate_interval])"
    return share(calls % ', outcome="error"', calls % "", "service")


def _now() -> list[Panel]:
    looping = f"mastwatch_looping_runs{{{SERVICE}}}"
    # A service has no series while nothing loops, so zero is filled in, but only while mastwatch is being scraped.
    zero = '0 * sum(mastwatch_live_runs{job="$job"})'
    return [
        number("Looping now", "Muted runs included.", f"sum({looping}) or {zero}", red_from=1),
        number("Live runs", "Of all services.", 'sum(mastwatch_live_runs{job="$job"})'),
        number("Runs", "Begun in the time range.", _in_range("runs", RELEASE)),
        number(
            "Runs with a failure",
            "The share of the time range's runs in which a rule found any mode.",
            share(_in_range("runs_failing", RELEASE), _in_range("runs", RELEASE), ""),
            SHARE,
        ),
        number("Alerts", "In the time range.", _in_range("pages", SERVICE)),
        number("Tokens wasted", "Spent without progress in the time range.", _in_range("tokens_wasted", SERVICE)),
        ranking(
            "What is looping",
            "A muted run is in shadow mode or under a silence, and pages nobody.",
            f"sum by (service, tool, muted) ({looping}) > 0",
            ["service", "tool", "muted"],
            "runs",
        ),
        graph("Looping runs", "Muted runs included.", {"{{service}}": f"sum by (service) ({looping} > 0)"}),
    ]


def _rates() -> list[Panel]:
    categories = f"{recording.CATEGORY_AFFECTED}{{{RELEASE}}}"
    return [
        graph(
            "By mode, found by rules",
            f"The share of all runs. {HOURLY}",
            {"{{mode}} {{name}}": _named(_mode_share("rules", "mode"))},
            SHARE,
        ),
        graph(
            "By mode, found by the judge",
            f"The share of the sampled runs that got a verdict. Empty while the judge is off. {HOURLY}",
            {"{{mode}} {{name}}": _named(_mode_share("judge", "mode"))},
            SHARE,
        ),
        graph(
            "By category, found by rules",
            f"A run counts once in a category, however many of its modes it shows. {HOURLY}",
            {"{{category}}": share(categories, RUNS, "job", "category")},
            SHARE,
        ),
        graph(
            "Runs behind these rates",
            f"A rate over few runs means little. {HOURLY}",
            {"all runs": f"sum({RUNS})", "judged": f"sum({recording.JUDGED}{{{RELEASE}}})"},
        ),
    ]


def _breakdown() -> list[Panel]:
    any_mode = f"The share of runs in which a rule found any mode. {HOURLY}"
    release, agent = "service, release", "service, agent"
    by_release = share(
        _in_range("runs_affected", RELEASE, f"{release}, mode"), _in_range("runs", RELEASE, release), release, "mode"
    )
    by_agent = share(
        _in_range("agent_runs_affected", SERVICE, f"{agent}, mode"),
        _in_range("agent_runs", SERVICE, agent),
        agent,
        "mode",
    )
    return [
        graph("By service", any_mode, {"{{service}}": share(FAILING, RUNS, "service")}, SHARE),
        graph("By release", any_mode, {"{{service}} {{release}}": share(FAILING, RUNS, release)}, SHARE),
        ranking(
            "Modes by release",
            "The share of the release's runs in the time range, found by rules.",
            _named(f"{by_release} > 0"),
            ["service", "release", "mode", "name"],
            "share",
            SHARE,
        ),
        ranking(
            "Modes by agent",
            "The share of the runs that the agent took part in, in the time range and over all releases.",
            _named(f"{by_agent} > 0"),
            ["service", "agent", "mode", "name"],
            "share",
            SHARE,
        ),
    ]


def _money() -> list[Panel]:
    spent, wasted = _amount("dollars"), _amount("dollars_wasted")
    return [
        number("Dollars spent", "In the time range, on calls whose price is known.", spent, DOLLARS, span=6),
        number("Dollars wasted", "Spent without progress in the time range.", wasted, DOLLARS, span=6),
        number("Share of dollars wasted", "Empty while no price is known.", share(wasted, spent, ""), SHARE, span=6),
        number(
            "Calls with no price",
            "No dollar amount includes these calls. Give their models' prices in the settings.",
            _in_range("usage_unpriced_calls", SERVICE),
            span=6,
        ),
        graph("Dollars an hour", HOURLY, _hourly(recording.DOLLARS, "service"), DOLLARS),
        graph(
            "Dollars wasted, by mode",
            HOURLY,
            {"{{mode}}": f"sum by (mode) ({recording.DOLLARS_WASTED}{{{SERVICE}}}) > 0"},
            DOLLARS,
        ),
    ]


def _usage() -> list[Panel]:
    model, tool = "service, agent, model", "service, agent, tool"
    led_to = "Each tool is charged for the model calls that led to it."

    def table(title: str, about: str, query: str, by: str, value: str, unit: str = "short") -> Panel:
        return ranking(title, f"{about} In the time range.", query, by.split(", "), value, unit)

    def failed(counter: str, by: str) -> str:
        return share(_amount(counter, f'{SERVICE}, outcome="error"', by), _amount(counter, SERVICE, by), by)

    tokens = _in_range("usage_tokens", f'{SERVICE}, kind=~"input|output"', model)
    return [
        graph("Dollars by model", HOURLY, _hourly(recording.MODEL_DOLLARS, "model"), DOLLARS, 8),
        graph("Dollars by agent", HOURLY, _hourly(recording.MODEL_DOLLARS, "agent"), DOLLARS, 8),
        graph("Dollars by tool", f"{led_to} {HOURLY}", _hourly(recording.TOOL_DOLLARS, "tool"), DOLLARS, 8),
        table("Tokens by agent and model", "Input and output.", tokens, model, "tokens"),
        table("Tokens by agent and tool", led_to, _in_range("usage_tool_tokens", SERVICE, tool), tool, "tokens"),
        table("Errors by agent and model", "Failed calls.", failed("usage_model_calls", model), model, "share", SHARE),
        table("Errors by agent and tool", "Failed calls.", failed("usage_tool_calls", tool), tool, "share", SHARE),
    ]


def _interventions() -> list[Panel]:
    return [
        number("Runs stopped", "By the guard or an operator, in the time range.", _in_range("stops", SERVICE), span=6),
        number("Nudges", "Includes operators' notes. In the time range.", _in_range("nudges", SERVICE), span=6),
        number("Recovered after a nudge", "Loops, in the time range.", _in_range("nudge_recoveries", SERVICE), span=6),
        number(
            "Dollars saved",
            "An estimate of the cost avoided by nudges that ended a loop.",
            _amount("dollars_saved"),
            DOLLARS,
            span=6,
        ),
        graph("Stops, by whom", HOURLY, _hourly(recording.STOPS, "by")),
        graph("Nudges, by whom", HOURLY, _hourly(recording.NUDGES, "by")),
    ]


def _waste() -> list[Panel]:
    wasted, used = (f"mastwatch_{name}_total{{{SERVICE}}}" for name in ("tokens_wasted", "tokens"))
    about = f"Counted when a finding is raised. {HOURLY}"
    return [
        graph("Tokens wasted, by mode", about, {"{{mode}}": f"{counted(wasted, 'mode', '1h')} > 0"}),
        graph(
            "Share of tokens wasted",
            about,
            {"{{service}}": share(counted(wasted, "service", "1h"), counted(used, "service", "1h"), "service")},
            SHARE,
        ),
    ]


def _blame() -> list[Panel]:
    return [
        graph(
            "Provider faults and failing runs",
            f"A provider's fault is not a failure mode, so it is left out of the rates above. {HOURLY}",
            {
                "provider: {{kind}}": f"sum by (kind) ({recording.PROVIDER_FAULTS}{{{SERVICE}}})",
                "agents: runs with a failure": f"sum({recording.FAILING}{{{SERVICE}}})",
            },
        ),
        graph(
            "Failed model calls and tool calls",
            "The share of each that ended in an error.",
            {"{{service}}: model": _error_share("model_calls"), "{{service}}: tool": _error_share("tool_calls")},
            SHARE,
        ),
    ]
