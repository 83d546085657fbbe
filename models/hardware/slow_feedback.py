"""The integer arithmetic of the fabric's controllers for the LLRF (thesis 6.2, 6.3 and figure 6.7).

Samples and actions are signed 16-bit words. Every `>>` is an arithmetic shift, which rounds down.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.actuators.llrf import to_code
from twin.models.block import Word
from twin.models.jit import inlined

Integers = NDArray[np.int64]

BITS = 16
FULL_SCALE = 1 << (BITS - 1)
FRACTION_BITS = 20
"""Below a sample's lowest bit, in the filters' 36-bit levels."""
COEFFICIENT_BITS = 24
GAIN_FRACTION_BITS = 12
"""Of a signed 24-bit gain."""
MOST_POLES = 4
PHASE_BITS = 32
TABLE_BITS = 10
SINE_TABLE = np.rint(
    (FULL_SCALE - 1) * np.sin(2 * np.pi * np.arange(1 << TABLE_BITS) / (1 << TABLE_BITS))
).astype(np.int64)

_SEEN, _OUTPUT, _CLIPPED = range(3)


class Feedback(NamedTuple):
    """Low-pass poles, then the difference from a baseline, then gain and slew limit."""

    levels: Integers
    """The poles' outputs, and last the baseline."""
    history: Integers
    """Empty for a high-pass baseline. Otherwise the baseline is the level this many actions ago."""
    registers: Integers
    poles: int
    low_pass: int
    high_pass: int
    gain: int
    slew: int
    samples_per_action: int

    @property
    def saturations(self) -> int:
        return int(self.registers[_CLIPPED])


class Synthesiser(NamedTuple):
    """One direct digital synthesiser for each action."""

    phases: Integers
    increments: Integers
    amplitudes: Integers
    table: Integers
    registers: Integers
    samples_per_action: int


class GainSwitch(NamedTuple):
    registers: Integers
    level: int
    high_actions: int
    period_actions: int
    slew: int
    samples_per_action: int


def registers() -> Integers:
    return np.zeros(3, np.int64)


def pole_coefficient(time_constant_samples: float) -> int:
    """From 1 to 2^24, which passes its input straight on."""
    return max(1, round(-math.expm1(-1 / time_constant_samples) * 2**COEFFICIENT_BITS))


@inlined
def slew_limited(previous: int, wanted: int, most_step: int) -> int:
    """Thesis eq. 6.9."""
    return previous + min(max(wanted - previous, -most_step), most_step)


@inlined
def _action_due(registers: Integers, samples_per_action: int) -> bool:
    registers[_SEEN] += 1
    return bool(registers[_SEEN] % samples_per_action == 0)


@inlined
def feed_back(core: Feedback, turn: int, x: Word, y: Word) -> None:
    level = to_code(x[0], BITS)[0] << FRACTION_BITS
    levels, held = core.levels, core.registers
    if held[_SEEN] == 0:
        # Starting from the first sample avoids a jolt when the loop closes.
        levels[:] = level
        core.history[:] = level
    for pole in range(core.poles):
        levels[pole] += (level - levels[pole]) * core.low_pass >> COEFFICIENT_BITS
        level = levels[pole]
    levels[MOST_POLES] += (level - levels[MOST_POLES]) * core.high_pass >> COEFFICIENT_BITS
    if _action_due(held, core.samples_per_action):
        baseline = levels[MOST_POLES]
        if len(core.history):
            place = held[_SEEN] // core.samples_per_action % len(core.history)
            baseline, core.history[place] = core.history[place], level
        wanted = (level - baseline) * core.gain >> (FRACTION_BITS + GAIN_FRACTION_BITS)
        allowed = min(max(wanted, -FULL_SCALE), FULL_SCALE - 1)
        held[_CLIPPED] += allowed != wanted
        held[_OUTPUT] = slew_limited(held[_OUTPUT], allowed, core.slew)
    y[0], y[1] = held[_OUTPUT] / FULL_SCALE, level / (FULL_SCALE << FRACTION_BITS)


@inlined
def synthesise(core: Synthesiser, turn: int, x: Word, y: Word) -> None:
    if _action_due(core.registers, core.samples_per_action):
        for channel in range(len(core.phases)):
            sine = core.table[core.phases[channel] >> (PHASE_BITS - TABLE_BITS)]
            y[channel] = (sine * core.amplitudes[channel] >> (BITS - 1)) / FULL_SCALE
            core.phases[channel] = (core.phases[channel] + core.increments[channel]) & ((1 << PHASE_BITS) - 1)


@inlined
def switch(core: GainSwitch, turn: int, x: Word, y: Word) -> None:
    held = core.registers
    if _action_due(held, core.samples_per_action):
        high = (held[_SEEN] // core.samples_per_action - 1) % core.period_actions < core.high_actions
        held[_OUTPUT] = slew_limited(held[_OUTPUT], core.level if high else 0, core.slew)
    y[0] = held[_OUTPUT] / FULL_SCALE
