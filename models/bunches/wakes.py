"""Wakes between point bunches, as filters along the buckets.

A wake here is the kick to a bunch, for each unit of current and position of one that passed d buckets earlier.
The wall and resonators are sums of exponentials, so their whole memory costs a few numbers. Tables are taps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from twin.models.bunches.lanes import Complexes, Reals

LIGHT_M_PER_S = 299_792_458.0
VACUUM_OHM = 376.730313
_WALL_EXPONENTIALS = 14
_WALL_TURNS = 300
"""The exponentials follow the wall this far. Their tail beyond oscillates away at any tune off the integer."""
_TURNS_OF_TAPS = 3
_MOST_LINES = 2**22
_LINES_AT_ONCE = 2**15


def _nothing() -> Complexes:
    return np.zeros(0, complex)


@dataclass(frozen=True)
class Wake:
    """`Re sum(residues * exp(poles * d)) + taps[d]`, for d from 1 on: a bunch does not kick itself."""

    poles: Complexes = field(default_factory=_nothing)
    residues: Complexes = field(default_factory=_nothing)
    taps: Reals = field(default_factory=lambda: np.zeros(0))
    steady_taps: Reals = field(default_factory=lambda: np.zeros(0))
    """What the table behind `taps` sums to over all turns, for each distance within a turn."""

    def __add__(self, other: Wake) -> Wake:
        return Wake(
            np.concatenate([self.poles, other.poles]),
            np.concatenate([self.residues, other.residues]),
            _sum_of(self.taps, other.taps),
            _sum_of(self.steady_taps, other.steady_taps),
        )

    def scaled(self, factor: float) -> Wake:
        return Wake(self.poles, self.residues * factor, self.taps * factor, self.steady_taps * factor)

    def response(self, exponents: Complexes) -> Complexes:
        """Of the exponentials alone: the kick from sources that go as `exp(exponent * bucket)`."""
        per_bucket, summed = np.exp(exponents), np.zeros(np.shape(exponents), complex)
        for factor, residue in zip(np.exp(self.poles), self.residues, strict=True):
            if factor.imag:
                mirrored = np.conj(residue * factor) / (per_bucket - np.conj(factor))
                summed += (residue * factor / (per_bucket - factor) + mirrored) / 2
            else:
                summed += (residue * factor).real / (per_bucket - factor)
        return summed

    def steady(self, buckets: int) -> Reals:
        """The kick from a source that never moves, against the distance behind it within the turn."""
        lines = self.response(2j * np.pi * np.arange(buckets) / buckets)
        return _sum_of(np.fft.ifft(lines).real, self.steady_taps)


def _sum_of(one: Reals, other: Reals) -> Reals:
    summed = np.zeros(max(len(one), len(other)))
    summed[: len(one)] += one
    summed[: len(other)] += other
    return summed


def resistive_wall(radius_m: float, resistivity_ohm_m: float, buckets: int, bucket_s: float) -> Wake:
    """Of a thick, round pipe as long as the ring, in V/C/m.

    The law 1 / sqrt(t) ends when the field has diffused a radius deep. Followed further, its sum over all turns has no
    bound, and a narrow pipe would push the closed orbit away. So no exponential is slower than that diffusion. At a
    line of angular frequency w this changes the impedance by about (diffusion rate / w) ** 1.5.
    """
    length_m = buckets * bucket_s * LIGHT_M_PER_S
    after_one_bucket = math.sqrt(VACUUM_OHM * LIGHT_M_PER_S * resistivity_ohm_m / (math.pi * bucket_s))
    rates, weights = _inverse_root(buckets)
    diffusion_per_s = resistivity_ohm_m * LIGHT_M_PER_S / (VACUUM_OHM * radius_m**2)
    rates = np.maximum(rates, diffusion_per_s * bucket_s)
    return Wake(-rates + 0j, weights + 0j).scaled(length_m / (math.pi * radius_m**3) * after_one_bucket)


@lru_cache(maxsize=8)
def _inverse_root(buckets: int) -> tuple[Reals, Reals]:
    """Rates and weights of the exponentials that add up to 1 / sqrt(d)."""
    farthest = _WALL_TURNS * buckets
    rates = np.geomspace(0.3 / farthest, 1.6, _WALL_EXPONENTIALS)
    distances = np.unique(np.geomspace(1, farthest, 600).round())
    relative = np.exp(-np.outer(distances, rates)) * np.sqrt(distances)[:, None]
    weights = np.linalg.lstsq(relative * np.sqrt(rates), np.ones(len(distances)))[0]
    return rates, weights * np.sqrt(rates)


def resonator(frequency_hz: float, quality: float, shunt: float, bucket_s: float, longitudinal: bool) -> Wake:
    """In V/C/m for a shunt impedance in ohm/m. Longitudinally it is the wake's slope in V/C/s, for ohms."""
    resonance = 2 * math.pi * frequency_hz
    decay = resonance / (2 * quality)
    ringing = math.sqrt(resonance**2 - decay**2)
    pole = complex(-decay, ringing)
    if longitudinal:
        residue = 2 * decay * shunt * complex(1, decay / ringing) * pole
    else:
        residue = -1j * shunt * resonance**2 / (quality * ringing)
    return Wake(np.array([pole * bucket_s]), np.array([residue]))


def from_wake_table(
    time_s: Reals, wake: Reals, buckets: int, bucket_s: float, tune: float, longitudinal: bool
) -> Wake:
    """The table at the buckets' spacing. Turns beyond the third are folded into taps that act alike at the tune."""
    values = np.gradient(wake, time_s) if longitudinal else wake
    turns = min(int(time_s[-1] / bucket_s) // buckets + 1, max(_MOST_LINES * 4 // buckets, 1))
    sampled = np.interp(np.arange(turns * buckets) * bucket_s, time_s, values, left=0, right=0)
    sampled[0] = 0
    by_turn = sampled.reshape(turns, buckets)
    if turns > _TURNS_OF_TAPS:
        later = np.exp(-2j * np.pi * tune * np.arange(turns - 1)) @ by_turn[1:]
        sampled = np.concatenate([by_turn[0], *_two_turns(later, tune)])
    return Wake(taps=np.trim_zeros(sampled, "b"), steady_taps=by_turn.sum(axis=0))


def from_impedance_table(
    frequency_hz: Reals, ohms: Complexes, buckets: int, bucket_s: float, tune: float, longitudinal: bool
) -> Wake:
    """Taps that have the table's impedance on every line of the tune. Outside the table it is zero."""
    spectrum = 2j * np.pi * frequency_hz * ohms if longitudinal else -1j * ohms

    def summed_over_turns(fraction: float) -> Complexes:
        """The wake of a source with this tune, by Poisson's formula: a sum over the lines of its spectrum."""
        harmonics = min(int(frequency_hz[-1] * bucket_s) + 1, max(_MOST_LINES // buckets, 1))
        by_mode, step = np.zeros(buckets, complex), max(_LINES_AT_ONCE // buckets, 1)
        for first in range(-harmonics, harmonics, step):
            numbers = np.arange(first * buckets, min(first + step, harmonics) * buckets)
            lines_hz = (numbers + fraction) / (buckets * bucket_s)
            lines = np.interp(np.abs(lines_hz), frequency_hz, spectrum, left=0, right=0)
            by_mode += np.where(lines_hz < 0, lines.conj(), lines).reshape(-1, buckets).sum(axis=0) / bucket_s
        return np.fft.ifft(by_mode) * np.exp(2j * np.pi * fraction * np.arange(buckets) / buckets)

    moving, steady = summed_over_turns(tune % 1), summed_over_turns(0).real
    # The reactance that all modes share is a bunch's kick to itself, and depends on where the table ends.
    own = complex(moving[0].real - steady[0] if longitudinal else 0, moving[0].imag)
    moving[0], steady[0] = 0, 0
    taps = np.concatenate([*_two_turns(moving, tune), [0]])
    # No bunch kicks itself within a turn, so its next two passages stand in for that.
    first, second = _two_turns(np.array([own * np.exp(2j * np.pi * tune)]), tune)
    taps[buckets], taps[2 * buckets] = first[0], second[0]
    return Wake(taps=taps, steady_taps=steady)


def _two_turns(summed: Complexes, tune: float) -> tuple[Reals, Reals]:
    """Real kicks in this turn and the next that act on a line at the tune as `summed` does."""
    advance = 2 * math.pi * tune
    later = -summed.imag / math.sin(advance)
    return summed.real - later * math.cos(advance), later
