"""Report sections for networks in fabric."""

import heapq

import numpy as np
from matplotlib.colors import LogNorm

from twin.formatting import Summary, columns_of
from twin.models.fabric.boards import BOARDS, lut_share
from twin.models.fabric.dataflow import Dataflow
from twin.models.fabric.scan import Scan
from twin.models.fabric.streaming import beats_of, bottleneck_ns, limit_of, stream
from twin.results.page import Section, Table, new_figure

_MOST_SIMULATED_FOLDINGS, _MOST_SIMULATED_BEATS = 30, 10**6
_SHOWN_BEYOND_DEADLINE = 30
_MOST_SHOWN_FOLDINGS, _MOST_SHOWN_UNITS = 200, 40


def hls_sections(summary: Summary, findings: str, scan: Scan | None) -> list[Section]:
    layers = Section("Summary", findings, tables=[_kernel_table(summary)])
    return [layers, _scan_section(scan, summary["scan"]["tolerance"])] if scan else [layers]


def _kernel_table(summary: Summary) -> Table:
    """With spaces in the header, at which it can wrap."""
    header, rows = columns_of(summary["kernels"])
    return Table([key.replace("_", " ") for key in header], rows, folded=len(rows) > _MOST_SHOWN_UNITS)


def _scan_section(scan: Scan, tolerance: float) -> Section:
    figure, panels = new_figure(1, 2, height_in=4.0, sharey=True)
    cheapest = scan.cheapest(tolerance)
    titles = {"mean_error": "mean error against floating point", "dsp_estimate": "DSP slices (estimate)"}
    for axes, (quantity, title) in zip(panels, titles.items(), strict=True):
        values = scan.map_of(quantity)
        positive = values[values > 0]
        norm = (
            LogNorm(positive.min(), positive.max(), clip=True)
            if quantity == "mean_error" and positive.size
            else None
        )
        figure.colorbar(axes.imshow(values, origin="lower", aspect="auto", norm=norm), ax=axes)
        axes.set_xticks(range(len(scan.fraction_bits)), scan.fraction_bits)
        axes.set_yticks(range(len(scan.integer_bits)), scan.integer_bits)
        axes.set(title=title, xlabel="fraction bits")
        axes.grid(False)
        if cheapest:
            column = scan.fraction_bits.index(cheapest.bits - cheapest.integer_bits)
            axes.plot(
                column,
                scan.integer_bits.index(cheapest.integer_bits),
                "o",
                color="red",
                fillstyle="none",
                ms=14,
            )
    panels[0].set(ylabel="integer bits")
    found = f"The circle marks the cheapest within {tolerance:g}: {cheapest.precision}." if cheapest else ""
    return Section(
        "Precision scan", f"Blank formats cannot hold the weights, or exceed 32 bits. {found}", [figure]
    )


def accelerator_sections(
    design: Dataflow, summary: Summary, clock_mhz: float, deadline_us: float, frames: int = 1
) -> list[Section]:
    slowest = set(heapq.nlargest(_MOST_SHOWN_UNITS, design.units, key=design.cycles))
    shown = [unit for unit in design.units if unit in slowest]
    figure, axes = new_figure(height_in=1.0 + 0.2 * len(shown))
    bottleneck = summary["bottleneck"]
    red = bottleneck["name"] if bottleneck["cycles"] > 1 else None
    colours = ["tab:red" if unit.name == red else "tab:blue" for unit in shown]
    axes.barh([unit.name for unit in shown], list(map(design.cycles, shown)), color=colours)
    axes.set(xlabel="expected cycles for a frame")
    axes.invert_yaxis()
    boards = [
        (
            board.name,
            board.luts,
            board.block_ram_mbit,
            f"{lut_share(board, design.luts, design.weight_bits):.0%}",
        )
        for board in BOARDS
    ]
    units = _kernel_table(summary)
    cut = f" The chart has the {len(shown)} slowest units." if len(shown) < len(design.units) else ""
    return [
        Section("Units", f"Bottleneck: {limit_of(design)}.{cut}", [figure], [units]),
        _search_section(design, clock_mhz, deadline_us, frames),
        Section(
            "Boards",
            f"{summary['note']} Weights beyond a board's block RAM count as LUTs.",
            tables=[Table(["board", "LUTs", "block RAM (Mbit)", "LUTs used (estimate)"], boards)],
        ),
    ]


def _search_section(design: Dataflow, clock_mhz: float, deadline_us: float, frames: int) -> Section:
    slowest_ns = _SHOWN_BEYOND_DEADLINE * max(1000 * deadline_us, bottleneck_ns(design, clock_mhz))
    foldings = design.serial().explore()
    numbers = [*range(0, len(foldings) - 1, 1 + len(foldings) // _MOST_SHOWN_FOLDINGS), -1]
    spread = map(foldings.__getitem__, numbers)
    designs = [each for each in spread if bottleneck_ns(each, clock_mhz) <= slowest_ns]
    most_beats = max(_MOST_SIMULATED_BEATS // frames, beats_of(designs[-1]))
    quick = [each for each in designs if beats_of(each) <= most_beats]
    simulated = [*quick[: -1 : -(-len(quick) // _MOST_SIMULATED_FOLDINGS)], quick[-1]]
    figure, axes = new_figure()
    summed_us = frames * np.array([each.expected_cycles for each in designs]) / clock_mhz
    axes.loglog([each.luts for each in designs], summed_us, label="sum of expected cycles")
    streamed_us = [stream(each, clock_mhz, frames, 1).latency_ns / 1000 for each in [*simulated, design]]
    axes.loglog([each.luts for each in simulated], streamed_us[:-1], ".-", label="streamed")
    axes.plot(design.luts, streamed_us[-1], "o", color="red", fillstyle="none", ms=12, label="this folding")
    if deadline_us > 0:
        axes.axhline(deadline_us, color="black", linestyle="--", linewidth=1, label="deadline")
    axes.set(xlabel="LUTs (estimate)", ylabel="latency (µs)")
    axes.legend()
    return Section(
        "Folding search",
        "Each step doubles the PE or SIMD of the slowest unit that can still grow. "
        "Foldings that would take long to simulate are not streamed.",
        [figure],
    )
