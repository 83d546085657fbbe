"""The samples that an overflowing link loses: those bunches keep the sample that they had before."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.block import CHUNK_TURNS, Block
from twin.models.bunches.frames import frame_of
from twin.models.bunches.lanes import Floats, FrameWord, copy_lanes, in_lanes
from twin.models.graph import Graph
from twin.models.hardware.kapture import BUNCHES_PER_CYCLE
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.part import Setup
from twin.models.scheduling.link_entry import link_entry, list_lost_beats
from twin.models.scheduling.skipping import drops_when_full, plan_skipping
from twin.models.simd import load, store
from twin.models.timing import Source

LOST_BEATS = "lost beats"
"""The block's name."""


def lost_beats(graph: Graph, setup: Setup) -> list[Block]:
    """No block if the link cannot overflow. Which beats are lost depends on no value, so it is known beforehand."""
    source, stages = graph.nodes[0], drops_when_full(graph, 0)
    if not (stages and isinstance(source, Source)) or plan_skipping(graph, 0).rules_out_overflow:
        return []
    assert setup.scenario.link.quanta_per_beat == BUNCHES_PER_CYCLE
    frame, entry = frame_of(setup), link_entry(stages)
    lost = np.zeros((min(setup.turns, CHUNK_TURNS), 1 + source.beats), np.int64)

    def prepare(first_turn: int, turns: int) -> None:
        first_cycle = source.first_cycle + first_turn * source.period_cycles
        list_lost_beats(entry, first_cycle, source.period_cycles, source.beats, lost[:turns])

    state, word = _Losses(lost, in_lanes(np.zeros(frame.size)), frame.padded), frame.word("sample")
    return [Block(LOST_BEATS, (), _keep_old_samples, state, prepare=prepare, takes=word, gives=word)]


def may_overflow(loop: Loop) -> bool:
    return any(block.name == LOST_BEATS for block in loop.blocks)


class _Losses(NamedTuple):
    lost: NDArray[np.int64]
    """For each turn of the chunk: the number of lost beats, and then which they are."""
    before: Floats
    width: int


@inlined
def _keep_old_samples(losses: _Losses, turn: int, x: FrameWord, y: FrameWord) -> None:
    lost = losses.lost[turn & (CHUNK_TURNS - 1)]
    copy_lanes(x, 0, y, 0, len(y))
    for row in range(0, len(y), losses.width):
        for number in range(lost[0]):
            first = row + lost[np.uint64(1 + number)] * BUNCHES_PER_CYCLE
            store(y, first, load(losses.before, first, BUNCHES_PER_CYCLE))
    copy_lanes(y, 0, losses.before, 0, len(y))
