"""Decimation before a controller and interpolation after it, on the AI Engine (thesis 3.4.1 and figure 6.19)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.aie.arithmetic import ShiftRegister, fir, padded, shift, shift_register
from twin.aie.loop import decimator_timing, interpolator_timing
from twin.controllers.timing import graph_stage
from twin.models.block import Block, Word
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.network import Floats
from twin.models.part import Controller, Setup
from twin.models.settings import Settings
from twin.models.timing import decimation
from twin.models.words import ACTION, FULL_SCALE, vector


class Resampling(Settings):
    """Lets a controller that answers every sample work at a lower rate. One with a rate of its own bypasses it."""

    decimation: int = Field(1, ge=1, le=4096)
    """Turns in one step. At 1 there are no filters."""
    decimator_steps: int = Field(2, ge=1, le=64)
    """The length of the decimator's filter, in steps. Its group delay is half of that."""
    interpolator_steps: int = Field(4, ge=1, le=64)
    """The same for the interpolator, which gives the actuator each of its words."""
    cutoff: float = Field(0.8, gt=0, le=1)
    """Of both filters, as a share of half the step rate."""
    carrier_khz: float = Field(1.0, ge=0)
    """Two actions set the amplitude and the frequency of a sinusoid, which replaces the interpolator. This is
    its frequency at zero."""
    carrier_span_khz: float = Field(1.0, ge=0)
    """What a second action of 1 adds to that."""

    def samples_per_step(self, controller: Controller) -> int:
        return self.decimation if self._wraps(controller) else controller.samples_per_step

    def group_delay_turns(self, setup: Setup) -> float:
        """What the two filters add to the loop's delay, beyond its latency."""
        if not self._wraps(setup.scenario.controller):
            return 0.0
        words = self._words_per_step(setup)
        filtered = words > 1 and setup.scenario.controller.actions == 1
        delay_words = ((self.interpolator_steps if filtered else 1) * words - 1) / 2
        return (self.decimator_steps * self.decimation - 1) / 2 + delay_words * self.decimation / words

    def build(self, setup: Setup) -> list[Block]:
        """The controller's blocks, and those around it."""
        controller: Controller = setup.scenario.controller
        if not self._wraps(controller):
            if _steers_a_sinusoid(controller):
                raise InputError(
                    "resampling.decimation = 1: the sinusoid of an amplitude-frequency action needs a lower step "
                    "rate. Raise it, or use a direct or delta action."
                )
            return controller.build(setup)
        try:
            before, after = self._decimator(setup), self._interpolator(setup)
        except InputError as error:
            raise InputError(f"resampling.decimation = {self.decimation}: {error}") from None
        return [before, *controller.build(setup), *after]

    def _wraps(self, controller: Controller) -> bool:
        return self.decimation > 1 and controller.samples_per_step == 1

    def _words_per_step(self, setup: Setup) -> int:
        turns_per_word: int = getattr(setup.scenario.actuator, "turns_per_word", 1)
        if self.decimation % turns_per_word:
            raise InputError(
                f"the actuator takes a word every {turns_per_word} turns. Use a multiple of that."
            )
        return self.decimation // turns_per_word

    def _decimator(self, setup: Setup) -> Block:
        taps = self.decimator_steps * self.decimation
        timing = decimator_timing(taps, self.decimation, setup.scenario.aie)
        coefficients = _rows(low_pass(taps, self.cutoff / self.decimation)[None])
        values = setup.sample_width
        registers = (
            np.zeros((values, 2 * coefficients.shape[1]), np.float32),
            np.zeros((values, 1), np.uint32),
        )
        state = _Decimator(*registers, coefficients[0], np.zeros(1, np.int64), self.decimation)
        stage = graph_stage("decimator", timing, setup, emits=decimation(self.decimation))
        sample = vector("sample", FULL_SCALE, values)
        return Block("decimator", [stage], _decimate, state, takes=sample, gives=sample)

    def _interpolator(self, setup: Setup) -> list[Block]:
        words, sinusoid = self._words_per_step(setup), _steers_a_sinusoid(setup.scenario.controller)
        if words == 1 and not sinusoid:
            return []
        taps = self.interpolator_steps * words
        stage = graph_stage(
            "interpolator", interpolator_timing(taps, words, setup.scenario.aie), setup, emits=(words,)
        )
        stage.capacity *= words
        if sinusoid:
            per_khz = 2e3 * math.pi * setup.machine.turn_s * self.decimation / words
            carrier = _Carrier(np.zeros(1), self.carrier_khz * per_khz, self.carrier_span_khz * per_khz)
            steering = vector("action", FULL_SCALE, 2)
            return [Block("interpolator", [stage], _oscillate, carrier, takes=steering, gives=ACTION)]
        coefficients = _rows(low_pass(taps, self.cutoff / words).reshape(-1, words).T)
        state = _Polyphase(shift_register(coefficients.shape[1]), coefficients, np.zeros(1, np.int64), words)
        return [Block("interpolator", [stage], _interpolate, state, takes=ACTION, gives=ACTION)]


def _steers_a_sinusoid(controller: Controller) -> bool:
    """Two actions do, unless the controller says that they are direct."""
    mode = getattr(controller, "action_mode", None)
    return controller.actions == 2 and controller.samples_per_step == 1 and mode != "direct"


def low_pass(taps: int, cutoff: float) -> NDArray[np.float64]:
    """A sinc under a Hann window, not normalised. The cutoff is a share of half the sample rate."""
    return np.sinc(cutoff * (np.arange(taps) - (taps - 1) / 2)) * np.hanning(taps + 2)[1:-1]


def _rows(responses: NDArray[np.float64]) -> Floats:
    """Each row passes a constant unchanged, and is padded to whole vectors."""
    rows = np.zeros((len(responses), padded(responses.shape[1])), np.float32)
    rows[:, : responses.shape[1]] = responses / responses.sum(axis=1, keepdims=True)
    return rows


class _Polyphase(NamedTuple):
    register: ShiftRegister
    coefficients: Floats
    phase: NDArray[np.int64]
    factor: int


class _Decimator(NamedTuple):
    samples: Floats
    """A row for each of the sample's values, which is a shift register with the same row of `newest`."""
    newest: NDArray[np.uint32]
    coefficients: Floats
    phase: NDArray[np.int64]
    factor: int


class _Carrier(NamedTuple):
    phase_rad: NDArray[np.float64]
    advance_rad: float
    span_rad: float


@inlined
def _decimate(state: _Decimator, turn: int, x: Word, y: Word) -> None:
    state.phase[0] = state.phase[0] + 1 if state.phase[0] + 1 < state.factor else 0
    for value in range(len(y)):
        register = ShiftRegister(state.samples[value], state.newest[value])
        newest = shift(register, x[value])
        if state.phase[0] == 0:
            y[value] = fir(state.coefficients, register.samples[newest:])


@inlined
def _interpolate(state: _Polyphase, turn: int, x: Word, y: Word) -> None:
    phase = state.phase[0]
    if phase == 0:
        shift(state.register, x[0])
    y[0] = fir(state.coefficients[phase], state.register.samples[state.register.newest[0] :])
    state.phase[0] = phase + 1 if phase + 1 < state.factor else 0


@inlined
def _oscillate(carrier: _Carrier, turn: int, x: Word, y: Word) -> None:
    advanced_rad = carrier.phase_rad[0] + carrier.advance_rad + carrier.span_rad * x[1]
    carrier.phase_rad[0] = advanced_rad % math.tau
    y[0] = np.float32(x[0] * math.sin(carrier.phase_rad[0]))
