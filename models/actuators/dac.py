"""The AD5541A DAC with its amplifier and stripline kicker (thesis 5.2).

The timed side's word is the signed 16-bit code. The analogue side's is the kick in microradians.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.actuators.codes import nearest_code
from twin.models.block import Block, Word
from twin.models.clock import FS_PER_NS, Clock, to_fs
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.part import Actuator, Setup, register
from twin.models.settings import GrayDepth
from twin.models.timing import crossing, delay, fifo, slots
from twin.models.words import ACTION, KICK, vector

BITS = 16
FULL_SCALE = 1 << (BITS - 1)
FRAME_CYCLES = 17
ENCODER_PLACES = 2
_CODE = vector("DAC word", "code")


@register("actuator", "dac")
class Dac(Actuator):
    """One word a turn, on a clock of 17 edges a turn that is locked to the RF."""

    attachment = "twin.cosim.attachments.dac:attach"

    frame_phase: int = Field(0, ge=0, lt=FRAME_CYCLES)
    """The DAC clock in each turn on which a frame starts, and the one before it latches."""
    fifo_depth: GrayDepth = 4
    """Words in the crossing to the DAC's clock, which stalls the controller when full."""
    most_clock_mhz: float = Field(50.0, gt=0)
    """The converter's limit."""
    settling_ns: float = Field(1000.0, ge=0)
    """A full-scale step settles to half a bit in this time, as a single pole."""
    cable_delay_ns: float = Field(0.0, ge=0, le=1e6)
    """Amplifier and cable, plus the bunch's flight from the kicker to the monitor."""
    amplifier_gain: float = 1.0
    """At 1, the DAC's full scale drives the amplifier to its limit, where it clips."""
    amplifier_cutoff_khz: float = Field(0.0, ge=0)
    """The amplifier's lower band edge."""
    kick_kv: float = Field(ge=0)
    """The kicker's transverse voltage at the amplifier's limit."""

    def clock(self, setup: Setup) -> Clock:
        frequency_mhz = FRAME_CYCLES / setup.machine.turn_s / 1e6
        if frequency_mhz > self.most_clock_mhz:
            raise InputError(
                f"actuator.most_clock_mhz = {self.most_clock_mhz:g}: one word in each turn of this ring needs "
                f"{frequency_mhz:.1f} MHz. Raise it to describe a faster converter."
            )
        return setup.machine.locked_clock("dac", FRAME_CYCLES)

    def build(self, setup: Setup) -> list[Block]:
        fabric = setup.fabric_clock
        stages = [
            fifo("actuator.encoder", fabric, ENCODER_PLACES),
            crossing(
                "actuator.fifo",
                fabric,
                self.fifo_depth,
                setup.fabric.synchronisers,
                depth_key="actuator.fifo_depth",
            ),
            delay("actuator", self.clock(setup), FRAME_CYCLES, pauses=slots(FRAME_CYCLES, self.frame_phase)),
        ]
        state = _Encoder(np.zeros(1, np.int64))
        return [
            Block(
                "actuator",
                stages,
                _encode,
                state,
                outcome=lambda: {"actuator_saturations": int(state.clipped[0])},
                output_delay_fs=to_fs(self.cable_delay_ns),
                takes=ACTION,
                gives=_CODE,
            )
        ]

    def analogue(self, setup: Setup) -> list[Block]:
        turn_s = setup.machine.turn_s
        arrival_fs = self.clock(setup).time_fs(self.frame_phase) + to_fs(self.cable_delay_ns)
        age_fs = setup.turn_clock.time_fs(setup.turn_clock.edge_after(arrival_fs)) - arrival_fs
        state = _Kicker(
            levels=np.zeros(2),
            unsettled_at_passage=self._unsettled(age_fs / FS_PER_NS),
            unsettled_after_turn=self._unsettled(turn_s * 1e9),
            droop_per_turn=-math.expm1(-2 * math.pi * self.amplifier_cutoff_khz * 1e3 * turn_s),
            gain=self.amplifier_gain,
            full_kick_urad=self.kick_kv / setup.machine.energy_gev,
        )
        return [Block("kicker", step=_kick, state=state, takes=_CODE, gives=KICK)]

    def _unsettled(self, age_ns: float) -> float:
        return float(2.0 ** (-(BITS + 1) * age_ns / self.settling_ns)) if self.settling_ns else 0.0


class _Encoder(NamedTuple):
    clipped: NDArray[np.int64]


class _Kicker(NamedTuple):
    levels: NDArray[np.float64]
    """The DAC's output at its last latch, and the baseline that the amplifier's coupling removes."""
    unsettled_at_passage: float
    unsettled_after_turn: float
    droop_per_turn: float
    gain: float
    full_kick_urad: float


_OUTPUT, _BASELINE = range(2)


@inlined
def _encode(encoder: _Encoder, turn: int, x: Word, y: Word) -> None:
    y[0], clipped = nearest_code(x[0], BITS)
    encoder.clipped[0] += clipped


@inlined
def _kick(kicker: _Kicker, turn: int, x: Word, y: Word) -> None:
    target = x[0] / FULL_SCALE
    step = kicker.levels[_OUTPUT] - target
    coupled = target + step * kicker.unsettled_at_passage - kicker.levels[_BASELINE]
    # The offset keeps a level that decays for ever out of the slow subnormal numbers.
    kicker.levels[_OUTPUT] = target + step * kicker.unsettled_after_turn + 1e-30
    kicker.levels[_BASELINE] += coupled * kicker.droop_per_turn
    y[0] = min(max(coupled * kicker.gain, -1.0), 1.0) * kicker.full_kick_urad
