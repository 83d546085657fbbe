"""The compiled step of an environment: write the actions, run the loop up to its next sample, read that sample.

Numba takes several microseconds to unpack the loop's arguments from Python, which an agent would pay on every step.
So they are stored in raw memory once for each chunk of turns, and a step is given only their address.
"""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from twin.engines.driver import Driver
from twin.engines.driver_source import MADE, Arguments
from twin.models.jit import generated, inlined, kernel, threaded
from twin.models.network import Floats
from twin.models.numba_internals import BaseContext, size_bytes, type_fingerprint

LOST, CHUNK_DONE, NOT_A_NUMBER = 1, 2, 4
"""The events of a step, as bits."""


class GroupLanes(NamedTuple):
    """A row for each lane of a group."""

    twin: NDArray[np.int64]
    """Its number in the batch, or -1 once it has left the group."""
    sample: Floats
    lost_turn: NDArray[np.int64]
    gain: NDArray[np.float64]


class GroupState(NamedTuple):
    """All that a step needs. Its arrays are stored by address, so their owner must keep them alive."""

    arguments: Arguments
    lanes: GroupLanes
    observation: Floats


class StepKernels(NamedTuple):
    """Compiled for one layout of a loop."""

    store: Callable[..., None]
    """`store(address, state)` writes a `GroupState` there."""
    step_one: Callable[..., bool]
    """`step_one(address, action)` drives one scalar twin on, and says whether its `observation` has a new sample."""
    step_all: Callable[..., int]
    """`step_all(addresses, events, actions, earlier, observations, lost)` does so for groups, and joins their
    events. `earlier` holds the observations of the step before."""
    step_all_on_threads: Callable[..., int]
    step_group: Callable[..., int]
    """`step_group(address, actions, observations, lost)` takes one group further in the same step."""
    state_bytes: int
    """The room that a stored `GroupState` needs."""


# Each source names the state's type in a comment, so that each type gets its own entry in the cache.
_STORE = """def store_state(address, state):  # {state_type}
    store(address, state)"""

_STEP_ONE = """def step_one(address, action):  # {state_type}
    arguments, lanes, observation = load(address)
    arguments.rings[{ring}][newest(arguments, {ring})][0, 0] = action
    paused = drive(*arguments)
    if paused:
        shift_history(observation, observation, 1)
        observation[0] = lanes.sample[0, 0]
    return paused"""

_STEP_GROUP = """def step_group(address, actions, observations, lost):  # {state_type}
    arguments, lanes, _ = load(address)
    write_actions(lanes, arguments.rings[{ring}][newest(arguments, {ring})], actions)
    paused = drive(*arguments)
    return read_samples(lanes, observations, lost) | (0 if paused else {chunk_done})"""

_STEP_ALL = """def step_all(addresses, events, actions, earlier, observations, lost):
    if any_nan(actions):
        return {not_a_number}
    shift_history(earlier, observations, {sample_width})
    for group in {loop}(len(addresses)):
        events[group] = step_group(addresses[group], actions, observations, lost)
    return joined(events)"""


_KERNELS: dict[tuple[object, ...], StepKernels] = {}


def step_kernels_for(driver: Driver, state: GroupState) -> StepKernels:
    drive, ring, sample_width = driver.kernel, driver.topology.pause_ring, state.lanes.sample.shape[1]
    # The fingerprint stands for the type, which takes longer to work out than an episode to run.
    key = drive, type_fingerprint(state), sample_width
    if key not in _KERNELS:
        _KERNELS.setdefault(key, _step_kernels(drive, numba.typeof(state), ring, sample_width))
    return _KERNELS[key]


def _step_kernels(
    drive: Callable[..., bool], state_type: types.Type, ring: int | None, sample_width: int
) -> StepKernels:
    def define_store(typing: object, address: types.Type, state: types.Type) -> object:
        def generate(
            context: object, builder: ir.IRBuilder, signature: object, values: list[ir.Value]
        ) -> None:
            builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()), align=8)

        return types.void(types.int64, state_type), generate

    def define_load(typing: object, address: types.Type) -> object:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: object, values: list[ir.Value]
        ) -> ir.Value:
            return builder.load(
                builder.inttoptr(values[0], context.get_value_type(state_type).as_pointer()), align=8
            )

        return state_type(types.int64), generate

    fields = {
        "state_type": state_type,
        "ring": ring,
        "sample_width": sample_width,
        "chunk_done": CHUNK_DONE,
        "not_a_number": NOT_A_NUMBER,
    }
    for_one_group = {
        "store": intrinsic(define_store),
        "load": intrinsic(define_load),
        "drive": drive,
        "newest": _newest,
        "write_actions": _write_actions,
        "read_samples": _read_samples,
        "shift_history": _shift_history,
    }
    step_group = generated(_STEP_GROUP.format(**fields), "step_group", for_one_group)
    for_all_groups = {
        "step_group": step_group,
        "any_nan": _any_nan,
        "shift_history": _shift_history,
        "joined": _joined,
        "prange": numba.prange,
    }
    return StepKernels(
        store=generated(_STORE.format(**fields), "store_state", for_one_group),
        step_one=generated(_STEP_ONE.format(**fields), "step_one", for_one_group),
        step_all=generated(_STEP_ALL.format(**fields, loop="range"), "step_all", for_all_groups, kernel),
        step_all_on_threads=generated(
            _STEP_ALL.format(**fields, loop="prange"), "step_all", for_all_groups, threaded
        ),
        step_group=step_group,
        state_bytes=size_bytes(state_type),
    )


@inlined
def _newest(arguments: Arguments, ring: int) -> int:
    """The place of a ring's newest word. The controller's is where the action goes."""
    counters, words = arguments.counters, arguments.rings[ring]
    place: int = (counters[ring, MADE] - 1) & (len(words) - 1)
    return place


@inlined
def _write_actions(lanes: GroupLanes, word: NDArray[np.float64], actions: NDArray[np.float64]) -> None:
    """Actions are clipped to full scale, as the deployed policy clips its own."""
    for column in range(np.uint64(actions.shape[1])):
        for lane in range(np.uint64(len(word))):
            twin = lanes.twin[lane]
            word[lane, column] = (
                min(max(actions[np.uint64(twin), column], -1.0), 1.0) * lanes.gain[lane] if twin >= 0 else 0.0
            )


@inlined
def _read_samples(lanes: GroupLanes, observations: Floats, lost: NDArray[np.bool_]) -> int:
    """Put each twin's newest sample at the start of its observation, and note whose beam is lost."""
    any_lost = False
    for lane in range(np.uint64(len(lanes.twin))):
        if lanes.twin[lane] >= 0:
            twin = np.uint64(lanes.twin[lane])
            observations[twin, 0] = lanes.sample[lane, 0]
            for value in range(1, lanes.sample.shape[1]):
                observations[twin, value] = lanes.sample[lane, value]
            lost[twin] = lanes.lost_turn[lane, 0] >= 0
            any_lost |= lost[twin]
    return LOST * any_lost


@inlined
def _shift_history(earlier: Floats, observations: Floats, sample_width: int) -> None:
    """Move every sample one place on. All rows move as one, as the first place of each is about to be filled."""
    for index in range(earlier.size - 1, sample_width - 1, -1):
        observations.flat[np.uint64(index)] = earlier.flat[np.uint64(index - sample_width)]


@inlined
def _any_nan(actions: NDArray[np.float64]) -> bool:
    count = 0
    for index in range(np.uint64(actions.size)):
        count += np.isnan(actions.flat[index])
    return count > 0


@inlined
def _joined(events: NDArray[np.int64]) -> int:
    joined = 0
    for event in events:
        joined |= event
    return joined
