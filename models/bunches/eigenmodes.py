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
from numpy.typing import NDArray

from twin.models.bunches.coupling import Coupling, Kicks, LinearFeedback
from twin.models.bunches.lanes import Complexes, Floats, Reals
from twin.models.bunches.motion import Motion, even_spacing
from twin.models.bunches.remembering import remembered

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
    kicks, spacing = Kicks(motion, currents_ma, feedback), even_spacing(currents_ma)
    further_roots = _growing_resonators(kicks) + _runaway_orbit(kicks)
    if spacing and kicks.treats_all_bunches_alike:
        numbers = np.arange(len(currents_ma) // spacing)
        exponents = _roots(kicks, kicks.of_waves(spacing), len(numbers))
        for wave, exponent in further_roots:
            if exponent.real > exponents[wave % len(numbers)].real + _SAME_GROWTH:
                exponents[wave % len(numbers)] = exponent
        return Eigenmodes(numbers, exponents)
    if feedback:
        shapes, detectors = _extreme_shapes(kicks)
    else:
        shapes, detectors = _free_shapes(motion, (currents_ma / currents_ma.max()).astype(np.float32))

    coupling = kicks.of_shapes(shapes, detectors)
    spectra, count = np.abs(np.fft.fft(shapes * currents_ma)), len(currents_ma) // (spacing or 1)
    numbers, exponents = spectra.argmax(axis=1) % count, _roots(kicks, coupling, len(shapes))
    for wave, exponent in further_roots:
        # Unless some mode grows anyway, it takes the place of the one that is most like it.
        if exponents.real.max() <= 0:
            alike = spectra[:, wave].argmax()
            numbers[alike], exponents[alike] = wave % count, exponent
    of_states = detectors.conj() / motion.mode_shape(0, len(currents_ma))
    of_states /= np.linalg.norm(of_states, axis=1, keepdims=True) * math.sqrt(len(kicks.filled))
    return Eigenmodes(numbers, exponents, of_states)


@remembered
def _free_shapes(motion: Motion, fill: Floats) -> tuple[Complexes, Complexes]:
    """Without feedback they are the same at any current, so the search for its limit finds them only once.

    The fill is in single precision, in which it does not change with the rounding of the total current.
    """
    return _extreme_shapes(Kicks(motion, fill.astype(float), None))


def _extreme_shapes(kicks: Kicks) -> tuple[Complexes, Complexes]:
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


def _roots(kicks: Kicks, coupling: Coupling, count: int) -> Complexes:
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


def _growing_resonators(kicks: Kicks) -> list[tuple[int, complex]]:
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
    coupling = kicks.of_shapes(shapes, detectors)
    which, beside = np.arange(len(poles)), 1e-7
    above, below = coupling(poles + beside, which), coupling(poles - beside, which)
    residues, rest = beside * (above - below) / 2, (above + below) / 2
    mismatch = 2 * np.cosh(poles - free.real) - 2 * math.cos(free.imag) - rest
    roots = _newton(coupling, free, poles + residues / mismatch, which)
    growing = (roots.real > 0) & (roots.imag // np.pi == free.imag // np.pi)
    return list(zip(waves[growing].tolist(), roots[growing].tolist(), strict=True))


def _runaway_orbit(kicks: Kicks) -> list[tuple[int, complex]]:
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
