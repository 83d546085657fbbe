"""Any network's arithmetic for the closed loop: the operations of all its kernels, as one list.

It is the array's own arithmetic, but slower than that of arithmetic.py, which serves plain dense networks.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import twin.aie.compiled  # noqa: F401 (it lets numba call `execute`)
from twin.aie.hardware import FLOAT_LANES, VC1902, DataType
from twin.aie.host_vectors import FIRST_VECTOR_CODE, execute_on_vectors, vectorised
from twin.aie.kernels.activations import Method, activate
from twin.aie.kernels.dense import by_columns, column_order
from twin.aie.kernels.links import held, padded, spans, zero_filled
from twin.aie.operations import FIELDS, Cells, Integers, execute
from twin.aie.plan import INPUT, NetworkPlan
from twin.aie.plan_graph import joined
from twin.aie.program import Program
from twin.aie.settings import AieSettings
from twin.aie.stages import LayerStage
from twin.aie.vectors import Region, Vector
from twin.models import network as n
from twin.models.jit import kernel


class Operations(NamedTuple):
    code: Integers
    pool: Integers
    cells: Cells
    """The inputs come first."""
    inputs: int
    output_cells: Integers


class _Listing(Program):
    """A kernel whose parameters are constants."""

    values: Mapping[str, ArrayLike]

    def parameter(
        self, name: str, size: int, dtype: DataType = "float32", synchronous: bool = False
    ) -> Region:
        return self.table(f"parameter {name}", self.values[name], dtype)

    def _record(self, kind: int, lanes: int, operands: Sequence[Vector], *options: int) -> tuple[int, ...]:
        """Leaves room for a whole vector, which is what `execute_on_vectors` writes."""
        cells = super()._record(kind, lanes, operands, *options)
        self._allocate(-lanes % FLOAT_LANES)
        return cells


def operations_of(network: n.Network, method: Method) -> Operations:
    plan, k = NetworkPlan(network, AieSettings(activations=method), VC1902, plain_ends=True), _Listing()
    inputs = k.memory("input", len(plan.entry.order))
    results = {INPUT: Vector(tuple(range(inputs.size)), "float32")}
    states: list[tuple[Region, int]] = []
    for number, step in enumerate(plan.steps):
        if isinstance(work := step.work, n.Previous):
            memory = k.memory("state", len(step.inputs[0].order))
            states.append((memory, step.inputs[0].source))
            results[number] = k.load(memory, 0, memory.size)
            continue
        first, *second = (results[wire.source] for wire in step.inputs)
        if isinstance(work, n.Join):
            results[number] = _whole(joined(k, work, len(first), held(first), held(second[0])))
        elif isinstance(work, n.Gru):
            results[number] = _gru(k, work, first, method)
        else:
            results[number] = _stage(k, work, first)
    for memory, source in states:
        k.store(memory, 0, results[source])
    outputs = results[plan.wire.source].cells
    instructions = vectorised([instruction for _, instruction in k.body], k.pool, outputs)
    code = np.zeros((len(instructions), FIELDS), np.int64)
    for row, instruction in enumerate(instructions):
        code[row, : len(instruction)] = instruction
    cells = np.pad(k.initial_cells(), (0, FLOAT_LANES))
    return Operations(code.ravel(), np.array(k.pool, np.int64), cells, inputs.size, np.array(outputs))


def _whole(pieces: Iterable[Vector]) -> Vector:
    vectors = list(pieces)
    return Vector(tuple(cell for vector in vectors for cell in vector.cells), vectors[0].dtype)


def _stage(k: _Listing, stage: LayerStage, x: Vector) -> Vector:
    results: list[Vector] = []
    for part in stage.parts:
        k.values = part.parameters
        resumed = (
            held(zero_filled(k, results.pop(), padded(part.outputs, FLOAT_LANES))) if part.resumes else None
        )
        results.append(_whole(part.body(k, held(x), resumed)))
    return _whole(results)


def _gru(k: Program, layer: n.Gru, x: Vector, method: Method) -> Vector:
    """In the order of the kernels that go by columns."""
    pieces, memory = spans(layer.hidden, FLOAT_LANES), k.memory("state", layer.hidden)
    state = [k.load(memory, *span) for span in pieces]

    def product(weights: n.Floats, vector: Vector) -> list[Vector]:
        table, shape = k.table("weights", column_order(weights, 1)), (len(weights), len(vector))
        return [
            total
            for (total,) in by_columns(
                k, held(vector), table, lambda _, lanes: k.constant([0] * lanes), shape, 1
            )
        ]

    def constants(values: n.Floats) -> list[Vector]:
        return [k.constant(values[start : start + size].tolist()) for start, size in pieces]

    def gate(index: int, recurrent: list[Vector], activation: n.Activation) -> list[Vector]:
        driven = map(k.fpadd, constants(layer.bias[index]), product(layer.input_weights[index], x))
        return activate(k, list(map(k.fpadd, driven, recurrent)), activation, method)

    update, reset = (
        gate(index, product(layer.hidden_weights[index], _whole(state)), "sigmoid") for index in (0, 1)
    )
    if (after := layer.candidate_hidden_bias) is None:
        recurrent = product(layer.hidden_weights[2], _whole(map(k.fpmul, reset, state)))
    else:
        biased = map(k.fpadd, product(layer.hidden_weights[2], _whole(state)), constants(after))
        recurrent = list(map(k.fpmul, biased, reset))
    candidate = gate(2, recurrent, "tanh")
    faded, taken = (candidate, state) if layer.update_keeps_state else (state, candidate)
    rest = [k.fpmul(k.fpsub(k.constant(1), z), old) for z, old in zip(update, faded, strict=True)]
    k.store(memory, 0, result := _whole(map(k.fpmac, rest, update, taken)))
    return result


@kernel
def run(operations: Operations, observation: n.Floats, outputs: n.Floats) -> None:
    code, pool, cells = operations.code, operations.pool, operations.cells
    for index in range(operations.inputs):
        cells[index] = observation[index]
    for at in range(0, len(code), FIELDS):
        if code[np.uint64(at)] >= FIRST_VECTOR_CODE:
            execute_on_vectors(code, at, cells)
        else:
            execute(code, at, pool, 0, cells, 0)
    for index in range(len(outputs)):
        outputs[index] = cells[operations.output_cells[index]]
