"""Maps a network onto the array, and runs it there."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.aie.dense_stage import dense_stage
from twin.aie.elementwise_stages import elementwise_stage, shuffle_stage, softmax_stage
from twin.aie.graph import Graph
from twin.aie.gru_graph import add_gru
from twin.aie.hardware import BITS, VC1902, WORD_BITS, Hardware
from twin.aie.image_stages import conv_stage, integer_dense_stage, pool_stage
from twin.aie.kernels.integers import type_of
from twin.aie.settings import AieSettings
from twin.aie.simulation import Run, Simulation
from twin.aie.stages import Stage, add_stage, check_size, check_work
from twin.aie.vectors import Link
from twin.models import network as n
from twin.models.errors import InputError

Order = NDArray[np.int64]


@dataclass(frozen=True)
class Wire:
    """How a tensor travels: its elements in this order, as floats or as a grid's integers."""

    order: Order
    grid: n.Grid | None = None


class Deployment:
    """A network as a graph between the ports "input" and "output".

    The fabric at both ends puts an image's channels last, and converts to and from integers.
    """

    def __init__(
        self,
        network: n.Network,
        settings: AieSettings | None = None,
        port_bits: int = 32,
        fabric_mhz: float | None = None,
        hardware: Hardware = VC1902,
    ) -> None:
        self.network, settings = network, settings or AieSettings()
        plan = _Plan(network, settings, hardware)
        self._entry, self._exit = plan.entry, plan.wire
        self.graph = graph = Graph(settings.clock_mhz, fabric_mhz, hardware)
        end = graph.input("input", len(plan.entry.order), type_of(plan.entry.grid), port_bits)
        links: list[Link] = [
            settings.link
            if isinstance(before, Stage) and isinstance(step, Stage) and len(step.parts) == 1
            else "stream"
            for before, step in pairwise([None, *plan.steps, None])
        ]
        for step, pair in zip(plan.steps, pairwise(links), strict=True):
            if isinstance(step, n.Gru):
                end = add_gru(graph, step, end, settings)
            else:
                end = add_stage(graph, step, end, pair, "forever" if network.recurrent else "until_stop")
        graph.output("output", end, len(plan.wire.order), port_bits)
        self.simulation = Simulation(graph, compiled=True)

    def run(self, samples: ArrayLike, period_cycles: float = 0) -> tuple[n.Floats, Run]:
        """The outputs, and the run that gave them. For a GRU the samples are one sequence."""
        flat = np.asarray(samples, np.float32).reshape(-1, math.prod(self.network.input_shape))[
            :, self._entry.order
        ]
        run = self.simulation.run(
            {"input": grid.integers(flat) if (grid := self._entry.grid) else flat}, period_cycles
        )
        values = run.outputs["output"].astype(np.float32)
        if grid := self._exit.grid:
            values = (values - np.float32(grid.zero_point)) * grid.scale
        return self._in_tensor_order(values), run

    def output_cycles(self, run: Run) -> NDArray[np.int64]:
        """When each output left the array."""
        per_word = WORD_BITS // BITS[type_of(self._exit.grid)]
        return self._in_tensor_order(np.repeat(run.word_cycles["output"], per_word, axis=1))

    def _in_tensor_order(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[:, np.argsort(self._exit.order)].reshape(-1, *self.network.output_shape)


def parameter_arrays(graph: Graph) -> dict[str, NDArray[np.generic]]:
    """Every run-time parameter, padded and in the order in which its kernel reads it, as "kernel.parameter"."""
    return {
        f"{kernel.name}.{name}": values.astype(kernel.program.parameters[name].region.dtype)
        for kernel in graph.kernels
        for name, values in kernel.values.items()
    }


def _channels_last(shape: n.Shape) -> Order:
    return np.arange(math.prod(shape)).reshape(shape).transpose(1, 2, 0).ravel()


def _has_integer_sums(layer: n.Dense | n.Conv, inputs: n.Grid | None) -> bool:
    """Input and weights lie on grids, and the bias on that of their products."""
    if not (inputs and layer.weight_grid):
        return False
    steps = layer.bias / (inputs.scale * layer.weight_grid.scale.ravel().astype(np.float64))
    return bool(np.allclose(steps, np.rint(steps), rtol=1e-6, atol=1e-6))


class _Plan:
    """Walks the layers, and keeps track of the wire between them."""

    def __init__(self, network: n.Network, settings: AieSettings, hardware: Hardware) -> None:
        self._settings, self._hardware = settings, hardware
        self.steps: list[Stage | n.Gru] = []
        self._shape, self._waiting = network.input_shape, list(network.all_layers())
        self._pending: list[n.Layer] = []
        self._names = Counter(("input", "output"))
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
            layer = self._waiting.pop(0)
            self._take(layer)
            self._shape = layer.output_shape(self._shape)
        self._flush()
        check_work([step for step in self.steps if isinstance(step, Stage)])

    def _take(self, layer: n.Layer) -> None:
        settings, hardware = self._settings, self._hardware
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
                    integer_dense_stage(layer, grids, settings, hardware)
                    if grids[0]
                    else dense_stage(layer, settings, hardware)
                )
                self._add(stage, Wire(np.arange(len(layer.bias)), grids[1]))
            case n.Conv() | n.Pool():
                grids = self._grids(layer)
                self._arrange(_channels_last(self._shape), layer.name)
                if isinstance(layer, n.Conv):
                    stage = conv_stage(layer, self._shape, grids, settings, hardware)
                else:
                    stage = pool_stage(layer, self._shape, grids, settings, hardware)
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
            case _:
                raise InputError(
                    f"The layer '{layer.name}' is a {type(layer).__name__}, which has no AI Engine kernel."
                )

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
        if not (self.steps or self._pending or self.wire.grid):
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
        if self.steps:
            self._add(
                shuffle_stage(f"{name} shuffle", len(self.wire.order), places, type_of(wire.grid)), wire
            )
        else:
            self.entry, self.wire = replace(self.entry, order=self.entry.order[places]), wire

    def _add(self, step: Stage | n.Gru, wire: Wire) -> None:
        self._names[step.name] += 1
        count = self._names[step.name]
        self.steps.append(step if count == 1 else replace(step, name=f"{step.name} ({count})"))
        self.wire = wire
