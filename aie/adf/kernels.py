"""Compiles the kernels of one source file into a library that the runtime can load."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from twin.aie.adf import compiler
from twin.aie.adf.design import AdfDesign, KernelCode
from twin.aie.adf.instrumenting import instrument
from twin.aie.adf.ir import NAME, Operation
from twin.aie.adf.profile import Profile
from twin.aie.adf.project import Project
from twin.aie.hardware import VC1902

# The vendor's compiler inlines and unrolls short constant loops, but neither vectorises nor invents library calls.
_LLVM_OPTIONS = (
    "inline-threshold=3000",
    "unroll-full-max-count=8",
    "unroll-threshold=2500",
    "unroll-runtime=false",
    "unroll-allow-partial=false",
    "unroll-allow-peeling=false",
    "disable-loop-idiom-all",
    "disable-vector-combine",
    "pragma-unroll-threshold=100000",
    "enable-nontrivial-unswitch=false",
    "keep-loops",
)
_OPTIMISING = ["-O3", "-fno-vectorize", "-fno-slp-vectorize", "-fno-discard-value-names", "-w", "-fPIC"]
_OPTIMISING += [word for option in _LLVM_OPTIONS for word in ("-mllvm", f"-{option}")]
_LINKING = ["-O2", "-march=native", "-ffp-contract=off", "-w", "-Wl,-z,defs", *compiler.SHARED_LIBRARY]
_REWRITERS = (
    "kernels",
    "ir",
    "pointers",
    "timing",
    "../schedule",
    "instrumenting",
    "ir_helpers",
    "statics",
    "profile",
)
"""The modules that a compiled library depends on."""
_UNROLL = 90_000_000
"""Our own metadata are numbered from here on."""


@dataclass(frozen=True)
class Library:
    path: Path
    profile: Profile
    entries: Mapping[KernelCode, int]
    """The n of each kernel's `twin_create_n` and `twin_call_n`."""

    def function_of(self, code: KernelCode) -> str:
        """As the profile names it."""
        return f"@twin_call_{self.entries[code]}"


def compile_kernels(
    project: Project, design: AdfDesign, others: Iterable[AdfDesign] = ()
) -> dict[KernelCode, Library]:
    """Files are compiled one by one, since they reuse the names of their statics.

    Each is compiled once, with the kernels that the project's `others` graphs take from it.
    """
    by_file: dict[Path, list[KernelCode]] = {}
    needed = {kernel.code.source for kernel in design.kernels.values()}
    for code in dict.fromkeys(kernel.code for each in (*others, design) for kernel in each.kernels.values()):
        if code.source in needed:
            by_file.setdefault(project.source(code.source), []).append(code)
    prelude = compiler.prelude("kernel", (*compiler.KERNEL, "-D__AIENGINE__"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        libraries = pool.map(
            lambda file: _library(project, prelude, file, by_file[file], design.arrays), by_file
        )
        return {code: library for library in libraries for code in library.entries}


def _library(
    project: Project,
    prelude: Sequence[str | Path],
    file: Path,
    codes: list[KernelCode],
    arrays: Mapping[str, bytes],
) -> Library:
    headers = dict.fromkeys(project.source(name) for code in codes for name in code.headers)
    # Most sources include their headers themselves, and not all headers can be included twice.
    own_text = file.read_bytes()
    included = [header for header in headers if os.fsencode(header.name) not in own_text]
    source = "".join(f'#include "{path}"\n' for path in (*included, file))
    source += "".join(_entry_points(code, number) for number, code in enumerate(codes))
    front = [
        *prelude,
        *project.flags,
        "-gline-tables-only",
        "-fno-discard-value-names",
        "-Xclang",
        "-disable-llvm-passes",
    ]

    def make(folder: Path) -> None:
        (folder / "entries.cpp").write_bytes(os.fsencode(source))
        compiler.clang(
            [*front, "-MMD", "-MF", "sources.d", "-S", "-emit-llvm", "entries.cpp", "-o", "plain.ll"], folder
        )
        (folder / "plain.ll").write_text(_prepared((folder / "plain.ll").read_text("latin-1")), "latin-1")
        compiler.clang([*_OPTIMISING, "-S", "-emit-llvm", "plain.ll", "-o", "timed.ll"], folder)
        text, profile = instrument((folder / "timed.ll").read_text("latin-1"), arrays, VC1902)
        (folder / "plain.ll").write_text(text, "latin-1")
        compiler.clang([*_LINKING, "plain.ll", compiler.runtime_library(), "-o", "kernels.so"], folder)
        profile.save(folder / "profile.json")
        (folder / "plain.ll").unlink()

    ours = compiler.digest_of(*(f"{name}.py" for name in _REWRITERS))
    recipe = [source, *map(str, front), ours, repr(VC1902), repr(arrays), str(compiler.runtime_library())]
    folder = compiler.built([*recipe, compiler.processor()], make)
    profile = Profile.load(folder / "profile.json")
    return Library(folder / "kernels.so", profile, {code: number for number, code in enumerate(codes)})


def _entry_points(code: KernelCode, number: int) -> str:
    """Naming a template's instance here is what makes the compiler generate it."""
    create = f"{code.initializer}(); " if code.initializer else ""
    if code.method:
        arguments = [
            f"twin::array_argument<{type_}>{{{index}}}"
            if is_array
            else f"twin::value_argument<{type_}>({index})"
            for index, (type_, is_array) in enumerate(code.argument_types)
        ]
        create += (
            f"return new (twin_constructor_argument(-1, sizeof(twin_type_{number}))) "
            f"twin_type_{number}({', '.join(arguments)});"
        )
        call = f"twin::call((twin_type_{number}*)twin_object, &twin_type_{number}::{code.method}, twin_arguments);"
    else:
        create += "return nullptr;"
        call = f"twin::call(static_cast<twin_type_{number}>(&{code.function}), twin_arguments);"
    return (
        f'#line 1 "the call of the kernel {code.title}"\n'
        f"using twin_type_{number} = {code.type};\n"
        f'extern "C" void* twin_create_{number}() {{ {create} }}\n'
        f'extern "C" void twin_call_{number}(const twin::Argument* __restrict twin_arguments, '
        f"void* __restrict twin_object) {{ {call} }}\n"
    )


def _prepared(text: str) -> str:
    """Tells the optimiser what C++ cannot: which functions are private, what they touch, and which loops to unroll."""
    text = re.sub(
        r"^define (?:(?:linkonce_odr|weak_odr|dso_local|hidden) )*+(?!internal|available|weak|.*@twin_c)",
        "define internal ",
        text,
        flags=re.MULTILINE,
    )
    text = re.sub(r"^(define .*?) comdat(?:\([^)]*\))?", r"\1", text, flags=re.MULTILINE)
    ports = "memory(argmem: readwrite, inaccessiblemem: readwrite) willreturn"
    text = re.sub(
        r"^(declare .*@twin_(?:read|write|was_last|barrier|acquire|release|cycles)\w*\(.*\)) #",
        rf"\1 {ports} #",
        text,
        flags=re.MULTILINE,
    )
    pure = "|".join(str(int(kind)) for kind in Operation if kind < Operation.READ)
    text = re.sub(
        rf"^(define .*@\"?_ZN4twinL7machineILi(?:{pure})E.*\)) #",
        r"\1 willreturn #",
        text,
        flags=re.MULTILINE,
    )
    text = text.replace('"no-trapping-math"="true"', '"no-trapping-math"="true" "probe-stack"="inline-asm"')
    return _with_unrolling(text)


def _with_unrolling(text: str) -> str:
    """A mark stands first in its loop's body. That loop ends with the next jump back to a block before the mark."""
    lines = text.split("\n")
    starts: dict[str, int] = {}
    marks: list[int] = []
    nodes = [f'!{_UNROLL} = !{{!"llvm.loop.unroll.full"}}']
    for number, line in enumerate(lines):
        if line.startswith("define "):
            starts, marks = {}, []
        elif label := re.match(f"({NAME}):", line):
            starts[label[1]] = number
        elif mark := re.match(rf"  (%{NAME}) = call .*@twin_unroll\(", line):
            lines[number] = f"  {mark[1]} = or i1 false, false"
            marks.append(number)
        elif (
            marks
            and "!llvm.loop" in line
            and any(starts.get(target, number) < marks[-1] for target in re.findall(f"label %({NAME})", line))
        ):
            marks.pop()
            node = f"!{_UNROLL + len(nodes)}"
            nodes.append(f"{node} = distinct !{{{node}, !{_UNROLL}}}")
            lines[number] = re.sub(r"!llvm.loop !\d+", f"!llvm.loop {node}", line)
    return "\n".join([*lines, *nodes, ""])
