"""An AI Engine graph as a stage of the loop."""

import math
from collections.abc import Sequence

from twin.aie.search import GraphTiming, Mapping
from twin.models.block import Block, Outcome
from twin.models.part import Setup
from twin.models.timing import Stage, server


def graph_stage(name: str, timing: GraphTiming, setup: Setup, emits: Sequence[int] = (1,)) -> Stage:
    """The graph as the fabric sees it at its PLIO ports: in whole cycles of the fabric's clock."""
    ratio = setup.fabric.clock_mhz / setup.scenario.aie.clock_mhz
    latency, interval = (
        math.ceil(round(cycles * ratio, 9)) for cycles in (timing.latency_cycles, timing.interval_cycles)
    )
    return server(name, setup.fabric_clock, latency, interval, timing.capacity, emits=emits)


def step_cycles(setup: Setup) -> int:
    """The longest interval, in AI Engine cycles, at which a controller keeps up with the loop.

    The fabric sees it in whole cycles of its own clock, which may be at the slow end of its tolerance.
    """
    step_us = 1e6 * setup.machine.turn_s * setup.samples / setup.steps
    fabric_cycles = math.floor(step_us * setup.fabric.clock_mhz * (1 - 1e-6 * setup.fabric.tolerance_ppm))
    return int(fabric_cycles * setup.scenario.aie.clock_mhz / setup.fabric.clock_mhz)


def with_mapping(block: Block, mapping: Mapping, notes: tuple[str, ...] = ()) -> Block:
    """Makes the run's summary say which mapping was chosen, and what the reader decided about the network."""
    block.outcome = lambda: {"mapping": mapping.summary(), **remarks(notes)}
    return block


def remarks(notes: tuple[str, ...]) -> Outcome:
    return {"remarks": list(notes)} if notes else {}
