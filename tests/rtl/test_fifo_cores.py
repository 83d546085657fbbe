"""Both FIFOs against their timing primitives, edge for edge."""

import random

import cocotb
import pytest
from cocotb.triggers import RisingEdge
from stream_bench import StreamBench

from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.cosim.verilog import elaborated
from twin.models import timing
from twin.models.errors import InputError


def stage_of(dut):
    when_full = "drop" if int(dut.DROP_WHEN_FULL.value) else "stall"
    if hasattr(dut, "s_aclk"):
        return timing.crossing(
            "fifo", None, int(dut.DEPTH.value), int(dut.SYNC_STAGES.value), when_full=when_full
        )
    return timing.fifo("fifo", None, int(dut.DEPTH.value), when_full=when_full)


def words(count):
    return [random.getrandbits(32) for _ in range(count)]


async def watch_fill(dut, clock, fills, overflows):
    while True:
        await RisingEdge(clock)
        fills.append(int(dut.fill.value))
        overflows.append(int(dut.overflow.value))


@cocotb.test()
@cocotb.parametrize(output_period_ps=[4000, 6000, 2618])  # the first two have coincident edges
async def gaps_stalls_and_overflow(dut, output_period_ps):
    bench, stage = StreamBench(dut, 4000, output_period_ps), stage_of(dut)
    await bench.reset()
    fills, overflows = [], []
    cocotb.start_soon(watch_fill(dut, bench.input.clock, fills, overflows))
    for gaps, stalls in [(0, 0), (0.6, 0.1), (0.1, 0.8)]:
        await bench.transfer(words(40), gaps, stalls)
    kept = bench.check_timing(stage)
    assert bench.output.words == [bench.input.words[number] for number in kept]
    assert max(fills) == stage.capacity and fills[-1] == 0
    assert sum(overflows) == 120 - len(kept)
    assert (len(kept) < 120) == (stage.when_full == "drop")


@cocotb.test()
async def a_lone_word_leaves_after_reset_while_stalled(dut):
    bench = StreamBench(dut)
    await bench.reset()
    await bench.reset_while_stalled(words(20))
    assert await bench.transfer([7]) == [7]
    assert bench.output.moved[0] - bench.input.moved[0] == 4000 * stage_of(dut).latency_cycles


@pytest.mark.parametrize(
    ("top", "parameters", "simulator"),
    [
        ("kf_axis_fifo", {"DEPTH": 1}, "icarus"),
        ("kf_axis_fifo", {"DEPTH": 5, "DROP_WHEN_FULL": 1}, "icarus"),
        ("kf_axis_async_fifo", {"DEPTH": 2, "SYNC_STAGES": 3}, "icarus"),
        ("kf_axis_async_fifo", {"DEPTH": 8, "DROP_WHEN_FULL": 1}, "verilator"),
    ],
)
def test_fifo_keeps_its_stage(top, parameters, simulator):
    assert len(run_tests(core(top, **parameters), __file__, simulator)) == 4


def test_the_parser_reads_ports_at_their_parameters():
    ports = elaborated(core("kf_axis_async_fifo", DEPTH=8, DROP_WHEN_FULL=1)).top().ports
    assert (ports["s_axis_tdata"][:2], ports["fill"][:2]) == (("input", 32), ("output", 4))


def test_gray_fifo_refuses_other_depths_than_powers_of_two():
    with pytest.raises(InputError, match="DEPTH_must_be_a_power_of_two"):
        run_tests(core("kf_axis_async_fifo", DEPTH=12), __file__)
