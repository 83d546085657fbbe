"""A bunch of many particles in one transverse plane, so that a kick decoheres and recoheres.

Each particle's tune moves with its energy, which swings at the synchrotron tune, and with its own amplitude.
Particles come in mirrored pairs with mirrored noise, so their finite number leaves a centred bunch at rest.
"""

import math
from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from twin.models.bunches.lanes import LANES, Floats, Seeds, clipped, every, in_lanes, next_bits, noise_seeds
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.simd import Untyped, as_floats, fused, load, store, total

PAIRS = 2 * LANES
"""Particles are tracked this many at a time."""
MOST_PARTICLES = 2**26
# A row of the cloud has x and p of sixteen particles, then those of their mirror images.
_ROW = 4 * LANES
_COSINE, _SINE, _DETUNING, _DIFFUSION, _SWINGS = 0, 1, 2, 3, LANES
"""Places in the table that all bunches share."""
_IRRATIONALS = np.sqrt([2.0, 3.0, 5.0])


class Spread(NamedTuple):
    """What makes the particles of a bunch differ."""

    particles: int
    size_mm: float
    """Rms."""
    tune_spread: float
    """The chromaticity times the energy spread."""
    synchrotron_tune: float
    detuning_per_mm2: float
    """The tune's change with x^2 + p^2."""


class SpreadKeys(Protocol):
    """The keys that a beam's table has for its particles."""

    @property
    def chromaticity(self) -> float: ...
    @property
    def detuning_per_um(self) -> float: ...
    @property
    def emittance_nm(self) -> float: ...


def spread_of(
    keys: SpreadKeys, particles: int, beta_m: float, energy_spread: float, synchrotron_tune: float
) -> Spread:
    if keys.detuning_per_um and not keys.emittance_nm:
        raise InputError(
            f"The beam's detuning_per_um = {keys.detuning_per_um:g} spreads the tune only in a bunch that has a "
            "size. Give its emittance_nm too."
        )
    size_mm, tune_spread = math.sqrt(1e-3 * keys.emittance_nm * beta_m), keys.chromaticity * energy_spread
    return Spread(particles, size_mm, tune_spread, synchrotron_tune, keys.detuning_per_um / (2 * beta_m))


def whole_pairs(particles: int) -> int:
    return -(-particles // PAIRS) * PAIRS


def new_cloud(spread: Spread, bunches: int) -> Floats:
    """Gaussian bunches at rest, one after the other. Each has `2 * whole_pairs(particles)` values."""
    points = _even_points(spread.particles)
    start = spread.size_mm * np.sqrt(-2 * np.log(points[0])) * np.exp(2j * np.pi * points[1])
    start *= spread.size_mm * math.sqrt(2 / np.mean(np.abs(start) ** 2)) if spread.size_mm else 0
    rows = np.stack(
        [each.reshape(-1, LANES) for each in (start.real, start.imag, -start.real, -start.imag)], 1
    )
    return in_lanes(np.tile(rows.ravel(), bunches))


def spread_table(spread: Spread, damping_rate_per_turn: float) -> Floats:
    """What all bunches share: a few numbers, then the two phases of each pair's swing in betatron advance."""
    points = _even_points(spread.particles)
    quantiles = np.array([NormalDist().inv_cdf(each) for each in points[3]])
    swings = np.stack([quantiles, np.sqrt(-2 * np.log(points[2])) * np.cos(2 * np.pi * points[0])])
    swings -= swings.mean(axis=1, keepdims=True)
    swings *= 2 * np.pi * spread.tune_spread / swings.std(axis=1, keepdims=True)
    numbers = np.zeros(_SWINGS)
    numbers[_DETUNING] = 2 * np.pi * spread.detuning_per_mm2
    # Uniform over all 32-bit integers, it makes up for what the damping takes of the emittance.
    numbers[_DIFFUSION] = spread.size_mm * math.sqrt(12 * max(damping_rate_per_turn, 0)) / 2**31
    rows = swings.reshape(2, -1, LANES).transpose(1, 0, 2)
    return in_lanes(np.concatenate([numbers, rows.ravel()]))


def _even_points(particles: int) -> NDArray[np.float64]:
    """Four numbers in (0, 1) for each pair, spread more evenly than random ones."""
    steps = np.arange(whole_pairs(particles) // 2) + 0.5
    return np.vstack([np.outer(_IRRATIONALS, steps) % 1, steps / len(steps)])


def cloud_seeds(generator: np.random.Generator) -> Seeds:
    return noise_seeds(generator, LANES)


@inlined
def set_synchrotron_phase(table: Floats, synchrotron_tune: float, turn: int) -> None:
    """Once in each turn, before `go_round`."""
    phase = 2 * math.pi * synchrotron_tune * turn
    table[_COSINE], table[_SINE] = math.cos(phase), math.sin(phase)


@inlined
def go_round(
    cloud: Floats, bunch: int, table: Floats, seeds: Seeds, push: complex, turn_factor: complex
) -> complex:
    """Add `push` to x + ip of all of a bunch's particles, and take them round once. Returns their mean.

    `turn_factor` is what one turn multiplies x + ip by for a particle without any tune shift.
    """
    particles = len(table) - _SWINGS
    phases, bits = (every(table[_COSINE]), every(table[_SINE])), load(seeds, 0, LANES)
    factor, detuning = (every(turn_factor.real), every(turn_factor.imag)), every(table[_DETUNING])
    push_x, push_p, diffusion = every(push.real), every(push.imag), every(table[_DIFFUSION])
    sum_x, sum_p, row = every(0), every(0), 2 * particles * bunch
    for swings in range(_SWINGS, len(table), PAIRS):
        shift = fused(load(table, swings, LANES), phases[0], load(table, swings + LANES, LANES) * phases[1])
        bits = next_bits(bits)
        scatter = as_floats(bits) * diffusion
        x, p = load(cloud, row, LANES) + push_x, load(cloud, row + LANES, LANES) + (push_p + scatter)
        x, p = _turned(x, p, shift, detuning, factor)
        u = load(cloud, row + 2 * LANES, LANES) + push_x
        q = load(cloud, row + 3 * LANES, LANES) + (push_p - scatter)
        u, q = _turned(u, q, shift, detuning, factor)
        store(cloud, row, x)
        store(cloud, row + LANES, p)
        store(cloud, row + 2 * LANES, u)
        store(cloud, row + 3 * LANES, q)
        sum_x, sum_p, row = sum_x + (x + u), sum_p + (p + q), row + _ROW
    store(seeds, 0, bits)
    return complex(total(sum_x) / particles, total(sum_p) / particles)


@inlined
def _turned(x: Untyped, p: Untyped, shift: Untyped, detuning: Untyped, factor: Untyped) -> Untyped:
    """The particle's own advance is three shears, which keep its amplitude although their series are short."""
    advance = clipped(fused(fused(x, x, p * p), detuning, shift), every(-1), every(1))
    square = advance * advance
    tangent = advance * fused(square, fused(square, every(1 / 240), every(1 / 24)), every(0.5))
    minus_sine = advance * fused(square, fused(square, every(-1 / 120), every(1 / 6)), every(-1))
    x = fused(tangent, p, x)
    p = fused(minus_sine, x, p)
    x = fused(tangent, p, x)
    return fused(x, factor[0], every(0) - p * factor[1]), fused(x, factor[1], p * factor[0])
