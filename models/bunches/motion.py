"""One plane of a ring in numbers, as both the tracking and the exact rates take it.

With p = beta x' + alpha x, a turn is: sample x, kick p, rotate by the tune, and damp. Longitudinally x is the
speed of light times the bunch's delay. Positions are in mm and currents in mA.
"""

import math
from dataclasses import dataclass

import numpy as np

from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.particles import Spread
from twin.models.bunches.wakes import Wake

PLANES = ("x", "y", "z")


@dataclass(frozen=True)
class Motion:
    name: str
    tune: float
    damping_rate_per_turn: float
    wake: Wake
    """In mm of p, for each mA and mm of a source."""
    mm_per_kv: float
    """The amplitude that a kicker's voltage gives at the monitor."""
    kicker_phase_rad: float = 0.0
    excitation_mm: float = 0.0
    aperture_mm: float = math.inf
    spread: Spread | None = None
    """None for rigid bunches."""

    @property
    def advance_rad(self) -> float:
        """In one turn, without its whole periods."""
        return 2 * math.pi * (self.tune % 1)

    def own_kicks(self, currents_ma: Reals) -> Reals:
        """For each mm of a bunch's own position. A late bunch meets the steady longitudinal wake later."""
        if self.name != "z":
            return np.zeros(len(currents_ma))
        return -np.fft.ifft(np.fft.fft(self.wake.steady(len(currents_ma))) * np.fft.fft(currents_ma)).real

    def mode_shape(self, mode: int, buckets: int) -> Complexes:
        """x + ip of each bucket in one turn, at unit amplitude: x goes as cos((mode + q) w0 t)."""
        return np.exp(-2j * np.pi * (mode + self.tune % 1) * np.arange(buckets) / buckets)

    def mode_amplitudes(self, states: Complexes) -> Complexes:
        """Of every mode, from x + ip of all buckets along the last axis."""
        return np.fft.ifft(states / self.mode_shape(0, states.shape[-1]))


def even_spacing(currents_ma: Reals) -> int | None:
    """Buckets from one bunch to the next, if all are equal and equally spaced."""
    filled = np.flatnonzero(currents_ma)
    if not len(filled) or len(currents_ma) % len(filled):
        return None
    spacing = len(currents_ma) // len(filled)
    return spacing if np.allclose(np.roll(currents_ma, spacing), currents_ma, rtol=1e-9, atol=0) else None


def mode_count(charges: Reals) -> int:
    """How many modes a fill tells apart: as many as its bunches if they are equally spaced, else as its buckets."""
    return len(charges) // (even_spacing((charges > 0).astype(float)) or 1)
