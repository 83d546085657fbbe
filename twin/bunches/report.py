"""The report's sections on the whole ring."""

import numpy as np

from twin.bunches.analysis import PlaneRun, RingRun
from twin.bunches.linear import is_linear
from twin.results.page import Section, new_figure, thinned
from twin.results.running import Run

_PLANE_NAMES = {"x": "Horizontal", "y": "Vertical", "z": "Longitudinal"}
_DECADES = 4


def sections(run: Run) -> list[Section]:
    ring = RingRun(run)
    return [*(_plane_section(PlaneRun(ring, name)) for name in ring.beam.planes), _fill_section(ring)]


def _plane_section(plane: PlaneRun) -> Section:
    ring, per_s = plane.ring, 1 / plane.ring.machine.turn_s
    figure, ((motion, rates), (by_bunch, by_mode)) = new_figure(2, 2, height_in=6.4)
    turns, rms_um = thinned(range(ring.turns), plane.rms_mm)
    motion.semilogy(
        turns * ring.machine.turn_s * 1e3, np.where(rms_um > 1e-9, rms_um * 1e3, np.nan), linewidth=0.8
    )
    motion.set(xlabel="time (ms)", ylabel="rms position of the bunches (µm)")

    free, modes = plane.free_modes, plane.modes
    style = "-" if free.detectors is None and len(free.numbers) > 1 else "_"
    rates.plot(
        free.numbers, free.growth_per_turn * per_s, style, color="C3", label="eigenvalues, no feedback"
    )
    if modes is not free and is_linear(ring.setup, plane.name):
        style = style if modes.detectors is None else "_"
        rates.plot(
            modes.numbers,
            modes.growth_per_turn * per_s,
            style,
            color="C0",
            label="eigenvalues, with feedback",
        )
    rates.plot(
        modes.numbers, plane.rates.growth_per_turn * per_s, "k.", markersize=2.5, label="fitted to this run"
    )
    rates.axhline(0, color="grey", linewidth=0.8)
    rates.set(xlabel="mode", ylabel="growth rate (1/s)")
    rates.legend(fontsize="small")

    waves = plane.motion.mode_amplitudes(plane.states)
    for axes, values, label in ((by_bunch, plane.states, "bucket"), (by_mode, waves, "mode")):
        amplitude_um = np.abs(values) * 1e3
        highest = max(amplitude_um.max(), 1e-6)
        picture = axes.pcolormesh(
            ring.snapshot_turn * ring.machine.turn_s * 1e3,
            np.arange(values.shape[1]),
            np.log10(np.maximum(amplitude_um, highest / 10**_DECADES)).T,
            shading="nearest",
            rasterized=True,
        )
        edge = 0.02 * values.shape[1] + 0.5
        axes.set(xlabel="time (ms)", ylabel=label, ylim=(-edge, values.shape[1] - 1 + edge))
        axes.grid(visible=False)
        figure.colorbar(picture, ax=axes, label="log10 of the amplitude in µm")
    text = "A mode grows where its rate is above zero. One that stayed in the noise has no fitted rate."
    if free.detectors is not None:
        text += " Of an uneven fill only the extreme modes are drawn, so others may grow too. `twin modes` shows all."
    return Section(f"{_PLANE_NAMES[plane.name]} motion of all bunches", text, [figure])


def _fill_section(ring: RingRun) -> Section:
    figure, axes = new_figure(height_in=2.2)
    edges = np.arange(len(ring.currents_ma) + 1) - 0.5
    axes.stairs(ring.currents_ma * ~ring.lost, edges, fill=True, label="stored at the end")
    if ring.lost.any():
        axes.stairs(ring.currents_ma * ring.lost, edges, fill=True, color="C3", label="lost")
        axes.legend(fontsize="small", loc="lower right")
    axes.set(xlabel="bucket", ylabel="current (mA)")
    return Section("The fill", figures=[figure])
