"""The report of a run."""

import math
from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from twin.formatting import Summary, flatten
from twin.models.timing import Stage
from twin.results.analysis import analysis_of
from twin.results.headline import run_headline
from twin.results.page import Section, Table, new_figure
from twin.results.running import Run
from twin.scenario import RingScenario, Scenario
from twin.scenario.origins import is_preset

_JITTER_BINS = 41


def run_sections(run: Run) -> list[Section]:
    return [
        run_headline(run).section(),
        *analysis_of(run.scenario).sections(run),
        *timing_sections(run),
        summary_section(run.summary),
        settings_section(run.scenario),
    ]


def summary_section(summary: Summary) -> Section:
    # Collections have sections of their own.
    single = flatten({key: value for key, value in summary.items() if key != "blocks"})
    rows = [(key, value) for key, value in single.items() if not isinstance(value, list)]
    table = Table(["Key", "Value"], rows, folded=True)
    return Section("Every figure", "As in summary.json.", tables=[table])


def timing_sections(run: Run) -> list[Section]:
    return [_budget(run), _jitter(run), _fill(run)]


def settings_section(scenario: Scenario, varied: Collection[str] = ()) -> Section:
    """Without the `varied` keys, whose values in the scenario were not used."""
    origins = scenario.origins()
    rows = [
        (key, value, origins[key])
        for key, value in flatten(scenario.values()).items()
        if key != "description" and key not in varied
    ]
    kinds = [_kind_of(origin) for *_, origin in rows]
    counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
    fitted = [row for row, kind in zip(rows, kinds, strict=True) if kind == "fitted"]
    header = ["Key", "Value", "Origin"]
    return Section(
        "Where the values come from",
        f"Of this scenario's values: {counts}. A figure that a value was fitted to is no prediction.",
        tables=[*([Table(header, fitted)] if fitted else []), Table(header, rows, folded=True)],
    )


def _kind_of(origin: str) -> str:
    kind = origin.partition(":")[0]
    return "chosen by the preset" if kind == "given" and is_preset(origin) else kind


def _budget(run: Run) -> Section:
    loop, blocks = run.record.loop, run.summary["blocks"]
    names = [node.name for node in loop.graph.path_to(loop.latch)]
    latencies = [blocks[name]["latency_ns"] for name in names]
    low, mean, high = (np.array([each[key] or 0.0 for each in latencies]) for key in ("min", "mean", "max"))
    figure, axes = new_figure(height_in=1.0 + 0.24 * len(names))
    starts = np.cumsum(mean) - mean
    axes.barh(names, mean, left=starts, xerr=np.maximum([mean - low, high - mean], 0), ecolor="0.3")
    for row, (start, length) in enumerate(zip(starts, high, strict=True)):
        axes.annotate(f" {mean[row]:,.1f}", (start + length, row), va="center", fontsize=8)
    axes.set(xlabel="time since the sample (ns)", xlim=(0, 1.15 * max((starts + high).max(), 1)))
    axes.invert_yaxis()
    rows = [
        (name, *block["latency_ns"].values(), block["stalls"], block["dropped"], block["first_drop_turn"])
        for name, block in blocks.items()
    ]
    header = ["Stage", "Least (ns)", "Mean (ns)", "Most (ns)", "Stall cycles", "Dropped", "First drop (turn)"]
    text = "Mean time in each stage, with its range. A wait for a slot shows in the FIFO before that slot."
    if mean.sum() > 1.01 * (run.summary["latency_ns"]["max"] or math.inf):
        text += (
            " The means count every word of a step, and so add up to more than the latency of its first word."
        )
    return Section("Latency budget", text, [figure], [Table(header, rows, folded=True)])


def _jitter(run: Run) -> Section:
    text = "Clock crossings, link pauses and queues spread the arrival."
    histograms: list[tuple[str, Summary, Iterator[NDArray[np.floating]]]]
    histograms = [("input to output (ns)", run.summary["latency_ns"], run.latencies_ns())]
    if isinstance(run.scenario, RingScenario):
        text += " An actuator's slots can hide that."
        histograms = [
            (
                "sample to the actuator's input (ns)",
                run.summary["before_actuator_ns"],
                run.before_actuator_ns(),
            ),
            ("sample to the latch edge (ns)", run.summary["latency_ns"], run.latencies_ns()),
        ]
    figure, (panels,) = new_figure(1, len(histograms), height_in=2.8, squeeze=False)
    for axes, (label, spread, parts) in zip(panels, histograms, strict=True):
        axes.set(xlabel=label, ylabel="steps")
        if spread["min"] is None:
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "no step got this far", ha="center")
            continue
        limits = (spread["min"] - 1, spread["max"] + 1)
        counts = np.sum(
            [np.histogram(np.asarray(part, float), _JITTER_BINS, limits)[0] for part in parts], axis=0
        )
        axes.stairs(counts, np.linspace(*limits, _JITTER_BINS + 1), fill=True)
        axes.set(yscale="log", ylim=(0.5, max(2 * counts.max(), 10)))
        axes.minorticks_off()
        axes.locator_params(axis="x", nbins=5)
        axes.ticklabel_format(axis="x", useOffset=False)
    return Section("Jitter", text, [figure])


def _fill(run: Run) -> Section:
    # One free place lets in all that an entry turns into, so such a stage's fill says nothing of its depth.
    stages = (each for each in run.record.loop.graph.nodes if isinstance(each, Stage))
    multiplying = {stage.name for stage in stages if max(stage.emits) > 1}
    bounded = {
        name: block
        for name, block in run.summary["blocks"].items()
        if block["depth"] and block["peak_fill"] is not None
        if not (name in multiplying and block["peak_fill"] > block["depth"])
    }
    figure, axes = new_figure(height_in=1.0 + 0.28 * max(len(bounded), 1))
    bars = axes.barh(
        list(bounded),
        [100 * block["peak_fill"] / block["depth"] for block in bounded.values()],
        color=["tab:red" if block["dropped"] else "tab:blue" for block in bounded.values()],
    )
    labels = [
        f"{block['peak_fill']} of {block['depth']}"
        + (f", {block['dropped']:,} dropped" if block["dropped"] else "")
        for block in bounded.values()
    ]
    axes.bar_label(bars, labels, padding=4, fontsize=8)
    axes.set(xlabel="peak fill (% of the depth)", xlim=(0, 135), xticks=range(0, 101, 25))
    axes.invert_yaxis()
    return Section(
        "FIFO fill", "As the writing side sees it, so a place counts until its release is known.", [figure]
    )
