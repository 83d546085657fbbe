"""Lays out the ledger for a bench's description, and turns its logs into each stage's counts."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from twin.cosim import ledger
from twin.cosim.description import Role
from twin.cosim.events import EVENT_WORDS, MOST_EVENTS
from twin.cosim.ledger import KEPT_DATA, NONE, RING_TURNS, Ledger
from twin.cosim.rig import Rig
from twin.models.block import CHUNK_TURNS, Block
from twin.models.graph import COLUMNS, EMITTED, TIME, Counts, Rows
from twin.models.hardware.kapture import CHANNELS
from twin.models.scheduling.edges import edge_after_times, packed_clock
from twin.models.timing import Source, Stage

MOST_STEPS_AHEAD = 4096
"""Whose noise the bench draws before they come."""
NO_COUNTS = Counts(
    items=0,
    latency_sum_fs=0,
    latency_min_fs=0,
    latency_max_fs=0,
    peak_fill=0,
    stall_cycles=0,
    dropped=0,
    first_drop_turn=-1,
)
_LATCHES = 1 << 20
"""That may wait for the beam, in a long cable. Only the memory that is used gets touched."""
_CALLS = 64
"""Of data functions, that `plan` lists at a time."""
_ENTERED_FS = EMITTED
"""In `Ledger.left`, this column holds the time at which the item had entered."""


class Tracks:
    """A track for each stage of the loop, and one more for each stage whose items go two ways."""

    def __init__(self, rig: Rig) -> None:
        self.rig, self.loop = rig, rig.loop
        self.stages = [
            Stage(node.name, node.clock) if isinstance(node, Source) else node
            for node in self.loop.graph.nodes
        ]
        self.names = [stage.name for stage in self.stages]
        self.counts = dict.fromkeys(self.names, NO_COUNTS)
        self.models: list[Block] = []
        """The timed blocks whose data functions run in Python."""
        groups = [[items for items in stage.emits if items] or [1] for stage in self.stages]
        self._most_group = max(map(max, groups))
        self._places = self._places_needed()
        self._values = 0
        points = self._points()
        tracks = self._tracks(groups)
        rows = min(self.loop.turns * self._most_group + 1, CHUNK_TURNS) + 2 * self._most_group + 64
        bench, words = rig.bench, max(point.words for point in rig.bench.points)
        listeners = max(1, sum(bool(point.listener) for point in bench.points))
        answers = _rows(
            ledger.ANSWER,
            (
                {
                    "track": self.names.index(each.stage),
                    "field": each.field,
                    "floats": each.floats,
                    "is_record": each.is_record,
                }
                for each in bench.answers
            ),
        )
        fields = _rows(
            ledger.LATCH_FIELD,
            (
                {
                    "shift": each.shift,
                    "bits": each.bits,
                    "flip": each.signed << each.bits - 1,
                    "scale": each.scale,
                }
                for each in bench.latch_fields
            ),
        )
        draws = len(rig.noise.uniforms) * 2 * min(MOST_STEPS_AHEAD, rig.setup.steps) if rig.noise else 1
        self.ledger = Ledger(
            cursors=self._cursors(),
            events=np.empty((MOST_EVENTS, EVENT_WORDS), np.int64),
            inbox=np.array(bench.head, np.int64),
            points=points,
            data=np.zeros((len(points), words), np.int64),
            tracks=tracks,
            items=np.empty((len(tracks), self._places), ledger.ITEM),
            groups=np.concatenate(groups).astype(np.int64),
            entered=np.empty((len(tracks), rows, COLUMNS), np.int64),
            left=np.empty((len(tracks), rows, COLUMNS), np.int64),
            kept=np.empty((rows * listeners, KEPT_DATA + words), np.int64),
            calls=np.empty(_CALLS + self._most_group, ledger.CALL),
            # A block may read more of a word than the Verilog carries, and then reads zeros or its neighbours.
            values=np.zeros(self._values + max(block.width for block in self.loop.blocks)),
            answers=answers,
            latches=np.empty((_LATCHES, 2), np.int64),
            latch_fields=fields,
            draws=np.empty(draws, np.float32),
            clocks=np.concatenate([packed_clock(self.loop.turn_clock), packed_clock(rig.source.clock)]),
        )

    def take_logs(self) -> tuple[dict[str, Rows], dict[str, Rows]]:
        """The entries and exits since the last call, which are added to the counts."""
        entered, left, tracks = {}, {}, self.ledger.tracks
        for number, stage in enumerate(self.stages):
            track = tracks[number]
            entered[stage.name] = self.ledger.entered[number, : track["entered_rows"]].copy()
            left[stage.name] = rows = self.ledger.left[number, : track["left_rows"]].copy()
            self.counts[stage.name] = self._counted(stage, rows)._replace(
                peak_fill=int(track["peak_fill"]) if stage.capacity else 0,
                dropped=int(track["dropped"]),
                first_drop_turn=self._first_drop_turn(track),
            )
            rows[:, EMITTED] = 1
        tracks["entered_rows"] = tracks["left_rows"] = 0
        return entered, left

    def _counted(self, stage: Stage, left: Rows) -> Counts:
        counts, graph = self.counts[stage.name], self.loop.graph
        if not len(left):
            return counts
        latencies_fs, edges = left[:, TIME] - left[:, _ENTERED_FS], left.copy()
        if stage.name == "link.fifo" and self.rig.frames_fs:
            # An item is on offer only once its frame is whole.
            frames = np.searchsorted(self.rig.frames_fs, left[:, _ENTERED_FS])
            edges[:, _ENTERED_FS] = np.array(self.rig.frames_fs)[frames]
            del self.rig.frames_fs[: frames[-1]]
        # It has stalled from the edge on which it was first on offer to the one on which it left.
        leaving_clock = graph.exit[graph.index[stage.name]].clock
        edge_after_times(leaving_clock, edges, -1, TIME)
        edge_after_times(leaving_clock, edges, stage.delay_fs, _ENTERED_FS)
        stalls = np.maximum(edges[:, TIME] - edges[:, _ENTERED_FS] - stage.latency_cycles + 1, 0)
        least = int(latencies_fs.min())
        return counts._replace(
            items=counts.items + len(left),
            latency_sum_fs=counts.latency_sum_fs + int(latencies_fs.sum()),
            latency_min_fs=min(counts.latency_min_fs, least) if counts.items else least,
            latency_max_fs=max(counts.latency_max_fs, int(latencies_fs.max())),
            stall_cycles=counts.stall_cycles + int(stalls.sum()),
        )

    def _first_drop_turn(self, track: np.void) -> int:
        if not track["dropped"] or track["first_drop_turn"] != NONE:
            return int(track["first_drop_turn"])
        source = self.rig.source
        return (
            source.clock.edge_from(int(track["first_drop_fs"])) - source.first_cycle
        ) // source.period_cycles

    def _places_needed(self) -> int:
        """A power of two that the items between a block and the next one never reach."""
        turn_fs = self.loop.turn_clock.period_fs
        waiting_turns = sum(_longest_wait_fs(stage, with_stalls=False) for stage in self.stages) // turn_fs
        turns = 2 * self.rig.scenario.rtl.silence_turns + waiting_turns
        in_flight = sum(stage.capacity for stage in self.stages) + turns * self._most_group + 1024
        return 1 << (min(in_flight, self.loop.turns * self._most_group) + _CALLS).bit_length()

    def _ring_of_values(self, width: int, places: int) -> int:
        """Reserve room in `Ledger.values`, and return where it starts."""
        self._values += width * places
        return self._values - width * places

    def _points(self) -> NDArray[np.void]:
        described = self.rig.bench.points
        points, tapped = np.zeros(len(described), ledger.POINT), set()
        for point, row in zip(described, points, strict=True):
            row["role"], row["words"], row["floats"] = point.role, point.words, point.floats
            row["renumbers"], row["keeps"] = point.renumbers, bool(point.listener)
            row["floats_at"] = self._ring_of_values(point.floats, self._places)
            row["track"] = self.names.index(point.stage) if point.stage else NONE
            row["feeder"] = self.names.index(point.feeder) if point.feeder else NONE
            # A stage whose items leave at a second point gets a second track for that one.
            if point.feeder in tapped and point.role in (Role.FOLLOW, Role.LATCH):
                row["feeder"] = len(self.names)
                self.names.append(point.feeder)
            tapped |= {point.feeder} - {""}
        return points

    def _tracks(self, groups: list[list[int]]) -> NDArray[np.void]:
        rig, loop, count = self.rig, self.loop, len(self.stages)
        tracks = np.zeros(len(self.names), ledger.TRACK)
        for name in ("model", "copy", "branch", "late_turn", "first_drop_turn"):
            tracks[name] = NONE
        tracks["least_fs"] = np.iinfo(np.int64).max
        tracks["groups_length"][:count] = list(map(len, groups))
        tracks["groups_at"][:count] = [0, *accumulate(map(len, groups[:-1]))]
        for copy, name in enumerate(self.names[count:], count):
            tracks["copy"][self.names.index(name)] = copy
        acting = {node.name for node in loop.graph.path_to(loop.latch)}
        silence_fs = loop.turn_clock.time_fs(rig.scenario.rtl.silence_turns)
        for number, (stage, track) in enumerate(zip(self.stages, tracks, strict=False)):
            track["branch"], track["numbers_words"] = stage.name not in acting, stage.name in loop.processing
            track["patience_fs"] = silence_fs + sum(map(_longest_wait_fs, self.stages[number : number + 2]))
            if stage.name == "link.fifo":  # it waits for its frame, and behind other bunches
                line = rig.stage("link")
                track["waits_for_frames"] = True
                track["patience_fs"] += loop.turn_clock.time_fs(stage.frame_items - 1)
                track["patience_fs"] += line.clock.time_fs(stage.capacity * max(line.intervals))
            if stage.name in rig.modelled and (block := loop.processing.get(stage.name)):
                track["model"], track["width"] = len(self.models), block.width
                track["values_at"] = self._ring_of_values(block.width + 1, self._places)
                track["draws"] = len(rig.noise.uniforms) if rig.noise and block is loop.controller else 0
                self.models.append(block)
        return tracks

    def _cursors(self) -> NDArray[np.void]:
        rig, source, cursors = self.rig, self.rig.source, np.zeros(1, ledger.CURSOR)
        settings = {
            "turns": self.loop.turns,
            "delay_fs": self.loop.actuator.output_delay_fs,
            "first_watched_edge": source.first_cycle + source.watched,
            "turn_edges": source.period_cycles,
            "last_beat_fs": rig.beat_fs(self.loop.turns - 1, source.beats - 1) + rig.trailing_fs,
            "held_at": self._ring_of_values(len(rig.bench.latch_fields), RING_TURNS),
            "codes_at": self._ring_of_values(CHANNELS, RING_TURNS),
            "adc_field": rig.adc_field,
            "most_group": self._most_group,
        }
        for name, value in settings.items():
            cursors[name] = value
        return cursors


def _rows(dtype: np.dtype[np.void], rows: Iterable[Mapping[str, float]]) -> NDArray[np.void]:
    return np.array([tuple(row[name] for name in dtype.names or ()) for row in rows], dtype)


def _longest_wait_fs(stage: Stage, with_stalls: bool = True) -> int:
    cycles = stage.latency_cycles + max(stage.intervals) + sum(pause.length for pause in stage.pauses)
    stalls_fs = sum(stop - start for start, stop in stage.stalls_fs) if with_stalls else 0
    return min(stage.clock.time_fs(cycles) + stage.delay_fs + stalls_fs, 2**60)
