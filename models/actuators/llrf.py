"""The modulation input of a Dimtel LLRF9, and the RF station behind it (thesis 6.1.3).

The LLRF toggles READY, and the transmitter answers with one serial word: a start bit, 11 bits of amplitude,
13 bits of phase and even parity, highest bit first. The analogue side's word is the cavity's offset from its
set point, in volts and radians.
"""

import math
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.actuators.codes import nearest_code
from twin.models.block import Block, Outcome, Probe, Word
from twin.models.clock import Clock, to_fs
from twin.models.jit import inlined
from twin.models.part import Actuator, Controller, Setup, register
from twin.models.settings import GrayDepth
from twin.models.timing import crossing, decimation, delay, fifo, slots
from twin.models.words import FULL_SCALE, Quantity, WordType, vector

AMPLITUDE_BITS = 11
PHASE_BITS = 13
DATA_BITS = AMPLITUDE_BITS + PHASE_BITS
WORD_BITS = DATA_BITS + 2
ENCODER_PLACES = 2

RF_OFFSETS = WordType(Quantity("RF amplitude", "V"), Quantity("RF phase", "rad"))
_FIELD = WordType(*RF_OFFSETS.fields, Quantity("trips"))
_SERIAL_WORD = vector("LLRF word", "bits")
_CODES = WordType(Quantity("amplitude", "code"), Quantity("phase", "code"))


class Modulator(Controller):
    """A controller that gives one action for each word of the LLRF."""

    drives_both: ClassVar[bool] = False
    """Its two actions are the amplitude and the phase."""
    open_loop: ClassVar[bool] = False
    """It never looks at the beam."""
    turns_per_action: int = Field(6, ge=1, le=4096)
    """Should equal `actuator.turns_per_word`."""

    @property
    def samples_per_step(self) -> int:
        return self.turns_per_action


@register("actuator", "llrf")
class Llrf(Actuator):
    """Adds offsets to one RF station's set points. Full scale is half of the swing."""

    attachment = "twin.cosim.attachments.llrf:attach"

    modulates: Literal["amplitude", "phase"] = "amplitude"
    """What a controller with one action moves."""
    amplitude_swing_kv: float = Field(200.0, gt=0)
    """From the lowest code to the highest."""
    phase_swing_deg: float = Field(11.25, gt=0, le=360)
    """From the lowest code to the highest."""
    turns_per_word: int = Field(6, ge=1, le=4096)
    """READY toggles at the start of every so-manyth turn."""
    bit_cycles_per_word: int = Field(46, gt=WORD_BITS, le=10**6)
    """Edges of the serial line's clock, which is locked to the RF, from one READY to the next."""
    keep_every: int = Field(1, ge=1, le=4096)
    """Send only every so-manyth action. A controller that answers in every turn needs `turns_per_word` here."""
    fifo_depth: GrayDepth = 4
    """Words in the crossing to the serial line's clock, which stalls the controller when full."""
    latency_ns: float = Field(0.0, ge=0, le=1e6)
    """From the word's last bit until the klystron's drive follows it."""
    station_voltage_kv: float | None = Field(None, gt=0)
    """The modulated station's set point, by default half of `machine.rf_voltage_kv`. Others make up the rest."""
    station_phase_deg: float = Field(0.0, ge=-180, le=180)
    """Where the bunch passes that station, from the zero crossing."""
    cavity_bandwidth_khz: float = Field(gt=0)
    """The field follows its set point as a single pole at this frequency, half of the resonance's width."""
    trip_kv: float = Field(gt=0)
    """The interlock trips when the reflected wave, the set point minus the field, exceeds this."""
    trip_ms: float = Field(10.0, gt=0, le=1e6)
    """After a trip the station ignores its modulation for this long."""

    @property
    def full_scale_kv(self) -> float:
        return self.amplitude_swing_kv / 2

    def station_v(self, setup: Setup) -> float:
        return (self.station_voltage_kv or setup.machine.rf_voltage_kv / 2) * 1e3

    def filling_per_turn(self, setup: Setup) -> float:
        """The share of the way to its set point that the cavity's field goes in a turn."""
        return -math.expm1(-2 * math.pi * self.cavity_bandwidth_khz * 1e3 * setup.machine.turn_s)

    def bit_clock(self, setup: Setup) -> Clock:
        turn_clock = setup.machine.locked_clock("turn")
        return turn_clock.scaled("llrf.bit", self.bit_cycles_per_word, self.turns_per_word)

    def build(self, setup: Setup) -> list[Block]:
        controller = setup.scenario.controller
        both = isinstance(controller, Modulator) and controller.drives_both
        driven = ["amplitude", "phase"] if both else [self.modulates]
        transmitter = Transmitter(
            amplitude_index=driven.index("amplitude") if "amplitude" in driven else -1,
            phase_index=driven.index("phase") if "phase" in driven else -1,
            keep_every=self.keep_every,
            actions=np.zeros(1, np.int64),
            clipped=np.zeros(1, np.int64),
        )
        receiver = Receiver(
            codes=np.zeros(2, np.int64),
            errors=np.zeros(1, np.int64),
            words=np.zeros(1, np.int64),
            next_flip=np.zeros(1, np.int64),
            flips=np.zeros((0, 2), np.int64),
        )
        fabric, synchronisers = setup.fabric_clock, setup.fabric.synchronisers
        # READY passes the synchronisers, and the receiver checks a word one edge after its last bit.
        answering = slots(self.bit_cycles_per_word, synchronisers + 1)
        stages = [
            crossing(
                "actuator.fifo", fabric, self.fifo_depth, synchronisers, depth_key="actuator.fifo_depth"
            ),
            delay("actuator", self.bit_clock(setup), WORD_BITS + 1, pauses=answering),
        ]
        return [
            Block(
                "transmitter",
                [fifo("actuator.encoder", fabric, ENCODER_PLACES, emits=decimation(self.keep_every))],
                transmit,
                transmitter,
                outcome=lambda: {"actuator_saturations": int(transmitter.clipped[0])},
                takes=vector("action", FULL_SCALE, len(driven)),
                gives=_SERIAL_WORD,
            ),
            Block(
                "actuator",
                stages,
                receive,
                receiver,
                outcome=lambda: {"parity_errors": int(receiver.errors[0])},
                output_delay_fs=to_fs(self.latency_ns),
                takes=_SERIAL_WORD,
                gives=_CODES,
            ),
        ]

    def analogue(self, setup: Setup) -> list[Block]:
        turn_s = setup.machine.turn_s
        cavity = _Cavity(
            field=np.zeros(3),
            trips=np.array([0, 0]),
            volts_per_code=self.amplitude_swing_kv * 1e3 / 2**AMPLITUDE_BITS,
            radians_per_code=math.radians(self.phase_swing_deg) / 2**PHASE_BITS,
            filling=self.filling_per_turn(setup),
            station_v=self.station_v(setup),
            trip_v=self.trip_kv * 1e3,
            trip_turns=math.ceil(self.trip_ms * 1e-3 / turn_s),
        )

        def outcome() -> Outcome:
            return {
                "rf_trips_in_all": int(cavity.trips[_COUNT]),
                "rf_trip_margin_kv": self.trip_kv - math.sqrt(cavity.field[_MOST_REFLECTED]) / 1e3,
            }

        probes = (
            Probe("rf_amplitude_v", "V"),
            Probe("rf_phase_rad", "rad", 1),
            Probe("rf_trips", "count", 2),
        )
        return [
            Block("cavity", (), _follow, cavity, probes=probes, outcome=outcome, takes=_CODES, gives=_FIELD)
        ]


class Transmitter(NamedTuple):
    amplitude_index: int
    """Where the action stands in the incoming word, or -1."""
    phase_index: int
    keep_every: int
    actions: NDArray[np.int64]
    clipped: NDArray[np.int64]


class Receiver(NamedTuple):
    codes: NDArray[np.int64]
    errors: NDArray[np.int64]
    words: NDArray[np.int64]
    next_flip: NDArray[np.int64]
    flips: NDArray[np.int64]
    """Errors on the line: rows of a word's number, rising, and the bits to invert in it."""


class _Cavity(NamedTuple):
    field: NDArray[np.float64]
    """Its offsets in volts and radians, and the square of the largest reflected wave so far."""
    trips: NDArray[np.int64]
    """How many there were, and the turn from which the station follows its modulation again."""
    volts_per_code: float
    radians_per_code: float
    filling: float
    station_v: float
    trip_v: float
    trip_turns: int


_AMPLITUDE, _PHASE, _MOST_REFLECTED = range(3)
_COUNT, _OFF_UNTIL = range(2)


@inlined
def to_code(value: float, bits: int) -> tuple[int, bool]:
    """`nearest_code` as an integer, for logic that shifts and packs it."""
    code, clipped = nearest_code(value, bits)
    return int(code), clipped


@inlined
def _parity(bits: int) -> int:
    for shift in (16, 8, 4, 2, 1):
        bits ^= bits >> shift
    return bits & 1


@inlined
def pack(amplitude: int, phase: int) -> int:
    data = (amplitude & ((1 << AMPLITUDE_BITS) - 1)) << PHASE_BITS | phase & ((1 << PHASE_BITS) - 1)
    return 1 << (WORD_BITS - 1) | data << 1 | _parity(data)


@inlined
def signed(field: int, bits: int) -> int:
    sign = 1 << (bits - 1)
    return (field & (2 * sign - 1) ^ sign) - sign


@inlined
def transmit(transmitter: Transmitter, turn: int, x: Word, y: Word) -> None:
    amplitude = x[transmitter.amplitude_index] if transmitter.amplitude_index >= 0 else 0.0
    phase = x[transmitter.phase_index] if transmitter.phase_index >= 0 else 0.0
    amplitude_code, amplitude_clipped = to_code(amplitude, AMPLITUDE_BITS)
    phase_code, phase_clipped = to_code(phase, PHASE_BITS)
    transmitter.actions[0] += 1
    is_sent = transmitter.actions[0] % transmitter.keep_every == 0
    transmitter.clipped[0] += is_sent and (amplitude_clipped or phase_clipped)
    y[0] = pack(amplitude_code, phase_code)


@inlined
def receive(receiver: Receiver, turn: int, x: Word, y: Word) -> None:
    """A word with a wrong start or parity bit is counted, and the offsets stay as they were."""
    word, row = int(x[0]), receiver.next_flip[0]
    if row < len(receiver.flips) and receiver.flips[row, 0] == receiver.words[0]:
        word ^= receiver.flips[row, 1]
        receiver.next_flip[0] += 1
    receiver.words[0] += 1
    if word >> (WORD_BITS - 1) == 1 and _parity(word) == 1:
        receiver.codes[_AMPLITUDE] = signed(word >> (PHASE_BITS + 1), AMPLITUDE_BITS)
        receiver.codes[_PHASE] = signed(word >> 1, PHASE_BITS)
    else:
        receiver.errors[0] += 1
    y[0], y[1] = receiver.codes[_AMPLITUDE], receiver.codes[_PHASE]


@inlined
def _follow(cavity: _Cavity, turn: int, x: Word, y: Word) -> None:
    on = turn >= cavity.trips[_OFF_UNTIL]
    lag_v = (x[0] * cavity.volts_per_code if on else 0.0) - cavity.field[_AMPLITUDE]
    lag_rad = (x[1] * cavity.radians_per_code if on else 0.0) - cavity.field[_PHASE]
    reflected = lag_v**2 + (cavity.station_v * lag_rad) ** 2 if on else 0.0
    cavity.field[_MOST_REFLECTED] = max(cavity.field[_MOST_REFLECTED], reflected)
    if reflected > cavity.trip_v**2:
        cavity.trips[_COUNT] += 1
        cavity.trips[_OFF_UNTIL] = turn + cavity.trip_turns
    else:
        # Snapping to the set point keeps the decay out of the slow subnormal numbers.
        cavity.field[_AMPLITUDE] += lag_v * cavity.filling if abs(lag_v) > 1e-9 else lag_v
        cavity.field[_PHASE] += lag_rad * cavity.filling if abs(lag_rad) > 1e-15 else lag_rad
    y[0], y[1], y[2] = cavity.field[_AMPLITUDE], cavity.field[_PHASE], cavity.trips[_COUNT]
