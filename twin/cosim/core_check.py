"""Tries a user's core on its own before it enters the loop: X, silence, back-pressure, and how long it takes.

The loop alone would miss a core that ignores tready, because the actuator is nearly always ready.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twin.controllers.rtl import RtlController
from twin.cosim import waveforms
from twin.cosim.build import Simulator, build
from twin.cosim.connections import clock_of
from twin.cosim.cores import UserCore, Words, core_of
from twin.cosim.design import completed, digest, fingerprint
from twin.cosim.exercise import QUIET_CYCLES, CoreTraffic, Exercise, Misbehaved, Played
from twin.cosim.failures import FirmwareError
from twin.cosim.remembering import Remembered, remembered
from twin.cosim.session import GhdlCrash, Hang
from twin.models.activity import busy
from twin.models.errors import InputError, SimulationError
from twin.models.part import Setup

WORDS = 64
LEAST_STEPS = 8
MOST_PERIOD_CYCLES = 4096
MOST_CYCLES = 30_000
"""For which a run of this check should last. A slow core gets fewer words."""
_REST_CYCLES = 4
_GHDL_SLOWER = 8


class CoreTiming(NamedTuple):
    """What the check has found out."""

    latency_cycles: int
    """The least from the offer of a sample to its answer."""
    longest_cycles: int
    """And the most, while samples come one at a time."""
    interval_cycles: int
    """From one step to the next, at the fastest pace that was tried and gave the right answers."""
    is_periodic: bool
    """It has no ready, and needs its samples as far apart as they are in the loop."""
    simulator: Simulator
    """That can compile it. Icarus is preferred, as it has X and builds at once."""
    needs_ghdl: bool = False
    """Its netlist does not do what its VHDL does."""
    is_uncompared: bool = False
    """GHDL cannot simulate its VHDL, so that is not known."""


@dataclass(frozen=True)
class Checked:
    """A core that keeps the stream's rules."""

    core: UserCore
    timing: CoreTiming
    setup: Setup
    """Of a fixed seed and episode, so that one check serves them all."""
    lanes: int

    @property
    def period_cycles(self) -> int:
        """From one step to the next, in the loop."""
        setup = self.setup
        turns = setup.samples // setup.steps
        return min(int(turns * setup.turn_clock.period_fs / setup.fabric_clock.period_fs), MOST_PERIOD_CYCLES)

    @property
    def beats(self) -> int:
        """In a step."""
        return -(-self.lanes // self.core.samples.channels)

    @property
    def is_paced(self) -> bool:
        """A core of the whole ring without a ready may count on every turn being as long as the one before."""
        return self.beats > 1 and "s_axis_tready" not in self.core.pins

    def resting_traffic(self) -> CoreTraffic:
        """Each step comes once the one before it is answered."""
        return CoreTraffic(self.beats + self.timing.longest_cycles + _REST_CYCLES if self.is_paced else 0)

    def rough_traffic(self) -> CoreTraffic:
        """Bursts, pauses and stalls, as far as the ports allow."""
        if self.is_paced:
            return self.resting_traffic()
        pins, period = self.core.pins, self.period_cycles if self.timing.is_periodic else 0
        return CoreTraffic(
            period, waits="s_axis_tready" not in pins, pauses=True, stalls="m_axis_tready" in pins
        )

    def exercise(self, traffic: CoreTraffic) -> Exercise:
        return Exercise(self.core, self.setup, traffic, self.lanes, 1 if self.is_paced else QUIET_CYCLES)

    def remembered(self, name: str, work: Callable[[], Remembered], *more: object) -> Remembered:
        """What `work` gives, as JSON would return it, kept for exactly this HDL, these settings and this checker.

        `work` must not use the user's model, as nobody knows what that reads.
        """
        return remembered(name, work, self._identity, more)

    @cached_property
    def _identity(self) -> str:
        setup, controller = self.setup, self.core.controller
        clocks = [
            setup.turn_clock,
            setup.fabric_clock,
            *(clock_of(given, setup) for given in controller.clocks.values()),
        ]
        return digest(
            fingerprint(completed(self.core.design())),
            controller.model_dump(exclude={"sources", "libraries", "includes", "model"}),
            [(clock.period_fs, clock.phase_fs) for clock in clocks],
            self.lanes,
            self.period_cycles,
            setup.scenario.rtl.simulator,
            setup.scenario.rtl.silence_turns,
        )


def checked_core(controller: RtlController, setup: Setup, bunches: int = 0) -> Checked:
    """Raises unless the core keeps the stream's rules. In the whole ring, each step has so many `bunches`."""
    fixed = Setup(setup.scenario.model_copy(update={"seed": 0}))
    unknown = CoreTiming(0, 0, 0, is_periodic=False, simulator="icarus")
    first = Checked(core_of(controller, setup), unknown, fixed, bunches or controller.channels)
    timing = CoreTiming(*first.remembered("passed", lambda: _check(first)))
    core = replace(first.core, strobe_cycles=timing.latency_cycles)
    return replace(first, core=core.in_ghdl() if timing.needs_ghdl else core, timing=timing)


def words_of_every_size(core: UserCore, shape: tuple[int, int], seed: int = 0) -> Words:
    """So that a core neither always saturates nor never does."""
    generator, half = np.random.default_rng(seed), core.samples.half
    return generator.integers(-half, half, shape) >> generator.integers(0, core.samples.bits, shape)


@busy("checking the core on its own")
def _check(checked: Checked) -> CoreTiming:
    """A netlist must answer as its VHDL does, on every clock. If it does not, GHDL runs the VHDL itself."""
    core, vhdl = checked.core, checked.core.module.simulated_by_ghdl
    if not vhdl or core.module.design.native:
        return _measure(checked)
    native = replace(checked, core=core.in_ghdl())
    try:
        timing = _measure(checked, shown=False)
    except SimulationError:
        with suppress(GhdlCrash):
            return _measure(native)._replace(needs_ghdl=True)
        return _measure(checked)
    core = replace(core, strobe_cycles=timing.latency_cycles)
    netlist = replace(checked, core=core, timing=timing)
    steps = int(np.clip(MOST_CYCLES // 4 // timing.interval_cycles, LEAST_STEPS, 4 * WORDS))
    words, traffic = words_of_every_size(core, (steps, checked.lanes), seed=1), netlist.rough_traffic()
    # The second half drives it into saturation.
    words[steps // 2 :] <<= core.samples.bits // 2
    words = np.clip(words, -core.samples.half, core.samples.half - 1)
    try:
        one, other = (
            _outcome(each, traffic, words) for each in (netlist, replace(netlist, core=core.in_ghdl()))
        )
    except GhdlCrash:
        return timing._replace(is_uncompared=True)
    return timing if one == other else _measure(native)._replace(needs_ghdl=True)


def _outcome(checked: Checked, traffic: CoreTraffic, words: Words) -> bytes | None:
    """Its answers and their clocks, or None if it fails. The loop or the stress will then say more."""
    try:
        played = checked.exercise(traffic).once(words, checked.timing.simulator)
    except SimulationError:
        return None
    return played.answers.tobytes() + played.answered.tobytes()


def _measure(checked: Checked, shown: bool = True) -> CoreTiming:
    """Calm traffic, then fast and then rough traffic, each from a new start. All must give the same answers."""
    core, period = checked.core, checked.period_cycles
    has_ready = "s_axis_tready" in core.pins
    calm_traffic = (
        CoreTraffic(checked.beats + QUIET_CYCLES)
        if checked.is_paced
        else CoreTraffic(period, waits=has_ready)
    )
    simulator = _four_state_if_possible(checked.exercise(calm_traffic))
    attempt = _Attempt(checked, simulator, shown)
    if core.controller.is_strobed and core.controller.latency_cycles is None:
        attempt = replace(
            attempt, checked=replace(checked, core=replace(core, strobe_cycles=_settling_cycles(attempt)))
        )
    words = words_of_every_size(core, (WORDS, checked.lanes))
    first = attempt.play(calm_traffic, words[:2])
    step_cycles = max(int(first.answered[-1] - first.offered[0]) // 2, period)
    most_cycles = MOST_CYCLES // _GHDL_SLOWER if core.module.design.native else MOST_CYCLES
    words = words[: max(LEAST_STEPS, most_cycles // step_cycles)]
    calm = attempt.play(calm_traffic, words)
    latencies, beats = calm.answered - calm.offered, checked.beats
    is_stream = has_ready or beats > 1
    try:
        fast = attempt.play(
            CoreTraffic(beats, waits=not is_stream), words, calm, "back to back", is_required=is_stream
        )
    except Misbehaved:
        fast = None
    starts = (fast or calm).offered[::beats]
    interval = max(1, -(-int(starts[-1] - starts[1]) // (len(starts) - 2)))
    timing = CoreTiming(
        int(latencies.min()), int(latencies.max()), interval, is_periodic=not fast, simulator=simulator
    )
    attempt.play(replace(checked, timing=timing).rough_traffic(), words, calm, "under back-pressure")
    return timing


def _four_state_if_possible(exercise: Exercise) -> Simulator:
    """Icarus sees X and builds at once, but it knows less SystemVerilog than Verilator."""
    try:
        build(exercise.design(), "icarus", "program")
    except InputError:
        if exercise.setup.scenario.rtl.simulator == "icarus":
            raise
        return "verilator"
    return "icarus"


def _settling_cycles(attempt: "_Attempt") -> int:
    """Of a core without a valid: the last clock after its strobe on which its output ever changed."""
    checked = attempt.checked
    core, beats = checked.core, checked.beats
    period = 2 * max(checked.period_cycles, beats)
    words = words_of_every_size(core, (WORDS if beats == 1 else LEAST_STEPS, checked.lanes))
    # Until its first answer is due, the output may be anything.
    waiting = replace(attempt, checked=replace(checked, core=replace(core, strobe_cycles=period - beats - 1)))
    played = waiting.play(CoreTraffic(period), words)
    changes = played.changed[played.changed >= played.offered[0]]
    starts = played.offered[::beats][np.searchsorted(played.offered[::beats], changes, side="right") - 1]
    cycles = int((changes - starts).max(initial=beats)) - beats + 1
    if cycles >= period - beats - 1:
        raise InputError(
            f"controller.latency_cycles: {core.pins.port('m_axis_tdata')} still changes {cycles} clocks after a "
            "sample, so its latency cannot be measured. Give it."
        )
    return cycles


@dataclass(frozen=True)
class _Attempt:
    """Plays words into a core, and turns what goes wrong into a finding with a waveform."""

    checked: Checked
    simulator: Simulator
    shown: bool
    """Whether a failure is worth a waveform."""

    def play(
        self,
        traffic: CoreTraffic,
        words: Words,
        calm: Played | None = None,
        manner: str = "",
        is_required: bool = True,
    ) -> Played:
        """The answers must be the `calm` ones. A failure is final if success `is_required`, or else `Misbehaved`."""
        exercise, core = self.checked.exercise(traffic), self.checked.core
        try:
            played = exercise.once(words, self.simulator)
            if calm and len(wrong := np.argwhere(played.answers != calm.answers)):
                step, lane = wrong[0]
                found, expected = (each.answers[step, lane] + core.actions.offset for each in (played, calm))
                raise Misbehaved(
                    f"at sample {step}, {core.pins.port('m_axis_tdata')} is {found} {manner} but {expected} "
                    "without, so the core ignores tready or tvalid"
                )
        except SimulationError as error:
            if not is_required:
                raise Misbehaved(str(error)) from None

            def repeat(simulator: Simulator, path: Path) -> None:
                with suppress(SimulationError):
                    exercise.once(words, simulator, path)

            is_shown = self.shown and not isinstance(error, Hang)
            message = f"{core.module.name} failed its check before the loop ({self.simulator}): {error}."
            raise FirmwareError(
                message, waveforms.kept("core", repeat, [self.simulator] if is_shown else [])
            ) from None
        return played
