"""A listing's floating-point instructions, rewritten for the vector unit of the computer that runs the twin.

`operations.execute` looks up every lane's operands. Most operands are consecutive cells, or one cell for all lanes,
so that whole vectors can be loaded. The results are the same, bit for bit. The listing must write each result
once, and leave room for a whole vector after it and after its last cell.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from twin.aie import operations as op
from twin.aie.core import Instruction
from twin.aie.hardware import FLOAT_LANES
from twin.models.jit import inlined
from twin.models.simd import Untyped, load_doubles, maximum, minimum, splat, store_doubles

FIRST_VECTOR_CODE = 64
_COLUMNS = 2 * FIRST_VECTOR_CODE
_OPERANDS = {op.FLOAT_MAC: 3, op.FLOAT_MUL: 2, op.MAXIMUM: 2, op.MINIMUM: 2, op.INVERSE: 1}
_ONLY_SECOND_BROADCAST = 0b010


class _OnVectors(NamedTuple):
    code: int
    """`FIRST_VECTOR_CODE` more than the instruction's own."""
    result: int
    broadcast: int
    """Bit i is set if operand i is one cell for all lanes."""
    negated: int
    first: int
    second: int = 0
    third: int = 0


class _Columns(NamedTuple):
    """A chain of multiply-accumulates, as in a dense layer. Its sum stays in a register."""

    code: int
    result: int
    columns: int
    weight_stride: int
    weights: int
    inputs: int
    initial_sums: int


_RESULT, _BROADCAST, _NEGATED, _FIRST_OPERAND = range(1, 5)
_COLUMN_COUNT, _WEIGHT_STRIDE, _WEIGHTS, _INPUTS, _INITIAL_SUMS = range(2, 7)


def vectorised(listing: Sequence[Instruction], pool: list[int], outputs: Iterable[int]) -> list[Instruction]:
    """Instructions that do not fit stay as they are."""
    # The same instructions compare floats and integer sums, which float32 would round.
    has_integers = any(instruction[0] in (op.INTEGER_MAC, op.UPSHIFT) for instruction in listing)
    kinds = _OPERANDS.keys() - ({op.MAXIMUM, op.MINIMUM} if has_integers else set())
    readers = Counter([*pool, *outputs])
    written: dict[int, Instruction] = {}
    open_chains: dict[int, int] = {}
    """For the result of a chain, its place in `written`."""
    for place, given in enumerate(listing):
        instruction = _on_vectors(given, pool) if given[0] in kinds else None
        if not (instruction and _is_column(instruction)):
            written[place] = instruction or given
            continue
        _, result, _, _, weights, inputs, sums = instruction
        chain = _Columns(_COLUMNS, result, 1, 0, weights, inputs, sums)
        if sums in open_chains and all(
            readers[sums + lane] <= (lane < given[2]) for lane in range(FLOAT_LANES)
        ):
            before = _Columns(*written[open_chains[sums]])
            stride = before.weight_stride if before.columns > 1 else weights - before.weights
            if (weights, inputs) == (
                before.weights + before.columns * stride,
                before.inputs + before.columns,
            ):
                del written[open_chains.pop(sums)]
                chain = before._replace(result=result, columns=before.columns + 1, weight_stride=stride)
        written[place], open_chains[result] = chain, place
    return list(written.values())


def _on_vectors(instruction: Instruction, pool: list[int]) -> _OnVectors | None:
    kind, result, lanes, first, negated_lanes, absolute = (*instruction, 0, 0)[:6]
    every_lane = (1 << lanes) - 1
    if lanes > FLOAT_LANES or absolute or negated_lanes & every_lane not in (0, every_lane):
        return None
    starts, broadcast = [], 0
    for operand in range(_OPERANDS[kind]):
        cells = pool[first + operand * lanes : first + (operand + 1) * lanes]
        if cells == cells[:1] * lanes:
            broadcast |= 1 << operand
        elif cells != list(range(cells[0], cells[0] + lanes)):
            return None
        starts.append(cells[0])
    return _OnVectors(FIRST_VECTOR_CODE + kind, result, broadcast, negated_lanes & 1, *starts)


def _is_column(instruction: _OnVectors) -> bool:
    """Whether it adds a vector of weights times one input to a vector of sums."""
    is_mac = instruction.code == FIRST_VECTOR_CODE + op.FLOAT_MAC
    return is_mac and instruction.broadcast == _ONLY_SECOND_BROADCAST and not instruction.negated


@inlined
def execute_on_vectors(code: op.Integers, at: int, cells: op.Cells) -> None:
    """For an instruction whose code is `FIRST_VECTOR_CODE` or more."""
    kind = _field(code, at, 0) - FIRST_VECTOR_CODE
    if _field(code, at, 0) == _COLUMNS:
        x = load_doubles(cells, _field(code, at, _INITIAL_SUMS), FLOAT_LANES)
        for column in range(_field(code, at, _COLUMN_COUNT)):
            weights = _field(code, at, _WEIGHTS) + column * _field(code, at, _WEIGHT_STRIDE)
            value = cells[np.uint64(_field(code, at, _INPUTS) + column)]
            x += load_doubles(cells, weights, FLOAT_LANES) * splat(value, FLOAT_LANES)
    elif kind in (op.FLOAT_MAC, op.FLOAT_MUL):
        x = _operand(code, at, cells, 0) * _operand(code, at, cells, 1)
        if _field(code, at, _NEGATED):
            x *= splat(-1.0, FLOAT_LANES)
        if kind == op.FLOAT_MAC:
            x += _operand(code, at, cells, 2)
    elif kind == op.MAXIMUM:
        x = maximum(_operand(code, at, cells, 1), _operand(code, at, cells, 0))
    elif kind == op.MINIMUM:
        x = minimum(_operand(code, at, cells, 1), _operand(code, at, cells, 0))
    else:
        x = splat(1.0, FLOAT_LANES) / _operand(code, at, cells, 0)
    store_doubles(cells, _field(code, at, _RESULT), x)


@inlined
def _field(code: op.Integers, at: int, field: int) -> int:
    """An unsigned index spares numba the test for a negative one."""
    return int(code[np.uint64(at + field)])


@inlined
def _operand(code: op.Integers, at: int, cells: op.Cells, operand: int) -> Untyped:
    start = _field(code, at, _FIRST_OPERAND + operand)
    if _field(code, at, _BROADCAST) >> operand & 1:
        return splat(cells[np.uint64(start)], FLOAT_LANES)
    return load_doubles(cells, start, FLOAT_LANES)
