"""Make a bunch, look at it, and run it without a feedback loop."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import SimulationError
from twin.models.jit import kernel
from twin.models.vlasov import state, tables
from twin.models.vlasov.grid import Grid
from twin.models.vlasov.impedance import Floats, Impedance
from twin.models.vlasov.ring import Ring
from twin.models.vlasov.state import BORDER, SHIFT_POINTS, Bunch, Singles, aligned
from twin.models.vlasov.stencil import LANES
from twin.models.vlasov.step import measure, settle_fields, turn

# A beamline passes little of the radiation below this frequency.
_BEAMLINE_CUTOFF_HZ = 23e9


@dataclass(frozen=True)
class Station:
    """The RF station that is modulated. The others make up the rest of the ring's voltage."""

    voltage_v: float = 0.0
    phase_rad: float = 0.0
    """From the zero crossing."""


@dataclass(frozen=True)
class Physics:
    ring: Ring
    current_a: float
    radiation: Impedance | None
    other_impedance: Impedance | None = None
    impedance_scale: float = 1.0
    band_hz: tuple[float, float] = (0.0, math.inf)
    station: Station = field(default_factory=Station)
    linear_rf: bool = True


class History(NamedTuple):
    """The leading `Bunch.values` over time. Position, length and spread are in natural units."""

    power_w: Floats
    band_power_w: Floats
    position: Floats
    length: Floats
    spread: Floats


def make_bunch(physics: Physics, grid: Grid, spread: float = 1.0) -> Bunch:
    """A bunch in Haissinski's equilibrium for an energy spread of `spread` natural ones."""
    ring, cells, axis, angle = physics.ring, grid.widest_cells, grid.axis, grid.angle(physics.ring)
    step_s = angle / (2 * math.pi * ring.synchrotron_hz)
    # Damp at least every half radian, and before the diffusion outruns its stencil.
    steps_per_damping = max(1, int(min(0.55 / angle, 0.15 * grid.cell**2 * ring.damping_time_s / step_s)))
    damping_times = steps_per_damping * step_s / ring.damping_time_s
    drift_weights, drift_offsets = tables.drift_table(axis * angle / grid.cell)
    rf_force = _rf_force(physics, axis)
    wake, spectra = _wake_and_spectra(physics, grid)
    pitch = LANES * ((cells + BORDER) // LANES | 1)
    bunch = Bunch(
        cells=cells,
        pitch=pitch,
        widest_margin=grid.widenings * LANES,
        turns_per_step=grid.turns_per_step,
        steps_per_turn=grid.steps_per_turn,
        steps_per_damping=steps_per_damping,
        dampings_per_review=math.ceil(1 / damping_times),
        cell=grid.cell,
        angle=angle,
        memory=math.exp(-damping_times),
        survival=1.0,
        station_v=physics.station.voltage_v,
        station_cos=math.cos(physics.station.phase_rad),
        station_sin=math.sin(physics.station.phase_rad),
        counters=np.zeros(state.FAULT + 1, np.int64),
        values=np.zeros(state.ROUGHNESS + 1),
        axis=aligned(axis),
        density=aligned(np.zeros((cells + 2 * BORDER, pitch))),
        profile=aligned(np.zeros(2 * cells)),
        rf_force=aligned(rf_force),
        wake=aligned(np.pad(wake, (0, 2 * LANES))),
        spectra=aligned(spectra),
        drift_weights=aligned(drift_weights),
        drift_offsets=drift_offsets,
        damping_weights=aligned(tables.damping_table(axis / state.staggered_spread(angle), damping_times)),
        lagrange_scale=aligned(tables.lagrange_scale(SHIFT_POINTS)),
        kick_offsets=np.zeros(cells, np.int32),
        force=aligned(np.zeros(cells)),
        wake_force=aligned(np.zeros(cells + 2 * BORDER)),
        differences=aligned(np.zeros(2 * cells)),
        flux=aligned(np.zeros(cells + 2 * BORDER)),
        scratch=aligned(np.zeros(LANES * cells)),
    )
    bunch.counters[state.MARGIN] = bunch.widest_margin
    bunch.values[state.CURRENT_A] = physics.current_a
    _fill(bunch, axis, rf_force[0], physics.current_a * wake, spread)
    return bunch


def _rf_force(physics: Physics, axis: Floats) -> Floats:
    ring = physics.ring
    phase = ring.rf_phase_per_sigma * axis
    sine, cosine = (phase, np.ones_like(phase)) if physics.linear_rf else (np.sin(phase), np.cos(phase))
    at_rest = ring.focusing_voltage_v * sine + ring.loss_per_turn_v * (cosine - 1)
    return np.stack([at_rest, sine, cosine]) / (ring.focusing_voltage_v * ring.rf_phase_per_sigma)


def _wake_and_spectra(physics: Physics, grid: Grid) -> tuple[Floats, Floats]:
    ring, cells = physics.ring, grid.widest_cells
    cell_s = grid.cell * ring.bunch_length_s
    frequency_hz = tables.frequencies_hz(cell_s)
    radiation, other = (
        physics.impedance_scale * tables.sampled(each, cell_s)
        if each
        else np.zeros(len(frequency_hz), np.complex128)
        for each in (physics.radiation, physics.other_impedance)
    )
    wake = tables.by_distance(radiation + other, cells) * ring.force_per_ampere_ohm / grid.cell
    emitted = (radiation if physics.radiation else other).real / (ring.revolution_hz * cell_s)
    emitted *= -np.expm1(-((frequency_hz / _BEAMLINE_CUTOFF_HZ) ** 2))
    low, high = (np.clip((frequency_hz - edge) / frequency_hz[1] + 0.5, 0, 1) for edge in physics.band_hz)
    barely_resolved = np.clip(frequency_hz / frequency_hz[-1] * 5 - 3, 0, 1) / grid.cell
    weights = (emitted, emitted * (low - high), barely_resolved)
    return wake, np.stack([tables.by_separation(each, cells) for each in weights])


def _fill(bunch: Bunch, axis: Floats, rf_force: Floats, wake: Floats, spread: float) -> None:
    margin = bunch.widest_margin
    inside = np.arange(margin, bunch.cells - margin)
    response = wake[bunch.cells + inside[:, None] - inside]
    profile = np.exp(-0.5 * (axis[inside] / spread) ** 2)
    profile /= profile.sum()
    for _ in range(2000):
        force = rf_force[inside] - response @ profile
        # The trapezoid rule with its end correction.
        potential = bunch.cell * (np.cumsum(force) - force / 2 - np.gradient(force) / 12) / spread**2
        target = np.exp(potential.min() - potential)
        change = target / target.sum() - profile
        if np.abs(change).sum() < 1e-9:
            break
        profile += 0.15 * change
    # Between a drift and the next kick, energies are half a kick behind.
    energies = np.exp(-0.5 * ((axis[inside] + force[:, None] * bunch.angle / 2) / spread) ** 2)
    phase_space(bunch)[np.ix_(inside, inside)] = (
        profile[:, None] * energies / energies.sum(axis=1, keepdims=True)
    )
    bunch.profile[inside] = profile
    settle_fields(bunch)
    measure(bunch)


def phase_space(bunch: Bunch) -> Singles:
    """A view of the charge in each cell, by position and energy."""
    return bunch.density.reshape(-1, bunch.pitch)[BORDER:-BORDER, BORDER : BORDER + bunch.cells]


def check(bunch: Bunch) -> None:
    """Raise if the grid no longer holds the bunch."""
    if bunch.counters[state.FAULT] == state.OUTGROWN:
        raise SimulationError(
            f"The bunch outgrew the widest grid, {bunch.cells * bunch.cell / 2:.1f} natural sizes each way. "
            "Drive it less, or set beam.resolution to 'fine'."
        )
    if bunch.counters[state.FAULT] == state.UNRESOLVED:
        raise SimulationError(
            f"The bunch formed structures as fine as the grid's cells ({bunch.cell:.3f} natural lengths). "
            "Lower the current or the drive, or raise beam.resolution."
        )


def copy(bunch: Bunch) -> Bunch:
    """A bunch that goes its own way from here."""
    return Bunch._make(_copied(value) if isinstance(value, np.ndarray) else value for value in bunch)


def _copied(array: NDArray[Any]) -> NDArray[Any]:
    return aligned(array) if array.dtype == np.float32 else array.copy()


def coast(bunch: Bunch, turns: int, amplitude_v: Floats | None = None, every: int = 1) -> History:
    """Run without feedback, and note the bunch after each `every` turns. The last amplitude holds on."""
    rows = np.zeros((turns // every, len(History._fields)))
    _coast(bunch, np.zeros(1) if amplitude_v is None else amplitude_v, every, rows)
    check(bunch)
    return History(*rows.T)


@kernel
def _coast(bunch: Bunch, amplitude_v: Floats, every: int, rows: Floats) -> None:
    for row in range(len(rows)):
        for index in range(row * every, (row + 1) * every):
            turn(bunch, amplitude_v[min(index, len(amplitude_v) - 1)], 0.0)
        for column in range(rows.shape[1]):
            rows[row, column] = bunch.values[column]
