"""Runs the blocks' data functions on a schedule, through a kernel generated once for each topology."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engines.argument_table import ArgumentTable
from twin.engines.edges import edge_after_times
from twin.engines.record import Record
from twin.models.block import CHUNK_TURNS, Block
from twin.models.errors import InputError
from twin.models.graph import EMITTED, TIME, TURN, WORD, Logs, Rows, no_rows
from twin.models.jit import generated, is_compiled

_KERNELS: dict[tuple[Any, ...], Callable[..., Any]] = {}
_TURN, _LATCHED = 0, 1


@dataclass
class _Words:
    """A ring of the words that one block has made, and the logs of all that read them."""

    name: str
    ring: NDArray[np.float64]
    slot: int
    count_at: int
    readers: list[str]
    oldest_needed: int = 0


class Driver:
    """`drive(table, until_turn)` runs the turns, and returns False.

    With `pause`, it is `drive(table, until_turn, *action)`. That puts an action into the controller's newest
    word, runs until the controller has made the next one, and returns True; so an agent can act from outside.
    """

    def __init__(self, record: Record, pause: bool = False) -> None:
        self._record, self._loop, self._pause = record, record.loop, pause
        self._table = ArgumentTable()
        self._setup: list[str] = []
        self._counters = ["turn", "latched"]
        self._words: dict[str | None, _Words] = {}
        self._log_slots: dict[str, int] = {}
        self._cursors: list[int] = []
        self._steps: list[Any] = []
        self._latches = no_rows()

        self._add_words(None)
        for block in self._loop.processing.values():
            self._add_words(block)
        body = [line for stage, block in self._loop.processing.items() for line in self._timed(stage, block)]
        body += ["if turn >= until_turn:", "    break", *self._latch(), *self._analogue(), "turn += 1"]
        self.counters = np.zeros(len(self._counters), np.int64)
        self._bind("counters", self.counters)
        self._table.seal()
        self.table = self._table.cells
        self.drive = self._kernel(body)

    def load(self, logs: Logs, until_turn: int) -> None:
        """Take the next chunk's schedule."""
        loop = self._loop
        # The analogue side sees a word in the first turn that is sampled after its latch.
        latches = logs.left[loop.latch].copy()
        edge_after_times(loop.turn_clock, latches, loop.actuator.output_delay_fs, TIME)
        waiting = self._latches[self.counters[_LATCHED] :]
        self._latches = np.concatenate([waiting, latches]) if len(waiting) else latches
        self._table.replace(self._latch_slot, self._latches)
        for stage, slot in self._log_slots.items():
            self._table.replace(slot, logs.entered[stage])
        self.counters[self._cursors] = 0
        for maker, words in self._words.items():
            made = self.counters[words.count_at]
            newest = made + len(logs.entered[self._entry_of(maker)]) if maker else until_turn
            if newest - words.oldest_needed >= len(words.ring):
                self._grow(words, made, newest - words.oldest_needed)
            words.oldest_needed = self._oldest_needed(words, logs, until_turn)

    def _entry_of(self, block: str) -> str:
        return next(stage for stage, each in self._loop.processing.items() if each.name == block)

    def _oldest_needed(self, words: _Words, logs: Logs, until_turn: int) -> int:
        """The oldest word that a reader may still ask for after this chunk."""
        oldest = []
        for reader in words.readers:
            rows: Rows = logs.entered[reader] if reader else self._latches
            done = len(rows) if reader else np.searchsorted(rows[:, TIME], until_turn)
            oldest.append(rows[done - 1, WORD] if done else words.oldest_needed)
        return int(min(oldest, default=self.counters[words.count_at]))

    def _grow(self, words: _Words, made: int, needed: int) -> None:
        ring = np.zeros((1 << int(needed).bit_length(), words.ring.shape[1]))
        kept = np.arange(words.oldest_needed, made)
        ring[kept % len(ring)] = words.ring[kept % len(words.ring)]
        words.ring = ring
        self._table.replace(words.slot, ring)

    def _bind(self, name: str, value: Any, place: str = "") -> None:
        self._setup.append(f"{name} = {self._table.add(value, place)}")

    def _bind_replaceable(self, name: str, value: NDArray[Any]) -> int:
        expression, slot = self._table.add_replaceable(value)
        self._setup.append(f"{name} = {expression}")
        return slot

    def _add_words(self, maker: Block | None) -> None:
        name = f"words{len(self._words)}"
        ring = np.empty(
            (2 << (min(self._loop.turns, CHUNK_TURNS) - 1).bit_length(), self._loop.width_of(maker))
        )
        if maker is None and not self._loop.analogue:
            ring.fill(0)
        slot = self._bind_replaceable(name, ring)
        self._setup.append(f"{name}_mask = len({name}) - 1 & 0x7FFFFFFF")
        if maker:
            self._counters.append(f"{name}_made")
        count_at = len(self._counters) - 1 if maker else _TURN
        self._words[maker and maker.name] = _Words(name, ring, slot, count_at, [])

    def _read(self, maker: Block | None, reader: str) -> tuple[str, str]:
        """The names of a maker's ring and of its count of words."""
        words = self._words[maker and maker.name]
        words.readers.append(reader)
        return words.name, self._counters[words.count_at]

    def _call(self, block: Block, turn: str) -> str:
        if not is_compiled(block.step):
            raise InputError(
                f"Block '{block.name}' is plain Python. Use --engine event, or decorate its step with "
                "twin.models.jit.kernel."
            )
        number = len(self._steps)
        self._steps.append(block.step)
        self._table.names[f"step{number}"] = block.step
        self._bind(f"state{number}", block.state, block.name)
        return f"step{number}(state{number}, {turn}, x, y)"

    def _probes(self, block: Block, row: str) -> list[str]:
        lines = []
        for number, probe in enumerate(self._loop.probes(block)):
            name, word = f"probe{len(self._steps)}_{number}", "x" if probe.of_input else "y"
            self._bind(name, self._record.series[probe.name].values)
            if probe.columns == 1:
                lines.append(f"{name}[{row}, 0] = {word}[{probe.first}]")
            else:
                lines += [f"for column in range({name}.shape[1]):"]
                lines += [f"    {name}[{row}, column] = {word}[{probe.first} + column]"]
        return lines

    def _timed(self, stage: str, block: Block) -> list[str]:
        source, available = self._read(self._loop.maker_of_words_entering(stage), stage)
        words = self._words[block.name].name
        log, row = f"{words}_log", f"{words}_row"
        self._log_slots[stage] = self._bind_replaceable(log, no_rows())
        self._cursors.append(len(self._counters))
        self._counters.append(row)
        call = self._call(block, f"{log}[{row}, {TURN}]")
        emitted = [*self._probes(block, f"{words}_made"), f"{words}_made += 1"]
        pausing = self._pause and block is self._loop.controller
        return [
            f"while {row} < len({log}) and {log}[{row}, {WORD}] < {available}:",
            f"    x = {source}[{log}[{row}, {WORD}] & {source}_mask]",
            f"    y = {words}[{words}_made & {words}_mask]",
            f"    {call}",
            f"    {row} += 1",
            f"    if {log}[{row} - 1, {EMITTED}]:",
            *(f"        {line}" for line in emitted),
            *(["        paused = True", "        break", "if paused:", "    break"] if pausing else []),
        ]

    def _latch(self) -> list[str]:
        maker = self._loop.maker_of_words_leaving(self._loop.latch)
        words, _ = self._read(maker, "")
        self._latch_slot = self._bind_replaceable("latches", no_rows())
        self._cursors.append(_LATCHED)
        self._bind("held", np.zeros(self._loop.width_of(maker)))
        return [
            f"while latched < len(latches) and latches[latched, {TIME}] <= turn:",
            "    for column in range(len(held)):",
            f"        held[column] = {words}[latches[latched, {WORD}] & {words}_mask, column]",
            "    latched += 1",
        ]

    def _analogue(self) -> list[str]:
        lines = ["y = held"]
        for block in self._loop.analogue:
            target = "words0[turn & words0_mask]"
            if block is not self._loop.analogue[-1]:
                target = f"signal{len(self._steps)}"
                self._bind(target, np.zeros(block.width))
            lines += ["x = y", f"y = {target}", self._call(block, "turn"), *self._probes(block, "turn")]
        return lines

    def _kernel(self, body: list[str]) -> Callable[..., Any]:
        actions = [f"action{number}" for number in range(self._loop.actions if self._pause else 0)]
        words = self._words["controller"].name
        lines = [
            *self._setup,
            *(f"{name} = counters[{number}]" for number, name in enumerate(self._counters)),
            *(
                f"{words}[({words}_made - 1) & {words}_mask, {at}] = {name}"
                for at, name in enumerate(actions)
            ),
            "paused = False",
            "while True:",
            *(f"    {line}" for line in body),
            *(f"counters[{number}] = {name}" for number, name in enumerate(self._counters)),
            "return paused",
        ]
        source = "\n    ".join([f"def drive({', '.join(['table', 'until_turn', *actions])}):", *lines])
        key = (source, *self._table.names.values())
        if key not in _KERNELS:
            _KERNELS[key] = generated(source, "drive", self._table.names)
        return _KERNELS[key]
