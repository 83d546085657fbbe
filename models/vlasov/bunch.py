"""Make a bunch, and run it without a feedback loop."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from twin.models.errors import SimulationError
from twin.models.jit import kernel
from twin.models.numba_internals import address_of
from twin.models.vlasov import tables
from twin.models.vlasov.grid import PhaseSpaceGrid
from twin.models.vlasov.impedance import Floats, Impedance, ParallelPlates
from twin.models.vlasov.ring import LongitudinalRing
from twin.models.vlasov.state import OUTGROWN, SHIFT_POINTS, UNRESOLVED, Bunch, empty_bunch, staggered_spread
from twin.models.vlasov.stencil import LANES
from twin.models.vlasov.step import advance, begin, turn

# A beamline passes little of the radiation below this frequency.
_BEAMLINE_CUTOFF_HZ = 23e9
_SINGLE_COLUMNS = 5
"""Of a `History`, before the further bands."""


@dataclass(frozen=True)
class Station:
    """The RF station that is modulated. The others make up the rest of the ring's voltage."""

    voltage_v: float = 0.0
    phase_rad: float = 0.0
    """From the zero crossing."""


@dataclass(frozen=True)
class Physics:
    ring: LongitudinalRing
    current_a: float
    radiation: Impedance | None
    other_impedance: Impedance | None = None
    """In the engineers' convention, in which an inductance is positive imaginary."""
    radiation_scale: float = 1.0
    band_hz: tuple[float, float] = (0.0, math.inf)
    station: Station = field(default_factory=Station)
    linear_rf: bool = True
    further_bands_hz: tuple[tuple[float, float], ...] = ()

    @property
    def shielding(self) -> float:
        return self.ring.shielding if isinstance(self.radiation, ParallelPlates) else 0.0

    @property
    def scaling_law_threshold_a(self) -> float:
        """Of the radiation alone. Infinite without any."""
        radiates = self.radiation and self.radiation_scale
        return (
            self.ring.scaling_law_threshold_a(self.shielding) / self.radiation_scale if radiates else math.inf
        )


class History(NamedTuple):
    """The bunch over time. Position, length and spread are in natural units."""

    power_w: Floats
    band_power_w: Floats
    position: Floats
    length: Floats
    spread: Floats
    further_power_w: Floats
    """A column for each further band."""


def make_bunch(physics: Physics, grid: PhaseSpaceGrid, spread: float = 1.0) -> Bunch:
    """A bunch in Haissinski's equilibrium for an energy spread of `spread` natural ones."""
    ring, cells, axis, angle = physics.ring, grid.widest_cells, grid.axis, grid.angle(physics.ring)
    step_s = angle / (2 * math.pi * ring.synchrotron_hz)
    # Damp at least every half radian, and before the diffusion outruns its stencil.
    steps_per_damping = max(1, int(min(0.55 / angle, 0.15 * grid.cell**2 * ring.damping_time_s / step_s)))
    damping_times = steps_per_damping * step_s / ring.damping_time_s
    bunch = empty_bunch(cells)
    state = bunch.state
    state.margin = state.widest_margin = grid.widenings * LANES
    state.turns_per_step, state.steps_per_turn = grid.turns_per_step, grid.steps_per_turn
    state.steps_per_damping, state.dampings_per_review = steps_per_damping, math.ceil(1 / damping_times)
    state.cell, state.angle, state.memory = grid.cell, angle, math.exp(-damping_times)
    state.current_a, state.survival = physics.current_a, 1.0
    state.further_bands = len(physics.further_bands_hz)
    state.station_v = physics.station.voltage_v
    state.station_cos, state.station_sin = (
        math.cos(physics.station.phase_rad),
        math.sin(physics.station.phase_rad),
    )
    state.advance_address = address_of(advance, bunch)
    drift_weights, drift_offsets = tables.drift_table(axis * angle / grid.cell)
    rf = rf_force(physics, axis)
    wake, spectra = wake_and_spectra(physics, grid)
    for line, values in (
        (state.axis, axis),
        (state.rf_force, rf),
        (state.wake, wake),
        (state.spectra, spectra),
        (state.drift_weights, drift_weights),
        (state.drift_offsets, drift_offsets),
        (state.damping_weights, tables.damping_table(axis / staggered_spread(angle), damping_times)),
        (state.lagrange_scale, tables.lagrange_scale(SHIFT_POINTS)),
    ):
        line[: values.size] = values.ravel()
    _fill(bunch, axis, rf[0], physics.current_a * wake, spread)
    return bunch


def rf_force(physics: Physics, axis: Floats) -> Floats:
    """Rows: at rest, per volt at the zero crossing, and per volt on the crest."""
    ring = physics.ring
    phase = ring.rf_phase_per_sigma * axis
    sine, cosine = (phase, np.ones_like(phase)) if physics.linear_rf else (np.sin(phase), np.cos(phase))
    # With negative momentum compaction the bunch sits on the RF's other slope, which has the same curvature.
    sign = ring.compaction_sign
    at_rest = ring.focusing_voltage_v * sine + sign * ring.loss_per_turn_v * (cosine - 1)
    rows: Floats = np.stack([at_rest, sine, sign * cosine])
    return rows / (ring.focusing_voltage_v * ring.rf_phase_per_sigma)


def wake_and_spectra(physics: Physics, grid: PhaseSpaceGrid) -> tuple[Floats, Floats]:
    """The lines `wake` and `spectra` of the solver's state."""
    ring, cells = physics.ring, grid.widest_cells
    cell_s = grid.cell * ring.bunch_length_s
    frequency_hz = tables.frequencies_hz(cell_s)
    radiation, other = (
        tables.sampled(each, cell_s) if each else np.zeros(len(frequency_hz), np.complex128)
        for each in (physics.radiation, physics.other_impedance)
    )
    radiation = physics.radiation_scale * radiation
    # Positions grow towards the head, against time. Without the conjugate a table's wake would run ahead.
    wake = tables.by_distance(radiation + other.conj(), cells) * ring.force_per_ampere_ohm / grid.cell
    wake *= ring.compaction_sign
    emitted = (radiation if physics.radiation else other).real / (ring.revolution_hz * cell_s)
    emitted *= -np.expm1(-((frequency_hz / _BEAMLINE_CUTOFF_HZ) ** 2))

    def within(band_hz: tuple[float, float]) -> Floats:
        low, high = (np.clip((frequency_hz - edge) / frequency_hz[1] + 0.5, 0, 1) for edge in band_hz)
        return np.asarray(emitted * (low - high))

    barely_resolved = np.clip(frequency_hz / frequency_hz[-1] * 5 - 3, 0, 1) / grid.cell
    weights = (emitted, within(physics.band_hz), barely_resolved, *map(within, physics.further_bands_hz))
    return wake, np.stack([tables.by_separation(each, cells) for each in weights])


def haissinski(axis: Floats, rf: Floats, wake: Floats, spread: float = 1.0) -> tuple[Floats, Floats]:
    """The profile in equilibrium, and the force on it. The matrix `wake` turns a profile into its energy loss."""
    profile = np.exp(-0.5 * (axis / spread) ** 2)
    profile /= profile.sum()
    for _ in range(2000):
        force = rf - wake @ profile
        # The trapezoid rule with its end correction.
        potential = (axis[1] - axis[0]) * (np.cumsum(force) - force / 2 - np.gradient(force) / 12) / spread**2
        target = np.exp(potential.min() - potential)
        change = target / target.sum() - profile
        if np.abs(change).sum() < 1e-9:
            break
        profile += 0.15 * change
    return profile, force


def _fill(bunch: Bunch, axis: Floats, rf: Floats, wake: Floats, spread: float) -> None:
    state = bunch.state
    inside = np.arange(state.margin, state.cells - state.margin)
    profile, force = haissinski(
        axis[inside], rf[inside], wake[state.cells + inside[:, None] - inside], spread
    )
    # Between a drift and the next kick, energies are half a kick behind.
    energies = np.exp(-0.5 * ((axis[inside] + force[:, None] * state.angle / 2) / spread) ** 2)
    bunch.phase_space[:] = profile[:, None] * energies / energies.sum(axis=1, keepdims=True)
    state.profile[inside] = profile
    begin(bunch)


def check(bunch: Bunch) -> None:
    """Raise if the grid no longer holds the bunch."""
    state = bunch.state
    if state.fault == OUTGROWN:
        raise SimulationError(
            f"The bunch outgrew the widest grid, {state.cells * state.cell / 2:.1f} natural sizes each way. "
            "Lower the current or the drive, or set beam.resolution to 'fine'."
        )
    if state.fault == UNRESOLVED:
        raise SimulationError(
            f"The bunch formed structures as fine as the grid's cells ({state.cell:.3f} natural lengths). "
            "Lower the current or the drive, or raise beam.resolution."
        )


def coast(
    bunch: Bunch,
    turns: int,
    amplitude_v: Floats | None = None,
    every: int = 1,
    phase_rad: Floats | None = None,
) -> History:
    """Run without feedback, and note the bunch after each `every` turns.

    `amplitude_v` and `phase_rad` are the modulated station's offsets in each turn. Their last values hold on.
    """
    rows = np.zeros((turns // every, _SINGLE_COLUMNS + bunch.state.further_bands))
    amplitude_v, phase_rad = (np.zeros(1) if each is None else each for each in (amplitude_v, phase_rad))
    _coast(bunch, amplitude_v, phase_rad, every, rows)
    check(bunch)
    return History._make([*rows.T[:_SINGLE_COLUMNS], rows[:, _SINGLE_COLUMNS:]])


@kernel
def _coast(bunch: Bunch, amplitude_v: Floats, phase_rad: Floats, every: int, rows: Floats) -> None:
    state = bunch.states[0]
    for row in range(len(rows)):
        for index in range(row * every, (row + 1) * every):
            turn(
                bunch,
                amplitude_v[min(index, len(amplitude_v) - 1)],
                phase_rad[min(index, len(phase_rad) - 1)],
            )
        for column, value in enumerate(
            (state.power_w, state.band_power_w, state.position, state.length, state.spread)
        ):
            rows[row, column] = value
        for band in range(state.further_bands):
            rows[row, _SINGLE_COLUMNS + band] = state.further_power_w[band]
