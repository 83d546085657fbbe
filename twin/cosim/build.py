"""Compiles a design with Verilator or Icarus. Builds are cached by the content of all that they read."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from filelock import FileLock

from twin.cosim.design import (
    BENCH_FOLDER,
    OURS,
    Design,
    Staged,
    completed,
    digest,
    fingerprint,
    stage,
    staged_names,
)
from twin.cosim.events import MOST_EVENTS, WAKE
from twin.models.activity import busy
from twin.models.cache import cache_folder
from twin.models.errors import InputError
from twin.models.tools import Tool, require

Simulator = Literal["verilator", "icarus"]
Harness = Literal["cocotb", "program", "library"]
"""What runs the design: a user's cocotb tests, or kf_bench in a process of its own or in this one."""
SHOWN_ERROR_LINES = 20
_IDLE_UPKEEP = re.compile(r"vlSymsp->__Vm_deleter\.deleteAll\(\);|Verilated::endOfEval\(.*\);")
"""On every edge, Verilator looks for objects to delete and for other threads' messages. Our own HDL has neither."""
_REMEDIES = {
    "Cannot find include file|Include file .* not found": "Add its folder to `includes`.",
    "Cannot find file containing module|Unknown module type": (
        "Add its file to `sources`. For a vendor's primitive, add the vendor's simulation library to "
        "`libraries`, or write a behavioural stub."
    ),
    "cannot find resource library|not found in library|no declaration for": (
        'If that is in a library, name its files, as in libraries.unisim = ["vendor/unisims"].'
    ),
}


@dataclass(frozen=True)
class Build:
    """A compiled design."""

    design: Design
    simulator: Simulator
    harness: Harness
    program: Path
    firmware_hash: str
    """Of the sources, the files that they read and the parameters. It is the same in any folder."""

    def translated(self, text: str) -> str:
        """The simulator's words, with the paths that the user knows."""
        return staged_names(self.design).translated(text)


def core(top: str, **parameters: int | str) -> Design:
    """One bundled core as a design of its own, such as `core("kf_axis_fifo", DEPTH=4)`."""
    return Design(top, (), parameters)


def build(
    design: Design,
    simulator: Simulator,
    harness: Harness = "cocotb",
    *,
    waves: bool = False,
    coverage: bool = False,
) -> Build:
    """Compile the design, unless exactly this was compiled before."""
    tool, design = require(simulator), completed(design)
    firmware_hash = fingerprint(design)
    if simulator == "verilator":
        flags = _verilator_flags(harness, waves, coverage)
    else:
        flags = ["-s", "twin_waves"] if waves and harness == "cocotb" else []
    names = list(staged_names(design).sources)
    key = digest(firmware_hash, names, tool, flags, harness, _recipe(harness))
    program = cache_folder("builds") / f"{design.top}-{simulator}-{key}"
    if not program.exists():
        with FileLock(f"{program}.lock"), tempfile.TemporaryDirectory() as folder:
            if not program.exists():
                scratch = Path(folder)
                staged = stage(design, scratch, zero_memories=harness != "cocotb")
                if simulator == "verilator":
                    _compile_verilator(design, staged, flags, harness, tool, scratch)
                else:
                    _compile_icarus(design, staged, flags, tool, scratch)
                _publish(scratch / "program", program)
    return Build(design, simulator, harness, program, firmware_hash)


def lint_errors(design: Design, simulator: Simulator) -> None:
    """Raise what the simulator has against the design, without making anything that runs."""
    tool, design = require(simulator), completed(design)
    with tempfile.TemporaryDirectory() as folder:
        staged = stage(design, Path(folder))
        if simulator == "icarus":
            _compile_icarus(design, staged, [], tool, Path(folder))
        else:
            _verilate(design, staged, ["--lint-only", *_LENIENT], tool, Path(folder))


def checked(
    result: subprocess.CompletedProcess[str], action: str, translated: Callable[[str], str] = str
) -> str:
    """A tool's standard output, or an error that quotes its complaints, those about the user's files first."""
    if not result.returncode:
        return result.stdout
    text = result.stderr or result.stdout
    # Verilator lists every path that it tried.
    text = re.sub(r"(?m)^ *\.\.\. (?:Looked in:\n(?: .*\n)*|See the manual.*\n)", "", text)
    text = re.sub(r"(?m)^.*note: In file included from.*\n", "", text)
    complaints = re.split(r"\n(?=\S)", text.strip())
    errors = [each for each in complaints if not re.match(r"(?i)[^\n]*\b(warning|note)\b[:-]", each)]
    errors.sort(key=lambda each: not re.match(r"[^\n]*(?<!\w)(source|folder)\d+/", each))
    lines = translated("\n".join(errors or complaints)).splitlines()[:SHOWN_ERROR_LINES]
    remedies = [remedy for symptom, remedy in _REMEDIES.items() if re.search(symptom, text)]
    raise InputError("\n".join([f"{action} failed:", *(f"  {line}" for line in lines), *remedies]))


@cache
def _recipe(harness: Harness) -> str:
    """Of our own code that shapes a build."""
    shaping = (BENCH_FOLDER / "harness.cpp", Path(__file__), Path(__file__).with_name("verilog.py"))
    return digest([path.read_bytes() for path in shaping], harness == "cocotb" and version("cocotb"))


def _publish(source: Path, target: Path) -> None:
    """An interrupted copy must never be taken for a finished build."""
    draft = target.with_name(f"{target.name}.{os.getpid()}.part")
    shutil.copy(source, draft)
    draft.replace(target)


def _compile_icarus(design: Design, staged: Staged, flags: list[str], tool: Tool, scratch: Path) -> None:
    (scratch / "commands").write_text("+timescale+1ns/1fs\n", encoding="utf-8")
    arguments = ["-g2012", "-c", "commands", "-o", "program", "-s", design.top, *flags]
    arguments += [f"-P{design.top}.{name}={value}" for name, value in design.parameters.items()]
    arguments += [*staged.flags(design), *staged.sources]
    if flags:
        (scratch / "waves.sv").write_text(
            'module twin_waves; string path; initial if ($value$plusargs("waves=%s", path)) '
            f"begin $dumpfile(path); $dumpvars(0, {design.top}); end endmodule\n",
            encoding="utf-8",
        )
        arguments.append("waves.sv")
    result = tool.run(arguments, scratch)
    # Icarus only warns about these, and would then simulate something other than was asked for.
    if mistakes := re.findall(r".*(?:parameter \S+ not found|Include file .* not found).*", result.stderr):
        result = subprocess.CompletedProcess(arguments, 1, "", "\n".join(mistakes))
    checked(result, "Compiling with Icarus", staged.translated)


_LENIENT = ("--timing", "--timescale", "1ns/1fs", "-Wno-fatal", "-Wno-lint", "-Wno-style")


def _verilator_flags(harness: Harness, waves: bool, coverage: bool) -> list[str]:
    flags = [
        *("--cc", "--exe", "-O3", "--prefix", "Vtop", "-o", "program", *_LENIENT, "-Wno-BLKANDNBLK"),
        *("--no-MMD", "--assert", "--no-assert-case", "--output-split", "0"),
        *("--x-assign", "unique", "--x-initial", "unique", "-CFLAGS", "-fPIC -fvisibility-inlines-hidden"),
        *(["--trace"] if waves else []),
        *(["--coverage-line", "--coverage-toggle"] if coverage else []),
    ]
    if harness == "cocotb":
        from cocotb_tools import config

        folder = shlex.quote(str(config.libs_dir))
        linking = f"-Wl,-rpath,{folder} -L{folder} -lcocotbvpi_verilator"
        return [*flags, "--vpi", "--public-flat-rw", "-LDFLAGS", linking]
    if harness == "library":
        # Python may have loaded an older C++ library already, and other builds with the same names.
        alone = "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,libstdc++.a,-Bsymbolic,-u,kf_open"
        flags += ["-LDFLAGS", "-shared -Wl,-u,_kf_open" if sys.platform == "darwin" else f"-shared {alone}"]
    return flags


def _verilate(design: Design, staged: Staged, flags: list[str], tool: Tool, scratch: Path) -> None:
    # Only the text that was hashed: given include folders, Verilator would take unlisted modules from them.
    result = tool.run(["-E", *staged.flags(design), *staged.sources], scratch)
    text = re.sub(
        rf'(?m)^`line \d+ "({OURS})?',
        lambda origin: f"/*verilator coverage_{'off' if origin[1] else 'on'}*/\n{origin[0]}",
        checked(result, "Reading the HDL", staged.translated),
    )
    (scratch / "design.sv").write_text(text, encoding="utf-8")
    arguments = [*flags, "--Mdir", ".", "--top-module", design.top, "design.sv"]
    arguments += [f"-G{name}={value}" for name, value in design.parameters.items()]
    checked(tool.run(arguments, scratch), "Compiling with Verilator", staged.translated)


@busy("building the HDL with Verilator")
def _compile_verilator(
    design: Design, staged: Staged, flags: list[str], harness: Harness, tool: Tool, scratch: Path
) -> None:
    if harness == "cocotb":
        from cocotb_tools import config

        shutil.copy(config.share_dir / "lib" / "verilator" / "verilator.cpp", scratch / "main.cpp")
        _verilate(design, staged, [*flags, "main.cpp"], tool, scratch)
    else:
        _verilate(design, staged, flags, tool, scratch)
        _add_the_harness(scratch / "Vtop.cpp", harness)

    # Verilator's own library takes most of a first build, and is the same for every design.
    library = cache_folder("builds") / f"verilated-{digest(tool, 'position independent')}"
    library.mkdir(exist_ok=True)
    for compiled in library.glob("*.o"):
        shutil.copy(compiled, scratch)
    # Writing waveforms takes longer than anything that optimising saves.
    optimisation = (
        "-O0" if "--trace" in flags else "-O3 -fno-semantic-interposition" if harness == "library" else "-O1"
    )
    make = ["-f", "Vtop.mk", f"-j{min(os.cpu_count() or 1, 4)}", f"OPT_FAST={optimisation}", "OPT_GLOBAL=-O2"]
    checked(tool.run(make, scratch, program="make"), "Compiling Verilator's C++")
    for compiled in scratch.glob("verilated*.o"):
        if not (library / compiled.name).exists():
            _publish(compiled, library / compiled.name)


def _add_the_harness(model: Path, harness: Harness) -> None:
    """In the model's own unit of compilation, it costs no second reading of Verilator's headers."""
    text = model.read_text(encoding="utf-8")
    if harness == "library":
        text = _IDLE_UPKEEP.sub("", text)
    text += f"#define KF_WAKE {WAKE}\n#define KF_MOST_EVENTS {MOST_EVENTS}\n"
    text += "#define KF_PROGRAM\n" if harness == "program" else ""
    model.write_text(text + (BENCH_FOLDER / "harness.cpp").read_text(encoding="utf-8"), encoding="utf-8")
