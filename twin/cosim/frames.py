"""A core in the loop of the whole ring, where it takes every bunch in every turn.

Only the controller is HDL there. The other engines run the loop, with the core's measured timing, and its step
hands each turn's frame to a simulator for each plane. Between frames the core rests until it has answered. That
frames without a rest give the same answers is checked before the loop.
"""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import import_module
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from twin.controllers.rtl import CoreState, RtlController
from twin.cosim import waveforms
from twin.cosim.attachments.rtl import uncompared, unsaturated
from twin.cosim.build import Simulator
from twin.cosim.core_check import Checked, checked_core
from twin.cosim.cores import Words
from twin.cosim.coverage import covered
from twin.cosim.exercise import Exercise
from twin.cosim.failures import FirmwareError, unsupported
from twin.cosim.faults import attachment_of, refuse_faults_in_the_controller
from twin.cosim.following import call_address
from twin.cosim.session import Session
from twin.cosim.stress import stressed
from twin.engines import ENGINES, Options
from twin.engines.record import Record
from twin.models.block import Outcome, Step
from twin.models.bunches.frames import frame_of, frame_stage
from twin.models.errors import SimulationError
from twin.models.jit import kernel
from twin.models.loop import Loop
from twin.models.part import Setup
from twin.models.timing import Stage

MOST_MODELLED_WORDS = 20_000_000
"""Of each plane, that are kept to hold against the user's model."""
_CALLBACK = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)
Floats = NDArray[np.float32]


def measured_stage(controller: RtlController, setup: Setup) -> Stage:
    buckets = frame_of(setup).buckets
    timing = checked_core(controller, setup, buckets).timing
    return frame_stage(setup, max(timing.longest_cycles, 1), buckets / timing.interval_cycles)


def simulate(loop: Loop, options: Options) -> Record:
    setup = options.setup
    assert setup
    scenario, frame = setup.scenario, frame_of(setup)
    controllers = _controllers(loop, setup)
    refuse_faults_in_the_controller(loop, setup)
    planes = [_Plane(checked_core(each, setup, frame.buckets), setup) for each in controllers]
    relay = _Relay(planes, *np.zeros((2, len(planes), frame.padded), np.float32))
    callback = _CALLBACK(relay.answer)
    address = ctypes.cast(callback, ctypes.c_void_p).value or 0
    # The replaced model has nothing to report, but the faults' notes travel with its block.
    modelled = loop.controller.outcome or dict
    loop.controller.outcome = lambda: {key: notes for key, notes in modelled().items() if key == "faults"}
    loop.controller.step = cast(Step, _step)
    loop.controller.state = _State(address, relay.samples.reshape(-1), relay.actions.reshape(-1))
    needs_events = any(
        part.engine == "event" for part in (scenario.beam, scenario.detector, *scenario.blocks.values())
    )
    engine = import_module(ENGINES["event" if needs_events else "compiled"])
    chosen: Simulator = scenario.rtl.simulator
    with ExitStack() as stack:
        waveform = options.waveform and stack.enter_context(waveforms.writing(options.waveform))
        for number, plane in enumerate(planes):
            simulator = plane.checked.timing.simulator if plane.checked.core.module.design.native else chosen
            shown = waveform if number == 0 else None
            counted = simulator == "verilator" and not shown
            plane.session = stack.enter_context(plane.exercise.running(simulator, shown, counted))
        record: Record = engine.simulate(
            loop, replace(options, waveform=None, progress=relay.telling(options.progress))
        )
        relay.check()
    record.outcome |= _outcome(planes, setup)
    return record


def _controllers(loop: Loop, setup: Setup) -> list[RtlController]:
    """One for each plane. A bundled kind's attachment is `core(loop, setup, plane)`, which describes its Verilog."""
    scenario, planes = setup.scenario, frame_of(setup).planes
    for key in ("match_compiled", "top", "replace"):
        if getattr(scenario.rtl, key):
            raise unsupported(f"rtl.{key}", "belongs to the firmware for a single bunch")
    if isinstance(loop.controller.state, CoreState) and loop.controller.state.reloads:
        raise unsupported("A weight_reload", "cannot write to a core of the whole ring")
    if isinstance(scenario.controller, RtlController):
        return [scenario.controller] * len(planes)
    describe = cast(Callable[[Loop, Setup, str], RtlController] | None, attachment_of(setup, "controller"))
    if describe is None:
        raise unsupported(
            f"controller.kind = '{scenario.controller.kind}'", "has no firmware for the whole ring"
        )
    return [describe(loop, setup, plane) for plane in planes]


class _Plane:
    """One copy of the core, and what it has been given and has answered."""

    def __init__(self, checked: Checked, setup: Setup) -> None:
        self.checked, self.setup = checked, setup
        self.exercise = Exercise(
            checked.core, checked.setup, checked.resting_traffic(), checked.lanes, quiet_cycles=1
        )
        self.bench = self.exercise.bench
        self.session: Session | None = None
        self.samples: list[Words] = []
        self.answers: list[Words] = []
        self.findings: list[str] = []
        self.never_reached: list[str] = []
        self.steps = self.saturations = 0
        checked.core.watch_crossings(self)

    def turn_at(self, time_fs: int) -> int:
        """The bench's time says nothing of it, as the core rests between turns."""
        return self.steps

    def answer(self, frame: Floats) -> Floats:
        """Samples are rounded half up and saturate, as in the firmware for one bunch."""
        assert self.session
        core = self.checked.core
        exact = np.floor(np.nan_to_num(frame.astype(float)) * 2.0**core.samples.point + 0.5)
        self.saturations += int(np.count_nonzero(np.abs(exact) >= core.samples.half))
        highest = np.nextafter(core.samples.half, 0)  # a float cannot hold half - 1 of the widest words
        samples = np.clip(exact, -core.samples.half, highest).astype(np.int64)[None]
        answers = self.exercise.play(self.session, samples).answers
        self.steps += 1
        if len(self.samples) * len(frame) < MOST_MODELLED_WORDS:
            self.samples.append(samples)
            self.answers.append(answers)
        actions: Floats = (answers[0] / 2.0**core.actions.point).astype(np.float32)
        return actions


@dataclass
class _Relay:
    """Between the kernel and the simulators. A kernel passes no exception on, so one waits here."""

    planes: list[_Plane]
    samples: Floats
    actions: Floats
    error: BaseException | None = None

    def answer(self, turn: int, *_: int) -> int:
        try:
            for number, plane in enumerate(self.planes if not self.error else ()):
                bunches = plane.checked.lanes
                self.actions[number, :bunches] = plane.answer(self.samples[number, :bunches])
        except SimulationError as error:
            self.error = FirmwareError(f"In turn {turn}, {error}.")
        except BaseException as error:
            self.error = error
        return 0

    def telling(self, progress: Callable[[int], object] | None) -> Callable[[int], None]:
        def tell(turns: int) -> None:
            if self.error:
                raise self.error
            if progress:
                progress(turns)

        return tell

    def check(self) -> None:
        if self.error:
            raise self.error
        for plane in self.planes:
            assert plane.session
            plane.session.conclude()


class _State(NamedTuple):
    address: int
    samples: Floats
    actions: Floats


@kernel
def _step(state: _State, turn: int, x: Floats, y: Floats) -> None:
    for index in range(len(x)):
        state.samples[index] = x[index]
    call_address(state.address, turn, 0, 0, 0, 0)
    for index in range(len(y)):
        y[index] = state.actions[index]


def _outcome(planes: list[_Plane], setup: Setup) -> Outcome:
    findings, unreached = [], []
    for name, plane in zip(frame_of(setup).planes, planes, strict=True):
        core = plane.checked.core
        is_modelled = plane.samples and core.controller.model
        if is_modelled and (
            wrong := core.difference(np.concatenate(plane.samples), np.concatenate(plane.answers))
        ):
            raise FirmwareError(
                f"In plane {name}, {wrong[1]} (seed {setup.scenario.seed}, episode {setup.episode})."
            )
        found, untried = stressed(plane.checked)
        findings += plane.findings + found
        unreached += plane.never_reached + untried
        if plane.answers:
            unreached += unsaturated(core, np.concatenate(plane.answers))
        if is_modelled and len(plane.answers) < plane.steps:
            unreached.append(uncompared(len(plane.answers), f"only {MOST_MODELLED_WORDS:,} words are kept"))
    session = planes[0].session
    assert session
    coverage, unrun = covered(session.coverage, session.compiled)
    report = {
        "simulator": session.compiled.simulator,
        "firmware_hash": session.compiled.firmware_hash,
        "findings": list(dict.fromkeys(findings)),
        "coverage": coverage,
        "never_reached": list(dict.fromkeys(unreached + unrun)),
    }
    return {"rtl": report, "sample_saturations": sum(plane.saturations for plane in planes)}
