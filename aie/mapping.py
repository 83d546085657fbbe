"""Maps a network onto the array, and runs it there."""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.aie.graph import Graph
from twin.aie.hardware import BITS, VC1902, WORD_BITS, Hardware
from twin.aie.kernels.integers import type_of
from twin.aie.plan import NetworkPlan
from twin.aie.plan_graph import add_plan
from twin.aie.settings import AieSettings
from twin.aie.simulation import GraphRun, Simulation
from twin.models import network as n

Number = TypeVar("Number", bound=np.generic)


class Deployment:
    """A network as a graph between the ports "input" and "output".

        outputs, run = Deployment(read_policy("policy.onnx")).run(samples)

    The fabric at both ends puts an image's channels last, and converts to and from integers.

    Args:
        network: What to map.
        settings: How to map it. By default each layer gets one tile, if it fits there.
        port_bits: The width of both ports: 32, 64 or 128.
        fabric_mhz: Their clock. By default a quarter of the array's.
        hardware: The array.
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
        plan = NetworkPlan(network, settings, hardware)
        self._entry, self._exit = plan.entry, plan.wire
        self.graph = graph = Graph(settings.clock_mhz, fabric_mhz, hardware)
        end = graph.input("input", len(plan.entry.order), type_of(plan.entry.grid), port_bits)
        end = add_plan(graph, plan, end, settings)
        graph.output("output", end, len(plan.wire.order), port_bits)
        self.simulation = Simulation(graph, compiled=True)

    def run(self, samples: ArrayLike, period_cycles: float = 0) -> tuple[n.Floats, GraphRun]:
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

    def output_cycles(self, run: GraphRun) -> NDArray[np.int64]:
        """When each output left the array."""
        per_word = WORD_BITS // BITS[type_of(self._exit.grid)]
        return self._in_tensor_order(np.repeat(run.word_cycles["output"], per_word, axis=1))

    def _in_tensor_order(self, values: NDArray[Number]) -> NDArray[Number]:
        return values[:, np.argsort(self._exit.order)].reshape(-1, *self.network.output_shape)


def parameter_arrays(graph: Graph) -> dict[str, NDArray[np.generic]]:
    """Every run-time parameter, padded and in the order in which its kernel reads it, as "kernel.parameter"."""
    return {
        f"{kernel.name}.{name}": values.astype(kernel.program.parameters[name].region.dtype)
        for kernel in graph.kernels
        for name, values in kernel.values.items()
    }
