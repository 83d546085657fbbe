"""The cores that carry no samples, and the example filter. A cocotb test's name starts with its core's."""

import random
from types import SimpleNamespace

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp
from stream_bench import StreamBench, randomly

from twin.cosim.build import core
from twin.cosim.design import RTL_FOLDER, Design
from twin.cosim.launch import run_tests
from twin.models import timing
from twin.rtl.examples.fir_model import answers


@cocotb.test()
async def kf_aurora_reset(dut):
    bench = StreamBench(dut)
    dut.restart.value = 0
    dut.aresetn.value = 0
    await bench.cycles(3)
    for start in (dut.aresetn, dut.restart):
        await FallingEdge(dut.aclk)
        start.value = 1
        if start is dut.restart:
            await FallingEdge(dut.aclk)
            start.value = 0
        levels = []
        for _ in range(900):
            levels.append((int(dut.reset_pb.value), int(dut.pma_init.value)))
            await FallingEdge(dut.aclk)
        assert levels == [(1, 0)] * 256 + [(1, 1)] * 300 + [(1, 0)] * 256 + [(0, 0)] * 88


@cocotb.test()
async def kf_axil_registers(dut):
    bench = StreamBench(dut)
    master = AxiLiteMaster(
        AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, reset_active_level=False
    )
    writer, reader = master.write_if, master.read_if
    for channel in (
        writer.aw_channel,
        writer.w_channel,
        writer.b_channel,
        reader.ar_channel,
        reader.r_channel,
    ):
        channel.set_pause_generator(randomly(0.5))
    dut.statuses.value = 0xCAFE
    await bench.reset()
    memory = bytearray(16)
    for _ in range(30):
        start = random.randrange(16)
        data = random.randbytes(random.randint(1, 16 - start))
        memory[start : start + len(data)] = data
        assert (await master.write(start, data)).resp == AxiResp.OKAY
        assert (await master.read(0, 20)).data == memory + (0xCAFE).to_bytes(4, "little")
        assert dut.settings.value == int.from_bytes(memory, "little")
    assert (await master.write(16, b"four")).resp == (await master.read(20, 4)).resp == AxiResp.SLVERR
    await bench.reset()
    assert (await master.read(0, 16)).data == bytes(16)


@cocotb.test()
async def kf_event_counter(dut):
    Clock(dut.clk, 4, "ns").start()
    dut.resetn.value, dut.happened.value = 0, 1
    await ClockCycles(dut.clk, 2, rising=False)
    dut.resetn.value = 1
    counts = []
    for _ in range(12):
        await FallingEdge(dut.clk)
        counts.append(int(dut.count.value))
    assert counts == [1, 2, 3, 4, 5, 6] + [7] * 6, "a count of drops never wraps"


@cocotb.test()
async def kf_fabric_controller(dut):
    """With a core that is only wires, a record holds the sample and that sample rounded to 16 bits."""

    async def connect(source, target):
        while True:
            target.value = source.value
            await source.value_change

    for name in ("tdata", "tvalid"):
        cocotb.start_soon(connect(dut[f"m_axis_core_{name}"], dut[f"s_axis_core_{name}"]))
    cocotb.start_soon(connect(dut.s_axis_core_tready, dut.m_axis_core_tready))
    bench = StreamBench(dut)
    await bench.reset()
    samples = np.array([random.uniform(-1.2, 1.2) for _ in range(50)], np.float32)
    actions = (np.clip(np.floor(samples.astype(float) * 2**15 + 0.5), -(2**15), 2**15 - 1) / 2**15).astype(
        np.float32
    )
    pairs = zip(samples.view(np.uint32).tolist(), actions.view(np.uint32).tolist(), strict=True)
    records = [action << 64 | sample << 32 | step for step, (sample, action) in enumerate(pairs)]
    await bench.reset_while_stalled([1, 2, 3, 4])
    assert await bench.transfer(samples.view(np.uint32).tolist(), gaps=0.3, stalls=0.6) == records


@cocotb.test()
async def fir_controller(dut):
    bench = StreamBench(dut)
    dut.s_axil_bready.value, dut.s_axil_awvalid.value, dut.s_axil_wvalid.value = 1, 0, 0
    table = SimpleNamespace(
        parameters={}, registers=[(4 * tap, random.randint(-1500, 1500)) for tap in range(32)]
    )
    samples = np.array([random.randrange(-(2**15), 2**15) for _ in range(80)])
    expected = answers(samples, table)
    assert {-32768, 32767} < set(expected)
    await bench.reset()
    for stalls in (0, 0.6):
        await bench.reset_while_stalled([1, 2, 3, 4])
        for dut.s_axil_awaddr.value, value in table.registers:
            dut.s_axil_wdata.value, dut.s_axil_awvalid.value, dut.s_axil_wvalid.value = value % 2**32, 1, 1
            await FallingEdge(dut.s_axil_awready)
            dut.s_axil_awvalid.value = dut.s_axil_wvalid.value = 0
            await FallingEdge(dut.s_axil_bvalid)
        assert await bench.transfer((samples % 2**16).tolist(), 0.3, stalls) == (expected % 2**16).tolist()
        if not stalls:
            bench.check_timing(timing.delay("filter", None, 2))


@pytest.mark.parametrize(
    "design",
    [
        core("kf_aurora_reset", PMA_INIT_CYCLES=300),
        core("kf_axil_registers"),
        core("kf_event_counter", WIDTH=3),
        core("kf_fabric_controller"),
        Design("fir_controller", (RTL_FOLDER / "examples" / "fir_controller.v",)),
    ],
    ids=lambda design: design.top,
)
def test_core(design):
    assert run_tests(design, __file__, only=rf"\.{design.top}$")
