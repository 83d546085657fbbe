"""Collects what a graph's constructor says, and makes a `AdfDesign` of each top-level graph."""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import lcm, prod
from typing import Literal

from twin.aie.adf.design import (
    AdfDesign,
    AdfKernel,
    AdfLink,
    AdfSwitch,
    FabricPort,
    KernelCode,
    LinkKind,
    Side,
    Terminal,
)
from twin.aie.adf.host import Host
from twin.models.errors import InputError

_PortRow = tuple[LinkKind | Literal["packets"], Side, str, int, int, int, int]
"""As `port_of` in include/twin/messages.hpp writes it."""
_Point = int | tuple[int, Side, int]
"""A graph's own port by its id, or a node's by node, side and index."""


@dataclass
class _Created:
    code: KernelCode
    address: int = 0
    ports: list[_PortRow] = field(default_factory=list)
    arguments: list[bytes] = field(default_factory=list)


@dataclass(frozen=True)
class _Connection:
    id: int
    source: _Point
    target: _Point
    source_bytes: int
    target_bytes: int
    margin_bytes: int


@dataclass
class _Settings:
    """What constraints have said of a kernel, a port or a connection."""

    source: str = ""
    headers: list[str] = field(default_factory=list)
    initialization_function: str = ""
    repetition_count: int = 0
    runtime: float = 1
    tile: list[int] | None = None
    beside: int = 0
    fifo_depth: int = 0
    dimensions: list[int] = field(default_factory=list)
    asynchronous: int | None = None
    single_buffer: int = 0


class Description:
    """Each `on_` method takes the message of that name."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._table = 0
        self._created: dict[int, _Created] = {}
        self._others: dict[int, AdfSwitch | FabricPort] = {}
        self._points: dict[int, _Point] = {}
        self._connections: list[_Connection] = []
        self._settings: dict[_Point, _Settings] = defaultdict(_Settings)
        self._arrays: dict[int, int] = {}

    def take(self, what: str, arguments: list[object]) -> bool:
        """Returns whether the message was one of these."""
        if handler := getattr(self, f"on_{what}", None):
            handler(*arguments)
        return handler is not None

    def on_variables(self, table: int) -> None:
        self._table = table

    def on_graph(self, id_: int) -> None:
        """Graphs are found among the program's variables instead, with their names."""

    def on_function(self, id_: int, address: int, symbol: str, type_: str, ports: list[_PortRow]) -> None:
        self._created[id_] = _Created(KernelCode("", (), type_, function=symbol), address, ports)

    def on_object(self, id_: int, type_: str, arguments: list[tuple[str, int, str]]) -> None:
        code = KernelCode(
            "", (), type_, argument_types=tuple((name, bool(array)) for name, array, _ in arguments)
        )
        self._created[id_] = _Created(code, arguments=[bytes.fromhex(digits) for _, _, digits in arguments])

    def on_method(self, name: str, ports: list[_PortRow]) -> None:
        created = next(reversed(self._created.values()))
        created.code, created.ports = replace(created.code, method=name.rsplit("::", 1)[-1].strip()), ports

    def on_switch(self, id_: int, kind: str, branches: int) -> None:
        self._others[id_] = AdfSwitch(kind, "merge" if kind == "merge" else "split", branches)

    def on_plio(
        self, id_: int, name: str, width: int, file: str, mhz: float, binary: int, hexadecimal: int
    ) -> None:
        self._others[id_] = FabricPort(name, False, width, file, mhz, bool(binary), bool(hexadecimal))

    def on_gmio(self, id_: int, name: str) -> None:
        self._others[id_] = FabricPort(name, is_gmio=True)

    def on_port(self, id_: int, node: int, side: Side, index: int) -> None:
        self._points[id_] = (node, side, index)

    def on_connect(self, id_: int, source: int, target: int, *sizes: int) -> None:
        self._connections.append(_Connection(id_, self._point(source), self._point(target), *sizes))

    def on_set(self, id_: int, name: str, value: object) -> None:
        setattr(self._settings[self._point(id_)], name, value)

    def on_array(self, address: int, length: int) -> None:
        self._arrays[address] = length

    def _point(self, id_: int) -> _Point:
        return self._points.get(id_, id_)

    def designs(self, wanted: int = 0) -> dict[int, AdfDesign]:
        """By the graph's id: the global graphs, and one that is `wanted`. The program must be waiting for an answer."""
        host = self._host
        addresses = struct.unpack(f"{len(host.variables)}q", host.read(self._table, 8 * len(host.variables)))
        names: dict[int, str] = {}
        tops: dict[int, str] = {}
        arrays = {}
        for variable, address in zip(host.variables, addresses, strict=True):
            if self._arrays.get(address):
                arrays[variable.symbol] = host.read(address, self._arrays[address])
            content = (
                host.read(address, max(each.offset for each in variable.members) + 4)
                if variable.members
                else b""
            )
            for member in variable.members:
                (id_,) = struct.unpack_from("i", content, member.offset)
                if not member.is_graph:
                    names.setdefault(id_, member.name)
                elif "." not in member.name:
                    tops[id_] = member.name
        if wanted:
            tops.setdefault(wanted, "graph")
        starts = sorted(tops)
        designs = {id_: AdfDesign(tops[id_], arrays=arrays) for id_ in starts}
        for position, design in enumerate(designs.values()):
            own = [id_ for id_ in self._created if max(bisect_right(starts, id_) - 1, 0) == position]
            _Flattener(self, design, names).flatten(own)
        return designs


class _Flattener:
    def __init__(self, description: Description, design: AdfDesign, names: dict[int, str]) -> None:
        self.said, self.design, self.names = description, design, names
        self.settings = description._settings
        self.terminals: dict[_Point, Terminal] = {}
        self.into: dict[_Point, list[_Connection]] = defaultdict(list)
        self.out_of: dict[_Point, list[_Connection]] = defaultdict(list)
        for connection in description._connections:
            self.into[connection.target].append(connection)
            self.out_of[connection.source].append(connection)
        self.taken: set[str] = set()

    def flatten(self, kernels: list[int]) -> None:
        design = self.design
        for id_ in kernels:
            self._add_kernel(id_)
        for id_, kernel in design.kernels.items():
            kernel.beside = design.kernels.get(self.settings[id_].beside)
        # Following links adds the terminals of switches and of ports to the fabric, which are followed in turn.
        done: set[_Point] = set()
        while open_ := [point for point in self.terminals if point not in done]:
            done.update(open_)
            for point in open_:
                self._follow(point)
        for link in design.links:
            for end, other in ((link.source, link.target), (link.target, link.source)):
                if isinstance(end.node, FabricPort):
                    end.node.is_input, end.node.format = end is link.source, other.format
        self._check()
        _balance(design)

    def _unique(self, name: str) -> str:
        unique, number = name, 0
        while unique in self.taken:
            number += 1
            unique = f"{name}_{number}"
        self.taken.add(unique)
        return unique

    def _add_kernel(self, id_: int) -> None:
        created, settings, host = self.said._created[id_], self.settings[id_], self.said._host
        code = replace(
            created.code,
            source=settings.source,
            headers=tuple(settings.headers),
            initializer=settings.initialization_function,
        )
        if created.address:
            code = replace(
                code,
                function=_function_name(host.demangled(host.stand_ins.get(created.address, code.function))),
            )
        name = self._unique(self.names.get(id_) or f"{self.design.name}.{code.title}")
        if not (code.function or code.method):
            raise InputError(
                f"The kernel '{name}' has no function to call. Use REGISTER_FUNCTION, or a function that is not static."
            )
        if not code.source:
            raise InputError(
                f"The kernel '{name}' has no source file. Give it one, as in source(k) = \"kernel.cc\"."
            )
        tile = (settings.tile[0], settings.tile[1]) if settings.tile else None
        kernel = AdfKernel(
            name,
            code,
            created.arguments,
            tile=tile,
            ratio=settings.runtime,
            repetitions=settings.repetition_count,
        )
        for link, side, format_, element_bytes, count, margin, asynchronous in created.ports:
            index = sum(each.side == side for each in kernel.terminals)
            sizes = (element_bytes, count * element_bytes, margin * element_bytes)
            terminal = Terminal(
                kernel,
                side,
                index,
                "stream" if link == "packets" else link,
                format_,
                *sizes,
                bool(asynchronous),
            )
            terminal.takes_packets = link == "packets"
            kernel.terminals.append(self.terminals.setdefault((id_, side, index), terminal))
        self.design.kernels[id_] = kernel

    def _terminal(self, point: tuple[int, Side, int]) -> Terminal:
        id_, side, index = point
        if point in self.terminals:
            return self.terminals[point]
        if not (node := self.said._others.get(id_)):
            owner = self.design.kernels.get(id_)
            what = (
                f"the kernel '{owner.name}', whose function has no such port"
                if owner
                else "something that this graph has not created"
            )
            raise InputError(
                f"The graph '{self.design.name}' connects {side}[{index}] of {what}. Check that connect()."
            )
        if id_ not in self.design.switches and id_ not in self.design.ports:
            if isinstance(node, AdfSwitch):
                self.design.switches[id_] = replace(node, name=self._unique(self.names.get(id_, node.name)))
            else:
                member = self.names.get(id_, "")
                name = self._unique(node.name or member or node.file or "port")
                self.design.ports[id_] = replace(node, name=name, aliases=[member] if member else [])
        return self.terminals.setdefault(
            point, Terminal(self.design.switches.get(id_) or self.design.ports[id_], side, index)
        )

    def _paths(self, point: _Point, forwards: bool, seen: tuple[_Point, ...] = ()) -> list[list[_Connection]]:
        """Each way through the graphs' own ports, until a node or a dead end."""
        paths = []
        for connection in (self.out_of if forwards else self.into)[point]:
            end = connection.target if forwards else connection.source
            further = (
                self._paths(end, forwards, (*seen, point)) if isinstance(end, int) and end not in seen else []
            )
            paths += [[connection, *rest] for rest in further or [[]]]
        return paths

    def _follow(self, point: _Point) -> None:
        terminal = self.terminals[point]
        assert not isinstance(point, int)
        if isinstance(switch := terminal.node, AdfSwitch):
            for branch in range(switch.branches):
                self._terminal((point[0], "in" if switch.kind == "merge" else "out", branch))
            self._terminal((point[0], "out" if switch.kind == "merge" else "in", 0))
        forwards = terminal.side != "in"
        own = self.settings[point]
        self._configure(terminal, [own], [])
        for path in self._paths(point, forwards):
            ends = [connection.target if forwards else connection.source for connection in path]
            graph_ports = [end for end in ends if isinstance(end, int)]
            self._configure(terminal, [*(self.settings[end] for end in graph_ports[::-1]), own], path)
            if terminal.link == "parameter":
                for port in graph_ports:
                    if terminal not in (known := self.design.parameters.setdefault(port, [])):
                        known.append(terminal)
                terminal.aliases += [self.names[port] for port in graph_ports if port in self.names]
            if not isinstance(far := ends[-1], int):
                other = self._terminal(far)
                if forwards:
                    depth = sum(self.settings[connection.id].fifo_depth for connection in path)
                    self.design.links.append(AdfLink(terminal, other, depth))

    def _configure(self, terminal: Terminal, settings: list[_Settings], path: list[_Connection]) -> None:
        """The nearest window size holds, since a link through a DMA may have another one at each end."""
        for each in settings:
            terminal.single_buffer |= bool(each.single_buffer)
            if each.asynchronous is not None:
                terminal.asynchronous = bool(each.asynchronous)
            if each.dimensions and terminal.link == "buffer":
                terminal.bytes = terminal.element_bytes * prod(each.dimensions)
        sizes = [
            (c.target_bytes, c.margin_bytes) if terminal.side == "in" else (c.source_bytes, 0) for c in path
        ]
        if terminal.link == "buffer" and (size := next((each for each in sizes if each[0]), None)):
            terminal.bytes, terminal.margin_bytes = size

    def _check(self) -> None:
        links = self.design.links
        linked = {end for link in links for end in (link.source, link.target)}
        reachable = {terminal for own in self.design.parameters.values() for terminal in own}
        # A buffer without a size takes that of the other end. In a broadcast that may take a second pass.
        for link in [*links, *links]:
            if link.source.link == link.target.link == "buffer":
                link.source.bytes = link.source.bytes or link.target.bytes
                link.target.bytes = link.target.bytes or link.source.bytes
        for terminal in self.terminals.values():
            if terminal not in linked and terminal not in reachable:
                raise InputError(f"{terminal} is not connected. Lead it to a kernel, a PLIO or a GMIO.")
            if terminal.link == "buffer" and (terminal.bytes <= 0 or terminal.bytes % 4):
                raise InputError(
                    f"The buffer {terminal} has {terminal.bytes} bytes. Give it whole 32-bit words, with dimensions() "
                    "or connect<window<BYTES>>."
                )
        for link in links:
            kinds = {link.source.link, link.target.link}
            if (len(kinds) > 1 and kinds != {"stream", "buffer"}) or (
                "parameter" in kinds and link.source.bytes != link.target.bytes
            ):
                raise InputError(
                    f"{link.source}, a {link.source.link}, cannot feed {link.target}, a "
                    f"{link.target.link}. Give both the same kind and size."
                )


def _function_name(signature: str) -> str:
    """`f<3>` of `void f<3>(int)`."""
    depth, start, end = 0, 0, len(signature)
    for match in re.finditer(r"[<>( ]", signature):
        if not depth and match[0] == "(":
            end = match.start()
            break
        start = match.end() if not depth and match[0] == " " else start
        depth += (match[0] == "<") - (match[0] == ">")
    return signature[start:end]


def _balance(design: AdfDesign) -> None:
    """Kernels whose buffers differ in size are called so often that as much is taken as given."""
    ratios: dict[AdfKernel, list[tuple[AdfKernel, Fraction]]] = defaultdict(list)
    for link in design.links:
        source, target = link.source, link.target
        if source.link == target.link == "buffer" and not (source.asynchronous or target.asynchronous):
            assert isinstance(source.node, AdfKernel) and isinstance(target.node, AdfKernel)
            ratios[source.node].append((target.node, Fraction(source.bytes, target.bytes)))
            ratios[target.node].append((source.node, Fraction(target.bytes, source.bytes)))
    for first in sorted(design.kernels.values(), key=lambda kernel: not kernel.repetitions):
        rates, open_ = {first: Fraction(first.repetitions or 1)}, [first]
        while open_:
            for other, ratio in ratios[kernel := open_.pop()]:
                if other not in rates and not other.repetitions:
                    rates[other] = rates[kernel] * ratio
                    open_.append(other)
        scale = lcm(*(rate.denominator for rate in rates.values()))
        for kernel, rate in rates.items():
            kernel.repetitions = kernel.repetitions or int(rate * scale)
