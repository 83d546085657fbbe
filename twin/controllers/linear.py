"""Any linear controller, in state space on one AI Engine tile."""

import math
from functools import cache
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from twin.aie.arithmetic import LANES, fir, padded
from twin.aie.graph import Graph
from twin.aie.kernels.dense import column_order
from twin.aie.kernels.state_space import state_space
from twin.aie.loop import timing_of
from twin.aie.search import GraphTiming
from twin.aie.settings import AieSettings
from twin.controllers.timing import graph_stage
from twin.models.block import Block, Word
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.network import Floats
from twin.models.part import Controller, Setup, register
from twin.models.simd import load, splat, store
from twin.models.words import FULL_SCALE, vector

MOST_STATES = 96
MOST_INPUTS = 32
"""With these, both copies of the matrices fit the memory that one tile can reach."""
_POLYNOMIAL_ERROR = 1e-6

Row = tuple[Annotated[float, Field(gt=-1e30, lt=1e30)], ...]
Reals = NDArray[np.float64]


@register("controller", "linear")
class Linear(Controller):
    """`action = gain (c x + d sample)`, clipped to `limit`; then `x = a x + b sample`. All in float32, from x = 0."""

    a: tuple[Row, ...] = Field(min_length=1, max_length=MOST_STATES)
    """A row for each state, with a number for each state."""
    b: tuple[Row, ...]
    """A row for each state, with a number for each of the sample's values."""
    c: Row
    """A number for each state."""
    d: Row = ()
    """A number for each of the sample's values. By default zero."""
    gain: float = Field(1.0, gt=-1e30, lt=1e30)
    """Multiplies the action."""
    limit: float = Field(1.0, gt=0, le=1)
    """The largest action, as a share of full scale. The state goes on as if nothing had been clipped."""

    @model_validator(mode="before")
    @classmethod
    def _as_textbooks_write_it(cls, table: object) -> object:
        """With one input and one action, b, c and d are written as matrices, as lists or as a number."""
        if not isinstance(table, dict):
            return table
        table = dict(table)
        if isinstance(b := table.get("b"), list | tuple):
            table["b"] = [row if isinstance(row, list | tuple) else [row] for row in b]
        if isinstance(table.get("d"), int | float):
            table["d"] = [table["d"]]
        for key in ("c", "d"):
            rows = table.get(key)
            if isinstance(rows, list | tuple) and len(rows) == 1 and isinstance(rows[0], list | tuple):
                table[key] = rows[0]
        return table

    @model_validator(mode="after")
    def _shapes_fit(self) -> Self:
        states = len(self.a)
        for key, count, what in [
            *((f"a[{number}]", len(row), "numbers") for number, row in enumerate(self.a)),
            ("b", len(self.b), "rows"),
            ("c", len(self.c), "numbers"),
        ]:
            if count != states:
                raise ValueError(
                    f"controller.{key} has {count} {what}, but controller.a has {states} rows. Give it {states}"
                )
        widths = sorted({len(row) for row in (*self.b, *([self.d] if self.d else []))})
        if len(widths) > 1 or not 1 <= widths[0] <= MOST_INPUTS:
            raise ValueError(
                f"controller.d and the rows of controller.b have {' or '.join(map(str, widths))} numbers. Give "
                f"each one number for each of the sample's values, {MOST_INPUTS} at most"
            )
        return self

    @property
    def inputs(self) -> int:
        return len(self.b[0])

    def matrices(self) -> tuple[Floats, Floats, Floats, Floats]:
        """a, b, c and d as the kernel holds them. The last two are vectors, before the gain."""
        a, b, c, d = (np.array(each, np.float32) for each in (self.a, self.b, self.c, self.d))
        return a, b, c, d if len(d) else np.zeros(self.inputs, np.float32)

    def transfer_function(self) -> tuple[Reals, Reals]:
        """Numerator and denominator from the sample's first value to the action, in 1/z, lowest power first."""
        a, b, c, d = (each.astype(float) for each in self.matrices())
        denominator = np.poly(a).astype(np.float64)
        # The denominator times the impulse response ends after as many terms as the denominator has.
        response, state = [d[0]], b[:, 0]
        for _ in a:
            response.append(c @ state)
            state = a @ state
        return self.gain * np.convolve(denominator, response)[: len(denominator)], denominator

    @property
    def has_exact_polynomials(self) -> bool:
        """Many poles that lie close together are lost in a polynomial's rounding, and a run must judge instead."""
        with np.errstate(all="ignore"):
            poles = np.linalg.eigvals(self.matrices()[0].astype(float))
            on_circle = np.exp(1j * np.angle(poles))
            rounding = np.finfo(float).eps * np.abs(np.poly(poles)).sum()
            smallest = np.abs(on_circle[:, None] - poles).prod(axis=1).min()
            return bool(rounding < _POLYNOMIAL_ERROR * smallest)

    def graph(self, settings: AieSettings) -> Graph:
        """One kernel between the ports "sample" and "action"."""
        a, b, c, d = self.matrices()
        graph, program = Graph(settings.clock_mhz), state_space(len(a), self.inputs)
        parameters = {
            "row": _padded(np.concatenate([c, d])),
            "scalars": _padded(np.array([self.gain, -self.limit, self.limit], np.float32)),
            "matrix": column_order(np.hstack([a, b]), graph.hardware.float_accumulators),
        }
        kernel = graph.kernel("state space", program, parameters, "fir")
        graph.connect(graph.input("sample", self.inputs), kernel["in"])
        graph.output("action", kernel["out"], 1)
        return graph

    def build(self, setup: Setup) -> list[Block]:
        if self.inputs != setup.sample_width:
            raise InputError(
                f"The rows of controller.b have {self.inputs} numbers, but a sample of this loop has "
                f"{setup.sample_width} values. Give each row {setup.sample_width}."
            )
        a, b, c, d = self.matrices()
        states, row = len(a), _padded(np.concatenate([c, d]))
        blocks_of_rows = np.pad(np.hstack([a, b]), ((0, padded(states) - states), (0, 0)))
        state = _StateSpace(
            vector=np.zeros_like(row),
            following=np.zeros(padded(states), np.float32),
            row=row,
            matrix=blocks_of_rows.reshape(-1, LANES, states + self.inputs).swapaxes(1, 2).ravel(),
            states=states,
            gain=np.float32(self.gain),
            limit=np.float32(self.limit),
        )
        stage = graph_stage("controller", _timing(states, self.inputs, setup.scenario.aie), setup)
        return [Block("controller", [stage], _step, state, takes=vector("sample", FULL_SCALE, self.inputs))]


def _padded(values: Floats) -> Floats:
    return np.pad(values, (0, padded(len(values)) - len(values)))


@cache
def _timing(states: int, inputs: int, settings: AieSettings) -> GraphTiming:
    """A sample's values travel through the fabric as one item, but enter the kernel one by one."""
    zeros = np.zeros((states, states + inputs)).tolist()
    blank = Linear(
        kind="linear",
        a=tuple(row[:states] for row in zeros),
        b=tuple(row[states:] for row in zeros),
        c=zeros[0][:states],
    )
    graph = blank.graph(settings)
    by_value = timing_of(graph)
    return GraphTiming(
        by_value.latency_cycles + math.ceil((inputs - 1) * settings.clock_mhz / graph.fabric_mhz),
        by_value.interval_cycles * inputs,
        max(by_value.capacity // inputs, 1),
    )


class _StateSpace(NamedTuple):
    vector: Floats
    """The state, the sample, and zeros."""
    following: Floats
    row: Floats
    matrix: Floats
    """For each eight rows, their part of every column."""
    states: int
    gain: np.float32
    limit: np.float32


@inlined
def _step(controller: _StateSpace, turn: int, x: Word, y: Word) -> None:
    values, states = controller.vector, controller.states
    for index in range(len(x)):
        values[states + index] = x[index]
    y[0] = min(max(fir(controller.row, values) * controller.gain, -controller.limit), controller.limit)
    place = 0
    for first in range(0, states, LANES):
        sums = splat(0.0, LANES)
        for column in range(states + len(x)):
            sums += load(controller.matrix, place, LANES) * splat(values[column], LANES)
            place += LANES
        store(controller.following, first, sums)
    for index in range(states):
        values[index] = controller.following[index]
