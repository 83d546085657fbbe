"""The front end for all bunches: a hybrid for x, y and the sum, a phase detector for z, and the 12-bit ADC."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.bunches.beam import Bunches, beam_word
from twin.models.block import Block
from twin.models.bunches.frames import ADC_FULL_SCALE, frame_of, note_saturation, saturation_outcome
from twin.models.bunches.lanes import (
    LANES,
    Floats,
    FrameWord,
    Reals,
    Seeds,
    clipped,
    draw_seeds,
    every,
    in_lanes,
    noise,
    noise_seeds,
)
from twin.models.bunches.tracking import HEADER
from twin.models.bunches.wakes import LIGHT_M_PER_S
from twin.models.hardware.kapture import Kapture
from twin.models.jit import inlined, kernel
from twin.models.part import Link, Part, Setup, register
from twin.models.simd import absolute, fused, largest, load, maximum, rounded, store

_LEAST_SHARE_OF_THE_SUM = 1 / 16
"""Normalising raises a weak bunch's signal by at most the inverse of this."""


@register("detector", "hybrid")
class Hybrid(Part):
    """Each bunch's signals grow with its charge."""

    sensitivity_mv_per_mm_ma: float = Field(gt=0, le=1e9)
    """Pulse height in x and y, for 1 mm and 1 mA in the bunch."""
    offset_mm: float = Field(0.0, ge=-1e3, le=1e3)
    """The electrical centre's distance from the orbit, in x and y."""
    phase_mv_per_ma: float = Field(400.0, gt=0, le=1e9)
    """The signal in z is this times the bunch's current, times the sine of its phase."""
    phase_harmonic: int = Field(3, ge=1, le=100)
    """That phase is taken at this multiple of the RF frequency."""
    noise_mv: float = Field(ge=0, le=1e6)
    """Rms, independent from sample to sample."""
    crosstalk: float = Field(0.0, gt=-1, lt=1)
    """The share of each bucket's signal that is sampled with the next bucket's."""
    pulse_width_ps: float | None = Field(None, ge=0.1)
    """Rms. If given, a bunch that is early or late in z is sampled off its pulse's peak in x and y."""
    normalise: bool = False
    """Divide by the sum signal, so that every bunch has the gain of the fullest."""

    def codes_per_mm_ma(self, plane: str, setup: Setup) -> float:
        """For small motion."""
        millivolts = self.sensitivity_mv_per_mm_ma
        if plane == "z":
            millivolts = self.phase_mv_per_ma * 2 * math.pi * self._periods_per_mm(setup)
        return millivolts * ADC_FULL_SCALE / setup.table("digitiser", Kapture).full_scale_mv

    def noise_codes(self, setup: Setup) -> float:
        return self.noise_mv * ADC_FULL_SCALE / setup.table("digitiser", Kapture).full_scale_mv

    def sample_gains(self, setup: Setup) -> Reals:
        """What each bucket's code is multiplied by. It is zero for those that the link leaves out."""
        currents_ma = setup.table("beam", Bunches).currents_ma(setup.machine.harmonic_number)
        gains = np.ones(len(currents_ma))
        if self.normalise:
            # The sum has a channel of its own, whose attenuator brings the fullest bunch to full scale.
            sums = currents_ma + self.crosstalk * np.roll(currents_ma, 1)
            shares = np.round(sums / sums.max() * (ADC_FULL_SCALE - 1)) / (ADC_FULL_SCALE - 1)
            gains = np.where(currents_ma > 0, 1 / np.maximum(shares, _LEAST_SHARE_OF_THE_SUM), 0)
        gains[setup.table("link", Link).streamed_bunches(setup.machine) :] = 0
        return gains

    def _periods_per_mm(self, setup: Setup) -> float:
        return self.phase_harmonic * setup.machine.rf_frequency_mhz * 1e3 / LIGHT_M_PER_S

    def build(self, setup: Setup) -> list[Block]:
        frame, generator = frame_of(setup), setup.generator("detector")
        codes_per_mv = ADC_FULL_SCALE / setup.table("digitiser", Kapture).full_scale_mv
        has_z = "z" in frame.planes
        width_mm = (self.pulse_width_ps or math.inf) * 1e-9 * LIGHT_M_PER_S
        sample_gains = in_lanes(self.sample_gains(setup))
        state = _FrontEnd(
            buckets=frame.buckets,
            planes=len(frame.planes),
            transverse_planes=len(frame.planes) - has_z,
            codes_per_mm_ma=np.float32(self.sensitivity_mv_per_mm_ma * codes_per_mv),
            offset_mm=np.float32(self.offset_mm),
            phase_codes_per_ma=np.float32(self.phase_mv_per_ma * codes_per_mv),
            periods_per_mm=np.float32(self._periods_per_mm(setup)),
            falloff_per_mm2=np.float32(has_z / (2 * width_mm**2)),
            noise_codes=np.float32(self.noise_codes(setup)),
            crosstalk=np.float32(self.crosstalk),
            first_scaled_block=int(np.argmax(np.append(sample_gains, 0) != 1)) // LANES * LANES,
            sample_gains=sample_gains,
            signals=in_lanes(np.zeros((len(frame.planes), LANES + frame.padded))),
            seeds=noise_seeds(generator, frame.padded),
            saturation=np.zeros(3, np.int64),
        )

        def reseed(first_turn: int, turns: int) -> None:
            """The lanes' own generators have short periods."""
            draw_seeds(generator, state.seeds)

        return [
            Block(
                "detector",
                step=_measure,
                state=state,
                prepare=reseed,
                outcome=lambda: saturation_outcome("adc", state.saturation),
                takes=beam_word(frame),
                gives=frame.word("sample"),
            )
        ]


class _FrontEnd(NamedTuple):
    buckets: int
    planes: int
    transverse_planes: int
    codes_per_mm_ma: np.float32
    offset_mm: np.float32
    phase_codes_per_ma: np.float32
    periods_per_mm: np.float32
    falloff_per_mm2: np.float32
    noise_codes: np.float32
    crosstalk: np.float32
    first_scaled_block: int
    """The buckets before it all have a gain of 1."""
    sample_gains: Floats
    signals: Floats
    """For each plane: a vector that ends with the last signal of the turn before, then this turn's signals."""
    seeds: Seeds
    saturation: NDArray[np.int64]


@inlined
def _measure(front: _FrontEnd, turn: int, x: FrameWord, y: FrameWord) -> None:
    width, signals, farthest = len(front.sample_gains), front.signals, every(0)
    lowest, highest = every(-ADC_FULL_SCALE), every(ADC_FULL_SCALE - 1)
    # Where the positions in z begin, if that plane is on. The currents are the last row of `x`.
    delays = HEADER + front.transverse_planes * width
    for plane in range(front.planes):
        first, positions = plane * (LANES + width) + LANES, HEADER + plane * width
        signals[first - 1] = signals[first + front.buckets - 1]
        if plane == front.transverse_planes:
            _phases(x, delays, front.phase_codes_per_ma, front.periods_per_mm, signals[first : first + width])
        else:
            for block in range(0, width, LANES):
                strength = load(x, len(x) - width + block, LANES) * every(front.codes_per_mm_ma)
                store(
                    signals,
                    first + block,
                    (load(x, positions + block, LANES) + every(front.offset_mm)) * strength,
                )
            if front.falloff_per_mm2:
                _sample_off_peak(x, delays, front.falloff_per_mm2, signals[first : first + width])
        # Short loops are faster than one long one, as the processor overlaps more of their rounds.
        row = y[plane * width :]
        for block in range(0, width, LANES):
            store(row, block, noise(front.seeds, block))
        for block in range(0, width, LANES):
            signal = fused(
                load(row, block, LANES), every(front.noise_codes), load(signals, first + block, LANES)
            )
            signal = fused(load(signals, first + block - 1, LANES), every(front.crosstalk), signal)
            code = rounded(clipped(signal, lowest, highest))
            if block >= front.first_scaled_block:
                code = rounded(clipped(code * load(front.sample_gains, block, LANES), lowest, highest))
            farthest = maximum(farthest, absolute(code))
            store(row, block, code * every(1 / ADC_FULL_SCALE))
    if largest(farthest) >= ADC_FULL_SCALE - 1:
        note_saturation(front.saturation, turn)


@kernel
def _phases(
    x: Floats, delays: int, codes_per_ma: np.float32, periods_per_mm: np.float32, signals: Floats
) -> None:
    for block in range(0, len(signals), LANES):
        periods = load(x, delays + block, LANES) * every(periods_per_mm)
        # The sine of a third of the phase has a short series, and sin 3a = 3 sin a - 4 sin^3 a.
        third = (periods - rounded(periods)) * every(2 * math.pi / 3)
        square = third * third
        series = fused(square, fused(square, every(-1 / 5040), every(1 / 120)), every(-1 / 6))
        sine = third * fused(square, series, every(1))
        strength = load(x, len(x) - len(signals) + block, LANES) * every(codes_per_ma)
        store(signals, block, strength * sine * fused(sine * sine, every(-4), every(3)))


@kernel
def _sample_off_peak(x: Floats, delays: int, falloff_per_mm2: np.float32, signals: Floats) -> None:
    """A Gaussian pulse. Its exp(-u) is the eighth power of a short series, and is zero from u = 40 on."""
    for block in range(0, len(signals), LANES):
        delay = load(x, delays + block, LANES)
        eighth = clipped(delay * delay * every(falloff_per_mm2 / 8), every(0), every(5))
        root = fused(eighth, fused(eighth, fused(eighth, every(1 / 6), every(0.5)), every(1)), every(1))
        for _ in range(3):
            root = root * root
        store(signals, block, load(signals, block, LANES) / root)
