"""The modes of a scan that matter most, as a table for the terminal and the page."""

import numpy as np

from twin.bunches.modes.rates import Rates
from twin.bunches.modes.scan import ModeScan, PlaneScan
from twin.results.headline import rounded

_LISTED_MODES = 8
_PEAK_SIGMAS = 3


def fastest_modes(scan: ModeScan, plane: PlaneScan) -> tuple[list[str], list[list[object]]]:
    unit, turn = scan.rate_unit

    def rate(rates: Rates | None, mode: int) -> str | None:
        return rounded(rates.growth_per_turn[mode] / turn) if rates and rates.measured[mode] else None

    header = [f"mode in {plane.name}", "tune", f"growth ({unit})", "error", f"with feedback ({unit})"]
    rows: list[list[object]] = [
        [
            mode,
            f"{tune:.5f}" if np.isfinite(tune := plane.free.tunes[mode]) else None,
            rate(plane.free, mode),
            rounded(float(f"{plane.free.sigma_per_turn[mode] / turn:.2g}")),
            rate(plane.held, mode),
        ]
        for mode in _listed_modes(plane.free)
    ]
    return (header, rows) if plane.held else (header[:-1], [row[:-1] for row in rows])


def _listed_modes(rates: Rates) -> list[int]:
    """The fastest, and the peaks that grow: the wall's many modes would crowd a cavity's out of the list."""
    growth = np.where(rates.measured, rates.growth_per_turn, -np.inf)
    order = np.argsort(-growth, kind="stable")
    neighbours = np.maximum(np.roll(growth, 1), np.roll(growth, -1))
    is_peak = growth > np.maximum(neighbours, 0) + _PEAK_SIGMAS * rates.sigma_per_turn
    listed = {*order[:_LISTED_MODES], *order[is_peak[order]][:_LISTED_MODES]}
    return [int(mode) for mode in order if mode in listed and rates.measured[mode]]
