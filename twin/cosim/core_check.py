"""Tries a user's core on its own before it enters the loop: ports, X, silence and back-pressure.

The loop alone would miss a core that ignores tready, because the actuator is nearly always ready.
"""

import json
import random
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from twin.controllers.rtl import INPUTS, RtlController
from twin.cosim import vhdl
from twin.cosim.build import Build, Design, Simulator, build, digest
from twin.cosim.connections import Connections, connect
from twin.cosim.launch import failure_waveform, finish, launch, log_tail
from twin.models.cache import cache_folder
from twin.models.errors import InputError, SimulationError
from twin.models.part import Setup
from twin.output import write_text

WORDS = 64
Report = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    latency_cycles: int
    """The least from a sample to its answer."""
    connections: Connections


def check_core(controller: RtlController, verilog: Design, setup: Setup) -> Findings:
    """Raises unless the core keeps the stream's rules. A pass is remembered for exactly this HDL and job."""
    rtl = setup.scenario.rtl
    compiled = _four_state_if_possible(verilog, rtl.simulator)
    connections = connect(controller, compiled.ports())
    job = _job(controller, connections, setup)
    checker = [
        Path(__file__).with_name(name).read_bytes() for name in ("core_check.py", "exercise.py", "axil.py")
    ]
    memo = cache_folder("builds") / f"passed-{digest(compiled, job, checker)}.json"
    if not memo.exists():
        trial = _Trial(job, Path(controller.sources[0]).parent, rtl.timeout_s)
        if controller.is_vhdl:
            with tempfile.TemporaryDirectory() as folder:
                native = replace(trial, folder=Path(folder)).both(vhdl.native_build(controller, Path(folder)))
        reports = trial.both(compiled, translated=controller.is_vhdl)
        if controller.is_vhdl and [each["answers"] for each in native] != [
            each["answers"] for each in reports
        ]:
            raise _mistranslated(controller.top, "answers differently")
        calm = reports[0]
        latency = min(left - taken for taken, (left, _) in zip(calm["taken"], calm["answers"], strict=True))
        write_text(memo, json.dumps(latency))
    return Findings(json.loads(memo.read_text(encoding="utf-8")), connections)


def _four_state_if_possible(design: Design, chosen: Simulator) -> Build:
    """Icarus sees X and builds at once, but it knows less SystemVerilog than Verilator."""
    try:
        return build(design, "icarus", waves=True)
    except InputError:
        if chosen == "icarus":
            raise
    return build(design, "verilator", waves=True)


def _job(controller: RtlController, connections: Connections, setup: Setup) -> dict[str, Any]:
    # Words of every size, so that a core neither always saturates nor never does.
    generator, bits_in = random.Random(0), controller.sample_bits
    numbers = [generator.randrange(-(half := 1 << generator.randrange(bits_in)), half) for _ in range(WORDS)]
    turn_cycles = setup.machine.turn_s * setup.fabric.clock_mhz * 1e6
    offset = 0 if controller.sample_signed else 1 << bits_in - 1
    return {
        "top": controller.top,
        "inputs": INPUTS,
        "ports": connections.names,
        "drivers": connections.drivers,
        "action_bits": controller.action_bits,
        "writes": controller.registers,
        "words": [(number + offset) % 2**bits_in for number in numbers],
        "patience_cycles": round(setup.scenario.rtl.silence_turns * turn_cycles),
    }


def _mistranslated(top: str, symptom: str) -> InputError:
    return InputError(
        f"GHDL's Verilog netlist of {top} {symptom} from the VHDL itself, so the loop would not test your core. "
        "Use a newer GHDL, or give a Verilog netlist from your synthesis tool."
    )


@dataclass(frozen=True)
class _Trial:
    job: dict[str, Any]
    folder: Path
    timeout_s: float

    def both(self, compiled: Build, translated: bool = False) -> list[Report]:
        """Calm traffic, then rough traffic from a new start, which must give the same answers."""
        try:
            calm = self._run(compiled, None)
            return [calm, self._run(compiled, [word for _, word in calm["answers"]])]
        except SimulationError:
            if translated:
                raise _mistranslated(self.job["top"], "fails a check, which is different") from None
            raise

    def _run(self, compiled: Build, calm_answers: list[int] | None) -> Report:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            job = self.job | {"rough": calm_answers is not None}
            (scratch / "job.json").write_text(json.dumps(job), encoding="utf-8")
            environment = {"TWIN_EXERCISE": str(scratch / "job.json")}
            waveform = scratch / "waves.vcd"
            process = launch(
                compiled,
                "twin.cosim.exercise",
                scratch,
                environment=environment,
                waveform=waveform,
                folder=self.folder,
            )
            report: Report
            if finish(process, self.timeout_s) is None:
                report = {
                    "failure": f"it did not end in {self.timeout_s:g} s (rtl.timeout_s), as in a combinational loop"
                }
            elif (scratch / "report.json").exists():
                report = json.loads((scratch / "report.json").read_text(encoding="utf-8"))
            else:
                report = {"failure": f"the simulator stopped early:\n{log_tail(scratch)}\n"}
            if hidden := report.get("hidden"):
                raise InputError(f"{compiled.simulator} hides {job['top']}.{hidden[0]}. {vhdl.RECORD_ADVICE}")
            if failure := report.get("failure") or self._difference(report, calm_answers):
                kept = failure_waveform(f"{compiled.top}-{compiled.firmware_hash}")
                shown = f" Waveform: {shutil.move(waveform, kept)}" if waveform.exists() else ""
                raise SimulationError(
                    f"{job['top']} failed its check before the loop ({compiled.simulator}): {failure}.{shown}"
                )
        return report

    def _difference(self, report: Report, calm_answers: list[int] | None) -> str:
        ports, top = self.job["ports"], self.job["top"]
        for number, ((_, word), calm) in enumerate(zip(report["answers"], calm_answers or (), strict=False)):
            if word != calm:
                return (
                    f"at sample {number}, {top}.{ports['m_axis_tdata']} is {word:#x} under back-pressure but "
                    f"{calm:#x} without, so the core ignores tready or tvalid"
                )
        return ""
