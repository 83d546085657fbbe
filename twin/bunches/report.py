"""The report's sections on the whole ring."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from twin.bunches.analysis import PlaneRun, RingRun
from twin.results.page import Section, new_figure, thinned
from twin.results.running import Run

_PLANE_NAMES = {"x": "Horizontal", "y": "Vertical", "z": "Longitudinal"}
_DECADES = 4


def sections(run: Run) -> list[Section]:
    ring = RingRun(run)
    return [*(_plane_section(PlaneRun(ring, name)) for name in ring.beam.planes), _fill_section(ring)]


def _plane_section(plane: PlaneRun) -> Section:
    text = "A mode grows where its rate is above zero. One that stayed in the noise has no fitted rate."
    if plane.free_modes.detectors is not None:
        text += " Of an uneven fill only the extreme modes are drawn, among them the fastest; twin modes shows all."
    figures = [_rates_figure(plane), _amplitudes_figure(plane)]
    return Section(f"{_PLANE_NAMES[plane.name]} motion of all bunches", text, figures)


def _rates_figure(plane: PlaneRun) -> Figure:
    turn_s, free, modes = plane.ring.machine.turn_s, plane.free_modes, plane.modes
    figure, (motion, rates) = new_figure(1, 2, height_in=3.4)
    turns, rms_mm = thinned(range(plane.ring.turns), plane.rms_mm)
    motion.semilogy(turns * turn_s * 1e3, np.where(rms_mm > 1e-9, rms_mm * 1e3, np.nan), linewidth=0.8)
    motion.set(xlabel="time (ms)", ylabel="rms position of the bunches (µm)")

    holds = plane.ring.has_exact_rates(plane.name)
    exact = [(free, "C3", "eigenvalues, no feedback")]
    exact += [(modes, "C0", "eigenvalues, with feedback")] if modes is not free and holds else []
    for each, colour, label in exact:
        style = "-" if each.detectors is None and len(each.numbers) > 1 else "_"
        rates.plot(each.numbers, each.growth_per_turn / turn_s, style, color=colour, label=label)
    rates.plot(
        modes.numbers, plane.rates.growth_per_turn / turn_s, "k.", markersize=2.5, label="fitted to the run"
    )
    rates.axhline(0, color="grey", linewidth=0.8)
    rates.set(xlabel="mode", ylabel="growth rate (1/s)")
    figure.legend(loc="outside upper right", ncols=3)
    return figure


def _amplitudes_figure(plane: PlaneRun) -> Figure:
    """Of each bucket, and of each mode, against time."""
    figure, (by_bunch, by_mode) = new_figure(1, 2, height_in=3.2)
    times_ms = plane.ring.snapshot_turn * plane.ring.machine.turn_s * 1e3
    waves = plane.motion.mode_amplitudes(plane.states)
    for axes, values, label in ((by_bunch, plane.states, "bucket"), (by_mode, waves, "mode")):
        amplitude_um, count = np.abs(values) * 1e3, values.shape[1]
        highest = max(amplitude_um.max(), 1e-6)
        lowest = highest / 10**_DECADES
        picture = axes.pcolormesh(
            times_ms,
            np.arange(count),
            np.maximum(amplitude_um, lowest).T,
            norm=LogNorm(lowest, highest),
            shading="nearest",
            rasterized=True,
        )
        # A margin keeps the first and the last mode, which the wall drives, off the frame.
        edge = 0.02 * count + 0.5
        axes.set(xlabel="time (ms)", ylabel=label, ylim=(-edge, count - 1 + edge))
        axes.grid(visible=False)
        figure.colorbar(picture, ax=axes, label="amplitude (µm)")
    return figure


def _fill_section(ring: RingRun) -> Section:
    figure, axes = new_figure(height_in=2.2)
    edges = np.arange(len(ring.currents_ma) + 1) - 0.5
    axes.stairs(ring.currents_ma * ~ring.lost, edges, fill=True, label="stored at the end")
    if ring.lost.any():
        axes.stairs(ring.currents_ma * ring.lost, edges, fill=True, color="C3", label="lost")
        axes.legend(fontsize="small", loc="lower right")
    axes.set(xlabel="bucket", ylabel="current (mA)")
    return Section("The fill", figures=[figure])
