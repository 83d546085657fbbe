"""The Vlasov-Fokker-Planck equation, linearised about Haissinski's equilibrium, as a small state-space model.

The response to one short pulse of the RF amplitude is computed in float64. Shifts are made in Fourier space, so
this shares only the wake and the damping with the solver, and each checks the other.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, linalg

from twin.models.vlasov import tables
from twin.models.vlasov.bunch import Physics, haissinski, rf_force, wake_and_spectra
from twin.models.vlasov.impedance import Floats
from twin.models.vlasov.realisation import continuous, modes_of
from twin.models.vlasov.state import DAMPING_POINTS
from twin.models.vlasov.stencil import LANES
from twin.models.vlasov.warm_up import grid_for

OUTPUTS = ("spread", "position", "length", "power", "band_power")
"""Any further bands follow. Position is in natural lengths, and the others are relative to the equilibrium."""

_HALF_WIDTH = 5.5
_ANGLE = 0.04
"""Synchrotron phase of one step."""
_STEPS_PER_SAMPLE = 4
_SAMPLES = 800


@dataclass(frozen=True)
class LinearBunch:
    """dx/dt = a x + b u and y = c x, in seconds. `u` is the station's offset in volts, and `y` is `OUTPUTS`.

    `a` has a block for each mode, from the least stable on.
    """

    a: Floats
    b: Floats
    c: Floats
    power_w: float
    """In the equilibrium."""
    band_powers_w: tuple[float, ...]

    @property
    def poles(self) -> NDArray[np.complex128]:
        """Per second, the least stable first. The real part is the growth rate of the amplitude."""
        poles = np.linalg.eigvals(self.a).astype(np.complex128)
        return poles[np.lexsort((-poles.imag, -poles.real))]


@lru_cache(maxsize=32)
def linearise(physics: Physics, states: int = 48) -> LinearBunch:
    """The bunch near its equilibrium, with at most `states` states. It takes under a second."""
    equilibrium = _Equilibrium(physics)
    modes = modes_of(equilibrium.advance, equilibrium.outputs, equilibrium.after_pulse(), _SAMPLES, states)
    return LinearBunch(
        *continuous(modes, equilibrium.sample_s), equilibrium.powers_w[0], tuple(equilibrium.powers_w[1:])
    )


class _Equilibrium:
    """Small changes of its density are taken half way through a kick, where they have the profile's time."""

    def __init__(self, physics: Physics) -> None:
        ring, grid = physics.ring, grid_for(physics, "standard")
        cells = LANES * math.ceil(2 * _HALF_WIDTH / grid.cell / LANES)
        grid = replace(grid, cells=cells, half_width=_HALF_WIDTH, widenings=0)
        axis, rows = grid.axis, np.arange(cells)
        wake, spectra = wake_and_spectra(physics, grid)
        self._wake = physics.current_a * wake[cells + rows[:, None] - rows]
        at_rest, at_crossing, on_crest = rf_force(physics, axis)
        profile, force = haissinski(axis, at_rest, self._wake)
        radians_per_s, phase_rad = 2 * math.pi * ring.synchrotron_hz, physics.station.phase_rad
        self.sample_s = _STEPS_PER_SAMPLE * _ANGLE / radians_per_s

        wavenumbers = 2 * math.pi * fft.rfftfreq(cells, grid.cell)
        self._half_kick = np.exp(-0.5j * _ANGLE * np.outer(force, wavenumbers))
        self._drift = np.exp(1j * _ANGLE * np.outer(wavenumbers, axis))
        self._damping = _damping_matrix(axis, self.sample_s / ring.damping_time_s)
        energies = np.exp(-(axis**2) / 2)
        # What a unit force adds to the density in a radian.
        pushed = np.outer(profile, axis * energies / energies.sum())
        self._per_half_kick = fft.rfft(pushed * _ANGLE / 2)
        force_per_v = at_crossing * math.cos(phase_rad) + on_crest * math.sin(phase_rad)
        self._per_volt_second = (force_per_v * radians_per_s)[:, None] * pushed

        gradients = [_power_form(each) @ profile for each in (*spectra[:2], *spectra[3:])]
        self.powers_w = [physics.current_a**2 * float(each @ profile) for each in gradients]
        offset = axis - profile @ axis
        length = offset**2 / (2 * profile @ offset**2)
        self._of_profile = np.stack(
            [axis, length, *(2 * each / (each @ profile or math.inf) for each in gradients)]
        )
        self._of_energies = (axis**2 - 1) / 2

    def after_pulse(self) -> Floats:
        """The change that one volt-second makes."""
        return np.asarray(self._per_volt_second.ravel())

    def outputs(self, change: Floats) -> Floats:
        density = change.reshape(self._wake.shape)
        return np.append(density.sum(axis=0) @ self._of_energies, self._of_profile @ density.sum(axis=1))

    def advance(self, change: Floats) -> Floats:
        """The change one sample later."""
        density = change.reshape(self._wake.shape)
        spectra, by_wake = fft.rfft(density), self._by_wake(density)
        for _ in range(_STEPS_PER_SAMPLE):
            density = fft.irfft(self._half_kick * (spectra + by_wake))
            density = fft.irfft(self._drift * fft.rfft(density, axis=0), axis=0)
            by_wake = self._by_wake(density)
            spectra = self._half_kick * fft.rfft(density) + by_wake
        return np.asarray(fft.irfft(spectra) @ self._damping).ravel()

    def _by_wake(self, density: Floats) -> NDArray[np.complex128]:
        return np.asarray(-(self._wake @ density.sum(axis=1))[:, None] * self._per_half_kick)


def _power_form(weights: Floats) -> Floats:
    """The symmetric matrix of a power as a quadratic form in the profile, from its row of `spectra`."""
    differences = np.diff(np.eye(len(weights)), axis=0)
    by_pair = (linalg.toeplitz(weights[:-1]) + weights[0] * np.eye(len(differences))) / 2
    return np.asarray(differences.T @ by_pair @ differences)


def _damping_matrix(axis: Floats, damping_times: float) -> Floats:
    """From energies in rows to energies in columns."""
    weights = tables.damping_table(axis, damping_times).transpose(1, 0, 2).reshape(DAMPING_POINTS, -1)
    reach = DAMPING_POINTS // 2
    return np.asarray(sum(np.eye(len(axis), k=reach - tap) * row for tap, row in enumerate(weights)))
