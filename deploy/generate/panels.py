"""The few kinds of panel that the dashboards are made of."""

from __future__ import annotations

import json
from itertools import count
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as common_model
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | table.Panel | timeseries.Panel

SOURCE = common_model.DataSourceRef(type_val="prometheus", uid="${datasource}")
SHARE = "percentunit"
DOLLARS = "currencyUSD"
TAG = "mastwatch"


def number(
    title: str, about: str, query: str, unit: str = "short", *, red_from: float | None = None, span: int = 4
) -> stat.Panel:
    steps = [model.Threshold(color="text" if red_from is None else "green")]
    if red_from is not None:
        steps.append(model.Threshold(value=red_from, color="red"))
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .span(span)
        .height(4)
        .graph_mode(common_model.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(_query(query).instant())
    )


def graph(title: str, about: str, queries: dict[str, str], unit: str = "short", span: int = 12) -> timeseries.Panel:
    """Return a time-series panel. `queries` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(common_model.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(common_model.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .min(0)
        .span(span)
        .height(8)
        .legend(legend.placement(common_model.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(common_model.SortOrder.DESCENDING))
    )
    for name, (legend_format, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(query, name).legend_format(legend_format).range())
    return panel


def ranking(
    title: str, about: str, query: str, columns: list[str], value: str, unit: str = "short", span: int = 12
) -> table.Panel:
    """A table of the labels in `columns`, with the largest `value` first."""
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: place for place, name in enumerate([*columns, "Value"])},
        "renameByName": {"Value": value},
    }
    return (
        table.Panel()
        .title(title)
        .description(about)
        .span(span)
        .height(8)
        .with_target(_query(query).format(PromQueryFormat.TABLE).instant())
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=layout))
        .sort_by([common.TableSortByFieldState().display_name(value).desc(True)])
        # The unit applies only to the value column. Otherwise the mode "1.3" would be shown as a percentage too.
        .override_by_name(value, [model.DynamicConfigValue(id_val="unit", value=unit)])
    )


def assemble(title: str, uid: str, filters: dict[str, str], rows: dict[str, list[Panel]]) -> dict[str, Any]:
    """Return a dashboard's JSON. `filters` gives, for each label to filter by, the series that list its values."""
    board = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags([TAG])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard.DashboardLink(TAG).type(model.DashboardLinkType.DASHBOARDS).tags([TAG]).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for label, series in filters.items():
        board.with_variable(_filter(label, series))
    ids = count(1)
    for heading, panels in rows.items():
        board.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)).datasource(SOURCE))
    content: dict[str, Any] = json.loads(JSONEncoder().encode(board.build()))
    return content


def _query(query: str, name: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(name).datasource(SOURCE).expr(query)


def _filter(label: str, series: str) -> dashboard.QueryVariable:
    variable = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if label == "job":
        # One installation at a time: a sum over staging and production would describe neither.
        return variable
    # `.*` also matches runs that name no release.
    everything = model.VariableOption(text="All", value="$__all")
    return variable.multi(True).include_all(True).all_value(".*").current(everything)
