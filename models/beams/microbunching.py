"""One bunch's longitudinal phase space under its own coherent radiation.

Its input is the modulated station's offset in volts and radians. Its word is the broadband power, the power in
the detector's band, and the bunch's position, length and energy spread. A detector may ask for more.
"""

import math
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.actuators.llrf import RF_OFFSETS, Llrf
from twin.models.block import Block, Outcome, Probe, Word
from twin.models.errors import InputError
from twin.models.hardware.filling import nearest_bunch
from twin.models.jit import inlined
from twin.models.machine import Machine
from twin.models.part import Part, Setup, register
from twin.models.settings import FileName
from twin.models.vlasov import step
from twin.models.vlasov.bunch import Physics, Station, check
from twin.models.vlasov.grid import Resolution
from twin.models.vlasov.impedance import FreeSpace, Impedance, ParallelPlates
from twin.models.vlasov.impedance_file import read_table
from twin.models.vlasov.ring import LongitudinalRing
from twin.models.vlasov.state import HEALTHY, MOST_FURTHER_BANDS, Bunch
from twin.models.vlasov.warm_up import WarmBunch, run_on, warm_up
from twin.models.words import Quantity, WordType

_SETTLING_DAMPING_TIMES = 4
_LONGEST_SETTLING_MS = 10_000
# Longer than a cycle of low-bursting, so that episodes start anywhere in it.
_SCATTER_DAMPING_TIMES = 0.5
_FREQUENCY_TOLERANCE = 0.03

BUNCH = WordType(
    Quantity("power", "W"),
    Quantity("band power", "W"),
    Quantity("position", "ps"),
    Quantity("length", "ps"),
    Quantity("energy spread"),
)
BUNCH_IN_DETAIL = WordType(
    *BUNCH.fields,
    Quantity("further band power", "W", (MOST_FURTHER_BANDS,)),
    Quantity("RF amplitude", "V"),
    Quantity("solver steps"),
)
FURTHER_POWER, RF_AMPLITUDE, SOLVER_STEPS = (
    BUNCH_IN_DETAIL.first(each.name) for each in BUNCH_IN_DETAIL.fields[-3:]
)
PROJECTION = BUNCH_IN_DETAIL.width

Aim = Literal["low_bursting", "bursting"]


class BunchDetector(Part):
    """What the beam and the fair test need to know of a detector of this beam."""

    watched_series: ClassVar[str] = "detector_mv"
    """Its probe of one value a turn, by which the fair test judges what it sees."""

    @property
    def bands_hz(self) -> list[tuple[float, float]]:
        return [(0.0, math.inf)]

    @property
    def projection(self) -> Literal["energy", "profile"] | None:
        """The charge in each cell along this axis then follows `BUNCH_IN_DETAIL` in the beam's word."""
        return None

    def takes(self, setup: Setup) -> WordType:
        return BUNCH

    def watched_noise(self, setup: Setup) -> float:
        """Rms of the white noise in `watched_series`."""
        return 0.0


@register("beam", "microbunching")
class MicrobunchingBeam(Part):
    """The Vlasov-Fokker-Planck equation, solved in step with the loop."""

    analysis = "twin.bursting.analysis:BurstingAnalysis"
    designer = "twin.bursting.designer:BurstingDesigner"
    judge = "twin.bursting.judge:BurstingJudge"
    criteria = "twin.bursting.criteria:BurstingCriteria"
    supersedes: ClassVar[dict[str, tuple[str, ...]]] = {"resolution": ("training_resolution",)}

    current_ma: float = Field(ge=0, le=1000)
    """Of the watched bunch, at the first episode."""
    aim: Aim | None = None
    """The band on which feedback is judged. By default the low-bursting, unless the free beam has only the fast."""
    lifetime_s: float = Field(1e9, gt=0)
    """The current's 1/e time."""
    radiation: Literal["parallel_plates", "free_space", "none"] = "parallel_plates"
    """The impedance of coherent synchrotron radiation. The plates are `machine.chamber_gap_mm` apart."""
    impedance_file: FileName | None = None
    """A further impedance per turn: rows of frequency in Hz, real and imaginary part in ohms."""
    impedance_scale: float = Field(1.0, ge=0, le=1000)
    """A factor on the radiation's impedance. The table is taken as it is."""
    scale_fitted_at_radius_m: float | None = Field(None, gt=0)
    """The bending radius of the ring that `impedance_scale` was fitted to. Another ring does not inherit the fit."""
    resolution: Resolution = "standard"
    """`realtime` keeps thresholds and sizes. Judging a controller takes `standard`, and `fine` checks that."""
    training_resolution: Resolution | None = None
    """That of a training's episodes, by default `resolution`. The policy is judged at `standard` and `fine` anyway."""
    rf: Literal["linear", "sinusoidal"] = "linear"
    """The shape of the RF voltage across the bunch."""
    settling_ms: float | None = Field(None, ge=0, le=_LONGEST_SETTLING_MS)
    """The free beam runs for this long from its equilibrium before an episode. By default four damping times."""
    start_spread: float | None = Field(None, ge=0.4, le=4)
    """The energy spread of that equilibrium, in natural ones. By default it suits the current."""
    top_up_from_ma: float | None = Field(None, gt=0)
    """Virtual top-up: the fullest bunch of `digitiser.filling_pattern` starts with this current, and each
    episode watches the bunch that is then nearest to `current_ma`."""

    def steer(self, setup: Setup) -> None:
        if self.top_up_from_ma is not None:
            bunch = nearest_bunch(setup, self._train_ma(setup, self.top_up_from_ma), self.current_ma)
            select = setup.scenario.select.model_copy(update={"bunch": bunch})
            setup.scenario = setup.scenario.model_copy(update={"select": select})

    def episode_current_ma(self, setup: Setup) -> float:
        if self.top_up_from_ma is None:
            return self.current_ma * math.exp(-setup.elapsed_s / self.lifetime_s)
        return float(self._train_ma(setup, self.top_up_from_ma)[setup.scenario.select.bunch])

    def physics(self, setup: Setup) -> Physics:
        ring, llrf = ring_of(setup.machine), setup.table("actuator", Llrf)
        if self.scale_fitted_at_radius_m not in (None, ring.bending_radius_m) and self.impedance_scale != 1:
            raise InputError(
                f"beam.impedance_scale = {self.impedance_scale:g} is fitted to a ring with a bending radius of "
                f"{self.scale_fitted_at_radius_m:g} m, and yours has {ring.bending_radius_m:g} m. Set it to 1. "
                f"For a fit of your own, also set beam.scale_fitted_at_radius_m = {ring.bending_radius_m}."
            )
        radiation: dict[str, Impedance] = {
            "parallel_plates": ParallelPlates(ring.bending_radius_m, ring.gap_m),
            "free_space": FreeSpace(ring.bending_radius_m),
        }
        detector = setup.scenario.detector
        band_hz, *further_bands_hz = getattr(
            detector, "bands_hz", [getattr(detector, "band_hz", (0.0, math.inf))]
        )
        return Physics(
            ring,
            self.current_ma * 1e-3,
            radiation.get(self.radiation),
            read_table(Path(self.impedance_file)) if self.impedance_file else None,
            self.impedance_scale,
            band_hz,
            Station(llrf.station_v(setup), math.radians(llrf.station_phase_deg)),
            self.rf == "linear",
            tuple(further_bands_hz),
        )

    def warmed_up(self, setup: Setup) -> WarmBunch:
        """The beam at `current_ma`."""
        return warm_up(self.physics(setup), self.resolution, self.settling_s(setup), self.start_spread)

    def build(self, setup: Setup) -> list[Block]:
        ring, current_ma = ring_of(setup.machine), self.episode_current_ma(setup)
        # After a change of current the spread needs about a damping time to follow.
        following = 1 if current_ma != self.current_ma else 0
        damping_times = _SCATTER_DAMPING_TIMES * setup.generator("beam").random() + following
        wait_s = min(damping_times * ring.damping_time_s, self.settling_s(setup))
        bunch = run_on(self.warmed_up(setup), current_ma * 1e-3, round(wait_s * ring.revolution_hz)).copy()
        step_s = bunch.state.angle / (2 * math.pi * ring.synchrotron_hz)
        bunch.state.survival = math.exp(-step_s / self.lifetime_s)
        detector = setup.scenario.detector
        word = detector.takes(setup) if isinstance(detector, BunchDetector) else BUNCH
        bunch.state.follows_energies = isinstance(detector, BunchDetector) and detector.projection == "energy"
        beam = _Beam(bunch, np.full(1, -1), ring.bunch_length_s * 1e12, ring.energy_spread)

        def outcome() -> Outcome:
            # A policy that shakes the bunch off the grid ends its episode. Elsewhere that is an error.
            if setup.policy is None:
                check(bunch)
            lost_turn = int(beam.lost_turn[0])
            return {
                "current_ma": current_ma,
                "final_current_ma": float(bunch.state.current_a) * 1e3,
                "bunch": setup.scenario.select.bunch,
                "beam_lost_turn": lost_turn if lost_turn >= 0 else None,
                "resolution": self.resolution,
                "grid_cells": len(bunch.axis),
                "phase_space": bunch.phase_space[:, :: ring.compaction_sign] / float(bunch.state.cell) ** 2,
                "phase_space_axis": bunch.axis,
            }

        go_round = _go_round if word == BUNCH else _go_round_in_detail
        return [
            Block("beam", (), go_round, beam, probes=_PROBES, outcome=outcome, takes=RF_OFFSETS, gives=word)
        ]

    def settling_s(self, setup: Setup) -> float:
        damping_ms = setup.machine.longitudinal_damping_ms
        settling_ms = _SETTLING_DAMPING_TIMES * damping_ms if self.settling_ms is None else self.settling_ms
        if settling_ms > _LONGEST_SETTLING_MS:
            raise InputError(
                f"machine.longitudinal_damping_ms = {damping_ms:g}: the beam would need over {_LONGEST_SETTLING_MS} ms "
                "to settle. Check the unit, or give a shorter beam.settling_ms."
            )
        return settling_ms * 1e-3

    def _train_ma(self, setup: Setup, fullest_ma: float) -> NDArray[np.float64]:
        pattern, buckets = np.array(setup.scenario.digitiser.filling_pattern), setup.machine.harmonic_number
        if np.count_nonzero(pattern) < 2 or len(pattern) > buckets:
            raise InputError(
                f"beam.top_up_from_ma = {fullest_ma:g}: there is no train to choose from. Give "
                f"digitiser.filling_pattern at least two bunches and at most {buckets} values."
            )
        left = max(math.exp(-setup.elapsed_s / self.lifetime_s), 1e-9)
        train_ma: NDArray[np.float64] = np.pad(pattern, (0, buckets - len(pattern))) * (
            fullest_ma * left / pattern.max()
        )
        return train_ma


def ring_of(machine: Machine) -> LongitudinalRing:
    ring = LongitudinalRing(
        energy_ev=machine.energy_gev * 1e9,
        energy_spread=machine.energy_spread,
        rf_voltage_v=machine.rf_voltage_kv * 1e3,
        rf_frequency_hz=machine.rf_frequency_mhz * 1e6,
        revolution_hz=1 / machine.turn_s,
        synchrotron_hz=machine.synchrotron_frequency_khz * 1e3,
        damping_time_s=machine.longitudinal_damping_ms * 1e-3,
        bending_radius_m=machine.bending_radius_m,
        gap_m=machine.chamber_gap_mm * 1e-3,
        compaction_sign=-1 if (machine.momentum_compaction or 0) < 0 else 1,
    )
    if ring.rf_voltage_v <= ring.loss_per_turn_v:
        raise InputError(
            f"machine.rf_voltage_kv = {machine.rf_voltage_kv:g}: the beam radiates "
            f"{ring.loss_per_turn_v / 1e3:.3g} keV in each turn. Raise the voltage above that."
        )
    if ring.synchrotron_hz * ring.damping_time_s < 1:
        raise InputError(
            f"machine.longitudinal_damping_ms = {machine.longitudinal_damping_ms:g}: that is less than one period of "
            f"machine.synchrotron_frequency_khz = {machine.synchrotron_frequency_khz:g}. Check both units."
        )
    if (given := machine.momentum_compaction) is not None:
        # Here only the sign is used, so the size must say the same as the synchrotron frequency.
        factor = math.sqrt(given / ring.momentum_compaction)
        if abs(factor - 1) > _FREQUENCY_TOLERANCE:
            raise InputError(
                f"machine.momentum_compaction = {given:g} means a synchrotron frequency of "
                f"{factor * machine.synchrotron_frequency_khz:.3g} kHz, but machine.synchrotron_frequency_khz = "
                f"{machine.synchrotron_frequency_khz:g}. Change that, or set the compaction to "
                f"{ring.momentum_compaction:.3g}."
            )
    return ring


class _Beam(NamedTuple):
    bunch: Bunch
    lost_turn: NDArray[np.int64]
    natural_length_ps: float
    natural_spread: float


_PROBES = (
    Probe("csr_power_w", "W"),
    Probe("position_ps", "ps", first=2),
    Probe("bunch_length_ps", "ps", first=3),
    Probe("energy_spread", "relative", first=4),
)


@inlined
def _go_round(beam: _Beam, turn: int, x: Word, y: Word) -> None:
    state = beam.bunch.states[0]
    if state.fault != HEALTHY:
        if beam.lost_turn[0] < 0:
            beam.lost_turn[0] = turn
        y[0] = y[1] = y[2] = y[3] = y[4] = 0.0
        return
    y[0], y[1] = state.power_w, state.band_power_w
    y[2] = state.position * beam.natural_length_ps
    y[3] = state.length * beam.natural_length_ps
    y[4] = state.spread * beam.natural_spread
    step.turn(beam.bunch, x[0], x[1])


@inlined
def _go_round_in_detail(beam: _Beam, turn: int, x: Word, y: Word) -> None:
    state = beam.bunch.states[0]
    present = state.fault == HEALTHY
    for band in range(MOST_FURTHER_BANDS):
        y[FURTHER_POWER + band] = state.further_power_w[band] if present else 0.0
    y[RF_AMPLITUDE], y[SOLVER_STEPS] = x[0], state.steps if present else -1
    for cell in range(len(y) - PROJECTION):
        inside = present and state.margin <= cell < state.cells - state.margin
        charge = state.energies[cell] if state.follows_energies else state.profile[cell]
        y[PROJECTION + cell] = charge if inside else 0.0
    _go_round(beam, turn, x, y)
