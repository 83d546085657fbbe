"""A driver's arguments, parked in memory so that a later call needs only their address.

Numba takes several microseconds to unpack them from Python, which an agent would pay on every step.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from twin.engines.driver import Driver
from twin.engines.driver_source import MADE
from twin.models.jit import generated, threaded


class Parking(NamedTuple):
    park: Callable[..., None]
    """`park(address, arguments)`. Whoever parks them must keep the arguments alive."""
    resume: Callable[..., bool]
    """`resume(address, *action)` puts an action into the controller's newest word, and drives on."""
    resume_all: Callable[..., int]
    """`resume_all(addresses, actions, paused)` does so for many on all cores, and counts those not paused."""
    cells: int
    """The room that they need, in 64-bit cells."""


def parking_for(driver: Driver, actions: int) -> Parking:
    """Valid for all drivers of the same scenario."""
    return _parking(driver.kernel, numba.typeof(driver.arguments), driver.controller_ring, actions)


@lru_cache(maxsize=64)
def _parking(drive: Any, kind: Any, ring: int, actions: int) -> Parking:
    def pointer(context: Any, builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, context.get_value_type(kind).as_pointer())

    def define_store(typing: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            builder.store(values[1], pointer(context, builder, values[0]), align=8)

        return types.void(types.int64, kind), generate

    def define_load(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(pointer(context, builder, values[0]), align=8)

        return kind(types.int64), generate

    names = {"drive": drive, "store": intrinsic(define_store), "load": intrinsic(define_load)}
    parameters = [f"action{number}" for number in range(actions)]
    resume = [
        f"def resume(address, {', '.join(parameters)}):  # {kind}",
        "arguments = load(address)",
        f"words, newest = arguments[7][{ring}], arguments[1][{ring}, {MADE}] - 1",
        *(f"words[newest & len(words) - 1, {column}] = {name}" for column, name in enumerate(parameters)),
        "return drive(*arguments)",
    ]
    size_bytes = cpu_target.target_context.get_abi_sizeof(cpu_target.target_context.get_value_type(kind))
    resume_one = generated("\n    ".join(resume), "resume", names)
    actions_of_one = ", ".join(f"actions[twin, {column}]" for column in range(actions))
    resume_all = [
        "def resume_all(addresses, actions, paused):",
        "for twin in prange(len(addresses)):",
        f"    paused[twin] = resume(addresses[twin], {actions_of_one})",
        "count = 0",
        "for twin in range(len(paused)):",
        "    count += not paused[twin]",
        "return count",
    ]
    return Parking(
        generated(f"def park(address, arguments):  # {kind}\n    store(address, arguments)", "park", names),
        resume_one,
        generated(
            "\n    ".join(resume_all), "resume_all", {"resume": resume_one, "prange": numba.prange}, threaded
        ),
        -(-size_bytes // np.dtype(np.int64).itemsize),
    )
