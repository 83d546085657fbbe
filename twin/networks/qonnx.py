"""QONNX's quantisers and thresholds."""

import numpy as np

from twin.models.fabric.grids import ROUNDING_MODES, Bipolar, MultiThreshold, QonnxGrid, qonnx_steps
from twin.models.network import Floats, Grid, Quantize
from twin.networks.elementwise import affine
from twin.networks.layers import finite
from twin.networks.reader import Handler, Node, Reader

_MOST_BITS = 32
_MOST_ACTIVATION_BITS = 20


def _scale(reader: Reader, node: Node) -> Floats:
    scale = finite(node, reader.constant(node, 1)).reshape(reader.constant(node, 1).shape)
    if not (scale > 0).all():
        raise node.refuse(f"has the scale {scale.min()}", "Give it a positive one.")
    if reader.is_constant(node.inputs[0]):
        return scale
    if np.ptp(scale):
        raise node.refuse(
            "has a scale for each channel of the signal", "Quantise activations with one scale."
        )
    return scale.ravel()[:1]


def _whole_number(reader: Reader, node: Node, index: int, what: str) -> int:
    values = np.unique(reader.constant(node, index))
    if len(values) != 1 or not float(values[0]).is_integer():
        raise node.refuse(f"has the {what} {values[:4].tolist()}", "Give it a single whole number.")
    return int(values[0])


def _bipolar(reader: Reader, node: Node) -> None:
    scale = _scale(reader, node)
    if reader.is_constant(node.inputs[0]):
        reader.define(
            node, np.where(finite(node, reader.constant(node, 0)) >= 0, scale, -scale), scale, -1, 1
        )
    else:
        reader.append(node, Quantize(Bipolar(scale), name=node.name))


def _quant(reader: Reader, node: Node) -> None:
    zero_point, bits = (
        _whole_number(reader, node, 2, "zero point"),
        _whole_number(reader, node, 3, "bit width"),
    )
    signed, narrow = (bool(node.attributes.get(name, 1)) for name in ("signed", "narrow"))
    rounding = node.attributes.get("rounding_mode", "ROUND").upper()
    constant = reader.is_constant(node.inputs[0])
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
        steps = qonnx_steps(finite(node, reader.constant(node, 0)) / grid.scale, grid) - np.float32(
            zero_point
        )
        reader.define(node, steps * grid.scale, grid.scale, low - zero_point, high - zero_point)
    else:
        plain = ROUNDING_MODES[rounding] is np.rint and not zero_point
        reader.append(node, Quantize(Grid(grid.scale, low, high) if plain else grid, name=node.name))


def _multi_threshold(reader: Reader, node: Node) -> None:
    signal, thresholds = reader.signal(node), finite(node, reader.constant(node, 1))
    if thresholds.ndim != 2 or not thresholds.size:
        raise node.refuse(f"has thresholds shaped {thresholds.shape}", "Give a row for each channel.")
    rank = signal.view.ndim
    channels_last = (node.attributes.get("data_layout") or ("NWC" if rank == 3 else "NCHW")).endswith("C")
    numbers = np.arange(len(thresholds)).reshape(-1, *[1] * (0 if channels_last else rank - 2))
    channels = reader.per_element(node, numbers).astype(int)
    if not np.array_equal(channels, np.arange(signal.size) * len(thresholds) // signal.size):
        thresholds = thresholds[channels]
    counted = signal.then(MultiThreshold(thresholds, name=node.name))
    meaning = node.attributes.get("out_scale", 1.0), node.attributes.get("out_bias", 0.0)
    reader.tensors[node.outputs[0]] = affine(reader, node, counted, *meaning)


HANDLERS: dict[str, Handler] = {
    "Quant": _quant,
    "IntQuant": _quant,
    "BipolarQuant": _bipolar,
    "MultiThreshold": _multi_threshold,
}
