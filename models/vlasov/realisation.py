"""The few modes that make up the pulse response of a large linear system.

A mode that grows fast buries all others, so such modes are found first, by power iteration, and projected out.
The rest come from the eigensystem realisation algorithm (Juang and Pappa, J. Guid. Control Dyn. 8, 620 (1985)).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from twin.models.vlasov.impedance import Floats

Complex = NDArray[np.complex128]
Operator = Callable[[Floats], Floats]

_BURYING_GROWTH = 3.0
"""Of the state over the second half of a record."""
_MOST_FAST_MODES = 4
_MOST_RECORDS = 6
_INVARIANT = 1e-6
_HANKEL_ROWS = 150
_NEGLIGIBLE = 1e-7


class PulseModes(NamedTuple):
    """The response in sample k is `residues @ factors**k`."""

    factors: Complex
    residues: Complex


def modes_of(advance: Operator, outputs: Operator, start: Floats, samples: int, most: int) -> PulseModes:
    """At most `most` modes of the response from `start`, each of a conjugate pair counted."""
    basis = np.zeros((0, len(start)))
    while True:
        response, coordinates, last, growth = _projected_response(advance, outputs, start, basis, samples)
        if growth < _BURYING_GROWTH or len(basis) >= min(2 * _MOST_FAST_MODES, most - 4):
            break
        if (plane := _dominant_plane(advance, last, basis, _MOST_RECORDS * samples)) is None:
            break
        basis = np.vstack([basis, plane])
    # What the other modes feed into the fast ones is realised along with the outputs, as it does not grow either.
    count, joined = response.shape[1], np.hstack([response[:-1], coordinates[1:]])
    rest = _realised(joined, max(growth, 1.0) ** (2 / samples), most - len(basis))
    if not len(basis):
        return rest
    factors, vectors = linalg.eig(basis @ np.array([advance(each) for each in basis]).T)
    seen = np.array([outputs(each) for each in basis]).T @ vectors
    # A fast mode that is fed with r m^k answers with r (m^k - f^k) / (m - f), where f is its own factor.
    followed = linalg.solve(vectors, rest.residues[count:]) / (rest.factors - factors[:, None])
    own = linalg.solve(vectors, coordinates[0]) - followed.sum(axis=1)
    residues = np.hstack([seen * own, rest.residues[:count] + seen @ followed])
    return PulseModes(np.append(factors, rest.factors), residues)


def _projected_response(
    advance: Operator, outputs: Operator, state: Floats, basis: Floats, samples: int
) -> tuple[Floats, Floats, Floats, float]:
    """Outputs of what is orthogonal to `basis`, what was taken out in each sample, the last state, and its growth."""
    response, coordinates, sizes = [], [], []
    for _ in range(samples):
        coordinates.append(basis @ state)
        state = state - coordinates[-1] @ basis
        response.append(outputs(state))
        sizes.append(float(np.linalg.norm(state)))
        state = advance(state)
    return np.array(response), np.array(coordinates), state, sizes[-1] / sizes[samples // 2]


def _dominant_plane(advance: Operator, state: Floats, basis: Floats, most_samples: int) -> Floats | None:
    """Orthonormal rows that span the fastest-growing oscillation beside `basis`, or None if none stands out."""

    def following(state: Floats) -> Floats:
        state = advance(state)
        state = state - basis @ state @ basis
        return np.asarray(state / np.linalg.norm(state))

    state = following(state)
    for _ in range(most_samples):
        later = following(state)
        across = later - (later @ state) * state
        plane, third = np.stack([state, across / np.linalg.norm(across)]), following(later)
        if np.linalg.norm(third - plane @ third @ plane) < _INVARIANT:
            return plane
        state = following(third)
    return None


def _realised(response: Floats, growth_per_sample: float, most: int) -> PulseModes:
    samples, outputs = response.shape
    weighted = response / growth_per_sample ** np.arange(samples)[:, None]
    scales = np.linalg.norm(weighted, axis=0)
    # An output that is only rounding, as the position without any wake, must not be scaled up to matter.
    scales = np.maximum(scales, 1e-3 * np.median(scales))
    windows = np.lib.stride_tricks.sliding_window_view(weighted / scales, samples - _HANKEL_ROWS, axis=0)
    hankel = windows.reshape(-1, windows.shape[-1])
    left, values, right = linalg.svd(hankel[:-outputs], full_matrices=False)
    most = min(most, int(np.count_nonzero(values > _NEGLIGIBLE * values[0])))
    left, roots, right = left[:, :most], np.sqrt(values[:most]), right[:most]
    factors, vectors = linalg.eig(left.T @ hankel[outputs:] @ right.T / np.outer(roots, roots))
    seen, fed = scales[:, None] * left[:outputs] * roots @ vectors, linalg.solve(vectors, roots * right[:, 0])
    return PulseModes(factors * growth_per_sample, seen * fed)


def continuous(modes: PulseModes, sample_s: float) -> tuple[Floats, Floats, Floats]:
    """Real matrices a, b and c with that pulse response. `a` has a block for each mode, the least stable first."""
    blocks, inputs, columns = [], [], []
    for mode in np.argsort(-np.abs(modes.factors)):
        factor, residue = modes.factors[mode], modes.residues[:, mode]
        pole, size = np.log(factor) / sample_s, math.sqrt(np.linalg.norm(residue))
        if factor.imag > 0:
            blocks.append([[pole.real, -pole.imag], [pole.imag, pole.real]])
            inputs += [size, 0.0]
            columns += [2 * residue.real / size, -2 * residue.imag / size]
        elif factor.imag == 0 and factor.real > 0:
            blocks.append([[pole.real]])
            inputs.append(size)
            columns.append(residue.real / size)
    return linalg.block_diag(*blocks), np.array(inputs)[:, None], np.array(columns).T
