"""Turns a network's layers into the steps that the array runs, and says what feeds each."""

import math
from collections import Counter, deque
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from twin.aie.dense_stage import dense_stage
from twin.aie.elementwise_stages import (
    append_stage,
    elementwise_stage,
    layer_norm_stage,
    shuffle_stage,
    softmax_stage,
)
from twin.aie.hardware import Hardware
from twin.aie.image_stages import conv_stage, integer_dense_stage, pool_stage
from twin.aie.kernels.integers import type_of
from twin.aie.settings import AieSettings
from twin.aie.stages import SPREADABLE, LayerStage, check_size, check_work
from twin.models import network as n
from twin.models.errors import InputError

INPUT = -1
"""Stands for the network's input among the numbers of steps."""
Order = NDArray[np.int64]


@dataclass(frozen=True)
class Wire:
    """How a tensor travels: its elements in this order, as floats or as a grid's integers."""

    order: Order
    grid: n.Grid | None = None
    source: int = INPUT
    """The number of the step that sends it."""


@dataclass(frozen=True)
class PlanStep:
    work: LayerStage | n.Gru | n.Join | n.Previous
    inputs: tuple[Wire, ...]
    """That of a state comes from a later step."""


def _channels_last(shape: n.Shape) -> Order:
    return np.arange(math.prod(shape)).reshape(shape).transpose(1, 2, 0).ravel()


def _has_integer_sums(layer: n.Dense | n.Conv, inputs: n.Grid | None) -> bool:
    """Input and weights lie on grids, and the bias on that of their products."""
    if not (inputs and layer.weight_grid):
        return False
    steps = layer.bias / (inputs.scale * layer.weight_grid.scale.ravel().astype(np.float64))
    return bool(np.allclose(steps, np.rint(steps), rtol=1e-6, atol=1e-6))


class NetworkPlan:
    """Walks the layers, and keeps track of the wire between them.

    The fabric at the ports can reorder values and convert them to and from integers. With `plain_ends` it does
    not, and the input and the output are floats in the tensor's own order.
    """

    def __init__(
        self, network: n.Network, settings: AieSettings, hardware: Hardware, plain_ends: bool = False
    ) -> None:
        self._settings, self._hardware, self._plain_ends = settings, hardware, plain_ends
        self.steps: list[PlanStep] = []
        self._spreadable_stages = 0
        self._shape, self._waiting = network.input_shape, deque(network.all_layers())
        self._pending: list[n.Layer] = []
        self._names = Counter(("input", "output", "sample", "draws", "action", "record", "shift register"))
        self._kept: dict[int, Wire] = {}
        self._state_slots = {layer.slot for layer in self._waiting if isinstance(layer, n.Previous)}
        self.entry = self.wire = Wire(np.arange(math.prod(self._shape)))
        for layer in self._waiting:
            if isinstance(layer, n.Dense | n.Conv):
                check_size(
                    f"The layer '{layer.name}'", layer.weights.size, 8 if layer.weight_grid else 32, hardware
                )
            if isinstance(layer, n.Quantize) and (
                type(layer.grid) is not n.Grid or layer.grid.scale.size != 1
            ):
                raise InputError(
                    f"The layer '{layer.name}' quantises otherwise than the AI Engine kernels, which round to the "
                    "nearest multiple of one scale. Use --target finn."
                )
        while self._waiting:
            layer = self._waiting.popleft()
            self._take(layer)
            self._shape = layer.output_shape(self._shape)
        self._flush()
        if plain_ends:
            self._make_plain("output")
        for number, step in enumerate(self.steps):
            if isinstance(step.work, n.Previous):
                self.steps[number] = PlanStep(step.work, (self._kept[step.work.slot],))
        check_work([step.work for step in self.steps if isinstance(step.work, LayerStage)])

    @property
    def _at_port(self) -> bool:
        """Whether the fabric can still be asked to deliver the input in another form."""
        return not (self.steps or self._kept or self._plain_ends)

    def _take(self, layer: n.Layer) -> None:
        settings, hardware, number = self._settings, self._hardware, self._spreadable_stages
        match layer:
            case n.Scale() | n.Clip() | n.Activate():
                self._pending.append(layer)
            case n.Quantize():
                self._quantize(layer)
            case n.Reorder():
                self._reorder(layer)
            case n.Dense():
                grids = self._grids(layer)
                layer = replace(layer, weights=layer.weights[:, self.wire.order])
                stage = (
                    integer_dense_stage(layer, grids, settings, hardware, number)
                    if grids[0]
                    else dense_stage(layer, settings, hardware, number)
                )
                self._add(stage, Wire(np.arange(len(layer.bias)), grids[1]))
            case n.Conv() | n.Pool():
                grids = self._grids(layer)
                self._arrange(_channels_last(self._shape), layer.name)
                if isinstance(layer, n.Conv):
                    stage = conv_stage(layer, self._shape, grids, settings, hardware, number)
                else:
                    stage = pool_stage(layer, self._shape, grids, settings, hardware, number)
                self._add(stage, Wire(_channels_last(layer.output_shape(self._shape)), grids[1]))
            case n.Gru():
                self._flush(as_floats=True)
                check_size(
                    f"The layer '{layer.name}'",
                    layer.input_weights.size + layer.hidden_weights.size,
                    32,
                    hardware,
                )
                self._add(
                    replace(layer, input_weights=layer.input_weights[..., self.wire.order]),
                    Wire(np.arange(layer.hidden)),
                )
            case n.Softmax():
                self._flush(as_floats=True)
                self._add(softmax_stage(layer.name, len(self.wire.order)), self.wire)
            case n.LayerNorm():
                self._make_plain(layer.name)
                self._add(layer_norm_stage(layer, len(self.wire.order)), self.wire)
            case n.Append():
                self._flush(as_floats=True)
                count = len(self.wire.order)
                order = np.concatenate([self.wire.order, count + np.arange(len(layer.values))])
                self._add(append_stage(layer, count), Wire(order))
            case n.Keep():
                self._flush()
                if layer.slot in self._state_slots:
                    self._make_plain(layer.name)
                self._kept[layer.slot] = self.wire
            case n.Previous():
                self._add(layer, Wire(np.arange(math.prod(layer.shape))))
            case n.Recall():
                self.wire = self._kept[layer.slot]
            case n.Join():
                self._join(layer)
            case _:
                raise InputError(
                    f"The layer '{layer.name}' is a {type(layer).__name__}, which has no AI Engine kernel."
                )

    def _join(self, layer: n.Join) -> None:
        self._flush(as_floats=True)
        first, self.wire = self.wire, self._kept[layer.slot]
        self._flush(as_floats=True)
        if layer.kind == "concatenate":
            order = np.concatenate([first.order, len(first.order) + self.wire.order])
        else:
            self._arrange(order := first.order, layer.name)
        self._add(layer, Wire(order), (first, self.wire))

    def _make_plain(self, name: str) -> None:
        self._flush(as_floats=True)
        self._arrange(np.arange(len(self.wire.order)), name)

    def _grids(self, layer: n.Dense | n.Conv | n.Pool) -> tuple[n.Grid | None, n.Grid | None]:
        """A layer that runs in integers takes over a quantisation after it."""
        self._flush(as_floats=not (isinstance(layer, n.Pool) or _has_integer_sums(layer, self.wire.grid)))
        source = self.wire.grid
        if isinstance(layer, n.Pool) and layer.kind == "max":
            return source, source
        following = self._waiting[0] if self._waiting else None
        if (
            source
            and isinstance(following, n.Quantize)
            and getattr(layer, "activation", "linear") in ("linear", "relu")
        ):
            del self._waiting[0]
            return source, following.grid
        return source, None

    def _quantize(self, layer: n.Quantize) -> None:
        grid = layer.grid
        if self._at_port and not (self._pending or self.wire.grid):
            self.entry, self.wire = replace(self.entry, grid=grid), replace(self.wire, grid=grid)
        elif self._pending or grid != self.wire.grid:
            self._convert(grid)

    def _flush(self, as_floats: bool = False) -> None:
        if self._pending or (as_floats and self.wire.grid):
            self._convert(None)

    def _convert(self, grid: n.Grid | None) -> None:
        grids = (self.wire.grid, grid)
        stage = elementwise_stage(
            self._pending, self.wire.order, grids, self._settings.activations, self._hardware
        )
        self._pending = []
        self._add(stage, replace(self.wire, grid=grid))

    def _reorder(self, layer: n.Reorder) -> None:
        self._flush()
        indices = layer.indices.ravel()
        if np.array_equal(np.sort(indices), np.arange(len(self.wire.order))):
            self.wire = replace(self.wire, order=np.argsort(indices)[self.wire.order])
        else:
            self._arrange(indices, layer.name)
            self.wire = replace(self.wire, order=np.arange(len(indices)))

    def _arrange(self, order: Order, name: str) -> None:
        if np.array_equal(order, self.wire.order):
            return
        places, wire = np.argsort(self.wire.order)[order], replace(self.wire, order=order)
        if not self._at_port:
            self._add(
                shuffle_stage(f"{name} shuffle", len(self.wire.order), places, type_of(wire.grid)), wire
            )
        else:
            self.entry, self.wire = replace(self.entry, order=self.entry.order[places]), wire

    def _add(
        self, work: LayerStage | n.Gru | n.Join | n.Previous, wire: Wire, inputs: tuple[Wire, ...] = ()
    ) -> None:
        self._names[work.name] += 1
        count = self._names[work.name]
        named = work if count == 1 else replace(work, name=f"{work.name} ({count})")
        self.steps.append(PlanStep(named, inputs or (self.wire,)))
        self._spreadable_stages += isinstance(work, LayerStage) and work.kind in SPREADABLE
        self.wire = replace(wire, source=len(self.steps) - 1)
