"""Lays a netlist and a stimulus out in the engine's flat tables."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np

from twin.aie import engine
from twin.aie import operations as op
from twin.aie.core import Instruction
from twin.aie.graph import Edge, Graph, Kernel, PacketSwitch
from twin.aie.hardware import WORD_BITS
from twin.aie.netlist import Actor, Dma, Netlist
from twin.aie.placement import Placement
from twin.aie.plio import packet_header
from twin.aie.program import Program


@dataclass(frozen=True)
class Traffic:
    """The words that cross one port: their earliest cycles, their tags and, for an input, their values."""

    cycles: op.Integers
    tags: op.Integers
    values: op.Cells | None = None


Tables = TypeVar("Tables", bound=tuple[object, ...])
Writes = dict[tuple[Kernel, str], list[tuple[int, op.Cells]]]


def fabric_period(graph: Graph, clock_mhz: float) -> Fraction:
    """In AI Engine cycles."""
    return Fraction(graph.clock_mhz / clock_mhz).limit_denominator(4096)


class Loader:
    """Holds what all runs of one graph share: its code and its channels."""

    def __init__(self, graph: Graph, placement: Placement, netlist: Netlist, with_data: bool) -> None:
        self.graph, self.placement, self.netlist, self.with_data = graph, placement, netlist, with_data
        self.index = {actor: number for number, actor in enumerate(netlist.actors)}
        self._actors: dict[str, list[int]] = defaultdict(list)
        self._code: list[int] = []
        self._pool: list[int] = []
        self._cells: list[op.Cells] = [np.zeros(0)]
        self._cell_count = 0
        self._loaded: dict[Program, tuple[int, int, op.Cells]] = {}
        slot_count = parameter_count = 0
        for actor in netlist.actors:
            self._actors["slot_base"].append(slot_count)
            self._actors["parameter_base"].append(parameter_count)
            slot_count += self._load(actor)
            parameter_count += len(actor.program.parameters) if isinstance(actor, Kernel) else 0
        self._slots = [0] * slot_count
        self._load_channels()
        self._code_table, self._pool_table = _table(self._code), _table(self._pool)

    def _load(self, actor: Actor) -> int:
        """Returns the number of its slots."""
        at, pool_base, cells, slots, clock = len(self._code), len(self._pool), np.zeros(0), 1, 0
        if isinstance(actor, Kernel):
            at, pool_base, cells = self._load_program(actor.program)
            slots = actor.program.slot_count
            if actor in self.placement.tiles:
                clock = self.graph.hardware.startup_cycles
            if self.with_data and actor.program.headers:
                cells = cells.copy()
                for cell, packet_id in actor.program.headers:
                    cells[cell] = np.uint32(packet_header(packet_id, self.placement.tiles.get(actor))).view(
                        np.int32
                    )
        elif isinstance(actor, Dma):
            cells, slots = np.zeros(actor.words * actor.word_elements), 3
            self._pool += range(len(cells))
            self._emit(_dma_code(actor))
        elif isinstance(actor, PacketSwitch):
            kind = op.MERGE if actor.kind == "merge" else op.SPLIT
            self._emit([(kind, actor.branches, self.graph.hardware.packet_gap_cycles)])
            slots = 1 + actor.branches
        else:
            period = fabric_period(self.graph, actor.clock_mhz).as_integer_ratio()
            kind = op.FEED if actor.is_input else op.DRAIN
            self._emit([(kind, 0, 0, actor.words, actor.width_bits // WORD_BITS, *period)])
        for name, value in (
            ("at", at),
            ("pool_base", pool_base),
            ("cell_base", self._cell_count),
            ("clock", clock),
        ):
            self._actors[name].append(value)
        if self.with_data:
            self._cells.append(cells)
            self._cell_count += len(cells)
        return slots

    def _load_program(self, program: Program) -> tuple[int, int, op.Cells]:
        if program not in self._loaded:
            code, pool = program.assemble(self.with_data)
            if program.in_fabric:
                period = fabric_period(self.graph, self.graph.fabric_mhz)
                code = [
                    (op.ADVANCE, -int(-step[1] * period // 1)) if step[0] == op.ADVANCE else step
                    for step in code
                ]
            cells = program.initial_cells() if self.with_data else np.zeros(0)
            self._loaded[program] = (len(self._code), len(self._pool), cells)
            self._emit(code)
            self._pool += pool
        return self._loaded[program]

    def _emit(self, code: Sequence[Instruction]) -> None:
        for instruction in code:
            self._code += instruction + (0,) * (op.FIELDS - len(instruction))

    def _load_channels(self) -> None:
        channels: list[tuple[int, ...]] = []
        readers: list[tuple[int, ...]] = []
        self._ring_size = 0
        for number, channel in enumerate(self.netlist.channels):
            size = channel.places
            width, writer = channel.width if self.with_data else 0, self.index[channel.writer]
            self._slots[self._actors["slot_base"][writer] + channel.slot] = number
            # In the order of the fields of `engine.Channels`, and below of `engine.Readers`.
            state = (writer, channel.initial_tokens, 0, channel.cause, width, size - 1)
            channels.append((*state, self._ring_size, self._cell_count, len(readers), len(channel.readers)))
            self._cells.append(np.zeros(size * width))
            self._cell_count += size * width
            for reader in channel.readers:
                self._ring_size += size
                actor = self.index[reader.actor]
                self._slots[self._actors["slot_base"][actor] + reader.slot] = len(readers)
                readers.append(
                    (actor, number, 0, reader.latency, reader.credit, reader.capacity, self._ring_size)
                )
            self._ring_size += size
        self._channels = _table(channels).reshape(-1, len(engine.Channels._fields)).T
        self._readers = _table(readers).reshape(-1, len(engine.Readers._fields)).T

    def machine(self, traffic: dict[Edge, Traffic], writes: Writes, trace_rows: int) -> engine.Machine:
        """A machine at its start. The ports' words lie in the order of `traffic`."""
        count = len(self.netlist.actors)
        columns = {name: _table(self._actors.get(name, [0] * count)) for name in engine.Actors._fields}
        actors = engine.Actors(**columns)._replace(stalls=np.zeros(len(engine.CAUSES) * count, np.int64))
        actors.previous[:], actors.queued[:] = -1, 1
        code, cells, cell_count, word_count = self._code_table.copy(), list(self._cells), self._cell_count, 0
        for edge, words in traffic.items():
            at = actors.at[self.index[edge]]
            code[at + 1 : at + 3] = len(words.cycles), word_count
            actors.cell_base[self.index[edge]] = cell_count
            word_count += len(words.cycles)
            if self.with_data:
                cells.append(
                    np.zeros(len(words.cycles) * edge.word_elements) if words.values is None else words.values
                )
                cell_count += len(cells[-1])
        first_writes, rows = [], [(-1, -1)]
        for kernel in self.graph.kernels:
            for name in kernel.program.parameters:
                first_writes.append(len(rows))
                initial = [(0, kernel.values[name])] if name in kernel.values else []
                for cycle, values in initial + sorted(
                    writes.get((kernel, name), []), key=lambda write: write[0]
                ):
                    rows.append((cycle, cell_count if self.with_data else -1))
                    if self.with_data:
                        cells.append(values)
                        cell_count += len(values)
                rows.append((-1, -1))
        merges = [
            n for actor, n in self.index.items() if isinstance(actor, PacketSwitch) and actor.kind == "merge"
        ]
        nothing = [np.zeros(0, np.int64)]
        return engine.Machine(
            actors=actors,
            channels=engine.Channels(*self._channels.copy(order="C")),
            readers=engine.Readers(*self._readers.copy(order="C")),
            code=code,
            pool=self._pool_table,
            slots=_table(self._slots),
            cells=np.concatenate(cells),
            times=np.zeros(self._ring_size, np.int64),
            tags=np.zeros(self._ring_size, np.int64),
            edge_cycles=np.concatenate(nothing + [words.cycles for words in traffic.values()]),
            edge_tags=np.concatenate(nothing + [words.tags for words in traffic.values()]),
            next_write=_table(first_writes),
            writes=_table(rows).ravel(),
            merges=_table(merges),
            queue=_table([count, *range(count)]),
            trace=np.zeros(1 + 4 * trace_rows, np.int64),
            iteration_limit=4 * word_count + len(rows) + 4096,
        )


def _dma_code(dma: Dma) -> list[Instruction]:
    """Slot 0 is the stream, slot 1 the full halves and slot 2 the empty ones. TLAST passes through."""
    code: list[Instruction] = [(op.GET, 2, 1) if dma.to_memory else (op.GET, 1, 1, 0, 1)]
    for word in range(dma.words):
        first, mark = word * dma.word_elements, engine.LAST_ON_STOP if word + 1 == dma.words else 0
        code += [(op.GET, 0, 1, first, 1) if dma.to_memory else (op.PUT, 0, 1, first, mark), (op.ADVANCE, 1)]
    code.append((op.PUT, 1, 1, 0, engine.LAST_ON_STOP) if dma.to_memory else (op.PUT, 2, 1))
    return [*code, (op.REPEAT, len(code), 1)]


def _table(rows: Sequence[int] | Sequence[tuple[int, ...]]) -> op.Integers:
    return np.array(rows, np.int64)


def run_uncompiled(machine: engine.Machine) -> engine.Machine:
    """Python indexes lists several times faster than arrays."""
    # The trace is large and seldom touched.
    on_lists = _converted(machine._replace(trace=machine.trace[:0]), np.ndarray.tolist)
    on_lists = on_lists._replace(trace=machine.trace)
    engine.run(on_lists)
    return _converted(on_lists, np.asarray)


def _converted(tables: Tables, convert: Callable[..., object]) -> Tables:
    """With each array or list converted, also those in the named tuples within."""
    fields = [
        _converted(each, convert)
        if isinstance(each, tuple)
        else each
        if isinstance(each, int)
        else convert(each)
        for each in tables
    ]
    named: Callable[..., Tables] = type(tables)
    return named(*fields)
