"""A user's own core as the controller."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twin.controllers.rtl import CORE_STAGE, INPUT_STAGE, OUTPUT_STAGE, CoreState, RtlController
from twin.cosim.attachments import ControllerAttachment, Failure
from twin.cosim.core_check import check_core
from twin.cosim.wrappers import as_verilog, controller_wrapper
from twin.models.errors import InputError
from twin.models.loop import Loop
from twin.models.part import Setup
from twin.scenario.kinds import import_user_module


def attach(loop: Loop, setup: Setup) -> ControllerAttachment:
    controller = setup.table("controller", RtlController)
    verilog = as_verilog(controller, "controller")
    found = check_core(controller, verilog, setup)
    loop.graph.stage(loop.graph.index[CORE_STAGE]).latency_cycles = found.latency_cycles
    ports = {standard: f"{controller.top}.{own}" for standard, own in found.connections.names.items()}
    assert isinstance(loop.controller.state, CoreState)
    reloads = loop.controller.state.reloads
    for _, writes in reloads:
        found.connections.check_writes("faults", writes)
    modelled_steps = min((step for step, _ in reloads), default=setup.steps) if controller.model else 0
    words = _Words(controller, ports["m_axis_tdata"], modelled_steps)
    return ControllerAttachment(
        sources=(
            *verilog.sources,
            controller_wrapper(controller, verilog, found.connections),
        ),
        includes=verilog.includes,
        defines={
            **verilog.defines,
            "KF_BENCH_CONTROLLER": "kf_bench_core",
            "KF_SAMPLE_BITS": controller.sample_bits,
            "KF_SAMPLE_FRACTION_BITS": controller.sample_point,
            "KF_ACTION_BITS": controller.action_bits,
            "KF_ACTION_FRACTION_BITS": controller.action_point,
        },
        ports={
            INPUT_STAGE: ports.get("s_axis_tready", ports["s_axis_tvalid"]),
            CORE_STAGE: ports["m_axis_tdata"],
        },
        writes=controller.registers,
        later_writes=sorted(reloads),
        listeners={INPUT_STAGE: words.offered, CORE_STAGE: words.taken, OUTPUT_STAGE: words.answered},
        outcome=words.outcome,
    )


@dataclass
class _Words:
    """What went into the core and what came out, to hold against the user's model of it."""

    controller: RtlController
    port: str
    modelled_steps: int
    """The model knows only the first registers, so it holds until a reload."""
    saturations: int = 0
    turns: list[int] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)
    answers: list[int] = field(default_factory=list)

    def offered(self, turn: int, flagged_sample: int) -> None:
        self.saturations += flagged_sample >> 32

    def taken(self, turn: int, word: int) -> None:
        if len(self.samples) < self.modelled_steps:
            self.turns.append(turn)
            self.samples.append(_on_port(word, self.controller.sample_bits, self.controller.sample_signed))

    def answered(self, turn: int, word: int) -> None:
        if len(self.answers) < self.modelled_steps:
            self.answers.append(_on_port(word, self.controller.action_bits, self.controller.action_signed))

    def outcome(self) -> dict[str, Any]:
        if self.controller.model and self.samples:
            expected = self._expected(self.controller.model)
            if len(wrong := np.flatnonzero(expected != self.answers)):
                step = wrong[0]
                raise Failure(
                    f"{self.port} is {self.answers[step]}, but controller.model gives {expected[step]} (step {step}; "
                    f"{len(wrong)} of {len(expected)} answers differ)",
                    self.turns[step],
                )
        return {"sample_saturations": self.saturations}

    def _expected(self, model: str) -> Any:
        module = import_user_module(model, "controller.model")
        try:
            expected = np.asarray(module.answers(np.array(self.samples, np.int64), self.controller))
        except Exception as error:
            raise InputError(
                f"controller.model = '{model}': its answers(samples, controller) failed "
                f"({type(error).__name__}: {error}). Correct or define that function."
            ) from error
        if expected.shape != (len(self.samples),):
            raise InputError(
                f"controller.model = '{model}': answers() gave shape {expected.shape} for {len(self.samples)} "
                "samples. Return one word for each."
            )
        return expected


def _on_port(word: int, bits: int, signed: bool) -> int:
    """A two's complement word of the adapter as the number that the core has on its port."""
    offset_binary = word ^ 1 << bits - 1
    return offset_binary - (signed << bits - 1)
