"""ONNX's GRU operator, and the fourteen operators that PyTorch writes for a GRUCell."""

from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.models import network as n
from twin.networks.layers import absorbed, finite
from twin.networks.reader import ROW, Handler, Node, Reader, Signal, fresh_view, sample_positions

Pattern = str | tuple[Any, ...]
_CANDIDATE = (
    "Tanh",
    ("Add", "input_candidate", ("Mul", "hidden_candidate", ("Sigmoid", ("Add", "reset", "reset 2")))),
)
_CELL = ("Add", ("Mul", ("Sub", "state", _CANDIDATE), ("Sigmoid", ("Add", "update", "update 2"))), _CANDIDATE)


def check_state(reader: Reader, node: Node, index: int) -> None:
    """A state that is an input of the model is NaN here; the kernels carry it themselves."""
    if np.nan_to_num(reader.constant(node, index, 0)).any():
        raise node.refuse(
            "starts from a state that is not zero", "Start from zeros, or make the state an input."
        )


def recurrent(
    node: Node, signal: Signal, w: NDArray[Any], u: NDArray[Any], b: NDArray[Any], after: bool
) -> Signal:
    """The arrays are in ONNX's gate order. `b` holds the biases of the input, then those of the state."""
    hidden = u.shape[-1]
    rows, positions = sample_positions(node, signal.view.reshape(-1, signal.view.shape[-1]))
    node.check_size(len(rows) * hidden)
    biases = finite(node, np.broadcast_to(b.ravel(), 6 * hidden)).reshape(2, 3, hidden)
    bias = biases.sum(0)
    if after:
        bias[2] = biases[0, 2]
    layer = n.Gru(
        absorbed(node, signal, finite(node, w).reshape(3, hidden, len(positions)), positions),
        finite(node, u).reshape(3, hidden, hidden),
        bias,
        biases[1, 2] if after else None,
        update_keeps_state=True,
        name=node.name,
    )
    return signal.then(layer, fresh_view(rows, (hidden,)).reshape(*signal.view.shape[:-1], hidden))


def time_stride(node: Node, steps: NDArray[np.int64]) -> int:
    """Rows from step to step, in a view of (time, batch, features); 0 for a single step."""
    strides = np.unique(np.diff(steps[:, :, 0] // ROW, axis=0))
    if len(strides) > 1 or (strides <= 0).any():
        raise node.refuse("does not take the input's time steps in their order", "Run it forwards in time.")
    return int(strides[0]) if len(strides) else 0


def _gru(reader: Reader, node: Node) -> None:
    attributes = node.attributes
    activations = [name.lower() for name in attributes.get("activations", ["sigmoid", "tanh"])]
    if attributes.get("direction", "forward") != "forward":
        raise node.refuse("runs backwards in time, which a stream cannot", "Use a forward GRU.")
    if activations != ["sigmoid", "tanh"] or "clip" in attributes:
        raise node.refuse(f"clips, or has the activations {activations}", "Use sigmoid and tanh.")
    check_state(reader, node, 5)
    w, u, b = reader.constant(node, 1), reader.constant(node, 2), reader.constant(node, 3, 0)
    result = recurrent(node, reader.signal(node), w, u, b, bool(attributes.get("linear_before_reset")))
    batch_first = attributes.get("layout", 0)
    steps = result.view.swapaxes(0, 1) if batch_first else result.view
    if (reader.constant(node, 4, len(steps)) != len(steps)).any():
        raise node.refuse("has sequences of different lengths", "Feed it whole sequences.")
    reader.time_stride = time_stride(node, steps)
    views = (result.view[:, :, None], steps[-1][:, None]) if batch_first else (steps[:, None], steps[-1:])
    for name, view in zip(node.outputs, views, strict=False):
        reader.tensors[name] = replace(result, view=view)


def _cell(reader: Reader, node: Node) -> None:
    """Inputs: x, the state, then the weights and the bias of each, with the gates as reset, update, candidate."""
    check_state(reader, node, 1)
    u = reader.constant(node, 4)
    arrays = [reader.constant(node, index, np.zeros(len(u))) for index in (2, 4, 3, 5)]
    w, u, *biases = (array.reshape(3, len(u) // 3, -1)[[1, 0, 2]] for array in arrays)
    reader.tensors[node.outputs[0]] = recurrent(node, reader.signal(node), w, u, np.stack(biases), True)


def fuse_cells(nodes: list[Node]) -> list[Node]:
    """Replaces the last operator of each GRUCell with one that stands for all of them."""
    producers = {output: node for node in nodes for output in node.outputs}
    return [_fused(node, producers) or node for node in nodes]


def _fused(node: Node, producers: dict[str, Node]) -> Node | None:
    found = _match(_CELL, node.outputs[0], producers) if node.op == "Add" else None
    splits = [producers.get(found[f"{side}_candidate"]) for side in ("input", "hidden")] if found else []
    if not (found and splits[0] and splits[1] and splits[0].op == splits[1].op == "Split"):
        return None
    gates = [set(pair) for pair in zip(splits[0].outputs, splits[1].outputs, strict=False)]
    wanted = [("reset", "reset 2"), ("update", "update 2"), ("input_candidate", "hidden_candidate")]
    x, h = producers.get(splits[0].inputs[0]), producers.get(splits[1].inputs[0])
    plain = {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}
    if not (
        x and h and all(g.op == "Gemm" and plain | g.attributes == plain | {"transB": 1} for g in (x, h))
    ):
        return None
    if gates != [{found[one], found[other]} for one, other in wanted] or h.inputs[0] != found["state"]:
        return None
    inputs = (x.inputs[0], h.inputs[0], x.input(1), x.input(2), h.input(1), h.input(2))
    return Node("GRUCell", "gru", inputs, node.outputs, {})


def _match(pattern: Pattern, tensor: str, producers: dict[str, Node]) -> dict[str, str] | None:
    """The tensor for each name in the pattern, if it fits."""
    if isinstance(pattern, str):
        return {pattern: tensor}
    node = producers.get(tensor)
    if not node or node.op != pattern[0] or len(node.inputs) != len(pattern) - 1:
        return None
    for inputs in permutations(node.inputs) if node.op != "Sub" else [node.inputs]:
        parts = [_match(part, name, producers) for part, name in zip(pattern[1:], inputs, strict=True)]
        pairs = {pair for part in parts if part for pair in part.items()}
        if all(parts) and len(dict(pairs)) == len(pairs):
            return dict(pairs)
    return None


HANDLERS: dict[str, Handler] = {"GRU": _gru, "GRUCell": _cell}
