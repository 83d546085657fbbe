"""A scan's page: the rates against the mode, and the bunches and the modes against time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from twin.bunches.modes.scan import ModeScan, PlaneScan, Transient
from twin.bunches.modes.table import fastest_modes
from twin.models.bunches.lanes import Reals
from twin.results.page import Section, Table, new_figure, render

_MOST_PIXELS = 240
_DECADES = 3


def page(scan: ModeScan) -> str:
    sections = [Section("", "\n".join(scan.notes), banner=scan.summary["answer"])]
    for plane in scan.planes.values():
        figures = [rates_figure(scan, plane)]
        figures += _transient_figures(scan, plane.transient) if plane.transient else []
        sections.append(
            Section(f"Plane {plane.name}", figures=figures, tables=[Table(*fastest_modes(scan, plane))])
        )
    return render(f"Coupled-bunch modes of {scan.source}", sections)


def rates_figure(scan: ModeScan, plane: PlaneScan, model_per_turn: Reals | None = None) -> Figure:
    (unit, turn), modes = scan.rate_unit, np.arange(len(plane.free.tunes))
    figure, axes = new_figure()
    first = "feedback off" if plane.feedback_is_known else "as recorded"
    for rates, label, colour in ((plane.free, first, "C3"), (plane.held, "feedback on", "C0")):
        if rates:
            growth, sigma = rates.growth_per_turn / turn, rates.sigma_per_turn / turn
            axes.errorbar(modes, growth, sigma, fmt=".", ms=4, elinewidth=0.5, color=colour, label=label)
    if model_per_turn is not None:
        axes.plot(modes, model_per_turn / turn, color="0.2", lw=1, label="fitted wall and resonators")
    axes.axhline(0, color="0.3", lw=0.8)
    axes.set(
        xlabel="mode", ylabel=f"growth ({unit})", xlim=(-0.02 * len(modes) - 0.5, 1.02 * len(modes) - 0.5)
    )
    figure.legend(loc="outside upper right", ncols=3)
    return figure


def _transient_figures(scan: ModeScan, transient: Transient) -> list[Figure]:
    label, per_turn = ("time (ms)", scan.turn_s * 1e3) if scan.turn_s else ("turn", 1.0)
    times, size = transient.turns * per_turn, f"amplitude ({transient.unit or 'file units'})"
    pictures = [
        (name, each)
        for name, each in (("bucket", transient.bunches), ("mode", transient.modes))
        if each is not None
    ]
    maps, row = new_figure(1, len(pictures), height_in=3.6, squeeze=False)
    for axes, (name, amplitudes) in zip(row[0], pictures, strict=True):
        _draw_map(axes, times, amplitudes, size)
        axes.set(xlabel=name, ylabel=label)
    lines, axes = new_figure(height_in=2.8)
    for mode in np.argsort(-transient.modes.max(0))[:4]:
        axes.semilogy(
            times,
            np.where(transient.modes[:, mode] > 0, transient.modes[:, mode], np.nan),
            lw=1,
            label=f"mode {mode}",
        )
    if transient.feedback_off:
        start, stop = np.minimum(np.array(transient.feedback_off) * per_turn, times[-1])
        axes.axvspan(start, stop, color="C3", alpha=0.08, label="feedback off")
    axes.set(xlabel=label, ylabel=size)
    lines.legend(loc="outside upper right", ncols=5)
    return [maps, lines]


def _draw_map(axes: Axes, times: Reals, amplitudes: Reals, label: str) -> None:
    """Each pixel has the largest value that it covers, so that one mode among thousands stays visible."""
    columns, highest = amplitudes.shape[1], float(amplitudes.max()) or 1.0
    for axis, length in enumerate(amplitudes.shape):
        amplitudes = np.maximum.reduceat(
            amplitudes, np.arange(0, length, -(-length // _MOST_PIXELS)), axis=axis
        )
    lowest = max(highest * 10.0**-_DECADES, min(float(np.percentile(amplitudes, 2)), highest / 2))
    extent = (-0.5, columns - 0.5, times[0], times[-1])
    image = axes.imshow(
        np.maximum(amplitudes, lowest), norm=LogNorm(lowest, highest), aspect="auto", origin="lower",
        extent=extent, interpolation="nearest",
    )  # fmt: skip
    # A margin keeps the first and the last mode, which the wall drives, off the frame.
    axes.set_xlim(-0.5 - columns / 60, columns - 0.5 + columns / 60)
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label=label)
