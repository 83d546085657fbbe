"""Longitudinal impedances per turn, in ohms. A positive real part takes energy.

In a table an inductance is positive imaginary. The radiation's formulas have the opposite sign, as published.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from twin.models.vlasov.ring import LIGHT_SPEED_M_S

Floats = NDArray[np.float64]
Ohms = NDArray[np.complex128]

_VACUUM_OHM = 376.730_313
# Higher modes of the chamber add less than 1e-5 of the sum.
_LARGEST_AIRY_ARGUMENT = 60.0


class Impedance(Protocol):
    def __call__(self, frequency_hz: Floats) -> Ohms:
        """At evenly spaced frequencies from zero on."""

    def __hash__(self) -> int: ...


def _harmonic(frequency_hz: Floats, radius_m: float) -> Floats:
    return frequency_hz * 2 * math.pi * radius_m / LIGHT_SPEED_M_S


@dataclass(frozen=True)
class FreeSpace:
    """Coherent synchrotron radiation from one full circle, without a chamber."""

    bending_radius_m: float

    def __call__(self, frequency_hz: Floats) -> Ohms:
        unit = _VACUUM_OHM * math.gamma(2 / 3) / 3 ** (1 / 3) * complex(math.sqrt(3), 1) / 2
        return np.asarray(unit * np.cbrt(_harmonic(frequency_hz, self.bending_radius_m)), np.complex128)


@dataclass(frozen=True)
class ParallelPlates:
    """The same between two conducting plates (Murphy, Krinsky and Gluckstern, Part. Accel. 57, 9 (1997))."""

    bending_radius_m: float
    gap_m: float

    def __call__(self, frequency_hz: Floats) -> Ohms:
        from scipy.special import airy

        aspect = self.gap_m / self.bending_radius_m
        harmonic = np.maximum(_harmonic(frequency_hz, self.bending_radius_m), 1e-9)
        reach = (harmonic * aspect**1.5) ** (-4 / 3)
        lowest = math.pi**2 * reach / 2 ** (2 / 3)
        # With this many modes the plates no longer matter.
        unshielded = lowest < 1e-2
        total = np.zeros(harmonic.shape, np.complex128)
        mode = 1
        while (counted := ~unshielded & (mode**2 * lowest < _LARGEST_AIRY_ARGUMENT)).any():
            u = mode**2 * lowest[counted]
            ai, ai_slope, bi, bi_slope = airy(u)
            total[counted] += ai_slope * (ai_slope - 1j * bi_slope) + u * ai * (ai - 1j * bi)
            mode += 2
        shielded = 4 * math.pi**2 * 2 ** (1 / 3) * _VACUUM_OHM * harmonic * aspect * reach * total
        return np.where(unshielded, FreeSpace(self.bending_radius_m)(frequency_hz), shielded)


@dataclass(frozen=True, eq=False)
class TabulatedImpedance:
    """Linear between the rows, down to zero at zero frequency, and zero above the last row."""

    frequency_hz: Floats
    ohms: Ohms

    def __call__(self, frequency_hz: Floats) -> Ohms:
        """The mean around each frequency, so that a narrow resonance is neither missed nor counted too wide."""
        known, ohms = self.frequency_hz, self.ohms
        if known[0] > 0:
            known, ohms = np.append(0.0, known), np.append(0j, ohms)
        edges = np.append(0.0, frequency_hz + frequency_hz[1] / 2)
        nodes = np.union1d(known, np.minimum(edges, known[-1]))
        values = np.interp(nodes, known, ohms)
        integral = np.append(0j, np.cumsum(np.diff(nodes) * (values[1:] + values[:-1]) / 2))
        return np.asarray(np.diff(np.interp(edges, nodes, integral)) / np.diff(edges), np.complex128)
