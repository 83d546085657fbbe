"""The kicks that the wake and a linear feedback return for a motion of the bunches that goes as exp(s turn)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.motion import Motion

DROOP_STEP_BUCKETS = 64
"""The baseline that an amplifier's lower band edge removes is updated this often."""

Coupling = Callable[[Complexes, NDArray[np.intp]], Complexes]
"""Of the modes with these indices, each at its own exponent."""


@dataclass(frozen=True)
class LinearFeedback:
    """The kicker's voltage in kV, from the positions in mm."""

    signal_per_mm: Reals
    """For each bucket."""
    crosstalk: Reals
    """The share of a bucket's signal that is sampled 0, 1, ... buckets later."""
    sample_gains: Reals
    """For each bucket, after the crosstalk."""
    banks: Reals
    """A row of taps across turns for each filter."""
    bank_of: NDArray[np.intp]
    pulse_kv: Reals
    """The kick 0, 1, ... buckets after `delay_buckets`, for a filter's output of 1."""
    delay_buckets: int
    droop_per_bucket: float = 0.0
    """The amplifier's lower band edge, in radians."""


_Stage = tuple[Reals | Complexes, Complexes]
"""A factor for every bucket, and then one for every wave."""


@dataclass(frozen=True)
class _Operator:
    """The sum of each bunch's own kick and of those along some paths: the wake, and the feedback."""

    own: Reals
    paths: list[list[_Stage]]

    def applied(self, shapes: Complexes, transposed: bool = False) -> Complexes:
        """To each row of `shapes`."""
        kicks = shapes * self.own
        for stages in self.paths:
            values = shapes
            for by_bucket, by_wave in reversed(stages) if transposed else stages:
                if transposed:
                    values = np.fft.fft(np.fft.ifft(values) * by_wave) * by_bucket
                else:
                    values = np.fft.ifft(np.fft.fft(values * by_bucket) * by_wave)
            kicks = kicks + values
        return np.asarray(kicks, complex)


class Kicks:
    """The coupling as an operator on the buckets' amplitudes, from which the advance along the turn is taken out."""

    def __init__(self, motion: Motion, currents_ma: Reals, feedback: LinearFeedback | None) -> None:
        self.motion, self.currents_ma, self.feedback = motion, currents_ma, feedback
        self.buckets, self.filled = len(currents_ma), np.flatnonzero(currents_ma)
        self.free = complex(-motion.damping_rate_per_turn, motion.advance_rad)
        self.own = math.sin(motion.advance_rad) * motion.own_kicks(currents_ma)
        self._taps_by_wave = self._table_response()

    @property
    def treats_all_bunches_alike(self) -> bool:
        loop = self.feedback
        return not loop or not (np.ptp(loop.sample_gains) or np.ptp(loop.bank_of))

    def of_waves(self, spacing: int) -> Coupling:
        """For an even fill with so many buckets from bunch to bunch."""
        bunches, first = self.buckets // spacing, self.filled[0]

        def coupling(exponents: Complexes, which: NDArray[np.intp]) -> Complexes:
            # With empty buckets between, the bunches cannot tell these waves apart.
            waves, exponents = which[:, None] + bunches * np.arange(spacing), exponents[:, None]
            kicks = self._wake(exponents, waves) * self.currents_ma[first]
            if loop := self.feedback:
                sensed = (
                    self._sensed(loop, exponents, waves) * loop.signal_per_mm[first] * loop.sample_gains[0]
                )
                filtered = sensed * polyval(np.exp(-exponents), loop.banks[loop.bank_of[0]])
                kicks = kicks + filtered * self._driven(loop, exponents, waves)
            summed: Complexes = kicks.mean(axis=1) + self.own[first]
            return summed

        return coupling

    def of_shapes(self, shapes: Complexes, detectors: Complexes) -> Coupling:
        """For any fill. Each mode has a row of amplitudes in `shapes`, and one in `detectors` that picks it out."""

        def coupling(exponents: Complexes, which: NDArray[np.intp]) -> Complexes:
            # The search for further roots tries all modes at one exponent, whose responses are then needed only once.
            exponents = exponents[:1] if (exponents == exponents[:1]).all() else exponents
            return np.asarray(
                (detectors[which] * self.operator_at(exponents).applied(shapes[which])).sum(axis=1)
            )

        return coupling

    def operator_at(self, exponents: Complexes) -> _Operator:
        """For shapes that each have their exponent, or share a single one."""
        exponents, waves = exponents[:, None], np.arange(self.buckets)
        paths: list[list[_Stage]] = [[(self.currents_ma, self._wake(exponents, waves))]]
        if loop := self.feedback:
            filters = np.stack([polyval(np.exp(-exponents[:, 0]), bank) for bank in loop.banks], axis=1)
            gains = filters[:, loop.bank_of] * loop.sample_gains
            sensed, driven = self._sensed(loop, exponents, waves), self._driven(loop, exponents, waves)
            paths.append([(loop.signal_per_mm, sensed), (gains, driven)])
        return _Operator(self.own, paths)

    def _per_bucket(self, exponents: Complexes, waves: NDArray[np.intp]) -> Complexes:
        return np.asarray((exponents + 2j * np.pi * waves) / self.buckets, complex)

    def _wake(self, exponents: Complexes, waves: NDArray[np.intp]) -> Complexes:
        response = self.motion.wake.response(self._per_bucket(exponents, waves))
        if len(self.motion.wake.taps):
            value, slope, curvature = self._taps_by_wave[:, waves]
            change = exponents - self.free
            response += value + change * (slope + change * curvature / 2)
        return np.asarray(math.sin(self.motion.advance_rad) * response, complex)

    def _table_response(self) -> Complexes:
        """Of each wave at the free beam's exponent, and two derivatives: the taps span only three turns."""
        taps = self.motion.wake.taps
        taps = np.pad(taps, (0, -len(taps) % self.buckets))
        age_turns = np.arange(len(taps)) / self.buckets
        terms = (-age_turns) ** np.arange(3)[:, None] * taps * np.exp(-self.free * age_turns)
        return np.fft.fft(terms.reshape(3, len(taps) // self.buckets, self.buckets).sum(axis=1))

    def _sensed(self, loop: LinearFeedback, exponents: Complexes, waves: NDArray[np.intp]) -> Complexes:
        return np.asarray(polyval(np.exp(-self._per_bucket(exponents, waves)), loop.crosstalk))

    def _driven(self, loop: LinearFeedback, exponents: Complexes, waves: NDArray[np.intp]) -> Complexes:
        motion, per_bucket = self.motion, self._per_bucket(exponents, waves)
        phase = motion.kicker_phase_rad
        # A kick at the kicker's phase changes both x and p at the monitor, and x shows without a turn's rotation.
        lever = math.sin(motion.advance_rad - phase) + math.sin(phase) * np.exp(self.free.real - exponents)
        pulse = polyval(np.exp(-per_bucket), loop.pulse_kv) * np.exp(-per_bucket * loop.delay_buckets)
        if loop.droop_per_bucket:
            step = min(DROOP_STEP_BUCKETS, self.buckets)
            lever = lever * (1 - _baseline(per_bucket, loop.droop_per_bucket, step))
        return np.asarray(motion.mm_per_kv * lever * pulse)


def _baseline(per_bucket: Complexes, droop_per_bucket: float, step: int) -> Complexes:
    """Its share of a drive that goes as `exp(per_bucket * bucket)`: the mean over a step, held for the next."""
    change = np.expm1(per_bucket * step)
    mean = change / np.expm1(per_bucket) / step
    held = mean * np.exp(-per_bucket * (step - 1))
    return np.asarray(droop_per_bucket * step * mean * held / (change + droop_per_bucket * step))
