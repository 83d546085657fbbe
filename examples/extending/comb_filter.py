"""A new block: subtracts the sample of some turns ago, which removes the orbit before the controller."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from twin.extending import Block, Insert, Setup, Word, delay, kernel, register


@register("blocks", "comb")
class CombFilter(Insert):
    turns: int = Field(2, ge=1)
    latency_cycles: int = Field(2, ge=1)

    def build(self, setup: Setup) -> list[Block]:
        stage = delay("comb", setup.fabric_clock, self.latency_cycles)
        return [Block("comb", [stage], subtract, Memory(np.zeros(self.turns), np.zeros(1, np.int64)))]


class Memory(NamedTuple):
    samples: np.ndarray
    oldest: np.ndarray


@kernel
def subtract(memory: Memory, turn: int, x: Word, y: Word) -> None:
    oldest = memory.oldest[0]
    y[0] = np.float32(0.5 * (x[0] - memory.samples[oldest]))
    memory.samples[oldest] = x[0]
    memory.oldest[0] = (oldest + 1) % len(memory.samples)
