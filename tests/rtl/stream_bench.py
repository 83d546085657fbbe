"""A cocotb bench for one AXI4-Stream core, which holds its handshakes against a timing `Stage`."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamFrame, AxiStreamSink, AxiStreamSource

from twin.models.timing import UNBOUNDED, Stage

RESET_CYCLES = 20


def randomly(chance: float) -> Iterator[bool]:
    """An endless pause pattern, drawn from the generator that cocotb seeds."""
    while True:
        yield random.random() < chance


class StreamPort:
    """Everything that happened on one stream since the last reset. Times are in picoseconds."""

    def __init__(self, dut, prefix: str, clock, resetn) -> None:
        self.bus = AxiStreamBus.from_prefix(dut, prefix)
        self.clock, self.resetn = clock, resetn
        self.clear()
        cocotb.start_soon(self._watch())

    def clear(self) -> None:
        self.edges: list[int] = []
        self.ready_edges: list[int] = []
        self.offered: list[int] = []
        self.moved: list[int] = []
        self.words: list[int] = []
        self.lasts: list[int] = []

    def driver(self, kind):
        """A cocotbext-axi source or sink that takes a whole word as one item."""
        return kind(self.bus, self.clock, self.resetn, reset_active_level=False, byte_lanes=1)

    async def _watch(self) -> None:
        held = None
        while True:
            await RisingEdge(self.clock)
            if self.resetn.value != 1:
                held = None
                continue
            now = round(get_sim_time("ps"))
            ready = not hasattr(self.bus, "tready") or bool(self.bus.tready.value)
            word = int(self.bus.tdata.value) if self.bus.tvalid.value else None
            assert held in (None, word), f"{self.bus.tdata} changed or was withdrawn while stalled"
            self.edges.append(now)
            self.ready_edges += [now] * ready
            if word is not None and held is None:
                self.offered.append(now)
            if word is not None and ready:
                self.moved.append(now)
                self.words.append(word)
                self.lasts.append(int(self.bus.tlast.value) if hasattr(self.bus, "tlast") else 0)
            held = None if ready else word


class StreamBench:
    """Clocks, resets, a source on `s_axis` and a sink on `m_axis`, where the core has those ports.

    A core with `s_aclk` and `m_aclk` gets two clocks. Set its other inputs, then await `reset`.
    """

    def __init__(self, dut, period_ps: int = 4000, output_period_ps: int = 4000) -> None:
        crossing = hasattr(dut, "s_aclk")
        self.domains = [(dut.s_aclk, dut.s_aresetn), (dut.m_aclk, dut.m_aresetn)] if crossing else []
        self.domains = self.domains or [(dut.aclk, dut.aresetn)]
        for (clock, resetn), period in zip(self.domains, (period_ps, output_period_ps), strict=False):
            resetn.value = 0
            Clock(clock, period, "ps").start(start_high=False)
        self.source = self.sink = None
        self.ports = []
        if hasattr(dut, "s_axis_tdata"):
            self.input = StreamPort(dut, "s_axis", *self.domains[0])
            self.source = self.input.driver(AxiStreamSource)
            self.ports.append(self.input)
        if hasattr(dut, "m_axis_tdata"):
            self.output = StreamPort(dut, "m_axis", *self.domains[-1])
            self.sink = self.output.driver(AxiStreamSink)
            self.ports.append(self.output)

    async def cycles(self, count: int) -> None:
        """Let every clock make at least this many edges."""
        for clock, _ in self.domains:
            await ClockCycles(clock, count)

    async def pulse(self, signal) -> None:
        signal.value = 1
        await RisingEdge(self.domains[0][0])
        signal.value = 0

    async def reset(self) -> None:
        for _, resetn in self.domains:
            resetn.value = 0
        if self.source:
            self.source.clear()
        await self.cycles(RESET_CYCLES)
        for port in self.ports:
            port.clear()
        for clock, resetn in self.domains:
            await RisingEdge(clock)
            resetn.value = 1
        await self.cycles(1)

    def disturb(self, gaps: float = 0.0, stalls: float = 0.0) -> None:
        """Set the chance per cycle that the source idles, and that the sink is not ready."""
        for driver, chance in ((self.source, gaps), (self.sink, stalls)):
            if driver:
                driver.set_pause_generator(randomly(chance))

    def send(self, words: Iterable[int], users: Sequence[int] | None = None) -> None:
        assert self.source
        self.source.send_nowait(AxiStreamFrame(list(words), tuser=users))

    async def transfer(
        self, words: Sequence[int], gaps: float = 0.0, stalls: float = 0.0, users: Sequence[int] | None = None
    ) -> list[int]:
        """Send words, wait until the core has been quiet for a while, and return all it gave since reset."""
        self.disturb(gaps, stalls)
        expected = len(self.input.moved) + len(words)
        self.send(words, users)
        await self.until(lambda: len(self.input.moved) == expected, 200 * len(words))
        seen = -1
        while seen != len(self.output.offered) + len(self.output.moved) or self.output.bus.tvalid.value:
            seen = len(self.output.offered) + len(self.output.moved)
            await self.cycles(RESET_CYCLES)
            assert len(self.output.edges) < 1000 * (expected + 10), "the output never ends"
        return self.output.words

    async def until(self, condition: Callable[[], object], most_cycles: int) -> None:
        for _ in range(most_cycles):
            if condition():
                return
            await RisingEdge(self.domains[0][0])
        raise AssertionError(f"still waiting after {most_cycles} cycles")

    async def reset_while_stalled(self, words: Sequence[int]) -> None:
        """Block the output, push words in, reset, and demand that none of them ever comes out."""
        self.disturb(stalls=1.0)
        await self.cycles(4)
        self.send(words)
        await self.until(lambda: self.output.bus.tvalid.value, 200 * len(words))
        await self.cycles(len(words))
        await self.reset()
        self.disturb()
        await self.cycles(RESET_CYCLES)
        assert not self.output.offered, "a word from before the reset came out"

    def check_timing(self, stage: Stage, passing: Sequence[int] | None = None) -> list[int]:
        """Demand that every handshake was on the edge that `stage` gives. Returns the inputs not dropped.

        `passing` lists the inputs that count, for a core that discards the others by their content.
        """
        entering, leaving, ready = self.input.edges, self.output.edges, self.output.ready_edges
        kept: list[int] = []
        left: list[int] = []
        for number in range(len(self.input.moved)) if passing is None else passing:
            entry = self.input.offered[number]
            if stage.capacity != UNBOUNDED and len(left) >= stage.capacity:
                free = entering[bisect_right(entering, left[-stage.capacity]) + stage.credit_cycles - 1]
                if free > entry and stage.when_full == "drop":
                    continue
                entry = max(entry, free)
            assert self.input.moved[number] == entry, (
                f"input {number} should enter '{stage.name}' at {entry} ps"
            )
            due = leaving[bisect_right(leaving, entry) + stage.latency_cycles - 1]
            left.append(ready[bisect_left(ready, max(due, left[-1] + 1) if left else due)])
            kept.append(number)
        assert self.output.moved == left, f"the outputs do not leave on the edges of '{stage.name}'"
        return kept
