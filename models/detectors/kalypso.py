"""KALYPSO, a line of pixels that takes a frame in every turn (thesis 2.1.7 and 6.1.1).

Looking at synchrotron light where the orbit depends on the energy, it shows the energy distribution. Behind an
electro-optical crystal it shows the bunch's profile. It has a read-out of its own, and feeds the link directly.
The 256 pixels and the 2.7 MHz are those of Gerth et al., J. Synchrotron Rad. 26 (2019). The rest is assumed.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.beams.microbunching import (
    BUNCH_IN_DETAIL,
    PROJECTION,
    SOLVER_STEPS,
    BunchDetector,
    MicrobunchingBeam,
    ring_of,
)
from twin.models.block import CHUNK_TURNS, Block, Outcome, Probe, Word
from twin.models.clock import to_fs
from twin.models.errors import InputError
from twin.models.hardware.kapture import Kapture
from twin.models.hardware.logic import SCALE_CYCLES
from twin.models.jit import inlined
from twin.models.links.aurora import GEARBOX_PERIOD, WORD_BITS, Aurora
from twin.models.noise import UniformNoise
from twin.models.part import Setup, register
from twin.models.timing import Source, crossing, delay
from twin.models.words import FULL_SCALE, Quantity, WordType, vector

PIXELS_PER_QUANTUM = 4
"""Each pixel travels as 16 bits."""
_WAVENUMBERS = 512


@register("detector", "kalypso")
class Kalypso(BunchDetector):
    """The controller's sample is the newest whole frame, of full scale 1. `[scale]` and `select.channel` are KAPTURE's.

    Put a block of the kind `encoder` after "frame" to make a few numbers of it.
    """

    readout = "twin.models.detectors.kalypso:readout"
    watched_series = "line_width"

    shows: Literal["energy", "profile"] = "energy"
    """The energy distribution, or the charge along the bunch."""
    pixels: int = Field(256, ge=8, le=2048)
    """In the line."""
    half_width_sigmas: float = Field(6.0, ge=1, le=100)
    """From the line's middle to its end, in natural rms sizes."""
    blur_sigmas: float = Field(0.5, ge=0, le=10)
    """Rms of the optics, and for the energy also of the betatron size, in natural rms sizes."""
    peak: float = Field(0.6, gt=0, le=100)
    """The brightest pixel for a bunch of the natural size at `beam.current_ma`, as a share of full scale."""
    noise: float = Field(0.004, ge=0, le=1)
    """Rms of each pixel in each frame, as a share of full scale."""
    bits: int = Field(14, ge=1, le=16)
    """Of the converters."""
    most_frame_rate_mhz: float = Field(2.75, gt=0, le=1000)
    """A frame is taken in every so-manyth turn, as often as this allows. Its transfer is spread over those turns."""
    latency_ns: float = Field(1000.0, ge=0, le=1e6)
    """From the light until the first pixels enter the link."""

    @property
    def projection(self) -> Literal["energy", "profile"]:
        return self.shows

    @property
    def positions(self) -> NDArray[np.float64]:
        """The pixels' middles, in natural rms sizes."""
        return np.asarray(
            (2 * np.arange(self.pixels) + 1 - self.pixels) / self.pixels * self.half_width_sigmas
        )

    @property
    def natural_frame(self) -> NDArray[np.float64]:
        """Of a Gaussian bunch of the natural size."""
        return np.asarray(self.peak * np.exp(-(self.positions**2) / (2 + 2 * self.blur_sigmas**2)))

    def turns_per_frame(self, setup: Setup) -> int:
        return math.ceil(1e-6 / (self.most_frame_rate_mhz * setup.machine.turn_s))

    def beats_per_turn(self, setup: Setup) -> int:
        pixels_per_beat = PIXELS_PER_QUANTUM * Aurora.quanta_per_beat
        return math.ceil(self.pixels / pixels_per_beat / self.turns_per_frame(setup))

    def link_load(self, setup: Setup) -> float:
        """The share of the link's payload that the frames take."""
        link = setup.table("link", Aurora)
        paused = 1 / GEARBOX_PERIOD + link.compensation_cycles / link.compensation_period_cycles
        bits_per_turn = link.lanes * link.lane_rate_gbps * 1e9 * setup.machine.turn_s * (1 - paused)
        return self.beats_per_turn(setup) * link.quanta_per_beat * WORD_BITS / bits_per_turn

    def unused_keys(self) -> dict[str, str]:
        keys = ("scale.gain", "scale.offset_code", "select.channel", "select.more_channels", "link.bunches")
        of_kapture = (*keys, "digitiser.full_scale_mv", "digitiser.channel_gains", "digitiser.latency_ns")
        return dict.fromkeys(of_kapture, "detector.kind = 'kalypso' has a read-out of its own")

    def takes(self, setup: Setup) -> WordType:
        cells = int(setup.table("beam", MicrobunchingBeam).warmed_up(setup).bunch.state.cells)
        return WordType(*BUNCH_IN_DETAIL.fields, Quantity(self.shows, "share of the charge", (cells,)))

    def watched_noise(self, setup: Setup) -> float:
        # A frame is held for several turns, so at low frequencies its noise counts that many times.
        per_frame = math.hypot(self.noise, 2.0**-self.bits / math.sqrt(12)) * np.linalg.norm(
            self._width_weights
        )
        return float(per_frame) * math.sqrt(self.turns_per_frame(setup))

    def build(self, setup: Setup) -> list[Block]:
        noise, turns_per_frame = UniformNoise(setup.generator("detector")), self.turns_per_frame(setup)
        noise.widen(CHUNK_TURNS, self.pixels)
        line = _Line(
            response=self._response(setup),
            light=np.zeros(self.pixels, np.float32),
            frames=np.zeros((2, self.pixels), np.float32),
            width_weights=self._width_weights,
            draws=noise.draws,
            counts=np.array([_NEVER_LIT, 0]),
            widths=np.zeros(2),
            noise=np.float32(self.noise),
            codes=np.float32(2**self.bits),
            turns_per_frame=turns_per_frame,
        )

        def prepare(first_turn: int, turns: int) -> None:
            noise.prepare(first_turn, turns // turns_per_frame + 1 if turns_per_frame > 1 else turns)

        def outcome() -> Outcome:
            return {
                "frame_rate_mhz": 1e-6 / (turns_per_frame * setup.machine.turn_s),
                "link_load": self.link_load(setup),
                "adc_saturations": int(line.counts[_CLIPPED]),
            }

        gives = WordType(*_frame(self.pixels).fields, Quantity("line width", "relative"))
        probes = [Probe(self.watched_series, "relative", self.pixels)]
        takes = self.takes(setup)
        return [Block("detector", (), _expose, line, 1, probes, prepare, outcome, takes=takes, gives=gives)]

    @property
    def _width_weights(self) -> NDArray[np.float32]:
        """They give the line's mean square width over that of the natural bunch, if the light is the same."""
        squares = self.positions**2
        # Further out there is only noise.
        weights = np.where(squares < 16 * (1 + self.blur_sigmas**2), squares, 0.0)
        return np.asarray(weights / (weights @ self.natural_frame), np.float32)

    def _response(self, setup: Setup) -> NDArray[np.float32]:
        """What each pixel makes of all the charge in one cell, a row for each cell.

        The cells sample a smooth density, so they are interpolated with all the waves that the grid resolves.
        """
        beam = setup.table("beam", MicrobunchingBeam)
        state = beam.warmed_up(setup).bunch.state
        sign = ring_of(setup.machine).compaction_sign if self.shows == "energy" else 1
        waves = (np.arange(_WAVENUMBERS) + 0.5) / _WAVENUMBERS * math.pi / state.cell
        pixel_sigmas = 2 * self.half_width_sigmas / self.pixels
        passed = np.exp(-((waves * self.blur_sigmas) ** 2) / 2) * np.sinc(
            waves * pixel_sigmas / (2 * math.pi)
        )
        of_cells = np.exp(1j * sign * np.outer(state.axis[: state.cells], waves))
        density = ((of_cells * passed) @ np.exp(-1j * np.outer(waves, self.positions))).real
        brightness = beam.episode_current_ma(setup) / beam.current_ma if beam.current_ma else 1.0
        scale = self.peak * brightness * math.sqrt(2 * math.pi * (1 + self.blur_sigmas**2))
        return np.ascontiguousarray(density * scale / (_WAVENUMBERS * state.cell), np.float32)


def readout(setup: Setup) -> list[Block]:
    """The frames' way to the gate. A frame is whole with its last beat."""
    camera, link = setup.table("detector", Kalypso), setup.table("link", Aurora)
    # The back-end card is KAPTURE's, with the same clock.
    card = setup.table("digitiser", Kapture)
    clock, cycles, beats = card.clock(setup), card.cycles_per_turn(setup), camera.beats_per_turn(setup)
    if (load := max(camera.link_load(setup), beats / cycles)) > 1:
        raise InputError(
            f"detector.pixels = {camera.pixels}: the frames need {load:.0%} of what the link carries. Use fewer "
            "pixels, a lower detector.most_frame_rate_mhz or a faster link."
        )
    first_cycle = 1 + round(to_fs(camera.latency_ns) / float(clock.period_fs))
    received, frame = link.receive_clock(setup), _frame(camera.pixels)
    depth, synchronisers = setup.scenario.select.fifo_depth, setup.fabric.synchronisers
    stages = [
        delay("select", received, watched_only=True),
        crossing(
            "select.fifo", received, depth, synchronisers, when_full="drop", depth_key="select.fifo_depth"
        ),
        delay("frame", setup.fabric_clock, SCALE_CYCLES),
    ]
    return [
        Block("digitiser", [Source("digitiser", clock, cycles, beats, beats - 1, first_cycle)]),
        *link.build(setup),
        Block("frame", stages, _pass_on, takes=frame, gives=frame),
    ]


def _frame(pixels: int) -> WordType:
    return vector("sample", FULL_SCALE, pixels)


class _Line(NamedTuple):
    response: NDArray[np.float32]
    light: NDArray[np.float32]
    frames: NDArray[np.float32]
    """The one that is on its way, and the newest whole one."""
    width_weights: NDArray[np.float32]
    draws: NDArray[np.float32]
    """A row for each frame of the chunk."""
    counts: NDArray[np.int64]
    """The solver's step that `light` belongs to, and how many frames were clipped."""
    widths: NDArray[np.float64]
    """Of the two frames."""
    noise: np.float32
    codes: np.float32
    turns_per_frame: int


_LIT_AT_STEP, _CLIPPED = range(2)
_ON_ITS_WAY, _WHOLE = range(2)
_NEVER_LIT = -2
"""No step of the solver, and not the -1 of a lost bunch."""


@inlined
def _expose(line: _Line, turn: int, x: Word, y: Word) -> None:
    pixels, phase = len(line.light), turn % line.turns_per_frame
    if phase == 0:
        if line.counts[_LIT_AT_STEP] != x[SOLVER_STEPS]:
            line.counts[_LIT_AT_STEP] = x[SOLVER_STEPS]
            _light_up(line, x)
        _digitise(line, line.draws[(turn & (CHUNK_TURNS - 1)) // line.turns_per_frame])
    if phase == line.turns_per_frame - 1 or turn == 0:
        line.widths[_WHOLE] = line.widths[_ON_ITS_WAY]
        for pixel in range(pixels):
            line.frames[_WHOLE, pixel] = line.frames[_ON_ITS_WAY, pixel]
    for pixel in range(pixels):
        y[pixel] = line.frames[_WHOLE, pixel]
    y[pixels] = line.widths[_WHOLE]


@inlined
def _light_up(line: _Line, x: Word) -> None:
    light = line.light
    for pixel in range(len(light)):
        light[pixel] = 0
    for cell in range(len(line.response)):
        charge = np.float32(x[PROJECTION + cell])
        if charge != 0:
            response = line.response[cell]
            for pixel in range(len(light)):
                light[pixel] += charge * response[pixel]


@inlined
def _digitise(line: _Line, draws: NDArray[np.float32]) -> None:
    """The dark level is subtracted after the converters, so that noise around it is not clipped."""
    frame, highest, clipped = line.frames[_ON_ITS_WAY], line.codes - np.float32(1), False
    for pixel in range(len(frame)):
        code = np.floor((line.light[pixel] + line.noise * draws[pixel]) * line.codes + np.float32(0.5))
        clipped |= code > highest
        frame[pixel] = min(code, highest) / line.codes
    line.counts[_CLIPPED] += clipped
    width = np.float32(0)
    for pixel in range(len(frame)):
        width += line.width_weights[pixel] * frame[pixel]
    line.widths[_ON_ITS_WAY] = width


@inlined
def _pass_on(state: tuple[()], turn: int, x: Word, y: Word) -> None:
    for pixel in range(len(y)):
        y[pixel] = x[pixel]
