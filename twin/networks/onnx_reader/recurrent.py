"""ONNX's GRU, LSTM and RNN.

Where the time steps are successive inferences, a layer carries its state from one to the next. Where they lie
within one sample, it is unrolled: each step gets layers of its own, and every sample starts from zero.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from twin.models import network as n
from twin.networks.onnx_reader.layers import absorbed
from twin.networks.onnx_reader.moves import concatenated
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import (
    ROW,
    Array,
    Constant,
    GraphReader,
    Handler,
    Indices,
    Signal,
    finite,
    fresh_view,
    narrowed,
    sample_positions,
    selected,
)
from twin.networks.onnx_reader.steps import Step

_MOST_UNROLLED_STEPS = 1000
_MOST_ABSORBED_STEPS = 64
"""In a short window each step's gates read all of it, with zeros for the other steps. That spares a kernel, but
the weights grow with the square of its length."""


@dataclass(frozen=True)
class Input:
    """One time step's features, as positions among a step's outputs."""

    node: Node
    step: Step
    positions: Indices

    def gates(
        self, state: Step | None, w: Array, u: Array, b: Array, activations: list[n.Activation]
    ) -> list[Step]:
        """activation(W x + U h + b) for each gate. No state stands for zeros."""
        weights, source = absorbed(self.node, self.step.size, w, self.positions), self.step
        if state:
            weights = np.concatenate([weights, u], axis=-1)
            source = source.joined("concatenate", state, f"{self.node.name} inputs")
        return [
            source.then(n.Dense(weights[gate], b[gate], activation, name=f"{self.node.name} gate"))
            for gate, activation in enumerate(activations)
        ]


class RecurrentCell(Protocol):
    states: ClassVar[int]

    @property
    def hidden(self) -> int: ...

    def advance(self, x: Input, states: list[Step]) -> list[Step]:
        """The states after one time step, the output first. An empty list stands for zeros."""


@dataclass(frozen=True)
class GruCell:
    layer: n.Gru
    states: ClassVar[int] = 1

    @property
    def hidden(self) -> int:
        return self.layer.hidden

    def advance(self, x: Input, states: list[Step]) -> list[Step]:
        w, u, b, name = self.layer.input_weights, self.layer.hidden_weights, self.layer.bias, x.node.name
        state, after = states[0] if states else None, self.layer.candidate_hidden_bias
        update, reset = x.gates(state, w[:2], u[:2], b[:2], ["sigmoid", "sigmoid"])
        if after is None:
            gated = state and reset.joined("multiply", state, f"{name} reset")
            (candidate,) = x.gates(gated, w[2:], u[2:], b[2:], ["tanh"])
        else:
            if state:
                gated = reset.joined(
                    "multiply", state.then(n.Dense(u[2], after, name=f"{name} Uh")), f"{name} reset"
                )
            else:
                gated = reset.then(n.Scale(after, 0 * after, name=f"{name} reset"))
            (driven,) = x.gates(None, w[2:], u[2:], b[2:], ["linear"])
            candidate = gated.joined("add", driven, f"{name} sum").then(
                n.Activate("tanh", name=f"{name} tanh")
            )
        # h' = c + z (h - c)
        if not state:
            return [
                candidate.joined("subtract", update.joined("multiply", candidate, name), f"{name} update")
            ]
        kept = state.joined("subtract", candidate, f"{name} change").joined(
            "multiply", update, f"{name} kept"
        )
        return [kept.joined("add", candidate, f"{name} update")]


@dataclass(frozen=True)
class PlainCell:
    """Weights and biases have a leading axis for the gates."""

    w: n.Floats
    u: n.Floats
    b: n.Floats
    activation: n.Activation = "tanh"
    states: ClassVar[int] = 1

    @property
    def hidden(self) -> int:
        return int(self.u.shape[-1])

    def advance(self, x: Input, states: list[Step]) -> list[Step]:
        return x.gates(states[0] if states else None, self.w, self.u, self.b, [self.activation])


@dataclass(frozen=True)
class LstmCell(PlainCell):
    """The gates are in ONNX's order: input, output, forget, candidate."""

    states: ClassVar[int] = 2

    def advance(self, x: Input, states: list[Step]) -> list[Step]:
        activations: list[n.Activation] = ["sigmoid", "sigmoid", "sigmoid", "tanh"]
        entry, output, forget, candidate = x.gates(
            states[0] if states else None, self.w, self.u, self.b, activations
        )
        name = x.node.name
        memory = entry.joined("multiply", candidate, f"{name} new")
        if states:
            memory = memory.joined(
                "add", forget.joined("multiply", states[1], f"{name} kept"), f"{name} memory"
            )
        squashed = memory.then(n.Activate("tanh", name=f"{name} tanh"))
        return [squashed.joined("multiply", output, f"{name} output"), memory]


def check_state(reader: GraphReader, node: Node, index: int) -> bool:
    """Whether the initial state is an input of the model. The kernels then carry it themselves."""
    state = reader.operand(node, index) if node.input(index) else Constant(np.zeros(1))
    if isinstance(state, Constant) and state.values.any():
        raise node.refuse(
            "starts from a state that is not zero", "Start from zeros, or make the state an input."
        )
    if isinstance(state, Signal) and (state.step not in reader.state_inputs or state.polynomial is not None):
        raise node.refuse(
            "starts from a computed state", "Start from zeros, or make the state itself an input."
        )
    return isinstance(state, Signal)


def gru_layer(node: Node, w: Array, u: Array, b: Array, after: bool) -> n.Gru:
    """The arrays are in ONNX's gate order. `b` holds the biases of the input, then those of the state."""
    hidden = u.shape[-1]
    biases = finite(node, np.broadcast_to(b.ravel(), 6 * hidden)).reshape(2, 3, hidden)
    bias = biases.sum(0)
    if after:
        bias[2] = biases[0, 2]
    input_weights, hidden_weights = (finite(node, array).reshape(3, hidden, -1) for array in (w, u))
    candidate_bias = biases[1, 2] if after else None
    return n.Gru(input_weights, hidden_weights, bias, candidate_bias, update_keeps_state=True, name=node.name)


def recur(
    reader: GraphReader, node: Node, signal: Signal, cell: RecurrentCell, state_is_input: bool
) -> list[Signal]:
    """For a signal of (time, batch, features): the output at every step, then any further state at the last."""
    steps, batch, features = signal.view.shape
    node.check_size(steps * batch * cell.hidden)
    rows = signal.view[:, :, 0] // ROW
    within_a_sample = not np.ptp(rows, axis=0).any()
    if within_a_sample and not (steps == 1 and (state_is_input or reader.streams)):
        if state_is_input:
            raise node.refuse(
                "takes a state and several steps in one sample", "Export it for one step at a time."
            )
        return _unrolled(reader, node, signal, cell)
    strides = np.unique(np.diff(rows, axis=0))
    if len(strides) > 1 or (strides <= 0).any() or not (reader.streams or state_is_input):
        raise node.refuse("does not take the input's time steps in their order", "Run it forwards in time.")
    reader.time_stride = int(strides[0]) if len(strides) else reader.time_stride
    every_row, positions = sample_positions(node, signal.view.reshape(-1, features))
    if isinstance(cell, GruCell):
        weights = absorbed(node, signal.size, cell.layer.input_weights, positions)
        results = [signal.step.then(replace(cell.layer, input_weights=weights))]
    else:
        before = [Step(None, (), (cell.hidden,), f"{node.name} state") for _ in range(cell.states)]
        results = cell.advance(Input(node, signal.step, positions), before)
        reader.following.update(zip(before, results, strict=True))
    reader.carried.update(results)
    view = fresh_view(every_row, (cell.hidden,)).reshape(steps, batch, -1)
    return [Signal(results[0], view), *(Signal(step, view[-1:]) for step in results[1:])]


def _unrolled(reader: GraphReader, node: Node, signal: Signal, cell: RecurrentCell) -> list[Signal]:
    if (steps := len(signal.view)) > _MOST_UNROLLED_STEPS:
        raise node.refuse(f"has a window of {steps:,} steps", f"Give it at most {_MOST_UNROLLED_STEPS:,}.")
    reader.unrolled_steps = max(reader.unrolled_steps, steps)
    states: list[Step] = []
    outputs = []
    for view in signal.view:
        one = narrowed(Signal(signal.step, view))
        rows, positions = sample_positions(node, one.view)
        source = one.step
        if steps > _MOST_ABSORBED_STEPS:
            source, positions = selected(source, positions, node.name), np.arange(len(positions))
        states = cell.advance(Input(node, source, positions), states)
        outputs.append(Signal(states[0], fresh_view(rows, (cell.hidden,))[None]))
    return [concatenated(node, outputs, 0), *(Signal(step, outputs[-1].view) for step in states[1:])]


def _cell(reader: GraphReader, node: Node, direction: int, activations: list[str]) -> RecurrentCell:
    w, u = (finite(node, reader.constant(node, index))[direction] for index in (1, 2))
    hidden = u.shape[-1]
    if node.get("hidden_size", hidden) != hidden:
        raise node.refuse("has a hidden_size other than that of its weights", "Export the model again.")
    b = finite(node, reader.constant(node, 3, np.zeros((2, 2 * len(u)))))[direction]
    if node.op == "GRU" and activations in ([], ["sigmoid", "tanh"]):
        return GruCell(gru_layer(node, w, u, b, bool(node.get("linear_before_reset", 0))))
    arrays = w.reshape(-1, hidden, w.shape[1]), u.reshape(-1, hidden, hidden), b.reshape(2, -1, hidden).sum(0)
    if node.op == "LSTM" and activations in ([], ["sigmoid", "tanh", "tanh"]):
        if reader.constant(node, 7, 0).any():
            raise node.refuse("has peepholes, which are not supported")
        return LstmCell(*arrays)
    if node.op == "RNN" and activations in ([], ["tanh"], ["relu"]):
        return PlainCell(*arrays, "relu" if activations == ["relu"] else "tanh")
    raise node.refuse(f"has the activations {activations}", "Use its default ones.")


def _recurrent(reader: GraphReader, node: Node) -> None:
    signal, batch_first = reader.signal(node), node.get("layout", 0)
    view = signal.view.swapaxes(0, 1) if batch_first else signal.view
    if (reader.constant(node, 4, len(view)) != len(view)).any():
        raise node.refuse("has sequences of different lengths", "Feed it whole sequences.")
    are_inputs = {check_state(reader, node, index) for index in ((5, 6) if node.op == "LSTM" else (5,))}
    if len(are_inputs) > 1:
        raise node.refuse("takes one of its two states as an input", "Make both inputs, or neither.")
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[node.get("direction", "forward")]
    if -1 in orders and (reader.streams or True in are_inputs):
        raise node.refuse(
            "runs backwards in time, which a stream cannot", "Fix its number of steps, or go forwards."
        )
    names = [name.lower() for name in node.get("activations", list[str]())]
    by_direction = []
    for direction, order in enumerate(orders):
        own = names[direction * len(names) // len(orders) :][: len(names) // len(orders)]
        cell = _cell(reader, node, direction, own)
        every, *rest = recur(reader, node, replace(signal, view=view[::order]), cell, True in are_inputs)
        last = narrowed(replace(every, view=every.view[-1:]))
        by_direction.append([replace(every, view=every.view[::order, None]), last, *rest])
    for number, (name, parts) in enumerate(zip(node.outputs, zip(*by_direction, strict=True), strict=False)):
        result = concatenated(node, list(parts), 0 if number else 1)
        axes = (1, 0, 2) if number else (2, 0, 1, 3)
        reader.tensors[name] = replace(result, view=result.view.transpose(axes)) if batch_first else result


def fused_gru_cell(reader: GraphReader, node: Node) -> None:
    """Inputs: x, the state, then the weights and the bias of each, with the gates as reset, update, candidate."""
    state_is_input, u = check_state(reader, node, 1), reader.constant(node, 4)
    arrays = [reader.constant(node, index, np.zeros(len(u))) for index in (2, 4, 3, 5)]
    w, u, *biases = (array.reshape(3, len(u) // 3, -1)[[1, 0, 2]] for array in arrays)
    cell, signal = GruCell(gru_layer(node, w, u, np.stack(biases), True)), reader.signal(node)
    result = recur(reader, node, replace(signal, view=signal.view[None]), cell, state_is_input)[0]
    reader.give(node, replace(result, view=result.view[0]))


HANDLERS: dict[str, Handler] = dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent)
