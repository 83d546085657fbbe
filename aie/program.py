"""A kernel's program: its ports, memory and operations, and the main() that the tools wrap around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from twin.aie import operations as op
from twin.aie.core import Core, Instruction
from twin.aie.engine import ALWAYS_LAST, LAST_ON_STOP
from twin.aie.hardware import BITS, CASCADE_BITS, VC1902, WIDE_WORD_BITS, WORD_BITS, DataType, Hardware
from twin.aie.schedule import with_stalls
from twin.aie.vectors import Link, Parameter, Port, Region, Vector
from twin.models.errors import InputError, suggest

Repeat = Literal["call", "forever", "until_stop"]


@dataclass(frozen=True)
class Cycles:
    """Where one iteration's time goes when nothing keeps the kernel waiting."""

    total: int
    body: int
    """Without the locks and the call."""
    empty_bundles: int
    memory_stalls: int


class Program(Core):
    """Write one iteration by calling the operations in order; any number of kernels can then run it.

        k = Program("forever")
        x = k.read(k.stream_in("in"), 8)
        k.write(k.stream_out("out"), k.fpmul(x, k.constant(2)))

    Args:
        repeat: What follows an iteration. "call": the function returns, and main() calls it again. "forever": it
            loops. "until_stop": it loops until TLAST arrives on the port given to `stop_on`, and then restarts with
            cleared memory and the newest parameters.
        hardware: The array.
        in_fabric: Whether it stands for pipelined logic, which has no limit on slots and counts fabric cycles.
    """

    def __init__(self, repeat: Repeat = "call", hardware: Hardware = VC1902, in_fabric: bool = False) -> None:
        if repeat not in get_args(Repeat):
            raise InputError(f"A program cannot repeat '{repeat}'. {suggest(str(repeat), get_args(Repeat))}")
        super().__init__(hardware.of_fabric() if in_fabric else hardware, in_fabric)
        self.repeat = repeat
        self.ports: dict[str, Port] = {}
        self.parameters: dict[str, Parameter] = {}
        self.tables: dict[Region, op.Cells] = {}
        self.scratch: list[Region] = []
        self.headers: list[tuple[int, int]] = []
        """The cell and the packet id of each header, which is completed once the tile is known."""
        self.stop_port: Port | None = None
        self.slot_count = 0

    # Declarations

    def stream_in(self, name: str, dtype: DataType = "float32") -> Port:
        return self._port(name, "stream", True, dtype, WORD_BITS // BITS[dtype])

    def stream_out(self, name: str, dtype: DataType = "float32") -> Port:
        return self._port(name, "stream", False, dtype, WORD_BITS // BITS[dtype])

    def cascade_in(self, name: str, dtype: DataType = "float32", lanes: int = 8) -> Port:
        return self._port(name, "cascade", True, dtype, lanes)

    def cascade_out(self, name: str, dtype: DataType = "float32", lanes: int = 8) -> Port:
        return self._port(name, "cascade", False, dtype, lanes)

    def buffer_in(self, name: str, size: int, dtype: DataType = "float32") -> Region:
        """A ping-pong buffer, locked for the whole iteration."""
        return self._buffer(name, size, dtype, is_input=True)

    def buffer_out(self, name: str, size: int, dtype: DataType = "float32") -> Region:
        return self._buffer(name, size, dtype, is_input=False)

    def parameter(
        self, name: str, size: int, dtype: DataType = "float32", synchronous: bool = False
    ) -> Region:
        """A run-time parameter, taken at each call. A synchronous one needs a write for every call."""
        if name in self.parameters:
            raise InputError(f"The program has two parameters named '{name}'. Rename one.")
        self.parameters[name] = Parameter(self._region(name, size, dtype, writable=False), synchronous)
        return self.parameters[name].region

    def table(self, name: str, values: ArrayLike, dtype: DataType = "float32") -> Region:
        """Constants, fixed when the graph is compiled."""
        cells = np.asarray(values, dtype).astype(np.float64).ravel()
        region = self._region(name, len(cells), dtype, writable=False)
        self.tables[region] = cells
        return region

    def memory(self, name: str, size: int, dtype: DataType = "float32") -> Region:
        """Starts as zeros, and keeps its contents until the kernel restarts."""
        self.scratch.append(self._region(name, size, dtype, writable=True))
        return self.scratch[-1]

    def stop_on(self, name: str) -> None:
        if name not in self.ports or not self.ports[name].is_input:
            raise InputError(f"stop_on got '{name}', which is no input of this program. Declare it first.")
        self.stop_port = self.ports[name]

    def _region(self, name: str, size: int, dtype: DataType, writable: bool) -> Region:
        if size < 1:
            raise InputError(f"'{name}' has a size of {size}. Make it at least 1.")
        return Region(name, self._allocate(size), size, dtype, writable)

    def _buffer(self, name: str, size: int, dtype: DataType, is_input: bool) -> Region:
        if size * BITS[dtype] % WORD_BITS:
            raise InputError(f"The buffer '{name}' of {size} x {dtype} ends inside a 32-bit word. Pad it.")
        region = self._region(name, size, dtype, writable=not is_input)
        self._port(name, "buffer", is_input, dtype, size).region = region
        return region

    def _port(self, name: str, link: Link, is_input: bool, dtype: DataType, elements: int) -> Port:
        if name in self.ports:
            raise InputError(f"The program has two ports named '{name}'. Rename one.")
        if elements < 1 or dtype == "acc80" or (link == "cascade" and elements * BITS[dtype] > CASCADE_BITS):
            raise InputError(
                f"The {link} '{name}' cannot carry {elements or 1} x {dtype} at once. Send less."
            )
        self.ports[name] = Port(name, link, is_input, dtype, elements, self.slot_count)
        self.slot_count += 2 if link == "buffer" else 1
        return self.ports[name]

    # Streams and cascades. Their accesses keep their order, since each can stall the whole core.

    def read(self, port: Port, count: int | None = None) -> Vector:
        """One word or cascade entry, or `count` elements, 128 bits at a time where they fill that."""
        count = count or port.token_elements
        result = self._allocate(count)
        for offset, tokens in self._transfers(port, count, is_input=True):
            cycle = self._port_slot(port, tokens, 0)
            self.body.append((cycle, (op.GET, port.slot, tokens, result + offset)))
        done = cycle + self.hardware.move_cycles
        return Vector(tuple(range(result, result + count)), port.dtype, done, done, done)

    def write(self, port: Port, x: Vector, last: bool = False, stop: bool = False) -> None:
        """`last` sets TLAST on the final word; `stop` does so only once this kernel has been told to stop."""
        if x.dtype != port.dtype and not (BITS[x.dtype] == BITS[port.dtype] == WORD_BITS):
            raise InputError(
                f"The port '{port.name}' carries {port.dtype}, not {x.dtype}. Convert the value."
            )
        self._write(port, x, ALWAYS_LAST if last else LAST_ON_STOP if stop else 0, 0)

    def write_header(self, port: Port, packet_id: int = 0) -> None:
        """Starts a packet. A split sends it down the branch with this number."""
        if not 0 <= packet_id < self.hardware.packet_branches or port.token_elements != 1:
            raise InputError(
                f"A packet with the id {packet_id} cannot go on '{port.name}' ({port.dtype}). "
                f"Use an id below {self.hardware.packet_branches} and a stream of 32-bit values."
            )
        self.headers.append((self._allocate(1), packet_id))
        self._write(port, Vector((self.headers[-1][0],), "int32"), 0, packet_id)

    def _write(self, port: Port, x: Vector, last: int, packet_id: int) -> None:
        transfers = self._transfers(port, len(x), is_input=False)
        for offset, tokens in transfers:
            cycle = self._port_slot(port, tokens, x.ready)
            mark = last if offset == transfers[-1][0] else 0
            self.body.append((cycle, (op.PUT, port.slot, tokens, len(self.pool) + offset, mark, packet_id)))
        self.pool += x.cells

    def _transfers(self, port: Port, count: int, is_input: bool) -> list[tuple[int, int]]:
        """The first element and the number of tokens of each access."""
        if port.is_input != is_input:
            raise InputError(
                f"'{port.name}' cannot be {'read' if is_input else 'written'}. Swap its direction."
            )
        tokens, rest = divmod(count, port.token_elements)
        if rest:
            raise InputError(
                f"'{port.name}' moves {port.token_elements} elements at a time, which {count} is no multiple of. "
                "Pad the vector."
            )
        wide = WIDE_WORD_BITS // WORD_BITS if port.link == "stream" else 1
        sizes = [wide] * (tokens // wide) + [1] * (tokens % wide)
        firsts = [*range(0, tokens - tokens % wide, wide), *range(tokens - tokens % wide, tokens)]
        return [(first * port.token_elements, size) for first, size in zip(firsts, sizes, strict=True)]

    def _port_slot(self, port: Port, tokens: int, earliest: int) -> int:
        cycle = self._issue("port", max(earliest, port.next_access))
        port.next_access = cycle + (1 if self.in_fabric else tokens)
        return cycle

    # What the rest of the model reads

    @property
    def buffers(self) -> list[Port]:
        return [port for port in self.ports.values() if port.region]

    @property
    def own_bytes(self) -> int:
        """Data memory, not counting buffers."""
        held: Sequence[Region | Parameter] = [*self.scratch, *self.tables, *self.parameters.values()]
        return self.hardware.stack_bytes + sum(item.bytes for item in held)

    @cached_property
    def cycles(self) -> Cycles:
        conflicts = self.schedule.bank_conflicts()
        body = with_stalls(self.schedule.end, conflicts)
        if self.repeat != "call" and not self.in_fabric:
            # The jump back goes early enough for the last instructions to fill its delay slots.
            body = max(body, self.hardware.branch_cycles)
        total = body + 2 * len(self.buffers) * self.hardware.lock_cycles
        if self.repeat == "call":
            total += self.hardware.call_cycles + sum(map(self._parameter_cycles, self.parameters.values()))
            total += len(self.parameters) * self.hardware.lock_cycles
        return Cycles(total, body, body - len(conflicts) - len(self.schedule.busy), len(conflicts))

    def _parameter_cycles(self, parameter: Parameter) -> int:
        return self.hardware.parameter_cycles(parameter.synchronous)

    def assemble(self, with_data: bool) -> tuple[list[Instruction], list[int]]:
        """The instructions of main() with the body inside, and the address pool that they index."""
        hardware, pool = self.hardware, list(self.pool) if with_data else []
        lock = (op.ADVANCE, hardware.lock_cycles)
        entry: list[Instruction] = []
        for index, parameter in enumerate(self.parameters.values()):
            region = parameter.region
            entry.append((op.PARAMETER, index, region.start, region.size, parameter.synchronous))
            entry.append((op.ADVANCE, self._parameter_cycles(parameter)))
        call = (op.ADVANCE, hardware.entry_cycles)
        returning = (op.ADVANCE, hardware.return_cycles)
        back = (op.ADVANCE, hardware.main_loop_cycles(len(self.parameters)))
        acquire: list[Instruction] = []
        release: list[Instruction] = []
        for port in self.buffers:
            assert port.region
            start = port.region.start
            if port.is_input:
                acquire += [(op.GET, port.slot, 1, start, port is self.stop_port), lock]
                release += [lock, (op.PUT, port.slot + 1, 1)]
            else:
                acquire += [(op.GET, port.slot + 1, 1), lock]
                release += [lock, (op.PUT, port.slot, 1, len(pool), LAST_ON_STOP)]
                pool += range(start, start + port.region.size) if with_data else ()
        body = self._timed_body(with_data)
        if self.repeat == "call":
            code = [*entry, *acquire, call, *body, returning, *release, back]
            return [*code, (op.REPEAT, len(code), 1)], pool
        if with_data:
            for region in self.scratch:
                entry.append((op.COPY, region.start, region.size, len(pool)))
                pool += [self.cell_count] * region.size
        loop = [*acquire, *body, *release]
        code = [*entry, call, *loop, (op.REPEAT, len(loop), 1, self.repeat == "until_stop"), returning, back]
        return [*code, (op.REPEAT, len(code))], pool

    def _timed_body(self, with_data: bool) -> list[Instruction]:
        conflicts, now = self.schedule.bank_conflicts(), 0
        code: list[Instruction] = []
        for cycle, instruction in self.body:
            if cycle is None:
                if with_data:
                    code.append(instruction)
                continue
            if (cycle := with_stalls(cycle, conflicts)) > now:
                code.append((op.ADVANCE, cycle - now))
                now = cycle
            watched = instruction[0] == op.GET and self.stop_port and instruction[1] == self.stop_port.slot
            code.append((*instruction, 1) if watched else instruction)
        return [*code, (op.ADVANCE, self.cycles.body - now)]

    def initial_cells(self) -> op.Cells:
        """With one more cell at the end, which stays zero."""
        cells = np.zeros(self.cell_count + 1)
        for value, cell in self.constants.items():
            cells[cell] = value
        for region, values in self.tables.items():
            cells[region.start : region.start + region.size] = values
        return cells
