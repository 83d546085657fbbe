"""An AI Engine graph as a stage of the loop."""

import math
from typing import Any

from twin.aie.loop import GraphTiming
from twin.models.part import Setup
from twin.models.timing import Stage, server


def graph_stage(name: str, timing: GraphTiming, setup: Setup, **more: Any) -> Stage:
    """The graph as the fabric sees it at its PLIO ports: in whole cycles of the fabric's clock."""
    ratio = setup.fabric.clock_mhz / setup.scenario.aie.clock_mhz
    latency, interval = (
        math.ceil(round(cycles * ratio, 9)) for cycles in (timing.latency_cycles, timing.interval_cycles)
    )
    return server(name, setup.fabric_clock, latency, interval, timing.capacity, **more)
