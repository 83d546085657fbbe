"""The Ethernet adapters against the link model: its frames' bytes, its handshakes' edges and its drops."""

import random
from fractions import Fraction
from types import SimpleNamespace

import cocotb
import pytest
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, RisingEdge
from stream_bench import StreamBench

import twin
from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.models import timing
from twin.models.clock import Clock
from twin.models.graph import TIME, TURN, Graph
from twin.models.links import ethernet
from twin.models.part import Setup
from twin.models.scheduling.schedule import Schedule

OURS, THEIRS, EVERYONE = 0x02_00_00_AB_CD_EF, 0x02_11_22_33_44_55, 2**48 - 1
WRITE_PS, BYTE_PS = 8006, 8000


def now():
    return round(get_sim_time("ps"))


def quanta(count):
    return [random.getrandbits(64) for _ in range(count)]


class Mac:
    """Reads each frame at the line's pace, or with random waits, and notes when each byte came."""

    def __init__(self, dut):
        self.dut, self.frames, self.times, self.waits = dut, [], [], 0.0
        dut.tx_r_rd.value = 0
        cocotb.start_soon(self.run())

    async def run(self):
        dut, idle, data = self.dut, 0, None
        while True:
            await RisingEdge(dut.m_aclk)
            if dut.m_aresetn.value != 1:
                idle, data = 0, None
                self.frames, self.times = [], []
            elif data is None:
                if idle <= 0 and dut.tx_r_data_rdy.value:
                    idle, data = ethernet.PREAMBLE_BYTES, bytearray()
                    self.times.append([])
            elif dut.tx_r_valid.value:
                assert dut.tx_r_sop.value == (not data)
                data.append(int(dut.tx_r_data.value))
                self.times[-1].append(now())
                if dut.tx_r_eop.value:
                    self.frames.append(bytes(data))
                    idle, data = ethernet.CHECKSUM_BYTES + ethernet.GAP_BYTES - 1, None
            asked = dut.tx_r_rd.value == 1
            ends = data is not None and len(data) + asked >= max(60, 14 + int.from_bytes(data[12:14]))
            dut.tx_r_rd.value = data is not None and idle <= 0 and not ends and random.random() >= self.waits
            idle -= 1


async def start(dut, per_frame):
    dut.destination.value, dut.source.value, dut.quanta_per_frame.value = OURS, THEIRS, per_frame
    bench, mac = StreamBench(dut, WRITE_PS, BYTE_PS), Mac(dut)
    await bench.reset()
    seen = SimpleNamespace(takes=[], edges=[], drops=[], fills=[])

    async def watch_reader():
        while True:
            await RisingEdge(dut.m_aclk)
            seen.edges.append(now())
            seen.takes += [now()] * (dut.takes.value == 1)

    async def watch_writer():
        while True:
            await RisingEdge(dut.s_aclk)
            if dut.s_axis_tvalid.value:
                seen.drops.append(bool(dut.overflow.value))
            seen.fills.append(int(dut.fill.value))

    cocotb.start_soon(watch_reader())
    cocotb.start_soon(watch_writer())
    return bench, mac, seen


def model(per_frame, depth, bench, seen):
    """The link's own stages on the bench's clocks, fed on the edges that the bench used. Time is in ps."""
    link = {"kind": "ethernet", "quanta_per_frame": per_frame, "fifo_depth": depth, "fiber_length_m": 0}
    scenario = twin.load("betatron-fir", {f"link.{key}": value for key, value in link.items()})
    fifo, line = scenario.link.build(Setup(scenario))[0].stages
    fifo.clock = writer = Clock("writer", Fraction(WRITE_PS), bench.input.edges[0] - WRITE_PS)
    line.clock = Clock("byte", Fraction(BYTE_PS), seen.edges[0])
    used = set(bench.input.moved)
    edges = writer.edge_from(max(used)) + 1
    fifo.lost_turns = [(edge, edge + 1) for edge in range(edges) if writer.time_fs(edge) not in used]
    schedule = Schedule(Graph([timing.Source("source", writer), fifo, line]), exits=["link.fifo", "link"])
    left = schedule.advance(edges).left
    return writer, left["link.fifo"], left["link"]


@cocotb.test()
@cocotb.parametrize((("per_frame", "gaps"), [(1, 0.99), (1, 0.9), (5, 0.96), (6, 0.0), (7, 0.95), (16, 0.8)]))
async def transmitter_keeps_the_links_stages(dut, per_frame, gaps):
    bench, mac, seen = await start(dut, per_frame)
    words = quanta(24 if gaps == 0.99 else 60)
    bench.disturb(gaps)
    bench.send(words)
    await bench.source.wait()
    await ClockCycles(dut.m_aclk, (2 + int(dut.DEPTH.value) // per_frame) * ethernet.line_bytes(per_frame))
    writer, taken, arrived = model(per_frame, int(dut.DEPTH.value), bench, seen)
    assert seen.takes == taken[:, TIME].tolist()
    sent = [words[bench.input.moved.index(writer.time_fs(edge))] for edge in taken[:, TURN].tolist()]
    assert sent == [word for word, lost in zip(words, seen.drops, strict=True) if not lost][: len(sent)]
    assert any(seen.drops) == (gaps <= 0.9) == (max(seen.fills) == int(dut.DEPTH.value))
    groups = [sent[first : first + per_frame] for first in range(0, len(sent), per_frame)]
    assert mac.frames == [ethernet.frame(group, OURS, THEIRS) for group in groups] and groups
    # Every quantum is whole the same time before the model delivers it, which is left for the MACs and PHYs.
    whole = [
        times[ethernet.HEADER_BYTES + 8 * number + 7] for times in mac.times for number in range(per_frame)
    ]
    assert set(arrived[:, TIME] - whole) == {(50 - 2) * BYTE_PS}


@cocotb.test()
async def transmitter_waits_for_a_slow_mac_and_forgets_at_reset(dut):
    bench, mac, _ = await start(dut, 12)
    mac.waits = 1.0
    bench.send(quanta(40))
    await bench.cycles(100)
    assert mac.times == [[]]
    await bench.reset()
    mac.waits, words = 0.7, quanta(24)
    bench.disturb(0.9)
    bench.send(words)
    await bench.until(lambda: len(mac.frames) == 2, 3000)
    assert mac.frames == [ethernet.frame(part, OURS, THEIRS) for part in (words[:12], words[12:])]
    assert not dut.misconfigured.value


@cocotb.test()
@cocotb.parametrize(per_frame=[0, 17, 188])
async def transmitter_flags_a_frame_that_cannot_fit(dut, per_frame):
    bench, mac, _ = await start(dut, per_frame)
    bench.send(quanta(20))
    await bench.cycles(60)
    assert dut.misconfigured.value and not mac.times


async def receive(dut, data, gaps=0.0, ends=True):
    """Returns the edge on which each byte was written."""
    times = []
    for number, byte in enumerate(data):
        while random.random() < gaps:
            dut.rx_w_wr.value, dut.rx_w_sop.value, dut.rx_w_eop.value = 0, *random.choices([0, 1], k=2)
            await RisingEdge(dut.aclk)
        dut.rx_w_wr.value, dut.rx_w_data.value = 1, byte
        dut.rx_w_sop.value, dut.rx_w_eop.value = number == 0, ends and number == len(data) - 1
        await RisingEdge(dut.aclk)
        times.append(now())
    dut.rx_w_wr.value = 0
    return times


@cocotb.test()
@cocotb.parametrize((("gaps", "stalls"), [(0, 0), (0.3, 0.5), (0, 0.95)]))
async def receiver_filters_and_unpacks(dut, gaps, stalls):
    bench = StreamBench(dut, BYTE_PS)
    dut.address.value, dut.rx_w_wr.value = OURS, 0
    bench.disturb(stalls=1.0)
    await bench.reset()
    interrupted = ethernet.frame(quanta(12), OURS, THEIRS)
    await receive(dut, interrupted[:70], ends=False)
    await bench.reset()
    bench.disturb(stalls=stalls)
    dut.rx_w_wr.value = 1  # the rest of that frame
    await bench.cycles(40)

    words, times, lasts = [], [], []
    for count in (1, 5, 6, ethernet.MOST_QUANTA if not (gaps or stalls) else 30, 2):
        ours = ethernet.frame(quanta(3), OURS, THEIRS)
        for ignored in (
            ethernet.frame(quanta(3), OURS ^ 1 << 40, OURS),
            ours[:12] + b"\x08\x08" + ours[14:],
            ours[:19],
        ):
            await receive(dut, ignored, gaps)
        words += quanta(count)
        data = ethernet.frame(words[-count:], EVERYONE if count == 5 else OURS, THEIRS)
        times += (await receive(dut, data, gaps))[ethernet.HEADER_BYTES + 7 :: 8][:count]
        lasts += [0] * (count - 1) + [1]
    await bench.cycles(400)
    bench.input = SimpleNamespace(edges=bench.output.edges, offered=times, moved=times)
    kept = bench.check_timing(timing.fifo("quanta", None, int(dut.DEPTH.value), when_full="drop"))
    assert bench.output.words == [words[number] for number in kept]
    assert bench.output.lasts == [lasts[number] for number in kept]
    assert (len(kept) < len(words)) == (stalls > 0.9)


@pytest.mark.parametrize(("side", "depth", "tests"), [("transmitter", 16, 10), ("receiver", 4, 3)])
def test_adapter_equals_the_link_model(side, depth, tests):
    assert len(run_tests(core(f"kf_ethernet_{side}", DEPTH=depth), __file__, only=f"{side}_")) == tests
