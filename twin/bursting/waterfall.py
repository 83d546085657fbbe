"""The free beam's spectrum as its current falls (thesis figure 2.5)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twin.bursting.signals import Floats, spectrum
from twin.models.beams.microbunching import develop
from twin.models.vlasov import state
from twin.models.vlasov.bunch import Physics, coast, copy
from twin.models.vlasov.grid import Resolution


class Waterfall(NamedTuple):
    current_a: Floats
    frequency_hz: Floats
    amplitude_w: Floats
    """Of the broadband power, a row for each current."""


def waterfall(
    physics: Physics,
    lowest_a: float,
    rows: int = 32,
    row_s: float = 0.02,
    resolution: Resolution = "realtime",
) -> Waterfall:
    """Step one bunch down from `physics.current_a`. It settles for half of `row_s` before each record."""
    bunch = copy(develop(replace(physics, band_hz=(0.0, np.inf)), resolution, row_s).bunch)
    turns, every = round(row_s * physics.ring.revolution_hz), bunch.turns_per_step
    currents_a, spectra = np.linspace(physics.current_a, lowest_a, rows), []
    for current_a in currents_a:
        bunch.values[state.CURRENT_A] = current_a
        coast(bunch, turns // 2, every=every)
        spectra.append(spectrum(coast(bunch, turns, every=every).power_w, every / physics.ring.revolution_hz))
    return Waterfall(currents_a, spectra[0].frequency_hz, np.array([each.amplitude for each in spectra]))
