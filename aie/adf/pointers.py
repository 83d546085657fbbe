"""Where a function's pointers come from, and which of them the compiler can tell apart."""

from functools import cached_property

from twin.aie.adf.ir import GLOBAL, BasicBlock, Function, Metadata, Operation, split, value_of


class Pointers:
    def __init__(self, function: Function, metadata: Metadata) -> None:
        self.definitions, self.metadata = function.definitions, metadata

    def may_alias(self, block: BasicBlock) -> bool:
        """Whether the compiler must keep a loop's trips apart, because two ports might be the same (UG1079).

        Without `restrict`, a buffer's accesses stay in order with those of a stream, and a load through a plain
        pointer with the stores to a buffer. Windows that only their own functions touch are told apart.
        """
        buffers = [each for instruction in block.instructions for each in instruction.accesses]
        buffers = [each for each in buffers if self._is_buffer(each.pointer)]
        windows = {self.origin(each.result) for each in block.operations(Operation.ADDRESS)}
        plain_loads = any(not each.is_store and self.origin(each.pointer) not in windows for each in buffers)
        beside_stream = bool(buffers and block.operations(Operation.READ, Operation.WRITE))
        if not (beside_stream or (plain_loads and any(each.is_store for each in buffers))):
            return False
        return not any(
            self.metadata.follows_restrict(each.location) for each in block.instructions if each.accesses
        )

    def _is_buffer(self, pointer: str) -> bool:
        """Whether it stems from a kernel's argument, or from acquiring one."""
        source = self.definitions.get(self.origin(pointer))
        if source and source.operation:
            return source.operation[0] == Operation.LOCK
        return bool(
            source
            and source.opcode == "load"
            and self.origin(source.accesses[0].pointer) == "%twin_arguments"
        )

    def origin(self, pointer: str) -> str:
        """The array or the port that a value is derived from, as far as one name tells."""
        seen = set()
        while (definition := self.definitions.get(pointer)) and pointer not in seen:
            seen.add(pointer)
            if definition.opcode == "phi":
                values = [value for value, _ in definition.incoming]
                pointer = min(values, key=lambda value: self._order.get(value, -1))
            elif definition.opcode == "getelementptr":
                pointer = value_of(split(definition.rest)[1])
            elif definition.operation and definition.operation[0] == Operation.ADDRESS:
                pointer = value_of(definition.arguments[0])
            else:
                break
        return next(iter(GLOBAL.findall(pointer)), pointer)

    @cached_property
    def _order(self) -> dict[str, int]:
        return {value: number for number, value in enumerate(self.definitions)}
