"""The constant tables of the solver: stencil weights, and impedances as functions of distance."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from twin.models.vlasov.impedance import Floats, Impedance, Ohms
from twin.models.vlasov.state import DAMPING_POINTS, DRIFT_POINTS, SHIFT_POINTS
from twin.models.vlasov.stencil import LANES

# The profile is in effect padded to this many cells, so that the wake's slow tail does not wrap around.
_PADDED_CELLS = 4096


def lagrange_scale(points: int) -> Floats:
    """The reciprocal denominators of the Lagrange weights on consecutive integers."""
    return np.array(
        [
            (-1) ** (points - 1 - tap) / math.factorial(tap) / math.factorial(points - 1 - tap)
            for tap in range(points)
        ]
    )


def lagrange(position: Floats, points: int) -> Floats:
    """Weights, in a new last axis, that interpolate at `position` from the nodes 0 to `points` - 1."""
    distances = position[..., None] - np.arange(points)
    products = [np.delete(distances, tap, axis=-1).prod(axis=-1) for tap in range(points)]
    return np.asarray(np.stack(products, axis=-1) * lagrange_scale(points), np.float64)


def drift_table(shift_cells: Floats) -> tuple[Floats, NDArray[np.int64]]:
    """Weights by vector, tap and lane, and how many rows from its target each vector's first tap lies."""
    shifts = shift_cells.reshape(-1, LANES)
    weights = np.zeros((len(shifts), DRIFT_POINTS, LANES))
    offsets = np.zeros(len(shifts), np.int64)
    for vector, signed in enumerate(shifts):
        sign = -1 if signed.max() < 0 else 1
        offset = max(0, math.floor((sign * signed).min()) + 1)
        for lane, position in enumerate(sign * signed - offset + DRIFT_POINTS // 2 - 1):
            # Only a centred polynomial is stable, so in a long step the outer lanes use fewer points.
            half = min(SHIFT_POINTS // 2, int(position) + 1, DRIFT_POINTS - 1 - int(position))
            start = int(position) + 1 - half
            weights[vector, start : start + 2 * half, lane] = lagrange(np.array(position - start), 2 * half)
        weights[vector] = weights[vector, ::sign]
        offsets[vector] = sign * offset - DRIFT_POINTS // 2 + (sign > 0)
    return weights, offsets


def damping_table(axis: Floats, damping_times: float) -> Floats:
    """Weights by vector, tap and lane for radiation damping and quantum excitation over a finite time.

    Each cell's charge becomes the exact Gaussian of the Ornstein-Uhlenbeck process, shared among its neighbours
    so that its first ten moments are right.
    """
    cell, reach = axis[1] - axis[0], DAMPING_POINTS // 2
    nodes, chances = np.polynomial.hermite_e.hermegauss(DAMPING_POINTS)
    moves = (
        math.expm1(-2 * damping_times) * axis[:, None] + math.sqrt(-math.expm1(-4 * damping_times)) * nodes
    )
    shares = np.einsum("n,cnt->ct", chances / chances.sum(), lagrange(moves / cell + reach, DAMPING_POINTS))
    padded = np.pad(shares, ((reach, reach), (0, 0)))
    gathered = np.stack([padded[tap : tap + len(axis), -1 - tap] for tap in range(DAMPING_POINTS)])
    return gathered.reshape(DAMPING_POINTS, -1, LANES).transpose(1, 0, 2)


def frequencies_hz(cell_s: float) -> Floats:
    return np.asarray(np.fft.rfftfreq(_PADDED_CELLS, cell_s), np.float64)


@lru_cache(maxsize=16)
def sampled(impedance: Impedance, cell_s: float) -> Ohms:
    return impedance(frequencies_hz(cell_s))


def by_distance(spectrum: Ohms, cells: int) -> Floats:
    """The response at distances from `-cells` to `cells` - 1 to charge in one cell."""
    return np.roll(np.fft.irfft(spectrum), cells)[: 2 * cells]


def by_separation(spectrum: Floats, cells: int) -> Floats:
    """Weights on the autocorrelation of a profile's differences that give the mean of `spectrum` |profile|^2."""
    gain = (2 * np.sin(np.linspace(0, np.pi / 2, len(spectrum))[1:])) ** 2
    weights = 2 * np.fft.irfft(np.append(0, spectrum[1:] / gain))[:cells]
    weights[0] /= 2
    return weights
