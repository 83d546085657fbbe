"""`twin infer --target finn`: a quantised network as a streaming accelerator in the style of FINN."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from twin.formatting import Summary, columns_of, table_text
from twin.infer import Inference
from twin.models.fabric.dataflow import FinnSettings, build_dataflow
from twin.models.fabric.quantise import quantised
from twin.models.fabric.streaming import depth_for_full_rate, describe, limit_of, search
from twin.models.fabric.streamline import streamline
from twin.models.forward import errors, reference
from twin.models.network import Floats, Network
from twin.networks.bundled import read_network
from twin.networks.samples import as_the_model_gives, samples_for

if TYPE_CHECKING:
    from twin.results.page import Section

_MOST_LISTED = 12


class Options(FinnSettings):
    clock_mhz: float = Field(200.0, ge=0.1, le=2000)
    """Of the fabric."""
    statistics: str | None = None
    """A file saved by VecNormalize, or "none". By default a zip's are looked for beside it."""
    deadline_us: float = Field(100.0, gt=0, le=1e9)
    """The search stops at the first folding whose latency is within it."""


def infer(model: Path, inputs: np.ndarray | None, options: Options) -> Inference:
    network = read_network(model, options.widths_in_bits(1), options.statistics, unroll=True)
    result = infer_network(network, samples_for(network, inputs), options)
    return replace(result, outputs=as_the_model_gives(network, inputs, result.outputs[None]))


def infer_network(network: Network, samples: Floats, options: Options) -> Inference:
    exact = reference(network, samples)
    layers, changed = quantised(network, options.widths_in_bits(), samples)
    arithmetic = streamline(layers, network.input_shape)
    design = build_dataflow(layers, network.input_shape, options)
    streamed = search(design, options.clock_mhz, 1000 * options.deadline_us)
    outputs = arithmetic.run(samples)
    summary: Summary = {
        "target": "finn",
        "clock_mhz": options.clock_mhz,
        "latency_ns": streamed.latency_ns,
        "interval_ns": streamed.interval_ns,
        "deadline_us": options.deadline_us,
        "meets_deadline": streamed.latency_ns <= 1000 * options.deadline_us,
        "fifo_depth_for_full_rate": depth_for_full_rate(streamed, options.clock_mhz),
        "samples": len(samples),
        "notes": list(network.notes),
        "error": errors(outputs, exact),
        "quantised_here": changed,
        "on_host": [layer.name for layer in arithmetic.host_layers],
    } | describe(streamed.design)
    summary["fifos"] = {
        name.removesuffix("/fifo"): {"peak_fill": counts.peak_fill}
        for name, counts in streamed.counts.items()
        if name.endswith("/fifo")
    }

    findings = _findings(summary, limit_of(streamed.design), options)

    def sections() -> "Sequence[Section]":
        from twin.results.fabric_report import accelerator_sections
        from twin.results.page import Section

        details = accelerator_sections(streamed.design, summary, options.clock_mhz, options.deadline_us)
        return [Section("Summary", "\n".join(findings)), *details]

    text = "\n".join([table_text(*columns_of(summary["kernels"])), "", *findings])
    return Inference(outputs, summary, text, sections)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _findings(summary: Summary, limit: str, options: Options) -> list[str]:
    lines = [
        f"Streamed at {options.clock_mhz:g} MHz: latency {summary['latency_ns'] / 1000:g} us, interval "
        f"{summary['interval_ns'] / 1000:g} us. This {'meets' if summary['meets_deadline'] else 'misses'} the deadline "
        f"of {options.deadline_us:g} us.",
        f"Expected cycles, summed over the units: {summary['expected_cycles']:,}.",
        f"Bottleneck: {limit}.",
        f"At least {summary['lut_estimate']:,} LUTs, and {summary['weight_bits']:,} bits of weights. "
        f"Boards with as many: {', '.join(summary['boards_holding_estimate']) or 'none'}.",
        f"Against floating point on {summary['samples']:,} samples: mean error "
        f"{summary['error']['mean']:.3g}, largest {summary['error']['max']:.3g}.",
    ]
    if depth := summary["fifo_depth_for_full_rate"]:
        lines.append(f"The FIFOs hold the interval back. fifo_depth = {depth} is the least that does not.")
    if summary["quantised_here"]:
        weight_bits, activation_bits = options.widths_in_bits()
        lines.append(
            f"Quantised here, to {weight_bits}-bit weights and {activation_bits}-bit activations whose ranges are "
            f"those of these samples: {_listed(summary['quantised_here'])}."
        )
    if summary["on_host"]:
        lines.append(f"Left to the host, in floating point: {', '.join(summary['on_host'])}.")
    return [*lines, *summary["notes"], summary["note"]]
