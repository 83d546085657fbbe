"""One bunch's horizontal betatron oscillation, turn by turn.

The state is z = x + iq at the monitor, in mm, with q = alpha x + beta x'. It turns by -2 pi Q in each turn.
Its word is the position, the bunch current and q. Its input is the kicker's angle in microradians.
"""

import cmath
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.block import Block, Probe, Word
from twin.models.bunches import particles
from twin.models.bunches.particles import MOST_PARTICLES
from twin.models.jit import inlined, kernel
from twin.models.noise import UniformNoise, draw
from twin.models.part import Part, Setup, register
from twin.models.words import KICK, Quantity, WordType

_MOTION = WordType(Quantity("position", "mm"), Quantity("current", "mA"), Quantity("quadrature", "mm"))
_TURNS_PER_OPTICS_UPDATE = 256


@register("beam", "betatron")
class BetatronBeam(Part):
    """A damped oscillator, kicked at injection."""

    analysis = "twin.betatron.analysis:BetatronAnalysis"
    criteria = "twin.betatron.criteria:BetatronCriteria"
    designer = "twin.betatron.designer:BetatronDesigner"
    judge = "twin.betatron.judge:BetatronJudge"

    tune: float = Field(gt=0)
    """At `current_ma`. Only its fractional part matters."""
    damping_rate_per_turn: float = Field(ge=-0.1, le=1)
    """Natural decay of the amplitude; negative for an unstable beam."""
    current_ma: float = Field(ge=0)
    """Of the watched bunch, at the first episode."""
    lifetime_s: float = Field(1e9, gt=0)
    """The current's 1/e time."""
    tune_shift_per_ma: float = 0.0
    """The tune follows the current as it decays."""
    tune_drift_per_s: float = 0.0
    """A steady drift from the episode's start."""
    monitor_beta_m: float = Field(gt=0)
    """Beta function at the monitor."""
    kicker_beta_m: float = Field(gt=0)
    """Beta function at the feedback kicker."""
    kicker_phase_deg: float
    """Betatron phase advance from the monitor to the feedback kicker."""
    second_monitor_phase_deg: float = 90.0
    """Phase advance to the independent monitor by which reports judge the damping."""
    kick_mm: float
    """Amplitude that the injection kick gives at the monitor."""
    kick_turn: int = Field(ge=0)
    """Turns from the trigger to the injection kick."""
    septum_shift_mm: float = 0.0
    """Peak of the half-sine orbit shift from the septum's stray field."""
    septum_start_turn: int = Field(0, ge=0)
    """Turns from the kick to the start of that shift."""
    septum_turns: int = Field(1, ge=1, le=10**7)
    """Its length."""
    excitation_um: float = Field(0.0, ge=0)
    """Rms of the random kick in each turn that keeps the free beam moving."""
    aperture_mm: float = Field(gt=0)
    """The bunch is lost when its position at the monitor passes this."""
    particles: int = Field(1, ge=1, le=MOST_PARTICLES)
    """Above 1 it is rounded up to a multiple of 32, and a kick can decohere. The monitor sees their mean."""
    chromaticity: float = Field(0.0, ge=-1e3, le=1e3)
    """The tune's change with the relative energy. It needs `particles`."""
    detuning_per_um: float = Field(0.0, ge=-1e3, le=1e3)
    """The tune's change with a particle's action (x^2 + q^2) / 2 beta. It needs `particles`."""
    emittance_nm: float = Field(0.0, ge=0, le=1e6)
    """Sets the size of a bunch of `particles`."""

    def unused_keys(self) -> dict[str, str]:
        keys = ("chromaticity", "detuning_per_um", "emittance_nm") if self.particles == 1 else ()
        return {key: "it needs beam.particles above 1" for key in keys if getattr(self, key)}

    def current_at_ma(self, elapsed_s: float) -> float:
        return self.current_ma * math.exp(-elapsed_s / self.lifetime_s)

    def tune_at(self, elapsed_s: float) -> float:
        return self.tune + self.tune_shift_per_ma * (self.current_at_ma(elapsed_s) - self.current_ma)

    def orbit_mm(self, turns: int, first: int = 0) -> NDArray[np.float64]:
        """The closed orbit in so many turns, of which the first is `first` turns after the kick."""
        orbit, offset = np.zeros(turns), self.septum_start_turn - first
        pulse = _septum_pulse(self.septum_shift_mm, self.septum_turns)[max(-offset, 0) :]
        shifted = orbit[max(offset, 0) :][: len(pulse)]
        shifted[:] = pulse[: len(shifted)]
        return orbit

    def build(self, setup: Setup) -> list[Block]:
        noise = UniformNoise(setup.generator("beam"))
        kick_turn = setup.scenario.gate.trigger_turn + self.kick_turn
        state = _Bunch(
            motion=np.zeros(3, np.complex128),
            current_ma=np.zeros(1),
            lost_turn=np.full(1, -1),
            noise=noise.draws,
            septum_mm=_septum_pulse(self.septum_shift_mm, self.septum_turns),
            septum_turn=kick_turn + self.septum_start_turn,
            kick_turn=kick_turn,
            kick_mm=self.kick_mm,
            start_current_ma=self.current_at_ma(setup.elapsed_s),
            decay_per_turn=setup.machine.turn_s / self.lifetime_s,
            start_tune=self.tune_at(setup.elapsed_s),
            tune_shift_per_ma=self.tune_shift_per_ma,
            tune_drift_per_turn=self.tune_drift_per_s * setup.machine.turn_s,
            damping_rate_per_turn=self.damping_rate_per_turn,
            kicker_phase_rad=math.radians(self.kicker_phase_deg),
            mm_per_urad=math.sqrt(self.monitor_beta_m * self.kicker_beta_m) * 1e-3,
            excitation_mm=self.excitation_um * 1e-3,
            aperture_mm=self.aperture_mm,
        )

        def outcome() -> dict[str, float | None]:
            lost_turn = int(state.lost_turn[0])
            return {
                "current_ma": state.start_current_ma,
                "beam_lost_turn": lost_turn if lost_turn >= 0 else None,
            }

        probes = (Probe("position_mm", "mm"), Probe("quadrature_mm", "mm", first=2))
        block = Block(
            "beam", (), _go_round, state, 3, probes, noise.prepare, outcome, takes=KICK, gives=_MOTION
        )
        if self.particles > 1:
            block.step, block.state = _go_round_spread, self._with_particles(state, setup)
        return [block]

    def _with_particles(self, bunch: "_Bunch", setup: Setup) -> "_SpreadBunch":
        machine = setup.machine
        synchrotron_tune = machine.synchrotron_frequency_khz * 1e3 * machine.turn_s
        spread = particles.spread_of(
            self, self.particles, self.monitor_beta_m, machine.energy_spread, synchrotron_tune
        )
        return _SpreadBunch(
            bunch,
            bunch.motion,
            bunch.lost_turn,
            particles.new_cloud(spread, 1),
            particles.spread_table(spread, self.damping_rate_per_turn),
            particles.cloud_seeds(setup.generator("particles")),
            np.zeros(1, np.complex128),
            synchrotron_tune,
        )


class _Bunch(NamedTuple):
    motion: NDArray[np.complex128]
    """z, its factor for one turn, and its change for one microradian at the kicker."""
    current_ma: NDArray[np.float64]
    lost_turn: NDArray[np.int64]
    noise: NDArray[np.float32]
    septum_mm: NDArray[np.float64]
    septum_turn: int
    kick_turn: int
    kick_mm: float
    start_current_ma: float
    decay_per_turn: float
    start_tune: float
    tune_shift_per_ma: float
    tune_drift_per_turn: float
    damping_rate_per_turn: float
    kicker_phase_rad: float
    mm_per_urad: float
    excitation_mm: float
    aperture_mm: float


_Z, _PER_TURN, _PER_URAD = range(3)


class _SpreadBunch(NamedTuple):
    bunch: _Bunch
    motion: NDArray[np.complex128]
    lost_turn: NDArray[np.int64]
    """These two repeat the bunch's, where faults and environments look for them."""
    cloud: NDArray[np.float32]
    spread: NDArray[np.float32]
    seeds: NDArray[np.int32]
    centre: NDArray[np.complex128]
    """Of the particles when they last went round. They get whatever has been added to z since."""
    synchrotron_tune: float


@lru_cache(maxsize=4)
def _septum_pulse(shift_mm: float, turns: int) -> NDArray[np.float64]:
    pulse = shift_mm * np.sin(np.pi * np.arange(turns) / turns)
    pulse.flags.writeable = False
    return pulse


@inlined
def _go_round(bunch: _Bunch, turn: int, x: Word, y: Word) -> None:
    if bunch.lost_turn[0] >= 0:
        y[0] = y[1] = y[2] = 0.0
        return
    if turn % _TURNS_PER_OPTICS_UPDATE == 0:
        _update_optics(bunch, turn)
    z = bunch.motion[_Z] * bunch.motion[_PER_TURN] + bunch.motion[_PER_URAD] * x[0]
    z += complex(
        bunch.kick_mm if turn == bunch.kick_turn else 0.0, bunch.excitation_mm * draw(bunch.noise, turn)
    )
    bunch.motion[_Z] = z
    in_septum = turn - bunch.septum_turn
    y[0] = z.real + (bunch.septum_mm[in_septum] if 0 <= in_septum < len(bunch.septum_mm) else 0.0)
    y[1], y[2] = bunch.current_ma[0], z.imag
    if not abs(y[0]) <= bunch.aperture_mm:
        bunch.lost_turn[0] = turn


@inlined
def _go_round_spread(state: _SpreadBunch, turn: int, x: Word, y: Word) -> None:
    motion = state.motion
    if turn % _TURNS_PER_OPTICS_UPDATE == 0:
        _update_optics(state.bunch, turn)
    particles.set_synchrotron_phase(state.spread, state.synchrotron_tune, turn)
    push = motion[_Z] - state.centre[0]
    state.centre[0] = particles.go_round(state.cloud, 0, state.spread, state.seeds, push, motion[_PER_TURN])
    # The rigid bunch's turn then brings z to the particles' new centre, and adds the kicks.
    motion[_Z] = state.centre[0] / motion[_PER_TURN]
    _go_round(state.bunch, turn, x, y)
    state.lost_turn[0] = state.bunch.lost_turn[0]


@kernel
def _update_optics(bunch: _Bunch, turn: int) -> None:
    bunch.current_ma[0] = bunch.start_current_ma * math.exp(-turn * bunch.decay_per_turn)
    shift = bunch.tune_shift_per_ma * (bunch.current_ma[0] - bunch.start_current_ma)
    angle_rad = 2 * math.pi * (bunch.start_tune + shift + bunch.tune_drift_per_turn * turn)
    bunch.motion[_PER_TURN] = cmath.rect(math.exp(-bunch.damping_rate_per_turn), -angle_rad)
    bunch.motion[_PER_URAD] = cmath.rect(
        bunch.mm_per_urad, math.pi / 2 - (angle_rad - bunch.kicker_phase_rad)
    )
