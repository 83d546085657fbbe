"""A loop in which an agent from outside stands in for the controller's network, and keeps its timing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.aie.arithmetic import ShiftRegister, shift, shift_register
from twin.models.block import Word
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.network import Floats


class Observer(NamedTuple):
    register: ShiftRegister
    observation: Floats


def hand_over(loop: Loop, observation: Floats) -> None:
    """Make the controller block fill `observation` with the latest samples, newest first, and do no more."""
    block = loop.controller
    block.step, block.state = _observe, Observer(shift_register(len(observation)), observation)
    block.width, block.probes, block.outcome = loop.actions, (), None


def watch_for_loss(loop: Loop, lost_turn: NDArray[np.int64]) -> None:
    """Make the blocks that can lose the beam note the turn in `lost_turn`, which is -1 until then."""
    lost_turn[0] = -1
    for block in loop.blocks:
        state: Any = block.state
        if hasattr(state, "lost_turn"):
            block.state = state._replace(lost_turn=lost_turn)


@inlined
def _observe(observer: Observer, turn: int, x: Word, y: Word) -> None:
    window = observer.register.samples[shift(observer.register, x[0]) :]
    for index in range(len(observer.observation)):
        observer.observation[index] = window[index]
