"""A small neural network, described once for every target.

A network is a sequence of layers, each working on the tensor that the one before it gave. Branches are written
with named slots: `Keep` stores the tensor in one, `Recall` goes on from a stored tensor, and `Join` combines the
two. A skip connection is thus Keep, some layers, Join.

Shapes are those of one sample, without a batch axis; images are
(channels, height, width), and a one-dimensional signal is an image of height 1.
"""

import math
from dataclasses import dataclass, field
from typing import Literal, cast, get_args

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError

Activation = Literal["linear", "relu", "tanh", "sigmoid", "cubic_tanh", "cubic_sigmoid"]
IntegerType = Literal["int8", "uint8", "int16", "uint16"]
Floats = NDArray[np.float32]
Shape = tuple[int, ...]
_WIDEST_DIAGONAL = 1024
"""A wider scaling is not written out as a dense layer."""
CUBICS: dict[Activation, tuple[float, float, float, float]] = {
    "cubic_tanh": (2.0, 0.0, 12 / 16, -1 / 16),
    "cubic_sigmoid": (4.0, 0.5, 3 / 16, -1 / 256),
}
"""The limit that x is clamped to, then the factors of 1, x and x cubed (thesis, eq. 3.6 and 3.7)."""


@dataclass(frozen=True)
class LeakyRelu:
    """The larger of x and `slope * x`."""

    slope: float = 0.01
    """Between 0 and 1. The default is PyTorch's."""

    def __str__(self) -> str:
        return f"leaky_relu({self.slope:g})"


CurveKind = Literal[
    "elu", "silu", "gelu", "gelu_tanh", "softplus", "mish", "softsign", "erf", "sqrt", "reciprocal"
]


@dataclass(frozen=True)
class Curve:
    """An activation that network files bring, but that no scenario key chooses."""

    kind: CurveKind
    alpha: float = 1.0
    """Of an ELU, which is `gamma * x` above zero and `gamma * alpha * (exp(x) - 1)` below."""
    gamma: float = 1.0

    @property
    def rises(self) -> bool:
        """Whether it never falls, so that thresholds can stand for it."""
        return self.kind in ("elu", "softplus", "softsign", "erf") and min(self.alpha, self.gamma) >= 0

    def __str__(self) -> str:
        if self == SELU:
            return "selu"
        return self.kind if self.alpha == 1 else f"{self.kind}({self.alpha:g})"


SELU = Curve("elu", float(np.float32(1.6732632423543772)), float(np.float32(1.0507009873554805)))
AnyActivation = Activation | LeakyRelu | Curve


@dataclass(frozen=True)
class Grid:
    """The values `scale * (n - zero_point)` for the integers n from `low` to `high`."""

    scale: Floats
    """One number, or for weights one per output channel."""
    low: int
    high: int
    zero_point: int = 0

    @property
    def bits(self) -> int:
        return (self.high - self.low).bit_length()

    @property
    def integer_type(self) -> IntegerType:
        for name in get_args(IntegerType):
            if np.iinfo(name).min <= self.low and self.high <= np.iinfo(name).max:
                return cast(IntegerType, name)
        raise InputError(f"A grid runs from {self.low} to {self.high}. Quantise to at most 16 bits.")

    def integers(self, values: Floats) -> NDArray[np.int64]:
        """The nearest n for each value, ties to even. Channels run along the first axis."""
        scale = self.scale.reshape((-1,) + (1,) * (values.ndim - 1))
        return np.asarray(np.clip(np.rint(values / scale) + self.zero_point, self.low, self.high), np.int64)


@dataclass(frozen=True)
class Layer:
    """The base of all layers. A target refuses, by name, those that it cannot map."""

    name: str = field(default="layer", kw_only=True)

    def output_shape(self, shape: Shape) -> Shape:
        return shape


@dataclass(frozen=True)
class Dense(Layer):
    weights: Floats
    """Shaped (outputs, inputs). An image enters flattened."""
    bias: Floats
    activation: AnyActivation = "linear"
    name: str = field(default="dense", kw_only=True)
    weight_grid: Grid | None = field(default=None, kw_only=True)
    """Set where the weights are quantised; they then lie on it."""

    def output_shape(self, shape: Shape) -> Shape:
        return (len(self.weights),)


@dataclass(frozen=True)
class Conv(Layer):
    weights: Floats
    """Shaped (output channels, input channels, height, width)."""
    bias: Floats
    activation: AnyActivation = "linear"
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Zeros at the top, left, bottom and right."""
    weight_grid: Grid | None = None

    def output_shape(self, shape: Shape) -> Shape:
        top, left, bottom, right = self.padding
        padded = (shape[1] + top + bottom, shape[2] + left + right)
        return (len(self.weights), *_window_counts(padded, self.weights.shape[2:], self.stride))


@dataclass(frozen=True)
class Pool(Layer):
    kind: Literal["max", "average"]
    window: tuple[int, int]
    stride: tuple[int, int]

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *_window_counts(shape[1:], self.window, self.stride))


def _window_counts(sizes: Shape, window: Shape, stride: Shape) -> Shape:
    return tuple((size - span) // step + 1 for size, span, step in zip(sizes, window, stride, strict=True))


@dataclass(frozen=True)
class Gru(Layer):
    """A gated recurrent unit; one inference is one time step. Gates are stacked as update, reset, candidate.

    The defaults are the convention of Sapkas's slides. PyTorch's has both switches on.
    """

    input_weights: Floats
    """Shaped (3, hidden, inputs)."""
    hidden_weights: Floats
    """Shaped (3, hidden, hidden)."""
    bias: Floats
    """Shaped (3, hidden)."""
    candidate_hidden_bias: Floats | None = None
    """Given, the reset gate scales `U h + this`, as in PyTorch. Absent, it scales h before U."""
    update_keeps_state: bool = False
    """True: h' = z h + (1 - z) c. False: h' = (1 - z) h + z c."""

    @property
    def hidden(self) -> int:
        return int(self.bias.shape[1])

    def output_shape(self, shape: Shape) -> Shape:
        return (self.hidden,)


@dataclass(frozen=True)
class Activate(Layer):
    """An activation that no layer before it could take."""

    activation: AnyActivation


@dataclass(frozen=True)
class Scale(Layer):
    """`factor * x + offset`, with one of each per element of the flattened input."""

    factor: Floats
    offset: Floats


@dataclass(frozen=True)
class Clip(Layer):
    """Limits for each element of the flattened input; they may be infinite."""

    low: Floats
    high: Floats


@dataclass(frozen=True)
class Softmax(Layer):
    """Over all elements."""


@dataclass(frozen=True)
class Quantize(Layer):
    """Rounds to the nearest value of a grid."""

    grid: Grid


@dataclass(frozen=True)
class MultiThreshold(Layer):
    """How many of its channel's thresholds each value reaches, as in QONNX."""

    thresholds: Floats
    """Shaped (groups, thresholds): the elements fall into equal, consecutive groups, such as channels."""

    @property
    def bits(self) -> int:
        return int(self.thresholds.shape[1]).bit_length()


@dataclass(frozen=True)
class Reorder(Layer):
    """A reshape or transposition: the output has the shape of `indices`, which index the flattened input."""

    indices: NDArray[np.int64]

    def output_shape(self, shape: Shape) -> Shape:
        return tuple(self.indices.shape)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Gives each group of `span` consecutive elements a variance of 1. Its gain and bias are a `Scale` after it."""

    span: int
    epsilon: float
    centred: bool = True
    """Whether the mean is taken off first. Without that it is an RMS normalisation."""


@dataclass(frozen=True)
class Append(Layer):
    """Flattens the tensor and puts constants after it. With a `Reorder` that is a padding."""

    values: Floats

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape) + len(self.values),)


@dataclass(frozen=True)
class Keep(Layer):
    """Stores the tensor, and passes it on."""

    slot: int


@dataclass(frozen=True)
class Recall(Layer):
    """Drops the tensor, and goes on with a stored one."""

    slot: int
    shape: Shape

    def output_shape(self, shape: Shape) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Previous(Recall):
    """Goes on with what the slot held at the end of the inference before, or at first with zeros: a state."""


JoinKind = Literal["add", "subtract", "multiply", "maximum", "minimum", "concatenate"]


@dataclass(frozen=True)
class Join(Layer):
    """Combines the tensor with a stored one of `size` elements, which is the second operand. Both are flattened."""

    kind: JoinKind
    slot: int
    size: int

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape) + self.size,) if self.kind == "concatenate" else shape


@dataclass(frozen=True)
class Normalization:
    """`clip((x - mean) * inverse_deviation, -limit, limit)` in float32, per element of the flattened input."""

    mean: Floats
    inverse_deviation: Floats
    limit: float = math.inf


@dataclass(frozen=True)
class Sequences:
    """How the file of a recurrent network lays out its three-dimensional input and its output."""

    time_axis: int
    last_step_only: bool
    window_steps: int | None = None
    """Set if the file fixes the number of steps and takes no state, so that each window starts from zero."""


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]
    normalization: Normalization | None = None
    """Applied before the first layer."""
    action_limits: tuple[Floats, Floats] | None = None
    """The lowest and highest value of each output, applied after the last layer."""
    sample_shape: Shape | None = None
    """The shape of one input, where the first layer does not imply it."""
    sequences: Sequences | None = None
    frames: int = 1
    """How many successive observations one input holds, oldest first, as in a window or a frame stack."""
    notes: tuple[str, ...] = ()
    """What the reader had to decide about the file, for the user to see."""

    @property
    def input_shape(self) -> Shape:
        first = self.layers[0]
        if self.sample_shape is not None:
            return self.sample_shape
        if isinstance(first, Dense | Gru):
            return ((first.weights if isinstance(first, Dense) else first.input_weights).shape[-1],)
        raise InputError(f"The layer '{first.name}' does not imply an input shape. Give sample_shape.")

    @property
    def shapes(self) -> list[Shape]:
        """The shape of the input, then that after each layer."""
        shapes = [self.input_shape]
        for layer in self.layers:
            shapes.append(layer.output_shape(shapes[-1]))
        return shapes

    @property
    def output_shape(self) -> Shape:
        return self.shapes[-1]

    @property
    def widths(self) -> tuple[int, ...]:
        """How many values the input has, then each layer's output."""
        return tuple(map(math.prod, self.shapes))

    @property
    def recurrent(self) -> bool:
        return any(isinstance(layer, Gru | Previous) for layer in self.layers)

    @property
    def is_perceptron(self) -> bool:
        """Whether `dense_layers` gives all of it."""
        return all(
            isinstance(layer, Dense) or (isinstance(layer, Scale) and len(layer.factor) <= _WIDEST_DIAGONAL)
            for layer in self.layers
        )

    def all_layers(self) -> tuple[Layer, ...]:
        """With the normalisation and the action limits written out as layers."""
        before: list[Layer] = []
        if normal := self.normalization:
            ones = np.ones_like(normal.mean)
            before.append(Scale(ones, -normal.mean, name="subtract mean"))
            before.append(Scale(normal.inverse_deviation, 0 * ones, name="divide by deviation"))
            if normal.limit < math.inf:
                before.append(Clip(-normal.limit * ones, normal.limit * ones, name="clip observation"))
        after = [Clip(*self.action_limits, name="clip action")] if self.action_limits else []
        return (*before, *self.layers, *after)

    def dense_layers(self) -> tuple[Dense, ...]:
        """The layers of a multilayer perceptron, with a scaling as a diagonal one. Any other is refused."""
        layers = []
        for layer in self.layers:
            if isinstance(layer, Scale) and len(layer.factor) <= _WIDEST_DIAGONAL:
                layer = Dense(np.diag(layer.factor), layer.offset, name=layer.name)
            if not isinstance(layer, Dense):
                for_a_gru = ", or controller.kind = 'gru'" if self.recurrent else ""
                raise InputError(
                    f"The layer '{layer.name}' is {described(layer)}, but only dense layers can run here. "
                    f"Use a network of dense layers and their activations{for_a_gru}."
                )
            layers.append(layer)
        return tuple(layers)


def described(layer: Layer) -> str:
    """A layer's kind, for a message."""
    if isinstance(layer, Previous):
        return "a recurrent state"
    if isinstance(layer, Append):
        return "a padding with constants"
    if isinstance(layer, Join):
        return f"a join of two branches ({layer.kind})"
    if isinstance(layer, Keep | Recall):
        return "a branch"
    if isinstance(layer, Activate):
        return f"the activation {layer.activation}"
    return f"a {type(layer).__name__}"
