"""One graph of a project: its kernels, its ports to the fabric and the links between them, with subgraphs flattened."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from twin.aie.graph import Tile
from twin.models.errors import InputError, suggest

Side = Literal["in", "out", "inout"]
LinkKind = Literal["stream", "cascade", "buffer", "parameter"]


@dataclass(frozen=True)
class KernelCode:
    """What must be compiled for a kernel. Many kernels can share it."""

    source: str
    headers: tuple[str, ...]
    type: str
    """The class, or the type of the function's address."""
    function: str = ""
    method: str = ""
    argument_types: tuple[tuple[str, bool], ...] = ()
    """Of the constructor, each with whether it is an array of that type."""
    initializer: str = ""

    @property
    def title(self) -> str:
        return self.function or self.type


@dataclass(eq=False)
class Terminal:
    """Where a link begins or ends: a kernel's parameter, a branch of a packet switch, or a port to the fabric."""

    node: "AdfKernel | AdfSwitch | FabricPort"
    side: Side
    index: int
    link: LinkKind = "stream"
    format: str = "int32"
    """NumPy's name for its values, or for their real and imaginary parts."""
    element_bytes: int = 4
    bytes: int = 0
    """Of a buffer without its margin, or of a run-time parameter."""
    margin_bytes: int = 0
    asynchronous: bool = False
    single_buffer: bool = False
    takes_packets: bool = False
    """Whether a kernel's stream is a `pktstream`, which sees the headers."""
    aliases: list[str] = field(default_factory=list)
    """The names of the graphs' ports that lead to it."""

    def __str__(self) -> str:
        return (
            self.node.name
            if isinstance(self.node, FabricPort)
            else f"{self.node.name}.{self.side}[{self.index}]"
        )

    @property
    def with_alias(self) -> str:
        """Such as `top.taps = top.filter.in[1]`."""
        return " = ".join([*self.aliases[-1:], str(self)])


@dataclass(eq=False)
class AdfKernel:
    name: str
    code: KernelCode
    arguments: list[bytes]
    terminals: list[Terminal] = field(default_factory=list)
    """In the order of the function's parameters."""
    tile: Tile | None = None
    beside: "AdfKernel | None" = None
    """A kernel whose tile it shares."""
    ratio: float = 1
    repetitions: int = 0
    """Calls in one iteration of the graph; 0 until it is known."""


@dataclass(eq=False)
class AdfSwitch:
    name: str
    kind: Literal["merge", "split"]
    branches: int


@dataclass(eq=False)
class FabricPort:
    """A PLIO, or a GMIO to DDR memory."""

    name: str
    is_gmio: bool = False
    width_bits: int = 32
    file: str = ""
    clock_mhz: float = 0
    binary: bool = False
    hexadecimal: bool = False
    is_input: bool = True
    format: str = "int32"
    """That of the kernel's port at the other end."""
    aliases: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class AdfLink:
    source: Terminal
    target: Terminal
    depth_words: int


@dataclass(eq=False)
class AdfDesign:
    """Nodes are known by the ids that the graph's program gave them."""

    name: str
    kernels: dict[int, AdfKernel] = field(default_factory=dict)
    switches: dict[int, AdfSwitch] = field(default_factory=dict)
    ports: dict[int, FabricPort] = field(default_factory=dict)
    links: list[AdfLink] = field(default_factory=list)
    parameters: dict[int, list[Terminal]] = field(default_factory=dict)
    """The kernels' run-time parameters that each port of a graph leads to."""
    arrays: dict[str, bytes] = field(default_factory=dict)

    def parameters_named(self, name: str) -> list[Terminal]:
        """By the name of a port that leads to them, such as `top.filter.taps`, or by any tail that only it has."""
        known: dict[str, list[Terminal]] = {}
        for terminal in (each for kernel in self.kernels.values() for each in kernel.terminals):
            if terminal.link == "parameter" and terminal.side == "in":
                for alias in (*terminal.aliases, str(terminal)):
                    known.setdefault(alias, []).append(terminal)
        found = [alias for alias in known if f".{alias}".endswith(f".{name}")]
        if not found:
            shortest = {
                min(terminal.aliases or [str(terminal)], key=len).split(".", 1)[-1]
                for own in known.values()
                for terminal in own
            }
            remedy = suggest(name, shortest) if known else "It has none."
            raise InputError(f"the graph '{self.name}' has no run-time parameter '{name}'. {remedy}")
        if any(known[alias] != known[found[0]] for alias in found):
            raise InputError(f"'{name}' may be {found[0]} or {found[-1]}. Give more of its name.")
        return known[found[0]]


def as_bytes(values: np.typing.ArrayLike, format_: str, place: str) -> bytes:
    """Floats are rounded. Integers must be whole, and fit as signed or as unsigned numbers."""
    given, dtype = np.asarray(values).ravel(), np.dtype(format_)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind == "f":
            converted = given.astype(dtype)
            wrong = np.isfinite(given) & ~np.isfinite(converted)
        else:
            # A file's numbers pass through float64, which holds whole numbers up to 2^53.
            bits = min(8 * dtype.itemsize, 53)
            wrong = (given != np.round(given)) | (given < -(2.0 ** (bits - 1))) | (given >= 2.0**bits)
            converted = given.astype(np.int64).astype(dtype)
    if wrong.any():
        raise InputError(
            f"{place} holds {given[wrong][0]:g}, but the kernel takes {format_} there. Give values of that type."
        )
    return bytes(converted.tobytes())
