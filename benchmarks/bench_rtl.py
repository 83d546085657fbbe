"""Firmware in the loop."""

import os
import tempfile
import time
from pathlib import Path

from measuring import Row, best_seconds, command_seconds

import twin
from twin.cosim.build import core
from twin.cosim.launch import run_tests


def engine_turns_per_s(simulator: str, steps: int) -> float:
    scenario = twin.load("betatron-fir", {"rtl.simulator": simulator, "episode.steps": steps})
    twin.run(scenario, "rtl")
    return steps / best_seconds(lambda: twin.run(scenario, "rtl"), 3, time.perf_counter)


def clock_by_clock_turns_per_s() -> float:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TURNS_PER_SECOND_FILE"] = result = f"{folder}/result"
        run_tests(core("kf_top"), Path(__file__).with_name("rtl_clock_by_clock.py"), "verilator")
        return float(Path(result).read_text())


def measure() -> list[Row]:
    fast, slow = engine_turns_per_s("verilator", 2048), clock_by_clock_turns_per_s()
    return [
        Row("`rtl` engine on Verilator, `betatron-fir`, wall time of whole episodes", fast, "turns/s"),
        Row("The same top level on Verilator, driven clock by clock from Python", slow, "turns/s"),
        Row("Their ratio", fast / slow, "x", at_least=10),
        Row("`rtl` engine on Icarus", engine_turns_per_s("icarus", 512), "turns/s"),
        Row(
            "`twin train betatron --engine rtl`, 100 episodes, with the build cached",
            command_seconds("train", "betatron", "--engine", "rtl", "--json", repeats=1),
            "s",
            at_most=120,
        ),
    ]
