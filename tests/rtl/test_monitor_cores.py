"""The filling monitor, and the benchmarking platform's rate limiter and timestamps, against their models."""

import random
from fractions import Fraction

import cocotb
import numpy as np
import pytest
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiStreamSink
from stream_bench import StreamBench, StreamPort, randomly

from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.models import timing
from twin.models.clock import Clock
from twin.models.graph import TIME, Graph
from twin.models.hardware.filling import FillingMonitor
from twin.models.hardware.kapture import quantum
from twin.models.scheduling.schedule import Schedule

PERIOD_PS = 4000


def count_high(signal, clock):
    highs = []

    async def watch():
        while True:
            await RisingEdge(clock)
            highs.extend([1] * (signal.value == 1))

    cocotb.start_soon(watch())
    return highs


def beats_of(codes):
    quanta = [quantum(bunch, row) for bunch, row in enumerate(codes)]
    return [
        sum(each << 64 * lane for lane, each in enumerate(quanta[at : at + 4]))
        for at in range(0, len(quanta), 4)
    ]


def readings_of(sums):
    return [
        at << 128 | int.from_bytes(sums[at : at + 4].astype("<u4").tobytes(), "little")
        for at in range(0, len(sums), 4)
    ]


def random_codes(*shape):
    return np.random.default_rng(random.getrandbits(32)).integers(0, 4096, (*shape, 4))


@cocotb.test()
@cocotb.parametrize((("bunches", "turns", "stalls"), [(184, 3, 0), (3, 1, 0), (10, 5, 0.5), (256, 2, 0.9)]))
async def filling_sums_equal_the_monitors(dut, bunches, turns, stalls):
    bench, channel = StreamBench(dut), random.randrange(4)
    dut.channel.value, dut.turns.value = channel, turns
    await bench.reset()
    await bench.reset_while_stalled(
        [beat for codes in random_codes(turns + 1, bunches) for beat in beats_of(codes)]
    )
    lost = count_high(dut.overflow, dut.aclk)
    monitor, beats, completing, expected = FillingMonitor(bunches, channel, turns), [], [], []
    for turn, codes in enumerate(random_codes(3 * turns, bunches), 1):
        monitor.add_turn(codes)
        if turn % turns == 0:
            completing += range(len(beats), len(beats) + len(beats_of(codes)))
            expected += readings_of(monitor.sums)
        beats += [*beats_of(codes), 2 << 56 | 0xFFF]  # the last is of another type than data
    found = await bench.transfer(beats, 0.3, stalls)
    kept = bench.check_timing(
        timing.fifo("readings", None, int(dut.DEPTH.value), when_full="drop"), completing
    )
    assert found == [expected[completing.index(number)] for number in kept]
    assert len(lost) == len(expected) - len(kept)
    assert bool(lost) == (stalls == 0.9)


@cocotb.test()
async def filling_survives_a_lost_beat(dut):
    bench = StreamBench(dut)
    dut.channel.value, dut.turns.value = 0, 4
    await bench.reset()
    beats = beats_of(np.full((8, 4), 4095)) * 5
    del beats[3]
    assert await bench.transfer(beats) == readings_of(np.full(8, 4 * 4095))


async def start_limiter(bench, dut, period, beats, bursts, short=0):
    dut.period_cycles.value, dut.beats.value, dut.words.value = period, beats, beats * bursts - short
    await bench.pulse(dut.start)
    await bench.cycles(1)


def source_exits(period, beats, bursts, stalled_edges):
    """The edges on which the timing model's source hands over each beat, to a taker with these stalls."""
    clock, edges = Clock("clock", Fraction(1)), []
    for watched in range(beats):
        source = timing.Source("source", clock, period, beats, watched)
        taker = timing.delay("taker", clock, stalls_fs=[(edge, edge + 1) for edge in stalled_edges])
        edges += (
            Schedule(Graph([source, taker]), exits=["source"])
            .advance(bursts)
            .left["source"][:, TIME]
            .tolist()
        )
    return sorted(edges)


@cocotb.test()
@cocotb.parametrize(
    (("period", "beats", "stalls"), [(1, 1, 0), (9, 3, 0), (4, 4, 0), (6, 2, 0.4), (5, 3, 0.7)])
)
async def limiter_is_the_timing_models_source(dut, period, beats, stalls):
    bench, bursts = StreamBench(dut), 20
    dut.start.value = 0
    await bench.reset()
    await start_limiter(bench, dut, period, beats, bursts)
    await bench.reset_while_stalled(range(30))
    late = count_high(dut.overflow, dut.aclk)
    words = [random.getrandbits(32) for _ in range(beats * bursts + 5)]
    bench.disturb(0, stalls)
    bench.send(words)
    await bench.cycles(10)
    assert not bench.output.offered
    await start_limiter(bench, dut, period, beats, bursts)
    await bench.until(lambda: not dut.busy.value, 2000)
    await bench.cycles(30)
    output = bench.output
    assert output.words == words[:-5] and output.lasts == [0] * (len(words) - 6) + [1]
    edges = [edge for edge in output.edges if edge >= output.offered[0]]
    stalled = [number for number, edge in enumerate(edges) if edge not in output.ready_edges]
    moved = [edges.index(edge) for edge in output.moved]
    assert moved == source_exits(period, beats, bursts, stalled)
    assert len(late) == sum(moved[burst * beats - 1] >= burst * period for burst in range(1, bursts))
    assert late or stalls < 0.5


@cocotb.test()
async def limiter_catches_up_after_gaps_and_ends_within_a_burst(dut):
    bench = StreamBench(dut)
    dut.start.value = 0
    await bench.reset()
    await start_limiter(bench, dut, 8, 4, 10, short=3)
    await bench.pulse(dut.start)  # ignored while busy
    assert await bench.transfer(range(37), 0.7, 0.3) == list(range(37))
    assert bench.output.lasts.index(1) == 36 and not dut.busy.value


@cocotb.test()
@cocotb.parametrize(dma_stalls=[0.0, 0.9])
async def stamps_are_the_handshakes_edges(dut, dma_stalls):
    bench = StreamBench(dut, PERIOD_PS)
    stream, dma = bench.output, StreamPort(dut, "m_axis_dma", dut.aclk, dut.aresetn)
    bench.ports.append(dma)
    sink = dma.driver(AxiStreamSink)
    dut.start.value, dut.words.value, sink.pause = 0, 50, True
    await bench.reset()
    await bench.pulse(dut.start)
    await bench.transfer(range(10))
    await bench.reset_while_stalled(range(10))
    assert not dma.offered
    sink.set_pause_generator(randomly(dma_stalls))
    lost = count_high(dut.overflow, dut.aclk)
    await bench.pulse(dut.start)
    assert await bench.transfer(range(60), 0.3, 0.3) == list(range(60))
    await bench.until(lambda: not dut.busy.value, 1000)
    await bench.cycles(2)
    assert stream.moved == bench.input.moved
    # The stamps' FIFO is fed by the handshakes, whenever their words were first offered.
    bench.input.offered, bench.output = bench.input.moved, dma
    kept = bench.check_timing(timing.fifo("stamps", None, int(dut.DEPTH.value), when_full="drop"), range(50))
    assert dma.words == [stream.edges.index(stream.moved[number]) for number in kept]
    assert dma.lasts == [0] * (len(kept) - 1) + [1]
    assert len(lost) == 50 - len(kept) and bool(lost) == bool(dma_stalls)


@pytest.mark.parametrize(
    ("top", "parameters", "only", "tests"),
    [
        ("kf_filling_monitor", {"DEPTH": 8}, "filling_", 5),
        ("kf_rate_limiter", {}, "limiter_", 6),
        ("kf_timestamp", {"DEPTH": 4}, "stamps_", 2),
    ],
)
def test_core_equals_its_model(top, parameters, only, tests):
    assert len(run_tests(core(top, **parameters), __file__, only=only)) == tests
