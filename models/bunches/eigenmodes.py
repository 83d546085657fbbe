"""The exact growth and tune of a ring's coupled-bunch modes, for small motion of rigid bunches.

If x goes as exp(s turn), one turn with the damping g and the advance mu demands

    2 cosh(s + g) - 2 cos(mu) = coupling(s),

where the coupling is an eigenvalue of the kicks that the wake and the feedback return for that motion. Both are
filters along the buckets, so an even fill's modes are waves. Those of other fills come from the kicks' matrix.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from twin.models.bunches.lanes import Complexes, Floats, Reals
from twin.models.bunches.motion import Motion, even_spacing
from twin.models.bunches.remembering import remembered

DROOP_STEP_BUCKETS = 64
"""The baseline that an amplifier's lower band edge removes is updated this often."""
_MOST_BUNCHES_IN_A_MATRIX = 256
_SHAPES_FOLLOWED = 6
"""Of an uneven fill, this many modes are followed in each of the four directions of their coupling."""
_LARGEST_IN_AN_INVERSE = 1e8
_NEWTON_STEPS = 40
_LEAST_RINGING_TURNS = 10
_SAME_GROWTH = 1e-10
_SLOWEST_RUNAWAY_PER_TURN = 1e-12
_BISECTIONS = 30
_STRONG = 0.15
"""A coupling times its memory in turns, above which the memory has roots of its own."""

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


@dataclass(frozen=True)
class Eigenmodes:
    numbers: NDArray[np.intp]
    """For an uneven fill, that of the strongest wave in each mode."""
    exponents: Complexes
    """The growth of the amplitude in one turn, plus i times the phase advance."""
    detectors: Complexes | None = None
    """Of an uneven fill: a row for each mode, which picks it out of the buckets' x + ip."""

    @property
    def growth_per_turn(self) -> Reals:
        return self.exponents.real

    @property
    def tunes(self) -> Reals:
        return self.exponents.imag / (2 * np.pi)

    @property
    def fastest(self) -> int:
        """Its index in these arrays. Of modes that are equal, the first."""
        return int(np.argmax(self.growth_per_turn >= self.growth_per_turn.max() - 1e-12))


@remembered
def eigenmodes(motion: Motion, currents_ma: Reals, feedback: LinearFeedback | None = None) -> Eigenmodes:
    """Every mode of an even fill in order, or the extreme ones of any other, among them the fastest."""
    kicks, spacing = _Kicks(motion, currents_ma, feedback), even_spacing(currents_ma)
    if spacing and kicks.treats_all_bunches_alike:
        numbers = np.arange(len(currents_ma) // spacing)
        exponents = _roots(kicks, kicks.of_waves(spacing), len(numbers))
        for wave, exponent in _growing_resonators(kicks) + _runaway_orbit(kicks):
            if exponent.real > exponents[wave % len(numbers)].real + _SAME_GROWTH:
                exponents[wave % len(numbers)] = exponent
        return Eigenmodes(numbers, exponents)
    if feedback:
        shapes, detectors = _extreme_shapes(kicks)
    else:
        shapes, detectors = _free_shapes(motion, (currents_ma / currents_ma.max()).astype(np.float32))

    def coupling(exponents: Complexes, which: NDArray[np.intp]) -> Complexes:
        # The search for further roots tries all modes at one exponent, whose responses are then needed only once.
        exponents = exponents[:1] if (exponents == exponents[:1]).all() else exponents
        return np.asarray(
            (detectors[which] * kicks.operator_at(exponents).applied(shapes[which])).sum(axis=1)
        )

    spectra, count = np.abs(np.fft.fft(shapes * currents_ma)), len(currents_ma) // (spacing or 1)
    numbers, exponents = spectra.argmax(axis=1) % count, _roots(kicks, coupling, len(shapes))
    for wave, exponent in _growing_resonators(kicks) + _runaway_orbit(kicks):
        # Unless some mode grows anyway, it takes the place of the one that is most like it.
        if exponents.real.max() <= 0:
            alike = spectra[:, wave].argmax()
            numbers[alike], exponents[alike] = wave % count, exponent
    of_states = detectors.conj() / motion.mode_shape(0, len(currents_ma))
    of_states /= np.linalg.norm(of_states, axis=1, keepdims=True) * math.sqrt(len(kicks.filled))
    return Eigenmodes(numbers, exponents, of_states)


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


class _Kicks:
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


@remembered
def _free_shapes(motion: Motion, fill: Floats) -> tuple[Complexes, Complexes]:
    """Without feedback they are the same at any current, so the search for its limit finds them only once.

    The fill is in single precision, in which it does not change with the rounding of the total current.
    """
    return _extreme_shapes(_Kicks(motion, fill.astype(float), None))


def _extreme_shapes(kicks: _Kicks) -> tuple[Complexes, Complexes]:
    """Right and left eigenvectors, as rows over all buckets."""
    bunches, operator = len(kicks.filled), kicks.operator_at(np.array([kicks.free]))

    def on_buckets(rows: Complexes) -> Complexes:
        spread = np.zeros((len(rows), kicks.buckets), complex)
        spread[:, kicks.filled] = rows
        return spread

    def applied(rows: Complexes, transposed: bool = False) -> Complexes:
        """Scaled so that an eigenvalue's real part is the growth, to first order."""
        result = operator.applied(on_buckets(rows), transposed)[:, kicks.filled]
        return result / (2j * math.sin(kicks.motion.advance_rad))

    if bunches <= _MOST_BUNCHES_IN_A_MATRIX:
        values, right = np.linalg.eig(applied(np.eye(bunches, dtype=complex)).T)
        chosen = _extremes(values)
        return on_buckets(right.T[chosen]), on_buckets(_inverse(right)[chosen])
    basis = _krylov_basis(applied, bunches)
    values, right = np.linalg.eig(basis.conj() @ applied(basis).T)
    chosen = _extremes(values)
    return on_buckets(right.T[chosen] @ basis), on_buckets(_inverse(right)[chosen] @ basis.conj())


def _inverse(vectors: Complexes) -> Complexes:
    """The slower pseudo-inverse serves where eigenvectors coincide, as when a short wake does not bridge the gap."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(vectors)
        if np.abs(inverse).max() < _LARGEST_IN_AN_INVERSE:
            return inverse
    return np.linalg.pinv(vectors)


def _extremes(values: Complexes) -> NDArray[np.intp]:
    directions = (-values.real, values.real, -values.imag, values.imag)
    return np.unique([np.argsort(each)[:_SHAPES_FOLLOWED] for each in directions])


def _krylov_basis(applied: Callable[[Complexes, bool], Complexes], size: int) -> Complexes:
    """Orthonormal rows that span the extreme eigenvectors, both the right ones and the left ones."""
    generator, steps = np.random.default_rng(0), _MOST_BUNCHES_IN_A_MATRIX // 2
    halves = []
    for transposed in (False, True):
        rows, row = np.zeros((steps, size), complex), np.zeros(size, complex)
        for step in range(steps):
            # A trace of noise carries on where the sequence has closed in on itself.
            row = row + (1e-10 * np.linalg.norm(row) or 1) * generator.standard_normal(size)
            for _ in range(2):
                row = row - (rows[:step] @ row.conj()).conj() @ rows[:step]
            rows[step] = row / np.linalg.norm(row)
            row = applied(rows[step : step + 1], transposed)[0]
        halves.append(rows.conj() if transposed else rows)
    return np.asarray(np.linalg.qr(np.concatenate(halves).T)[0].T, complex)


def _roots(kicks: _Kicks, coupling: Coupling, count: int) -> Complexes:
    """The fastest-growing root of each mode, by Newton's method from every place where one may lie."""
    free, which = kicks.free, np.arange(count)
    first_order = coupling(np.full(count, free), which)
    angle = np.arccos(math.cos(free.imag) + first_order / 2)
    nearest = free.real + 1j * (angle if free.imag < np.pi else 2 * np.pi - angle)
    shift = np.abs(nearest - free)
    starts = [(nearest, which)]

    # A narrow resonator, or a long filter at high gain, adds roots that are not near the free beam's.
    poles = kicks.motion.wake.poles
    ringing_turns = (-1 / (poles.real[poles.imag != 0] * kicks.buckets)).max(initial=0)
    strong = which[shift * ringing_turns > _STRONG]
    for share in (0.5, 0.1, 0.02):
        for direction in np.exp(1j * np.array([-1.2, 0, 1.2])):
            starts.append((free + share * direction * shift[strong], strong))
    # In a stop band the two roots have one tune, and either may be the nearer.
    locked = which[shift > abs(math.sin(free.imag)) / 4]
    starts.append((free.real + np.abs(angle.imag[locked]) + 1j * nearest.imag[locked], locked))
    # A filter's own roots may lie at any tune at which the loop is strong, so the half circle is searched.
    if loop := kicks.feedback:
        memory_turns = loop.banks.shape[1] + loop.delay_buckets / kicks.buckets
        angles = free.imag // np.pi * np.pi + np.linspace(0, np.pi, min(int(memory_turns) + 2, 200))
        for each in angles:
            there = np.full(count, 1j * each + 0.1 / memory_turns)
            mismatch = abs(2 * math.cos(each) - 2 * math.cos(free.imag)) + abs(math.sin(each)) / memory_turns
            strong = which[np.abs(coupling(there, which)) > 2 * _STRONG * mismatch]
            starts.append((there[strong], strong))

    indices = np.concatenate([modes for _, modes in starts])
    found = _newton(coupling, free, np.concatenate([exponents for exponents, _ in starts]), indices)
    # The other half of the circle holds the mirror images of other modes.
    found[~(np.abs(found.imag - (free.imag // np.pi + 0.5) * np.pi) <= np.pi / 2 + 1e-6)] = -np.inf
    order = np.argsort(found.real, kind="stable")
    fastest = np.zeros(count, complex)
    fastest[indices[order]] = found[order]
    return np.where(np.isfinite(fastest), fastest, nearest)


def _growing_resonators(kicks: _Kicks) -> list[tuple[int, complex]]:
    """The wave and the exponent of each root that lies beside a narrow resonator's own line, and grows.

    Near its pole the coupling is residue / (s - pole), so the root lies residue / mismatch from there. With
    feedback, that can undo the weak damping of a superconducting cavity's mode which is well off the tune.
    """
    poles, free = kicks.motion.wake.poles * kicks.buckets, kicks.free
    poles = poles[(poles.imag != 0) & (poles.real > -1 / _LEAST_RINGING_TURNS)]
    poles = np.concatenate([poles, poles.conj()])
    whole, angles = np.divmod(poles.imag, 2 * np.pi)
    near = angles // np.pi == free.imag // np.pi
    if not near.any():
        return []
    waves, poles = whole[near].astype(np.intp) % kicks.buckets, poles.real[near] + 1j * angles[near]
    shapes = np.exp(2j * np.pi * np.outer(waves, np.arange(kicks.buckets)) / kicks.buckets)
    shapes *= kicks.currents_ma > 0
    detectors = shapes.conj() * kicks.currents_ma / kicks.currents_ma.sum()

    def coupling(exponents: Complexes, which: NDArray[np.intp]) -> Complexes:
        return np.asarray(
            (detectors[which] * kicks.operator_at(exponents).applied(shapes[which])).sum(axis=1)
        )

    which, beside = np.arange(len(poles)), 1e-7
    above, below = coupling(poles + beside, which), coupling(poles - beside, which)
    residues, rest = beside * (above - below) / 2, (above + below) / 2
    mismatch = 2 * np.cosh(poles - free.real) - 2 * math.cos(free.imag) - rest
    roots = _newton(coupling, free, poles + residues / mismatch, which)
    growing = (roots.real > 0) & (roots.imag // np.pi == free.imag // np.pi)
    return list(zip(waves[growing].tolist(), roots[growing].tolist(), strict=True))


def _runaway_orbit(kicks: _Kicks) -> list[tuple[int, complex]]:
    """Wave 0 and its real exponent, if the wall pushes a displaced orbit harder than the lattice pulls it back.

    That happens just above an integer tune. A filter that ignores the orbit cannot stop it.
    """
    free, shape = kicks.free, (kicks.currents_ma > 0).astype(complex)

    def runs_faster_than(growth: float) -> bool:
        kick = kicks.operator_at(np.array([complex(growth)])).applied(shape[None])[0]
        coupling = kick.real @ kicks.currents_ma / kicks.currents_ma.sum()
        return bool(coupling > 2 * math.cosh(growth - free.real) - 2 * math.cos(free.imag))

    slower, faster = _SLOWEST_RUNAWAY_PER_TURN, 1.0
    if free.imag > np.pi or not kicks.currents_ma.any() or not runs_faster_than(slower):
        return []
    for _ in range(_BISECTIONS):
        middle = math.sqrt(slower * faster)
        slower, faster = (middle, faster) if runs_faster_than(middle) else (slower, middle)
    return [(0, complex(slower))]


def _newton(coupling: Coupling, free: complex, exponents: Complexes, which: NDArray[np.intp]) -> Complexes:
    """NaN where it does not converge."""

    def error(at: Complexes, modes: NDArray[np.intp]) -> Complexes:
        return np.asarray(2 * np.cosh(at - free.real) - 2 * math.cos(free.imag) - coupling(at, modes))

    exponents, moving, nudge = exponents.copy(), np.arange(len(which)), 1e-8
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            here = error(exponents[moving], which[moving])
            step = here * nudge / (error(exponents[moving] + nudge, which[moving]) - here)
            exponents[moving] -= step * np.minimum(1, 0.2 / np.abs(step))
            moving = moving[np.abs(step) > 1e-11]
            if not len(moving):
                break
    exponents[moving] = np.nan
    return exponents
