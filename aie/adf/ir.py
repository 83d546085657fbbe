"""Reads as much of LLVM's textual intermediate form as timing and instrumenting need."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from twin.aie.adf.compiler import is_users

# As in include/twin/machine.hpp.
Operation = IntEnum(
    "Operation",
    "FREE MOVE SHUFFLE COMPARE FLOAT FLOAT_MAC INTEGER INTEGER_MAC ROUND UPSHIFT CONVERT INVERSE ADDRESS "
    "READ WRITE LOCK",
    start=0,
)
NAME = r'(?:[-\w.$]+|"[^"]*")'
LOCAL, GLOBAL = re.compile(f"%{NAME}"), re.compile(f"@{NAME}")
_INSTRUCTION = re.compile(rf"\s*(?:(%{NAME}) = )?(?:(?:tail|musttail|notail) )?(\w+) ?(.*)")
_ATTACHMENT = re.compile(r",? ![\w.]+ !\d+")
_MACHINE = re.compile(r"@_ZN4twinL7machineILi(\d+)ELi(\d+)E")
_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(DI\w+)?[({](.*)[)}]$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,]*)')
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BYTES = {"float": 4, "double": 8, "ptr": 8, "half": 2, "x86_fp80": 16}


def split(text: str) -> list[str]:
    """At the commas that no bracket or quote encloses."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(r'"[^"]*"|[][(){}<>,]', text):
        if match[0] == "," and not depth:
            parts.append(text[start : match.start()].strip())
            start = match.end()
        depth += (match[0] in "[({<") - (match[0] in "])}>")
    return [*parts, text[start:].strip()]


def leading_type(text: str) -> str:
    """The type with which the text begins."""
    depth = 0
    for match in re.finditer(r'"[^"]*"|[][{}<> ]', text):
        if match[0] == " " and not depth:
            return text[: match.start()]
        depth += (match[0] in "[{<") - (match[0] in "]}>")
    return text


def size_of(type_: str) -> str:
    """In bytes, as a constant expression."""
    return f"ptrtoint (ptr getelementptr ({type_}, ptr null, i32 1) to i64)"


def bytes_of(type_: str) -> int:
    """Of a scalar or a vector. The rare aggregate counts as one word."""
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", type_):
        return int(vector[1]) * bytes_of(vector[2])
    return -(-int(type_[1:]) // 8) if re.fullmatch(r"i\d+", type_) else _BYTES.get(type_, 4)


def unescaped(text: str) -> str:
    return re.sub(rb"\\(\w\w)", lambda match: bytes([int(match[1], 16)]), text.strip('"').encode()).decode(
        errors="replace"
    )


class Metadata:
    """The debug information: sources and lines, and for a graph's program also its types."""

    def __init__(self, text: str) -> None:
        self._nodes = {match[1]: (match[2] or "", match[3]) for match in _NODE.finditer(text)}

    def of_kind(self, kind: str) -> Iterator[str]:
        return (name for name, node in self._nodes.items() if node[0] == kind)

    def fields(self, node: str) -> dict[str, str]:
        return dict(_FIELD.findall(self._nodes.get(node, ("", ""))[1]))

    def items(self, node: str) -> list[str]:
        return re.findall(r"!\d+", self._nodes.get(node, ("", ""))[1])

    def place(self, location: str) -> str:
        """The innermost line of the user's own files, as "file, line n"."""
        return next((f"{path}, line {line}" for path, line, _ in self._own_lines(location)), "")

    def follows_restrict(self, location: str) -> bool:
        """Whether a function around this place has said `restrict` by then. Clang keeps no trace of a local one."""
        for path, line, scope in self._own_lines(location):
            while scope in self._nodes and self._nodes[scope][0] != "DISubprogram":
                scope = self.fields(scope).get("scope", "")
            if path.is_file():
                first = int(self.fields(scope).get("line", line))
                text = b"\n".join(path.read_bytes().splitlines()[first - 1 : line])
                if b"restrict" in _COMMENT.sub(b"", text):
                    return True
        return False

    def _own_lines(self, location: str) -> Iterator[tuple[Path, int, str]]:
        """The file, line and scope of each inlined call in the user's files, from the innermost outwards."""
        while fields := self.fields(location):
            file = self.fields(self.fields(fields.get("scope", "")).get("file", ""))
            path = Path(unescaped(file.get("directory", ""))) / unescaped(file.get("filename", ""))
            if file and fields.get("line", "0") != "0" and is_users(str(path)):
                yield path, int(fields["line"]), fields["scope"]
            location = fields.get("inlinedAt", "")


class Access(NamedTuple):
    pointer: str
    bytes: str
    """A number, or the value that holds it."""
    is_store: bool
    aligned: bool
    """Whether it is a vector's, which needs a 128-bit boundary."""


@dataclass(eq=False)
class Instruction:
    result: str
    opcode: str
    rest: str
    location: str = ""
    loop: str = ""

    @classmethod
    def parse(cls, line: str) -> "Instruction":
        match = _INSTRUCTION.fullmatch(_ATTACHMENT.sub("", line))
        assert match, line
        location, loop = (re.search(rf"!{kind} (!\d+)", line) for kind in ("dbg", r"llvm\.loop"))
        return cls(
            match[1] or "", match[2], match[3], location[1] if location else "", loop[1] if loop else ""
        )

    def __str__(self) -> str:
        return (
            f"  {self.result} = {self.opcode} {self.rest}" if self.result else f"  {self.opcode} {self.rest}"
        )

    @property
    def operands(self) -> list[str]:
        """The names that it mentions, among which may be those of types and blocks."""
        return LOCAL.findall(self.rest)

    @cached_property
    def callee(self) -> str:
        match = re.search(rf"([@%]{NAME})\(", self.rest) if self.opcode == "call" else None
        return match[1] if match else ""

    @property
    def arguments(self) -> list[str]:
        return split(
            self.rest[self.rest.index(f"{self.callee}(") + len(self.callee) + 1 : self.rest.rindex(")")]
        )

    @cached_property
    def operation(self) -> tuple[int, int] | None:
        """The kind and the issues of a machine operation; see include/twin/machine.hpp."""
        match = _MACHINE.match(self.callee.replace('"', ""))
        return (int(match[1]), int(match[2])) if match else None

    @property
    def incoming(self) -> list[tuple[str, str]]:
        """A phi's values, each with the block that it comes from."""
        pairs = (split(part[part.index("[ ") + 1 : -1]) for part in split(self.rest))
        return [(value, block[1:]) for value, block in pairs]

    @cached_property
    def accesses(self) -> list[Access]:
        if self.opcode in ("load", "store"):
            value, pointer, *more = split(re.sub(r"^(atomic |volatile )+", "", self.rest))
            size, alignment = bytes_of(type_ := leading_type(value)), int(more[0].split()[1]) if more else 1
            aligned = type_.startswith("<") and min(size, alignment) >= 16
            return [Access(value_of(pointer), str(size), self.opcode == "store", aligned)]
        if not self.callee.startswith(("@llvm.memcpy", "@llvm.memmove", "@llvm.memset")):
            return []
        target, source, size_text = self.arguments[:3]
        ends = [(source, False), (target, True)] if source.startswith("ptr") else [(target, True)]
        # Assigning a vector copies its bytes.
        whole_vector = size_text.split()[-1] in ("16", "32", "64", "128")
        return [
            Access(
                value_of(end),
                size_text.split()[-1],
                is_store,
                whole_vector and bool(re.search(r"align (16|32)\b", end)),
            )
            for end, is_store in ends
        ]


def value_of(typed: str) -> str:
    """The value in "type attributes value"."""
    match = re.search(rf"(\b(?:getelementptr|inttoptr)\b.*|[%@]{NAME}|\S+)$", typed)
    assert match, typed
    return match[1]


@dataclass(eq=False)
class BasicBlock:
    name: str
    instructions: list[Instruction] = field(default_factory=list)

    @cached_property
    def successors(self) -> list[str]:
        return re.findall(f"label %({NAME})", self.instructions[-1].rest)

    def operations(self, *kinds: int) -> list[Instruction]:
        return [each for each in self.instructions if each.operation and each.operation[0] in kinds]


@dataclass(eq=False)
class NaturalLoop:
    header: str
    blocks: set[str]
    latches: list[str]


@dataclass(eq=False)
class Function:
    header: str
    blocks: dict[str, BasicBlock]

    @cached_property
    def name(self) -> str:
        return str(GLOBAL.findall(self.header)[0])

    @property
    def is_operation(self) -> bool:
        return bool(_MACHINE.match(self.name.replace('"', "")))

    @cached_property
    def definitions(self) -> dict[str, Instruction]:
        return {
            each.result: each for block in self.blocks.values() for each in block.instructions if each.result
        }

    @cached_property
    def predecessors(self) -> dict[str, list[str]]:
        """Once for each jump, as a phi must list them."""
        found: dict[str, list[str]] = {name: [] for name in self.blocks}
        for block in self.blocks.values():
            for successor in block.successors:
                found[successor].append(block.name)
        return found

    @cached_property
    def loops(self) -> list[NaturalLoop]:
        """One for each block that a depth-first walk comes back to."""
        entry = next(iter(self.blocks))
        latches: dict[str, list[str]] = {}
        seen, path = {entry}, {entry: iter(self.blocks[entry].successors)}
        while path:
            block = next(reversed(path))
            if (successor := next(path[block], None)) is None:
                path.popitem()
            elif successor in path:
                latches.setdefault(successor, []).append(block)
            elif successor not in seen:
                seen.add(successor)
                path[successor] = iter(self.blocks[successor].successors)
        loops = []
        for header, own in latches.items():
            members, open_ = {header}, list(own)
            while open_:
                if (block := open_.pop()) not in members:
                    members.add(block)
                    open_ += self.predecessors[block]
            loops.append(NaturalLoop(header, members, own))
        return loops

    def __str__(self) -> str:
        lines = [
            f"{block.name}:\n" + "\n".join(map(str, block.instructions)) for block in self.blocks.values()
        ]
        return "\n".join([self.header, *lines, "}"])


class IrModule:
    """Its functions, and all other lines but the metadata."""

    def __init__(self, text: str) -> None:
        self.metadata = Metadata(text)
        self.functions: list[Function] = []
        self.lines: list[str] = []
        # The cases of a switch stand on lines of their own.
        lines = iter(re.sub(r"\n    (?=i\d)|\n  (?=\])", " ", text).split("\n"))
        for line in lines:
            if line.startswith("define "):
                self.functions.append(Function(_ATTACHMENT.sub("", line), _blocks(lines)))
            elif line and line[0] not in "!;":
                self.lines.append(line if ' c"' in line else _ATTACHMENT.sub("", line))


def _blocks(lines: Iterator[str]) -> dict[str, BasicBlock]:
    blocks: list[BasicBlock] = []
    while (line := next(lines)) != "}":
        if label := re.match(f"({NAME}):", line):
            blocks.append(BasicBlock(label[1]))
        elif line and "@llvm.experimental.noalias" not in line and "@llvm.assume" not in line:
            blocks[-1].instructions.append(Instruction.parse(line))
    return {block.name: block for block in blocks}
