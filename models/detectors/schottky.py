"""Schottky diodes behind waveguide bands, and the cavity's pick-up. The word has a pulse height in mV for each."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from twin.models.beams.microbunching import (
    BUNCH,
    BUNCH_IN_DETAIL,
    FURTHER_POWER,
    RF_AMPLITUDE,
    BunchDetector,
    MicrobunchingBeam,
)
from twin.models.block import CHUNK_TURNS, Block, Outcome, Probe, Word
from twin.models.hardware.kapture import CHANNELS
from twin.models.jit import inlined
from twin.models.noise import GaussianNoise, draw
from twin.models.part import Setup, register
from twin.models.settings import Settings
from twin.models.words import WordType, vector

# A dark band gets no more gain than one with this share of the broadband power.
_LEAST_SHARE = 1e-3
_BAND_POWER = BUNCH.first("band power")


class Band(Settings):
    """A waveguide band with its diode."""

    low_ghz: float = Field(ge=0)
    """The band's lower edge."""
    high_ghz: float = Field(gt=0)
    """The band's upper edge."""
    responsivity_mv_per_w: float | None = Field(None, gt=0)
    """Per watt in the band from the whole ring. If given, it replaces `mean_mv`, as for a scan of the current."""

    @model_validator(mode="after")
    def _band_is_open(self) -> Self:
        if self.low_ghz >= self.high_ghz:
            raise ValueError(f"low_ghz = {self.low_ghz:g} must lie below high_ghz = {self.high_ghz:g}")
        return self

    @property
    def band_hz(self) -> tuple[float, float]:
        return self.low_ghz * 1e9, self.high_ghz * 1e9


@register("detector", "schottky")
class Schottky(Band, BunchDetector):
    """The pulse height is proportional to the energy that the bunch radiates into the band.

    Further bands and the pick-up each take the next channel of the digitiser. The controller sees those that
    `select.channel` and `select.more_channels` name.
    """

    mean_mv: float = Field(gt=0)
    """The attenuator is set so that the free beam at `beam.current_ma` gives this mean."""
    noise_mv: float = Field(ge=0)
    """Rms, independent from turn to turn and from channel to channel."""
    further_bands: tuple[Band, ...] = ()
    """More diodes, such as `[{low_ghz = 140, high_ghz = 220}]`. The fair test watches the first band only."""
    pickup_mv_per_kv: float | None = Field(None, gt=0)
    """Adds the modulated cavity's pick-up as the last signal. It gives `mean_mv` at the set point, and this much
    more for each kV above it."""

    @model_validator(mode="after")
    def _signals_fit(self) -> Self:
        if self.signals > CHANNELS:
            raise ValueError(
                f"its bands and the pick-up are {self.signals} signals, and the digitiser has {CHANNELS} channels. "
                "Take some out of further_bands"
            )
        return self

    @property
    def signals(self) -> int:
        return 1 + len(self.further_bands) + bool(self.pickup_mv_per_kv)

    @property
    def bands_hz(self) -> list[tuple[float, float]]:
        return [band.band_hz for band in (self, *self.further_bands)]

    def takes(self, setup: Setup) -> WordType:
        return BUNCH if self.signals == 1 else BUNCH_IN_DETAIL

    def watched_noise(self, setup: Setup) -> float:
        return self.noise_mv

    def mv_per_w(self, setup: Setup) -> NDArray[np.float64]:
        """For each band."""
        given = [band.responsivity_mv_per_w for band in (self, *self.further_bands)]
        if all(given):
            return np.array(given)
        warm = setup.table("beam", MicrobunchingBeam).warmed_up(setup)
        least_w = _LEAST_SHARE * warm.power_w
        powers_w = (warm.band_power_w, *warm.further_power_w)
        ranged = [self.mean_mv / max(power_w, least_w) if least_w > 0 else 0.0 for power_w in powers_w]
        return np.array([each or otherwise for each, otherwise in zip(given, ranged, strict=True)])

    def build(self, setup: Setup) -> list[Block]:
        noise, mv_per_w = GaussianNoise(setup.generator("detector")), self.mv_per_w(setup)
        diode = _Diode(float(mv_per_w[0]), self.noise_mv, noise.draws)

        def outcome() -> Outcome:
            further = {"further_responsivities_mv_per_w": mv_per_w[1:].tolist()} if self.further_bands else {}
            return {"responsivity_mv_per_w": diode.mv_per_w, **further}

        probes, signals = [Probe("detector_mv", "mV")], vector("signal", "mV", self.signals)
        block = partial(Block, "detector", (), outcome=outcome, takes=self.takes(setup), gives=signals)
        if self.signals == 1:
            return [block(_detect, diode, probes=probes, prepare=noise.prepare)]
        # The first band keeps its own stream, so that adding a signal leaves its noise as it was.
        further_noise = GaussianNoise(setup.generator("further signals"))
        further_noise.widen(CHUNK_TURNS, self.signals - 1)

        def prepare(first_turn: int, turns: int) -> None:
            noise.prepare(first_turn, turns)
            further_noise.prepare(first_turn, turns)

        bands = len(self.further_bands)
        probes += [Probe("further_bands_mv", "mV", 1, bands)] if bands else []
        probes += [Probe("pickup_mv", "mV", 1 + bands)] if self.pickup_mv_per_kv else []
        pickup_mv_per_v = (self.pickup_mv_per_kv or 0.0) * 1e-3
        state = _Channels(diode, mv_per_w[1:].copy(), pickup_mv_per_v, self.mean_mv, further_noise.draws)
        return [block(_detect_several, state, probes=probes, prepare=prepare)]


class _Diode(NamedTuple):
    mv_per_w: float
    noise_mv: float
    noise: NDArray[np.float32]


class _Channels(NamedTuple):
    first: _Diode
    further_mv_per_w: NDArray[np.float64]
    pickup_mv_per_v: float
    pickup_at_rest_mv: float
    noise: NDArray[np.float32]
    """A column for each signal but the first."""


@inlined
def _detect(diode: _Diode, turn: int, x: Word, y: Word) -> None:
    y[0] = diode.mv_per_w * x[_BAND_POWER] + diode.noise_mv * draw(diode.noise, turn)


@inlined
def _detect_several(channels: _Channels, turn: int, x: Word, y: Word) -> None:
    _detect(channels.first, turn, x, y)
    for further in range(len(y) - 1):
        if further < len(channels.further_mv_per_w):
            signal_mv = channels.further_mv_per_w[further] * x[FURTHER_POWER + further]
        else:
            signal_mv = channels.pickup_at_rest_mv + channels.pickup_mv_per_v * x[RF_AMPLITUDE]
        y[1 + further] = (
            signal_mv + channels.first.noise_mv * channels.noise[turn & (CHUNK_TURNS - 1), further]
        )
