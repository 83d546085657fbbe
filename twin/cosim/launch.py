"""Starts a build under cocotb, and runs cocotb test modules so that no failure can pass."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from xml.etree import ElementTree

from cocotb_tools import config as cocotb_config
from find_libpython import find_libpython

from twin.cosim.build import Build, Design, Simulator, build
from twin.models.cache import cache_folder
from twin.models.errors import InputError, SimulationError

SHOWN_LOG_LINES = 12
SHOWN_TEST_LOG_LINES = 60
KEPT_WAVEFORM_BYTES = 10**9
WAVEFORM_ARGUMENTS = {
    "verilator": ("--trace", "--trace-file", "{}"),
    "icarus": ("+waves={}",),
    "ghdl": ("--vcd={}",),
}


def launch(
    compiled: Build,
    module: str,
    scratch: Path,
    *,
    environment: Mapping[str, str] | None = None,
    arguments: Sequence[str] = (),
    waveform: Path | None = None,
    folder: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Start the simulator on a cocotb module. Its log and results go to `scratch`."""
    libpython = find_libpython()
    if libpython is None:
        raise InputError(
            f"cocotb needs a shared libpython, and {sys.executable} has none. Install your "
            "system's libpython package, or use a Python built with --enable-shared."
        )
    command = [*compiled.command, *(["+verilator+seed+1"] if compiled.simulator == "verilator" else [])]
    if waveform:
        command += [word.format(waveform.absolute()) for word in WAVEFORM_ARGUMENTS[compiled.simulator]]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("COCOTB_")}
    with (scratch / "log").open("wb") as log:
        return subprocess.Popen(
            [*command, *arguments],
            cwd=folder or scratch,
            env={
                **inherited,
                "GPI_USERS": f"{libpython};{cocotb_config.pygpi_entry_point()}",
                "PYGPI_PYTHON_BIN": sys.executable,
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "COCOTB_TOPLEVEL": compiled.top,
                "COCOTB_TEST_MODULES": module,
                "COCOTB_RESULTS_FILE": str(scratch / "results.xml"),
                "COCOTB_TRUST_INERTIAL_WRITES": str(int(compiled.simulator == "verilator")),
                "COCOTB_ANSI_OUTPUT": "0",
                "COCOTB_LOG_LEVEL": "WARNING",
                "COCOTB_REWRITE_ASSERTION_FILES": "",  # or pytest recompiles every module that is imported
                "TOPLEVEL_LANG": "vhdl" if compiled.simulator == "ghdl" else "verilog",
                **(environment or {}),
            },
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            pass_fds=pass_fds,
        )


def failure_waveform(name: str) -> Path:
    """Where to keep the waveform of a failure. They are large, so only the newest stay."""
    folder = cache_folder("waveforms")
    with suppress(FileNotFoundError):  # another process is clearing up too
        newest_first = sorted(folder.glob("*.vcd"), key=os.path.getmtime, reverse=True)
        for path, total in zip(newest_first, accumulate(map(os.path.getsize, newest_first)), strict=True):
            if total > KEPT_WAVEFORM_BYTES:
                path.unlink()
    return folder / f"{name}.vcd"


def finish(process: subprocess.Popen[bytes], timeout_s: float) -> int | None:
    """The simulator's exit status, or None if it had to be killed. It never outlives this call."""
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        process.wait()


def log_tail(scratch: Path, lines: int = SHOWN_LOG_LINES) -> str:
    """The end of the simulator's output."""
    text = (scratch / "log").read_text(encoding="utf-8", errors="replace")
    return "\n".join(text.splitlines()[-lines:])


def run_tests(
    design: Design,
    module: str | Path,
    simulator: Simulator = "icarus",
    *,
    only: str = "",
    seed: int = 1,
    waveform: Path | None = None,
    timeout_s: float = 600,
) -> list[str]:
    """Run the cocotb tests in the file `module` whose names match the regular expression `only`.

    Returns the names of the tests. A failure, a crash, a hang and an empty run all raise.
    """
    module = Path(module).absolute()
    compiled = build(design, simulator, waves=waveform is not None)
    environment = {
        "PYTHONPATH": os.pathsep.join([str(module.parent), *map(os.path.abspath, sys.path)]),
        "COCOTB_RANDOM_SEED": str(seed),
        "COCOTB_TEST_FILTER": only,
        "COCOTB_REWRITE_ASSERTION_FILES": module.name,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # that rewriting would import them all
    }
    where = f"{module.name} on {design.top} ({simulator}, seed {seed})"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        process = launch(compiled, module.stem, scratch, environment=environment, waveform=waveform)
        status = finish(process, timeout_s)
        if status is None:
            raise SimulationError(f"{where} did not end within {timeout_s:g} s")
        passed, failed = _outcomes(scratch / "results.xml")
        if failed or status or not passed:
            cause = f"failed: {', '.join(failed)}" if failed else "crashed or ran no test"
            raise SimulationError(f"{where} {cause}\n{log_tail(scratch, SHOWN_TEST_LOG_LINES)}")
    return passed


def _outcomes(results: Path) -> tuple[list[str], list[str]]:
    passed: list[str] = []
    failed: list[str] = []
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        tags = {child.tag for child in case}
        if "skipped" not in tags:
            (failed if tags & {"failure", "error"} else passed).append(case.attrib["name"])
    return passed, failed
