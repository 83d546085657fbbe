"""The warm-up: a bunch runs freely until it has forgotten its start, on the grid that suits it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import get_args

from twin.models.activity import busy
from twin.models.errors import InputError, SimulationError, suggest
from twin.models.vlasov.bunch import Physics, coast, make_bunch
from twin.models.vlasov.grid import PhaseSpaceGrid, Resolution, choose_grid
from twin.models.vlasov.state import MOST_CELLS, OUTGROWN, Bunch

_MOST_STEPS_PER_TURN = 64
_TURNS_PER_NOTE = 16
# A table's impedance can make the bunch larger than the radiation's scaling law expects.
_ROOM = (1.0, 1.5, 2.25)
# The solver's thresholds lie about this far over the scaling law's.
_OVER_THE_SCALING_LAW = 1.13


@dataclass(frozen=True, eq=False)
class WarmBunch:
    bunch: Bunch
    """Shared, so run only a copy."""
    power_w: float
    """Each power is the mean over the second half of the warm-up."""
    band_power_w: float
    further_power_w: tuple[float, ...]


def expected_spread(physics: Physics) -> float:
    """Roughly the energy spread in natural units: above threshold the bunch heats until it is marginally stable."""
    return float(
        max(1.0, physics.current_a / (_OVER_THE_SCALING_LAW * physics.scaling_law_threshold_a)) ** 0.3
    )


def grid_for(
    physics: Physics, resolution: Resolution, start_spread: float = 1.0, room: float = 1.0
) -> PhaseSpaceGrid:
    if resolution not in get_args(Resolution):
        raise InputError(f"resolution = {resolution!r}: {suggest(str(resolution), get_args(Resolution))}")
    grid = choose_grid(
        physics.ring, room * expected_spread(physics), physics.shielding, resolution, start_spread
    )
    if grid.widest_cells > MOST_CELLS or grid.steps_per_turn > _MOST_STEPS_PER_TURN:
        threshold_ma = physics.scaling_law_threshold_a * 1e3
        hint = f"The threshold is near {threshold_ma:.3g} mA. " if math.isfinite(threshold_ma) else ""
        raise InputError(
            f"beam.current_ma = {physics.current_a * 1e3:g}: this ring and current need {grid.widest_cells} cells and "
            f"{grid.steps_per_turn} steps a turn; the limits are {MOST_CELLS} and {_MOST_STEPS_PER_TURN}. "
            f"{hint}Lower the current, or check the [machine] table."
        )
    return grid


@lru_cache(maxsize=8)
@busy("warming up the bunch")
def warm_up(
    physics: Physics, resolution: Resolution, settling_s: float, start_spread: float | None = None
) -> WarmBunch:
    """Start from Haissinski's equilibrium, and run freely for `settling_s`, on a wider grid if need be."""
    # A start a little cooler than the bunch will be lets the instability grow at once.
    start = start_spread or 1 + 0.8 * (expected_spread(physics) - 1)
    turns = max(round(settling_s * physics.ring.revolution_hz), _TURNS_PER_NOTE)
    for room in _ROOM:
        bunch = make_bunch(physics, grid_for(physics, resolution, start, room), start)
        try:
            history = coast(bunch, turns, every=_TURNS_PER_NOTE)
            break
        except SimulationError:
            if bunch.state.fault != OUTGROWN or room == _ROOM[-1]:
                raise
    second_half = slice(len(history.power_w) // 2, None)
    return WarmBunch(
        bunch,
        float(history.power_w[second_half].mean()),
        float(history.band_power_w[second_half].mean()),
        tuple(history.further_power_w[second_half].mean(axis=0).tolist()),
    )


@lru_cache(maxsize=16)
def run_on(warm: WarmBunch, current_a: float, turns: int) -> Bunch:
    """After so many more free turns at this current. It is shared, as a population starts all its members alike."""
    bunch = warm.bunch.copy()
    bunch.state.current_a = current_a
    coast(bunch, turns, every=_TURNS_PER_NOTE)
    return bunch
