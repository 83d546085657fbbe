"""A design that is loaded into the runtime (runtime/control.cpp), ready to run."""

import ctypes
import weakref
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.aie import engine
from twin.aie.adf import compiler
from twin.aie.adf.design import AdfDesign, AdfKernel, AdfLink, AdfSwitch, FabricPort, KernelCode, Terminal
from twin.aie.adf.kernels import Library
from twin.aie.adf.layout import HARDWARE, Layout
from twin.aie.graph import Edge, Kernel, PacketSwitch
from twin.aie.hardware import WORD_BITS
from twin.aie.loader import fabric_period
from twin.aie.netlist import Actor, Channel, Dma
from twin.aie.placement import shortfall
from twin.aie.plio import MAX_VALUES, packet_header

# As in runtime/array.hpp. The states that the Python engine has too are numbered as there.
ActorRole = IntEnum("ActorRole", "CORE FEED DRAIN TO_MEMORY FROM_MEMORY MERGE SPLIT", start=0)
ActorStatus = IntEnum(
    "ActorStatus", "RUNNING NEEDS_TOKEN NEEDS_ROOM NEEDS_HOST NEEDS_GRANT FINISHED PAUSED", start=0
)
MachineFault = IntEnum(
    "MachineFault",
    "NONE OUT_OF_RANGE MISALIGNED CRASH ENDLESS ABORTED FLOOD LOCK_MISUSE LATE SURPLUS NOT_A_NUMBER",
    start=0,
)
_LINKS = ("stream", "cascade", "buffer", "parameter")
WORD = np.dtype([("cycle", np.int64), ("value", np.uint32), ("flags", np.uint32)])
"""Bit 0 of the flags is TLAST. The others count idle beats before the word."""
NEVER = 2**63 - 1
PATIENCE_CYCLES = 100_000_000
"""How long kernels may work without a word crossing a port or an iteration ending."""
_CASCADE_BYTES = 64
_STRETCH_UNIT = 256
_NO_HEADER = -1
_NO_SLOT = -2
"""Of a run-time parameter. The slot after it does not exist either."""


class ActorState(NamedTuple):
    state: int
    waits_on: int
    clock: int
    iterations: int
    kernel: int
    words_address: int
    words: int
    crossed: int
    stream: int
    cascade: int
    lock: int
    parameter: int


class KernelState(NamedTuple):
    """Rounds are calls, or the laps of the outermost loop if there are more of those."""

    returns: int
    rounds: int
    least_cycles: int
    most_cycles: int
    counts_address: int


class ArrayState(NamedTuple):
    fault: int
    actor: int
    kernel: int
    site: int
    number: int
    """What the fault is about: an access's offset, a packet's id, a signal, a latency, or whether a lock was held."""
    size: int
    """The bytes of that access, or the branches of that packet's split."""
    array_bytes: int
    printed_address: int
    printed_bytes: int
    least_latency: int
    most_latency: int


@cache
def _loaded(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def address_of(name: str, library: Path | None = None) -> int:
    """Of a function or a variable, by default in the runtime."""
    return ctypes.cast(_loaded(library or compiler.runtime_library())[name], ctypes.c_void_p).value or 0


@cache
def _function(name: str) -> "ctypes._NamedFuncPointer":
    function = _loaded(compiler.runtime_library())[f"twin_{name}"]
    function.restype = ctypes.c_int64
    return function


def call(function: str, /, *arguments: int | bytes, **named: int) -> int:
    """One of runtime/control.cpp. Named arguments are passed in their order too; the names are for the reader."""
    values = (*arguments, *named.values())
    return int(
        _function(function)(*(each if isinstance(each, bytes) else ctypes.c_int64(each) for each in values))
    )


@cache
def _static_bytes(library: Path) -> int:
    """From the table of globals that statics.py adds: an address, a size and a flag for each."""
    count, _, table = (ctypes.c_int64 * 3).from_address(address_of("twin_library", library))
    return sum((ctypes.c_int64 * (3 * count)).from_address(table)[1::3])


def _row(name: str, handle: int, length: int) -> list[int]:
    values = (ctypes.c_int64 * length)()
    call(name, handle, ctypes.addressof(values))
    return list(values)


class AdfMachine:
    """It starts from power-up. Its memory is freed with it."""

    def __init__(
        self,
        design: AdfDesign,
        layout: Layout,
        libraries: Mapping[KernelCode, Library],
        patience_cycles: int = PATIENCE_CYCLES,
        stretches: Mapping[AdfKernel, float] | None = None,
    ) -> None:
        """`stretches` are factors on the kernels' estimated cycles."""
        self._stretches = stretches or {}
        self.design, self.layout, self.libraries = design, layout, libraries
        self.handle = call("array", HARDWARE.lock_cycles, patience_cycles, MAX_VALUES)
        # A daemon thread may still be running it when Python ends.
        weakref.finalize(self, call, "delete", self.handle).atexit = False
        self.actors = {actor: self._add_actor(actor) for actor in layout.netlist.actors}
        self.kernels: dict[AdfKernel, int] = {}
        self.terminals: dict[Terminal, int] = {}
        for channel in layout.netlist.channels:
            self._add_channel(channel)
        self._targets = {link.source: link.target for link in design.links}
        for core, kernels in layout.cores.items():
            for kernel in kernels:
                self._add_kernel(core, kernel)
        for link in design.links:
            if link.source.link == "parameter":
                call("follow", self.terminals[link.source], self.terminals[link.target])

    def _add_channel(self, channel: Channel) -> None:
        payload_bytes = {engine.STREAM: 0, engine.CASCADE: _CASCADE_BYTES, engine.LOCK: 4 * channel.width}
        handle = call(
            "channel",
            writer=self.actors[channel.writer],
            slot=channel.slot,
            cause=channel.cause,
            payload_bytes=payload_bytes[channel.cause],
            initial_tokens=channel.initial_tokens,
            places=channel.places,
        )
        for reader in channel.readers:
            actor = self.actors[reader.actor]
            call("reader", handle, actor, reader.slot, reader.latency, reader.credit, reader.capacity)

    def _add_actor(self, actor: Actor) -> int:
        """See `Actor` in runtime/array.hpp for the header and the gap."""
        clock, tile, header, gap = 0, 0, _NO_HEADER, 0
        if isinstance(actor, Kernel):
            column, row = self.layout.placement.tiles[actor]
            role, clock, tile = ActorRole.CORE, HARDWARE.startup_cycles, column << 5 | row
            gap = HARDWARE.main_loop_cycles(len(actor.program.parameters))
        elif isinstance(actor, Edge):
            role = ActorRole.FEED if actor.is_input else ActorRole.DRAIN
        elif isinstance(actor, PacketSwitch):
            role, gap = (
                ActorRole.MERGE if actor.kind == "merge" else ActorRole.SPLIT,
                HARDWARE.packet_gap_cycles,
            )
            header = sum(
                1 << link.source.index for link in self.design.links if _drops_headers(link, actor.name)
            )
        else:
            role, header = (
                ActorRole.TO_MEMORY if actor.to_memory else ActorRole.FROM_MEMORY,
                self._header(actor),
            )
        if not (handle := call("actor", self.handle, role, clock, tile, header, gap)):
            raise MemoryError
        if isinstance(actor, Edge):
            period = fabric_period(self.layout.graph, actor.clock_mhz)
            call("fabric", handle, actor.width_bits // WORD_BITS, period.numerator, period.denominator)
        return handle

    def _header(self, dma: Dma) -> int:
        """A buffer that travels as a packet gains a header on its way out, and loses it on its way in."""
        graph = self.layout.graph
        partner = graph.feeding[dma.end].source if dma.to_memory else next(iter(graph.nets[dma.end].targets))
        if not isinstance(partner.node, PacketSwitch):
            return _NO_HEADER
        assert isinstance(dma.end.node, Kernel)
        return packet_header(
            int(partner.name) if partner.name.isdigit() else 0, self.layout.placement.tiles[dma.end.node]
        )

    def _add_kernel(self, core: Kernel, kernel: AdfKernel) -> None:
        library = self.libraries[kernel.code]
        if (held := _static_bytes(library.path)) > HARDWARE.reachable_bytes:
            raise shortfall(
                f"The kernel '{kernel.name}'",
                held,
                HARDWARE.reachable_bytes,
                "bytes for its statics and tables",
                "Use smaller ones.",
            )
        number = library.entries[kernel.code]
        self.kernels[kernel] = handle = call(
            "kernel",
            core=self.actors[core],
            library=address_of("twin_library", library.path),
            create=address_of(f"twin_create_{number}", library.path),
            call=address_of(f"twin_call_{number}", library.path),
            repetitions=kernel.repetitions,
            cycles_before=HARDWARE.entry_cycles,
            cycles_after=HARDWARE.return_cycles,
            stretch=round(_STRETCH_UNIT * self._stretches.get(kernel, 1)),
        )
        for argument in kernel.arguments:
            call("argument", handle, argument, len(argument))
        for terminal in kernel.terminals:
            port = self.layout.ends[terminal].port if terminal in self.layout.ends else None
            self.terminals[terminal] = call(
                "port",
                core=self.actors[core],
                kernel=handle,
                link=_LINKS.index(terminal.link),
                is_input=terminal.side == "in",
                asynchronous=terminal.asynchronous,
                slot=port.slot if port else _NO_SLOT,
                bytes=terminal.bytes,
                margin_bytes=terminal.margin_bytes,
                cycles=HARDWARE.parameter_cycles(synchronous=not terminal.asynchronous),
                packet_id=self._packet_id(terminal),
            )

    def _packet_id(self, terminal: Terminal) -> int:
        """Packets that are merged carry the number of their branch, unless a split further on needs its own."""
        target = self._targets.get(terminal)
        if not (target and isinstance(target.node, AdfSwitch) and target.node.kind == "merge"):
            return 0
        beyond = next(end.node for source, end in self._targets.items() if source.node is target.node)
        return 0 if isinstance(beyond, AdfSwitch) and beyond.kind == "split" else target.index

    def port_handle(self, port: FabricPort) -> int:
        return self.actors[self.layout.edges[port]]

    def update(self, terminal: Terminal, content: bytes) -> None:
        assert len(content) == terminal.bytes
        call("update", self.terminals[terminal], content)

    def result(self, terminal: Terminal) -> bytes | None:
        """What a kernel has left in an inout parameter."""
        content = ctypes.create_string_buffer(terminal.bytes)
        return content.raw if call("result", self.terminals[terminal], ctypes.addressof(content)) else None

    def offer(self, port: FabricPort, words: NDArray[np.void], repeats: bool = False) -> None:
        call("offer", self.port_handle(port), words.ctypes.data, len(words), repeats)

    def allow(self, iterations: int, from_cycle: int = 0, pause_cycle: int = NEVER) -> None:
        """So many iterations in all, or any number if that is negative."""
        call("allow", self.handle, iterations, from_cycle, pause_cycle)

    def run_slice(self) -> bool:
        """Returns whether anything can still move."""
        return bool(call("run", self.handle))

    def state(self) -> ArrayState:
        return ArrayState(*_row("array_state", self.handle, len(ArrayState._fields)))

    def actor_state(self, actor: Actor) -> ActorState:
        return ActorState(*_row("actor_state", self.actors[actor], len(ActorState._fields)))

    def kernel_state(self, kernel: AdfKernel) -> KernelState:
        return KernelState(*_row("kernel_state", self.kernels[kernel], len(KernelState._fields)))

    def latest_cycle(self) -> int:
        return max((self.actor_state(actor).clock for actor in self.actors), default=0)

    def jump_counts(self, kernel: AdfKernel) -> NDArray[np.int64]:
        length = len(self.libraries[kernel.code].profile.jumps)
        return np.frombuffer(ctypes.string_at(self.kernel_state(kernel).counts_address, 8 * length), np.int64)

    def words(self, port: FabricPort, first: int = 0, most: int = NEVER) -> NDArray[np.void]:
        """Those that an input has taken, or that have reached an output."""
        state = self.actor_state(self.layout.edges[port])
        count = min(max((state.crossed if port.is_input else state.words) - first, 0), most)
        return np.frombuffer(
            ctypes.string_at(state.words_address + first * WORD.itemsize, count * WORD.itemsize), WORD
        )

    def printed(self) -> str:
        state = self.state()
        return ctypes.string_at(state.printed_address, state.printed_bytes).decode(errors="replace")


def _drops_headers(link: AdfLink, split: str) -> bool:
    """A split removes the headers on a branch that leads to a kernel's plain stream."""
    source, target = link.source, link.target
    is_plain = isinstance(target.node, AdfKernel) and target.link == "stream" and not target.takes_packets
    return (
        is_plain
        and isinstance(source.node, AdfSwitch)
        and (source.node.name, source.node.kind) == (split, "split")
    )
