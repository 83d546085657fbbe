"""Noise for analogue blocks, drawn a chunk at a time."""

import numpy as np
from numpy.typing import NDArray

from twin.models.block import CHUNK_TURNS
from twin.models.jit import inlined


class GaussianNoise:
    """Put `draws` in the block's state, and give the block `prepare`."""

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator
        self.draws: NDArray[np.float32] = np.empty(CHUNK_TURNS, np.float32)

    def prepare(self, first_turn: int, turns: int) -> None:
        self._generator.standard_normal(dtype=np.float32, out=self.draws[:turns])

    def widen(self, turns: int, twins: int) -> None:
        """From now on, draw a column for each of several twins."""
        self.draws = np.empty((min(turns, CHUNK_TURNS), twins), np.float32)


class UniformNoise(GaussianNoise):
    """Several times cheaper, and as good where many turns' values add up."""

    def prepare(self, first_turn: int, turns: int) -> None:
        draws = self._generator.random(dtype=np.float32, out=self.draws[:turns])
        draws -= np.float32(0.5)
        draws *= np.float32(12**0.5)


@inlined
def draw(draws: NDArray[np.float32], turn: int) -> float:
    """This turn's value, of unit variance."""
    return float(draws[turn & (CHUNK_TURNS - 1)])
