"""The free beam's spectrum as its current falls (thesis figure 2.5)."""

from typing import NamedTuple

import numpy as np

from twin.bursting.signals import Floats, spectrum
from twin.models.vlasov.bunch import Physics, coast
from twin.models.vlasov.grid import Resolution
from twin.models.vlasov.warm_up import grid_for, warm_up
from twin.progress import progress_bar

_ROWS = 32
_RECORDED_PERIODS = 125


class Waterfall(NamedTuple):
    current_a: Floats
    frequency_hz: Floats
    amplitude_w: Floats
    """Of the broadband power, a row for each current."""


@progress_bar(doing="Scanning the spectrum against current")
def waterfall(physics: Physics, lowest_a: float, resolution: Resolution = "realtime") -> Waterfall:
    """Step one bunch down from `physics.current_a`."""
    settling, recorded = _turns_per_row(physics)
    bunch = warm_up(physics, resolution, 2 * physics.ring.damping_time_s).bunch.copy()
    every = int(bunch.state.turns_per_step)
    currents_a, spectra = np.linspace(physics.current_a, lowest_a, _ROWS), []
    for current_a in currents_a:
        bunch.state.current_a = current_a
        coast(bunch, settling, every=every)
        spectra.append(
            spectrum(coast(bunch, recorded, every=every).power_w, every / physics.ring.revolution_hz)
        )
    return Waterfall(currents_a, spectra[0].frequency_hz, np.array([each.amplitude for each in spectra]))


def waterfall_cell_steps(physics: Physics, resolution: Resolution) -> float:
    """How much work `waterfall` is. A core does about a billion a second."""
    grid = grid_for(physics, resolution)
    return _ROWS * sum(_turns_per_row(physics)) * grid.steps_per_turn / grid.turns_per_step * grid.cells**2


def _turns_per_row(physics: Physics) -> tuple[int, int]:
    """The bunch follows a new current within a damping time, and is recorded after that."""
    ring = physics.ring
    settling = round(ring.damping_time_s * ring.revolution_hz)
    recorded = round(_RECORDED_PERIODS * ring.revolution_hz / ring.synchrotron_hz)
    return settling, recorded
