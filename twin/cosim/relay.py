"""Runs inside the simulator: resets kf_bench, writes its registers, starts each episode and reads the statuses.

The models live in the parent process (session.py), so this needs neither them nor their start-up time.
"""

import json
import os
from typing import Any

import cocotb
from cocotb.simtime import get_sim_time
from cocotb.triggers import FallingEdge, First, Timer

from twin.cosim import axil

RESET_NS = 200
LINK_START_NS = 3000
START_MARGIN_FS = 10**7


@cocotb.test()
async def serve(dut: Any) -> None:
    log = int(str(cocotb.plusargs["to_parent"]))
    with os.fdopen(int(str(cocotb.plusargs["from_parent"])), "rb") as orders:
        for line in orders:
            episode = json.loads(line)
            try:
                await _prepare(dut, episode)
                await _play(dut, episode)
            except axil.PortError as error:
                os.write(
                    log, f"broken {max(_now_fs(dut), 0) * int(dut.running.value)} {error}\nwake\n".encode()
                )
                return
            await Timer(episode["stopping_fs"], "fs")
            statuses = {name: await _read(dut, dut, address) for name, address in episode["statuses"].items()}
            for name, address in episode["controller_statuses"].items():
                statuses[name] = await _read(dut, dut.controller, address)
            ending = {"statuses": statuses, "time_fs": get_sim_time("step")}
            os.write(log, f"{json.dumps(ending)}\nwake\n".encode())


async def _prepare(dut: Any, episode: dict[str, Any]) -> None:
    dut.aresetn.value = 0
    dut.trigger_edge.value = episode["trigger_edge"]
    await Timer(RESET_NS, "ns")
    dut.loading.value = 1
    for _ in range(3):
        await FallingEdge(dut.aclk)
    dut.aresetn.value, dut.loading.value = 1, 0
    await Timer(LINK_START_NS, "ns")
    if dut.aurora_reset_pb.value != 0:
        raise axil.PortError("the link never came up: aurora_reset_pb stayed high")
    await axil.write(dut.aclk, dut, episode["writes"])
    await _write_to_controller(dut, episode["controller_writes"])
    # Between two idle edges, and after the noise generator has made its first draws.
    await Timer(episode["warming_ns"], "ns")
    dut.origin_fs.value = round(get_sim_time("step")) + START_MARGIN_FS
    dut.running.value = 1


async def _play(dut: Any, episode: dict[str, Any]) -> None:
    await Timer(START_MARGIN_FS, "fs")
    for step, writes in episode["later_writes"]:
        while dut.running.value and int(dut.controller.step.value) < step:
            await First(dut.controller.step.value_change, FallingEdge(dut.running))
        await _write_to_controller(dut, writes)
    # Watching a signal costs Verilator time in every step, so that starts only when the end can have come.
    await Timer(max(episode["last_beat_fs"] - _now_fs(dut), 1), "fs")
    if dut.running.value:
        await FallingEdge(dut.running)


async def _write_to_controller(dut: Any, writes: list[tuple[int, int]]) -> None:
    if writes:  # a controller that is a model has no such scope
        await axil.write(dut.aclk, dut.controller, writes)


def _now_fs(dut: Any) -> int:
    return int(get_sim_time("step")) - int(dut.origin_fs.value)


async def _read(dut: Any, scope: Any, address: int) -> int:
    await FallingEdge(dut.aclk)
    scope.s_axil_araddr.value, scope.s_axil_arvalid.value = address, 1
    await FallingEdge(dut.aclk)
    scope.s_axil_arvalid.value = 0
    return int(scope.s_axil_rdata.value)
