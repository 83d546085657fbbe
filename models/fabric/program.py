"""The integer arithmetic of a network in fabric, as a table of steps that one kernel runs.

Both styles compile to it. As weights, formats and shapes are data, no network costs a compilation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.fabric.fixed import Cast, Integers, fitted, overflows, rounded, with_guard_bits
from twin.models.jit import inlined, kernel

Reals = NDArray[np.float64]

# The operations: on the sample, on one value at a time, on pairs, and on windows.
FIXED_INPUT, FLOAT_INPUT = range(2)
AFFINE, CLAMP, LEAK, TABLE, THRESHOLD = range(2, 7)
MINIMUM, WEIGHTED_PAIR, PRODUCT = range(7, 10)
MAXIMUM, SUM, MATRIX = range(10, 13)

OPERATION, TARGET, ROWS, COLUMNS, GATHER, CONSTANTS, NUMBER, FIRST_CAST = range(8)
"""A step reads `ROWS` x `COLUMNS` values, by the addresses at `GATHER`, and writes from `TARGET` on.

`NUMBER` is an input's fraction bits, a matrix's outputs, the thresholds of a value, or a sum's divisor. The first
cast is that of partial sums or of a table's address, and the second that of the result.
"""
SECOND_CAST = FIRST_CAST + len(Cast._fields)
_MOST_SAMPLES_AT_ONCE, _MOST_VALUES_AT_ONCE = 128, 2**23
OUTPUTS_AT_ONCE = 256
"""A matrix is worked off in parts of so many outputs, whose weights stay in the cache from sample to sample."""


class Program(NamedTuple):
    steps: Integers
    constants: Integers
    values: Integers
    """Room for the result of every step, for one sample."""
    sums: Integers
    overflows: Integers
    """For each step, how many values its first and its second cast have found out of range."""
    output_addresses: Integers
    output_map: Reals
    """Rows of factor, offset, lowest and highest value, which turn the last integers into floats."""


class _Step(NamedTuple):
    target: int
    rows: int
    columns: int
    gather: int
    constants: int
    number: int


@inlined
def _cast(steps: Integers, row: int, at: int) -> Cast:
    c = steps[row, at:]
    return Cast(c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7])


@kernel
def _accumulate(sums: Integers, weights: Integers, value: int, cast: Cast) -> int:
    """Add one input's products. As in hls4ml, each product and each partial sum takes the sum's format."""
    count = 0
    for j in range(len(sums)):
        product = rounded(value * weights[j], cast)
        total = sums[j] + fitted(product, cast)
        count += overflows(product, cast) + overflows(total, cast)
        sums[j] = fitted(total, cast)
    return count


@kernel
def _matrix(
    program: Program, values: Integers, row: int, part: int, step: _Step, accumulator: Cast, result: Cast
) -> None:
    """Constants: the largest input that cannot overflow a sum, the biases, each part's weights input by input."""
    constants, first = program.constants, part * OUTPUTS_AT_ONCE
    outputs = min(OUTPUTS_AT_ONCE, step.number - first)
    sums = program.sums[:outputs]
    biases = constants[step.constants + 1 + first :]
    all_weights = constants[step.constants + 1 + step.number + first * step.columns :]
    for pixel in range(step.rows):
        addresses = constants[step.gather + pixel * step.columns :][: step.columns]
        largest = 0
        for address in addresses:
            largest = max(largest, abs(values[address]))
        for j in range(outputs):
            sums[j] = biases[j]
        for i in range(step.columns):
            value, weights = values[addresses[i]], all_weights[i * outputs :]
            if value == 0:
                continue
            if largest > constants[step.constants]:
                program.overflows[row, 0] += _accumulate(sums, weights, value, accumulator)
            elif accumulator.left == accumulator.right:
                for j in range(outputs):
                    sums[j] += value * weights[j]
            else:
                for j in range(outputs):
                    sums[j] += rounded(value * weights[j], accumulator)
        for j in range(outputs):
            total = rounded(sums[j], result)
            program.overflows[row, 1] += overflows(total, result)
            values[step.target + (first + j) * step.rows + pixel] = fitted(total, result)


@inlined
def _level(thresholds: Integers, count: int, value: int) -> int:
    """How many of the sorted thresholds a value reaches. The bisection has no branch to mispredict."""
    reached = 0
    while count:
        upper_half = count + 1 >> 1
        reached += upper_half & -int(thresholds[reached + upper_half - 1] <= value)
        count >>= 1
    return reached


@kernel
def _elementwise(
    program: Program, values: Integers, row: int, operation: int, step: _Step, first: Cast, result: Cast
) -> None:
    constants = program.constants[step.constants :]
    addresses = program.constants[step.gather :]
    for i in range(step.rows):
        value = values[addresses[i * step.columns]]
        if operation == CLAMP:
            value = min(max(value, constants[2 * i]), constants[2 * i + 1])
        elif operation == AFFINE:
            value = value * constants[2 * i] + constants[2 * i + 1]
        elif operation == LEAK:
            value *= constants[2 * i + (value < 0)]
        elif operation == TABLE:
            value = constants[fitted(rounded(value, first), first) - first.low]
        elif operation == THRESHOLD:
            value = _level(constants[constants[i] :], step.number, value)
        elif operation == MAXIMUM:
            for k in range(1, step.columns):
                value = max(value, values[addresses[i * step.columns + k]])
        elif operation == MINIMUM:
            value = min(value, values[addresses[2 * i + 1]])
        elif operation == WEIGHTED_PAIR:
            value = value * constants[0] + values[addresses[2 * i + 1]] * constants[1]
        elif operation == PRODUCT:
            value *= values[addresses[2 * i + 1]]
        else:
            value = 0
            for k in range(step.columns):
                value += rounded(values[addresses[i * step.columns + k]], first)
                program.overflows[row, 0] += overflows(value, first)
                value = fitted(value, first)
            value = abs(value) // step.number * (-1 if value < 0 else 1)
        value = rounded(value, result)
        program.overflows[row, 1] += overflows(value, result)
        values[step.target + i] = fitted(value, result)


@inlined
def float_rank(value: float) -> int:
    """The place of a float32 among all of them, with zero at 0."""
    bits = int(np.float32(value).view(np.int32))
    return bits if bits >= 0 else -(bits & 0x7FFFFFFF)


def ranked_floats(ranks: Integers) -> NDArray[np.float32]:
    """The inverse of `float_rank`."""
    sizes = np.abs(ranks).astype(np.int32).view(np.float32)
    return np.where(ranks < 0, -sizes, sizes)


@inlined
def _parts(program: Program, row: int) -> int:
    is_matrix = program.steps[row, OPERATION] == MATRIX
    return -(-int(program.steps[row, NUMBER]) // OUTPUTS_AT_ONCE) if is_matrix else 1


@inlined
def _run_step(program: Program, values: Integers, row: int, part: int, x: Reals) -> None:
    fields = program.steps[row]
    step = _Step(
        fields[TARGET], fields[ROWS], fields[COLUMNS], fields[GATHER], fields[CONSTANTS], fields[NUMBER]
    )
    first, result = _cast(program.steps, row, FIRST_CAST), _cast(program.steps, row, SECOND_CAST)
    if fields[OPERATION] == FIXED_INPUT:
        scale = 2.0**step.number
        for i in range(step.rows):
            value = rounded(with_guard_bits(x[i] * scale), result)
            program.overflows[row, 1] += overflows(value, result)
            values[step.target + i] = fitted(value, result)
    elif fields[OPERATION] == FLOAT_INPUT:
        for i in range(step.rows):
            values[step.target + i] = float_rank(x[i])
    elif fields[OPERATION] == MATRIX:
        _matrix(program, values, row, part, step, first, result)
    else:
        _elementwise(program, values, row, fields[OPERATION], step, first, result)


@inlined
def _write_outputs(program: Program, values: Integers, y: Reals) -> None:
    scaling = program.output_map
    for i in range(len(program.output_addresses)):
        output = values[program.output_addresses[i]] * scaling[0, i] + scaling[1, i]
        y[i] = min(max(output, scaling[2, i]), scaling[3, i])


@kernel
def run(program: Program, x: Reals, y: Reals) -> None:
    """One inference on a flattened sample."""
    for row in range(len(program.steps)):
        for part in range(_parts(program, row)):
            _run_step(program, program.values, row, part, x)
    _write_outputs(program, program.values, y)


@kernel
def _run_together(program: Program, values: Integers, samples: Reals, outputs: Reals) -> None:
    """Step by step, so that a step's constants stay in the cache however deep the network is."""
    for row in range(len(program.steps)):
        for part in range(_parts(program, row)):
            for sample in range(len(samples)):
                _run_step(program, values[sample], row, part, samples[sample])
    for sample in range(len(samples)):
        _write_outputs(program, values[sample], outputs[sample])


def run_all(program: Program, samples: NDArray[np.floating]) -> Reals:
    """Flattened outputs, a row for each sample."""
    outputs = np.empty((len(samples), len(program.output_addresses)))
    at_once = max(1, min(len(samples), _MOST_SAMPLES_AT_ONCE, _MOST_VALUES_AT_ONCE // len(program.values)))
    values = np.tile(program.values, (at_once, 1))
    for first in range(0, len(samples), at_once):
        some = np.ascontiguousarray(samples[first : first + at_once], np.float64)
        _run_together(program, values, some.reshape(len(some), -1), outputs[first : first + at_once])
    return outputs
