"""The `bunches` beam: from the scenario's keys to the motion of each plane, and to the beam's block."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from twin.bunches.beam_tables import (
    CouplingTable,
    LongitudinalPlane,
    Plane,
    PlaneName,
    Resonator,
    TransversePlane,
    Wall,
    WatchedModes,
)
from twin.bunches.buckets import Weights, chosen_of, weights_of
from twin.bunches.tabulated import tabulated_wake
from twin.models.block import Block, Outcome, Probe
from twin.models.bunches import tracking, wakes
from twin.models.bunches.frames import Frame, frame_of
from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.motion import Motion, even_spacing
from twin.models.bunches.particles import MOST_PARTICLES, spread_of, whole_pairs
from twin.models.bunches.wakes import LIGHT_M_PER_S, Wake
from twin.models.errors import InputError
from twin.models.machine import Machine
from twin.models.part import Part, Setup, register
from twin.models.words import Quantity, WordType
from twin.scenario import RingScenario

MOST_BUCKETS = 2**16
_SNAPSHOTS = 160
_MOST_SNAPSHOT_BYTES = 2**31
_LEAST_DISTANCE_FROM_RESONANCE = 1e-4


def _in_order(planes: object) -> object:
    """Takes "x" for ["x"], and any order or case."""
    names = [planes] if isinstance(planes, str) else planes
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return sorted({name.lower() for name in names})
    return planes


def _wall_or_none(wall: object) -> object:
    """Chooses between the two, so that a message speaks of only one."""
    if isinstance(wall, dict | Wall):
        return Wall.model_validate(wall)
    if str(wall).lower() != "none":
        raise ValueError('give a table with radius_mm and resistivity_ohm_m, or "none"')
    return "none"


@register("beam", "bunches")
class Bunches(Part):
    """Every bunch of the ring, coupled by wakes."""

    wiring = "twin.bunches.wiring:wire"
    analysis = "twin.bunches.analysis:BunchesAnalysis"
    criteria = "twin.bunches.criteria:BunchesCriteria"
    designer = "twin.bunches.designer:RingDesigner"
    judge = "twin.bunches.judge:BunchesJudge"

    planes: Annotated[tuple[PlaneName, ...], BeforeValidator(_in_order)] = Field(("x",), min_length=1)
    """Those that are tracked, of x, y and z."""
    total_current_ma: float = Field(ge=1e-6, le=1e5)
    """Of all bunches together."""
    fill: Weights | None = None
    """Relative charges from bucket 0 on; the rest are empty. Or ranges, such as "0:33 46:79@0.5" or "0:184:8".
    By default all buckets are equally full."""
    x: TransversePlane | None = None
    y: TransversePlane | None = None
    z: LongitudinalPlane = LongitudinalPlane()
    wall: Annotated[Wall | Literal["none"], BeforeValidator(_wall_or_none)] = "none"
    """The resistive wall, or "none"."""
    resonators: tuple[Resonator, ...] = Field((), max_length=256)
    """Modes of cavities, each with `plane`, `frequency_mhz`, `q`, and `shunt_ohm_per_m` or in z `shunt_ohm`."""
    tables: tuple[CouplingTable, ...] = Field((), max_length=16)
    """Wakes or impedances, each with `plane` and `file`."""
    particles: int = Field(1, ge=1, le=MOST_PARTICLES)
    """In each bunch. Above 1 it is rounded up to a multiple of 32, and a kick in x or y can decohere."""
    record_bunches: bool = False
    """Record every bucket's position in every turn, in the series `x_mm`, `y_mm` and `z_mm`."""
    snapshot_every_turns: int | None = Field(None, ge=1)
    """Keep x and p of all bunches this often. By default that is done in about 300 turns of a run."""
    watch: WatchedModes | None = None

    @model_validator(mode="after")
    def _has_its_planes(self) -> Self:
        for name in self.planes:
            if getattr(self, name) is None:
                raise ValueError(
                    f"beam.planes has '{name}', so give beam.{name} a tune, beta_m and damping_rate_per_turn"
                )
        named = [(f"resonators[{n}]", each.plane) for n, each in enumerate(self.resonators)]
        named += [(f"tables[{n}]", each.plane) for n, each in enumerate(self.tables)]
        for key, plane in [*named, *([("watch", self.watch.plane)] if self.watch else [])]:
            if plane not in self.planes:
                raise ValueError(
                    f"beam.{key} is in the plane '{plane}', which is off: beam.planes = {list(self.planes)}. "
                    f"Add '{plane}' there, or remove it"
                )
        return self

    def switched_off(self) -> dict[str, str]:
        off = [name for name in "xyz" if name not in self.planes]
        switches = {f"{table}.{name}.": "beam.planes" for table in ("beam", "controller") for name in off}
        if self.particles > 1 and "z" in off:
            del switches["beam.z."]
            # The particles' energies swing at the tune of z even while that plane is off.
            switches |= {
                f"beam.z.{key}": "beam.planes" for key in LongitudinalPlane.model_fields if key != "tune"
            }
        spreads = ("chromaticity", "detuning_per_um", "emittance_nm") if self.particles == 1 else ()
        return switches | {f"beam.{name}.{key}": "beam.particles" for name in "xy" for key in spreads}

    def unused_keys(self) -> dict[str, str]:
        idle = [name for name in self.planes if not self.plane(name).kick_mm]
        return {f"beam.{name}.kick_bunches": f"beam.{name}.kick_mm is 0" for name in idle}

    def unused_keys_in(self, scenario: RingScenario) -> dict[str, str]:
        if (kind := scenario.controller.kind) not in ("bunch-fir", "none", "rtl"):
            return {}
        reason = f"controller.kind = '{kind}' does not run on the AI Engine"
        return {f"aie.{key}": reason for key in type(scenario.aie).model_fields}

    def plane(self, name: str) -> Plane:
        found: Plane = getattr(self, name)
        return found

    def tracked_plane(self, name: str | None, key: str) -> str:
        """The plane that was named under `key`, or else the first."""
        if name and name not in self.planes:
            raise InputError(
                f"{key} = '{name}' is off: beam.planes = {list(self.planes)}. Choose one of those, or add it there."
            )
        return name or self.planes[0]

    def currents_ma(self, buckets: int) -> Reals:
        """Of each bucket."""
        if buckets > MOST_BUCKETS:
            raise InputError(
                f"machine.harmonic_number = {buckets}: a whole ring may have {MOST_BUCKETS:,} buckets. Describe "
                "it by the bunch spacing, with a lower RF frequency."
            )
        charges = np.ones(buckets) if self.fill is None else weights_of(self.fill, buckets, "beam.fill")
        if charges.min() < 0 or not charges.any():
            raise InputError("beam.fill needs charges of zero or more, and at least one bunch. Correct it.")
        shares: Reals = charges / charges.max()
        return shares * (self.total_current_ma / float(shares.sum()))

    def synchrotron_tune(self, machine: Machine) -> float:
        return self.z.tune or machine.synchrotron_frequency_khz * 1e3 * machine.turn_s

    def motion(self, name: str, machine: Machine) -> Motion:
        """One plane in numbers."""
        plane = self.plane(name)
        tune = plane.tune if isinstance(plane, TransversePlane) else self.synchrotron_tune(machine)
        if abs(2 * tune - round(2 * tune)) < 2 * _LEAST_DISTANCE_FROM_RESONANCE:
            raise InputError(
                f"beam.{name}.tune = {tune:g} lies on an integer or half-integer resonance, where no beam is "
                "stored. Give the tune with its fraction."
            )
        if isinstance(plane, TransversePlane):
            return self._transverse(name, plane, machine)
        return self._longitudinal(tune, machine)

    def _transverse(self, name: str, plane: TransversePlane, machine: Machine) -> Motion:
        spread = None
        if self.particles > 1:
            spread = spread_of(
                plane, self.particles, plane.beta_m, machine.energy_spread, self.synchrotron_tune(machine)
            )
        return Motion(
            name,
            plane.tune,
            plane.damping_rate_per_turn,
            self._wake(name, plane.tune, machine),
            math.sqrt(plane.beta_m * (plane.kicker_beta_m or plane.beta_m)) * 1e-3 / machine.energy_gev,
            math.radians(plane.kicker_phase_deg),
            plane.excitation_um * 1e-3,
            plane.aperture_mm,
            spread,
        )

    def _longitudinal(self, tune: float, machine: Machine) -> Motion:
        damping = self.z.damping_rate_per_turn
        return Motion(
            "z",
            tune,
            machine.turn_s * 1e3 / machine.longitudinal_damping_ms if damping is None else damping,
            self._wake("z", tune, machine),
            self._beta("z", machine) * LIGHT_M_PER_S * 1e-3 / machine.energy_gev,
            excitation_mm=self.z.excitation_um * 1e-3,
            aperture_mm=self.z.aperture_mm or LIGHT_M_PER_S / machine.rf_frequency_mhz * 1e-3 / 4,
        )

    def _beta(self, name: str, machine: Machine) -> float:
        """The amplitude that a kick gives: in metres for an angle, and in z in seconds for a relative energy."""
        if isinstance(plane := self.plane(name), TransversePlane):
            return plane.beta_m
        if not machine.momentum_compaction:
            raise InputError(
                "beam.planes has 'z', which needs machine.momentum_compaction. Give it, of either sign."
            )
        return machine.momentum_compaction * machine.turn_s / (2 * math.pi * self.synchrotron_tune(machine))

    def wake_scale(self, name: str, machine: Machine) -> float:
        """Turns a wake in SI units into the kick in mm, for each mA and mm of its source."""
        return self._beta(name, machine) * machine.turn_s * 1e-3 / (machine.energy_gev * 1e9)

    def _wake(self, name: str, tune: float, machine: Machine) -> Wake:
        buckets, bucket_s, wake = machine.harmonic_number, 1e-6 / machine.rf_frequency_mhz, Wake()
        if isinstance(self.wall, Wall) and name != "z":
            wake += wakes.resistive_wall(
                self.wall.radius_mm * 1e-3, self.wall.resistivity_ohm_m, buckets, bucket_s
            )
        for each in self.resonators:
            if each.plane == name:
                shunt = each.shunt_ohm or each.shunt_ohm_per_m or 0.0
                wake += wakes.resonator(each.frequency_mhz * 1e6, each.q, shunt, bucket_s, name == "z")
        for table in self.tables:
            if table.plane == name:
                wake += tabulated_wake(table, buckets, bucket_s, tune)
        return wake.scaled(self.wake_scale(name, machine))

    def last_kick_turn(self, name: str) -> int:
        plane = self.plane(name)
        return plane.kick_turn if plane.kick_mm else 0

    def build(self, setup: Setup) -> list[Block]:
        frame = frame_of(setup)
        currents_ma = self.currents_ma(frame.buckets)
        self._check_particles(int(np.count_nonzero(currents_ma)))
        motions = [self.motion(name, setup.machine) for name in self.planes]
        snapshot_turns = self._snapshot_turns(setup.turns, frame)
        pushes = list(self._pushes(motions, currents_ma, setup))
        ring = tracking.new_ring(
            motions, currents_ma, setup.generator("beam"), pushes, snapshot_turns, self._watch(frame)
        )

        def outcome() -> Outcome:
            lost_turn = int(ring.lost_turn[0])
            return {
                "current_ma": self.total_current_ma,
                "beam_lost_turn": None if lost_turn == tracking.NOT_LOST else lost_turn,
                "bunch_lost_turn": ring.bunch_lost_turn,
                "snapshot_turn": np.array(snapshot_turns),
                "snapshot_mm": ring.snapshots[..., : frame.buckets],
            }

        return [
            Block(
                "beam",
                step=tracking.go_round,
                state=ring,
                probes=self._probes(frame),
                outcome=outcome,
                takes=frame.word("kick", "kV"),
                gives=beam_word(frame),
            )
        ]

    def _check_particles(self, bunches: int) -> None:
        if self.particles > 1 and whole_pairs(self.particles) * bunches > MOST_PARTICLES:
            raise InputError(
                f"beam.particles = {self.particles} in {bunches} bunches is more than {MOST_PARTICLES:,} in all. "
                "Lower it: a few hundred in each bunch show decoherence."
            )

    def _pushes(self, motions: list[Motion], currents_ma: Reals, setup: Setup) -> Iterator[tracking.Push]:
        for number, motion in enumerate(motions):
            plane, key = self.plane(motion.name), f"beam.{motion.name}"
            shape = _start_shape(plane, motion, currents_ma, setup.generator(f"{key}.start"))
            yield tracking.Push(0, number, shape * plane.start_um * 1e-3)
            kicked = chosen_of(plane.kick_bunches, len(currents_ma), f"{key}.kick_bunches")
            if plane.kick_mm:
                yield tracking.Push(plane.kick_turn, number, kicked * complex(plane.kick_mm))

    def _snapshot_turns(self, turns: int, frame: Frame) -> list[int]:
        """Close together after each disturbance, so that fast and slow modes both show."""
        if self.snapshot_every_turns:
            if 8 * frame.size * turns // self.snapshot_every_turns > _MOST_SNAPSHOT_BYTES:
                raise InputError(
                    f"beam.snapshot_every_turns = {self.snapshot_every_turns} would keep more than "
                    f"{_MOST_SNAPSHOT_BYTES >> 30} GiB. Raise it, or lower episode.steps."
                )
            return list(range(0, turns, self.snapshot_every_turns))
        chosen = [np.linspace(0, turns - 1, _SNAPSHOTS)]
        for first in {0, *map(self.last_kick_turn, self.planes)}:
            chosen += [first - 1 + np.geomspace(1, turns - first, _SNAPSHOTS)] if first < turns else []
        return sorted({round(turn) for turn in np.concatenate(chosen).tolist()})

    def _watch(self, frame: Frame) -> tracking.Watch | None:
        if not self.watch:
            return None
        modes = np.array([mode % frame.buckets for mode in self.watch.modes])
        return tracking.Watch(self.planes.index(self.watch.plane), modes, self.watch.turns_each)

    def _probes(self, frame: Frame) -> list[Probe]:
        probes = [Probe("rms_mm", "mm", tracking.RMS, 3)]
        if self.watch:
            probes.append(Probe("mode_mm", "mm", tracking.WATCHED_MODE, 2))
        for row, name in enumerate(self.planes if self.record_bunches else ()):
            probes.append(Probe(f"{name}_mm", "mm", tracking.HEADER + row * frame.padded, frame.buckets))
        return probes


def beam_word(frame: Frame) -> WordType:
    header, current = Quantity("header", "mm", (tracking.HEADER,)), Quantity("current", "mA", (frame.padded,))
    return WordType(header, *frame.word("position", "mm").fields, current, dtype=np.float32)


def _start_shape(
    plane: Plane, motion: Motion, currents_ma: Reals, generator: np.random.Generator
) -> Complexes:
    buckets = len(currents_ma)
    if plane.start_mode is not None:
        if plane.start_mode >= buckets:
            raise InputError(
                f"beam.{motion.name}.start_mode = {plane.start_mode}: this ring's modes are 0 to {buckets - 1}."
            )
        return motion.mode_shape(plane.start_mode, buckets)
    # Every mode gets the same amplitude and a random phase.
    spacing = even_spacing(currents_ma) or 1
    phases = np.exp(2j * np.pi * generator.random(buckets // spacing))
    return np.repeat(np.fft.fft(phases, norm="ortho"), spacing) * motion.mode_shape(0, buckets)
