"""When each item leaves each stage, or where it is dropped, worked out chunk by chunk without any data."""

from collections.abc import Collection

import numpy as np

from twin.engines.layout import pack
from twin.engines.recurrence import advance
from twin.models.block import CHUNK_TURNS
from twin.models.errors import SimulationError
from twin.models.graph import COLUMNS, Counts, Graph, Logs, Rows
from twin.models.timing import Source

_MOST_LOG_ROWS = 4 * CHUNK_TURNS


class Schedule:
    def __init__(
        self,
        graph: Graph,
        renumbering: Collection[str] = (),
        entries: Collection[str] = (),
        exits: Collection[str] = (),
    ) -> None:
        """`renumbering` stages make words of their own. `entries` and `exits` name the stages to log."""
        self.graph = graph
        self.tables = pack(graph, renumbering, entries, exits)
        self._entries = {name: graph.index[name] for name in entries}
        self._exits = {name: graph.index[name] for name in exits}
        self._most_emitted = [1 if isinstance(node, Source) else max(1, *node.emits) for node in graph.nodes]
        self._turn = 0

    def advance(self, until_turn: int) -> Logs:
        """Follow every item that is sampled before `until_turn` as far as is known without later ones."""
        # A sweep adds a bounded number of rows to each log, so a bound on sweeps keeps them apart.
        widest = max((self._most_emitted[number] for number in self._entries.values()), default=1)
        sweeps = max(1, min(4 * (until_turn - self._turn) + 256, _MOST_LOG_ROWS, 2**20 // widest))
        self._turn = until_turn
        done, logs = self._sweep(until_turn, sweeps)
        parts = [logs]
        while not done:
            done, logs = self._sweep(until_turn, sweeps)
            parts.append(logs)
        return join_logs(parts)

    def finish(self) -> dict[str, Counts]:
        """The counts by stage, after the last turn. Raises if the pipeline is stuck."""
        stages, progress = self.tables.stages, self.tables.progress
        held = progress["created"] - progress["left"]
        if held.any():
            offering = (progress["visible"] > progress["left"]).tolist()
            full = (stages["capacity"] > 0) & (held >= stages["capacity"])
            self.graph.check_for_deadlock(offering, full.tolist())
            if (
                any(offering[number] for number in self.tables.sources["stage"])
                and (held >= stages["room"]).any()
            ):
                crowded = self.graph.nodes[np.flatnonzero(held >= stages["room"])[-1]].name
                raise SimulationError(f"Items pile up in '{crowded}', which has no capacity. Give it one.")
            progress["peak_fill"] = np.maximum(progress["peak_fill"], held * (stages["capacity"] > 0))
        rows = progress[list(Counts._fields)].tolist()
        return {
            node.name: Counts(*row) if row[0] else Counts(*row)._replace(latency_min_fs=0)
            for node, row in zip(self.graph.nodes, rows, strict=True)
        }

    def _sweep(self, until_turn: int, sweeps: int) -> tuple[bool, Logs]:
        entry_rows, exit_rows = self.tables.progress["entry_row"], self.tables.progress["exit_row"]
        starts, size = [], 0
        for number in self._entries.values():
            starts.append(size)
            entry_rows[number], size = size, size + sweeps * self._most_emitted[number]
        for number in self._exits.values():
            starts.append(size)
            exit_rows[number], size = size, size + sweeps
        log = np.empty((size, COLUMNS), np.int64)
        done = advance(self.tables, until_turn, log, sweeps)
        start = iter(starts)
        entered = {name: log[next(start) : entry_rows[number]] for name, number in self._entries.items()}
        left = {name: log[next(start) : exit_rows[number]] for name, number in self._exits.items()}
        if not done:
            entered, left = _copied(entered), _copied(left)
        return done, Logs(entered, left)


def join_logs(parts: list[Logs]) -> Logs:
    if len(parts) == 1:
        return parts[0]
    return Logs(
        {name: np.concatenate([part.entered[name] for part in parts]) for name in parts[0].entered},
        {name: np.concatenate([part.left[name] for part in parts]) for name in parts[0].left},
    )


def _copied(logs: dict[str, Rows]) -> dict[str, Rows]:
    """Copies let go of the mostly unused buffer."""
    return {name: rows.copy() for name, rows in logs.items()}
