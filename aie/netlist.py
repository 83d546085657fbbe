"""Turns a placed and routed graph into actors and channels.

A stream is a channel of words, with the latency and the capacity of the switches on its way. A
ping-pong buffer is two channels, one of full halves and one of empty ones. A DMA is an actor.
"""

from dataclasses import dataclass, field
from functools import cached_property

from twin.aie import engine
from twin.aie.graph import TRUNK, Edge, End, Graph, Kernel, Net, Node, PacketSwitch
from twin.aie.hardware import WIDE_WORD_BITS, WORD_BITS
from twin.aie.placement import Placement, is_outside
from twin.aie.routing import Routes, stays_in_fabric


@dataclass(eq=False)
class Dma:
    name: str
    to_memory: bool
    words: int
    word_elements: int
    end: End
    """The buffer that it serves."""


Actor = Node | Dma


@dataclass(eq=False)
class Reader:
    actor: Actor
    slot: int
    name: str
    latency: int
    credit: int
    capacity: int


@dataclass(eq=False)
class Channel:
    writer: Actor
    slot: int
    name: str
    cause: int
    width: int
    """Cells in one token."""
    readers: list[Reader] = field(default_factory=list)
    initial_tokens: int = 0

    @property
    def places(self) -> int:
        """Of a ring that holds all tokens under way: a power of two."""
        return 1 << (max(reader.capacity for reader in self.readers) - 1).bit_length()


class Netlist:
    def __init__(self, graph: Graph, placement: Placement, routes: Routes) -> None:
        self._hardware = graph.hardware
        self.actors: list[Actor] = list(graph.nodes.values())
        self.channels: list[Channel] = []
        for net in graph.nets.values():
            source, target = net.source, next(iter(net.targets))
            if source.port and source.link == "cascade":
                entries = self._hardware.cascade_entries
                reader = Reader(
                    target.node, _slot(target), str(target), self._hardware.cascade_cycles, 1, entries
                )
                width = source.port.token_elements
                self.channels.append(
                    Channel(source.node, _slot(source), str(source), engine.CASCADE, width, [reader])
                )
            elif net in placement.shared:
                self._buffer(source, (source.node, _slot(source)), (target.node, _slot(target)), 0)
            else:
                self._stream(net, routes)

    @cached_property
    def readers(self) -> list[tuple[Channel, Reader]]:
        """In the order in which an engine numbers them."""
        return [(channel, reader) for channel in self.channels for reader in channel.readers]

    def awaited(self, actor: Actor, state: int, reader_number: int) -> list[Actor]:
        """Whom an actor in one of the engine's states waits for. Of a merge's senders, any one will do."""
        if state == engine.NEEDS_TOKEN:
            return [self.readers[reader_number][0].writer]
        if state == engine.NEEDS_ROOM:
            return [self.readers[reader_number][1].actor]
        if state == engine.NEEDS_GRANT:
            return [channel.writer for channel, reader in self.readers if reader.actor is actor]
        return []

    def _stream(self, net: Net, routes: Routes) -> None:
        hardware = self._hardware
        channel = Channel(
            *self._stream_end(net.source), str(net.source), engine.STREAM, net.source.word_elements
        )
        for target, depth in net.targets.items():
            switches = routes.switches[target]
            latency, capacity = switches * hardware.switch_cycles, switches * 2 * hardware.port_words + depth
            for end in (net.source, target):
                if isinstance(end.node, Edge) and end.node.ddr:
                    latency, capacity = latency + hardware.ddr_cycles, capacity + 2 * hardware.ddr_cycles
                elif stays_in_fabric(net.source.node, target.node):
                    capacity += hardware.plio_beats * _beat_words(end.node)
                elif is_outside(end.node):
                    latency, capacity = (
                        latency + hardware.plio_cycles,
                        capacity + hardware.plio_beats * _beat_words(end.node),
                    )
                elif isinstance(end.node, Kernel):
                    capacity += hardware.port_words
            if depth >= hardware.switch_fifo_words:
                latency += 2 * hardware.dma_cycles
            # Room travels back one port a cycle. Whatever is in flight has a register to be in.
            credit = max(2 * switches, 1)
            capacity = max(capacity, latency + credit)
            channel.readers.append(Reader(*self._stream_end(target), str(target), latency, credit, capacity))
        self.channels.append(channel)

    def _stream_end(self, end: End) -> tuple[Actor, int]:
        port = end.port
        if not (port and port.region):
            return end.node, _slot(end)
        dma = Dma(
            f"the DMA of {end}",
            port.is_input,
            port.token_elements // end.word_elements,
            end.word_elements,
            end,
        )
        self.actors.append(dma)
        sides: list[tuple[Actor, int]] = [(dma, 1), (end.node, port.slot)]
        writer, reader = sides if port.is_input else sides[::-1]
        self._buffer(end, writer, reader, self._hardware.dma_cycles)
        return dma, 0

    def _buffer(self, end: End, writer: tuple[Actor, int], reader: tuple[Actor, int], latency: int) -> None:
        assert end.port
        full = Reader(*reader, str(end), latency, 0, 2)
        empty = Reader(writer[0], writer[1] + 1, f"a free half of {end}", latency, 0, 2)
        self.channels.append(Channel(*writer, str(end), engine.LOCK, end.port.token_elements, [full]))
        self.channels.append(
            Channel(
                reader[0], reader[1] + 1, str(end), engine.LOCK, 0, [empty], initial_tokens=end.port.halves
            )
        )


def _beat_words(node: Node) -> int:
    return (node.width_bits if isinstance(node, Edge) else WIDE_WORD_BITS) // WORD_BITS


def _slot(end: End) -> int:
    if isinstance(end.node, PacketSwitch):
        return 0 if end.name == TRUNK else 1 + int(end.name)
    return end.port.slot if end.port else 0
