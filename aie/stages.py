"""A layer as work for one tile or several, and the kernels that do it in a chain.

The parts of a split layer all hear the same broadcast. They join their results along a cascade,
each passing on what came before and adding its own.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from twin.aie.graph import End, Graph, Kernel
from twin.aie.hardware import BITS, FLOAT_LANES, WIDE_WORD_BITS, WORD_BITS, DataType, Hardware
from twin.aie.kernels.links import (
    Sender,
    Source,
    held,
    padded,
    read_pieces,
    receive,
    spans,
    vector_lanes,
    zero_filled,
)
from twin.aie.placement import shortfall
from twin.aie.program import Program, Repeat
from twin.aie.vectors import Link, Vector

MAX_OPERATIONS = 1_000_000
SPREADABLE = ("dense", "conv", "pool")
"""The kinds of stage that `tiles_per_layer` counts."""
_DEEPEST_PART_FIFO_WORDS = 1024
_WHOLE_MODULES = 3
"""A layer stays on one tile if it fits the memory above, below and in it; its row's neighbour needs the fourth."""


@dataclass(frozen=True)
class LayerPart:
    needs: range
    """The input elements that it reads."""
    outputs: int
    body: Callable[[Program, Source, Source | None], Iterable[Vector]]
    """Gets the input, and the sums to resume if any. Yields its outputs in order."""
    parameters: dict[str, ArrayLike] = field(default_factory=dict)
    own_bytes: int = 0
    resumes: bool = False
    """Whether it continues the sums of the part before it, in place of adding outputs."""
    operations: int = 0
    """About how many vector operations it takes."""


@dataclass(frozen=True)
class LayerStage:
    name: str
    kind: str
    inputs: int
    parts: Sequence[LayerPart]
    input_type: DataType = "float32"
    output_type: DataType = "float32"

    @property
    def outputs(self) -> int:
        return sum(part.outputs for part in self.parts if not part.resumes)

    @property
    def operations(self) -> int:
        """Each part also hears the whole input, and passes on about half of the output."""
        moves = (
            self.inputs * BITS[self.input_type] + self.outputs * BITS[self.output_type] // 2
        ) // WIDE_WORD_BITS
        return sum(part.operations + moves for part in self.parts)

    def largest_bytes(self, hardware: Hardware) -> int:
        """Of a part, with room for buffers at both ends."""
        return hardware.stack_bytes + max(
            part.own_bytes
            + (len(part.needs) * BITS[self.input_type] + part.outputs * BITS[self.output_type]) // 4
            + 256
            for part in self.parts
        )


def check_size(what: str, weights: int, bits: int, hardware: Hardware) -> None:
    """Refuses at once what no placement could hold. Parameters are stored twice."""
    needed, available = weights * bits // 4, hardware.columns * hardware.rows * hardware.memory_bytes
    if needed > available:
        raise shortfall(
            what, needed, available, "bytes of data memory on all tiles", "Use fewer or narrower layers."
        )


def check_work(stages: Sequence[LayerStage]) -> None:
    """Every operation is scheduled on its own, which takes time and memory."""
    if (needed := sum(stage.operations for stage in stages)) > MAX_OPERATIONS:
        resource = "vector operations in the simulator"
        raise shortfall(
            "The network", needed, MAX_OPERATIONS, resource, "Use narrower layers or smaller images."
        )


def fewest_parts(split: Callable[[int], LayerStage], at_least: int, hardware: Hardware) -> LayerStage:
    """One part if that fits. Otherwise enough for each to do with its own tile's memory, or as many as help."""
    stage = split(at_least)
    if at_least == 1 and stage.largest_bytes(hardware) <= _WHOLE_MODULES * hardware.memory_bytes:
        return stage
    count = at_least
    while (
        size := stage.largest_bytes(hardware)
    ) > hardware.memory_bytes and count <= hardware.columns * hardware.rows:
        count = max(count + 1, min(2 * count, count * size // hardware.memory_bytes))
        finer = split(count)
        if finer.largest_bytes(hardware) < size:
            stage = finer
    return stage


def add_stage(
    graph: Graph,
    stage: LayerStage,
    source: End,
    links: tuple[Link, Link],
    repeat: Repeat,
    carried: int = 0,
    first: bool = False,
    fifo_words: int = 0,
) -> End:
    """Adds the stage's kernels after `source`, and returns their output.

    `carried` elements of observation, padded to eights, lead every message. The `first` stage's input is them.
    `fifo_words` asks for a FIFO before the stage.
    """
    offset = 0 if first else padded(carried, FLOAT_LANES)
    previous: Kernel | None = None
    done, waiting_messages = padded(carried, FLOAT_LANES), 2
    for number, part in enumerate(stage.parts, 1):
        k = Program(repeat, graph.hardware)
        final, leads = number == len(stage.parts), carried and not previous
        unfinished = not final and stage.parts[number].resumes
        count = done + (padded(part.outputs, FLOAT_LANES) if unfinished else part.outputs)
        sender = Sender(k, "out", links[1] if final else "cascade", count, stage.output_type, signalled=final)
        needs = range(
            0 if leads else offset + part.needs.start, offset + max(part.needs.stop, first * leads * carried)
        )
        message = receive(k, "in", links[0], offset + stage.inputs, stage.input_type, needs)
        earlier: Iterable[Vector] = _observation(k, message, carried)
        resumed = None
        if previous:
            chain = k.cascade_in("chain", stage.output_type, vector_lanes(stage.output_type))
            resumed = held(k.read(chain, padded(part.outputs, FLOAT_LANES))) if part.resumes else None
            earlier = (piece for _, piece in read_pieces(k, chain, done))
        results = part.body(k, _shifted(message, offset), resumed)
        # Parts work at once, and only then join their results. Sums to be resumed go ahead of the rest.
        if unfinished:
            ordered = itertools.chain((zero_filled(k, x, FLOAT_LANES) for x in results), earlier)
        else:
            ordered = itertools.chain(
                earlier, _stored(k, results, part.outputs, stage.output_type) if previous else results
            )
        for vector in ordered:
            sender.put(vector)
        done += 0 if unfinished else part.outputs
        name = stage.name if len(stage.parts) == 1 else f"{stage.name}[{number - 1}]"
        kernel = graph.kernel(name, k, part.parameters, stage.kind)
        # Without FIFOs, the broadcast would hold every part until the last had joined its results.
        waiting_messages += part.resumes
        words = -(-(offset + stage.inputs) * BITS[stage.input_type] // WORD_BITS)
        depth = min(waiting_messages * words, _DEEPEST_PART_FIFO_WORDS) if len(stage.parts) > 1 else 0
        graph.connect(source, kernel["in"], depth=max(depth, fifo_words))
        if previous:
            graph.connect(previous["out"], kernel["chain"])
        previous = kernel
    assert previous
    return previous["out"]


def _shifted(source: Source, offset: int) -> Source:
    return lambda start, count: source(offset + start, count)


def _observation(k: Program, message: Source, count: int) -> Iterator[Vector]:
    return (zero_filled(k, message(*span), FLOAT_LANES) for span in spans(count, FLOAT_LANES))


def _stored(k: Program, vectors: Iterable[Vector], count: int, dtype: DataType) -> Iterator[Vector]:
    """Computes them now, and loads them again when they are asked for."""
    memory, position = k.memory("results", count, dtype), 0
    for vector in vectors:
        k.store(memory, position, vector)
        position += len(vector)
    return (k.load(memory, *span) for span in spans(count, vector_lanes(dtype)))
