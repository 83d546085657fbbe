"""An oscillator after the controller: it drives a mode, sweeps for the tune, or cleans chosen bunches."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from twin.bunches.beam import Bunches
from twin.bunches.beam_tables import PlaneName
from twin.bunches.buckets import Chosen, chosen_of
from twin.models.block import Block
from twin.models.bunches.frames import frame_of
from twin.models.bunches.lanes import LANES, Floats, FrameWord, copy_lanes, every, in_lanes
from twin.models.jit import inlined, kernel
from twin.models.part import Insert, Setup, register
from twin.models.simd import fused, load, store
from twin.models.timing import delay

_FOR_EVER = 2**40
_CHOSEN, _COSINES, _SINES = range(3)
"""The rows of `_Oscillator.by_bunch`."""


@register("blocks", "oscillator")
class Oscillator(Insert):
    """Adds cos((mode + tune) w0 t) to the actions of some bunches, for a while."""

    after: str = "controller"
    """The name of the block that it follows."""
    plane: PlaneName | None = None
    """By default the first of `beam.planes`."""
    amplitude: float = Field(ge=0, le=1)
    """Of the DAC's full scale."""
    modes: tuple[int, ...] = Field((0,), min_length=1)
    """The first is driven. With `period_turns`, each of the others follows in turn."""
    tune: float | None = Field(None, gt=0)
    """By default the beam's."""
    span: float = Field(0.0, ge=0, le=1)
    """The tune is swept upwards over this width, again and again."""
    sweep_turns: int = Field(1000, ge=2, le=_FOR_EVER)
    """The length of one sweep."""
    bunches: Chosen | None = None
    """A list of buckets, or ranges such as "0:30". By default all."""
    start_turn: int = Field(0, ge=0, le=_FOR_EVER)
    """The drive starts with the actions that follow this turn's samples."""
    turns: int | None = Field(None, ge=0, le=_FOR_EVER)
    """The length of the drive. By default it lasts."""
    feedback: bool = True
    """Whether the feedback of these bunches stays on during the drive."""
    free_turns: int = Field(0, ge=0, le=_FOR_EVER)
    """After the drive, their feedback is off for so long."""
    period_turns: int | None = Field(None, ge=1, le=_FOR_EVER)
    """All this is repeated so often."""
    cleans: bool = False
    """These bunches are meant to be lost: their feedback is off during the drive, and GO needs them gone."""

    @model_validator(mode="after")
    def _fits_its_period(self) -> Self:
        if self.period_turns and (self.turns or 0) + self.free_turns > self.period_turns:
            raise ValueError("turns and free_turns do not fit into period_turns. Lengthen that")
        if len(self.modes) > 1 and not self.period_turns:
            raise ValueError("several modes need period_turns, the time for each. Give it")
        if self.cleans and self.bunches is None:
            raise ValueError("cleaning needs the bunches that are to go. List them under bunches")
        return self

    @property
    def lasts(self) -> bool:
        return bool(self.period_turns) or self.turns is None

    @property
    def keeps_feedback_off(self) -> bool:
        """Of bunches that are meant to stay: for good, or again and again."""
        return self.lasts and not self.cleans and (not self.feedback or self.free_turns > 0)

    @property
    def end_turn(self) -> int:
        """Of one that does not last: from this turn on the loop is left alone."""
        return self.start_turn + (self.turns or 0) + self.free_turns

    def chosen(self, buckets: int) -> NDArray[np.bool_]:
        return chosen_of(self.bunches, buckets, "The oscillator's bunches")

    def left_as_set(self, key: str, value: float, setup: Setup) -> dict[str, object]:
        plane = self.plane or setup.table("beam", Bunches).planes[0]
        return {"tune": value} if key == f"beam.{plane}.tune" and self.tune is None else {}

    def build(self, setup: Setup) -> list[Block]:
        frame, beam = frame_of(setup), setup.table("beam", Bunches)
        name = next(key for key, each in setup.scenario.blocks.items() if each is self)
        plane = beam.tracked_plane(self.plane, f"blocks.{name}.plane")
        chosen = chosen_of(self.bunches, frame.buckets, f"blocks.{name}.bunches")
        state = _Oscillator(
            buckets=frame.buckets,
            row=frame.planes.index(plane) * frame.padded,
            amplitude=self.amplitude,
            tune=(self.tune or beam.motion(plane, setup.machine).tune) % 1,
            span=self.span,
            sweep_turns=self.sweep_turns,
            start_turn=self.start_turn,
            turns=_FOR_EVER if self.turns is None else self.turns,
            mutes=self.cleans or not self.feedback,
            free_turns=self.free_turns,
            period_turns=self.period_turns or 2 * _FOR_EVER,
            modes=np.array([mode % frame.buckets for mode in self.modes]),
            tabulated_mode=np.full(1, -1),
            by_bunch=in_lanes([chosen] * 3).reshape(3, -1),
        )
        word = frame.word("action")
        return [Block(name, [delay(name, setup.fabric_clock)], _add_drive, state, takes=word, gives=word)]


class _Oscillator(NamedTuple):
    buckets: int
    row: int
    amplitude: float
    tune: float
    span: float
    sweep_turns: int
    start_turn: int
    turns: int
    mutes: bool
    free_turns: int
    period_turns: int
    modes: NDArray[np.int64]
    tabulated_mode: NDArray[np.int64]
    by_bunch: Floats


@inlined
def _add_drive(source: _Oscillator, turn: int, x: FrameWord, y: FrameWord) -> None:
    copy_lanes(x, 0, y, 0, len(y))
    repeat, elapsed = divmod(turn - source.start_turn, source.period_turns)
    if repeat < 0 or elapsed >= source.turns + source.free_turns:
        return
    mode, driving = source.modes[repeat % len(source.modes)], elapsed < source.turns
    width = source.by_bunch.shape[1]
    if mode != source.tabulated_mode[0]:
        source.tabulated_mode[0] = mode
        _tabulate(source.by_bunch, source.buckets, mode + source.tune)
    # Over a whole sweep, what the tune adds to the phase in its second half makes up for its first.
    swept = elapsed % source.sweep_turns
    periods = source.tune * elapsed + source.span * swept * (swept / source.sweep_turns - 1) / 2
    angle, amplitude = 2 * math.pi * (periods - math.floor(periods)), source.amplitude * driving
    cosine, minus_sine = every(amplitude * math.cos(angle)), every(-amplitude * math.sin(angle))
    muting = every(-1.0 if source.mutes or not driving else 0.0)
    for block in range(0, width, LANES):
        action = load(x, source.row + block, LANES)
        action = fused(action * muting, load(source.by_bunch, _CHOSEN * width + block, LANES), action)
        action = fused(cosine, load(source.by_bunch, _COSINES * width + block, LANES), action)
        action = fused(minus_sine, load(source.by_bunch, _SINES * width + block, LANES), action)
        store(y, source.row + block, action)


@kernel
def _tabulate(by_bunch: Floats, buckets: int, periods_in_a_turn: float) -> None:
    for bucket in range(buckets):
        angle, chosen = 2 * math.pi * periods_in_a_turn * bucket / buckets, by_bunch[_CHOSEN, bucket]
        by_bunch[_COSINES, bucket], by_bunch[_SINES, bucket] = (
            chosen * math.cos(angle),
            chosen * math.sin(angle),
        )
