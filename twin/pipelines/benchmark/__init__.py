"""The policy benchmarking platform (thesis 4.4.2): a rate limiter, a graph, and timestamps at both ends."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.aie.graph import Graph
from twin.aie.kernels.signal import dot_product
from twin.aie.mapping import Deployment
from twin.aie.search import GraphTiming
from twin.aie.settings import AieSettings
from twin.aie.simulation import Simulation
from twin.controllers.timing import graph_stage
from twin.models.block import Block, Word
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.network import Floats
from twin.models.part import Setup, register
from twin.models.settings import FileName
from twin.models.timing import Source
from twin.networks import read_policy
from twin.networks.files import FileVersions, file_versions
from twin.scenario.schema import PipelineKind

_MOST_VALUES = 10**7


@register("pipeline", "benchmark")
class Benchmark(PipelineKind):
    """A step is one vector of random values, sent at a word each fabric cycle. A held-up source waits."""

    analysis = "twin.pipelines.benchmark.analysis:BenchmarkAnalysis"
    criteria = "twin.pipelines.benchmark.analysis:BenchmarkCriteria"

    model: FileName | None = None
    """An ONNX file or a Stable-Baselines3 zip. Without one, the graph is a single dot product."""
    length: int = Field(64, ge=1, le=4096)
    """Of the dot product."""
    rate_mhz: float = Field(1.0, ge=1e-4, le=2000)
    """Vectors offered. The period is rounded to whole fabric cycles, and is at least a vector's words."""

    def subject_of(self, setup: Setup) -> Subject:
        versions = file_versions(Path(self.model)) if self.model else ()
        try:
            return _subject(self.model, versions, self.length, setup.scenario.aie, setup.fabric.clock_mhz)
        except InputError as error:
            place = f"pipeline.model = '{self.model}', " * bool(self.model)
            raise InputError(f"{place}fabric.clock_mhz = {setup.fabric.clock_mhz:g}: {error}") from None

    def period_cycles(self, setup: Setup) -> int:
        """In the fabric."""
        return max(round(setup.fabric.clock_mhz / self.rate_mhz), self.subject_of(setup).words)

    def measure(self, setup: Setup) -> Timestamps:
        subject = self.subject_of(setup)
        if setup.steps * max(subject.values) > _MOST_VALUES:
            raise InputError(
                f"episode.steps = {setup.steps}: that many vectors of {max(subject.values)} values are more than "
                f"the {_MOST_VALUES:,} that the platform holds. Use fewer."
            )
        vectors = setup.generator("vectors").standard_normal((setup.steps, subject.values[0]), np.float32)
        return subject.measure(vectors, self.period_cycles(setup))

    def loop(self, setup: Setup) -> Loop:
        """As a closed loop sees the graph: whole vectors through its latency, interval and capacity."""
        measured, period = self.measure(setup), self.period_cycles(setup)
        stage = graph_stage("controller", self.subject_of(setup).timing(), setup)
        width = measured.outputs.shape[1]
        blocks = [
            Block("vectors", (), _replay, (measured.vectors,), measured.vectors.shape[1]),
            Block("rate limiter", [Source("rate limiter", setup.fabric_clock, period)]),
            Block("controller", [stage], _replay, (measured.outputs,), width),
        ]
        return Loop(blocks, setup.fabric_clock.scaled("vectors", 1, period), setup.steps, width)


@dataclass(frozen=True)
class Timestamps:
    """The graph's own simulation, word by word. The timestamps are shaped (vectors, words)."""

    vectors: Floats
    outputs: Floats
    accepted_ns: NDArray[np.float64]
    produced_ns: NDArray[np.float64]

    @property
    def latency_ns(self) -> NDArray[np.float64]:
        """From a vector's first word being accepted to its result's last word."""
        return self.produced_ns[:, -1] - self.accepted_ns[:, 0]


@dataclass(frozen=True)
class Subject:
    """The graph under test, between the ports "input" and "output"."""

    simulation: Simulation
    deployment: Deployment | None
    values: tuple[int, int]
    """In a vector and in a result."""

    @property
    def words(self) -> int:
        return self.simulation.graph.edges[0].words

    def timing(self) -> GraphTiming:
        simulation = self.simulation
        latency, interval = simulation.latency_cycles(), math.ceil(simulation.interval_cycles())
        return GraphTiming(
            latency, interval, max(math.ceil(simulation.capacity("input")), latency // interval + 2)
        )

    def measure(self, vectors: Floats, period_cycles: int) -> Timestamps:
        graph = self.simulation.graph
        period = period_cycles * graph.clock_mhz / graph.fabric_mhz
        if self.deployment:
            outputs, run = self.deployment.run(vectors, period)
        else:
            run = self.simulation.run({"input": vectors}, period)
            outputs = run.outputs["output"].astype(np.float32)
        accepted, produced = (run.word_cycles[port] * 1000 / graph.clock_mhz for port in ("input", "output"))
        return Timestamps(
            vectors, np.ascontiguousarray(outputs.reshape(len(vectors), -1)), accepted, produced
        )


@lru_cache(maxsize=4)
def _subject(
    model: str | None, versions: FileVersions, length: int, settings: AieSettings, fabric_mhz: float
) -> Subject:
    if model:
        network = read_policy(model, unroll=True)
        deployment = Deployment(network, settings, fabric_mhz=fabric_mhz)
        return Subject(
            deployment.simulation,
            deployment,
            (math.prod(network.input_shape), math.prod(network.output_shape)),
        )
    graph = Graph(settings.clock_mhz, fabric_mhz)
    kernel = graph.kernel(
        "dot product", dot_product(length), {"weights": np.full(length, 1 / length)}, "dense"
    )
    graph.connect(graph.input("input", length), kernel["in"])
    graph.output("output", kernel["out"], 1)
    return Subject(Simulation(graph, compiled=True), None, (length, 1))


@inlined
def _replay(state: tuple[Floats], turn: int, x: Word, y: Word) -> None:
    rows = state[0]
    for index in range(rows.shape[1]):
        y[index] = rows[turn, index]
