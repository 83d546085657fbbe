"""VCD waveforms of the event engine: for each stage, what it offers, how full it is and what it dropped."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vcd import VCDWriter

from twin.models.block import Word
from twin.models.graph import Graph
from twin.output import replacing

_SIGNALS = (("valid", "wire", 1), ("turn", "integer", 32), ("data", "real", 64), ("fill", "integer", 32))


class Waveform:
    def __init__(self, writer: VCDWriter, graph: Graph) -> None:
        self._writer = writer
        self._signals = {
            node.name: [
                writer.register_var(("twin", re.sub(r"\W", "_", node.name)), name, kind, size, init=0)
                for name, kind, size in (*_SIGNALS, ("dropped", "integer", 64))
            ]
            for node in graph.nodes
        }

    def change(
        self, stage: str, time_fs: int, turn: int | None, values: Word | None, fill: int, dropped: int
    ) -> None:
        """`turn` and `values` are those of the item on offer; the data of the last watched one stays shown."""
        data = None if values is None else float(values[0])
        for signal, value in zip(
            self._signals[stage], (turn is not None, turn, data, fill, dropped), strict=True
        ):
            if value is not None:
                self._writer.change(signal, time_fs, value)


@contextmanager
def open_waveform(path: Path | None, graph: Graph) -> Iterator[Waveform | None]:
    if path is None:
        yield None
        return
    with replacing(path) as partial, partial.open("w") as file, VCDWriter(file, timescale="1 fs") as writer:
        yield Waveform(writer, graph)
