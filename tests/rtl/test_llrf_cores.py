"""The LLRF's transmitter path, receiver, synthesiser and tester against their Python blocks."""

import random

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster
from stream_bench import StreamBench

import twin
from twin.cosim import registers
from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.models.actuators import llrf
from twin.models.hardware import slow_feedback
from twin.models.part import Setup

CYCLES_PER_WORD = 27
BIT_PS = 6000


def blocks(**actuator):
    overrides = {f"actuator.{key}": value for key, value in actuator.items()}
    scenario = twin.load("microbunching-proportional", overrides)
    return scenario.actuator.build(Setup(scenario))


def stepped(block, *values, state=None):
    y = np.zeros(2)
    block.step(state or block.state, 0, np.array(values, np.float64), y)
    return y


def float_bits(*values):
    return int.from_bytes(np.array(values, "<f4").tobytes(), "little")


def joined(codes):
    return int(codes[0]) % 2**11 << 13 | int(codes[1]) % 2**13


def sinusoids(increments, amplitudes, count):
    state = slow_feedback.Synthesiser(
        np.zeros(len(increments), np.int64),
        np.array(increments),
        np.array(amplitudes),
        slow_feedback.SINE_TABLE,
        slow_feedback.registers(),
        1,
    )
    values = np.zeros((count, len(increments)))
    for row in values:
        slow_feedback.synthesise(state, 0, row, row)
    return values


class Listener:
    """An LLRF in Python: toggles READY, and collects each word with the edges from the toggle to its end."""

    def __init__(self, clock, ready, line):
        self.words, self.edges, self.asking = [], [], True
        ready.value = 0
        cocotb.start_soon(self.listen(clock, ready, line))

    async def listen(self, clock, ready, line):
        level = word = toggled = asked = edge = 0
        while True:
            await RisingEdge(clock)
            edge += 1
            asked = asked if word else toggled
            word = word << 1 | (line.value == 1)
            if word >> (llrf.WORD_BITS - 1):
                self.words.append(word)
                self.edges.append(edge - asked)
                word = 0
            if self.asking and edge % CYCLES_PER_WORD == 0:
                level, toggled = 1 - level, edge
                ready.value = level


class Pin:
    def __init__(self, pins):
        self.pins = pins

    @property
    def value(self):
        return self.pins.value[0]


async def restart(bench, dut):
    dut.actuator_resetn.value = 0
    await bench.reset()
    dut.actuator_resetn.value = 1


@cocotb.test()
async def path_sends_each_word_in_its_slot(dut):
    actions, keep_every = int(dut.ACTIONS.value), int(dut.KEEP_EVERY.value)
    modulates = "phase" if int(dut.MOVES_PHASE.value) else "amplitude"
    encoder, actuator = blocks(keep_every=keep_every, modulates=modulates)
    state = encoder.state._replace(amplitude_index=0, phase_index=1) if actions == 2 else encoder.state
    bench = StreamBench(dut)
    Clock(dut.actuator_clk, BIT_PS, "ps").start()
    listener = Listener(dut.actuator_clk, dut.frame, Pin(dut.pins))

    # Without READY both FIFOs fill, the input stalls, and a reset leaves nothing of it.
    listener.asking = False
    await restart(bench, dut)
    bench.send([float_bits(*[0.5] * actions)] * 40)
    await bench.cycles(60)
    assert len(bench.input.moved) == keep_every * (encoder.stages[0].capacity + actuator.stages[0].capacity)
    await restart(bench, dut)
    listener.asking = True
    await bench.cycles(100)
    assert not listener.words

    saturations = []

    async def count_saturations():
        while True:
            await RisingEdge(dut.aclk)
            saturations.append(int(dut.saturated.value))

    cocotb.start_soon(count_saturations())
    corners = [1.0, -1.0, 1023.5 / 1024, -1.001, 0.5 / 1024, -0.5 / 1024, 0.5 / 4096, np.nan, np.inf, -1e30]
    values = np.float32(
        [random.choice([random.uniform(-1.2, 1.2), random.choice(corners)]) for _ in range(60 * actions)]
    ).reshape(-1, actions)
    for part, gaps in zip(np.split(values, 2), (0, 0.98), strict=True):
        bench.disturb(gaps)
        bench.send(float_bits(*row) for row in part)
        await bench.source.wait()
    await bench.cycles(400)
    expected = [int(stepped(encoder, *row, state=state)[0]) for row in values]
    assert listener.words == expected[keep_every - 1 :: keep_every]
    assert sum(saturations) == state.clipped[0] > 0
    (pause,) = actuator.stages[1].pauses
    assert set(listener.edges) == {pause.first - 1 + actuator.stages[1].latency_cycles - 1}


@cocotb.test()
async def receiver_holds_on_bad_words(dut):
    _, actuator = blocks()
    bench = StreamBench(dut, BIT_PS)
    dut.line.value, dut.cycles_per_word.value = 0, 2 * CYCLES_PER_WORD
    await bench.reset()
    dut.line.value = 1
    await bench.cycles(10)
    dut.line.value = 0
    await bench.reset()
    toggles, errors = [], 0

    async def watch():
        nonlocal errors
        while True:
            await RisingEdge(dut.aclk)
            errors += int(dut.parity_error.value)

    cocotb.start_soon(watch())
    # Every single bit, the start bit too; good words; and double errors, which parity cannot see.
    masks = [1 << bit for bit in range(llrf.WORD_BITS)] + [0] * 20 + [0b110, 0b1000010]
    random.shuffle(masks)
    for mask in masks:
        await dut.ready_toggle.value_change
        toggles.append(get_sim_time("ps"))
        word = llrf.pack(random.randint(-1024, 1023), random.randint(-4096, 4095)) ^ mask
        before = int(dut.offsets.value)
        for bit in f"{word:026b}0":
            await FallingEdge(dut.aclk)
            dut.line.value = int(bit)
        assert dut.offsets.value == before
        await FallingEdge(dut.aclk)
        assert dut.offsets.value == joined(stepped(actuator, word))
    await bench.cycles(CYCLES_PER_WORD)
    assert errors == actuator.state.errors[0] == llrf.WORD_BITS
    assert set(np.diff(toggles)) == {2 * CYCLES_PER_WORD * BIT_PS}


@cocotb.test()
async def dds_gives_the_models_values(dut):
    bench = StreamBench(dut)
    for increment, amplitude, count in [
        (2**22, 2**15, 1024),
        (random.getrandbits(32), 12345, 100),
        (2**30, 65535, 8),
    ]:
        dut.increment.value, dut.amplitude.value, dut.enable.value = increment, amplitude, 1
        bench.disturb(stalls=1.0)
        await bench.reset()
        await bench.cycles(10)
        await bench.reset()
        bench.disturb(stalls=0.3)
        while len(bench.output.words) < count:
            dut.enable.value = random.random() < 0.8
            await bench.cycles(1)
        expected = sinusoids([increment], [min(amplitude, 2**15)], count)
        assert bench.output.words[:count] == [float_bits(*row) for row in expected]


@cocotb.test()
@cocotb.parametrize(loopback=[False, True])
async def tester_modulates_and_hears_itself(dut, loopback):
    encoder, actuator = blocks()
    state = encoder.state._replace(amplitude_index=0, phase_index=1)
    bench, address = StreamBench(dut), registers.addresses("kf_llrf_tester.v")
    Clock(dut.bit_clk, BIT_PS, "ps").start()
    master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, False)
    await bench.reset()
    listener = Listener(dut.bit_clk, dut.ready_toggle, dut.line)
    listener.asking = not loopback
    settings = {
        "amplitude_increment": 2**29,
        "amplitude_peak": 2**15,
        "phase_increment": 123456789,
        "phase_peak": 20000,
        "loopback_cycles": CYCLES_PER_WORD * loopback,
        "run": 1,
    }
    for name, value in settings.items():
        await master.write_dword(address[name], value)
    await ClockCycles(dut.bit_clk, 20 * CYCLES_PER_WORD)
    await master.write_dword(address["run"], 0)
    await ClockCycles(dut.bit_clk, 12 * CYCLES_PER_WORD)
    values = sinusoids([2**29, 123456789], [2**15, 20000], len(listener.words))
    expected = [int(stepped(encoder, *row, state=state)[0]) for row in values]
    assert listener.words == expected and len(expected) > 20
    statuses = {name: await master.read_dword(address[name]) for name in address if name not in settings}
    assert statuses == {
        "offsets": joined(stepped(actuator, expected[-1])),
        "words": len(expected),
        "parity_errors": 0,
        "saturations": state.clipped[0],
    }
    assert state.clipped[0]


@pytest.mark.parametrize(
    ("top", "parameters", "only"),
    [
        ("kf_llrf_path", {}, "path_"),
        ("kf_llrf_path", {"MOVES_PHASE": 1, "KEEP_EVERY": 3}, "path_"),
        ("kf_llrf_path", {"ACTIONS": 2}, "path_"),
        ("kf_llrf_receiver", {}, "receiver_"),
        ("kf_dds", {}, "dds_"),
        ("kf_llrf_tester", {}, "tester_"),
    ],
)
def test_core_equals_its_block(top, parameters, only):
    assert run_tests(core(top, **parameters), __file__, only=only)
