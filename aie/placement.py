"""Gives each kernel a tile, and its data a place in the memory that the tile can reach."""

from dataclasses import dataclass, field

import numpy as np

from twin.aie.graph import TRUNK, Edge, End, Graph, Kernel, Net, Node, PacketSwitch, Tile
from twin.aie.hardware import Hardware
from twin.models.errors import InputError


@dataclass
class Placement:
    tiles: dict[Kernel, Tile] = field(default_factory=dict)
    held_bytes: dict[Kernel, dict[Tile, int]] = field(default_factory=dict)
    """What each kernel occupies in each memory module."""
    shared: set[Net] = field(default_factory=set)
    """Buffers that both kernels reach, so that they need no DMA."""


def shortfall(what: str, needed: int, available: int, resource: str, remedy: str) -> InputError:
    return InputError(
        f"{what} needs {needed:,} {resource}, {needed - available:,} more than the {available:,} available. {remedy}"
    )


def modules_in_reach(tile: Tile, hardware: Hardware) -> list[Tile]:
    """Its own first. Cores and memories swap sides from row to row."""
    column, row = tile
    around = [tile, (column, row + 1), (column, row - 1), (column + (1 if row % 2 else -1), row)]
    return [(c, r) for c, r in around if 0 <= c < hardware.columns and 0 <= r < hardware.rows]


def cascade_successor(tile: Tile, hardware: Hardware) -> Tile:
    """The cascade runs right along even rows, left along odd ones, and up at the edges."""
    column, row = tile
    following = column + (-1 if row % 2 else 1)
    return (following, row) if 0 <= following < hardware.columns else (column, row + 1)


def place(graph: Graph) -> Placement:
    """Kernels are placed in the graph's order, each as near as possible to its placed partners."""
    hardware = graph.hardware
    kernels = [kernel for kernel in graph.kernels if not kernel.program.in_fabric]
    if len(kernels) > (tiles := hardware.columns * hardware.rows):
        raise shortfall(
            "The graph", len(kernels), tiles, "tiles", "Use a smaller network or a denser mapping."
        )
    for kernel in kernels:
        _check_ports(kernel, hardware)
    placer = _Placer(graph)
    for chain in sorted(
        _cascade_chains(graph, kernels), key=lambda chain: all(k.tile is None for k in chain)
    ):
        placer.place(chain)
    for net in graph.nets.values():
        placer.share_if_possible(net)
    for kernel in kernels:
        _check_dma(graph, kernel, placer.result)
    return placer.result


def needed_bytes(graph: Graph, kernel: Kernel) -> int:
    """With both halves of each buffer, and the FIFOs before it that are too deep for a switch."""
    total = kernel.program.own_bytes + sum(
        2 * port.region.bytes for port in kernel.program.buffers if port.region
    )
    for end in map(kernel.__getitem__, kernel.program.ports):
        depth = graph.feeding[end].targets[end] if end in graph.feeding else 0
        total += 4 * depth if depth >= graph.hardware.switch_fifo_words else 0
    return total


def _check_ports(kernel: Kernel, hardware: Hardware) -> None:
    program, what = kernel.program, f"The kernel '{kernel.name}'"
    for link, limit in (("stream", hardware.stream_ports), ("cascade", 1)):
        for is_input, side in ((True, "inputs"), (False, "outputs")):
            count = sum(port.link == link and port.is_input == is_input for port in program.ports.values())
            if count > limit:
                raise shortfall(what, count, limit, f"{link} {side}", "Use buffers or packets for some.")
    locks = 2 * len(program.buffers) + sum(parameter.locks for parameter in program.parameters.values())
    if locks > hardware.locks:
        raise shortfall(what, locks, hardware.locks, "locks", "Combine some of its parameters or buffers.")


def _check_dma(graph: Graph, kernel: Kernel, placement: Placement) -> None:
    for nets, side in ((graph.feeding, "input"), (graph.nets, "output")):
        ends = [kernel[port.name] for port in kernel.program.buffers]
        count = sum(end in nets and nets[end] not in placement.shared for end in ends)
        if count > (limit := graph.hardware.dma_channels):
            remedy = "Combine some buffers, or use streams."
            raise shortfall(f"The kernel '{kernel.name}'", count, limit, f"DMA {side} channels", remedy)


def _cascade_chains(graph: Graph, kernels: list[Kernel]) -> list[list[Kernel]]:
    following = {
        net.source.node: target.node
        for net in graph.nets.values()
        for target in net.targets
        if net.source.link == "cascade"
    }
    followers = set(following.values())
    chains = [[kernel] for kernel in kernels if kernel not in followers]
    for chain in chains:
        while isinstance(successor := following.get(chain[-1]), Kernel):
            chain.append(successor)
    if stranded := set(kernels).difference(*chains):
        name = min(kernel.name for kernel in stranded)
        raise InputError(
            f"The cascade through '{name}' runs in a circle, which no row does. Close it with a stream."
        )
    return chains


def anchor(graph: Graph, node: Node) -> Node:
    """A merge sits in the switch of its consumer, and a split in that of its producer."""
    seen = set()
    while isinstance(node, PacketSwitch) and node not in seen:
        seen.add(node)
        trunk = End(node, TRUNK)
        node = (
            next(iter(graph.nets[trunk].targets)) if node.kind == "merge" else graph.feeding[trunk].source
        ).node
    if isinstance(node, PacketSwitch):
        raise InputError(
            f"The packets through '{node.name}' run in a circle. Lead them to a kernel or a port."
        )
    return node


def is_outside(node: Node) -> bool:
    return isinstance(node, Edge) or (isinstance(node, Kernel) and node.program.in_fabric)


class _Placer:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.hardware = graph, graph.hardware
        self.result = Placement()
        self.all_tiles = [(c, r) for r in range(self.hardware.rows) for c in range(self.hardware.columns)]
        self.columns, self.rows = np.array(self.all_tiles).T
        self.free_bytes = dict.fromkeys(self.all_tiles, self.hardware.memory_bytes)
        self.taken: set[Tile] = set()
        self.partners: dict[Node, list[tuple[Node, float]]] = {node: [] for node in graph.nodes.values()}
        for net in graph.nets.values():
            for target in net.targets:
                merged = target.node.branches if isinstance(target.node, PacketSwitch) else 1
                one, other = anchor(graph, net.source.node), anchor(graph, target.node)
                self.partners[one].append((other, 1 / len(net.targets) / merged))
                self.partners[other].append((one, 1 / len(net.targets) / merged))

    def place(self, chain: list[Kernel]) -> None:
        needs = [needed_bytes(self.graph, kernel) for kernel in chain]
        for kernel, need in zip(chain, needs, strict=True):
            if need > (limit := self.hardware.reachable_bytes):
                remedy = "Spread its work over more kernels, or use smaller arrays."
                raise shortfall(f"The kernel '{kernel.name}'", need, limit, "bytes of data memory", remedy)
        least_missing = None
        for index in np.argsort(self._distances(chain), kind="stable").tolist():
            tiles = [self.all_tiles[index]]
            while len(tiles) < len(chain):
                tiles.append(cascade_successor(tiles[-1], self.hardware))
            if all(
                tile in self.free_bytes and tile not in self.taken and kernel.tile in (None, tile)
                for kernel, tile in zip(chain, tiles, strict=True)
            ):
                if not (missing := self._allot(chain, tiles, needs)):
                    return
                least_missing = min(missing, least_missing or missing)
        what = f"The kernel '{chain[0].name}'" if len(chain) == 1 else f"The cascade from '{chain[0].name}'"
        if least_missing:
            resource = "bytes of data memory within reach of a free tile"
            raise shortfall(what, sum(needs), sum(needs) - least_missing, resource, "Use a smaller network.")
        wanted = [kernel.tile for kernel in chain if kernel.tile]
        raise InputError(
            f"{what} needs {len(chain)} free tile(s) in a row{f' at {wanted}' if wanted else ''}, and the "
            f"{self.hardware.columns} x {self.hardware.rows} array has none. Move a kernel, or link with streams."
        )

    def _distances(self, chain: list[Kernel]) -> np.typing.NDArray[np.float64]:
        # A slight pull to the middle of the interface keeps the graph compact.
        cost = 0.01 * (np.abs(self.columns + len(chain) // 2 - self.hardware.columns // 2) + self.rows)
        for partner, weight in self.partners[chain[0]]:
            if is_outside(partner):
                cost = cost + weight * self.rows
            elif isinstance(partner, Kernel) and (tile := self.result.tiles.get(partner)):
                cost = cost + weight * (np.abs(self.columns - tile[0]) + np.abs(self.rows - tile[1]))
        if any(is_outside(partner) for partner, _ in self.partners[chain[-1]]):
            cost = cost + 0.005 * self.rows
        return np.asarray(cost, np.float64)

    def _allot(self, chain: list[Kernel], tiles: list[Tile], needs: list[int]) -> int:
        """Takes the tiles and their memory, or returns the bytes that are missing."""
        free, held = dict(self.free_bytes), {}
        for kernel, tile, need in zip(chain, tiles, needs, strict=True):
            # Spreading evenly leaves room in each module for the buffers shared with its owner.
            reach = [tile] if need <= free[tile] else modules_in_reach(tile, self.hardware)
            share = {}
            for left, module in zip(
                range(len(reach), 0, -1), sorted(reach, key=free.__getitem__), strict=True
            ):
                share[module] = min(free[module], -(-need // left))
                free[module] -= share[module]
                need -= share[module]
            if need:
                return need
            held[kernel] = share
        self.free_bytes = free
        self.taken.update(tiles)
        self.result.tiles.update(zip(chain, tiles, strict=True))
        self.result.held_bytes.update(held)
        return 0

    def share_if_possible(self, net: Net) -> None:
        """Both ends have reserved the buffer. If one's copy lies within the other's reach, one will do."""
        source, (target, *others) = net.source, net.targets
        if (
            net.dma
            or others
            or not (source.port and source.port.region and target.port and target.port.region)
        ):
            return
        if source.port.token_elements != target.port.token_elements:
            return
        size, tiles, held = 2 * source.port.region.bytes, self.result.tiles, self.result.held_bytes
        for keeper, guest in ((source.node, target.node), (target.node, source.node)):
            if not (
                isinstance(keeper, Kernel)
                and isinstance(guest, Kernel)
                and keeper in tiles
                and guest in tiles
            ):
                return
            if (
                sum(held[keeper].get(module, 0) for module in modules_in_reach(tiles[guest], self.hardware))
                >= size
            ):
                for module, amount in held[guest].items():
                    held[guest][module] -= min(amount, size)
                    size -= min(amount, size)
                self.result.shared.add(net)
                return
