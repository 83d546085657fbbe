"""The cycles of each jump between a function's basic blocks.

A block's operations are packed into bundles by `Schedule`, as those of a kernel in Python are. An innermost counted
loop is software-pipelined: each trip costs its least interval, and the last one its whole length.
That needs ports which cannot alias.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import NamedTuple

from twin.aie.adf.ir import BasicBlock, Function, Instruction, Metadata, NaturalLoop, Operation
from twin.aie.adf.pointers import Pointers
from twin.aie.hardware import VECTOR_BITS, Hardware
from twin.aie.schedule import SLOTS, Schedule, Unit

_CASTS = {"bitcast", "zext", "sext", "trunc", "ptrtoint", "inttoptr", "fpext", "fptrunc", "freeze"}
_PARTS_OF_REGISTERS = {"shufflevector", "extractvalue", "insertvalue"}
_FREE = _CASTS | _PARTS_OF_REGISTERS | {"phi", "alloca", "fneg", "ret", "unreachable", "br", "switch"}
_FREE_CALLS = (
    "@llvm.lifetime",
    "@llvm.invariant",
    "@twin_numbered_port",
    "@twin_packet_id",
    "@twin_tile",
    "@llvm.fabs",
)
_SHORT_ROUTINES = re.compile(r"@(llvm\.)?(l?round|floor|ceil|trunc|l?rint|nearbyint|ldexp|copysign)")
_MATHEMATICS = re.compile(r"@llvm\.(exp|log|pow|sqrt|a?(sin|cos|tan))")
_UNTIMED_CALLS = ("printf", "puts", "putchar")
_TRIPS_TO_SETTLE = 4


class SlotUse(NamedTuple):
    """What one instruction asks of the core. Without a unit it takes no slot."""

    unit: Unit | None = None
    issues: int = 0
    latency: int = 0
    chained: int | None = None
    """The latency towards an operation that takes the result as its accumulator."""
    accumulates: bool = False
    shared: str = ""
    """An array or a port, which serves one access at a time."""
    idle_cycles: int | None = None
    """If given, nothing is scheduled across this instruction, which takes so long."""


class Ready(NamedTuple):
    cycle: int = 0
    as_accumulator: int = 0
    as_factor: int = 0


@dataclass
class FunctionTiming:
    jumps: dict[tuple[str, str], int] = field(default_factory=dict)
    """The cycles of a block, given the one that follows it. After a return that is ""."""
    offsets: dict[Instruction, int] = field(default_factory=dict)
    """When each access to a port happens within its block."""
    intervals: dict[str, int] = field(default_factory=dict)
    """Of each pipelined loop, by its block."""
    laps: set[str] = field(default_factory=set)
    """The headers of the outermost loops that go on for ever, or until their input ends them."""
    vector_blocks: set[str] = field(default_factory=set)


def time_function(function: Function, hardware: Hardware, metadata: Metadata) -> FunctionTiming:
    return _Timer(function, hardware, metadata).timing()


class _Timer:
    def __init__(self, function: Function, hardware: Hardware, metadata: Metadata) -> None:
        self.pointers = Pointers(function, metadata)
        self.function, self.hardware, self.definitions = function, hardware, function.definitions
        self.result = FunctionTiming()
        self.users: dict[str, list[tuple[BasicBlock, Instruction]]] = {}
        for block in function.blocks.values():
            for instruction in block.instructions:
                for operand in instruction.operands:
                    self.users.setdefault(operand, []).append((block, instruction))

    def timing(self) -> FunctionTiming:
        hardware, function, result = self.hardware, self.function, self.result
        loops = function.loops
        innermost = [loop for loop in loops if not any(other.blocks < loop.blocks for other in loops)]
        counted = {loop.header: loop for loop in innermost if self._is_counted(loop)}
        result.laps = {
            loop.header
            for loop in loops
            if not any(loop.blocks < other.blocks for other in loops) and self._is_endless(loop)
        }
        for block in function.blocks.values():
            in_counted = any(block.name in loop.blocks for loop in counted.values())
            steps = {each: self._steps(each, in_counted) for each in block.instructions}
            length = self._schedule(block, steps)
            last = block.instructions[-1]
            closes = any(block.name in loop.latches for loop in counted.values())
            if len(block.successors) > 1 and not closes:
                length += hardware.branch_cycles
            elif last.opcode == "br" and not closes and any(block.name in loop.latches for loop in loops):
                # The jump back goes early enough for the last instructions to fill its delay slots.
                length = max(length, hardware.branch_cycles)
            for successor in block.successors or [""]:
                enters = successor in counted and block.name not in counted[successor].blocks
                result.jumps[block.name, successor] = length + hardware.loop_setup_cycles * enters
            straight = all(step.idle_cycles is None for own in steps.values() for step in own)
            if block.name in counted and len(counted[block.name].blocks) == 1 and straight:
                if self.pointers.may_alias(block):
                    # A window's position then also goes through memory in each trip.
                    has_window = bool(block.operations(Operation.ADDRESS))
                    reload = (hardware.load_cycles + hardware.pointer_cycles) * has_window
                    result.jumps[block.name, block.name] = max(length, reload)
                else:
                    interval = min(self._interval(block, steps, length), length)
                    result.jumps[block.name, block.name] = result.intervals[block.name] = interval
        for loop in loops:
            for latch in loop.latches:
                result.jumps[latch, loop.header] = max(result.jumps[latch, loop.header], 1)
        return result

    # What values depend on

    def _reached_from(self, sources: list[Instruction]) -> set[str]:
        reached, open_ = set(), [source.result for source in sources if source.result]
        while open_:
            if (value := open_.pop()) not in reached:
                reached.add(value)
                open_ += [user.result for _, user in self.users.get(value, ()) if user.result]
        return reached

    @cached_property
    def _data(self) -> set[str]:
        """The values that stem from samples. All others count trips or walk through arrays."""
        return self._reached_from(
            [each for each in self.definitions.values() if _reads_data(each) and not self._is_setting(each)]
        )

    def _is_setting(self, load: Instruction) -> bool:
        """A pointer, a kernel's argument or a mode of the tile, all of which live in registers."""
        return load.opcode == "load" and (
            load.rest.startswith("ptr")
            or self.pointers.origin(load.accesses[0].pointer) in ("%twin_arguments", "@twin_modes")
        )

    def _exit_conditions(self, loop: NaturalLoop) -> list[str]:
        blocks = (self.function.blocks[name] for name in loop.blocks)
        return [block.instructions[-1].operands[0] for block in blocks if set(block.successors) - loop.blocks]

    def _inside(self, loop: NaturalLoop) -> list[Instruction]:
        return [each for name in loop.blocks for each in self.function.blocks[name].instructions]

    def _is_counted(self, loop: NaturalLoop) -> bool:
        """Whether its trips are known on entry, so that the hardware can count them."""
        varying = self._reached_from([each for each in self._inside(loop) if _reads_data(each)])
        conditions = self._exit_conditions(loop)
        return len(conditions) == 1 and conditions[0] not in varying

    def _is_endless(self, loop: NaturalLoop) -> bool:
        reads = [
            each for each in self._inside(loop) if each.operation and each.operation[0] == Operation.READ
        ]
        return set(self._exit_conditions(loop)) <= self._reached_from(reads)

    # What each instruction costs

    def _steps(self, instruction: Instruction, in_counted_loop: bool) -> list[SlotUse]:
        hardware, opcode = self.hardware, instruction.opcode
        if instruction.operation:
            return [self._operation(instruction, *instruction.operation)]
        if instruction.accesses:
            return self._memory(instruction)
        if opcode in _FREE or instruction.callee.startswith(_FREE_CALLS):
            return [SlotUse()]
        if instruction.callee.startswith(("@llvm.maxnum", "@llvm.minnum")):
            return [SlotUse("vector", 1, hardware.float_cycles + hardware.move_cycles)]
        if _SHORT_ROUTINES.match(instruction.callee):
            return [SlotUse(idle_cycles=hardware.division_cycles)]
        # The optimiser's own functions, such as a minimum or a saturating cast, are single instructions.
        if opcode == "call" and (
            _MATHEMATICS.match(instruction.callee) or not instruction.callee.startswith("@llvm.")
        ):
            return [SlotUse(idle_cycles=self._call_cycles(instruction))]
        if opcode in ("fdiv", "frem") or (
            opcode in ("sdiv", "udiv", "srem", "urem") and not instruction.rest[-1].isdigit()
        ):
            return [SlotUse(idle_cycles=hardware.division_cycles)]
        if opcode == "fmul" and self._is_fused(instruction):
            return [SlotUse()]
        if opcode in ("fadd", "fsub", "fmul", "fcmp"):
            # The vector unit does these, between an insert and an extract.
            latency = hardware.float_cycles + hardware.move_cycles
            return [
                SlotUse(
                    "vector", 1, latency, hardware.float_chain_cycles, accumulates=opcode in ("fadd", "fsub")
                )
            ]
        if opcode in ("sitofp", "uitofp", "fptosi", "fptoui"):
            return [SlotUse("scalar", 1, hardware.convert_cycles)]
        if opcode in ("extractelement", "insertelement"):
            return [SlotUse("move", 1, hardware.move_cycles)]
        if instruction.result not in self._data and (in_counted_loop or opcode == "getelementptr"):
            # The loop counter and the address generators do this on the side.
            return [SlotUse()]
        slow = opcode in ("mul", "getelementptr", "sdiv", "udiv", "srem", "urem")
        return [SlotUse("scalar", 1, hardware.address_cycles if slow else 1)]

    def _is_fused(self, product: Instruction) -> bool:
        users = self.users.get(product.result, [])
        return len(users) == 1 and users[0][1].opcode in ("fadd", "fsub")

    def _call_cycles(self, call: Instruction) -> int:
        if call.callee == "@twin_barrier":
            idle = call.arguments[0].split()[-1]
            return 2 * int(idle) if idle.isdigit() else 0
        if not call.callee or call.callee.endswith(_UNTIMED_CALLS):
            return 0
        # A function of the project's adds its own blocks. Any other is mathematics in software.
        is_own = call.callee.startswith(("@_Z", "%"))
        return 2 * self.hardware.branch_cycles if is_own else self.hardware.library_cycles

    def _memory(self, instruction: Instruction) -> list[SlotUse]:
        hardware, steps = self.hardware, []
        for access in instruction.accesses:
            if not access.bytes.isdigit():
                return [SlotUse(idle_cycles=hardware.division_cycles)]
            size, origin = int(access.bytes), self.pointers.origin(access.pointer)
            if origin in ("%twin_arguments", "@twin_modes"):
                return [SlotUse()]
            # A copy that is not of vectors goes word by word.
            by_words = instruction.opcode == "call" and size % 16 != 0
            issues = ceil(size / (4 if by_words else VECTOR_BITS // 8)) + (size >= 16 and not access.aligned)
            if not access.is_store:
                steps.append(SlotUse("load", issues, hardware.load_cycles, shared=origin))
            elif instruction.opcode == "store" and size >= 16 and not access.aligned:
                # Memory has no such store: the words around it are loaded, shuffled, selected and written back.
                merging = hardware.load_cycles + hardware.move_cycles + hardware.compare_cycles
                steps.append(SlotUse("store", merging + issues, 1))
            else:
                steps.append(SlotUse("store", hardware.narrow_store_cycles if size < 4 else issues, 1))
        return steps

    def _operation(self, call: Instruction, kind: int, issues: int) -> SlotUse:
        hardware = self.hardware
        floats = (hardware.float_cycles, hardware.float_chain_cycles)
        integers = (hardware.integer_cycles, hardware.integer_chain_cycles)
        port = call.arguments[0].split()[-1] if call.arguments[0] else ""
        return {
            Operation.FREE: SlotUse(),
            Operation.MOVE: SlotUse("move", issues, hardware.move_cycles),
            Operation.SHUFFLE: SlotUse("vector", issues, hardware.move_cycles),
            Operation.COMPARE: SlotUse("vector", issues, hardware.compare_cycles),
            Operation.FLOAT: SlotUse("vector", issues, *floats),
            Operation.FLOAT_MAC: SlotUse("vector", issues, *floats, accumulates=True),
            Operation.INTEGER: SlotUse("vector", issues, *integers),
            Operation.INTEGER_MAC: SlotUse("vector", issues, *integers, accumulates=True),
            Operation.ROUND: SlotUse("round", issues, hardware.shift_round_cycles),
            Operation.UPSHIFT: SlotUse("move", issues, hardware.shift_round_cycles),
            Operation.CONVERT: SlotUse("scalar", issues, hardware.convert_cycles + hardware.move_cycles),
            Operation.INVERSE: SlotUse("scalar", issues, hardware.inverse_cycles + hardware.move_cycles),
            Operation.ADDRESS: SlotUse("scalar", issues, hardware.pointer_cycles),
            Operation.READ: SlotUse("port", issues, hardware.move_cycles, shared=port)
            if issues
            else SlotUse(),
            Operation.WRITE: SlotUse("port", issues, hardware.move_cycles, shared=port),
            Operation.LOCK: SlotUse(idle_cycles=0),
        }[Operation(kind)]

    # Scheduling

    def _earliest(self, instruction: Instruction, step: SlotUse, ready: dict[str, Ready]) -> int:
        operands = [ready.get(operand, Ready()) for operand in instruction.operands]
        if step.chained is None or not operands:
            return max((operand.cycle for operand in operands), default=0)
        cycles = [operand.as_factor for operand in operands]
        if step.accumulates:
            # Either term of a plain sum can be the accumulator.
            is_sum = not instruction.operation or len(instruction.arguments) == 2
            chained = cycles.index(max(cycles)) if is_sum else 0
            cycles[chained] = operands[chained].as_accumulator
        return max(cycles)

    def _after(
        self, instruction: Instruction, step: SlotUse, last_issue: int, ready: dict[str, Ready]
    ) -> Ready:
        if step.unit is None:
            operands = [ready.get(operand, Ready()) for operand in instruction.operands]
            if instruction.opcode == "fmul":
                return Ready(*[max((operand.as_factor for operand in operands), default=0)] * 3)
            return Ready(*map(max, zip(Ready(), *operands, strict=True)))
        done = last_issue + step.latency
        if step.chained is None:
            return Ready(done, done, done)
        return Ready(done, last_issue + step.chained, done + self.hardware.move_cycles)

    def _schedule(self, block: BasicBlock, steps: dict[Instruction, list[SlotUse]]) -> int:
        """Returns the block's length: until all is issued, and what later blocks need is ready."""
        schedule, ready = Schedule(), dict[str, Ready]()
        free_from: dict[str, int] = {}
        stored: dict[str, int] = {}
        length = 0
        for instruction, own in steps.items():
            if instruction.opcode == "phi":
                continue
            earliest = cycle = self._earliest(instruction, own[0], ready)
            for step in own:
                if step.idle_cycles is not None:
                    self.result.offsets[instruction] = schedule.barrier(step.idle_cycles, earliest)
                elif step.unit:
                    start = max(earliest, free_from.get(step.shared, 0), stored.get(step.shared, 0))
                    cycle = schedule.issue(step.unit, start, 1 if step.unit == "port" else step.issues)
                    if step.shared:
                        free_from[step.shared] = cycle + (step.issues if step.unit == "port" else 1)
                    if step.unit == "store":
                        origin = self.pointers.origin(instruction.accesses[-1].pointer)
                        stored[origin] = cycle + self.hardware.store_to_load_cycles
                    if step.unit == "port":
                        self.result.offsets[instruction] = cycle
                    if (instruction.operation and step.unit in ("vector", "round")) or any(
                        each.aligned for each in instruction.accesses
                    ):
                        self.result.vector_blocks.add(block.name)
                    earliest = cycle + step.latency - step.issues + 1
            if instruction.result:
                ready[instruction.result] = done = self._after(instruction, own[-1], cycle, ready)
                if any(user is not block for user, _ in self.users.get(instruction.result, ())):
                    length = max(length, done.cycle)
            elif instruction.opcode in ("br", "switch"):
                length = max(length, earliest)
        return max(length, schedule.end)

    def _interval(self, block: BasicBlock, steps: dict[Instruction, list[SlotUse]], length: int) -> int:
        """The least that the busiest unit allows, the registers, and the longest chain from one trip to the next."""
        demand: Counter[str] = Counter()
        """In cycles times the most slots that a unit has, which keeps it whole."""
        for step in (step for own in steps.values() for step in own if step.unit):
            assert step.unit
            demand[step.unit] += (
                (1 if step.unit == "port" else step.issues) * max(SLOTS.values()) // SLOTS[step.unit]
            )
            demand[step.shared] += step.issues * max(SLOTS.values()) * bool(step.shared)
        busiest = ceil(max(demand.values(), default=0) / max(SLOTS.values()))

        phis = {
            each.result: value
            for each in steps
            if each.opcode == "phi"
            for value, source in each.incoming
            if source == block.name
        }
        ready, history = dict[str, Ready](), []
        for _ in range(2 * _TRIPS_TO_SETTLE):
            ready |= {phi: ready.get(value, Ready()) for phi, value in phis.items()}
            history.append([ready[phi].cycle for phi in phis])
            for instruction, (step, *_) in steps.items():
                if instruction.result and instruction.opcode != "phi":
                    # The parts of a wide operation are chains of their own, so only the first one counts here.
                    ready[instruction.result] = self._after(
                        instruction, step, self._earliest(instruction, step, ready), ready
                    )
        # Every trip under way needs registers of its own. Beyond short chains of a load, a product and a rounding,
        # the few that there are hold two trips.
        hardware = self.hardware
        short_cycles = 2 * (hardware.load_cycles + hardware.integer_cycles + hardware.shift_round_cycles)
        crowded = (length - short_cycles) // 2 if block.name in self.result.vector_blocks else 0
        growth = [
            late - early for early, late in zip(history[-1 - _TRIPS_TO_SETTLE], history[-1], strict=True)
        ]
        return max(busiest, crowded, ceil(max(growth, default=0) / _TRIPS_TO_SETTLE), 1)


def _reads_data(instruction: Instruction) -> bool:
    if instruction.operation:
        return instruction.operation[0] != Operation.ADDRESS
    return instruction.opcode == "load"
