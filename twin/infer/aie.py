"""The AI Engine as a target of `twin infer`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from twin.aie.graph import Graph, Kernel
from twin.aie.mapping import Deployment, parameter_arrays
from twin.aie.search import GraphTiming, search
from twin.aie.settings import AieSettings
from twin.aie.simulation import Simulation
from twin.formatting import Summary, table_text
from twin.infer import Inference
from twin.models.forward import forward
from twin.models.network import Floats, Network
from twin.models.settings import FileName
from twin.networks.bundled import read_network
from twin.networks.samples import as_the_model_gives, samples_for, sequences_of

if TYPE_CHECKING:
    from twin.results.page import Section

CAUSES = ("stream", "cascade", "lock", "memory")
_DRAWN_SAMPLES, _CHECKED_SAMPLES = 8, 64
_LISTED_KERNELS = 16


class Options(AieSettings):
    port_bits: Literal[32, 64, 128] = 32
    """The width of the PLIO ports."""
    statistics: FileName | None = None
    """A file saved by VecNormalize, or "none". By default a zip's are looked for beside it."""
    interval_ns: float | None = Field(None, gt=0)
    """The time between samples that the mapping should keep up with. Without it nothing is searched."""


def infer(model: Path, inputs: np.ndarray | None, options: Options) -> Inference:
    network = read_network(model, statistics=options.statistics)
    window = network.sequences and network.sequences.window_steps
    if (
        network.recurrent
        and window
        and inputs is not None
        and inputs.shape[1:] == (window * network.widths[0],)
    ):
        network = read_network(model, statistics=options.statistics, unroll=True)
    return infer_network(network, samples_for(network, inputs, _DRAWN_SAMPLES), options, inputs)


def infer_network(
    network: Network, samples: Floats, options: Options, inputs: np.ndarray | None = None
) -> Inference:
    """`inputs` is the array that the samples came from, whose shape tells a GRU's sequences apart."""
    deployment = _deployed(network, options)
    simulation, cycle_ns = deployment.simulation, 1000 / options.clock_mhz
    sequences = sequences_of(network, inputs, samples)
    runs = [deployment.run(sequence) for sequence in sequences]
    outputs = np.stack([values for values, _ in runs])
    times_ns = np.array([cycle_ns * deployment.output_cycles(run) for _, run in runs], np.float64)
    checked = sequences[0, :_CHECKED_SAMPLES]
    summary = summarize(simulation) | {
        "samples": len(samples),
        "largest_error": float(np.abs(outputs[0, : len(checked)] - forward(network, checked)).max()),
        "options": options.model_dump(),
        "notes": _notes(network),
    }

    def sections() -> Sequence[Section]:
        from twin.infer.aie_report import report_sections

        return report_sections(simulation, summary)

    outputs, times_ns = (as_the_model_gives(network, inputs, array) for array in (outputs, times_ns))
    return Inference(outputs, summary, _text(summary), sections, times_ns, parameter_arrays(deployment.graph))


def _deployed(network: Network, options: Options) -> Deployment:
    deployments: dict[Graph, Deployment] = {}

    def build(settings: AieSettings) -> Graph:
        deployment = Deployment(network, settings, options.port_bits)
        deployments[deployment.graph] = deployment
        return deployment.graph

    def measure(graph: Graph) -> GraphTiming:
        return GraphTiming(0, math.ceil(deployments[graph].simulation.interval_cycles()), 0)

    period_cycles = options.interval_ns * options.clock_mhz / 1000 if options.interval_ns else math.inf
    return deployments[search(build, measure, options, period_cycles).graph]


def _notes(network: Network) -> list[str]:
    if not (network.recurrent and network.sequences and (steps := network.sequences.window_steps)):
        return list(network.notes)
    window = f"These times are for one of the {steps} steps of the model's window. A loop unrolls the window instead."
    return [*network.notes, window]


def summarize(simulation: Simulation) -> Summary:
    """Of any graph. A kernel's cycles and stalls are those of one inference at the highest rate."""
    graph, placement = simulation.graph, simulation.placement
    latency, interval = simulation.latency_cycles(), simulation.interval_cycles()
    waits = simulation.steady_stalls()
    kernels = [_kernel(simulation, kernel, waits[kernel.name]) for kernel in graph.kernels]
    return {
        "target": "aie",
        "latency_ns": latency * 1000 / graph.clock_mhz,
        "interval_ns": interval * 1000 / graph.clock_mhz,
        "latency_cycles": latency,
        "interval_cycles": interval,
        "tiles": len(placement.tiles),
        "memory_bytes": sum(kernel["memory_bytes"] for kernel in kernels),
        "stall_cycles": {cause: sum(kernel["stall_cycles"][cause] for kernel in kernels) for cause in CAUSES},
        "kernels": kernels,
    }


def _kernel(simulation: Simulation, kernel: Kernel, waits: dict[str, float]) -> Summary:
    cycles, graph = kernel.program.cycles, simulation.graph
    ratio = graph.clock_mhz / graph.fabric_mhz if kernel.program.in_fabric else 1
    return {
        "name": kernel.name,
        "kind": kernel.kind,
        "cycles": round(cycles.total * ratio),
        "empty_cycles": round(cycles.empty_bundles * ratio),
        "stall_cycles": {cause: round((waits | {"memory": cycles.memory_stalls})[cause]) for cause in CAUSES},
        "tile": simulation.placement.tiles.get(kernel),
        "memory_bytes": sum(simulation.placement.held_bytes.get(kernel, {}).values()),
    }


def kernel_table(kernels: list[Summary]) -> tuple[list[str], list[list[object]]]:
    header = ["kernel", "kind", "tile", "cycles", "empty", *(f"{cause} stalls" for cause in CAUSES), "bytes"]
    return header, [
        [
            kernel["name"],
            kernel["kind"],
            ",".join(map(str, kernel["tile"] or ["fabric"])),
            kernel["cycles"],
            kernel["empty_cycles"],
            *kernel["stall_cycles"].values(),
            kernel["memory_bytes"],
        ]
        for kernel in kernels
    ]


def _busiest(kernels: list[Summary]) -> Summary:
    return max(kernels, key=lambda kernel: kernel["cycles"])


def headline(summary: Summary) -> str:
    busiest = _busiest(summary["kernels"])
    return (
        f"Latency {summary['latency_ns']:.1f} ns, interval {summary['interval_ns']:.1f} ns "
        f"({summary['interval_cycles']:.0f} cycles). "
        f"{summary['tiles']} tiles, {summary['memory_bytes'] / 1024:.0f} KiB. "
        f"The busiest kernel is '{busiest['name']}', at {busiest['cycles']} cycles."
    )


def remarks(summary: Summary) -> list[str]:
    notes = [
        f"Largest difference from the network in float64: {summary['largest_error']:.2g}.",
        *summary["notes"],
    ]
    if (wanted_ns := summary["options"]["interval_ns"]) and summary["interval_ns"] > wanted_ns:
        notes.append(f"No mapping was found for an interval of {wanted_ns:g} ns. This is the fastest.")
    return notes


def _text(summary: Summary) -> str:
    kernels, notes = summary["kernels"], remarks(summary)
    if len(kernels) > _LISTED_KERNELS:
        counts = Counter(each["kind"] for each in kernels)
        kernels = [_busiest([each for each in kernels if each["kind"] == kind]) for kind in counts]
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        notes.append(f"Shown is the busiest of each kind ({kinds}). --json and --out list all.")
    return "\n".join([headline(summary), "", table_text(*kernel_table(kernels)), "", *notes])
