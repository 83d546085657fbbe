"""One episode of twins whose agents stand in for the controller's network, and keep its timing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engines.lockstep import Lockstep
from twin.envs.stepping import GroupLanes, GroupState, StepKernels, step_kernels_for
from twin.envs.task import Task
from twin.models.block import CHUNK_TURNS, Block, Word
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.network import Floats
from twin.models.scheduling.schedule import Chunk, Schedule


class AgentLoop(NamedTuple):
    loop: Loop
    sample: Floats
    """Where the controller's block leaves the newest one."""
    lost_turn: NDArray[np.int64]
    """Where the beam notes its loss; -1 until then."""
    gain: float


class Differences(NamedTuple):
    """What each twin of a group drew for itself."""

    blocks: Mapping[str, Sequence[Block]]
    gains: Sequence[float]


def agent_loop(task: Task, seed: int, episode: int) -> AgentLoop:
    """The loop of `twin.run`, but its controller block only shows each sample."""
    setup = task.setup(seed, episode)
    loop: Loop = setup.scenario.loop(setup)
    sample, lost_turn = np.zeros(task.sample_width, np.float32), np.full(1, -1)
    controller = loop.controller
    controller.step = _observe if task.sample_width == 1 else _observe_each
    controller.state, controller.width, controller.prepare = (sample,), task.actions, None
    for block in loop.blocks:
        if hasattr(block.state, "lost_turn"):
            block.state = block.state._replace(lost_turn=lost_turn)  # type: ignore[attr-defined]
    return AgentLoop(loop, sample, lost_turn, float(setup.scenario.controller.gain))


def scheduled(loop: Loop) -> Iterator[Chunk]:
    """With only those logs that the data needs."""
    schedule = Schedule(
        loop.graph, loop.processing, loop.processing, [path.latch for path in loop.wired_paths]
    )
    chunks = schedule.chunks(loop.turns)
    # This frees the schedule's tables, which are most of a small group's memory.
    return iter(list(chunks)) if loop.turns <= CHUNK_TURNS else chunks


class Group:
    """The twins of these numbers, on one schedule. Call `next_chunk`, then `kernels` steps them at `address`."""

    kernels: StepKernels
    address: int

    def __init__(
        self, built: AgentLoop, twins: Sequence[int], observed_values: int = 0, own: Differences | None = None
    ) -> None:
        self.observation = np.zeros(observed_values, np.float32)
        """Of a twin that steps alone. A batch keeps its own."""
        lockstep = Lockstep(built.loop, len(twins), own.blocks if own else None)
        gains = np.array(own.gains, float) if own else np.full(len(twins), built.gain)
        self.lanes = GroupLanes(
            np.array(twins), lockstep.lanes_of(built.sample), lockstep.lanes_of(built.lost_turn), gains
        )
        self._driver = lockstep.driver(pause_after=built.loop.controller)
        self._chunks = scheduled(built.loop)
        self._state: GroupState | None = None

    def next_chunk(self) -> bool:
        """False at the episode's end."""
        chunk = next(self._chunks, None)
        if chunk is None:
            return False
        is_first = self._state is None
        self._state = GroupState(self._driver.load(chunk), self.lanes, self.observation)
        if is_first:
            self.kernels = step_kernels_for(self._driver, self._state)
            # Whole 64-bit words keep the address aligned.
            self._storage = np.empty(self.kernels.state_bytes // 8 + 1, np.int64)
            self.address = self._storage.ctypes.data
        self.kernels.store(self.address, self._state)
        return True


@inlined
def _observe(state: tuple[Floats], turn: int, x: Word, y: Word) -> None:
    state[0][0] = x[0]


@inlined
def _observe_each(state: tuple[Floats], turn: int, x: Word, y: Word) -> None:
    for index in range(len(state[0])):
        state[0][index] = x[index]
