"""The FIR filter on one AI Engine tile (thesis 5.3)."""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from twin.aie.arithmetic import ShiftRegister, fir, padded, shift, shift_register
from twin.aie.loop import fir_timing
from twin.controllers.timing import graph_stage
from twin.models.block import Block, Word
from twin.models.jit import inlined
from twin.models.network import Floats
from twin.models.part import Controller, Setup, register
from twin.models.words import FULL_SCALE, vector

_LARGEST = 1e30


@register("controller", "fir")
class FirFilter(Controller):
    """Coefficient k is `sin(2 pi frequency k / length + phase)` (eq. 5.3), unless they are listed."""

    supersedes: ClassVar[dict[str, tuple[str, ...]]] = {"coefficients": ("gain",)}

    taps: int = Field(32, ge=1, le=2048)
    """The kernel's size, which sets its timing. Unused coefficients are zero."""
    length: int = Field(5, ge=1)
    """N, the number of coefficients that are not zero."""
    frequency: float = 2.0
    """f, the periods within `length`. The pass band is centred on the tune f / N."""
    phase_deg: float = 90.0
    """Turns the phase of the kick."""
    coefficients: tuple[float, ...] | None = None
    """Given, these replace eq. 5.3. The first multiplies the newest sample."""
    gain: float = Field(1.0, gt=-_LARGEST, lt=_LARGEST)
    """Multiplies the filter's output. A preset's gain does not carry over to your own `coefficients`."""
    limit: float | None = Field(None, gt=0, le=1)
    """If given, the action is clipped to this share of full scale."""
    sample_value: int | None = Field(None, ge=0)
    """Which value of a vector sample the filter reads, counted from 0."""

    @model_validator(mode="after")
    def _fits_the_kernel(self) -> Self:
        key, used = ("coefficients", len(self.coefficients)) if self.coefficients else ("length", self.length)
        if used > self.taps:
            raise ValueError(
                f"controller.{key} needs {used} taps but controller.taps is {self.taps}. Raise that"
            )
        if any(abs(coefficient) >= _LARGEST for coefficient in self.coefficients or ()):
            raise ValueError("controller.coefficients overflow float32. Scale them down")
        return self

    def unused_keys(self) -> dict[str, str]:
        replaced = ("length", "frequency", "phase_deg") if self.coefficients else ()
        return dict.fromkeys(replaced, "controller.coefficients replace the formula that it belongs to")

    def transfer_function(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Numerator and denominator from sample to action, in 1/z with the lowest power first."""
        return self.gain * self.impulse_response().astype(float), np.ones(1)

    def impulse_response(self) -> Floats:
        """The coefficients in use, before the gain."""
        if self.coefficients:
            return np.array(self.coefficients, np.float32)
        angles = 2 * np.pi * self.frequency * np.arange(self.length) / self.length
        response: Floats = np.sin(angles + np.radians(self.phase_deg)).astype(np.float32)
        return response

    def build(self, setup: Setup) -> list[Block]:
        response = self.impulse_response()
        # Vectors of zeros add nothing to the sums, so they are timed but not computed.
        coefficients = np.zeros(padded(len(response)), np.float32)
        coefficients[: len(response)] = response
        state = _Filter(
            shift_register(len(coefficients)),
            coefficients,
            np.float32(self.gain),
            np.float32(self.limit or np.inf),
            self.sample_value or 0,
        )
        stage = graph_stage("controller", fir_timing(self.taps, setup.scenario.aie), setup)
        values = 1 if self.sample_value is None else max(setup.sample_width, self.sample_value + 1)
        return [Block("controller", [stage], _filter, state, takes=vector("sample", FULL_SCALE, values))]


class _Filter(NamedTuple):
    register: ShiftRegister
    coefficients: Floats
    gain: np.float32
    limit: np.float32
    sample_value: int


@inlined
def _filter(state: _Filter, turn: int, x: Word, y: Word) -> None:
    window = state.register.samples[shift(state.register, x[state.sample_value]) :]
    y[0] = min(max(fir(state.coefficients, window) * state.gain, -state.limit), state.limit)
