"""A graph of kernels, the links between them, and its ports to the fabric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from twin.aie.hardware import BITS, VC1902, WORD_BITS, DataType, Hardware
from twin.aie.operations import Cells
from twin.aie.program import Program
from twin.aie.vectors import Link, Port
from twin.models.errors import InputError, suggest

Tile = tuple[int, int]
"""Column and row. Row -1 holds the interface tiles."""


@dataclass(eq=False)
class Kernel:
    name: str
    program: Program
    kind: str
    values: dict[str, Cells]
    """The parameters' initial values."""
    tile: Tile | None

    def __getitem__(self, port: str) -> "End":
        if port not in self.program.ports:
            raise InputError(
                f"The kernel '{self.name}' has no port '{port}'. {suggest(port, self.program.ports)}"
            )
        return End(self, port)

    def checked(self, parameter: str, values: ArrayLike) -> Cells:
        known = self.program.parameters
        if parameter not in known:
            raise InputError(
                f"The kernel '{self.name}' has no parameter '{parameter}'. {suggest(parameter, known)}"
            )
        region = known[parameter].region
        cells = as_cells(values, region.dtype, f"{self.name}.{parameter}").ravel()
        if len(cells) != region.size:
            raise InputError(f"{self.name}.{parameter} got {len(cells)} values. Give it {region.size}.")
        return cells


@dataclass(eq=False)
class Edge:
    """A PLIO port to the fabric, or a DMA to DDR memory."""

    name: str
    is_input: bool
    elements: int
    """In one sample."""
    dtype: DataType
    width_bits: int
    clock_mhz: float
    ddr: bool

    @property
    def word_elements(self) -> int:
        return WORD_BITS // BITS[self.dtype]

    @property
    def words(self) -> int:
        return -(-self.elements // self.word_elements)


@dataclass(eq=False)
class PacketSwitch:
    name: str
    kind: Literal["merge", "split"]
    branches: int


Node = Kernel | Edge | PacketSwitch
TRUNK = "trunk"


@dataclass(frozen=True)
class End:
    """One end of a link. A packet switch's ports are its trunk and the numbers of its branches."""

    node: Node
    name: str = ""

    @property
    def port(self) -> Port | None:
        return self.node.program.ports[self.name] if isinstance(self.node, Kernel) else None

    @property
    def link(self) -> Link:
        return self.port.link if self.port else "stream"

    @property
    def word_elements(self) -> int:
        if isinstance(self.node, Edge):
            return self.node.word_elements
        return WORD_BITS // BITS[self.port.dtype] if self.port else 1

    def __str__(self) -> str:
        return f"{self.node.name}.{self.name}" if self.name else self.node.name


@dataclass(eq=False)
class Net:
    source: End
    targets: dict[End, int] = field(default_factory=dict)
    """With the depth in words of the FIFO added before each."""
    dma: bool = False


class Graph:
    """Kernels, the links between them, and ports to the fabric.

        graph = Graph()
        kernel = graph.kernel("copy", program)
        graph.connect(graph.input("x", 8), kernel["in"])
        graph.output("y", kernel["out"], 8)

    Args:
        clock_mhz: The array's clock.
        fabric_mhz: The clock of each port that names none. By default a quarter of the array's.
        hardware: The array.
    """

    def __init__(
        self, clock_mhz: float = 1250, fabric_mhz: float | None = None, hardware: Hardware = VC1902
    ) -> None:
        self.clock_mhz = clock_mhz
        self.hardware = hardware
        self.fabric_mhz = self._fabric_clock(fabric_mhz or clock_mhz / 4)
        self.nodes: dict[str, Node] = {}
        self.nets: dict[End, Net] = {}
        self.feeding: dict[End, Net] = {}

    @property
    def kernels(self) -> list[Kernel]:
        return [node for node in self.nodes.values() if isinstance(node, Kernel)]

    @property
    def edges(self) -> list[Edge]:
        return [node for node in self.nodes.values() if isinstance(node, Edge)]

    def kernel(
        self,
        name: str,
        program: Program,
        parameters: Mapping[str, ArrayLike] | None = None,
        kind: str = "user",
        tile: Tile | None = None,
    ) -> Kernel:
        """Adds a kernel, on a tile of its own. The placer chooses the tile unless it is given."""
        if program.repeat == "until_stop" and not program.stop_port:
            raise InputError(f"The kernel '{name}' runs until it is stopped, but by no port. Call stop_on.")
        kernel = Kernel(name, program, kind, {}, tile)
        kernel.values = {key: kernel.checked(key, values) for key, values in (parameters or {}).items()}
        self._add(kernel)
        return kernel

    def input(
        self,
        name: str,
        elements: int,
        dtype: DataType = "float32",
        width_bits: int = 32,
        clock_mhz: float | None = None,
        ddr: bool = False,
    ) -> End:
        """A port that delivers `elements` values a sample."""
        return self.edge(name, True, elements, dtype, width_bits, clock_mhz, ddr)

    def output(
        self, name: str, source: End, elements: int, width_bits: int = 32, clock_mhz: float | None = None
    ) -> None:
        """A port that takes `elements` values a sample from `source`."""
        origin = source
        while isinstance(node := origin.node, PacketSwitch):
            origin = self.feeding[End(node, "0" if node.kind == "merge" else TRUNK)].source
        dtype = node.dtype if isinstance(node, Edge) else node.program.ports[origin.name].dtype
        self.connect(source, self.edge(name, False, elements, dtype, width_bits, clock_mhz, False))

    def connect(self, source: End, *targets: End, depth: int = 0, dma: bool = False) -> None:
        """Several targets make a broadcast. `depth` adds a FIFO of so many words before each.

        Neighbours share a buffer, unless `dma` is set. In all other cases a DMA streams it.
        """
        if not 0 <= depth < self.hardware.dma_fifo_words:
            raise InputError(
                f"The FIFO after {source} has a depth of {depth}. "
                f"Give it 0 to {self.hardware.dma_fifo_words - 1} words."
            )
        net = self.nets.setdefault(source, Net(source))
        net.dma |= dma
        for target in targets:
            _check_link(source, target)
            if target in self.feeding or (source.link == "cascade" and net.targets):
                taken = target if target in self.feeding else source
                raise InputError(f"{taken} is connected twice. Use a packet merge, or a stream to broadcast.")
            net.targets[target] = depth
            self.feeding[target] = net

    def merge(self, name: str, sources: Sequence[End]) -> End:
        """Packets from many streams onto one, in order of arrival."""
        switch = self.switch(name, "merge", len(sources))
        for branch, source in enumerate(sources):
            self.connect(source, End(switch, str(branch)))
        return End(switch, TRUNK)

    def split(self, name: str, source: End, branches: int) -> list[End]:
        """Each packet down the branch that its header names."""
        switch = self.switch(name, "split", branches)
        self.connect(source, End(switch, TRUNK))
        return [End(switch, str(branch)) for branch in range(branches)]

    def check(self) -> None:
        for node in self.nodes.values():
            if isinstance(node, PacketSwitch):
                names = [TRUNK, *map(str, range(node.branches))]
            else:
                names = list(node.program.ports) if isinstance(node, Kernel) else [""]
            for end in (End(node, name) for name in names):
                if end not in self.feeding and not (end in self.nets and self.nets[end].targets):
                    raise InputError(f"{end} is not connected. Connect it, or remove it.")

    def switch(self, name: str, kind: Literal["merge", "split"], branches: int) -> PacketSwitch:
        """A packet switch that is yet to be connected."""
        limit = self.hardware.packet_branches
        if not 1 <= branches <= limit:
            raise InputError(f"The packet {kind} '{name}' has {branches} branches. Give it 1 to {limit}.")
        self._add(switch := PacketSwitch(name, kind, branches))
        return switch

    def edge(
        self,
        name: str,
        is_input: bool,
        elements: int,
        dtype: DataType,
        width: int,
        clock_mhz: float | None,
        ddr: bool,
    ) -> End:
        """A port in either direction that is yet to be connected."""
        if width not in (32, 64, 128) or elements < 1 or BITS[dtype] > WORD_BITS:
            raise InputError(
                f"The port '{name}' is {width} bits wide, for samples of {elements} x {dtype}. "
                "Make it 32, 64 or 128 bits wide, for one or more values of up to 32 bits."
            )
        clock = self.clock_mhz if ddr else self._fabric_clock(clock_mhz or self.fabric_mhz)
        self._add(edge := Edge(name, is_input, elements, dtype, width, clock, ddr))
        return End(edge)

    def _fabric_clock(self, clock_mhz: float) -> float:
        if not 0 < clock_mhz <= self.clock_mhz / 2:
            raise InputError(
                f"A fabric clock of {clock_mhz:g} MHz is out of range. "
                f"Keep it at or below {self.clock_mhz / 2:g} MHz, half the AI Engine's clock."
            )
        return clock_mhz

    def _add(self, node: Node) -> None:
        if node.name in self.nodes:
            raise InputError(f"The graph has two nodes named '{node.name}'. Rename one.")
        self.nodes[node.name] = node


def _check_link(source: End, target: End) -> None:
    if (source.port and source.port.is_input) or (target.port and not target.port.is_input):
        raise InputError(f"{source} cannot feed {target}. Connect an output to an input.")
    if "cascade" in (source.link, target.link):
        ends = [
            (end.link, end.port and (end.port.dtype, end.port.token_elements)) for end in (source, target)
        ]
        if ends[0] != ends[1]:
            raise InputError(
                f"{source} cannot feed {target}. Connect a cascade to one of the same type and lanes."
            )
    elif source.word_elements != target.word_elements:
        raise InputError(f"{source} and {target} carry values of different widths. Give both the same type.")


def as_cells(values: ArrayLike, dtype: DataType, place: str) -> Cells:
    """Floats are rounded to float32. Integers must fit as they are."""
    if np.iscomplexobj(values):
        raise InputError(f"{place} holds complex numbers. Give it real ones.")
    given = np.asarray(values, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        cells = given.astype(dtype).astype(np.float64)
    wrong = ~np.isfinite(cells) if dtype == "float32" else cells != given
    if wrong.any():
        raise InputError(f"{place} holds {given[wrong][0]:g}. Give it finite values that {dtype} can hold.")
    return cells
