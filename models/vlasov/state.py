"""The solver's memory. Positions q (positive at the head) and energies p are in natural rms units.

The density lies in a square of `cells` by `cells`, one row per position, inside a border of zeros. Only a centred
window of it is stepped, which widens and narrows with the bunch.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.jit import inlined
from twin.models.vlasov.stencil import LANES

Singles = NDArray[np.float32]

SHIFT_POINTS = 12
"""Points of the Lagrange polynomial that moves the density."""
DRIFT_POINTS = SHIFT_POINTS + 2
"""The lanes of one vector drift by up to two cells more or less than each other."""
DAMPING_POINTS = 11
BORDER = LANES
LARGEST_KICK_CELLS = BORDER - SHIFT_POINTS // 2 - 1

# Indices of `Bunch.counters`.
TURNS, STEPS, MARGIN, FAULT = range(4)
# Indices of `Bunch.values`.
POWER_W, BAND_POWER_W, POSITION, LENGTH, SPREAD = range(5)
CURRENT_A, IN_PHASE_V, QUADRATURE_V, LEAK, TAIL, ROUGHNESS = range(5, 11)
# Values of the counter `FAULT`.
HEALTHY, OUTGROWN, UNRESOLVED = range(3)


class Bunch(NamedTuple):
    cells: int
    pitch: int
    """From one row to the next: an odd number of cache lines, so that a column spreads over the whole cache."""
    widest_margin: int
    """Unused cells on each side of the narrowest window."""
    turns_per_step: int
    steps_per_turn: int
    steps_per_damping: int
    dampings_per_review: int
    """How often the window may narrow."""
    cell: float
    angle: float
    """Synchrotron phase per step."""
    memory: float
    """What is left of a leak or of roughness from one damping to the next."""
    survival: float
    """The fraction of the current that is left after one step."""
    station_v: float
    station_cos: float
    station_sin: float
    counters: NDArray[np.int64]
    values: NDArray[np.float64]
    axis: Singles
    density: Singles
    profile: Singles
    """The charge in each row, padded with zeros to twice the grid's length."""
    rf_force: Singles
    """Rows: at rest, per volt at the zero crossing, per volt on the crest."""
    wake: Singles
    """The force per ampere at each distance, from `-cells` to `cells`."""
    spectra: Singles
    """Rows that turn the autocorrelation of `differences` into broadband power, band power and roughness."""
    drift_weights: Singles
    drift_offsets: NDArray[np.int64]
    damping_weights: Singles
    lagrange_scale: Singles
    kick_offsets: NDArray[np.int32]
    force: Singles
    """The next kick without modulation."""
    wake_force: Singles
    flux: Singles
    differences: Singles
    scratch: Singles


@inlined
def staggered_spread(angle: float) -> float:
    """Leapfrog holds energies half a step away from positions, where their rms is larger by this factor."""
    return 1 + angle**2 / 24


def aligned(values: NDArray[np.floating]) -> Singles:
    """A flat float32 copy that starts on a cache line."""
    spare = np.zeros(values.size + LANES, np.float32)
    start = -spare.ctypes.data % (4 * LANES) // 4
    copy = spare[start : start + values.size]
    copy[:] = values.ravel()
    return copy
