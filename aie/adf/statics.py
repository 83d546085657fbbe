"""A compiled source file's variables and constants, and the table from which the runtime copies them to each tile."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from twin.aie.adf import ir
from twin.models.errors import InputError

_DEFINITION = re.compile(rf"(@{ir.NAME}) = ((?:\w+(?:\(\w+\))? )*?)(global|constant) (.*)")
_OF_THE_LIBRARY = ("@_ZTV", "@_ZTI", "@std", "@__dso_handle")
"""Tables of virtual functions, type information, and stdout and stderr."""


class Storage(IntEnum):
    """As in runtime/array.hpp."""

    CONSTANT = 0
    """All tiles share it."""
    VARIABLE = 1
    HOLDS_ADDRESSES = 2
    """It starts out pointing into others, and must point into its own tile's copies of them."""


@dataclass(frozen=True)
class Static:
    number: int
    type: str
    storage: Storage


class Statics:
    """`arrays` are the contents of the globals that the graph defines, with `parameter::array`."""

    def __init__(self, lines: list[str], arrays: Mapping[str, bytes]) -> None:
        self.by_name: dict[str, Static] = {}
        self.lines: list[str] = []
        """Those of the module that are kept."""
        self._arrays = arrays
        self._constructors: list[str] = []
        for line in lines:
            if line.startswith("@llvm.global_ctors"):
                self._constructors = re.findall(rf"i32 \d+, ptr (@{ir.NAME})", line)
            elif not line.startswith(("@twin_modes", "@llvm.", "module asm")):
                definition = _DEFINITION.fullmatch(line)
                self.lines.append(self._take(definition) if definition else line)

    def _take(self, definition: re.Match[str]) -> str:
        """Returns the line that stands for it."""
        line, (name, linkage, kind, rest) = definition[0], definition.groups()
        if "external" in linkage:
            if name[1:] not in self._arrays:
                _check_external(name)
                return line
            content = self._arrays[name[1:]]
            escaped = "".join(f"\\{byte:02X}" for byte in content)
            kind, rest = "global", f'[{len(content)} x i8] c"{escaped}"'
            line = f"{name} = internal global {rest}, align 32"
        storage = Storage.VARIABLE if kind == "global" else Storage.CONSTANT
        if re.search(r"ptr (getelementptr [^@]*)?@", rest):
            storage = Storage.HOLDS_ADDRESSES
        self.by_name[name] = Static(len(self.by_name), ir.leading_type(rest), storage)
        # Memory is laid out in banks of 256 bits, on which designs rely without saying so.
        return re.sub(r", align (1|2|4|8|16)\b", ", align 32", line)

    def exported(self, jumps: int) -> list[str]:
        """The lines that define the file's `Library`; see runtime/array.hpp."""
        rows = [
            f"{{ptr, i64, i64}} {{ptr {name}, i64 {ir.size_of(each.type)}, i64 {each.storage:d}}}"
            for name, each in self.by_name.items()
        ]
        return [
            f"@twin.globals = private constant [{len(rows)} x {{ptr, i64, i64}}] [{', '.join(rows)}]",
            "@twin_library = constant {i64, i64, ptr, ptr} "
            f"{{i64 {len(rows)}, i64 {jumps}, ptr @twin.globals, ptr @twin.construct}}",
            "define private void @twin.construct() {",
            *(f"  call void {constructor}()" for constructor in self._constructors),
            "  ret void\n}\n",
        ]


def _check_external(name: str) -> None:
    if name in ("@_ZSt4cout", "@_ZSt4cerr"):
        raise InputError("A kernel uses std::cout or std::cerr, which the AI Engine lacks. Use printf.")
    if not name.startswith(_OF_THE_LIBRARY):
        raise InputError(
            f"A kernel uses the variable '{name[1:]}', which its source file does not define. Define it there, or "
            "connect it in the graph with parameter::array."
        )
