"""Pictures of a graph on the array: where its kernels lie, and what each does when."""

from collections import defaultdict

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from twin.aie.graph import Kernel
from twin.aie.routing import INTERFACE_ROW
from twin.aie.simulation import Simulation
from twin.formatting import Summary
from twin.infer.aie import headline, kernel_table, remarks
from twin.results.page import Section, Table, new_figure

_STALLS = {"stream": "#d6e4f0", "cascade": "#fde3c4", "lock": "#e3d7ee", "parameter": "#dddddd"}
_WORKING = "#1f5f8b"
_MOST_ROWS = 32


def report_sections(simulation: Simulation, summary: Summary) -> list[Section]:
    header, rows = kernel_table(summary["kernels"])
    meaning = (
        "Latency runs from the first word in to the last word out, for one sample through the idle graph. "
        "The interval is the time between results at the highest rate."
    )
    if len(rows) > _MOST_ROWS:
        meaning += " The timeline shows a few kernels of each kind."
    return [
        Section(
            "Timing",
            "\n".join([headline(summary), *remarks(summary), meaning]),
            [timeline_figure(simulation)],
        ),
        Section("Placement", "Wider lines carry more streams.", [placement_figure(simulation)]),
        Section(
            "Kernels",
            "Cycles for one inference. Empty cycles issue nothing, as they wait for an operand or a loop's set-up. "
            "Stalls are counted at the highest rate.",
            tables=[Table(header, rows, folded=len(rows) > _MOST_ROWS)],
        ),
    ]


def placement_figure(simulation: Simulation) -> Figure:
    """The tiles in use, by kind of kernel, and the links between them."""
    tiles, hardware = simulation.placement.tiles, simulation.graph.hardware
    columns = [column for column, _ in (*tiles.values(), *simulation.routes.interfaces)]
    margin = max(2, (22 - max(columns) + min(columns)) // 2)
    left, right = max(min(columns) - margin, 0), min(max(columns) + margin, hardware.columns - 1)
    figure, axes = new_figure(height_in=1.2 + 76 / (right - left + 1))
    kinds = dict.fromkeys(kernel.kind for kernel in tiles)
    colours = {kind: colormaps["Set2"](number % 8) for number, kind in enumerate(kinds)}
    filled = {tile: colours[kernel.kind] for kernel, tile in tiles.items()}
    filled |= dict.fromkeys(simulation.routes.interfaces, (0.45, 0.45, 0.45, 1))
    for column in range(left, right + 1):
        for row in range(INTERFACE_ROW, hardware.rows):
            colour = filled.get((column, row), "#f1f1f1")
            axes.add_patch(Rectangle((column - 0.44, row - 0.44), 0.88, 0.88, color=colour, linewidth=0))
    links = simulation.routes.links
    axes.add_collection(
        LineCollection(list(links), linewidths=[0.3 + 0.3 * n for n in links.values()], color="#333333")
    )
    legend: list[Artist] = [Patch(color=colour, label=kind) for kind, colour in colours.items()]
    legend += [Patch(color="0.45", label="PLIO"), Line2D([], [], color="#333333", label="stream")]
    direct = defaultdict(list)
    for net in simulation.graph.nets.values():
        if net.source.link == "cascade" or net in simulation.placement.shared:
            ends = (net.source.node, next(iter(net.targets)).node)
            direct[net.source.link].append([tiles[node] for node in ends if isinstance(node, Kernel)])
    for link, segments in direct.items():
        colour = "#c0392b" if link == "cascade" else "#6c3483"
        shifted = [[(column + 0.15, row + 0.15) for column, row in segment] for segment in segments]
        axes.add_collection(LineCollection(shifted, linewidths=2, color=colour))
        legend.append(Line2D([], [], color=colour, label=link))
    axes.set(
        xlim=(left - 0.5, right + 0.5),
        ylim=(-1.5, hardware.rows - 0.5),
        xlabel="column",
        ylabel="row",
        aspect=1,
    )
    axes.set_yticks(range(INTERFACE_ROW, hardware.rows), ["PL", *map(str, range(hardware.rows))], fontsize=7)
    axes.locator_params(axis="x", integer=True)
    axes.grid(False)
    figure.legend(handles=legend, loc="outside upper center", ncols=min(len(legend), 7), frameon=False)
    return figure


def timeline_figure(simulation: Simulation) -> Figure:
    """One sample through the idle graph."""
    run, cycle_ns = simulation.run(1, trace=True), 1000 / simulation.graph.clock_mhz
    end = max(int(cycles.max()) for cycles in run.word_cycles.values())
    stalls: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for name, cause, start, stop in run.trace:
        if cause != "end" and stop > 0:
            stalls[name].append((cause, max(start, 0), stop))
    kernels = sorted(
        simulation.graph.kernels,
        key=lambda k: max((stop for _, _, stop in stalls[k.name] if stop <= end), default=0),
    )
    names = [kernel.name for kernel in _representatives(kernels)]
    ports = {edge.name: run.word_cycles[edge.name][0] for edge in simulation.graph.edges}
    inputs = [edge.name for edge in simulation.graph.edges if edge.is_input]
    labels = [*inputs, *names, *(name for name in ports if name not in inputs)]
    figure, axes = new_figure(height_in=1.3 + 0.2 * len(labels))
    for row, name in enumerate(labels):
        if name in ports:
            axes.vlines(ports[name] * cycle_ns, row - 0.4, row + 0.4, color="black", linewidth=0.8)
            continue
        axes.broken_barh(
            [(0, max(run.halted_cycles[name], 0) * cycle_ns)], (row - 0.4, 0.8), color=_WORKING, linewidth=0
        )
        for cause, colour in _STALLS.items():
            spans = [
                (start * cycle_ns, (stop - start) * cycle_ns)
                for kind, start, stop in stalls[name]
                if kind == cause
            ]
            axes.broken_barh(spans, (row - 0.4, 0.8), color=colour, linewidth=0)
    axes.set_yticks(
        range(len(labels)), [label if len(label) <= 40 else f"…{label[-39:]}" for label in labels], fontsize=8
    )
    axes.set(xlim=(0, 1.02 * end * cycle_ns), ylim=(len(labels) - 0.4, -0.6), xlabel="time (ns)")
    axes.grid(False, axis="y")
    seen = {cause for spans in stalls.values() for cause, _, _ in spans}
    legend = [
        Patch(color=colour, label=f"waits for a {cause}")
        for cause, colour in _STALLS.items()
        if cause in seen
    ]
    figure.legend(
        handles=[Patch(color=_WORKING, label="works"), *legend],
        loc="outside upper center",
        ncols=5,
        frameon=False,
    )
    return figure


def _representatives(kernels: list[Kernel]) -> list[Kernel]:
    """All of a small graph. Of a large one, evenly spaced kernels of each kind, and the last of all."""
    if len(kernels) <= _MOST_ROWS:
        return kernels
    kinds, chosen = {kernel.kind for kernel in kernels}, {kernels[-1]}
    for kind in kinds:
        alike = [kernel for kernel in kernels if kernel.kind == kind]
        chosen.update(alike[:: -(-len(alike) * len(kinds) // _MOST_ROWS)])
    return [kernel for kernel in kernels if kernel in chosen]
