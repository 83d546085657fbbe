"""A wake of exponentials as a kernel: the kicks of one turn, from each bucket's current times its position.

A kick changes only momenta, so all positions of a turn are known first, and the wake is a linear filter along
them. It advances sixteen buckets at a time by three matrix products: within the block, into the exponentials'
states, and out of them. The cost is the same for any fill and any memory.
"""

import numpy as np

from twin.models.bunches.lanes import LANES, Complexes, Floats, Reals, padded
from twin.models.bunches.remembering import remembered
from twin.models.bunches.wakes import Wake
from twin.models.jit import inlined
from twin.models.simd import fused, load, pairs_swapped, store, weighted_rows

_MATRIX = LANES * LANES
# A group is sixteen real states: one for a real pole, and two neighbours for a complex one. Its tables lie at
# these offsets. An advance is the matrix into the states, their own factor, and that of their neighbour.
_ADVANCE = _MATRIX + 2 * LANES
_WHOLE_BLOCK, _LAST_BLOCK, _OUT_OF_STATES = 0, _ADVANCE, 2 * _ADVANCE
_STATES = _OUT_OF_STATES + _MATRIX
_GROUP = _STATES + LANES
_NEGLIGIBLE = 1e-15
"""Smaller factors are dropped, as their products would be slow subnormal numbers."""


@remembered
def exponential_tables(wake: Wake, buckets: int) -> tuple[Reals, int]:
    """The tables for `add_exponentials`, and how many groups of states they hold."""
    if not len(wake.poles):
        return np.zeros(0), 0
    distances = np.arange(LANES) - np.arange(LANES)[:, None]
    near = (np.exp(np.outer(np.arange(LANES), wake.poles)) @ wake.residues).real
    within = np.where(distances > 0, near[distances], 0)

    # Each state is the real part of its pole's complex state times `part`.
    ringing, plain = np.flatnonzero(wake.poles.imag), np.flatnonzero(wake.poles.imag == 0)
    pole_of = np.concatenate([np.repeat(ringing, 2), plain])
    part = np.concatenate([np.tile([1, -1j], len(ringing)), np.ones(len(plain))])
    unused = (0, padded(len(part)) - len(part))
    pole_of, part = np.pad(pole_of, unused), np.pad(part, unused)
    tables = [within.ravel()]
    for group in np.arange(len(part)).reshape(-1, LANES):
        poles, residues, parts = wake.poles[pole_of[group]], wake.residues[pole_of[group]], part[group]
        out = ((residues * parts.conj())[:, None] * np.exp(np.outer(poles, np.arange(LANES)))).real
        last = buckets - padded(buckets) + LANES
        tables += [_advance(poles, parts, LANES), _advance(poles, parts, last), out.ravel(), np.zeros(LANES)]
    flat = np.concatenate(tables)
    return np.where(np.abs(flat) < _NEGLIGIBLE, 0, flat), len(part) // LANES


def _advance(poles: Complexes, parts: Complexes, buckets: int) -> Reals:
    into = np.zeros((LANES, LANES))
    into[:buckets] = (np.exp(np.outer(buckets - np.arange(buckets), poles)) * parts).real
    factor = np.exp(poles * buckets) * np.abs(parts)
    return np.concatenate([into.ravel(), factor.real, factor.imag * np.where(parts == 1, -1, 1)])


@inlined
def add_exponentials(
    tables: Floats, first: int, groups: int, sources: Floats, kicks: Floats, states: Floats
) -> None:
    """Set `kicks` for a turn of `sources`. `states` is room for as many values. `tables[first:]` are this wake's."""
    last = len(kicks) - LANES
    matrix = load(tables, first, _MATRIX)
    for block in range(0, len(kicks), LANES):
        store(kicks, block, weighted_rows(matrix, sources, block))
    for group in range(first + _MATRIX, first + _MATRIX + groups * _GROUP, _GROUP):
        state = load(tables, group + _STATES, LANES)
        for advance, start, stop in (
            (group + _WHOLE_BLOCK, 0, last),
            (group + _LAST_BLOCK, last, len(kicks)),
        ):
            matrix = load(tables, advance, _MATRIX)
            own, other = (
                load(tables, advance + _MATRIX, LANES),
                load(tables, advance + _MATRIX + LANES, LANES),
            )
            for block in range(start, stop, LANES):
                store(states, block, state)
                state = fused(
                    other, pairs_swapped(state), fused(own, state, weighted_rows(matrix, sources, block))
                )
        store(tables, group + _STATES, state)
        matrix = load(tables, group + _OUT_OF_STATES, _MATRIX)
        for block in range(0, len(kicks), LANES):
            store(kicks, block, load(kicks, block, LANES) + weighted_rows(matrix, states, block))
