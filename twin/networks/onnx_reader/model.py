"""Reads an ONNX file into a network: decides what its inputs and axes mean, and follows its first output back."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from twin.models import network as n
from twin.models.errors import InputError
from twin.networks.files import MAX_FILE_BYTES, read_bytes
from twin.networks.onnx_reader.node import MOST_ELEMENTS, Node
from twin.networks.onnx_reader.operators import RECURRENT, Unsupported, evaluate
from twin.networks.onnx_reader.signals import (
    ROW,
    Constant,
    GraphReader,
    Indices,
    Normalize,
    Signal,
    fresh_view,
    sample_positions,
)
from twin.networks.onnx_reader.states import STATE_NAME, feed_states_back
from twin.networks.onnx_reader.steps import Step, flattened
from twin.seals import check_onnx

_MOST_NODES = 5000
_LARGEST_BATCH, _STAND_IN_BATCH = 4096, 2
"""A larger fixed batch is read as a small one, since every sample passes the same layers."""


@dataclass(frozen=True)
class _Layout:
    """One reading of the input's axes."""

    shape: n.Shape
    row_axes: tuple[int, ...]
    """Those of the batch and, in a stream, of time. The others make up a sample."""
    streams: bool = False
    stated_batch: int | None = None
    """Where a smaller one stands in for it."""

    @property
    def sample_shape(self) -> n.Shape:
        return tuple(size for axis, size in enumerate(self.shape) if axis not in self.row_axes)

    @property
    def rows(self) -> Indices:
        sizes = [self.shape[axis] for axis in self.row_axes]
        return np.arange(math.prod(sizes)).reshape(sizes)

    @property
    def view(self) -> Indices:
        view = fresh_view(self.rows.ravel(), self.sample_shape).reshape(*self.rows.shape, *self.sample_shape)
        return np.moveaxis(view, range(len(self.row_axes)), self.row_axes)


def read(path: Path, unroll: bool = False) -> n.Network:
    """With `unroll`, a recurrent model with a fixed window becomes a network that takes the whole window."""
    model = _load(path)
    try:
        with np.errstate(all="ignore"):
            return _network(model, unroll)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _load(path: Path) -> onnx.ModelProto:
    content = read_bytes(path)
    check_onnx(content, path)
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output):
        raise InputError(
            f"{path} is not an ONNX model, or is cut short. Export the network with torch.onnx.export or tf2onnx."
        )
    if model.functions:
        model = _inlined(model, path)
    if (count := len(model.graph.node)) > _MOST_NODES:
        raise InputError(
            f"{path} has {count:,} operators, over the limit of {_MOST_NODES:,}. Use a smaller network."
        )
    if 4 * sum(abs(math.prod(tensor.dims)) for tensor in model.graph.initializer) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} has more than {MAX_FILE_BYTES >> 22} million weights. Use a smaller network."
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{path} keeps its weights in another file: {error}. Put that file beside it."
        ) from None
    return model


def _inlined(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    from onnx import inliner

    # Functions that call each other multiply, so their size is bounded before they are expanded.
    sizes = {(function.domain, function.name): 1 for function in model.functions}
    for _ in range(len(sizes) + 1):
        before, sizes = (
            sizes,
            {
                (each.domain, each.name): min(
                    sum(sizes.get((node.domain, node.op_type), 1) for node in each.node), _MOST_NODES + 1
                )
                for each in model.functions
            },
        )
        if sizes == before:
            break
    if sum(sizes.get((node.domain, node.op_type), 1) for node in model.graph.node) > _MOST_NODES:
        raise InputError(f"{path} has more than {_MOST_NODES:,} operators. Use a smaller network.")
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{path} has a function that cannot be expanded ({error}). Export it again."
        ) from None


def _network(model: onnx.ModelProto, unroll: bool) -> n.Network:
    """By the first reading of its axes that makes sense of it. If none does, the first one says why."""
    observation, *states = _used_inputs(model.graph)
    is_recurrent = any(node.op_type in RECURRENT for node in model.graph.node)
    refusals = []
    for layout in _layouts(observation, is_recurrent, bool(states), unroll):
        try:
            return _read_as(model, observation, states, layout)
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


def _used_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Those that the first output depends on, now or through a state. The observation comes first."""

    def feeding(outputs: list[str]) -> list[onnx.ValueInfoProto]:
        needed = set(outputs)
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                inner = [name for entry in node.attribute for each in entry.g.node for name in each.input]
                needed.update(node.input, inner)
        needed -= {tensor.name for tensor in graph.initializer}
        return [value for value in graph.input if value.name in needed]

    used = feeding([graph.output[0].name])
    if not used:
        raise InputError(
            f"The output '{graph.output[0].name}' depends on no input. Export the whole network."
        )
    if len(used) > 1:
        used = feeding([value.name for value in graph.output])
    return sorted(used, key=lambda value: bool(STATE_NAME.search(value.name)))


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    """Zero for an open axis."""
    return [max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim]


def _layouts(value: onnx.ValueInfoProto, is_recurrent: bool, has_states: bool, unroll: bool) -> list[_Layout]:
    sizes = _sizes(value)
    has_sequences = is_recurrent and len(sizes) == 3
    shape = tuple(size or 1 for size in sizes)
    layouts = [_Layout(shape, (0,) if len(shape) > 1 else ())]
    if has_sequences:
        # Two rows along an open axis show which way time runs.
        shape = shape if has_states else tuple(size or 2 for size in sizes)
        stream = _Layout(shape, (0, 1), streams=True)
        windows = [_Layout(shape, (axis,)) for axis in (0, 1) if sizes[1 - axis] and not has_states]
        one_step = [window for window in windows if window.sample_shape[0] == 1]
        layouts = [*windows, stream] if unroll else [*one_step, stream, *windows]
    elif len(shape) > 1 and shape[0] > _LARGEST_BATCH and not has_states:
        layouts = [_Layout((_STAND_IN_BATCH, *shape[1:]), (0,), stated_batch=shape[0])]
    fixed = sizes[1 + has_sequences :] or sizes[-1:]
    if not (fixed and all(fixed)) or math.prod(layouts[0].shape) > MOST_ELEMENTS:
        raise InputError(
            f"The input '{value.name}' has the shape {[size or '?' for size in sizes]}. Export it with fixed "
            f"sizes, but for the batch and a recurrent layer's time, and at most {MOST_ELEMENTS:,} values."
        )
    return layouts


def _read_as(
    model: onnx.ModelProto,
    observation: onnx.ValueInfoProto,
    states: list[onnx.ValueInfoProto],
    layout: _Layout,
) -> n.Network:
    graph = model.graph
    versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    reader = GraphReader(versions[0] if versions else 17)
    reader.streams = layout.streams
    if layout.stated_batch:
        reader.batch_sizes = (layout.stated_batch, _STAND_IN_BATCH)
    source = Step(None, (), layout.sample_shape)
    try:
        reader.tensors = {
            tensor.name: Constant(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer
        }
        reader.tensors[observation.name] = Signal(source, layout.view)
        notes = _declare_type(reader, observation)
        for state in states:
            _declare_state(reader, state, layout.rows.size)
        evaluate(reader, graph)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise InputError(f"The model is damaged ({error}). Export it again.") from None
    name = graph.output[0].name
    node = Node("at the output", name, (name,), ())
    output = reader.signal(node)
    notes += feed_states_back(reader, graph, output.step, observation.name)
    sequences = _sequences(reader, layout, output, observation, has_states=bool(states))
    layers = _layers(reader, source, _in_order_of_view(output, layout, sequences, name))
    if all(isinstance(layer, n.Reorder) for layer in layers):
        raise InputError(
            f"No layer lies between the input and the output '{name}'. Export the whole network."
        )
    frames = layout.shape[sequences.time_axis] if sequences and not layout.streams else 1
    network = n.Network(
        tuple(layers),
        sample_shape=layout.sample_shape,
        sequences=sequences,
        frames=frames,
        notes=tuple(notes),
    )
    return _with_its_ends(network)


def _declare_type(reader: GraphReader, value: onnx.ValueInfoProto) -> list[str]:
    name = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name
    if "int" in name:
        reader.integers.add(value.name)
    elif name == "float16":
        return [f"The file computes in {name}. Here it runs in float32."]
    elif name not in ("float32", "float64"):
        raise InputError(
            f"The input '{value.name}' has the type {name}. Export it with float or integer inputs."
        )
    return []


def _declare_state(reader: GraphReader, value: onnx.ValueInfoProto, batch: int) -> None:
    shape = tuple(size or 1 for size in _sizes(value))
    if math.prod(shape) > MOST_ELEMENTS:
        raise InputError(
            f"The input '{value.name}' has more than {MOST_ELEMENTS:,} values. Use a smaller network."
        )
    layout = _Layout(shape, (shape.index(batch),) if batch in shape[:-1] else ())
    step = Step(None, (), (math.prod(layout.sample_shape),), value.name)
    reader.state_inputs[step] = value.name
    reader.tensors[value.name] = Signal(step, layout.view)
    _declare_type(reader, value)


def _sequences(
    reader: GraphReader, layout: _Layout, output: Signal, observation: onnx.ValueInfoProto, has_states: bool
) -> n.Sequences | None:
    if reader.time_stride:
        time_axis = int(len(layout.row_axes) == 2 and layout.shape[1] > reader.time_stride)
        window = None if has_states else _sizes(observation)[time_axis] or None
        return n.Sequences(time_axis, len(np.unique(output.view // ROW)) < layout.rows.size, window)
    if len(layout.shape) == 3 and not layout.streams and reader.unrolled_steps == layout.sample_shape[0]:
        time_axis = 1 - layout.row_axes[0]
        steps = layout.shape[time_axis]
        every_step = output.view.ndim >= 3 and output.view.shape[time_axis] == steps
        return n.Sequences(time_axis, not every_step, steps)
    return None


def _in_order_of_view(signal: Signal, layout: _Layout, sequences: n.Sequences | None, name: str) -> Step:
    """The step that gives one sample's output, shaped as the file has it."""
    rows, expected = np.unique(signal.view // ROW), layout.rows
    if layout.streams and sequences and sequences.last_step_only:
        expected = expected.take([-1], sequences.time_axis)
    if not np.array_equal(rows, expected.ravel()):
        raise InputError(
            f"The output '{name}' is for some samples or steps only. Give all, or the last step's."
        )
    flat = signal.view.ravel()
    node = Node("at the output", name, (name,), ())
    _, positions = sample_positions(node, flat[np.argsort(flat // ROW, kind="stable")].reshape(len(rows), -1))
    sizes = list(signal.view.shape)
    batch_axis = layout.row_axes[0] if len(layout.row_axes) == 1 and len(sizes) > 2 else None
    has_shape = (
        batch_axis is not None and sizes.pop(batch_axis) == len(rows) and math.prod(sizes) == len(positions)
    )
    indices = positions.reshape(sizes) if has_shape else positions
    flat_already = len(signal.step.shape) == 1 and indices.squeeze().ndim <= 1 and not sequences
    if np.array_equal(positions, np.arange(signal.size)) and (
        indices.shape == signal.step.shape or flat_already
    ):
        return signal.step
    return signal.step.then(n.Reorder(indices, name="reorder output"))


def _layers(reader: GraphReader, source: Step, output: Step) -> list[n.Layer]:
    """Only a normalisation that leads them all stays one."""
    layers = flattened(source, output, reader.following)
    for number, layer in enumerate(layers):
        if isinstance(layer, Unsupported):
            raise layer.refusal
        if isinstance(layer, Normalize) and (number or len(layers) == 1):
            mean, factor = layer.normalization.mean, layer.normalization.inverse_deviation
            layers[number] = n.Scale(factor, -mean * factor, name=layer.name)
    return layers


def _with_its_ends(network: n.Network) -> n.Network:
    """Leading arithmetic and its clipping become the normalisation, and a last clipping the action's limits."""
    chain, normalization, limits = list(network.layers), None, None
    if isinstance(chain[0], Normalize):
        normalization = chain[0].normalization
        del chain[0]
        clip = chain[0] if len(chain) > 1 else None
        if isinstance(clip, n.Clip) and (clip.high == clip.high[0]).all() and (clip.low == -clip.high).all():
            normalization = replace(normalization, limit=float(clip.high[0]))
            del chain[0]
    if len(chain) > 1 and isinstance(last := chain[-1], n.Clip):
        limits = (last.low, last.high)
        del chain[-1]
    return replace(network, layers=tuple(chain), normalization=normalization, action_limits=limits)
