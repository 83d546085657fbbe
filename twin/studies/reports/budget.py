"""The sections on FIFO depths, load and jitter."""

from twin.formatting import Summary
from twin.results.page import Section, Table, new_figure
from twin.studies.budgeting import core_sentences, fifo_sentences


def budget_sections(summary: Summary) -> list[Section]:
    return [_fifos(summary), _latency(summary)]


def _fifos(summary: Summary) -> Section:
    rows = [
        (
            fifo["key"],
            fifo["depth"],
            fifo["advised_depth"] or "no depth suffices",
            fifo["episode_needs"],
            fifo["first_overflow_turn"],
        )
        for fifo in summary["fifos"].values()
    ]
    header = ["Key", "Depth", "Smallest safe depth", "Most places in use", "First overflow (turn)"]
    text = [
        *core_sentences(summary),
        *(
            fifo_sentences(summary)
            or [f"Every FIFO is deep enough (episodes tried: {summary['episodes']})."] * bool(rows)
        ),
        f"The bottleneck is '{summary['bottleneck']}', which sustains {summary['highest_rate_khz']:,.1f} kHz. "
        f"The scenario runs at {summary['rate_khz']:,.1f} kHz.",
    ]
    return Section("FIFOs and the bottleneck", "\n".join(text), tables=[Table(header, rows)] if rows else [])


def _latency(summary: Summary) -> Section:
    stages = {name: stage for name, stage in summary["stages"].items() if "own_ns" in stage}
    figure, panels = new_figure(1, 2, height_in=1.5 + 0.24 * len(stages), sharey=True)
    parts = (
        ("own_ns", "waiting_ns", "own time"),
        ("crossing_jitter_ns", "waiting_jitter_ns", "clock crossing"),
    )
    for axes, (first, second, label) in zip(panels, parts, strict=True):
        widths = [stage[first] for stage in stages.values()]
        axes.barh(list(stages), widths, label=label)
        axes.barh(list(stages), [stage[second] for stage in stages.values()], left=widths, label="waiting")
        axes.use_sticky_edges = False
        axes.autoscale_view()
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=6)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    panels[0].set(xlabel="mean latency (ns)")
    panels[1].set(xlabel="jitter, least to most (ns)")
    panels[0].set_ylim(len(stages) - 0.4, -0.6)
    keys = ("own_ns", "waiting_ns", "crossing_jitter_ns", "waiting_jitter_ns")
    rows = [
        (name, f"{stage['load']:.1%}", *(round(stage[key], 1) for key in keys), stage["cause"])
        for name, stage in stages.items()
    ]
    header = [
        "Stage",
        "Load",
        "Own (ns)",
        "Waiting (ns)",
        "Crossing jitter (ns)",
        "Waiting jitter (ns)",
        "Cause",
    ]
    text = "Jitters do not add up: the wait for a slot takes out what came before it."
    return Section("Latency and the causes of jitter", text, [figure], [Table(header, rows)])
