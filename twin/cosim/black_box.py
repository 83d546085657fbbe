"""A top level with its own controller shows only what goes in and what is latched. This ties the two together.

Its delay is measured by cause and effect: it runs twice without the beam, once with a step in its input, and the
first latched word that differs is that step's answer. In the episode, each sample then belongs to the word that is
latched so much later.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.cosim.description import NEVER, Kept, LatchField, joined
from twin.cosim.exchange import Exchange
from twin.cosim.failures import Failure, FirmwareError
from twin.cosim.rig import Rig
from twin.cosim.session import start
from twin.cosim.tracking import NO_COUNTS
from twin.models.actuators.dac import Dac
from twin.models.block import Block, Word
from twin.models.clock import FS_PER_NS
from twin.models.errors import SimulationError
from twin.models.graph import COLUMNS, EMITTED, TIME, TURN, WORD, Counts, Logs, no_rows
from twin.models.hardware.kapture import BITS, BUNCHES_PER_CYCLE, CHANNELS, MID_CODE
from twin.models.hardware.logic import GAIN_FRACTION_BITS
from twin.models.loop import Loop, find_block

STEP_TURN = 24
STEP_CODES = MID_CODE // 2
MOST_PROBED_TURNS = 4096
Times = NDArray[np.int64]


class _Answer(NamedTuple):
    delay_fs: int
    """From a sample's arrival to the latch of the first word that depends on it."""
    latch_fs: int


@dataclass
class BlackBox:
    rig_for: Callable[[Loop, "BlackBox"], Rig]
    """The same bench around another loop, which reports to another box."""
    is_strobed: bool
    arrivals: list[Kept] = field(default_factory=list)
    latches: list[Kept] = field(default_factory=list)

    def around(self, rig: Rig) -> Rig:
        delay_fs, latch_fs = self._answer_to_a_step(rig)
        _settle_from(rig, latch_fs)
        rig.trailing_fs = delay_fs + _on_the_way_fs(rig)
        rig.completions.append(lambda counts: self._complete(rig, delay_fs, counts))
        rig.unmeasured += ["blocks.controller.stalls"]
        if not self.is_strobed:
            rig.unmeasured += ["dropped", "blocks.controller.dropped"]
        return rig

    def _answer_to_a_step(self, rig: Rig) -> _Answer:
        quiet = joined(self._probed(rig, None).latches)

        @cache
        def first_answer(step_turn: int) -> _Answer | None:
            stepped = self._probed(rig, step_turn)
            arrivals, latches = joined(stepped.arrivals), joined(stepped.latches)
            step_fs = int(arrivals.times_fs[arrivals.turns >= step_turn].min(initial=NEVER))
            without_step = quiet.words[np.searchsorted(quiet.times_fs, latches.times_fs, "right") - 1, 0]
            answers_fs = latches.times_fs[
                (latches.words[:, 0] != without_step) & (latches.times_fs >= step_fs)
            ]
            return _Answer(int(answers_fs[0]) - step_fs, int(answers_fs[0])) if len(answers_fs) else None

        def is_in_another_word(turn: int) -> bool:
            answer = first_answer(turn)
            return not (answer and first and answer.latch_fs == first.latch_fs)

        first = first_answer(STEP_TURN) if len(quiet.times_fs) else None
        if first:
            # Where a word serves several turns, it belongs to the newest sample that has any effect on it.
            later = range(STEP_TURN + 1, STEP_TURN + _turns_per_word(rig))
            count = bisect_left(later, True, key=is_in_another_word)
            return first_answer(STEP_TURN + count) or first
        rtl = rig.scenario.rtl
        port = next(
            point.port for point in rig.bench.points if point.port and point.listener and not point.feeder
        )
        symptom = "gave the same words whatever came in" if len(quiet.times_fs) else "never gave a word"
        raise FirmwareError(
            f"{port} {symptom}, for {rtl.silence_turns} turns (rtl.silence_turns) after a step of half the ADC's range "
            f"in bunch {rig.scenario.select.bunch}, channel {rig.scenario.select.channel}. Check its reset, its "
            "registers and the bunch that it selects."
        )

    def _probed(self, rig: Rig, step_turn: int | None) -> "BlackBox":
        """A box that has heard a run without the beam, whose input steps up in this turn or never."""

        def stimulus(state: tuple[()], turn: int, x: Word, y: Word) -> None:
            y[:] = MID_CODE + STEP_CODES * (step_turn is not None and turn >= step_turn)

        loop, rtl = rig.loop, rig.scenario.rtl
        timed = [replace(block, outcome=None) for block in loop.blocks if block.stages]
        turns = (step_turn or STEP_TURN) + min(rtl.silence_turns, MOST_PROBED_TURNS)
        box = BlackBox(self.rig_for, self.is_strobed)
        probe = self.rig_for(
            Loop([Block("stimulus", (), stimulus, (), CHANNELS), *timed], loop.turn_clock, turns), box
        )
        probe.trailing_fs = _on_the_way_fs(rig)
        with start(probe.built(rtl.simulator), rtl.timeout_s) as session:
            try:
                Exchange(probe, session).run(None)
            except (Failure, SimulationError) as error:
                raise FirmwareError(
                    f"The top level failed while its delay was measured, without the beam: {error}."
                ) from None
        return box

    def _complete(self, rig: Rig, delay_fs: int, counts: dict[str, Counts]) -> None:
        """Give the record the series, logs and counts that a followed controller would have."""
        arrivals, latches, record = joined(self.arrivals), joined(self.latches), rig.record
        turns, turn_fs = arrivals.turns, float(rig.loop.turn_clock.period_fs)
        if not len(turns) or not len(latches.times_fs):
            raise Failure("the top level gave no word to the actuator", 0)
        held, is_applied = self._matched(arrivals.times_fs, latches.times_fs, delay_fs, turn_fs)
        record.series["sample"].values[: len(turns), 0] = _samples(rig, arrivals.words)
        record.series["action"].values[: len(turns), 0] = np.where(
            held >= 0, _actions(rig, latches.words[held]), 0
        )

        entered = np.empty((len(turns), COLUMNS), np.int64)
        entered[:, TIME], entered[:, TURN] = arrivals.times_fs, turns
        entered[:, WORD], entered[:, EMITTED] = np.arange(len(turns)), 1
        left = entered[is_applied]
        left[:, TIME] = latches.times_fs[held[is_applied]]
        logs = Logs(
            dict.fromkeys(record.logged_entries, no_rows()), dict.fromkeys(record.logged_exits, no_rows())
        )
        logs.entered["controller"], logs.left[rig.loop.latch] = entered, left
        record.absorb(logs)

        latencies_fs = (left[:, TIME] - arrivals.times_fs[is_applied]).tolist()
        lost = turns[:0]
        if self.is_strobed:
            lost = _lost_turns(turns, is_applied, _turns_per_word(rig), delay_fs / turn_fs)
        counts["controller"] = NO_COUNTS._replace(
            items=len(left),
            latency_sum_fs=sum(latencies_fs),
            latency_min_fs=min(latencies_fs, default=0),
            latency_max_fs=max(latencies_fs, default=0),
            dropped=len(lost),
            first_drop_turn=int(lost[0]) if len(lost) else NO_COUNTS.first_drop_turn,
        )

    def _matched(
        self, arrivals_fs: Times, latches_fs: Times, delay_fs: int, turn_fs: float
    ) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """For each sample: the word that is held when its answer is due, or -1, and whether that word is its own."""
        due_fs = arrivals_fs + delay_fs
        held = np.searchsorted(latches_fs, due_fs + turn_fs / 2, "right") - 1
        is_own = (held >= 0) & (latches_fs[held] > np.maximum(due_fs - turn_fs / 2, arrivals_fs - 1))
        if self.is_strobed and is_own[0] and len(latches_fs) - held[0] == len(arrivals_fs):
            # One word for each sample: then their order says more than their times, as after a stall.
            return held[0] + np.arange(len(arrivals_fs)), np.ones(len(arrivals_fs), bool)
        return held, is_own


def _samples(rig: Rig, beats: NDArray[np.uint64]) -> NDArray[np.float64]:
    """What our own firmware would make of these beats of four quanta."""
    select, scale = rig.scenario.select, rig.scenario.scale
    codes = (beats[:, select.bunch % BUNCHES_PER_CYCLE] >> BITS * select.channel) % 2**BITS
    per_code: float = scale.gain_word / (2**GAIN_FRACTION_BITS * MID_CODE)
    return np.asarray((codes.astype(float) - scale.offset_code) * per_code)


def _actions(rig: Rig, words: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Of full scale 1. The LLRF's word has an amplitude and then a phase."""
    moves_the_phase = getattr(rig.scenario.actuator, "modulates", "") == "phase"
    moved = rig.bench.latch_fields[1 if moves_the_phase else 0]
    return _codes(words[:, 0], moved) / (1 << moved.bits - 1)


def _turns_per_word(rig: Rig) -> int:
    return getattr(rig.scenario.actuator, "turns_per_word", 1)


def saturations(latches: list[Kept], fields: list[LatchField]) -> int:
    """Words with a value at either end of its range."""
    words = joined(latches).words[:, 0]
    at_an_end = [np.abs(2 * _codes(words, each) + 1) == (1 << each.bits) - 1 for each in fields]
    return int(np.any(at_an_end, axis=0).sum())


def _settle_from(rig: Rig, latch_fs: int) -> None:
    """How far a DAC has settled when the bunch passes depends on when in the turn it latches."""
    dac, setup = rig.scenario.actuator, rig.setup
    if isinstance(dac, Dac):
        later_fs = (latch_fs - dac.clock(setup).time_fs(dac.frame_phase)) % setup.turn_clock.period_fs
        shifted = dac.model_copy(update={"cable_delay_ns": dac.cable_delay_ns + float(later_fs) / FS_PER_NS})
        for block in shifted.analogue(setup):
            find_block(rig.loop.blocks, block.name).state = block.state


def _lost_turns(
    turns: Times, is_applied: NDArray[np.bool_], turns_per_word: int, delay_turns: float
) -> Times:
    """Those that should have had a word. The last few may be waiting for a later sample to push them out."""
    first = int(np.argmax(is_applied))
    is_due = ((turns - turns[first]) % turns_per_word == 0) & (turns <= turns[-1] - int(delay_turns))
    lost: Times = turns[is_due & ~is_applied]
    return lost


def _codes(words: NDArray[np.uint64], field: LatchField) -> NDArray[np.int64]:
    half = 1 << field.bits - 1
    return ((words >> field.shift & 2 * half - 1).astype(np.int64) ^ field.signed * half) - half


def _on_the_way_fs(rig: Rig) -> int:
    """Longer than the link takes, and than a word waits for its slot."""
    loop = rig.loop
    stages = [rig.stage(name) for name in ("link.fifo", "link") if name in loop.graph.index]
    link_fs = sum(
        stage.clock.time_fs(stage.latency_cycles + stage.capacity) + stage.delay_fs for stage in stages
    )
    return link_fs + loop.turn_clock.time_fs(1 + _turns_per_word(rig))
