"""Choose the grid and the time step from the ring and the current."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from twin.models.vlasov.impedance import Floats
from twin.models.vlasov.ring import LongitudinalRing
from twin.models.vlasov.state import LARGEST_KICK_CELLS
from twin.models.vlasov.stencil import LANES

Resolution = Literal["realtime", "standard", "fine"]


class _Rule(NamedTuple):
    sigmas: float
    """The window's half-width, in rms sizes of the bunch."""
    cell: float
    """Its width, in natural rms sizes."""
    angle: float
    """Of one step, at threshold."""
    spread_exponent: float
    """The step shrinks with this power of the energy spread."""
    shielded_angle: float
    """The largest product of the angle, the shielding parameter and the spread."""


_RULES: dict[Resolution, _Rule] = {
    "realtime": _Rule(sigmas=4.3, cell=0.205, angle=0.18, spread_exponent=0, shielded_angle=0.27),
    "standard": _Rule(sigmas=4.5, cell=0.15, angle=0.131, spread_exponent=2, shielded_angle=0.2686),
    "fine": _Rule(sigmas=5.0, cell=0.11, angle=0.075, spread_exponent=1, shielded_angle=0.1538),
}
# The rules' cells hold up to this shielding parameter.
_COARSE_STRUCTURES = 1.5
_MOST_WIDENINGS = 4


@dataclass(frozen=True)
class PhaseSpaceGrid:
    cells: int
    """Across the narrowest window."""
    half_width: float
    """Of that window, in natural rms sizes."""
    turns_per_step: int
    steps_per_turn: int
    widenings: int
    """How often the window can grow by a vector's cells on each side."""

    @property
    def cell(self) -> float:
        return 2 * self.half_width / self.cells

    @property
    def widest_cells(self) -> int:
        return self.cells + 2 * LANES * self.widenings

    @property
    def axis(self) -> Floats:
        """The middles of the cells of the widest window."""
        return np.asarray(
            (np.arange(self.widest_cells) - (self.widest_cells - 1) / 2) * self.cell, np.float64
        )

    def angle(self, ring: LongitudinalRing) -> float:
        return ring.angle_per_turn * self.turns_per_step / self.steps_per_turn


def choose_grid(
    ring: LongitudinalRing, spread: float, shielding: float, resolution: Resolution, start_spread: float = 1.0
) -> PhaseSpaceGrid:
    """Micro-structures get finer, and so turn over faster, with the shielding parameter and with the current."""
    sigmas, cell, angle, spread_exponent, shielded_angle = _RULES[resolution]
    half_width = sigmas * max(spread, start_spread)
    cells = LANES * math.ceil(
        2 * half_width / cell * max(1, shielding * spread / _COARSE_STRUCTURES) ** 0.5 / LANES
    )
    # The kick at the edge of the window, once widened and modulated, must stay within the border.
    room = 2 * LARGEST_KICK_CELLS / 1.2
    angle /= max(spread**spread_exponent, shielding * spread * angle / shielded_angle)
    angle = min(angle, room / (cells + 2 * LANES))
    turns = angle / ring.angle_per_turn
    turns_per_step, steps_per_turn = max(1, math.floor(turns)), math.ceil(1 / turns)
    widest = room * steps_per_turn / (turns_per_step * ring.angle_per_turn)
    widenings = min(_MOST_WIDENINGS, int(widest - cells) // (2 * LANES))
    return PhaseSpaceGrid(cells, half_width, turns_per_step, steps_per_turn, widenings)
