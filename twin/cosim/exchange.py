"""One episode between a bench and the models. The turns pass in kernels; this does what lies between chunks."""

from collections.abc import Callable

import numpy as np

from twin.cosim import following
from twin.cosim.description import Kept, Role
from twin.cosim.events import DATA, Events, Fate, fates_of, fills_of, points_of
from twin.cosim.failures import Failure
from twin.cosim.ledger import KEPT_DATA, KEPT_POINT, KEPT_TIME, KEPT_TURN, NONE
from twin.cosim.model_calls import entry_for, runner
from twin.cosim.rig import Rig
from twin.cosim.session import Session
from twin.cosim.tracking import Tracks
from twin.models.block import CHUNK_TURNS
from twin.models.errors import InputError
from twin.models.graph import Logs

PROGRESS_TURNS = 512
COMPILING_TURNS = {"library": 1024, "program": 50_000}
"""From so many turns on, compiling the loop of the models repays itself."""
PROBLEMS = {
    Fate.UNKNOWN_DATA: "is X or Z in valid data",
    Fate.UNKNOWN_HANDSHAKE: "has a valid or a ready that is X or Z",
    Fate.WITHDRAWN: "changed or was withdrawn while its ready was low: the core ignores tready",
}


class Exchange:
    def __init__(self, rig: Rig, session: Session) -> None:
        self.rig, self.session, self.loop = rig, session, rig.loop
        self._first_message = rig.bench.first_message()
        self.tracks = Tracks(rig)
        self.ledger = self.tracks.ledger
        self.cursor = self.ledger.cursors[0]
        self.cursor["address"], self.cursor["handle"] = session.address, session.handle
        self._take_events = entry_for(following.take_events, self.ledger, 0)
        self._surplus = self.ledger.events[:0].copy()

    def run(self, progress: Callable[[int], object] | None) -> None:
        """Play the episode to its end, read the registers, and give the record its logs."""
        rig, cursor = self.rig, self.cursor
        if rig.noise:
            rig.noise.external[0] = True
        compile_it = self.loop.turns >= COMPILING_TURNS[self.session.compiled.harness]
        uniforms = rig.noise.uniforms if rig.noise else None
        drive = runner(self.ledger, rig.record, self.tracks.models, uniforms, compile_it)
        self._take(self.session.exchange(self._first_message))
        shown_turns = 0
        while (status := drive()) != following.OVER:
            if status == following.ASK:
                self._take(self._surplus if len(self._surplus) else self.session.exchange(self.ledger.inbox))
            elif status == following.LOGS_FULL:
                self._absorb()
            elif status == following.NEXT_CHUNK:
                turn = int(cursor["allowed_turns"])
                if turn % CHUNK_TURNS == 0:
                    self.loop.prepare(turn, min(CHUNK_TURNS, self.loop.turns - turn))
                cursor["allowed_turns"] += PROGRESS_TURNS
                if progress:
                    progress(turn - shown_turns)
                shown_turns = turn
            else:
                # What came before may be the cause, and an assertion says best what happened.
                self.session.check_log()
                self._absorb()
                raise self._fault(status)
        if progress:
            progress(self.loop.turns - shown_turns)
        self._read_registers()
        self.session.check_log()
        self._absorb()

    def turn_now(self) -> int:
        return self.rig.turn_at(int(self.cursor["now_fs"]))

    def _take(self, events: Events) -> None:
        """Icarus may send more than there is room for. Those of one instant must stay together."""
        room = len(self.ledger.events)
        count = (
            len(events)
            if len(events) <= room
            else int(np.searchsorted(events[:, 0], events[room, 0])) or room
        )
        self.ledger.events[:count], self._surplus = events[:count], events[count:]
        self._take_events(self.ledger, count)

    def _read_registers(self) -> None:
        points, is_finished = self.rig.bench.points, False
        while not is_finished:
            events = self.session.exchange(self.ledger.inbox)
            is_finished = bool(events[-1, DATA])
            columns = (points_of(events), fates_of(events), fills_of(events), events[:, DATA])
            for number, fate, fill, data in zip(*(column[:-1].tolist() for column in columns), strict=True):
                if names := self.rig.status_points.get(number):
                    self.rig.statuses[names[fill]] = None if fate else data
                elif message := points[number].message:
                    raise Failure(message(fill, data), self.turn_now())

    def _absorb(self) -> None:
        rows = self.ledger.kept[: self.cursor["kept_rows"]]
        self.cursor["kept_rows"] = 0
        for number, point in enumerate(self.rig.bench.points):
            if point.listener and len(own := rows[rows[:, KEPT_POINT] == number]):
                words = own[:, KEPT_DATA : KEPT_DATA + point.words].astype(np.uint64)
                point.listener(Kept(own[:, KEPT_TURN], own[:, KEPT_TIME], words))
        entered, left = self.tracks.take_logs()
        record, counts = self.rig.record, self.tracks.counts
        if "link" in counts and counts["link"].dropped and counts["link.fifo"].dropped:
            raise InputError(
                "The rtl engine cannot place a link fault by its turn once link.fifo has overflowed. "
                "Deepen that FIFO, or use --engine compiled."
            )
        record.absorb(
            Logs(
                {name: entered[name] for name in record.logged_entries},
                {name: left[name] for name in record.logged_exits},
            )
        )

    def _fault(self, status: int) -> Failure:
        cursor, ledger = self.cursor, self.ledger
        point, number = self.rig.bench.points[cursor["fault_point"]], int(cursor["fault_track"])
        if status == following.COMPLAINT and point.message:
            return Failure(
                point.message(int(cursor["fault_fill"]), int(cursor["fault_data"])), self.turn_now()
            )
        turn, name, track = self.turn_now(), self.tracks.names[number], ledger.tracks[number]
        held = int(track["coming"] - track["oldest"]) if number != NONE else 0
        if held:
            turn = int(ledger.items[number, track["oldest"] % ledger.items.shape[1]]["turn"])
        if status == following.NO_DRAWS:
            problem = "kf_pcg32_uniform.m_axis has not given this step's draws, which take 32 fabric clocks an action"
            return Failure(problem, turn)
        if status == following.SILENT:
            point = next(each for each in self.rig.bench.points if each.feeder == name)
            problem = (
                f"has been silent for {self.rig.scenario.rtl.silence_turns} turns (rtl.silence_turns), while "
                f"'{name}' holds {held} of the {track['words']} words that it took"
            )
            if track["late_turn"] != NONE:
                # Words are matched in order, so after a loss each seems to take a step longer.
                turn = int(track["late_turn"])
                problem = f"lost the word of this turn. At the end it {problem}"
        elif status == following.UNEXPECTED:
            problem = "gave a word that no input accounts for. It must give one word for each that it takes"
        else:
            problem = PROBLEMS[Fate(cursor["fault_fill"])]
        suspect = self.rig.suspects.get(name, "") if point.role != Role.NOISE else ""
        return Failure(
            f"{point.port or f'The output of {name!r}'} {problem}{suspect and f'. {suspect}'}", turn
        )
