"""QONNX's quantisers, as grids of the shared network description."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twin.models.fabric.fixed import Integers
from twin.models.network import Floats, Grid

SMALLEST_SCALE = np.finfo(np.float32).tiny
ROUNDING_MODES: dict[str, Callable[[Floats], Floats]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "DOWN": np.trunc,
    "UP": lambda x: np.copysign(np.ceil(np.abs(x)), x),
    "HALF_UP": lambda x: np.copysign(np.floor(np.abs(x) + np.float32(0.5)), x),
    "HALF_DOWN": lambda x: np.copysign(np.ceil(np.abs(x) - np.float32(0.5)), x),
}


@dataclass(frozen=True)
class QonnxGrid(Grid):
    """Rounds after adding the zero point, in one of `ROUNDING_MODES`."""

    rounding: str = "ROUND"

    def integers(self, values: Floats) -> Integers:
        scale = self.scale.reshape((-1,) + (1,) * (values.ndim - 1))
        return qonnx_steps(values / scale, self).astype(np.int64)


def qonnx_steps(scaled: Floats, grid: QonnxGrid) -> Floats:
    return ROUNDING_MODES[grid.rounding](np.clip(scaled + np.float32(grid.zero_point), grid.low, grid.high))


@dataclass(frozen=True)
class Bipolar(Grid):
    """Only -1 and +1 times the scale. Zero counts as positive."""

    low: int = -1
    high: int = 1

    @property
    def bits(self) -> int:
        return 1

    def integers(self, values: Floats) -> Integers:
        return np.where(values >= 0, 1, -1)


class Levels:
    """An activation's grid as hardware has it: numbered from 0, with a threshold between neighbours."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._stride = 2 if isinstance(grid, Bipolar) else 1
        self.thresholds = (grid.high - grid.low) // self._stride
        self.spacing = grid.scale.item() * self._stride
        self.lowest = grid.scale.item() * (grid.low - grid.zero_point)

    @property
    def values(self) -> Floats:
        return (self.lowest + self.spacing * np.arange(self.thresholds + 1)).astype(np.float32)

    def count(self, values: Floats) -> Integers:
        return (self._grid.integers(values) - self._grid.low) // self._stride


def symmetric_grid(bits: int, reach: Floats) -> Grid:
    """From minus to plus `reach`: bipolar for one bit, ternary for two, and so on."""
    high = max(1, 2 ** (bits - 1) - 1)
    scale = np.maximum(np.where(reach > 0, reach, 1) / high, SMALLEST_SCALE).astype(np.float32)
    return Bipolar(scale) if bits == 1 else Grid(scale, -high, high)
