"""The report of a sweep: for each metric, the plot that fits what was varied."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure

from twin.formatting import columns_of, readable
from twin.results.page import Section, Table, new_figure
from twin.results.report import settings_section

if TYPE_CHECKING:
    from twin.studies.sweep_table import Sweep

_MOST_CURVES = 4
_MOST_ROWS = 500
_MOST_DOTS = 5000
_MOST_PANELS = 4
_MOST_LABELLED_CELLS = 9
_LABEL_BOX = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1.5}
_RATIOS = ("attenuation", "_ratio", "_vs_fir", "_vs_best_fir")
"""Endings of metrics for which 1 means no change."""


def sweep_sections(sweep: Sweep) -> list[Section]:
    sections = [_section(sweep, group) for group in sweep.metrics]
    header, rows = columns_of(sweep.brief_rows(_MOST_ROWS))
    text = (
        f"{len(sweep.table):,} points, of which {sweep.failed:,} failed. table.csv has every row and column."
    )
    tables = [Table(header, rows, folded=len(rows) > 30)]
    if sweep.failed:
        errors = sweep.table.loc[sweep.table["error"].notna(), ["point", "error"]].head(20)
        tables.append(Table(["Failed point", "Error"], errors.to_numpy().tolist()))
    points = Section("Points", text, tables=tables)
    return [*filter(None, sections), points, settings_section(sweep.scenario, sweep.plan.keys)]


def _section(sweep: Sweep, metrics: list[str]) -> Section | None:
    section = _compared(sweep, metrics) if metrics[1:] else _plotted(sweep, metrics[0])
    if section and (unfair := max(map(sweep.unfair, metrics))):
        warning = f"{unfair:,} of {len(sweep.table):,} points fail the fair test, so do not count. The table says why."
        return replace(section, text=f"{section.text} {warning}".strip())
    return section


def _plotted(sweep: Sweep, metric: str) -> Section | None:
    values = pd.to_numeric(sweep.table[metric], errors="coerce").astype(float)
    if values.isna().all() or metric in sweep.plan.keys:
        return None
    if values.nunique() == 1:
        where = "wherever there is a value" if values.isna().any() else "at every point"
        return Section(metric, f"It is {readable(sweep.table[metric].dropna().iloc[0])} {where}.")
    data = sweep.table[sweep.plan.keys].assign(value=values).dropna(subset="value")
    axes = [key for key in sweep.plan.grid if key != "seed" and data[key].nunique() > 1]
    axes.sort(key=lambda key: (not _is_numeric(data[key]), -data[key].nunique()))
    if sweep.plan.laws and not axes:
        return Section(metric, "One dot a point.", [_dots(data, list(sweep.plan.laws), metric)])
    if not axes:
        figure, panel = new_figure()
        panel.hist(data["value"], bins=min(len(data), 40))
        panel.set(xlabel=metric, ylabel="seeds")
        return Section(metric, figures=[figure])
    rest = ", ".join(key for key in sweep.plan.keys if key not in axes[:2])
    if len(axes) > 1 and data[axes[1]].nunique() > _MOST_CURVES:
        return Section(metric, rest and f"The mean over {rest}.", [_heat_map(data, axes[0], axes[1], metric)])
    text = rest and f"The mean, and the range from least to most, over {rest}."
    return Section(metric, text, [_curves(data, axes[0], axes[1] if axes[1:] else None, metric)])


def _compared(sweep: Sweep, metrics: list[str]) -> Section:
    """Several metrics on one axis, against all keys of the grid."""
    table = sweep.table
    keys = [key for key in sweep.plan.grid if key != "seed" and table[key].nunique() > 1]
    keys = keys or sweep.plan.keys[:1]
    x = ", ".join(keys)
    places = table[keys].map(readable).agg(", ".join, axis=1) if keys[1:] else table[x]
    values = table[metrics].apply(pd.to_numeric, errors="coerce").astype(float)
    data = values.assign(**{x: places}).melt(x, var_name="metric").dropna(subset="value")
    return Section(
        ", ".join(metrics), figures=[_curves(data, x, "metric", _shared_name(metrics))] if len(data) else []
    )


def _shared_name(metrics: list[str]) -> str:
    """What all names have in common, such as `latency_ns`. It holds their unit."""
    parts = (part for name in metrics for part in name.split("."))
    return max((part for part in parts if all(part in name for name in metrics)), key=len, default="value")


def _is_numeric(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column)) and not pd.api.types.is_bool_dtype(column)


def _spans_decades(values: pd.Series) -> bool:
    """Whether a linear axis would crowd most values at its foot."""
    return bool(values.min() > 0 and values.max() > max(50 * values.min(), 4 * values.median()))


def _curves(data: pd.DataFrame, x: str, legend: str | None, metric: str) -> Figure:
    figure, panel = new_figure()
    numeric = _is_numeric(data[x])
    groups = list(data.groupby(legend, sort=False)) if legend else [(None, data)]
    names = list(data[x].unique())
    for number, (name, group) in enumerate(groups):
        spread = group.groupby(x, sort=numeric)["value"].agg(["min", "mean", "max"])
        label = name if legend == "metric" else f"{legend} = {readable(name)}"
        if numeric:
            panel.plot(spread.index, spread["mean"], marker="." if len(spread) < 100 else "", label=label)
            panel.fill_between(spread.index, spread["min"], spread["max"], alpha=0.25)
        else:
            places = [names.index(each) + 0.12 * (number - (len(groups) - 1) / 2) for each in spread.index]
            bars = np.maximum([spread["mean"] - spread["min"], spread["max"] - spread["mean"]], 0)
            panel.errorbar(places, spread["mean"], bars, fmt="o", capsize=3, label=label)
    if not numeric:
        panel.set_xticks(range(len(names)), map(readable, names), rotation=30 if len(names) > 8 else 0)
        panel.set_xlim(-0.5, len(names) - 0.5)
    elif _spans_decades(data[x]):
        panel.set_xscale("log")
    panel.set(xlabel=x, ylabel=metric, yscale="log" if _spans_decades(data["value"]) else "linear")
    if legend:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def _heat_map(data: pd.DataFrame, x: str, y: str, metric: str) -> Figure:
    means = data.pivot_table("value", index=y, columns=x, sort=_is_numeric(data[x]) and _is_numeric(data[y]))
    figure, panel = new_figure(height_in=4.4)
    values = data["value"]
    colours: dict[str, Any]
    if metric.endswith(_RATIOS) and values.min() > 0:
        reach = max(values.max(), 1 / values.min())
        colours = {"cmap": "RdBu_r", "norm": LogNorm(1 / reach, reach)}
    elif values.min() < 0 < values.max():
        colours = {"cmap": "RdBu", "norm": CenteredNorm()}
    else:
        colours = {"norm": LogNorm()} if _spans_decades(values) else {}
    picture = panel.imshow(
        means.to_numpy(), origin="lower", aspect="auto", interpolation="nearest", **colours
    )
    for set_ticks, labels in ((panel.set_xticks, means.columns), (panel.set_yticks, means.index)):
        places = range(0, len(labels), -(-len(labels) // 12))
        set_ticks(
            places, [f"{labels[at]:.4g}" if isinstance(labels[at], float) else labels[at] for at in places]
        )
    if max(means.shape) <= _MOST_LABELLED_CELLS:
        for (row, column), mean in np.ndenumerate(means.to_numpy()):
            text = "-" if np.isnan(mean) else f"{mean:,.0f}" if abs(mean) >= 10 else f"{mean:.2g}"
            panel.text(column, row, text, ha="center", va="center", size=8, bbox=_LABEL_BOX)
    panel.set(xlabel=x, ylabel=y, facecolor="0.8")
    panel.grid(False)
    figure.colorbar(picture, label=metric)
    return figure


def _dots(data: pd.DataFrame, keys: list[str], metric: str) -> Figure:
    keys, data = keys[:_MOST_PANELS], data.iloc[:: 1 + len(data) // _MOST_DOTS]
    figure, panels = new_figure(1, len(keys), sharey=True, squeeze=False)
    for panel, key in zip(panels[0], keys, strict=True):
        panel.plot(data[key], data["value"], ".", markersize=3)
        panel.set(xlabel=key)
    panels[0, 0].set(ylabel=metric)
    return figure
