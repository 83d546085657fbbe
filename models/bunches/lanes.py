"""What the kernels of a whole ring share: they work on sixteen neighbouring buckets at a time."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from twin.models.jit import inlined
from twin.models.simd import (
    Untyped,
    aligned_zeros,
    as_floats,
    fused,
    load,
    maximum,
    minimum,
    pair_products,
    shifted_right_unsigned,
    splat,
    splat_whole,
    store,
)

LANES = 16
Floats = NDArray[np.float32]
Reals = NDArray[np.floating]
Complexes = NDArray[np.complexfloating]
Seeds = NDArray[np.int32]
FrameWord = NDArray[Untyped]
"""A step's `x` or `y`. It is of float32, where other blocks have float64."""

_BYTE_SUM_RMS = (4 * (256**2 - 1) / 12) ** 0.5


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def in_lanes(values: ArrayLike, dtype: DTypeLike = np.float32) -> NDArray[Untyped]:
    """A flat, aligned copy, in which each row is filled up with zeros to whole vectors."""
    rows = np.atleast_2d(values)
    rows = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    flat = aligned_zeros(len(rows) * padded(rows.shape[1]), dtype)
    flat.reshape(len(rows), padded(rows.shape[1]))[:, : rows.shape[1]] = rows
    return flat


def noise_seeds(generator: np.random.Generator, count: int) -> Seeds:
    """The state of a random generator for each lane. NumPy's own would draw at a quarter of real time."""
    seeds = aligned_zeros(padded(count), np.int32)
    draw_seeds(generator, seeds)
    return seeds


def draw_seeds(generator: np.random.Generator, seeds: Seeds) -> None:
    seeds[:] = generator.integers(1, 2**31, len(seeds))


@inlined
def every(value: float | np.float32) -> Untyped:
    return splat(value, LANES)


@inlined
def every_whole(value: int) -> Untyped:
    return splat_whole(value, LANES)


@inlined
def clipped(values: Untyped, lowest: Untyped, highest: Untyped) -> Untyped:
    return minimum(maximum(values, lowest), highest)


@inlined
def next_bits(bits: Untyped) -> Untyped:
    """Marsaglia's 32-bit xorshift."""
    bits = bits ^ (bits << every_whole(13))
    bits = bits ^ shifted_right_unsigned(bits, every_whole(17))
    return bits ^ (bits << every_whole(5))


@inlined
def noise(seeds: Seeds, index: int) -> Untyped:
    """Of unit variance and nearly Gaussian: the sum of four random bytes, which ends at 3.45 sigma."""
    bits = next_bits(load(seeds, index, LANES))
    store(seeds, index, bits)
    # Add neighbouring bytes, then the two halves. The sum's mean is 510.
    even_bytes = every_whole(0x00FF00FF)
    pairs = (bits & even_bytes) + ((bits >> every_whole(8)) & even_bytes)
    sums = pair_products(pairs, every_whole(0x00010001))
    return fused(as_floats(sums), every(1 / _BYTE_SUM_RMS), every(-510 / _BYTE_SUM_RMS))


@inlined
def copy_lanes(source: Floats, first: int, target: Floats, place: int, count: int) -> None:
    """Whole vectors, so up to fifteen values more than `count`. Where they overlap, copy only towards the start."""
    for index in range(0, count, LANES):
        store(target, place + index, load(source, first + index, LANES))
