"""The low-latency Fourier transform of the thesis's appendix A.

Each tile sums every chunk of samples for its own bins as the samples pass along a cascade. When a
chunk ends, it combines the latest chunks into the transform of the latest N samples (eq. A.3).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.aie.graph import Graph
from twin.aie.hardware import FLOAT_LANES, VC1902, Hardware
from twin.aie.kernels.links import Sender, read_pieces, spans
from twin.aie.placement import shortfall
from twin.aie.program import Program
from twin.aie.simulation import Simulation
from twin.aie.vectors import Vector
from twin.models.errors import InputError

_BINS_IN_VECTOR = FLOAT_LANES // 2
_REAL, _IMAGINARY, _SWAPPED = 0x66442200, 0x77553311, 0x67452301


class FourierTransform:
    """`length` real samples in `chunks` chunks, to the given bins: all up to half the length by default."""

    def __init__(
        self,
        length: int,
        chunks: int,
        bins: range | None = None,
        bins_per_tile: int = 8,
        clock_mhz: float = 1250,
        hardware: Hardware = VC1902,
    ) -> None:
        self.bins = range(length // 2 + 1) if bins is None else bins
        if (
            min(length, chunks, bins_per_tile, len(self.bins)) < 1
            or length % (chunks * FLOAT_LANES)
            or bins_per_tile % _BINS_IN_VECTOR
        ):
            raise InputError(
                f"A transform of {length} samples in {chunks} chunks, to {len(self.bins)} bins at "
                f"{bins_per_tile} a tile, cannot be built. Make a chunk a multiple of {FLOAT_LANES} samples, "
                f"and a tile's bins one of {_BINS_IN_VECTOR}."
            )
        self.chunk = length // chunks
        groups = [self.bins[first : first + count] for first, count in spans(len(self.bins), bins_per_tile)]
        for needed, available, resource in (
            (len(groups) + 1, hardware.columns * hardware.rows, "tiles"),
            (
                8 * bins_per_tile * (self.chunk + 2 * chunks),
                hardware.reachable_bytes,
                "bytes of tables on a tile",
            ),
        ):
            if needed > available:
                raise shortfall(
                    "The transform", needed, available, resource, "Change the bins or the chunks."
                )
        self.graph = graph = Graph(clock_mhz, hardware=hardware)
        kernel = graph.kernel("batch", _batcher(hardware), kind="shift")
        graph.connect(graph.input("samples", self.chunk), kernel["in"])
        for number, group in enumerate(groups):
            program = _transformer(
                length, chunks, group, number * bins_per_tile, group is groups[-1], hardware
            )
            previous, kernel = kernel, graph.kernel(f"bins from {group.start}", program, kind="fourier")
            graph.connect(previous["out"], kernel["in"])
        graph.output("bins", kernel["out"], 2 * len(self.bins), width_bits=128)
        self.simulation = Simulation(graph, compiled=True)

    def __call__(self, samples: ArrayLike) -> NDArray[np.complex64]:
        """One transform for each chunk, of the `length` samples that end with it. Earlier samples count as zero."""
        return self.simulation.run({"samples": samples}).outputs["bins"].view(np.complex64)


def _batcher(hardware: Hardware) -> Program:
    k = Program("forever", hardware)
    k.write(k.cascade_out("out"), k.read(k.stream_in("in"), FLOAT_LANES))
    return k


def _phases(bins: range, steps: int, period: int) -> NDArray[np.float32]:
    """exp(-2 pi i k j / period) for each step j, with the bins k padded to whole vectors."""
    turns = np.outer(np.arange(steps), np.pad(bins, (0, -len(bins) % _BINS_IN_VECTOR))) % period / period
    return np.asarray(np.exp(-2j * np.pi * turns), np.complex64).view(np.float32)


def _transformer(
    length: int, chunks: int, bins: range, bins_before: int, last: bool, hardware: Hardware
) -> Program:
    k = Program("forever", hardware)
    chunk, pieces = length // chunks, spans(2 * len(bins), FLOAT_LANES)
    width = FLOAT_LANES * len(pieces)
    within, between = (
        k.table("within", _phases(bins, chunk, length)),
        k.table("between", _phases(bins, chunks, chunks)),
    )
    source = k.cascade_in("in")
    sender = Sender(
        k, "out", "stream" if last else "cascade", 2 * (bins_before + len(bins)) + (0 if last else chunk)
    )
    sums = [k.constant(0)] * len(pieces)
    for batch in k.loop(chunk // FLOAT_LANES):
        samples = k.read(source)
        if not last:
            sender.put(samples)
        for lane in range(FLOAT_LANES):
            row = (batch * FLOAT_LANES + lane) * width
            sums = [
                k.fpmac(total, k.load(within, row + start), samples[lane])
                for total, (start, _) in zip(sums, pieces, strict=True)
            ]
    history = k.memory("chunks", chunks * width)
    results = [k.constant(0)] * len(pieces)
    for age in k.loop(chunks):
        for index, (start, _) in enumerate(pieces):
            value = sums[index] if age == chunks - 1 else k.load(history, (age + 1) * width + start)
            k.store(history, age * width + start, value)
            results[index] = _complex_mac(k, results[index], value, k.load(between, age * width + start))
    for _, piece in read_pieces(k, source, 2 * bins_before):
        sender.put(piece)
    for result, (_, size) in zip(results, pieces, strict=True):
        sender.put(result[:size])
    return k


def _complex_mac(k: Program, total: Vector, x: Vector, z: Vector) -> Vector:
    total = k.fpmac(total, x, z.shuffle(_REAL))
    return k.fpmac(total, x.shuffle(_SWAPPED), z.shuffle(_IMAGINARY), negate=0x55)
