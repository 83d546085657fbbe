"""Runs inside the simulator: AXI4-Lite writes that give up instead of hanging.

Signals change on the falling edge and are read just after it. That gives the same result on every simulator,
also when the clock is made in HDL.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from cocotb.triggers import FallingEdge, Timer

PATIENCE_CYCLES = 1000
WRITE_SIGNALS = ("awaddr", "awvalid", "awready", "wdata", "wvalid", "wready", "bvalid", "bresp")


class PortError(Exception):
    """A core misbehaved. The message names the port."""


async def settle() -> None:
    await Timer(500, "ps")


async def write(clock: Any, scope: Any, writes: Iterable[tuple[int, int]]) -> None:
    """Write (address, value) pairs to `scope["s_axil_awaddr"]` and the rest. `bready` must be tied high."""
    for address, value in writes:
        await _write_one(
            clock, {name: scope[f"s_axil_{name}"] for name in WRITE_SIGNALS}, address, value % 2**32
        )


async def _write_one(clock: Any, bus: Mapping[str, Any], address: int, value: int) -> None:
    await FallingEdge(clock)
    bus["awaddr"].value, bus["wdata"].value = address, value
    waiting = {"aw", "w"}
    for _ in range(PATIENCE_CYCLES):
        for channel in ("aw", "w"):
            bus[f"{channel}valid"].value = int(channel in waiting)
        await settle()
        if not waiting and bus["bvalid"].value == 1:
            if bus["bresp"].value != 0:
                raise PortError(
                    f"the write to register {address:#x} was refused: bresp is {bus['bresp'].value}"
                )
            return
        waiting = {channel for channel in waiting if bus[f"{channel}ready"].value != 1}
        await FallingEdge(clock)
    silent = f"{min(waiting)}ready" if waiting else "bvalid"
    raise PortError(f"the write to register {address:#x} never ended: {silent} stayed low")
