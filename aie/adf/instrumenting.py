"""Rewrites a compiled source file so that it keeps its tile's clock, has its own statics, and cannot go astray.

Every pointer carries the start and the length of the array that it was derived from, and every access is checked
against them. That is what lets kernels run inside Python's own process.
"""

import re
from collections.abc import Mapping

from twin.aie.adf import ir
from twin.aie.adf.ir import GLOBAL, BasicBlock, Function, Instruction, IrModule, Operation
from twin.aie.adf.ir_helpers import ENTRY, HELPERS, jump_call
from twin.aie.adf.profile import Jump, LoopProfile, Profile
from twin.aie.adf.statics import Static, Statics, Storage
from twin.aie.adf.timing import FunctionTiming, time_function
from twin.aie.hardware import Hardware

_ADDRESS = re.compile(r"getelementptr [\w ]*\(((?:[^()]|\"[^\"]*\")*), ptr (%twin\.\d+)((?:, i\d+ -?\d+)*)\)")
_REPLACED = re.compile(
    r"@(printf|puts|putchar|abort|exit|__assert_fail|malloc|free|_Zn[wa]m|_Zd[la]Pvm?)\b(?=\()"
)
"""The C library's functions that the runtime has its own of."""
_PROMISES = re.compile(
    r"(?<= )(?:memory\([^)]*\)|initializes\((?:\([^)]*\),? ?)*\)|dereferenceable(?:_or_null)?\(\d+\)"
    r"|inbounds(?: nuw)?"
    r"|(?<=getelementptr )(?:nusw )?nuw|speculatable|willreturn|noalias|nonnull"
    r"|\"(?:target|tune)-\w+\"=\"[^\"]*\")"
)
"""What the optimiser took for granted, and with which it could remove the checks again."""
_ON_FLOATS = {Operation.FLOAT, Operation.FLOAT_MAC}
_ON_INTEGERS = {Operation.INTEGER, Operation.INTEGER_MAC, Operation.ROUND, Operation.UPSHIFT}


def instrument(text: str, arrays: Mapping[str, bytes], hardware: Hardware) -> tuple[str, Profile]:
    """`arrays` are the contents of the globals that the graph defines, with `parameter::array`."""
    module, profile = IrModule(text), Profile()
    statics = Statics(module.lines, arrays)
    for function in module.functions:
        if not function.is_operation:
            timing = time_function(function, hardware, module.metadata)
            _Instrumenter(module, function, statics.by_name, profile, timing).rewrite()
        # Integer products are long, and would take most of the compiler's time if each call had its copy.
        elif not re.search(rf"machineILi({Operation.INTEGER_MAC}|{Operation.ROUND})E", function.name):
            function.header = re.sub(r" #\d+( align \d+)? \{$", " alwaysinline nounwind {", function.header)
    code = _PROMISES.sub("", "\n".join(map(str, module.functions)))
    # The host's own vector instructions must not count on an alignment that is only checked to 16 bytes.
    code = re.sub(
        r"^((?:(?!alloca|byval).)*)$",
        lambda line: re.sub(r"align \d\d+", "align 1", line[0]),
        code,
        flags=re.MULTILINE,
    )
    parts = [
        *(
            line if line.startswith("@") else _REPLACED.sub(r"@twin_\1", _PROMISES.sub("", line))
            for line in statics.lines
        ),
        _REPLACED.sub(r"@twin_\1", code),
        HELPERS,
        *statics.exported(len(profile.jumps)),
    ]
    return "\n".join(parts), profile


class _Instrumenter:
    def __init__(
        self,
        module: IrModule,
        function: Function,
        statics: dict[str, Static],
        profile: Profile,
        timing: FunctionTiming,
    ) -> None:
        self.metadata, self.function, self.statics = module.metadata, function, statics
        self.profile, self.timing = profile, timing
        self.count = 0
        self.entry = list(ENTRY)
        self.after: dict[str, list[str]] = {}
        """The instructions that work out a pointer's bounds, by that pointer."""
        self.known: dict[str, tuple[str, str] | None] = {"%twin_arguments": None, "%twin.modes": None}
        """The bounds of each pointer that has been met."""
        self.aliases: dict[str, str] = {}
        """The value that stands for each global in this function."""
        self.numbers = {jump: len(profile.jumps) + number for number, jump in enumerate(timing.jumps)}

    def _add_to_profile(self, places: dict[str, str]) -> None:
        function, timing = self.function, self.timing
        for (source, _), cycles in timing.jumps.items():
            kinds = {each.operation[0] for each in function.blocks[source].instructions if each.operation}
            arithmetic = (bool(kinds & _ON_FLOATS), bool(kinds & _ON_INTEGERS))
            self.profile.jumps.append(
                Jump(function.name, cycles, source in timing.vector_blocks, *arithmetic)
            )
        if all(block.instructions[-1].opcode != "ret" for block in function.blocks.values()):
            self.profile.endless.append(function.name)
        for loop in function.loops:
            inside = [number for (source, _), number in self.numbers.items() if source in loop.blocks]
            to_header = [number for (_, target), number in self.numbers.items() if target == loop.header]
            interval = timing.intervals.get(loop.header)
            self.profile.loops.append(
                LoopProfile(function.name, places[loop.header], inside, to_header, interval)
            )

    def rewrite(self) -> None:
        function, timing = self.function, self.timing
        places = {loop.header: self._loop_place(loop) for loop in function.loops}
        self._add_to_profile(places)
        everything = [each for block in function.blocks.values() for each in block.instructions]
        for instruction in everything:
            self._use_own_statics(instruction)
        before = {each: self._guards(each) for each in everything}
        for number, block in enumerate(function.blocks.values()):
            phis, clock = self._clock(block, places)
            lines = self.entry if number == 0 else phis
            for instruction in block.instructions:
                if instruction.opcode == "phi":
                    phis += [str(instruction), *self.after.get(instruction.result, ())]
                    continue
                lines += [*clock, *before[instruction]]
                clock = []
                if instruction.opcode == "ret":
                    jump = (block.name, "")
                    lines.append(jump_call(self.numbers[jump], timing.jumps[jump]))
                if instruction.callee != "@twin_barrier":
                    lines += [str(instruction), *self.after.get(instruction.result, ())]
            block.instructions = [Instruction.parse(line) for line in lines]

    def _new(self) -> str:
        self.count += 1
        return f"%twin.{self.count}"

    def _site(self, place: str) -> int:
        self.profile.sites.append(place)
        return len(self.profile.sites) - 1

    def _loop_place(self, loop: ir.NaturalLoop) -> str:
        """A loop's own metadata starts with the place of its `for`."""
        jumps = [self.function.blocks[latch].instructions[-1] for latch in loop.latches]
        locations = [item for jump in jumps for item in self.metadata.items(jump.loop)[1:2]]
        locations += [each.location for each in (*jumps, *self.function.blocks[loop.header].instructions)]
        return next(filter(None, map(self.metadata.place, locations)), "")

    def _clock(self, block: BasicBlock, loop_places: dict[str, str]) -> tuple[list[str], list[str]]:
        """On entering a block, the clock takes on the cycles of the one that was left."""
        sources = self.function.predecessors[block.name]
        if not sources:
            return [], []

        def phi(values: list[int]) -> str:
            pairs = ", ".join(
                f"[ {value}, %{source} ]" for value, source in zip(values, sources, strict=True)
            )
            phis.append(f"{self._new()} = phi i64 {pairs}")
            return f"%twin.{self.count}"

        phis: list[str] = []
        jumps = [(source, block.name) for source in sources]
        calls = [
            jump_call(
                phi([self.numbers[jump] for jump in jumps]), phi([self.timing.jumps[jump] for jump in jumps])
            )
        ]
        if block.name in self.timing.laps:
            latches = next(loop.latches for loop in self.function.loops if loop.header == block.name)
            calls.append(
                f"call void @twin_lap(ptr %twin.core, i64 {phi([int(source in latches) for source in sources])})"
            )
        if block.name in loop_places:
            calls.append(f"call void @twin.watch(ptr %twin.core, i64 {self._site(loop_places[block.name])})")
        return phis, calls

    def _use_own_statics(self, instruction: Instruction) -> None:
        """Replaces each global by this tile's copy, and constant addresses within it by computed ones."""

        def own(match: re.Match[str]) -> str:
            name = match[0]
            if name == "@twin_modes" or name in self.statics:
                if name not in self.aliases:
                    self.aliases[name] = self._alias(name)
                return self.aliases[name]
            return name

        def computed(match: re.Match[str]) -> str:
            self.entry.append(
                f"{(value := self._new())} = getelementptr {match[1]}, ptr {match[2]}{match[3]}"
            )
            self.known[value] = self.known[match[2]]
            return value

        def converted(match: re.Match[str]) -> str:
            self.entry.append(f"{(value := self._new())} = ptrtoint {match[1]}")
            return value

        if "@" in instruction.rest and (rest := GLOBAL.sub(own, instruction.rest)) != instruction.rest:
            rest = re.sub(r" inrange\([^)]*\)", "", rest)
            while _ADDRESS.search(rest):
                rest = _ADDRESS.sub(computed, rest)
            instruction.rest = re.sub(r"ptrtoint \((ptr %twin\.\d+ to i\d+)\)", converted, rest)
            # Its cached accesses still name the globals.
            instruction.__dict__.pop("accesses", None)

    def _alias(self, name: str) -> str:
        value = self._new()
        if not (found := self.statics.get(name)):
            self.entry.append(f"{value} = getelementptr i8, ptr %twin.modes, i64 0")
        elif found.storage != Storage.CONSTANT:
            self.entry.append(f"{value}.slot = getelementptr ptr, ptr %twin.statics, i64 {found.number}")
            self.entry.append(f"{value} = load ptr, ptr {value}.slot")
        else:
            self.entry.append(f"{value} = getelementptr i8, ptr {name}, i64 0")
        self.known[value] = (value, ir.size_of(found.type)) if found else None
        return value

    def _guards(self, instruction: Instruction) -> list[str]:
        """What must run before an instruction."""
        if instruction.opcode == "unreachable":
            return [
                f"call void @twin_unreachable(i64 {self._site(self.metadata.place(instruction.location))})"
            ]
        if instruction.operation and instruction in self.timing.offsets:
            return [
                f"{(stretched := self._new())} = mul i64 {self.timing.offsets[instruction]}, %twin.stretch",
                f"{(offset := self._new())} = lshr i64 {stretched}, 8",
                f"store i64 {offset}, ptr %twin.offset",
            ]
        if instruction.opcode == "alloca":
            instruction.rest = re.sub(r", align (1|2|4|8|16)$", ", align 32", instruction.rest)
        guards = []
        for access in instruction.accesses:
            if bounds := self._bounds(access.pointer):
                site = self._site(self.metadata.place(instruction.location))
                # A vector that is loaded from inside an array may end beyond it; such lanes are usually unused.
                lenient = not access.is_store and access.bytes.isdigit() and 16 <= int(access.bytes) <= 128
                inside, low_bits = 1 if lenient else access.bytes, 15 if access.aligned else 0
                guards.append(
                    f"call void @twin.check(i64 {site}, ptr {access.pointer}, i64 {access.bytes}, "
                    f"i64 {inside}, i64 {low_bits}, ptr {bounds[0]}, "
                    f"i64 {bounds[1]})"
                )
        return guards

    def _bounds(self, pointer: str) -> tuple[str, str] | None:
        """The start and the length of the array that a pointer may reach. None if it is the runtime's own."""
        while pointer not in self.known:
            definition = self.function.definitions.get(pointer)
            if definition and definition.opcode == "getelementptr":
                pointer = ir.value_of(ir.split(definition.rest)[1])
            elif definition and definition.operation and definition.operation[0] == Operation.ADDRESS:
                pointer = ir.value_of(definition.arguments[0])
            elif not pointer.startswith("%"):
                return None if "@" in pointer else ("null", "0")
            elif definition and definition.opcode == "load" and "@_ZTI" in definition.rest:
                # The name that typeid gives lies in the C++ library.
                return None
            else:
                self._find_bounds(pointer, definition)
        return self.known[pointer]

    def _find_bounds(self, pointer: str, definition: Instruction | None) -> None:
        start, length = self.known[pointer] = self._new(), self._new()
        lines = self.after.setdefault(pointer, []) if definition else self.entry
        unchecked = ("null", "-1")
        if definition and definition.opcode == "alloca":
            type_, count, *_ = ir.split(definition.rest)
            lines.append(f"{start} = getelementptr i8, ptr {pointer}, i64 0")
            lines.append(
                f"{length} = mul i64 {ir.size_of(type_)}, {count[4:] if count.startswith('i64') else 1}"
            )
        elif definition and definition.opcode == "phi":
            sources = [(self._bounds(value) or unchecked, block) for value, block in definition.incoming]
            for index, (name, type_) in enumerate(((start, "ptr"), (length, "i64"))):
                lines.append(
                    f"{name} = phi {type_} "
                    + ", ".join(f"[ {each[index]}, %{block} ]" for each, block in sources)
                )
        elif definition and definition.opcode == "select":
            condition, *values = ir.split(definition.rest)
            one, other = (self._bounds(ir.value_of(value)) or unchecked for value in values)
            lines.append(f"{start} = select {condition}, ptr {one[0]}, ptr {other[0]}")
            lines.append(f"{length} = select {condition}, i64 {one[1]}, i64 {other[1]}")
        else:
            lines.append(f"{start}.both = call {{ptr, i64}} @twin_bounds(ptr %twin.core, ptr {pointer})")
            lines += [
                f"{name} = extractvalue {{ptr, i64}} {start}.both, {index}"
                for index, name in enumerate((start, length))
            ]
