"""The Kalman filter of the oscillator in oscillator.py: it turns positions into independent errors.

Variances are in units of that of the monitor's noise.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.fitting.measurement import Series
from twin.models.jit import inlined, kernel

TUNE, RATE, OFFSET, START, KICK, RESPONSE = 0, 1, 2, 3, 5, 7
"""Places in the parameter vector. The last three are complex and take two each."""
PARAMETERS = 9
_Z, _XX, _XQ, _QQ, _LOG_VARIANCES, _STATE = 0, 2, 3, 4, 5, 6
"""Places in the state that leads from one piece of a series to the next, and its length."""
_TINY = 1e-100

Rows = NDArray[np.float64]


class Piece(NamedTuple):
    """Some turns of a series."""

    position: Series
    kick_turn: int
    """Counted from the first of these turns. It may lie outside them."""
    drive: Series
    """Empty if there is none."""
    shaking: float
    """The variance of a turn's random kick."""


class _Model(NamedTuple):
    pole: complex
    offset: float
    kick: complex
    response: complex


class _Belief(NamedTuple):
    """What the filter expects of the next turn: z = x + iq, and its covariance."""

    z: complex
    xx: float
    xq: float
    qq: float
    weights: float
    """The product of the inverse variances that are not yet in `log_variances`. It spares a logarithm a turn."""
    log_variances: float


def first_states(trials: Rows) -> Rows:
    """One for each row of parameters."""
    states = np.zeros((len(trials), _STATE))
    states[:, _Z : _Z + 2] = trials[:, START : START + 2]
    return states


def spreads(states: Rows, seen_turns: int) -> Series:
    """For each trial, the geometric mean of its errors' expected size."""
    return np.asarray(np.exp(states[:, _LOG_VARIANCES] / (2 * max(seen_turns, 1))))


@kernel
def filter_trials(piece: Piece, trials: Rows, states: Rows, errors: Rows) -> None:
    """Fill the first row of `errors` for the first row of parameters, and the others with their departures from it.

    Errors are normalised, and zero for lost turns.
    """
    last = len(trials) - 1
    for row in range(0, len(trials), 3):
        if row == last:
            _filter_one(piece, trials, states, errors, row)
        else:
            _filter_three(piece, trials, states, errors, (row, row + 1, min(row + 2, last)))
    for row in range(1, len(trials)):
        for turn in range(len(piece.position)):
            errors[row, turn] -= errors[0, turn]


@inlined
def _filter_one(piece: Piece, trials: Rows, states: Rows, errors: Rows, row: int) -> None:
    model, belief = _model(trials[row]), _resumed(states[row])
    for turn in range(len(piece.position)):
        belief, errors[row, turn] = _step(piece, turn, model, belief)
    _keep(belief, states[row])


@inlined
def _filter_three(piece: Piece, trials: Rows, states: Rows, errors: Rows, rows: tuple[int, int, int]) -> None:
    """Each turn has to wait for the one before, so the processor has time for three filters side by side."""
    a, b, c = rows
    models = _model(trials[a]), _model(trials[b]), _model(trials[c])
    first, second, third = _resumed(states[a]), _resumed(states[b]), _resumed(states[c])
    for turn in range(len(piece.position)):
        first, errors[a, turn] = _step(piece, turn, models[0], first)
        second, errors[b, turn] = _step(piece, turn, models[1], second)
        third, errors[c, turn] = _step(piece, turn, models[2], third)
    _keep(first, states[a])
    _keep(second, states[b])
    _keep(third, states[c])


@inlined
def _step(piece: Piece, turn: int, model: _Model, belief: _Belief) -> tuple[_Belief, float]:
    """Correct the belief by this turn's position, and carry it on to the next turn."""
    z, xx, xq, qq, weights, log_variances = belief
    if turn == piece.kick_turn:
        z += model.kick
    if len(piece.drive):
        z += model.response * piece.drive[turn]
    error = piece.position[turn] - model.offset - z.real
    if math.isnan(piece.position[turn]):
        error = 0.0
    elif piece.shaking:
        weight = 1 / (xx + 1)
        z = complex(z.real + xx * (error * weight), z.imag + xq * (error * weight))
        xx, xq, qq = xx * weight, xq * weight, qq - xq * xq * weight
        error *= math.sqrt(weight)
        weights *= weight
        if weights < _TINY:
            weights, log_variances = 1.0, log_variances - math.log(weights)
    z = z * model.pole + _TINY  # which keeps a long decay out of the slow subnormal numbers
    if piece.shaking:
        c, s = model.pole.real, model.pole.imag
        xx, xq, qq = (
            c * c * xx - 2 * c * s * xq + s * s * qq,
            c * s * (xx - qq) + (c * c - s * s) * xq,
            s * s * xx + 2 * c * s * xq + c * c * qq + piece.shaking,
        )
    return _Belief(z, xx, xq, qq, weights, log_variances), error


@inlined
def _model(parameters: Series) -> _Model:
    rate = min(max(parameters[RATE], -1.0), 10.0)
    return _Model(
        cmath.exp(complex(-rate, -2 * math.pi * parameters[TUNE])),
        parameters[OFFSET],
        complex(parameters[KICK], parameters[KICK + 1]),
        complex(parameters[RESPONSE], parameters[RESPONSE + 1]),
    )


@inlined
def _resumed(state: Series) -> _Belief:
    z = complex(state[_Z], state[_Z + 1])
    return _Belief(z, state[_XX], state[_XQ], state[_QQ], 1.0, state[_LOG_VARIANCES])


@inlined
def _keep(belief: _Belief, state: Series) -> None:
    state[_Z], state[_Z + 1] = belief.z.real, belief.z.imag
    state[_XX], state[_XQ], state[_QQ] = belief.xx, belief.xq, belief.qq
    state[_LOG_VARIANCES] = belief.log_variances - math.log(belief.weights)
