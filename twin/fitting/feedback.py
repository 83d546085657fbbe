"""The loop's delay, gain and phase, from positions and the actions that answered them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from twin.fitting.estimate import SIGMAS_FOR_95_PERCENT, Estimate
from twin.fitting.kalman import RESPONSE, TUNE
from twin.fitting.measurement import Series
from twin.fitting.oscillator import Problem, Solution, first_guess, inverse, solve, with_best_shaking

LONGEST_DELAY_TURNS = 64
_STEPS_PER_TURN = 8
_SEARCHED_TURNS = 16_384


@dataclass(frozen=True)
class FittedLoop:
    """One full-scale action on turn 0 adds `gain` cos(2 pi tune n + `phase_deg`) from turn `delay_turns` on."""

    delay_turns: int
    delay_range: tuple[int, int]
    """The delays that the data allow, at 95 %."""
    gain: Estimate
    phase_deg: Estimate


def delayed(action: Series, delay_turns: float, span: range) -> Series:
    """A delay between whole turns splits the kick in two, as a converter that is still settling does."""
    drive, late = np.zeros(len(span)), delay_turns % 1
    for turns, share in ((int(delay_turns), 1 - late), (int(delay_turns) + 1, late)):
        # The converter clips.
        acting = np.clip(action[max(span.start - turns, 0) : span.stop - turns], -1, 1)
        drive[len(drive) - len(acting) :] += np.multiply(acting, share, out=acting)
        del acting
    return drive


def fit_feedback(
    open_loop: Problem, action: Series, first_turn: int, tune: float
) -> tuple[Solution, FittedLoop | None]:
    """The positions begin on `first_turn` of the actions. There is no feedback if these have no effect."""
    longest = min(LONGEST_DELAY_TURNS, len(open_loop.position) // 4)

    def driven(problem: Problem, turns: float) -> Problem:
        return replace(
            problem, drive=delayed(action, turns, range(first_turn, first_turn + len(problem.position)))
        )

    # A filter that forgets quickly is not led astray by the tune shift and damping that feedback causes.
    short = replace(open_loop, position=open_loop.position[:_SEARCHED_TURNS], shaking=0.01)
    delay = min(8.0, longest)
    solution = solve(driven(short, delay), first_guess(driven(short, delay), tune, 0.0))
    # Below one turn, an action would foretell the noise of the very sample that it was computed from.
    delays = np.arange(_STEPS_PER_TURN, longest * _STEPS_PER_TURN + 1) / _STEPS_PER_TURN
    # The delay, the random kicks and the other parameters each depend on the rest, so they are fitted in turns.
    for _ in range(3):
        solution = with_best_shaking(solution)
        shifted = [driven(solution.problem, turns) for turns in range(longest + 1)]
        deviance, optima = _profile(solution, shifted, delays)
        # A converter settles exponentially, so small late shares are by far the likelier.
        deviance += 2 * np.log(1 + _STEPS_PER_TURN * (delays % 1))
        best = int(deviance.argmin())
        solution = solve(driven(solution.problem, delays[best]), optima[best].copy())
    whole = replace(open_loop, shaking=solution.problem.shaking)
    solution = with_best_shaking(solve(driven(whole, delays[best]), solution.parameters))
    gain = solution.polar(RESPONSE)[0]
    if gain.value < 4.5 * gain.sigma:
        return solution, None

    # What each delay does to the response at the tune. Doubt about the delay widens every interval.
    turned = np.exp(2j * np.pi * optima[:, TUNE])
    lag = (1 - delays % 1 + delays % 1 * turned) * turned ** np.floor(delays)
    responses = (optima[:, RESPONSE] + 1j * optima[:, RESPONSE + 1]) * lag / lag[best]
    optima[:, RESPONSE], optima[:, RESPONSE + 1] = responses.real, responses.imag
    weights, departures = np.exp((deviance.min() - deviance) / 2), optima - optima[best]
    solution = replace(solution, further_covariance=departures.T * (weights / weights.sum()) @ departures)
    gain, angle = solution.polar(RESPONSE)
    allowed = np.floor(delays[deviance <= deviance.min() + SIGMAS_FOR_95_PERCENT**2] + 0.5)
    phase_rad = math.remainder(-angle.value - np.angle(lag[best]), math.tau)
    return solution, FittedLoop(
        delay_turns=int(delays[best] + 0.5),
        delay_range=(int(allowed[0]), int(allowed[-1])),
        gain=gain.scaled(float(abs(lag[best]))),
        phase_deg=Estimate(math.degrees(phase_rad), math.degrees(angle.sigma)),
    )


def _profile(solution: Solution, shifted: list[Problem], delays: Series) -> tuple[Series, Series]:
    """Chi-square and the parameters for each delay, refitted to first order."""
    silent = solution.parameters.copy()
    silent[RESPONSE:] = 0
    errors = solution.problem.rows(silent, [])[0]
    responses = [each.rows(silent, [RESPONSE, RESPONSE + 1])[1:] for each in shifted]
    slopes = solution.problem.rows(solution.parameters, solution.problem.free[:-2])[1:]
    rows, others = np.vstack([slopes, *responses]), len(slopes)
    # Each delay's slopes are a mix of these rows, so the long sums are needed only once.
    mixes = np.tile(np.eye(others + 2, len(rows)), (len(delays), 1, 1))
    mixes[:, others:] = 0
    for part in (0, 1):
        for turns, share in ((np.floor(delays), 1 - delays % 1), (np.ceil(delays), delays % 1)):
            mixes[np.arange(len(delays)), others + part, others + part + 2 * turns.astype(int)] += share
    pulls = mixes @ (rows @ errors)
    steps = -(inverse(mixes @ (rows @ rows.T) @ mixes.swapaxes(1, 2)) @ pulls[..., None])[..., 0]
    squares, optima = errors @ errors + (steps * pulls).sum(1), np.tile(silent, (len(delays), 1))
    optima[:, solution.problem.free] += steps
    return squares * solution.spare / max(squares.min(), 1e-24), optima
