"""A DAC with a sample for each bucket, and the amplifiers and kickers behind it (thesis 5.2 and 6.1.2).

The DAC starts each frame on a fixed edge of the turn, so that every kick meets its own bunch some whole turns
after the sample. A frame that misses its edge waits a turn, and so do all later ones.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.block import Block
from twin.models.bunches.coupling import DROOP_STEP_BUCKETS
from twin.models.bunches.frames import frame_of, note_saturation, saturation_outcome
from twin.models.bunches.lanes import (
    LANES,
    Floats,
    FrameWord,
    Reals,
    clipped,
    copy_lanes,
    every,
    in_lanes,
    padded,
)
from twin.models.bunches.wakes import LIGHT_M_PER_S
from twin.models.clock import to_fs
from twin.models.graph import Graph
from twin.models.jit import inlined
from twin.models.part import Actuator, Link, Setup, register
from twin.models.settings import GrayDepth, Settings
from twin.models.simd import absolute, fused, largest, load, maximum, rounded, store, total
from twin.models.timing import Source, Stage, crossing, delay, slots

_EARLY_BUCKETS = 8
"""A frame is ready at least this early, so that the output delay can be trimmed both ways."""
_FINE_STEPS = 100
_TAPS_AT_ONCE = 4
_SMALLEST_SHARE = 2e-3
"""Of the pulse's peak. Weaker kicks to other buckets are left out."""


class Kicker(Settings):
    """An amplifier with its kicker. The DAC's full scale drives it to its power."""

    power_w: float = Field(gt=0, le=1e9)
    """The amplifier's limit."""
    shunt_kohm: float = Field(gt=0, le=1e6)
    """The kick's voltage is sqrt(2 * power * shunt)."""
    bandwidth_mhz: float = Field(250.0, ge=10, le=1e6)
    """The upper band edge, as a single pole."""
    lower_edge_khz: float = Field(0.0, ge=0, le=100)
    """The lower band edge, as a single pole."""
    length_m: float = Field(0.0, ge=0, le=10)
    """Of a stripline. A bunch gets the mean of the drive over twice the time that it takes to pass."""
    pulse: tuple[float, ...] | None = Field(None, min_length=1, max_length=64)
    """A measured response, in place of `bandwidth_mhz` and `length_m`: the share of the voltage that the
    bunch itself gets, then that of each later bucket."""

    @property
    def voltage_kv(self) -> float:
        return math.sqrt(2 * self.power_w * self.shunt_kohm * 1e-3)

    def shares(self, bucket_s: float, late_buckets: float) -> tuple[int, Reals]:
        """The first bucket that one sample kicks, counted from its own, and the shares from there on."""
        return _shares(self, bucket_s, late_buckets)


@lru_cache(maxsize=64)
def _shares(kicker: Kicker, bucket_s: float, late_buckets: float) -> tuple[int, Reals]:
    times, shape = _pulse_shape(kicker, bucket_s)
    buckets = np.arange(math.floor(times[0] + late_buckets), math.ceil(times[-1] + late_buckets) + 1)
    shares = np.interp(buckets - late_buckets, times, shape, left=0, right=0)
    shares.flags.writeable = False
    felt = np.flatnonzero(np.abs(shares) >= _SMALLEST_SHARE * np.abs(shares).max())
    return int(buckets[felt[0]]), shares[felt[0] : felt[-1] + 1]


@lru_cache(maxsize=16)
def _pulse_shape(kicker: Kicker, bucket_s: float) -> tuple[Reals, Reals]:
    """The kick against the time in buckets. Zero is the middle of its top, which the bunch is timed to meet."""
    if kicker.pulse:
        return np.arange(-1.0, len(kicker.pulse) + 1), np.pad(kicker.pulse, 1)
    step_s = bucket_s / _FINE_STEPS
    decay = 2 * math.pi * kicker.bandwidth_mhz * 1e6 * step_s
    amplifier = np.exp(-decay * np.arange(math.ceil(8 / decay)))
    stripline = np.ones(max(round(2 * kicker.length_m / LIGHT_M_PER_S / step_s), 1))
    held = np.convolve(np.ones(_FINE_STEPS), amplifier / amplifier.sum())
    shape = np.pad(np.convolve(held, stripline / len(stripline)), 1)
    top = np.flatnonzero(shape >= 0.9 * shape.max())
    return (np.arange(len(shape)) - (top[0] + top[-1]) // 2) / _FINE_STEPS, shape


class Pulses(NamedTuple):
    first_bucket: int
    """The first that a sample kicks, counted from its own."""
    kv: Reals
    """A row for each plane: the kick to that bucket and the following ones, at full scale."""


@register("actuator", "bunch-dac")
class BunchDac(Actuator):
    """One kick for each bucket and plane."""

    bits: int = Field(12, ge=2, le=16)
    """The DAC's resolution."""
    delay_buckets: float = Field(0.0, ge=-1e6, le=1e6)
    """The output delay, beyond the one with which each kick meets its own bunch. At 1 it hits the next bunch."""
    cable_delay_ns: float = Field(0.0, ge=0, le=1e6)
    """From the DAC to the kicker, through the amplifier."""
    fifo_depth: GrayDepth = 4
    """Turns of kicks in the crossing to the DAC's clock, which stalls the controller when full."""
    stripline: Kicker = Kicker(power_w=125, shunt_kohm=4)
    """For x and for y."""
    cavity: Kicker = Kicker(power_w=200, shunt_kohm=1, bandwidth_mhz=125)
    """For z."""

    def kicker(self, plane: str) -> Kicker:
        return self.cavity if plane == "z" else self.stripline

    def own_kick_kv(self, plane: str, setup: Setup) -> float:
        """What a bunch gets of its own full-scale sample, when the timing is right."""
        first, shares = self.kicker(plane).shares(1e-6 / setup.machine.rf_frequency_mhz, 0)
        return self.kicker(plane).voltage_kv * float(shares[-first]) if 0 <= -first < len(shares) else 0.0

    def droop_per_bucket(self, plane: str, setup: Setup) -> float:
        return 2e-3 * math.pi * self.kicker(plane).lower_edge_khz / setup.machine.rf_frequency_mhz

    def pulses(self, setup: Setup) -> Pulses:
        kickers = [self.kicker(plane) for plane in frame_of(setup).planes]
        each = [
            kicker.shares(1e-6 / setup.machine.rf_frequency_mhz, self.delay_buckets) for kicker in kickers
        ]
        first, end = min(start for start, _ in each), max(start + len(shares) for start, shares in each)
        kv = np.zeros((len(kickers), end - first))
        for row, kicker, (start, shares) in zip(kv, kickers, each, strict=True):
            row[start - first :][: len(shares)] = shares * kicker.voltage_kv
        return Pulses(first, kv)

    def delay_turns(self, before: Sequence[Source | Stage], setup: Setup) -> int:
        """The fewest whole turns from a sample to its kick that hold at the worst moment of the stages `before`."""
        return _whole_turns(self._arrival_buckets(before, setup)[1] + self._lead_buckets(setup), setup)

    def timed(self, before: Sequence[Source | Stage], setup: Setup) -> Block:
        """A FIFO, and the edge on which a frame is latched. Times are in buckets after the frame's sample."""
        buckets, rf_clock = setup.machine.harmonic_number, setup.machine.rf_clock
        lead = self._lead_buckets(setup)
        earliest, latest = self._arrival_buckets(before, setup)
        latch = _whole_turns(latest + lead, setup) * buckets - lead
        # A frame that is early must not catch the edge of the turn before, even after a gap in the stream.
        held = max(0, min(math.ceil(latch - buckets - earliest) + 1, math.floor(latch - latest)))
        queue = crossing(
            "actuator.fifo",
            setup.fabric_clock,
            self.fifo_depth,
            setup.fabric.synchronisers,
            delay_fs=rf_clock.time_fs(held),
            depth_key="actuator.fifo_depth",
        )
        filling = [(0, rf_clock.time_fs(latch - 1))]
        output = delay("actuator", rf_clock, pauses=slots(buckets, (latch - 1) % buckets), stalls_fs=filling)
        to_the_kicker_fs = round((lead + self.pulses(setup).first_bucket + 0.5) * rf_clock.period_fs)
        return Block("actuator", [queue, output], output_delay_fs=to_the_kicker_fs)

    def _lead_buckets(self, setup: Setup) -> int:
        """How long before its first bunch passes the kicker a frame must be latched."""
        cable = math.ceil(to_fs(self.cable_delay_ns) / setup.machine.rf_clock.period_fs)
        return cable + max(_EARLY_BUCKETS, -self.pulses(setup).first_bucket)

    def _arrival_buckets(self, before: Sequence[Source | Stage], setup: Setup) -> tuple[float, float]:
        """The earliest and the latest that a frame can latch after its sample, while no stage is overloaded."""
        graph = Graph([*before, delay("the DAC's FIFO", setup.fabric_clock)])
        waiting_turns = setup.table("link", Link).trailing_turns(setup.machine)
        earliest_fs, latest_fs = 0.0, waiting_turns * setup.machine.turn_s * 1e15
        for number, stage in enumerate(before):
            period_fs, leaving = float(stage.clock.period_fs), graph.exit[number].clock
            if isinstance(stage, Source):
                passing_fs = stage.first_cycle * period_fs
            else:
                passing_fs = stage.delay_fs + stage.latency_cycles * float(leaving.period_fs)
                earliest_fs -= float(leaving.period_fs) * (leaving != stage.clock or stage.delay_fs > 0)
                # A pause may follow another, and the short one may come again while the queue drains.
                paused = sum(pause.length + 1 for pause in stage.pauses)
                queued = sum(stage.intervals) * (len(stage.intervals) > 1) + stage.frame_items - 1
                latest_fs += (paused + queued) * period_fs
            earliest_fs, latest_fs = earliest_fs + passing_fs, latest_fs + passing_fs
        bucket_fs, crossing_edges = float(setup.machine.rf_clock.period_fs), setup.fabric.synchronisers + 1
        return earliest_fs / bucket_fs + crossing_edges, latest_fs / bucket_fs + crossing_edges + 2

    def analogue(self, setup: Setup) -> list[Block]:
        frame, pulses = frame_of(setup), self.pulses(setup)
        behind = pulses.first_bucket % frame.buckets
        pulses_kv = np.pad(pulses.kv, ((0, 0), (0, -pulses.kv.shape[1] % _TAPS_AT_ONCE)))
        kept = padded(behind + pulses_kv.shape[1])
        state = _Output(
            buckets=frame.buckets,
            behind=behind,
            kept=kept,
            full_scale=np.float32(1 << (self.bits - 1)),
            pulses_kv=(pulses_kv / (1 << (self.bits - 1))).astype(np.float32),
            codes=in_lanes(np.zeros((len(frame.planes), kept + frame.padded + LANES))),
            droops=np.array([(self.droop_per_bucket(plane, setup), 0) for plane in frame.planes], np.float32),
            saturation=np.zeros(3, np.int64),
        )
        return [
            Block(
                "kicker",
                step=_drive,
                state=state,
                outcome=lambda: saturation_outcome("actuator", state.saturation),
                takes=frame.word("action"),
                gives=frame.word("kick", "kV"),
            )
        ]


def _whole_turns(buckets: float, setup: Setup) -> int:
    return math.ceil(buckets / setup.machine.harmonic_number)


class _Output(NamedTuple):
    buckets: int
    behind: int
    """The newest frame started this many buckets into the turn. The buckets before get the rest of the last."""
    kept: int
    full_scale: np.float32
    pulses_kv: Floats
    codes: Floats
    """For each plane: the DAC's last `kept` samples, then the newest frame."""
    droops: Floats
    """For each plane: the lower band edge in radians a bucket, and the baseline that it removes."""
    saturation: NDArray[np.int64]


@inlined
def _drive(output: _Output, turn: int, x: FrameWord, y: FrameWord) -> None:
    """Round the actions to codes, take off the amplifier's baseline, and spread each over its pulse."""
    codes, (planes, taps), farthest = output.codes, output.pulses_kv.shape, every(0)
    width, scale = (output.buckets + LANES - 1) & -LANES, every(output.full_scale)
    lowest, highest = every(-output.full_scale), every(output.full_scale - 1)
    for plane in range(planes):
        first = plane * (output.kept + width + LANES)
        newest, row = first + output.kept, plane * width
        droop, baseline = output.droops[plane, 0], output.droops[plane, 1]
        for stretch in range(0, width, DROOP_STEP_BUCKETS):
            # The tiny start keeps a decaying baseline out of the slow subnormal numbers.
            summed, removed = every(1e-15), every(baseline)
            # With a fixed count the compiler unrolls this loop.
            for vector in range(DROOP_STEP_BUCKETS // LANES):
                block = stretch + vector * LANES
                if block < width:
                    code = clipped(rounded(load(x, row + block, LANES) * scale), lowest, highest)
                    summed, farthest = summed + code, maximum(farthest, absolute(code))
                    store(codes, newest + block, code - removed)
            buckets = np.float32(min(output.buckets - stretch, DROOP_STEP_BUCKETS))
            baseline = baseline * (np.float32(1) - droop * buckets) + total(summed) * droop
        output.droops[plane, 1] = baseline
        for tap in range(0, taps, _TAPS_AT_ONCE):
            pulse, source = output.pulses_kv[plane, tap:], newest - output.behind - tap
            shares = every(pulse[0]), every(pulse[1]), every(pulse[2]), every(pulse[3])
            for block in range(0, width, LANES):
                kick = load(y, row + block, LANES) if tap else every(0)
                for back in range(_TAPS_AT_ONCE):
                    kick = fused(shares[back], load(codes, source + block - back, LANES), kick)
                store(y, row + block, kick)
        copy_lanes(codes, first + output.buckets, codes, first, output.kept)
    if largest(farthest) >= output.full_scale - 1:
        note_saturation(output.saturation, turn)
