"""The roots of a real polynomial, in a time that grows with the square of its degree and not with the cube.

Aberth's iteration (Math. Comp. 27, 339) moves all roots at once. Its result is used only if Smith's bound
(J. ACM 17, 661) proves that no root is missing or off. Otherwise `numpy.roots` decides, as it does at a low degree.
"""

import numpy as np
from numpy.typing import NDArray

from twin.models.jit import kernel

_MOST_DEGREE_BY_NUMPY = 64
_MOST_ROUNDS = 60
_LAST_STEP = 1e-10
"""The iteration converges cubically, so what is left after such a step is rounding."""
_PROVEN_WITHIN = 1e-9
_ROUNDING = 4 * float(np.finfo(float).eps)
"""Of one step of Horner's scheme in complex numbers."""


def roots_of(coefficients: NDArray[np.float64]) -> NDArray[np.complex128]:
    """The highest power comes first, as in `numpy.roots`. Real roots have no imaginary part at all."""
    trimmed = np.trim_zeros(coefficients)
    if len(trimmed) - 1 <= _MOST_DEGREE_BY_NUMPY or (found := _proven_roots(trimmed / trimmed[0])) is None:
        return np.roots(coefficients).astype(complex)
    at_zero = len(np.trim_zeros(coefficients, "f")) - len(trimmed)
    return np.concatenate([found, np.zeros(at_zero, complex)])


def _proven_roots(monic: NDArray[np.float64]) -> NDArray[np.complex128] | None:
    # Most roots of a long filter's loop lie near one circle. The start is turned, to be no mirror image of itself.
    degree, powers = len(monic) - 1, np.flatnonzero(monic)[1:]
    radius = np.median(np.abs(monic[powers]) ** (1 / powers))
    roots = np.asarray(radius * np.exp(2j * np.pi * (np.arange(degree) + 0.3) / degree), complex)
    _iterate(monic, roots, np.ones(degree, bool))
    radii = np.empty(degree)
    _bound(monic, roots, radii)
    if not (radii < _PROVEN_WITHIN).all():
        return None
    return np.where(np.abs(roots.imag) <= radii, roots.real, roots)


@kernel
def _iterate(monic: NDArray[np.float64], roots: NDArray[np.complex128], moving: NDArray[np.bool_]) -> None:
    """Newton's steps, in which each root is repelled by the others."""
    for _ in range(_MOST_ROUNDS):
        for i in range(len(roots)):
            if not moving[i]:
                continue
            value = slope = repulsion = 0j
            for coefficient in monic:
                value, slope = value * roots[i] + coefficient, slope * roots[i] + value
            for j in range(len(roots)):
                repulsion += _inverse(roots[i] - roots[j]) if j != i else 0j
            step = value * _inverse(slope - value * repulsion)
            roots[i] -= step
            moving[i] = abs(step) > _LAST_STEP


@kernel
def _inverse(value: complex) -> complex:
    """Unlike a complex division, it raises no error at zero."""
    return value.conjugate() * (1 / (value.real**2 + value.imag**2))


@kernel
def _bound(monic: NDArray[np.float64], roots: NDArray[np.complex128], radii: NDArray[np.float64]) -> None:
    """Discs with these radii hold all true roots: as many as there are discs, in each group that overlaps."""
    for i in range(len(roots)):
        value, error, size, distances = 0j, 0.0, abs(roots[i]), 1 + 0j
        for coefficient in monic:
            value = value * roots[i] + coefficient
            error = error * size + _ROUNDING * (abs(value.real) + abs(value.imag))
        for j in range(len(roots)):
            distances *= roots[i] - roots[j] if j != i else 1 + 0j
        apart = abs(distances)
        radii[i] = len(roots) * (abs(value) + error) / apart if apart < np.inf else np.inf
