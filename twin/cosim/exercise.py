"""Runs inside the simulator: drives a user's core on its own, for core_check.py."""

import json
import os
import random
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge
from cocotb.types import LogicArray

from twin.cosim import axil

RESET_CYCLES = 20
QUIET_CYCLES = 50


@cocotb.test()
async def exercise(dut: Any) -> None:
    path = Path(os.environ["TWIN_EXERCISE"])
    job = json.loads(path.read_text(encoding="utf-8"))
    report: dict[str, Any] = {
        "hidden": [own for own in [*job["ports"].values(), *job["drivers"]] if dut._get(own) is None]
    }
    try:
        if not report["hidden"]:
            report["taken"], report["answers"] = await _Traffic(job, await _start(dut, job)).run()
    except axil.PortError as error:
        report["failure"] = str(error)
    path.with_name("report.json").write_text(json.dumps(report), encoding="utf-8")


class _Input:
    """A standard input, which sets every port of the core that follows it."""

    def __init__(self, dut: Any, drivers: dict[str, int | str], standard: str) -> None:
        self._followers = [
            (dut[own], driver != standard)
            for own, driver in drivers.items()
            if driver in (standard, f"!{standard}")
        ]

    def _set(self, value: int) -> None:
        for port, inverted in self._followers:
            port.value = int(not value) if inverted else value % (1 << len(port))

    value = property(fset=_set)


async def _start(dut: Any, job: dict[str, Any]) -> dict[str, Any]:
    """Resets the core and writes its registers. Returns its stream ports by their standard names."""
    ports: dict[str, Any] = {standard: dut[own] for standard, own in job["ports"].items()}
    inputs = {
        standard: _Input(dut, job["drivers"], standard) for standard in job["inputs"] if standard != "aclk"
    }
    for each in inputs.values():
        each.value = 0
    for own, driver in job["drivers"].items():
        if isinstance(driver, int):
            dut[own].value = driver
        elif driver.endswith("aclk"):
            Clock(dut[own], 4, "ns").start(start_high=driver != "aclk")
    for level in (0, 1):
        inputs["aresetn"].value = level
        for _ in range(RESET_CYCLES):
            await FallingEdge(ports["aclk"])
    stand_ins = {f"s_axil_{name}": SimpleNamespace(value=int(name != "bresp")) for name in axil.WRITE_SIGNALS}
    await axil.write(ports["aclk"], stand_ins | ports | inputs, job["writes"])
    return ports | inputs


class _Traffic:
    """Calm traffic is one word at a time. Rough traffic has bursts and stalls, as far as the ports allow."""

    def __init__(self, job: dict[str, Any], ports: dict[str, Any]) -> None:
        self.job, self.ports, self.random = job, ports, random.Random(0)
        self.stalls = job["rough"] and "m_axis_tready" in job["ports"]
        self.bursts = job["rough"] and "s_axis_tready" in ports
        self.taken: list[int] = []
        self.answers: list[tuple[int, int]] = []

    async def run(self) -> tuple[list[int], list[tuple[int, int]]]:
        """The cycle on which each word was taken, and the cycle and the word of each answer."""
        ports, words = self.ports, self.job["words"]
        offering, ready, held, cycle, last_move = False, True, None, 0, 0
        while len(self.answers) < len(words) or cycle < last_move + QUIET_CYCLES:
            await FallingEdge(ports["aclk"])
            cycle += 1
            turn_is_over = len(self.answers) == len(self.taken) and cycle > last_move + 2
            if len(self.taken) < len(words) and (self.random.random() < 0.7 if self.bursts else turn_is_over):
                offering = True
            ports["s_axis_tvalid"].value = int(offering)
            ports["s_axis_tdata"].value = words[len(self.taken)] if offering else 0
            if self.stalls and self.random.random() < 0.3:
                ready = not ready
            ports["m_axis_tready"].value = int(ready)
            await axil.settle()
            if offering and ("s_axis_tready" not in ports or self._read("s_axis_tready")):
                self.taken.append(cycle)
                offering, last_move = False, cycle
            word = self._read("m_axis_tdata") if self._read("m_axis_tvalid") else None
            if held not in (None, word):
                raise self._error("m_axis_tready", "is ignored: a stalled answer changed or was withdrawn")
            held = None if ready else word
            if word is not None and ready:
                if len(self.answers) == len(self.taken):
                    raise self._error("m_axis_tvalid", "gave more answers than the core has taken samples")
                self.answers.append((cycle, word))
                last_move = cycle
            if cycle > last_move + self.job["patience_cycles"] + QUIET_CYCLES:
                raise self._silence(offering)
        return self.taken, self.answers

    def _read(self, port: str) -> int:
        bits = str(self.ports[port].value)[-self.job["action_bits"] :]
        if not LogicArray(bits).is_resolvable:
            raise self._error(port, f"is {bits}" + (" in valid data" if port.endswith("tdata") else ""))
        return LogicArray(bits).to_unsigned()

    def _silence(self, offering: bool) -> axil.PortError:
        if len(self.answers) == len(self.taken) and offering:
            return self._error("s_axis_tready", "stays low, so the core never takes the sample")
        if self.job["rough"]:
            return self._error(
                "m_axis_tready", "is ignored, or the core takes samples it has no room for: answers were lost"
            )
        return self._error("m_axis_tvalid", "stays low, so the core never answers")

    def _error(self, port: str, problem: str) -> axil.PortError:
        name = self.job["ports"].get(port, self.job["ports"]["m_axis_tvalid"])
        return axil.PortError(f"at sample {len(self.answers)}, {self.job['top']}.{name} {problem}")
