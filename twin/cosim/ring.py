"""The beam, the link and the actuator for a cocotb bench of your own."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from cocotb.simtime import get_sim_time
from cocotb.triggers import Timer
from numpy.typing import NDArray

from twin.cosim.faults import first_lost_fault
from twin.cosim.stepping import Analogue, stepper
from twin.engines.record import Record
from twin.models.block import CHUNK_TURNS
from twin.models.errors import InputError
from twin.models.graph import TIME, TURN
from twin.models.hardware.kapture import bunch_codes, quantum
from twin.models.loop import find_block
from twin.models.part import Setup
from twin.models.scheduling.schedule import Schedule
from twin.scenario import Scenario, load


@dataclass(frozen=True)
class Arrival:
    """The watched bunch of one turn, as it leaves the link's receiver."""

    turn: int
    time_fs: int
    """From the episode's start."""
    beat: int
    """The receiver's word: 64-bit quanta, the earliest bunch lowest."""
    code: int
    """The watched channel's 12 bits."""
    sample: float
    """That code after gain and offset, of full scale 1."""


class Ring:
    """One episode. Your design stands for all between the link's receiver and the actuator's input.

    Example:
        ring = Ring("betatron")
        async for arrival in ring.arrivals():
            ring.act(-0.5 * arrival.sample)
        print(ring.series["position_mm"])

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario of one bunch. Its controller is not used.
        episode: The episode's number, which sets its noise and its clocks' phases.
    """

    def __init__(self, scenario: Scenario | str | Path, episode: int = 0) -> None:
        self.scenario = load(scenario).ring("A cocotb bench")
        if self.scenario.beam.wiring:
            raise InputError(
                "A cocotb bench gets one bunch, and this is a whole ring. Use controller.kind = 'rtl' for that."
            )
        self.setup = Setup(self.scenario, episode)
        self._loop = loop = self.scenario.loop(self.setup)
        if fault := first_lost_fault(loop, self.setup, ("link.fifo", "link"), sends_impostors=False):
            raise InputError(f"{fault}, which a cocotb bench does not play. Remove that fault.")
        self._record = Record(loop)
        self._analogue = Analogue(self._record)
        self._origin_fs = 0
        self._scale = stepper(find_block(loop.blocks, "scale"), None)
        own = [find_block(loop.blocks, block.name) for block in self.scenario.actuator.build(self.setup)]
        steps = {block.stages[0].name: stepper(block, None) for block in own if block.step}
        stages = [loop.graph.stage(loop.graph.index[stage.name]) for block in own for stage in block.stages]
        self._actuator = [(stage, steps.get(stage.name), cycle(stage.emits)) for stage in stages]
        self._free_edges = [0] * len(self._actuator)

    @property
    def series(self) -> dict[str, NDArray[np.floating]]:
        """What the beam has done so far, a value a turn."""
        recorded = self._record.series.items()
        tables = {name: series.values[: self._analogue.turn] for name, series in recorded if not series.block}
        return {name: table[:, 0] if table.shape[1] == 1 else table for name, table in tables.items()}

    async def arrivals(self) -> AsyncIterator[Arrival]:
        """Start the episode now, and yield each turn at the simulated time at which the link delivers it."""
        self._origin_fs = round(get_sim_time("fs"))
        for turn, time_fs in self._deliveries():
            if (wait_fs := time_fs - self._now_fs()) > 0:
                await Timer(wait_fs, "fs", round_mode="ceil")
            yield self._arrival(turn, time_fs)

    def act(self, *action: float) -> int | None:
        """Hand the actuator an action of full scale 1 now. Returns its latch time, unless it is decimated."""
        if len(action) != self._loop.actions:
            raise InputError(f"act() got {len(action)} values, and this actuator takes {self._loop.actions}.")
        time_fs, word = self._now_fs(), np.array(action, np.float32).astype(np.float64)
        edge = self._actuator[0][0].clock.edge_from(time_fs)
        for number, (stage, step, emits) in enumerate(self._actuator):
            edge = max(edge, self._free_edges[number])
            while any((edge - pause.first) % pause.period < pause.length for pause in stage.pauses):
                edge += 1
            self._free_edges[number] = edge + stage.intervals[0]
            word = step(self._analogue.turn, -1, word) if step else word
            if not next(emits):
                return None
            leaving = self._loop.graph.exit[self._loop.graph.index[stage.name]].clock
            edge = leaving.edge_after(stage.clock.time_fs(edge) + stage.delay_fs) + stage.latency_cycles - 1
            time_fs = leaving.time_fs(edge)
        self._analogue.latch(time_fs, word)
        return time_fs

    def _now_fs(self) -> int:
        return round(get_sim_time("fs")) - self._origin_fs

    def _deliveries(self) -> Iterator[tuple[int, int]]:
        loop = self._loop
        schedule = Schedule(loop.graph, loop.processing, ["select"], [])
        for first_turn in range(0, loop.turns, CHUNK_TURNS):
            rows = schedule.advance(min(first_turn + CHUNK_TURNS, loop.turns)).entered["select"]
            yield from map(tuple, rows[:, [TURN, TIME]].tolist())

    def _arrival(self, turn: int, time_fs: int) -> Arrival:
        scenario = self.scenario
        while self._analogue.turn <= turn:
            codes = self._analogue.advance()
        per_beat, streamed = scenario.link.quanta_per_beat, scenario.link.streamed_bunches(scenario.machine)
        first = scenario.select.bunch // per_beat * per_beat
        bunches = range(first, min(first + per_beat, streamed))
        rows = bunch_codes(codes, scenario.digitiser.charges(self.setup)[bunches])
        beat = sum(
            quantum(bunch, row) << 64 * (bunch - first) for bunch, row in zip(bunches, rows, strict=True)
        )
        code = codes[[scenario.select.channel, *scenario.select.more_channels]]
        sample = self._scale(turn, -1, code)
        return Arrival(turn, time_fs, beat, int(code[0]), float(sample[0]))
