"""The policy as a quantised FINN accelerator in the fabric, in place of the AI Engine."""

import numpy as np
from pydantic import Field

from twin.controllers.doubts import Doubt
from twin.controllers.fabric_policy import REGISTER_CYCLES, FabricController, FabricCore
from twin.formatting import Summary
from twin.models.fabric.dataflow import FinnSettings, Search, build_dataflow
from twin.models.fabric.quantise import quantised
from twin.models.fabric.streaming import search
from twin.models.fabric.streamline import streamline
from twin.models.fabric.units import PIPELINE_CYCLES
from twin.models.network import Layer, Network
from twin.models.part import Setup, register
from twin.models.timing import server

_CALIBRATION_SAMPLES = 1000


@register("controller", "finn")
class FinnController(FabricController, FinnSettings):
    """A shift register and streaming units on the fabric's clock. Their timing is an estimate."""

    search: Search = "parallel"
    """A search stops at the first folding whose latency is within one turn."""
    sample_range: float = Field(1.0, gt=0, le=1e6)
    """A float network's activations are quantised for samples up to this size."""
    overhead_cycles: int | None = Field(None, ge=0, le=10**6)
    """What the synthesised design takes beyond the estimate. Without it, a check also tries pipelines that are
    three times as deep."""

    def core(self, network: Network, setup: Setup) -> FabricCore:
        layers, clock = self._quantised(network), setup.fabric_clock
        arithmetic = streamline(layers, network.input_shape)
        unfolded = build_dataflow(layers, network.input_shape, self)
        design = search(unfolded, setup.fabric.clock_mhz, setup.machine.turn_s * 1e9).design
        cycles = REGISTER_CYCLES + (self.overhead_cycles or 0)
        stages = [server("controller", clock, cycles, 1, cycles + 1), *design.stages(clock)]
        return FabricCore(stages, arithmetic, lambda: {"lut_estimate": design.luts})

    def doubts(self, setup: Setup, summary: Summary) -> list[Doubt]:
        if self.overhead_cycles is not None:
            return []
        network = self.deployed_network(setup)
        units = build_dataflow(self._quantised(network), network.input_shape, self).longest_path()
        return [
            Doubt(
                {"controller.overhead_cycles": 2 * PIPELINE_CYCLES * len(units)},
                "if each unit's pipeline is three times as deep as assumed",
                "synthesise the design and give controller.overhead_cycles",
            )
        ]

    def _quantised(self, network: Network) -> tuple[Layer, ...]:
        shape = (_CALIBRATION_SAMPLES, *network.input_shape)
        drawn = np.random.default_rng(0).uniform(-1, 1, shape) * self.sample_range
        return quantised(network, self.widths_in_bits(), drawn.astype(np.float32), last_too=True)[0]
