"""Words that a calm beam never sends: full scale, the worst case for the core's own response, and random ones.

With a model, every answer must be the model's. Without one, the answer to a rising input must not jump back.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twin.cosim.build import Simulator
from twin.cosim.core_check import Checked, words_of_every_size
from twin.cosim.cores import Words
from twin.cosim.exercise import MOST_BEATS
from twin.models.activity import busy
from twin.models.errors import SimulationError

MOST_CYCLES = {"icarus": 80_000, "verilator": 10_000_000, "ghdl": 10_000}
"""For all the words together: a few seconds in each simulator."""
RESPONSE_STEPS = 64
"""The longest memory for which the worst case is worked out."""
AMPLITUDES, LEAST_AMPLITUDES = 32, 8
RANDOM_STEPS = 16_384
"""A wrong rounding constant of a 12-bit fraction shows in one word of 4,096."""
EDGE_PATTERNS = 96
_WORTH_A_BUILD_STEPS = 4096


def stressed(checked: Checked) -> tuple[list[str], list[str]]:
    """Sentences on what is wrong with the core, and on what could not be tried."""
    findings, untried = _Stress.of(checked).run()
    if checked.timing.is_uncompared:
        untried.append(
            f"GHDL crashes when it simulates {checked.core.module.name}, so its netlist ran unverified."
        )
    return findings, untried


class _Found(Exception):
    """A fault of the core, as a sentence. The first ends the search."""


@dataclass(frozen=True)
class _Stress:
    checked: Checked
    simulator: Simulator
    steps: int
    """That there is time for."""

    @classmethod
    def of(cls, checked: Checked) -> "_Stress":
        timing, pins = checked.timing, checked.core.pins
        # Pauses and stalls about double the time.
        cycles = timing.interval_cycles + 1 + ("m_axis_tready" in pins) * min(timing.interval_cycles, 2)
        simulator = timing.simulator
        if checked.core.module.design.native:
            return cls(checked, simulator, MOST_CYCLES["ghdl"] // cycles)
        if MOST_CYCLES[simulator] // cycles < _WORTH_A_BUILD_STEPS:
            simulator = checked.setup.scenario.rtl.simulator
        return cls(checked, simulator, MOST_CYCLES[simulator] // cycles)

    def run(self) -> tuple[list[str], list[str]]:
        core = self.checked.core
        try:
            worst = self._worst_case()
            amplitudes = min(AMPLITUDES, self.steps // (8 * len(worst)))
            if amplitudes < LEAST_AMPLITUDES:
                self._answers(
                    np.concatenate([self._scaled(worst, core.samples.half * sign) for sign in (1, -1)]),
                    "worst-case",
                )
                return [], [
                    f"{core.module.name} is too slow to simulate on a rising input, so wraps were not looked for."
                ]
            self._rise(worst, amplitudes)
            if core.controller.model:
                self._answers(np.concatenate(list(self._corners(worst))), "full-scale")
                self._random()
        except _Found as finding:
            return [str(finding)], []
        return [], []

    def _answers(self, samples: Words, kind: str) -> Words:
        """From a new start. One-dimensional samples go to every channel."""
        checked, core = self.checked, self.checked.core
        if samples.ndim == 1:
            samples = np.repeat(samples[:, None], checked.lanes, axis=1)
        try:
            listed = checked.remembered(
                "answers", lambda: self._simulated(samples).tolist(), samples.tobytes()
            )
        except SimulationError as error:
            raise _Found(f"On {kind} words, {core.module.name} fails: {error}.") from None
        answers = np.array(listed, np.int64)
        if core.controller.model and (wrong := core.difference(samples, answers)):
            step, sentence = wrong
            latest = samples[max(0, step - 7) : step + 1, core.controller.channel] + core.samples.offset
            raise _Found(f"On {kind} words, {sentence}. The last samples were {latest.tolist()}.")
        return answers

    @busy("trying the core on test words")
    def _simulated(self, samples: Words) -> Words:
        exercise = self.checked.exercise(self.checked.rough_traffic())
        block = max(1, MOST_BEATS // exercise.beats)
        with exercise.running(self.simulator) as session:
            parts = [
                exercise.play(session, samples[first : first + block]).answers
                for first in range(0, len(samples), block)
            ]
            session.check_log()
        return np.concatenate(parts)

    def _worst_case(self) -> Words:
        """The signs that drive a linear core furthest: those of its response to an impulse, backwards."""
        steps = min(RESPONSE_STEPS, max(self.steps // 4, 2))
        impulse = np.zeros(steps + 1, np.int64)
        impulse[1] = self.checked.core.samples.half // 2
        answers = self._answers(impulse, "single")[:, self.checked.core.controller.channel]
        response = np.trim_zeros(answers[1:] - answers[0], "b")
        return np.where(response[::-1] < 0, -1, 1) if len(response) else np.ones(1, np.int64)

    def _scaled(self, signs: Words, amplitude: int) -> Words:
        half = self.checked.core.samples.half
        return np.clip(signs * amplitude, -half, half - 1)

    def _rise(self, worst: Words, amplitudes: int) -> None:
        """The worst case and a constant, in both signs, at rising amplitudes. Each pattern's last answer counts."""
        core = self.checked.core
        levels = [core.samples.half * number // amplitudes for number in range(amplitudes + 1)]
        if not core.controller.model:
            # Each a quarter above the one before, so that a core of high gain rises smoothly before it wraps.
            levels = [0, *(core.samples.half * 4**down // 5**down for down in reversed(range(amplitudes)))]
        shapes = [worst, -worst, np.ones_like(worst), -np.ones_like(worst)]
        shapes = shapes[:2] if abs(worst.sum()) == len(worst) else shapes
        samples = np.concatenate([self._scaled(signs, level) for signs in shapes for level in levels])
        ends = self._answers(samples, "rising")[len(worst) - 1 :: len(worst), core.controller.channel]
        if core.controller.model or core.controller.may_wrap:
            return
        # The first pattern of each shape still has the one before it in its memory.
        for answers in ends.reshape(len(shapes), -1)[:, 1:]:
            if (step := _jump_back(answers)) is not None:
                before, after = answers[step : step + 2] + core.actions.offset
                raise _Found(
                    f"{core.pins.port('m_axis_tdata')} wraps or flips its sign: as the input's amplitude rises from "
                    f"{levels[step + 1]} to {levels[step + 2]}, the answer jumps from {before} to {after}. Make it "
                    "saturate, or set controller.may_wrap = true if it is meant to."
                )

    def _corners(self, worst: Words) -> Iterator[Words]:
        """Runs of extreme words, and worst cases that end within a few counts of where the model saturates."""
        core, generator = self.checked.core, np.random.default_rng(2)
        half, share = core.samples.half, self.steps // 8
        extremes = np.array([-half, -half + 1, -1, 0, 1, half - 2, half - 1])
        yield np.repeat(extremes, min(len(worst) + 1, share // len(extremes) + 1))
        yield generator.choice(extremes, min(256, share))
        for signs in (worst, -worst):
            onset = self._onset_of_saturation(signs)
            for _ in range(min(EDGE_PATTERNS, share // len(worst))):
                near = signs * (onset + generator.integers(-1, 2)) + generator.integers(-2, 3, len(signs))
                yield np.clip(near, -half, half - 1)

    def _onset_of_saturation(self, signs: Words) -> int:
        """The least amplitude at which the model gives what it gives at full scale."""
        core, lanes = self.checked.core, self.checked.lanes

        def answer(amplitude: int) -> int:
            samples = np.repeat(self._scaled(signs, amplitude)[:, None], lanes, axis=1)
            return int(core.expected(samples)[-1, core.controller.channel])

        low, high, limit = 0, core.samples.half, answer(core.samples.half)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if answer(middle) == limit else (middle, high)
        return high

    def _random(self) -> None:
        """Half of them even over the full scale, and half of every size."""
        core, lanes = self.checked.core, self.checked.lanes
        steps = max(2, min(max(RANDOM_STEPS // lanes, RESPONSE_STEPS), self.steps * 3 // 4) // 2)
        even = np.random.default_rng(3).integers(-core.samples.half, core.samples.half, (steps, lanes))
        self._answers(np.concatenate([even, words_of_every_size(core, (steps, lanes), seed=4)]), "random")


def _jump_back(answers: Words) -> int | None:
    """The first step that goes far against the way in which the answers have come, where those before were smooth."""
    changes = np.diff(answers).astype(float)
    for step in range(1, len(changes)):
        earlier = changes[max(0, step - 3) : step]
        come = float(answers[step]) - float(answers[0])
        is_far = abs(changes[step]) > max(3 * np.abs(earlier).max(), np.abs(answers).max() / 2, 8)
        if is_far and changes[step] * come < 0:
            return step
    return None
