"""The loop's delay, gain and phase, from positions and the actions that answered them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from twin.fitting.estimate import SIGMAS_FOR_95_PERCENT, Estimate
from twin.fitting.measurement import Series
from twin.fitting.oscillator import (
    RESPONSE,
    TUNE,
    Problem,
    Solution,
    first_guess,
    newton_step,
    solve,
    with_best_shaking,
)

LONGEST_DELAY_TURNS = 64
_STEPS_PER_TURN = 8
_SEARCHED_TURNS = 16_384


@dataclass(frozen=True)
class Feedback:
    """One full-scale action on turn 0 adds `gain` cos(2 pi tune n + `phase_deg`) from turn `delay_turns` on."""

    delay_turns: int
    delay_range: tuple[int, int]
    """The delays that the data allow, at 95 %."""
    gain: Estimate
    phase_deg: Estimate


def delayed(action: Series, turns: float) -> Series:
    """A delay between whole turns splits the kick in two, as a converter that is still settling does."""
    whole, late = int(turns), turns % 1
    return np.convolve(np.pad(action, (whole, 0)), [1 - late, late])[: len(action)]


def fit_feedback(
    open_loop: Problem, action: Series, tune: float, longest: int
) -> tuple[Solution, Feedback | None]:
    """`action` begins `longest` turns before the positions do. There is no feedback if it has no effect."""

    def driven(problem: Problem, turns: float) -> Problem:
        return replace(problem, drive=delayed(action, turns)[longest:][: len(problem.position)])

    # A filter that forgets quickly is not led astray by the tune shift and damping that feedback causes.
    short = replace(open_loop, position=open_loop.position[:_SEARCHED_TURNS], shaking=0.01)
    delay = min(8.0, longest)
    solution = solve(driven(short, delay), first_guess(driven(short, delay), tune, 0.0))
    delays = np.arange(longest * _STEPS_PER_TURN + 1) / _STEPS_PER_TURN
    for _ in range(3):
        solution = with_best_shaking(solution)
        shifted = [driven(solution.problem, turns) for turns in range(longest + 1)]
        # A converter settles exponentially, so small late shares are by far the likelier.
        deviance = _profile(solution, shifted, delays) + 2 * np.log(1 + _STEPS_PER_TURN * (delays % 1))
        earlier, delay = delay, float(delays[deviance.argmin()])
        parameters = solution.parameters.copy()
        turned = np.exp(-2j * np.pi * parameters[TUNE] * (delay - earlier))
        parameters[RESPONSE:].view(np.complex128)[:] *= turned
        solution = solve(driven(solution.problem, delay), parameters)
    whole = replace(open_loop, shaking=solution.problem.shaking)
    solution = with_best_shaking(solve(driven(whole, delay), solution.parameters))
    gain, angle = solution.polar(RESPONSE)
    if gain.value < 4.5 * gain.sigma:
        return solution, None
    allowed = np.floor(delays[deviance <= deviance.min() + SIGMAS_FOR_95_PERCENT**2] + 0.5)
    turn_rad = 2 * math.pi * solution.parameters[TUNE]
    settling = 1 - delay % 1 + delay % 1 * np.exp(1j * turn_rad)
    phase_rad = -(angle.value + np.angle(settling) + turn_rad * int(delay))
    phase = Estimate(math.degrees(math.remainder(phase_rad, math.tau)), math.degrees(angle.sigma))
    feedback = Feedback(
        int(delay + 0.5), (int(allowed[0]), int(allowed[-1])), gain.scaled(abs(settling)), phase
    )
    return solution, feedback


def _profile(solution: Solution, shifted: list[Problem], delays: Series) -> Series:
    """Chi-square for each delay, with all else refitted to first order."""
    silent = solution.parameters.copy()
    silent[RESPONSE:] = 0
    errors = solution.problem.errors(silent)
    responses = [each.slopes(silent, errors, [RESPONSE, RESPONSE + 1]) for each in shifted]
    squares = []
    for turns in delays:
        late = turns % 1
        response = (1 - late) * responses[int(turns)] + late * responses[math.ceil(turns)]
        slopes = np.vstack([solution.slopes[:-2], response])
        squares.append(errors @ errors - newton_step(slopes, errors)[1])
    return np.array(squares) * solution.spare / max(min(squares), 1e-24)
