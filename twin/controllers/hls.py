"""The policy as a fixed-point hls4ml core in the fabric, in place of the AI Engine."""

from dataclasses import replace

from twin.controllers.doubts import Doubt
from twin.controllers.fabric_policy import REGISTER_CYCLES, FabricController, FabricCore
from twin.formatting import Summary
from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.network import Network
from twin.models.part import Setup, register


@register("controller", "hls")
class HlsController(FabricController, HlsSettings):
    """A shift register and an unrolled fixed-point network on the fabric's clock.

    Its timing is an estimate. Without `latency_cycles`, a check also tries logic of half and of twice the delay.
    """

    def core(self, network: Network, setup: Setup) -> FabricCore:
        core = build_hls(network, self)
        return FabricCore(
            [core.stage("controller", setup.fabric_clock, setup.fabric.clock_mhz, REGISTER_CYCLES)],
            core.arithmetic,
            lambda: {"fixed_point": core.overflow_counts(), "dsp_estimate": core.dsp},
        )

    def doubts(self, setup: Setup, summary: Summary) -> list[Doubt]:
        if self.latency_cycles:
            return []
        core = build_hls(self.deployed_network(setup), self)

        def cycles_with(factor: float) -> int:
            delays_ns = {"multiply_ns": factor * self.multiply_ns, "logic_ns": factor * self.logic_ns}
            other = replace(core, settings=self.model_copy(update=delays_ns))
            return other.latency_cycles(setup.fabric.clock_mhz) - self.overhead_cycles

        return [
            Doubt(
                {"controller.latency_cycles": cycles_with(factor)},
                f"if the core's logic has {words} the assumed delay",
                "synthesise the core and give controller.latency_cycles",
            )
            for factor, words in ((2, "twice"), (0.5, "half"))
        ]
