"""QONNX's quantisers and thresholds, and its operators with the channels last."""

from dataclasses import replace

import numpy as np

from twin.models.fabric.grids import ROUNDING_MODES, Bipolar, QonnxGrid, qonnx_steps
from twin.models.network import Floats, Grid, MultiThreshold, Quantize
from twin.networks.onnx_reader import elementwise, images
from twin.networks.onnx_reader.elementwise import affine
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import Constant, GraphReader, Handler, Signal, finite, per_element

_MOST_BITS = 32
_MOST_ACTIVATION_BITS = 20


def _scale(reader: GraphReader, node: Node) -> Floats:
    scale = finite(node, reader.constant(node, 1)).reshape(reader.constant(node, 1).shape)
    if not (scale > 0).all():
        raise node.refuse(f"has the scale {scale.min()}", "Give it a positive one.")
    if reader.is_constant(node, 0):
        return scale
    if np.ptp(scale):
        raise node.refuse(
            "has a scale for each channel of the signal", "Quantise activations with one scale."
        )
    return scale.ravel()[:1]


def _whole_number(reader: GraphReader, node: Node, index: int, what: str) -> int:
    values = np.unique(reader.constant(node, index))
    if len(values) != 1 or not float(values[0]).is_integer():
        raise node.refuse(f"has the {what} {values[:4].tolist()}", "Give it a single whole number.")
    return int(values[0])


def _bipolar(reader: GraphReader, node: Node) -> None:
    scale = _scale(reader, node)
    if reader.is_constant(node, 0):
        reader.define(
            node, np.where(finite(node, reader.constant(node, 0)) >= 0, scale, -scale), scale, -1, 1
        )
    else:
        reader.append(node, Quantize(Bipolar(scale), name=node.name))


def _quant(reader: GraphReader, node: Node) -> None:
    zero_point = _whole_number(reader, node, 2, "zero point")
    bits = _whole_number(reader, node, 3, "bit width")
    signed, narrow = (bool(node.get(name, 1)) for name in ("signed", "narrow"))
    rounding = node.get("rounding_mode", "ROUND").upper()
    constant = reader.is_constant(node, 0)
    if not 1 <= bits <= (most := _MOST_BITS if constant else _MOST_ACTIVATION_BITS):
        raise node.refuse(f"has {bits} bits", f"Use 1 to {most}.")
    if rounding not in ROUNDING_MODES:
        raise node.refuse(f"has the rounding mode {rounding}", f"Choose from: {', '.join(ROUNDING_MODES)}.")
    if bits == 1 and (zero_point if signed else narrow):
        raise node.refuse("has one bit and a zero point or a narrow range", "Use BipolarQuant, or more bits.")
    if bits == 1 and signed:
        _bipolar(reader, node)
        return
    low, high = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    grid = QonnxGrid(_scale(reader, node), low, high, zero_point, rounding)
    if constant:
        scaled = finite(node, reader.constant(node, 0)) / grid.scale
        steps = qonnx_steps(scaled, grid) - np.float32(zero_point)
        reader.define(node, steps * grid.scale, grid.scale, low - zero_point, high - zero_point)
    else:
        plain = ROUNDING_MODES[rounding] is np.rint and not zero_point
        reader.append(node, Quantize(Grid(grid.scale, low, high) if plain else grid, name=node.name))


def _multi_threshold(reader: GraphReader, node: Node) -> None:
    signal, thresholds = reader.signal(node), finite(node, reader.constant(node, 1))
    if thresholds.ndim != 2 or not thresholds.size:
        raise node.refuse(f"has thresholds shaped {thresholds.shape}", "Give a row for each channel.")
    rank = signal.view.ndim
    channels_last = (node.get("data_layout", "") or ("NWC" if rank == 3 else "NCHW")).endswith("C")
    numbers = np.arange(len(thresholds)).reshape(-1, *[1] * (0 if channels_last else rank - 2))
    signal, (by_position,) = per_element(node, signal, numbers)
    channels = by_position.astype(int)
    if not np.array_equal(channels, np.arange(signal.size) * len(thresholds) // signal.size):
        thresholds = thresholds[channels]
    counted = signal.then(MultiThreshold(thresholds, name=node.name))
    meaning = node.get("out_scale", 1.0), node.get("out_bias", 0.0)
    # It only labels the result, whose values the two attributes above give.
    node.without_effect("out_dtype")
    reader.give(node, affine(node, counted, *meaning))


def _with_channels_last(handler: Handler) -> Handler:
    """The standard operator between transpositions. A convolution's weights have their channels last too."""

    def handle(reader: GraphReader, node: Node) -> None:
        names = list(node.inputs)
        for index in range(2 if node.op == "Conv" else 1):
            names[index] = f"{node.name}: input {index} with its channels first"
            reader.tensors[names[index]] = _with_axis_moved(reader.operand(node, index), -1, 1)
        handler(reader, replace(node, inputs=tuple(names)))
        reader.give(node, _with_axis_moved(reader.tensor(node.outputs[0]), 1, -1))

    return handle


def _with_axis_moved(tensor: Constant | Signal, source: int, target: int) -> Constant | Signal:
    if isinstance(tensor, Signal):
        return replace(tensor, view=np.moveaxis(tensor.view, source, target))
    scale = None if tensor.scale is None else np.moveaxis(tensor.scale, source, target)
    return replace(tensor, values=np.moveaxis(tensor.values, source, target), scale=scale)


HANDLERS: dict[str, Handler] = {
    "Quant": _quant,
    "IntQuant": _quant,
    "BipolarQuant": _bipolar,
    "MultiThreshold": _multi_threshold,
    "MaxPoolNHWC": _with_channels_last(images.HANDLERS["MaxPool"]),
}
CHANNELS_LAST_HANDLERS: dict[str, Handler] = {
    op: _with_channels_last((images.HANDLERS | elementwise.HANDLERS)[op])
    for op in ("Conv", "MaxPool", "BatchNormalization")
}
