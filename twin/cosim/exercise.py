"""A user's core on its own, in a small bench that plays words into it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.cosim.build import Simulator, build
from twin.cosim.cores import UserCore, Words
from twin.cosim.description import Bench, Role, TapPoint, joined, words_for
from twin.cosim.design import Design
from twin.cosim.events import DATA, TIME_FS, WAKE, Events, Fate, fates_of, fills_of, points_of
from twin.cosim.session import Session, Window, start
from twin.models.errors import SimulationError
from twin.models.part import Setup

QUIET_CYCLES = 50
MOST_BEATS = 1 << 15
"""In one block."""
_NO_MESSAGE = np.zeros(0, np.int64)


class CoreTraffic(NamedTuple):
    """How the words come. With none of these, they follow each other as fast as the core takes them."""

    period_cycles: int = 0
    """The least from one step to the next."""
    waits: bool = False
    """Each step waits until the one before it is answered."""
    pauses: bool = False
    stalls: bool = False
    """The output is not always ready."""


class Played(NamedTuple):
    answers: Words
    offered: NDArray[np.int64]
    """The clock on which each beat was first on offer."""
    answered: NDArray[np.int64]
    changed: NDArray[np.int64]
    """The clocks on which the output's data differed from those before, if the core has no valid."""


class Misbehaved(SimulationError):
    """The core broke a rule of the stream."""


@dataclass
class Exercise:
    """The bench. A step is one beat, or in the whole ring all of a turn's bunches."""

    core: UserCore
    setup: Setup
    traffic: CoreTraffic
    lanes: int
    """Words in a step."""
    quiet_cycles: int = QUIET_CYCLES
    """For which a block goes on after its last answer, in case there are more."""
    bench: Bench = field(default_factory=Bench)

    def __post_init__(self) -> None:
        bench, core = self.bench, self.core
        self.beats = -(-self.lanes // core.samples.channels)
        self._blocks = self._steps = 0
        bench.clock("aclk", self.setup.fabric_clock)
        self._field = bench.new_field(2)
        core.place(bench, self.setup)
        bench.wires(cycle=32, player_lacks=1)
        self._offer = tap_offers(bench, TapPoint(Role.KEEP, port="s_axis_tready"), core, fill="cycle")
        answer = TapPoint(Role.KEEP, port="m_axis_tdata", words=words_for(core.actions.beat_bits))
        moves, bits = "m_axis_tvalid && m_axis_tready", core.actions.beat_bits
        self._answer = bench.tap(answer, "aclk", moves, "m_axis_tdata", bits, fill="cycle")
        watch_the_rules(bench, self._answer, bits)
        bench.add(f"logic [{bits - 1}:0] earlier;", "always @(posedge aclk) earlier <= m_axis_tdata;")
        changes = f"{core.controller.is_strobed:d} && m_axis_tdata !== earlier"
        self._change = bench.tap(TapPoint(Role.KEEP), "aclk", changes, fill="cycle")
        self._done = bench.point(TapPoint(Role.KEEP))
        self._place_the_player()

    def _place_the_player(self) -> None:
        bench, core, traffic = self.bench, self.core, self.traffic
        turn_cycles = self.setup.turn_clock.period_fs / self.setup.fabric_clock.period_fs
        patience = round(self.setup.scenario.rtl.silence_turns * turn_cycles) + QUIET_CYCLES
        # A core that reads its data without looking at valid then gives other answers.
        clears_in_pauses = traffic.pauses and not core.controller.is_strobed
        flags = traffic.waits << 3 | traffic.pauses << 2 | traffic.stalls << 1 | clears_in_pauses
        # In the order in which kf_bench_player reads them. The first is the address of the words, known below.
        settings = [0, traffic.period_cycles, patience, self.quiet_cycles, self.beats, flags]
        parameters = {"FIELD": self._field, "TABLE": bench.table(settings), "DONE": self._done}
        bench.place(
            "kf_bench_player",
            "player",
            {**parameters, "WIDTH": core.samples.beat_bits},
            clk="aclk",
            data="s_axis_tdata",
            valid="s_axis_tvalid",
            first="s_axis_tuser",
            last="s_axis_tlast",
            turn_clock="turn_clock",
            ready="s_axis_tready",
            answer_valid="m_axis_tvalid",
            answer_ready="m_axis_tready",
            cycle="cycle",
            lacks="player_lacks",
        )
        bench.lacking.append("player_lacks")
        settings[0] = len(bench.first_message())
        self._inbox = bench.first_message()

    def design(self) -> Design:
        return self.bench.design(MOST_BEATS * words_for(self.core.samples.beat_bits))

    @contextmanager
    def running(
        self, simulator: Simulator, waveform: Path | None = None, coverage: bool = False
    ) -> Iterator[Session]:
        """The core from its reset on, with its registers written."""
        compiled = build(self.design(), simulator, "program", waves=bool(waveform), coverage=coverage)
        self._blocks = self._steps = 0
        with start(
            compiled, self.setup.scenario.rtl.timeout_s, Window(waveform) if waveform else None
        ) as session:
            yield session

    def once(self, samples: Words, simulator: Simulator, waveform: Path | None = None) -> Played:
        with self.running(simulator, waveform) as session:
            played = self.play(session, samples)
            session.check_log()
        return played

    def play(self, session: Session, samples: Words) -> Played:
        """Give it some more steps, and wait for their answers."""
        padded = np.zeros((len(samples), self.beats * self.core.samples.channels), np.int64)
        padded[:, : self.lanes] = samples
        self._blocks += 1
        self._inbox[self._field : self._field + 2] = self._blocks, len(samples) * self.beats
        batches = [session.exchange(np.concatenate((self._inbox, self.core.samples.packed(padded).ravel())))]
        while not (self._done in points_of(batches[-1]) or len(self._complaints(batches[-1]))):
            batches.append(session.exchange(_NO_MESSAGE))
        events = np.concatenate(batches)
        self._tell_listeners(events)
        try:
            played = self._read(events, len(samples))
        except Misbehaved:
            session.check_log()
            raise
        self._steps += len(samples)
        return played

    def _tell_listeners(self, events: Events) -> None:
        """Those that others have added to the bench. They get neither turns nor data."""
        for number, point in enumerate(self.bench.points):
            if point.listener and len(own := events[points_of(events) == number]):
                point.listener(joined([])._replace(times_fs=own[:, TIME_FS]))

    def _complaints(self, events: Events) -> Events:
        fates = fates_of(events)
        breaks_a_rule = (fates >= Fate.UNKNOWN_DATA) & (fates < Fate.MORE_DATA)
        return events[breaks_a_rule | self._is_a_notice[points_of(events)]]

    @cached_property
    def _is_a_notice(self) -> NDArray[np.bool_]:
        """By the number of a point."""
        table = np.zeros(WAKE + 1, bool)
        table[: len(self.bench.points)] = [bool(point.message) for point in self.bench.points]
        return table

    def _read(self, events: Events, steps: int) -> Played:
        points, is_main = points_of(events), fates_of(events) == Fate.ENTERS
        offers, answers, changes = (
            events[(points == each) & is_main] for each in (self._offer, self._answer, self._change)
        )
        if len(first := self._complaints(events)[:1]):
            raise self._complaint(first, int(np.searchsorted(answers[:, TIME_FS], first[0, TIME_FS])))
        early = np.flatnonzero(answers[: len(offers), TIME_FS] < offers[: len(answers), TIME_FS])
        if len(early) or len(answers) > len(offers):
            beat = int(early[0]) if len(early) else len(offers)
            raise self._error(beat, "m_axis_tvalid", "gave more answers than the core has taken samples")
        if len(answers) < steps * self.beats:
            raise self._silence(events[points == self._done], fills_of(offers), fills_of(answers))
        # A wide answer's higher words are reported first, and its lowest last.
        words = np.roll(events[points == self._answer, DATA].reshape(len(answers), -1), 1, axis=1)
        given = self.core.actions.unpacked(words).reshape(steps, -1)[:, : self.lanes]
        return Played(given, fills_of(offers), fills_of(answers), fills_of(changes))

    def _complaint(self, event: Events, beat: int) -> Misbehaved:
        point, fate = self.bench.points[points_of(event)[0]], fates_of(event)[0]
        if point.message:
            return Misbehaved(point.message(int(fills_of(event)[0]), int(event[0, DATA])))
        if fate == Fate.WITHDRAWN:
            return self._error(beat, "m_axis_tready", "is ignored: a stalled answer changed or was withdrawn")
        if fate == Fate.UNKNOWN_DATA:
            return self._error(beat, point.port, "is X or Z in valid data")
        return self._error(beat, point.port.replace("tdata", "tvalid"), "is X or Z")

    def _silence(self, done: Events, offered: NDArray[np.int64], answered: NDArray[np.int64]) -> Misbehaved:
        still_offers, taken = done[0, DATA], fills_of(done)[0]
        if still_offers and taken == len(answered):
            return self._error(
                len(answered), "s_axis_tready", "stays low, so the core never takes the sample"
            )
        if self.traffic.stalls:
            problem = "is ignored, or the core takes samples it has no room for: answers were lost"
            return self._error(len(answered), "m_axis_tready", problem)
        # Answers are matched in order, so after a loss each seems to take a step longer.
        latencies = answered - offered[: len(answered)]
        late = np.flatnonzero(2 * (latencies - latencies[:1]) >= max(self.traffic.period_cycles, 1))
        beat = int(late[0]) if len(late) else len(answered)
        return self._error(beat, "m_axis_tvalid", "stays low, so the core never answers")

    def _error(self, beat: int, standard: str, problem: str) -> Misbehaved:
        port = self.core.pins.first_port(standard, "m_axis_tvalid", "m_axis_tdata")
        return Misbehaved(f"at sample {self._steps + beat // self.beats}, {port} {problem}")


def watch_the_rules(
    bench: Bench, point: int, bits: int, shadow: tuple[str, str] = ("m_axis_tvalid", "m_axis_tdata")
) -> None:
    """Of the core's output stream. `shadow` has the valid and the data of a second copy, which must be the same."""
    bench.place(
        "kf_bench_rules",
        "rules",
        {"POINT": point, "WIDTH": bits},
        clk="aclk",
        valid="m_axis_tvalid",
        ready="m_axis_tready",
        data="m_axis_tdata",
        shadow_valid=shadow[0],
        shadow_data=shadow[1],
    )


def tap_offers(bench: Bench, point: TapPoint, core: UserCore, fill: str = "0") -> int:
    """A word enters the core when it is first on offer. One with `ap_ctrl` works on it long before it takes it."""
    bench.add(
        "logic offer_waits = 0;",
        "always @(posedge aclk) if (running) offer_waits <= s_axis_tvalid && !s_axis_tready;",
    )
    return bench.tap(
        point, "aclk", "s_axis_tvalid && !offer_waits", "s_axis_tdata", core.samples.beat_bits, fill=fill
    )
