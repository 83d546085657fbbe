"""A tabulated wake as a kernel: the kicks of one turn, by a convolution of the latest sources with the taps.

A few taps are summed directly. A table that spans turns would cost the square of the buckets that way, so it goes
through a fast Fourier transform. That is written here, as those of the libraries allocate memory in each call.

The transform, in terms of polynomials (D. J. Bernstein, "Multidigit multiplication for mathematicians", 2001):

- A convolution is the product of the polynomials in z that have the sources and the taps as coefficients. Modulo
  z^2n + 1 its end wraps round, but only onto the kicks of earlier turns, which are not needed.
- A real polynomial modulo z^2n + 1 is a complex one modulo z^n - i: its second half is the imaginary part.
- `low + z^m high` modulo z^2m - r^2 splits into `low + r high` modulo z^m - r, and `low - r high` modulo z^m + r.
- Splitting stops at pieces of sixteen coefficients, which are multiplied directly. So no lanes are ever shuffled.
"""

from typing import NamedTuple

import numpy as np

from twin.models.bunches.lanes import LANES, Floats, Reals, copy_lanes, every, padded
from twin.models.jit import inlined, kernel
from twin.models.simd import fused, load, store

_TAPS_FOR_A_PIECE = 60
"""As measured, the transforms and the product of a piece take as long as so many taps on one vector of buckets."""
_FACTOR = 4 * LANES
"""A piece of the taps: two vectors of real parts and two of imaginary ones, the first for the terms that wrap."""
_NEGLIGIBLE = 1e-12
"""Of the largest factor. Smaller ones are dropped, as their products could be slow subnormal numbers."""


class TapTables(NamedTuple):
    values: Reals
    """Room for the latest sources. Then the taps, or else room for the transform, its factors and its roots."""
    taps: int
    pieces: int
    """Of the transform, or 0 if the taps are summed directly."""


def tap_tables(taps: Reals, buckets: int) -> TapTables:
    """What `add_taps` needs, for whichever way is the faster."""
    count = padded(len(taps))
    if not count:
        return TapTables(np.zeros(0), 0, 0)
    latest = np.zeros(count + padded(buckets) + LANES)
    pieces = 1 << ((count + buckets - 1) // (2 * LANES)).bit_length()
    if count * padded(buckets) // LANES <= pieces * _TAPS_FOR_A_PIECE:
        return TapTables(np.concatenate([latest, taps, np.zeros(count - len(taps))]), count, 0)
    factors, roots = _factors_and_roots(taps, pieces)
    return TapTables(np.concatenate([latest, np.zeros(2 * LANES * pieces), factors, roots]), count, pieces)


def _factors_and_roots(taps: Reals, pieces: int) -> tuple[Reals, Reals]:
    """The taps' own transform, and the real and imaginary part of r for each split in order, from number 1 on."""
    real, imaginary = np.pad(taps, (0, 2 * LANES * pieces - len(taps))).reshape(2, 1, -1)
    rows, angles, roots = real + 1j * imaginary, np.array([np.pi / 2]), [np.zeros(1, complex)]
    while len(rows) < pieces:
        roots.append(np.exp(0.5j * angles))
        low, high = np.split(rows, 2, axis=1)
        turned = roots[-1][:, None] * high
        rows = np.stack([low + turned, low - turned], axis=1).reshape(2 * len(rows), -1)
        angles = np.stack([angles / 2, angles / 2 + np.pi], axis=1).ravel()
    # Each joining of two halves doubles the values, which is taken out here.
    wrapped = np.concatenate([np.exp(1j * angles)[:, None] * rows, rows], axis=1) / pieces
    factors = np.concatenate([wrapped.real, wrapped.imag], axis=1).ravel()
    factors[np.abs(factors) < _NEGLIGIBLE * np.abs(factors).max()] = 0
    return factors, np.pad(np.concatenate(roots).view(float), (0, -2 * pieces % LANES))


@kernel
def add_taps(
    tables: Floats, first: int, taps: int, pieces: int, sources: Floats, kicks: Floats, buckets: int
) -> None:
    """Add to `kicks` for a turn of `sources`. `tables[first:]` are this wake's `TapTables.values`."""
    now = first + taps
    after_sources = now + len(kicks) + LANES
    copy_lanes(sources, 0, tables, now, buckets)
    if pieces:
        work, half = after_sources, LANES * pieces
        factors = work + 2 * half
        roots = factors + _FACTOR * pieces
        copy_lanes(tables, first, tables, work, taps + buckets)
        for index in range(work + taps + len(kicks), factors, LANES):
            store(tables, index, every(0))
        _split(tables, work, half, roots)
        for piece in range(pieces):
            _multiply(tables, work + LANES * piece, half, factors + _FACTOR * piece)
        _join(tables, work, half, roots)
        for block in range(0, buckets, LANES):
            store(kicks, block, load(kicks, block, LANES) + load(tables, work + taps + block, LANES))
    else:
        _sum_directly(tables, after_sources, taps, now, kicks)
    copy_lanes(tables, first + buckets, tables, first, taps)


@inlined
def _sum_directly(tables: Floats, first_tap: int, taps: int, now: int, kicks: Floats) -> None:
    for block in range(0, len(kicks), LANES):
        one, two, three, four = load(kicks, block, LANES), every(0), every(0), every(0)
        for tap in range(0, taps, 4):
            at, source = np.uint64(first_tap + tap), now + block - tap
            one = fused(every(tables[at]), load(tables, source, LANES), one)
            two = fused(every(tables[at + np.uint64(1)]), load(tables, source - 1, LANES), two)
            three = fused(every(tables[at + np.uint64(2)]), load(tables, source - 2, LANES), three)
            four = fused(every(tables[at + np.uint64(3)]), load(tables, source - 3, LANES), four)
        store(kicks, block, (one + two) + (three + four))


@inlined
def _split(tables: Floats, work: int, half: int, roots: int) -> None:
    """In place. The real parts begin at `work`, and each imaginary part lies `half` further on."""
    splits, span = 1, half // 2
    while span >= LANES:
        for split in range(splits):
            root, start = np.uint64(roots + 2 * (splits + split)), work + 2 * span * split
            cosine, sine = every(tables[root]), every(tables[root + np.uint64(1)])
            for low in range(start, start + span, LANES):
                high = low + span
                real, imaginary = load(tables, high, LANES), load(tables, high + half, LANES)
                turned_real = cosine * real - sine * imaginary
                turned_imaginary = fused(cosine, imaginary, sine * real)
                real, imaginary = load(tables, low, LANES), load(tables, low + half, LANES)
                store(tables, low, real + turned_real)
                store(tables, low + half, imaginary + turned_imaginary)
                store(tables, high, real - turned_real)
                store(tables, high + half, imaginary - turned_imaginary)
        splits, span = 2 * splits, span // 2


@inlined
def _multiply(tables: Floats, piece: int, half: int, factor: int) -> None:
    """Each coefficient of the piece adds the taps' piece, shifted by its own place."""
    real, minus_real, imaginary, more_imaginary = every(0), every(0), every(0), every(0)
    for place in range(LANES):
        source_real = every(tables[np.uint64(piece + place)])
        source_imaginary = every(tables[np.uint64(piece + half + place)])
        tap_real = load(tables, factor + LANES - place, LANES)
        tap_imaginary = load(tables, factor + 3 * LANES - place, LANES)
        real = fused(source_real, tap_real, real)
        minus_real = fused(source_imaginary, tap_imaginary, minus_real)
        imaginary = fused(source_real, tap_imaginary, imaginary)
        more_imaginary = fused(source_imaginary, tap_real, more_imaginary)
    store(tables, piece, real - minus_real)
    store(tables, piece + half, imaginary + more_imaginary)


@inlined
def _join(tables: Floats, work: int, half: int, roots: int) -> None:
    """Undoes `_split`, but for a factor of two in each round."""
    splits, span = half // (2 * LANES), LANES
    while splits:
        for split in range(splits):
            root, start = np.uint64(roots + 2 * (splits + split)), work + 2 * span * split
            cosine, sine = every(tables[root]), every(tables[root + np.uint64(1)])
            for low in range(start, start + span, LANES):
                high = low + span
                low_real, low_imaginary = load(tables, low, LANES), load(tables, low + half, LANES)
                high_real, high_imaginary = load(tables, high, LANES), load(tables, high + half, LANES)
                store(tables, low, low_real + high_real)
                store(tables, low + half, low_imaginary + high_imaginary)
                real, imaginary = low_real - high_real, low_imaginary - high_imaginary
                store(tables, high, fused(cosine, real, sine * imaginary))
                store(tables, high + half, cosine * imaginary - sine * real)
        splits, span = splits // 2, 2 * span
