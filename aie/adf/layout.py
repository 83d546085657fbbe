"""Places and routes a design with the same placer, router and netlist as a graph that is written in Python."""

from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from twin.aie.adf.design import AdfDesign, AdfKernel, AdfSwitch, FabricPort, Terminal
from twin.aie.graph import TRUNK, Edge, End, Graph, Kernel
from twin.aie.hardware import VC1902
from twin.aie.netlist import Netlist
from twin.aie.placement import Placement, needed_bytes, place, shortfall
from twin.aie.program import Program
from twin.aie.routing import route
from twin.models.errors import InputError

# A core also reaches its three neighbours' DMAs and locks, and AMD's mapper makes use of them.
HARDWARE = replace(VC1902, dma_channels=4 * VC1902.dma_channels, locks=4 * VC1902.locks)
_ROOMY = replace(
    HARDWARE,
    memory_bytes=64 * VC1902.memory_bytes,
    links_north=64,
    links_elsewhere=64,
    plio_inputs_per_column=64,
    plio_outputs_per_column=64,
)


@dataclass
class Layout:
    graph: Graph
    cores: dict[Kernel, list[AdfKernel]] = field(default_factory=dict)
    """The kernels of each tile, in the order in which it calls them."""
    ends: dict[Terminal, End] = field(default_factory=dict)
    edges: dict[FabricPort, Edge] = field(default_factory=dict)
    misfit: str = ""
    """Why the placer found no fit on the real array, if it did not."""
    placement: Placement = field(init=False)
    netlist: Netlist = field(init=False)

    @property
    def notes(self) -> list[str]:
        note = (
            "The twin's placer found no fit, so it ignored the array's memory and links. Vitis may find one"
        )
        return [f"{note}: {self.misfit}"] if self.misfit else []


def lay_out(design: AdfDesign, clock_mhz: float, plio_mhz: float | None = None) -> Layout:
    """`plio_mhz` is the clock of each PLIO that names none."""
    layout = _graph_of(design, Graph(clock_mhz, plio_mhz, HARDWARE))
    for core in layout.cores:
        if (
            needed := needed_bytes(layout.graph, core) - _saved_bytes(layout, core)
        ) > HARDWARE.reachable_bytes:
            raise shortfall(
                f"The kernel '{core.name}'",
                needed,
                HARDWARE.reachable_bytes,
                "bytes of data memory",
                "Use smaller buffers.",
            )
    try:
        return _placed(layout)
    except InputError as error:
        # Our placer is greedy where AMD's searches. A limit of the tile itself is met again here, and stands.
        layout = _placed(_graph_of(design, Graph(clock_mhz, plio_mhz, _ROOMY)))
        layout.misfit = str(error)
        return layout


def _saved_bytes(layout: Layout, core: Kernel) -> int:
    """A single buffer has no second half, and one between two kernels of a tile is there only once."""
    own = [
        terminal
        for kernel in layout.cores[core]
        for terminal in kernel.terminals
        if terminal.link == "buffer"
    ]
    inner = [
        each
        for each in own
        if (net := layout.graph.feeding.get(layout.ends[each])) and net.source.node is core
    ]
    # Both ends of an inner buffer have reserved two halves, so three of the four are spared.
    return sum(each.bytes for each in own if each.single_buffer) + 3 * sum(each.bytes for each in inner)


def _placed(layout: Layout) -> Layout:
    layout.placement = place(layout.graph)
    layout.netlist = Netlist(layout.graph, layout.placement, route(layout.graph, layout.placement))
    return layout


def _tile_groups(design: AdfDesign) -> list[list[AdfKernel]]:
    """Kernels share a tile where constraints say so. Each group is in the order of the data's flow."""
    groups: dict[object, list[AdfKernel]] = {}
    for kernel in design.kernels.values():
        chain = [kernel]
        while not chain[-1].tile and chain[-1].beside and chain[-1].beside not in chain:
            chain.append(chain[-1].beside)
        groups.setdefault(chain[-1].tile or chain[-1], []).append(kernel)
    order: TopologicalSorter[object] = TopologicalSorter(dict.fromkeys(design.kernels.values(), ()))
    for link in design.links:
        order.add(link.target.node, link.source.node)
    try:
        rank = {node: number for number, node in enumerate(order.static_order())}
    except CycleError:
        rank = {}
    return [sorted(group, key=lambda kernel: rank.get(kernel, 0)) for group in groups.values()]


def _graph_of(design: AdfDesign, graph: Graph) -> Layout:
    """The programs declare ports and memory, and nothing else. To the array, all data are 32-bit words."""
    layout = Layout(graph)
    for group in _tile_groups(design):
        program = Program(hardware=graph.hardware)
        tile = next((kernel.tile for kernel in group if kernel.tile), None)
        core = graph.kernel(" + ".join(kernel.name for kernel in group), program, tile=tile)
        if len(group) > 1 and (load := sum(kernel.ratio for kernel in group)) > 1 + 1e-6:
            raise InputError(
                f"The kernels {core.name} share a tile, but their runtime ratios add up to {load:g}. Move one."
            )
        layout.cores[core] = group
        for kernel in group:
            if held := sum(map(len, kernel.arguments)):
                program.memory(kernel.name, held, "int8")
            for terminal in kernel.terminals:
                name = str(terminal) if len(group) > 1 else f"{terminal.side}[{terminal.index}]"
                _declare(program, name, terminal)
                if terminal.link != "parameter":
                    layout.ends[terminal] = core[name]
    switches = {each: graph.switch(each.name, each.kind, each.branches) for each in design.switches.values()}
    for port in design.ports.values():
        end = graph.edge(port.name, port.is_input, 1, "int32", port.width_bits, port.clock_mhz, port.is_gmio)
        assert isinstance(end.node, Edge)
        layout.edges[port] = end.node
    for link in design.links:
        for terminal in (link.source, link.target):
            if isinstance(node := terminal.node, AdfSwitch):
                is_trunk = (terminal.side == "out") == (node.kind == "merge")
                layout.ends[terminal] = End(switches[node], TRUNK if is_trunk else str(terminal.index))
            elif isinstance(node, FabricPort):
                layout.ends[terminal] = End(layout.edges[node])
        if link.source.link != "parameter":
            graph.connect(layout.ends[link.source], layout.ends[link.target], depth=link.depth_words)
    return layout


def _declare(program: Program, name: str, terminal: Terminal) -> None:
    is_input = terminal.side == "in"
    if terminal.link == "parameter":
        program.parameter(name, terminal.bytes, "int8", synchronous=not terminal.asynchronous)
    elif terminal.link == "buffer":
        (program.buffer_in if is_input else program.buffer_out)(name, terminal.bytes // 4, "int32")
        program.ports[name].halves = 1 if terminal.single_buffer else 2
    elif terminal.link == "cascade":
        (program.cascade_in if is_input else program.cascade_out)(name, "int32")
    else:
        (program.stream_in if is_input else program.stream_out)(name, "int32")
