"""One episode of twins whose agents stand in for the controller's network, and keep its timing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from twin.engines.lockstep import Lockstep
from twin.envs.parking import Parking, Seats, parking_for
from twin.envs.task import Task
from twin.models.block import Word
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.network import Floats
from twin.models.part import Setup


class AgentLoop(NamedTuple):
    loop: Loop
    sample: Floats
    lost_turn: Any
    gain: float


def agent_loop(task: Task, seed: int, episode: int) -> AgentLoop:
    """The loop of `twin.run`, but its controller block only shows each sample."""
    scenario = task.scenario
    # The last action needs an observation after it.
    longer = scenario.episode.model_copy(update={"steps": task.steps + 1})
    setup = Setup(scenario.model_copy(update={"seed": seed, "episode": longer}), episode)
    loop: Loop = setup.scenario.loop(setup)
    sample, lost_turn = np.zeros(1, np.float32), np.full(1, -1)
    controller = loop.controller
    controller.step, controller.state, controller.width = _observe, (sample,), loop.actions
    controller.prepare = None
    for block in loop.blocks:
        state: Any = block.state
        if hasattr(state, "lost_turn"):
            block.state = state._replace(lost_turn=lost_turn)
    return AgentLoop(loop, sample, lost_turn, float(setup.scenario.controller.gain))


class Group:
    """The twins of these numbers, on one schedule. Call `next_chunk`, then `parking` steps them at `address`."""

    parking: Parking
    address: int

    def __init__(self, built: AgentLoop, twins: Sequence[int], observed_samples: int = 0) -> None:
        self.observation = np.zeros(observed_samples, np.float32)
        """Of a twin that steps alone. A batch keeps its own."""
        self._lockstep = lockstep = Lockstep(built.loop, len(twins))
        self.seats = Seats(
            np.array(twins), lockstep.lanes_of(built.sample), lockstep.lanes_of(built.lost_turn), built.gain
        )
        self._actions = built.loop.actions
        self._parked: tuple[Any, ...] | None = None

    def next_chunk(self) -> bool:
        """False at the episode's end."""
        arguments = next(self._lockstep.chunks, None)
        if arguments is None:
            return False
        first, self._parked = self._parked is None, (arguments, self.seats, self.observation)
        if first:
            lockstep = self._lockstep
            self.parking = parking_for(lockstep.kernel, self._parked, lockstep.controller_ring, self._actions)
            self._cells = np.empty(self.parking.cells, np.int64)
            self.address = self._cells.ctypes.data
        self.parking.park(self.address, self._parked)
        return True


@inlined
def _observe(state: tuple[Floats], turn: int, x: Word, y: Word) -> None:
    state[0][0] = x[0]
