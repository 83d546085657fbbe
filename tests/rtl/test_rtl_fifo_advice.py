"""The advised depth of a FIFO passes in the firmware, and the next smaller legal one overflows."""

import random

import pytest

import twin
from twin.models.part import Setup
from twin.studies.sizing import legal_depths, size_fifos


def stall(stage, draw, low_us, high_us):
    values = {"kind": "stall", "stage": stage, "start_turn": 5, "duration_us": draw.uniform(low_us, high_us)}
    return {f"faults.stall.{key}": value for key, value in values.items()}


TROUBLE = {
    "link.fifo": lambda draw: {"link.lanes": 2, "link.bunches": draw.randint(40, 100)},
    "select.fifo": lambda draw: {
        "fabric.clock_mhz": draw.uniform(2.75, 2.9),
        "actuator.fifo_depth": 16,
        "spy.dma_cycles_per_record": 1,
        "controller.kind": "none",
    },
    "gate.fifo": lambda draw: stall("controller", draw, 3, 8),
    "spy.fifo": lambda draw: stall("dma", draw, 2, 9),
}


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("fifo", TROUBLE)
def test_advised_depth_is_the_least_that_passes(fifo, seed):
    values = {"seed": seed, "episode.steps": 40, "beam.kick_turn": 5, "rtl.simulator": "icarus"}
    scenario = twin.load("betatron-fir", values | TROUBLE[fifo](random.Random(seed)))
    loop = scenario.loop(Setup(scenario))
    advice = size_fifos([loop.graph.nodes], loop.turns)[fifo]
    depths = legal_depths(loop.graph.stage(loop.graph.index[fifo]))
    smaller = depths[depths.index(advice.advised_depth) - 1]
    assert smaller < advice.advised_depth

    def drops_and_peak(depth):
        firmware = twin.run(scenario.with_values({advice.key: depth}), "rtl").record.outcome["rtl"]
        return [firmware["registers"][fifo.replace(".fifo", f"_{name}")] for name in ("drops", "peak")]

    assert drops_and_peak(advice.advised_depth) == [0, advice.episode_needs]
    drops, peak = drops_and_peak(smaller)
    assert drops > 0 and peak == smaller
