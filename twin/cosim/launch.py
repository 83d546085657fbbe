"""Runs a user's cocotb tests, so that no failure can pass."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from twin.cosim.build import Build, Simulator, build
from twin.cosim.design import Design
from twin.models.errors import InputError, SimulationError
from twin.models.tools import require

SHOWN_LOG_LINES = 60
_WAVES = "waves.vcd"


def _launch(
    compiled: Build, module: Path, scratch: Path, environment: Mapping[str, str], waveform: Path | None
) -> subprocess.Popen[bytes]:
    """Start the simulator on a cocotb module. Its log, results and waveforms go to `scratch`."""
    from cocotb_tools import config
    from find_libpython import find_libpython

    libpython = find_libpython()
    if libpython is None:
        raise InputError(
            f"cocotb needs a shared libpython, and {sys.executable} has none. Install your "
            "system's libpython package, or use a Python built with --enable-shared."
        )
    command: list[str | Path]
    if compiled.simulator == "verilator":
        # Two-state logic starts at random, so that nothing can rely on a zero that reset does not give.
        command = [compiled.program, "+verilator+rand+reset+2", "+verilator+seed+1"]
        command += ["--trace", "--trace-file", _WAVES] if waveform else []
    else:
        runner = require("icarus").path.with_name("vvp")
        command = [runner, "-n", "-m", config.lib_entry("vpi", "icarus"), compiled.program]
        command += [f"+waves={_WAVES}"] if waveform else []
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("COCOTB_")}
    with (scratch / "log").open("wb") as log:
        return subprocess.Popen(
            command,
            cwd=scratch,
            env={
                **inherited,
                "GPI_USERS": f"{libpython};{config.pygpi_entry_point()}",
                "PYGPI_PYTHON_BIN": sys.executable,
                "PYTHONPATH": os.pathsep.join([str(module.parent), *map(os.path.abspath, sys.path)]),
                "COCOTB_TOPLEVEL": compiled.design.top,
                "COCOTB_TEST_MODULES": module.stem,
                "COCOTB_RESULTS_FILE": str(scratch / "results.xml"),
                "COCOTB_TRUST_INERTIAL_WRITES": str(int(compiled.simulator == "verilator")),
                "COCOTB_ANSI_OUTPUT": "0",
                "COCOTB_LOG_LEVEL": "WARNING",
                "COCOTB_REWRITE_ASSERTION_FILES": module.name,
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # that rewriting would import them all
                "TOPLEVEL_LANG": "verilog",
                **environment,
            },
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )


def finish(process: subprocess.Popen[bytes], timeout_s: float) -> int | None:
    """The simulator's exit status, or None if it had to be killed. It never outlives this call."""
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.kill()
        process.wait()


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
    """Build a design, and run your own cocotb tests on it.

    Example:
        from twin.cosim.design import Design
        run_tests(Design("my_top", (Path("my_top.v"),)), "bench.py", "verilator")

    Args:
        design: The top module, its sources and its parameters.
        module: A Python file with cocotb tests.
        simulator: "icarus" or "verilator".
        only: A regular expression. By default all tests run.
        seed: Of cocotb's random numbers.
        waveform: A VCD file to write.
        timeout_s: For all tests together.

    Returns:
        The names of the tests. A failure, a crash, a hang and an empty run all raise.
    """
    module = Path(module).absolute()
    compiled = build(design, simulator, waves=waveform is not None)
    environment = {"COCOTB_RANDOM_SEED": str(seed), "COCOTB_TEST_FILTER": only}
    where = f"{module.name} on {design.top} ({simulator}, seed {seed})"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        status = finish(_launch(compiled, module, scratch, environment, waveform), timeout_s)
        if waveform and (scratch / _WAVES).exists():
            shutil.move(scratch / _WAVES, waveform)
        if status is None:
            raise SimulationError(f"{where} did not end within {timeout_s:g} s")
        passed, failed = _outcomes(scratch / "results.xml")
        if failed or status or not passed:
            cause = f"failed: {', '.join(failed)}" if failed else "crashed or ran no test"
            log = compiled.translated((scratch / "log").read_text(encoding="utf-8", errors="replace"))
            raise SimulationError("\n".join([f"{where} {cause}", *log.splitlines()[-SHOWN_LOG_LINES:]]))
    return passed


def _outcomes(results: Path) -> tuple[list[str], list[str]]:
    passed: list[str] = []
    failed: list[str] = []
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        tags = {child.tag for child in case}
        if "skipped" not in tags:
            (failed if tags & {"failure", "error"} else passed).append(case.attrib["name"])
    return passed, failed
