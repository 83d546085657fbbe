"""Runs inside the simulator: resets kf_bench, writes its registers, and passes Python's answers in.

The models live in the parent process (session.py), so this needs neither them nor their start-up time.
"""

import json
import os
from typing import Any, BinaryIO

import cocotb
from cocotb.simtime import get_sim_time
from cocotb.triggers import FallingEdge, Timer

from twin.cosim import axil

WRITE_SIGNALS = ("awaddr", "awvalid", "awready", "wdata", "wvalid", "wready", "bvalid", "bresp")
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
            except axil.PortError as error:
                os.write(log, f"broken 0 {error}\nwake\n".encode())
                return
            await _relay(dut, orders)
            await Timer(episode["stopping_fs"], "fs")
            statuses = {name: await _read(dut, dut, address) for name, address in episode["statuses"].items()}
            for name, address in episode["controller_statuses"].items():
                statuses[name] = await _read(dut, dut.controller, address)
            os.write(log, f"done {json.dumps(statuses)}\nwake\n".encode())


async def _prepare(dut: Any, episode: dict[str, Any]) -> None:
    dut.aresetn.value, dut.inbox.value = 0, 0
    dut.trigger_edge.value = episode["trigger_edge"]
    await Timer(RESET_NS, "ns")
    dut.loading.value = 1
    for _ in range(3):
        await FallingEdge(dut.aclk)
    dut.aresetn.value, dut.loading.value = 1, 0
    await Timer(LINK_START_NS, "ns")
    if dut.aurora_reset_pb.value != 0:
        raise axil.PortError("the link never came up: aurora_reset_pb stayed high")
    for scope, writes in ((dut, episode["writes"]), (None, episode["controller_writes"])):
        for address, value in writes:
            bus = {
                name: (dut.controller if scope is None else scope)[f"s_axil_{name}"] for name in WRITE_SIGNALS
            }
            await axil.write(dut.aclk, bus, address, value)
    # Between two idle edges, and after the noise generator has made its first draws.
    await Timer(episode["warming_ns"], "ns")
    dut.origin_fs.value = round(get_sim_time("step")) + START_MARGIN_FS
    dut.running.value = 1


async def _relay(dut: Any, orders: BinaryIO) -> None:
    wake, inbox = dut.bell.value_change, dut.inbox
    while True:
        await wake
        answer = orders.readline().strip()
        if not answer:
            break
        inbox.value = int(answer, 16)
    dut.running.value = 0


async def _read(dut: Any, scope: Any, address: int) -> int:
    await FallingEdge(dut.aclk)
    scope.s_axil_araddr.value, scope.s_axil_arvalid.value = address, 1
    await FallingEdge(dut.aclk)
    scope.s_axil_arvalid.value = 0
    return int(scope.s_axil_rdata.value)
