"""kf_modulator, and kf_proportional within it, against the controllers' blocks: every bit and every edge."""

import random
from bisect import bisect_left

import cocotb
import numpy as np
from cocotbext.axi import AxiLiteBus, AxiLiteMaster
from stream_bench import StreamBench

import twin
from twin.cosim import registers
from twin.cosim.attachments.proportional import register_writes
from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.models.part import Setup

PERIOD_PS = 4000
FAST = {"low_pass_us": 1.0, "turns_per_action": 2}
CONTROLLERS = {
    "preset": {},
    "one_pole": {"kind": "proportional", **FAST, "gain": 0.7, "high_pass_ms": 0.01, "slew_limit_kv": 200},
    "extreme": {"kind": "proportional", "gain": -2047.9, "low_pass_us": 1e-3, "turns_per_action": 1},
    "slewing": {"kind": "proportional", **FAST, "gain": 9, "low_pass_poles": 4, "slew_limit_kv": 3},
    "delay_1": {"kind": "delayed", **FAST, "gain": 2, "delay_us": 0.1},
    "delay_8": {"kind": "delayed", **FAST, "gain": -3, "delay_us": 5.9, "low_pass_poles": 2},
    "sinusoid": {"kind": "sinusoid", "amplitude_kv": 100, "phase_deg": 2, "frequency_khz": 31.7},
}


def block_of(name):
    overrides = {f"controller.{key}": value for key, value in CONTROLLERS[name].items()}
    scenario = twin.load("microbunching-proportional", overrides)
    return scenario.controller.build(Setup(scenario))[0]


def check_timing(bench, stage):
    """One place, an interval between entries, and only some entries yield an item."""
    assert stage.capacity == 1
    free, left, ready = 0, [], bench.output.ready_edges
    for number, offered in enumerate(bench.input.offered):
        entry = max(offered, free)
        assert bench.input.moved[number] == entry
        free = entry + stage.intervals[0] * PERIOD_PS
        if stage.emits[number % len(stage.emits)]:
            left.append(ready[bisect_left(ready, entry + stage.latency_cycles * PERIOD_PS)])
            free = max(free, left[-1] + stage.credit_cycles * PERIOD_PS)
    assert bench.output.moved == left


@cocotb.test()
@cocotb.parametrize(name=list(CONTROLLERS))
async def records_equal_the_blocks(dut, name):
    bench, block = StreamBench(dut, PERIOD_PS), block_of(name)
    master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, False)
    (stage,) = block.stages

    async def configure():
        for address, value in register_writes(block.state):
            await master.write_dword(address, value % 2**32)

    corners = [1.0, -1.0, 7.0, -np.inf, np.nan, 0.0]
    samples = np.float32([random.choice([random.uniform(-1, 1), random.choice(corners)]) for _ in range(96)])
    words = samples.view(np.uint32).tolist()
    await bench.reset()
    await configure()
    await bench.reset_while_stalled(words[40:60])
    await configure()
    for first, gaps, stalls in [(0, 0, 0), (32, 0.9, 0.3), (64, 0.1, 0.9)]:
        await bench.transfer(words[first : first + 32], gaps, stalls)

    expected, y = [], np.zeros(2)
    for number, sample in enumerate(samples):
        block.step(block.state, number, np.float64([sample]), y)
        if stage.emits[number % len(stage.emits)]:
            expected.append(
                int.from_bytes(np.array([sample, *y], "<f4").tobytes(), "little") << 32 | len(expected)
            )
    assert bench.output.words == expected
    assert len({word >> 64 & 0xFFFFFFFF for word in expected}) > 5
    check_timing(bench, stage)
    saturations = await master.read_dword(registers.addresses("kf_modulator.v")["saturations"])
    assert saturations == (block.outcome()["controller_saturations"] if block.outcome else 0)
    assert saturations or name not in ("extreme", "slewing")


def test_modulator_equals_its_blocks():
    assert len(run_tests(core("kf_modulator", DELAY_BITS=3), __file__)) == len(CONTROLLERS)
