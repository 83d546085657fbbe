"""The report of `twin infer --target all`."""

from collections.abc import Sequence

from twin.formatting import Summary
from twin.results.page import Section, Table, new_figure


def comparison_sections(
    summary: Summary, findings: str, header: list[str], rows: Sequence[Sequence[object]]
) -> list[Section]:
    targets = summary["targets"]
    labels = {
        "latency_ns": "latency (ns)",
        "interval_ns": "interval (ns)",
        "mean_error": "mean error",
        "damping_rate_per_turn": "damping (per turn)",
    }
    shown = [key for key in labels if all(figures.get(key) is not None for figures in targets.values())]
    figure, panels = new_figure(1, len(shown), height_in=2.8)
    for axes, key in zip(panels, shown, strict=True):
        bars = axes.bar(list(targets), [figures[key] for figures in targets.values()])
        axes.bar_label(bars, fmt="%.3g", fontsize=8)
        axes.set(title=labels[key], yticks=[])
        axes.grid(False)
        axes.margins(y=0.15)
    return [Section("Targets", findings, [figure], [Table(header, rows)])]
