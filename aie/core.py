"""The operations of one core. Calling one records it and gives it a place in the schedule."""

from collections.abc import Iterator, Sequence

import numpy as np

from twin.aie import operations as op
from twin.aie.hardware import (
    BITS,
    FLOAT_LANES,
    INTEGER_MACS_PER_CYCLE,
    VECTOR_BITS,
    WIDE_WORD_BITS,
    WORD_BITS,
    DataType,
    Hardware,
)
from twin.aie.schedule import Schedule, Unit
from twin.aie.vectors import Region, Vector
from twin.models.errors import InputError, suggest

Instruction = tuple[int, ...]


class Core:
    """Operations are named after AMD's intrinsics. `Program` adds ports, memory and the main() around them."""

    def __init__(self, hardware: Hardware, in_fabric: bool) -> None:
        self.hardware = hardware
        self.in_fabric = in_fabric
        self.schedule = Schedule(unlimited_slots=in_fabric)
        self.body: list[tuple[int | None, Instruction]] = []
        """In program order. Instructions that can stall carry their cycle."""
        self.pool: list[int] = []
        self.cell_count = 0
        self.constants: dict[float, int] = {}

    def constant(self, values: float | Sequence[float], dtype: DataType = "float32") -> Vector:
        """A register that is filled before the kernel starts. One lane stands for all."""
        numbers = [values] if isinstance(values, int | float) else values
        if dtype == "float32":
            numbers = [float(np.float32(number)) for number in numbers]
        for number in numbers:
            if number not in self.constants:
                self.constants[number] = self._allocate(1)
        return Vector(tuple(self.constants[number] for number in numbers), dtype)

    # Floating point

    def fpmac(self, total: Vector, x: Vector, z: Vector, negate: int = 0, absolute: bool = False) -> Vector:
        """`total + x * z`, rounded twice. Bit i of `negate` flips lane i's product."""
        return self._float(op.FLOAT_MAC, (x, z), total, negate, absolute)

    def fpmul(self, x: Vector, z: Vector, negate: int = 0, absolute: bool = False) -> Vector:
        return self._float(op.FLOAT_MUL, (x, z), None, negate, absolute)

    def fpadd(self, total: Vector, x: Vector) -> Vector:
        return self.fpmac(total, x, self.constant(1))

    def fpsub(self, total: Vector, x: Vector) -> Vector:
        return self.fpmac(total, x, self.constant(1), negate=0xFF)

    def fpmax(self, total: Vector, x: Vector) -> Vector:
        return self._float(op.MAXIMUM, (x,), total)

    def fpmin(self, total: Vector, x: Vector) -> Vector:
        return self._float(op.MINIMUM, (x,), total)

    def _float(
        self,
        kind: int,
        factors: tuple[Vector, ...],
        total: Vector | None,
        negate: int = 0,
        absolute: bool = False,
    ) -> Vector:
        operands = factors if total is None else (*factors, total)
        lanes = max(map(len, operands))
        if lanes > FLOAT_LANES or any(v.dtype != "float32" or len(v) not in (1, lanes) for v in operands):
            given = ", ".join(f"{len(v)} x {v.dtype}" for v in operands)
            raise InputError(
                f"A floating-point operation got {given}. Give it float32 vectors of one lane or of "
                f"equally many, up to {FLOAT_LANES}."
            )
        earliest = max(factors[0].ready_as_factor, factors[-1].ready_as_factor)
        cycle = self.schedule.issue("vector", max(earliest, total.ready_as_accumulator if total else 0))
        done = cycle + self.hardware.float_cycles
        chained = done if self.in_fabric else cycle + self.hardware.float_chain_cycles
        cells = self._record(kind, lanes, operands, negate, absolute)
        return Vector(cells, "float32", done, chained, done + self.hardware.move_cycles)

    # Integers

    def mac(self, total: Vector | None, x: Vector, z: Vector, lanes: int) -> Vector:
        """Adds to each of `lanes` accumulators its share of the products `x * z`, taken in order."""
        widths = (min(BITS[x.dtype], BITS[z.dtype]), max(BITS[x.dtype], BITS[z.dtype]))
        if "float32" in (x.dtype, z.dtype) or widths not in INTEGER_MACS_PER_CYCLE:
            raise InputError(f"mac got {x.dtype} and {z.dtype}. Give it integers of 8, 16 or 32 bits.")
        if total is None:
            wide = widths == (32, 32)
            zero = self._allocate(2)
            total = Vector((zero,) * lanes, "acc80" if wide else "acc48")
        if len(x) != len(z) or len(x) % lanes or len(total) != lanes or total.dtype not in ("acc48", "acc80"):
            raise InputError(
                f"mac got {len(x)} and {len(z)} factors and {len(total)} x {total.dtype} for {lanes} lanes. "
                "Give it an accumulator of that many lanes, and equally many factors for each."
            )
        wide = total.dtype == "acc80"
        issues = -(-len(x) // INTEGER_MACS_PER_CYCLE[widths])
        cycle = self.schedule.issue("vector", max(x.ready, z.ready, total.ready_as_accumulator), issues)
        result = self._allocate(lanes * (1 + wide))
        self.body.append((None, (op.INTEGER_MAC, result, lanes, len(self.pool), len(x) // lanes, wide)))
        self.pool += total.cells + x.cells + z.cells
        done = cycle + self.hardware.integer_cycles
        cells = tuple(range(result, self.cell_count, 1 + wide))
        return Vector(cells, total.dtype, done, cycle + self.hardware.integer_chain_cycles, done)

    def ups(self, x: Vector, shift: int = 0) -> Vector:
        """Shifts integers up into a 48-bit accumulator."""
        done = self._issue("move", x.ready, self._accesses(x)) + self.hardware.shift_round_cycles
        return _settled(self._record(op.UPSHIFT, len(x), (x,), shift), "acc48", done)

    def srs(
        self, total: Vector, shift: int, dtype: DataType, rounding: str = "floor", saturation: str = "wrap"
    ) -> Vector:
        """Shift, round and saturate an accumulator. The defaults are the hardware's."""
        for value, valid in ((rounding, op.ROUNDINGS), (saturation, op.SATURATIONS)):
            if value not in valid:
                raise InputError(f"srs has no mode '{value}'. {suggest(value, valid)}")
        if total.dtype not in ("acc48", "acc80") or "int" not in dtype or not 0 <= shift <= 62:
            raise InputError(
                f"srs got {total.dtype}, a shift of {shift} and the result type {dtype}. "
                "Give it an accumulator, a shift from 0 to 62 and an integer type."
            )
        bits = -BITS[dtype] if dtype.startswith("u") else BITS[dtype]
        modes = 2 * op.SATURATIONS.index(saturation) + (total.dtype == "acc80")
        cells = self._record(
            op.SHIFT_ROUND, len(total), (total,), shift, op.ROUNDINGS.index(rounding), bits, modes
        )
        cycle = self._issue("round", total.ready, -(-len(total) * BITS[dtype] // VECTOR_BITS))
        return _settled(cells, dtype, cycle + self.hardware.shift_round_cycles)

    def maximum(self, x: Vector, z: Vector) -> Vector:
        return self._compare(op.MAXIMUM, x, z)

    def minimum(self, x: Vector, z: Vector) -> Vector:
        return self._compare(op.MINIMUM, x, z)

    def _compare(self, kind: int, x: Vector, z: Vector) -> Vector:
        if x.dtype == "float32":
            return self._float(kind, (z,), x)
        if len(z) not in (1, len(x)):
            raise InputError(f"A comparison got {len(x)} and {len(z)} lanes. Give it equally many, or one.")
        cycle = self._issue("vector", max(x.ready, z.ready), -(-x.bits // (2 * VECTOR_BITS)))
        return _settled(self._record(kind, len(x), (x, z)), x.dtype, cycle + self.hardware.compare_cycles)

    # The scalar unit, which takes one lane a cycle

    def inverse(self, x: Vector) -> Vector:
        return self._by_lane(op.INVERSE, x, "float32", self.hardware.inverse_cycles)

    def inverse_root(self, x: Vector) -> Vector:
        return self._by_lane(op.INVERSE_ROOT, x, "float32", self.hardware.inverse_cycles)

    def to_float(self, x: Vector) -> Vector:
        return self._by_lane(op.TO_FLOAT, x, "float32", self.hardware.convert_cycles)

    def to_integer(self, x: Vector, nearest: bool = False) -> Vector:
        """Towards zero as a C cast does, or to the nearest with ties to even."""
        return self._by_lane(op.TO_INTEGER, x, "int32", self.hardware.convert_cycles, nearest)

    def _by_lane(self, kind: int, x: Vector, dtype: DataType, latency: int, option: int = 0) -> Vector:
        move = self.hardware.move_cycles
        done = self._issue("scalar", x.ready + move, len(x)) + latency + (move if len(x) > 1 else 0)
        return _settled(self._record(kind, len(x), (x,), option), dtype, done)

    # Moves

    def extract(self, x: Vector, lane: int = 0) -> Vector:
        """One lane, into a scalar register."""
        return _settled((x.cells[lane],), x.dtype, self._issue("move", x.ready) + self.hardware.move_cycles)

    def join(self, *parts: Vector) -> Vector:
        """Parts of 128 bits or more already are halves of a larger register; smaller ones are inserted."""
        done = 0
        for part in parts:
            ready = part.ready
            if part.bits < WIDE_WORD_BITS:
                ready = self._issue("move", max(ready, done)) + self.hardware.move_cycles
            done = max(done, ready)
        return _settled(sum((part.cells for part in parts), ()), parts[0].dtype, done)

    def shift_in(self, x: Vector, newest: Vector) -> Vector:
        """Moves every lane up by one and puts `newest` in lane 0."""
        done = self._issue("vector", max(x.ready, newest.ready)) + self.hardware.move_cycles
        return _settled((newest.cells[0], *x.cells[:-1]), x.dtype, done)

    # Memory

    def load(self, region: Region, start: int = 0, count: int = FLOAT_LANES) -> Vector:
        cells = _cells(region, start, count)
        earliest = region.next_load
        if region.stored:
            latest = max(region.stored.get(cell, -1) for cell in cells)
            earliest = max(earliest, latest + self.hardware.store_to_load_cycles if latest >= 0 else 0)
        for _ in range(_memory_accesses(region, start, count)):
            cycle = self._load_slot(region, earliest)
            earliest = region.next_load
        if region.writable:
            cells = self._record(op.COPY, count, (Vector(cells, region.dtype),))
        return _settled(cells, region.dtype, cycle + self.hardware.load_cycles)

    def store(self, region: Region, start: int, x: Vector) -> None:
        cells = _cells(region, start, len(x))
        _check_store(region, x)
        narrow = x.bits < WORD_BITS
        cycles = self.hardware.narrow_store_cycles if narrow else _memory_accesses(region, start, len(x))
        cycle = self._issue("store", x.ready, cycles)
        self.schedule.stores.add((cycle, region.start))
        region.stored.update(dict.fromkeys(cells, cycle))
        self.body.append((None, (op.COPY, cells[0], len(x), len(self.pool))))
        self.pool += x.cells

    def look_up(self, region: Region, indices: Vector) -> Vector:
        """A scalar load for each lane."""
        earliest = max(indices.ready + self.hardware.address_cycles, region.next_load)
        if region.stored:
            earliest = max(earliest, max(region.stored.values()) + self.hardware.store_to_load_cycles)
        for _ in range(len(indices)):
            cycle = self._load_slot(region, max(earliest, region.next_load))
        cells = self._record(op.GATHER, len(indices), (indices,), region.start, region.size)
        return _settled(cells, region.dtype, cycle + self.hardware.load_cycles)

    def store_at(self, region: Region, index: Vector, x: Vector) -> None:
        """Stores at an index that is known only at run time."""
        _cells(region, 0, len(x))
        _check_store(region, x)
        cycle = self._issue("store", max(x.ready, index.ready + self.hardware.address_cycles))
        region.stored.update(dict.fromkeys(_cells(region, 0, region.size), cycle))
        self._record(op.SCATTER, len(x), (x,), region.start, region.size - len(x) + 1, index.cells[0])

    def _load_slot(self, region: Region, earliest: int) -> int:
        cycle = self._issue("load", earliest)
        if not self.in_fabric:
            region.next_load = cycle + 1
            self.schedule.loads.add((cycle, region.start))
        return cycle

    # Control

    def barrier(self, idle_cycles: int = 0) -> None:
        """Keeps what follows from being scheduled among what came before."""
        self.schedule.barrier(idle_cycles)

    def branch(self, condition: Vector) -> None:
        """The cost of an `if` on a value: its result is awaited, and the delay slots stay empty."""
        self.schedule.barrier(self.hardware.branch_cycles, self.extract(condition).ready)

    def loop(self, trips: int, pipelined: bool = True) -> Iterator[int]:
        """A hardware loop. Its trips overlap only if it is pipelined. A plain `range` is an unrolled loop."""
        looped = trips > 1 and not self.in_fabric
        if looped:
            self.barrier(self.hardware.loop_setup_cycles)
        for trip in range(trips):
            yield trip
            if looped and not pipelined:
                self.barrier()

    def _issue(self, unit: Unit, earliest: int, cycles: int = 1) -> int:
        return self.schedule.issue(unit, earliest, cycles)

    def _accesses(self, x: Vector) -> int:
        return -(-x.bits // VECTOR_BITS)

    def _allocate(self, count: int) -> int:
        self.cell_count += count
        return self.cell_count - count

    def _record(self, kind: int, lanes: int, operands: Sequence[Vector], *options: int) -> tuple[int, ...]:
        result = self._allocate(lanes)
        self.body.append((None, (kind, result, lanes, len(self.pool), *options)))
        for operand in operands:
            self.pool += operand.cells if len(operand) == lanes else operand.cells * lanes
        return tuple(range(result, result + lanes))


def _settled(cells: tuple[int, ...], dtype: DataType, ready: int) -> Vector:
    return Vector(cells, dtype, ready, ready, ready)


def _cells(region: Region, start: int, count: int) -> tuple[int, ...]:
    if start < 0 or count < 1 or start + count > region.size:
        raise InputError(
            f"Elements {start} to {start + count - 1} lie outside '{region.name}', which has {region.size}. "
            "Make it larger, or the access smaller."
        )
    return tuple(range(region.start + start, region.start + start + count))


def _check_store(region: Region, x: Vector) -> None:
    if not region.writable:
        raise InputError(f"'{region.name}' is read-only. Store to memory or to an output buffer.")
    if x.dtype != region.dtype:
        raise InputError(f"'{region.name}' holds {region.dtype}, not {x.dtype}. Convert the value first.")


def _memory_accesses(region: Region, start: int, count: int) -> int:
    """An access is up to 256 bits from a 128-bit boundary."""
    bits = BITS[region.dtype]
    return -(-(start * bits % WIDE_WORD_BITS + count * bits) // VECTOR_BITS)
