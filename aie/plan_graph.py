"""Builds a plan's kernels and links. A chain is linked as the settings say; branches travel by stream."""

from collections import Counter
from collections.abc import Iterator

from twin.aie.graph import End, Graph
from twin.aie.gru_graph import add_gru
from twin.aie.hardware import BITS, FLOAT_LANES, WORD_BITS
from twin.aie.kernels.integers import type_of
from twin.aie.kernels.links import Sender, Source, read_pieces, receive, spans
from twin.aie.placement import shortfall
from twin.aie.plan import INPUT, NetworkPlan, Wire
from twin.aie.program import Program, Repeat
from twin.aie.settings import AieSettings
from twin.aie.stages import LayerStage, add_stage
from twin.aie.vectors import Link, Vector
from twin.models import network as n

_AMPLE_FIFO_WORDS = 2048
"""A shortcut's FIFO is made deeper only to hold one whole message."""


def add_plan(graph: Graph, plan: NetworkPlan, entry: End, settings: AieSettings) -> End:
    """Adds the kernels after the stream `entry`, and returns the stream of results."""
    _check_tiles(plan, graph)
    steps = plan.steps
    readers = Counter([plan.wire.source, *(wire.source for step in steps for wire in step.inputs)])
    has_state = any(isinstance(step.work, n.Gru | n.Previous) for step in steps)
    repeat: Repeat = "forever" if has_state else "until_stop"
    links: dict[int, Link] = {
        source: settings.link
        for step in steps
        if isinstance(step.work, LayerStage)
        and len(step.work.parts) == 1
        and (source := step.inputs[0].source) != INPUT
        and isinstance(steps[source].work, LayerStage)
        and readers[source] == 1
    }
    ends, depths = {INPUT: entry}, {INPUT: 0}
    states: list[tuple[End, Wire]] = []
    for number, step in enumerate(steps):
        work, first = step.work, step.inputs[0]
        depths[number] = (
            0 if isinstance(work, n.Previous) else 1 + max(depths[wire.source] for wire in step.inputs)
        )
        if isinstance(work, n.Previous):
            kernel = graph.kernel(work.name, _state(len(first.order), graph), kind="state")
            states.append((kernel["in"], first))
            ends[number] = kernel["out"]
        elif isinstance(work, n.Join):
            kernel = graph.kernel(work.name, _join(work, len(first.order), repeat, graph), kind="join")
            for port, wire in zip(("first", "second"), step.inputs, strict=True):
                # A shortcut holds its messages until the longer way has caught up.
                words = _fifo_words(graph, wire, depths[number] - depths[wire.source], work.name)
                graph.connect(ends[wire.source], kernel[port], depth=words)
            ends[number] = kernel["out"]
        elif isinstance(work, n.Gru):
            ends[number] = add_gru(graph, work, ends[first.source], settings)
        else:
            pair = links.get(first.source, "stream"), links.get(number, "stream")
            words = _fifo_words(graph, first, 1, work.name) if readers[first.source] > 1 else 0
            ends[number] = add_stage(graph, work, ends[first.source], pair, repeat, fifo_words=words)
    for end, wire in states:
        graph.connect(ends[wire.source], end, depth=_fifo_words(graph, wire, 1, end.node.name))
    return ends[plan.wire.source]


def _check_tiles(plan: NetworkPlan, graph: Graph) -> None:
    """Before the kernels are written, which takes long for the thousands of layers of an unrolled window."""
    needed = sum(len(step.work.parts) if isinstance(step.work, LayerStage) else 1 for step in plan.steps)
    if needed > (tiles := graph.hardware.columns * graph.hardware.rows):
        remedy = "Use a smaller network or a denser mapping."
        raise shortfall("The network", needed, tiles, "tiles for its layers", remedy)


def _fifo_words(graph: Graph, wire: Wire, messages: int, name: str) -> int:
    words, deepest = (
        -(-len(wire.order) * BITS[type_of(wire.grid)] // WORD_BITS),
        graph.hardware.dma_fifo_words - 1,
    )
    if words > deepest:
        raise shortfall(
            f"The branch into '{name}'", words, deepest, "words of FIFO", "Use smaller tensors there."
        )
    return max(words, min(messages * words, _AMPLE_FIFO_WORDS))


def joined(k: Program, layer: n.Join, count: int, first: Source, second: Source) -> Iterator[Vector]:
    """`count` is the size of the first operand."""
    pieces = spans(count, FLOAT_LANES)
    if layer.kind == "concatenate":
        yield from (first(*span) for span in pieces)
        yield from (second(*span) for span in spans(layer.size, FLOAT_LANES))
        return
    operations = {
        "add": k.fpadd,
        "subtract": k.fpsub,
        "multiply": k.fpmul,
        "maximum": k.fpmax,
        "minimum": k.fpmin,
    }
    for index in k.loop(len(pieces)):
        yield operations[layer.kind](first(*pieces[index]), second(*pieces[index]))  # type: ignore[operator]


def _join(layer: n.Join, count: int, repeat: Repeat, graph: Graph) -> Program:
    k = Program(repeat, graph.hardware)
    first, second = receive(k, "first", "stream", count), receive(k, "second", "stream", layer.size)
    sender = Sender(k, "out", "stream", layer.output_shape((count,))[0])
    for vector in joined(k, layer, count, first, second):
        sender.put(vector)
    return k


def _state(count: int, graph: Graph) -> Program:
    """Sends what it holds, and then waits for the next value."""
    k = Program("forever", graph.hardware)
    memory, sender = k.memory("state", count), Sender(k, "out", "stream", count)
    for span in spans(count, FLOAT_LANES):
        sender.put(k.load(memory, *span))
    for start, piece in read_pieces(k, k.stream_in("in"), count):
        k.store(memory, start, piece)
    return k
