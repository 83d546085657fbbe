"""When each item leaves each stage, or where it is dropped, worked out chunk by chunk without any data."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from twin.models.block import CHUNK_TURNS
from twin.models.errors import SimulationError
from twin.models.graph import COLUMNS, Counts, Graph, Logs
from twin.models.scheduling.packing import pack
from twin.models.scheduling.recurrence import DONE, LOG_FULL, advance, copy_live_items

BATCH = 1000
_COUNTS = ["items", "latency_high", "latency_low", *Counts._fields[2:]]
_CHUNKS_BETWEEN_SPECULATIONS = 16
"""A stage that has filled speculates again this often, as a stall may have passed."""
_MOST_ROLLBACKS = 4
_SPARE_ROWS = 256
_MOST_ROWS_AT_ONCE = 2**18
_MOST_BATCHED_ITEMS = 2**18
"""In all stages together. A network in fabric can have ten thousand stages."""


class Chunk(NamedTuple):
    turns: range
    logs: Logs
    holding: list[str]
    """The stages whose items wait for later ones, as to fill a frame."""


class Schedule:
    def __init__(
        self,
        graph: Graph,
        renumbering: Collection[str] = (),
        entries: Collection[str] = (),
        exits: Collection[str] = (),
    ) -> None:
        """`entries` and `exits` name the stages to log. Of the `entries`, `renumbering` make words of their own."""
        self.graph = graph
        batch = min(BATCH, max(1, _MOST_BATCHED_ITEMS // len(graph.nodes)))
        tables = pack(graph, renumbering, entries, exits, batch)
        # As one block, the next episode gets this memory back from the allocator without page faults.
        items, self._saved_items = np.empty((2, *tables.items.shape), np.int64)
        self.tables = tables._replace(items=items)
        self._entries = {name: graph.index[name] for name in entries}
        self._exits = {name: graph.index[name] for name in exits}
        self._turn = 0

    def advance(self, until_turn: int) -> Logs:
        """Follow every item that is sampled before `until_turn` as far as is known without later ones."""
        tables, rows = self.tables, min(until_turn - self._turn, CHUNK_TURNS) + _SPARE_ROWS
        self._turn = until_turn
        changing = (tables.progress, tables.sources, *tables.link_entry)
        saved = [table.tobytes() for table in changing]
        copy_live_items(tables, tables.items, self._saved_items)
        if until_turn % (_CHUNKS_BETWEEN_SPECULATIONS * CHUNK_TURNS) == 0:
            tables.stages["speculative"] = True
        rollbacks = 0
        while not (logs := self._follow(until_turn, rows)):
            # Back-pressure through a long chain would cost a rollback for every stage.
            if (rollbacks := rollbacks + 1) == _MOST_ROLLBACKS:
                tables.stages["speculative"] = False
            for table, content in zip(changing, saved, strict=True):
                table.view(np.uint8)[:] = memoryview(content)
            copy_live_items(tables, self._saved_items, tables.items)
        return logs

    def chunks(self, turns: int) -> Iterator[Chunk]:
        for first in range(0, turns, CHUNK_TURNS):
            logs, progress = self.advance(min(first + CHUNK_TURNS, turns)), self.tables.progress
            holding = (progress["created"] > progress["left"]).nonzero()[0]
            yield Chunk(range(first, self._turn), logs, [self.graph.nodes[number].name for number in holding])

    def finish(self) -> dict[str, Counts]:
        """The counts by stage, after the last turn. Raises if the pipeline is stuck."""
        progress = self.tables.progress
        held = progress["created"] - progress["left"]
        if held.any():
            self._account_for_leftovers(held)
        return {
            node.name: Counts(items, (high << 32) + low, least if items else 0, *rest)
            for node, (items, high, low, least, *rest) in zip(
                self.graph.nodes, progress[_COUNTS].tolist(), strict=True
            )
        }

    def _account_for_leftovers(self, held: np.ndarray) -> None:
        stages, progress = self.tables.stages, self.tables.progress
        bounded, offering = stages["capacity"] > 0, progress["visible"] > progress["left"]
        self.graph.check_for_deadlock(offering.tolist(), (bounded & (held >= stages["capacity"])).tolist())
        for number in np.flatnonzero(~bounded & (held >= stages["mask"] - stages["most_emitted"]))[-1:]:
            raise SimulationError(f"Items pile up in '{self.graph.nodes[number].name}'. Give it a capacity.")
        progress["peak_fill"] = np.maximum(progress["peak_fill"], held * bounded)

    def _follow(self, until_turn: int, rows: int) -> Logs | None:
        parts, outcome = [], LOG_FULL
        while outcome == LOG_FULL:
            outcome, logs = self._fill_logs(until_turn, rows)
            parts.append(logs)
            rows = min(2 * rows, _MOST_ROWS_AT_ONCE)
        return join_logs(parts) if outcome == DONE else None

    def _fill_logs(self, until_turn: int, rows: int) -> tuple[int, Logs]:
        progress, most_emitted = self.tables.progress, self.tables.stages["most_emitted"].tolist()
        sides = (
            (self._entries, progress["entry_row"], progress["entry_rows_end"]),
            (self._exits, progress["exit_row"], progress["exit_rows_end"]),
        )
        starts, size = [], 0
        for stages, cursors, ends in sides:
            for number in stages.values():
                starts.append(size)
                cursors[number] = size
                size = ends[number] = size + rows + most_emitted[number]
        log = np.empty((size, COLUMNS), np.int64)
        outcome, start = advance(self.tables, until_turn, log), iter(starts)
        entered, left = (
            {name: log[next(start) : cursors[number]] for name, number in stages.items()}
            for stages, cursors, _ in sides
        )
        return outcome, Logs(entered, left)


def join_logs(parts: list[Logs]) -> Logs:
    if len(parts) == 1:
        return parts[0]
    return Logs(
        {name: np.concatenate([part.entered[name] for part in parts]) for name in parts[0].entered},
        {name: np.concatenate([part.left[name] for part in parts]) for name in parts[0].left},
    )
