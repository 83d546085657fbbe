"""Each core of the betatron loop against its Python block. A cocotb test's name starts with its core's."""

import random
import struct
from fractions import Fraction
from functools import cache

import cocotb
import numpy as np
import pytest
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiStreamSink
from stream_bench import StreamBench, StreamPort, randomly

import twin
from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.cosim.stepping import stepper
from twin.models import timing
from twin.models.hardware import kapture, pcg
from twin.models.hardware.logic import GainOffset
from twin.models.part import Setup


@cache
def setup():
    return Setup(twin.load("betatron-fir"))


def block_of(table):
    return getattr(setup().scenario, table).build(setup())[0]


def bits(value):
    return struct.unpack("<I", struct.pack("<f", value))[0]


def through(block, values):
    step = stepper(block, None)
    return [step(0, -1, np.array(value, float, ndmin=1))[0] for value in values]


def random_words(count, width):
    return [random.getrandbits(width) for _ in range(count)]


def random_codes(bunches):
    return np.array(random_words(4 * bunches, 12)).reshape(bunches, 4)


def beats(fields, width):
    return [
        sum(field << width * lane for lane, field in enumerate(fields[at : at + 4]))
        for at in range(0, len(fields), 4)
    ]


async def check_stream(bench, stage, inputs, expected):
    """Timing while nothing stalls; then the same data under back-pressure, after a reset while stalled."""
    assert await bench.transfer(inputs, gaps=0.4) == expected
    bench.check_timing(stage)
    await bench.reset_while_stalled(inputs[:8])
    assert await bench.transfer(inputs, gaps=0.2, stalls=0.6) == expected


@cocotb.test()
@cocotb.parametrize(bunches=[1, 6, 184, 256])
async def kf_quanta_packer(dut, bunches):
    bench = StreamBench(dut)
    dut.bunches.value = bunches
    await bench.reset()
    assert await bench.transfer([1, 2, 3], users=[0, 0, 0]) == [], "nothing before the first turn marker"
    await bench.reset()
    expected, per_turn = [], 70
    for _ in range(2):
        codes = random_codes(4 * per_turn)
        quanta = [kapture.quantum(bunch, row) for bunch, row in enumerate(codes)]
        expected += beats(quanta[:bunches], 64)
        await bench.transfer(
            beats([each % 2**48 for each in quanta], 48), gaps=0.2, users=[1] + [0] * (per_turn - 1)
        )
    assert bench.output.words == expected
    passing = [number for number in range(2 * per_turn) if 4 * (number % per_turn) < bunches]
    bench.check_timing(timing.delay("packer", None, kapture.PACKER_CYCLES), passing)


@cocotb.test()
@cocotb.parametrize(bunch=[0, 7, 13])
async def kf_bunch_select(dut, bunch):
    bench, channel = StreamBench(dut), bunch % 4
    dut.bunch.value, dut.channel.value = bunch, channel
    await bench.reset()
    turns = [random_codes(14) for _ in range(10)]
    # The last beat of each turn has two unused quanta, whose bunch number reads 0.
    stream = [
        beat for codes in turns for beat in beats([kapture.quantum(*each) for each in enumerate(codes)], 64)
    ]
    block = setup().scenario.select.model_copy(update={"channel": channel}).build(setup())[0]
    assert await bench.transfer(stream, gaps=0.3) == through(block, [codes[bunch] for codes in turns])
    bench.check_timing(block.stages[0], range(bunch // 4, 40, 4))


@cocotb.test()
@cocotb.parametrize(
    (("gain", "offset_code"), [(1, 2048), (-0.7312, 2011), (32767.99, 0), (2**-16, 4095), (0, 9)])
)
async def kf_gain_offset(dut, gain, offset_code):
    bench, table = StreamBench(dut), GainOffset(gain=gain, offset_code=offset_code)
    dut.gain_q16.value, dut.offset_code.value = table.gain_word, offset_code
    await bench.reset()
    block, codes = table.build(setup())[0], [0, 4095, offset_code, *random_words(60, 12)]
    await check_stream(bench, block.stages[0], codes, [bits(sample) for sample in through(block, codes)])


@cocotb.test()
async def kf_fixed_to_float(dut):
    bench, width, point = StreamBench(dut), len(dut.s_axis_tdata), int(dut.FRACTION_BITS.value)
    await bench.reset()
    ties = [2**24 + 1, 2**24 + 3, 2**25 - 1, (2**24 + 1 << 8) + 1]
    sizes = [random.getrandbits(random.randrange(1, width)) for _ in range(100)]
    numbers = [0, -(2 ** (width - 1)), *(sign * size for size in ties + sizes for sign in (1, -1))]
    expected = [bits(number / 2**point) for number in numbers]
    await check_stream(
        bench, timing.delay("convert", None), [number % 2**width for number in numbers], expected
    )


def awkward_floats(step, limit):
    edges = [0.0, -0.0, 1e-45, -1e-45, step / 2, -step / 2, 1.5 * step, -1.5 * step, limit - step / 2, limit]
    edges += [-limit, -limit - step / 2, 2 * limit, -2 * limit, 3e38, -3e38, np.inf, -np.inf]
    values = np.array(
        edges + [random.uniform(-1, 1) * limit * 2 ** random.randint(-20, 2) for _ in range(60)], "f4"
    )
    with np.errstate(over="ignore"):
        return [
            *values,
            *np.nextafter(values[:14], np.float32(9e9)),
            *np.nextafter(values[:14], np.float32(-9e9)),
        ]


async def count_cycles(signal, clock, total):
    while True:
        await RisingEdge(clock)
        total[0] += signal.value == 1


@cocotb.test()
async def kf_float_to_fixed(dut):
    bench, width, point = StreamBench(dut), len(dut.m_axis_tdata), int(dut.FRACTION_BITS.value)
    await bench.reset()
    most, saturations = 2 ** (width - 1), [0]
    cocotb.start_soon(count_cycles(dut.saturated, dut.aclk, saturations))
    values = [8.99, *awkward_floats(2.0**-point, most / 2**point)]
    exact = [
        (Fraction(float(np.clip(value, -1e30, 1e30))) * 2**point + Fraction(1, 2)) // 1 for value in values
    ]
    expected = [min(max(number, -most), most - 1) for number in exact]
    words = await bench.transfer([*map(bits, values), bits(np.nan)], gaps=0.3, stalls=0.5)
    assert words == [number % 2**width for number in [*expected, 0]]
    assert words[0] == most - 1, "8.99 saturates at the highest code and does not wrap"
    assert (width, point) != (10, 6) or round(words[0] / 2**point, 3) == 7.984
    assert saturations[0] == 1 + sum(abs(number) >= most for number in exact)
    block = block_of("actuator")
    bench.check_timing(block.stages[0])
    assert width != 16 or through(block, [*values, np.nan]) == [*expected, 0]
    await bench.reset_while_stalled([1, 2, 3])


async def gate_bench(dut, samples, use_trigger):
    bench = StreamBench(dut)
    dut.arm.value = dut.stop.value = dut.trigger.value = 0
    dut.samples.value, dut.use_trigger.value = samples, use_trigger
    await bench.reset()
    return bench


@cocotb.test()
@cocotb.parametrize(stalls=[0, 0.6])
async def kf_aie_gate_counts_from_the_trigger(dut, stalls):
    bench = await gate_bench(dut, samples=12, use_trigger=1)
    await bench.pulse(dut.trigger)
    assert await bench.transfer([1, 2]) == [], "it is not armed"
    await bench.pulse(dut.arm)
    bench.send(random_words(60, 32))
    await bench.cycles(9)
    await bench.pulse(dut.trigger)
    trigger_ps = round(cocotb.simtime.get_sim_time("ps"))
    bench.disturb(0.3, stalls)
    await bench.cycles(300)
    passing = [number for number, moved in enumerate(bench.input.moved) if moved >= trigger_ps][:12]
    assert bench.input.moved[passing[0]] == trigger_ps
    assert bench.output.words == [bench.input.words[number] for number in passing]
    assert bench.output.lasts == [0] * 11 + [1]
    if not stalls:
        bench.check_timing(block_of("gate").stages[0], passing)


@cocotb.test()
async def kf_aie_gate_stops_on_command(dut):
    bench = await gate_bench(dut, samples=0, use_trigger=0)
    await bench.pulse(dut.arm)
    await bench.reset_while_stalled([9, 9, 9])
    await bench.pulse(dut.arm)
    await bench.transfer([1, 2, 3], 0.3, 0.3)
    await bench.pulse(dut.stop)
    assert await bench.transfer([4, 5, 6]) == [1, 2, 3, 4]
    assert bench.output.lasts == [0, 0, 0, 1]


@cocotb.test()
@cocotb.parametrize(dma_stalls=[0, 0.9, 1])
async def kf_spy_feedthrough(dut, dma_stalls):
    bench, dma = StreamBench(dut), StreamPort(dut, "m_axis_dma", dut.aclk, dut.aresetn)
    sink, drops = dma.driver(AxiStreamSink), [0]
    dut.start.value, dut.words.value, sink.pause = 0, 30, True
    await bench.reset()
    await bench.pulse(dut.start)
    await bench.transfer([7] * 10)
    await bench.reset()
    dma.clear()
    assert not dut.busy.value and not dut.m_axis_dma_tvalid.value
    cocotb.start_soon(count_cycles(dut.overflow, dut.aclk, drops))
    sink.set_pause_generator(randomly(dma_stalls))
    await bench.pulse(dut.start)
    words = random_words(40, 160)
    assert await bench.transfer(words, gaps=0.3, stalls=0.3) == words
    assert bench.input.moved == bench.output.moved, "the spy never holds up the stream"
    sink.set_pause_generator(randomly(0.5))
    await bench.until(lambda: not dut.busy.value, 200)
    stage = (
        setup().scenario.spy.model_copy(update={"fifo_depth": 4}).build(setup(), "controller")[0].stages[0]
    )
    bench.input.offered, bench.output = bench.input.moved, dma
    kept = bench.check_timing(stage, range(30))
    assert dma.words == [words[number] for number in kept]
    assert drops[0] == 30 - len(kept) and bool(drops[0]) == bool(dma_stalls)
    assert dma.lasts == [0] * (len(kept) - 1) + [1], "one TLAST, at the end, even if the last word was lost"


async def draws(bench, generator, count, stalls):
    dut = cocotb.top
    dut.load.value, dut.seed_state.value, dut.increment.value = 0, *map(int, generator)
    await bench.reset()
    bench.disturb(stalls=1)
    await bench.pulse(dut.load)
    await bench.cycles(10)
    await bench.reset()
    await bench.cycles(10)
    assert not bench.output.offered, "it rests until it is seeded"
    bench.disturb(stalls=stalls)
    await bench.cycles(3)
    await bench.pulse(dut.load)
    await bench.until(lambda: len(bench.output.words) >= count, 20 * count)
    assert stalls or set(np.diff(bench.output.moved)) == {2 * 4000}
    return bench.output.words[:count]


@cocotb.test()
@cocotb.parametrize(stalls=[0, 0.7])
async def kf_pcg32(dut, stalls):
    published = [0xA15C02B7, 0x7B47F409, 0xBA1D3330, 0x83D2F293, 0xBFA4784B, 0xCBED606E]
    assert await draws(StreamBench(dut), pcg.seeded(42, 54), 6, stalls) == published


@cocotb.test()
@cocotb.parametrize(stalls=[0, 0.7])
async def kf_pcg32_uniform(dut, stalls):
    own, fed = pcg.exploration(setup(), 1), pcg.exploration(setup(), 1)
    words = await draws(StreamBench(dut), own.generator, 10 * pcg.DRAWS, stalls)
    fed.external[0] = True
    for uniforms in np.array(words, np.uint32).view(np.float32).reshape(10, -1):
        fed.uniforms[:] = uniforms
        assert pcg.gaussian(fed, 0) == pcg.gaussian(own, 0)


@cocotb.test()
async def kf_ad5541a_transmitter(dut):
    bench, stage, latched = StreamBench(dut), block_of("actuator").stages[-1], []
    frame_cycles = stage.pauses[0].period

    async def mark_frames():
        while True:
            await bench.pulse(dut.frame)
            await bench.cycles(frame_cycles - 1)

    async def dac():
        shifted = ""

        async def shift():
            nonlocal shifted
            while True:
                await RisingEdge(dut.sclk)
                shifted += str(dut.din.value) * (dut.cs_n.value == 0)

        cocotb.start_soon(shift())
        while True:
            await RisingEdge(dut.cs_n)
            latched.append((round(cocotb.simtime.get_sim_time("ps")), shifted))
            shifted = ""

    cocotb.start_soon(mark_frames())
    cocotb.start_soon(dac())
    await bench.reset()
    bench.send([1, 2])
    await bench.until(lambda: bench.input.moved, 40)
    await bench.cycles(5)
    await bench.reset()
    latched.clear()
    for gaps in (0, 0.95):
        bench.disturb(gaps)
        bench.send(random_words(8, 16))
        await bench.until(bench.source.idle, 4000)
    await bench.cycles(3 * frame_cycles)
    moves = zip(bench.input.moved, bench.input.words, strict=True)
    assert latched == [(moved + 4000 * stage.latency_cycles, f"{word:016b}") for moved, word in moves]
    spacings = np.diff(bench.input.moved) / (4000 * frame_cycles)
    assert len(latched) == 16 and min(spacings) == 1 < max(spacings) and not any(spacings % 1)


@pytest.mark.parametrize(
    ("top", "parameters"),
    [
        ("kf_quanta_packer", {}),
        ("kf_bunch_select", {}),
        ("kf_gain_offset", {}),
        ("kf_fixed_to_float", {"WIDTH": 49, "FRACTION_BITS": 27}),
        ("kf_float_to_fixed", {}),
        ("kf_float_to_fixed", {"WIDTH": 10, "FRACTION_BITS": 6}),
        ("kf_float_to_fixed", {"WIDTH": 32, "FRACTION_BITS": 31}),
        ("kf_aie_gate", {}),
        ("kf_spy_feedthrough", {"DEPTH": 4}),
        ("kf_pcg32", {}),
        ("kf_pcg32_uniform", {}),
        ("kf_ad5541a_transmitter", {}),
    ],
)
def test_core_against_its_block(top, parameters):
    assert run_tests(core(top, **parameters), __file__, only=rf"\.{top}(?!_uniform)")
