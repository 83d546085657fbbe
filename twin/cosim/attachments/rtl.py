"""A user's own core as the controller."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twin.controllers.rtl import CORE_STAGE, INPUT_STAGE, OUTPUT_STAGE, RtlController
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
    words = _Words(controller)
    return ControllerAttachment(
        sources=(
            *verilog.sources,
            controller_wrapper(controller, verilog, found.widths),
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
        parameters={"RECORD_VALUES": 1},
        ports={
            INPUT_STAGE: f"{controller.top}.{controller.port('s_axis_tready')}",
            CORE_STAGE: f"{controller.top}.{controller.port('m_axis_tdata')}",
        },
        writes=controller.register_writes(),
        listeners={INPUT_STAGE: words.offered, CORE_STAGE: words.taken, OUTPUT_STAGE: words.answered},
        outcome=words.outcome,
    )


@dataclass
class _Words:
    """What went into the core and what came out, to hold against the user's model of it."""

    controller: RtlController
    saturations: int = 0
    turns: list[int] = field(default_factory=list)
    samples: list[int] = field(default_factory=list)
    answers: list[int] = field(default_factory=list)

    def offered(self, turn: int, flagged_sample: int) -> None:
        self.saturations += flagged_sample >> 32

    def taken(self, turn: int, word: int) -> None:
        if self.controller.model:
            self.turns.append(turn)
            self.samples.append(self.controller.number(word, self.controller.sample_bits))

    def answered(self, turn: int, word: int) -> None:
        if self.controller.model:
            self.answers.append(self.controller.number(word, self.controller.action_bits))

    def outcome(self) -> dict[str, Any]:
        if self.controller.model:
            expected = self._expected(self.controller.model)
            if len(wrong := np.flatnonzero(expected != self.answers)):
                step, port = wrong[0], f"{self.controller.top}.{self.controller.port('m_axis_tdata')}"
                raise Failure(
                    f"{port} is {self.answers[step]}, but controller.model gives {expected[step]} (step {step}; "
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
