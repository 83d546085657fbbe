"""Runs inside the simulator: drives a user's core on its own, for core_check.py."""

import json
import os
import random
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge

from twin.cosim import axil
from twin.models.errors import InputError, suggest

RESET_CYCLES = 20
QUIET_CYCLES = 50


@cocotb.test()
async def exercise(dut: Any) -> None:
    path = Path(os.environ["TWIN_EXERCISE"])
    job = json.loads(path.read_text(encoding="utf-8"))
    signals = {handle._name: handle for handle in dut if _is_signal(handle)}
    report: dict[str, Any] = {"widths": {name: len(handle) for name, handle in signals.items()}}
    try:
        _check_ports(job, report["widths"])
        ports = {standard: signals[own] for standard, own in job["ports"].items() if own}
        await _start(job, signals, ports)
        report["taken"], report["answers"] = await _Traffic(job, ports).run()
    except InputError as error:
        report["mismatch"] = str(error)
    except axil.PortError as error:
        floating = [name for name, handle in signals.items() if set(str(handle.value)) == {"Z"}]
        hint = (
            f". Nothing drives {', '.join(floating)}: give inputs a value in controller.tie"
            if floating
            else ""
        )
        report["failure"] = f"{error}{hint}"
    path.with_name("report.json").write_text(json.dumps(report), encoding="utf-8")


def _is_signal(handle: Any) -> bool:
    return (
        type(handle).__name__ in ("LogicObject", "LogicArrayObject", "PackedObject") and not handle.is_const
    )


def _check_ports(job: dict[str, Any], widths: dict[str, int]) -> None:
    for name, (key, width, width_key) in job["needed"].items():
        if name not in widths:
            raise InputError(
                f"{key}: {job['top']} has no port '{name}'. {suggest(name, widths)} {job['advice']}"
            )
        if width and widths[name] != width:
            raise InputError(
                f"{width_key}: {job['top']}.{name} has {widths[name]} bits, not {width}. Make them agree."
            )


async def _start(job: dict[str, Any], signals: dict[str, Any], ports: dict[str, Any]) -> None:
    bus = {
        name.removeprefix(job["prefix"]): signal
        for name, signal in signals.items()
        if name.startswith(job["prefix"])
    }
    idle = [ports.get(name) for name in ("s_axis_tvalid", "s_axis_tdata", "m_axis_tready")]
    for signal in [*idle, *map(bus.get, ("awaddr", "awvalid", "wdata", "wvalid"))]:
        if signal is not None:
            signal.value = 0
    for name, value in job["ties"].items():
        if name in signals:
            signals[name].value = value % 2 ** len(signals[name])
    Clock(ports["aclk"], 4, "ns").start(start_high=False)
    for level in (job["reset_level"], 1 - job["reset_level"]):
        if "aresetn" in ports:
            ports["aresetn"].value = level
        for _ in range(RESET_CYCLES):
            await FallingEdge(ports["aclk"])
    for address, value in job["writes"]:
        if address >> len(bus["awaddr"]):
            raise InputError(
                f"controller.registers: the address {address:#x} does not fit {job['prefix']}awaddr. Correct it."
            )
        await axil.write(ports["aclk"], bus, address, value % 2 ** len(bus["wdata"]))


class _Traffic:
    """Calm traffic is one word at a time. Rough traffic has bursts and stalls, as far as the ports allow."""

    def __init__(self, job: dict[str, Any], ports: dict[str, Any]) -> None:
        self.job, self.ports, self.random = job, ports, random.Random(job["seed"])
        self.stalls = job["rough"] and "m_axis_tready" in ports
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
            if "m_axis_tready" in ports:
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
        value = self.ports[port].value
        if not value.is_resolvable:
            raise self._error(port, f"is {value}" + (" in valid data" if port.endswith("tdata") else ""))
        return int(value)

    def _silence(self, offering: bool) -> axil.PortError:
        if len(self.answers) == len(self.taken) and offering:
            return self._error("s_axis_tready", "stays low, so the core never takes the sample")
        if self.job["rough"]:
            return self._error(
                "m_axis_tready", "is ignored, or the core takes samples it has no room for: answers were lost"
            )
        return self._error("m_axis_tvalid", "stays low, so the core never answers")

    def _error(self, port: str, problem: str) -> axil.PortError:
        name = self.job["ports"][port] or self.job["ports"]["m_axis_tvalid"]
        return axil.PortError(f"at sample {len(self.answers)}, {self.job['top']}.{name} {problem}")
