"""Leads every stream through the switches, within the number of links between tiles and to the fabric."""

from collections import Counter, deque
from dataclasses import dataclass, field

from twin.aie.graph import TRUNK, Edge, End, Graph, Kernel, Net, Node, PacketSwitch, Tile
from twin.aie.placement import Placement, anchor, is_outside, shortfall
from twin.models.errors import InputError

INTERFACE_ROW = -1


@dataclass
class Routes:
    switches: dict[End, int] = field(default_factory=dict)
    """How many switches lie before each end that a stream feeds."""
    links: Counter[tuple[Tile, Tile]] = field(default_factory=Counter)
    interfaces: list[Tile] = field(default_factory=list)


@dataclass
class _Tree:
    """One set of links: a broadcast or a split leads out from its root, and a merge in to it."""

    root: Node
    inward: bool
    leaves: dict[End, Node] = field(default_factory=dict)


def route(graph: Graph, placement: Placement) -> Routes:
    router = _Router(graph, placement)
    trees: dict[Net | Node, _Tree] = {}
    for net in graph.nets.values():
        if net in placement.shared or net.source.link == "cascade":
            continue
        source = net.source.node
        for target in net.targets:
            on_trunk = TRUNK in (net.source.name, target.name)
            if stays_in_fabric(source, target.node) or (
                on_trunk and anchor(graph, source) is anchor(graph, target.node)
            ):
                router.result.switches[target] = 0
            elif isinstance(target.node, PacketSwitch) and target.node.kind == "merge":
                tree = trees.setdefault(target.node, _Tree(anchor(graph, target.node), True))
                tree.leaves[target] = anchor(graph, source)
            else:
                key = source if isinstance(source, PacketSwitch) else net
                tree = trees.setdefault(key, _Tree(anchor(graph, source), False))
                tree.leaves[target] = anchor(graph, target.node)
    # Short links have the fewest ways to go.
    for tree in sorted(trees.values(), key=lambda tree: len(tree.leaves)):
        router.route(tree)
    return router.result


def stays_in_fabric(source: Node, target: Node) -> bool:
    return is_outside(source) and is_outside(target) and Kernel in (type(source), type(target))


class _Router:
    def __init__(self, graph: Graph, placement: Placement) -> None:
        self.hardware, self.tiles = graph.hardware, placement.tiles
        self.result = Routes()
        self.ports_used: Counter[tuple[int, bool]] = Counter()

    def route(self, tree: _Tree) -> None:
        inside = [
            self.tiles[n]
            for n in (tree.root, *tree.leaves.values())
            if isinstance(n, Kernel) and n in self.tiles
        ]
        middle = (
            sorted(tile[0] for tile in inside)[len(inside) // 2] if inside else self.hardware.columns // 2
        )
        root = self._tile(tree.root, middle, entering=not tree.inward)
        leaves = {end: self._tile(node, middle, entering=tree.inward) for end, node in tree.leaves.items()}
        parents = self._search(root, set(leaves.values()), tree.inward)
        used = set()
        for end, tile in leaves.items():
            if tile not in parents:
                raise InputError(
                    f"The stream to {end} needs 1 more link between switches than is free on any way to tile "
                    f"{tile}. Share links with packets, or place the kernels further apart."
                )
            switches = 1
            while tile != root:
                used.add((tile, parents[tile]) if tree.inward else (parents[tile], tile))
                tile, switches = parents[tile], switches + 1
            self.result.switches[end] = switches
        self.result.links.update(used)

    def _tile(self, node: Node, near_column: int, entering: bool) -> Tile:
        if not is_outside(node):
            assert isinstance(node, Kernel)
            return self.tiles[node]
        hardware = self.hardware
        first = (hardware.columns - hardware.plio_columns + 1) // 2
        columns = sorted(range(first, first + hardware.plio_columns), key=lambda c: abs(c - near_column))
        limit = hardware.plio_inputs_per_column if entering else hardware.plio_outputs_per_column
        ports = 2 if not isinstance(node, Edge) or node.width_bits == 128 else 1
        # More streams than a column has links to the array would only block each other's way.
        for allowed in (hardware.links_elsewhere, limit):
            for column in columns:
                if self.ports_used[column, entering] + ports <= allowed:
                    self.ports_used[column, entering] += ports
                    self.result.interfaces.append((column, INTERFACE_ROW))
                    return column, INTERFACE_ROW
        total = limit * hardware.plio_columns
        resource = f"PLIO {'input' if entering else 'output'} ports"
        raise shortfall(
            f"With '{node.name}', the graph", total + ports, total, resource, "Share ports with packets."
        )

    def _search(self, root: Tile, wanted: set[Tile], inward: bool) -> dict[Tile, Tile]:
        """Breadth first over the links that are still free, until all wanted tiles are found."""
        hardware, links = self.hardware, self.result.links
        parents, frontier = {root: root}, deque([root])
        wanted.discard(root)
        while frontier and wanted:
            column, row = tile = frontier.popleft()
            for step in ((column, row + 1), (column, row - 1), (column + 1, row), (column - 1, row)):
                if step in parents or not (
                    0 <= step[0] < hardware.columns and INTERFACE_ROW <= step[1] < hardware.rows
                ):
                    continue
                start, end = (step, tile) if inward else (tile, step)
                if links[start, end] < (
                    hardware.links_north if end[1] > start[1] else hardware.links_elsewhere
                ):
                    parents[step] = tile
                    frontier.append(step)
                    wanted.discard(step)
        return parents
