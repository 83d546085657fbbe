"""`twin infer --target hls`: a network as an unrolled fixed-point core in the style of hls4ml."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from twin.formatting import Summary, columns_of, table_text
from twin.infer import Inference
from twin.models.fabric.boards import BOARDS
from twin.models.fabric.hls import HlsCore, build_hls
from twin.models.fabric.hls_cost import ESTIMATE_NOTE
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.fabric.scan import Scan, scan_precision
from twin.models.forward import errors, reference
from twin.models.network import Floats, Network
from twin.models.settings import Settings
from twin.networks.bundled import read_network
from twin.networks.samples import as_the_model_gives, samples_for

if TYPE_CHECKING:
    from twin.results.page import Section

Bits = Annotated[tuple[Annotated[int, Field(ge=0, le=30)], ...], Field(min_length=1, max_length=31)]


class ScanOptions(Settings):
    """A scan over formats, for the cheapest that is good enough."""

    tolerance: float = Field(ge=0)
    """The mean absolute error of the outputs that is allowed."""
    integer_bits: Bits = tuple(range(1, 11))
    """The values to try."""
    fraction_bits: Bits = tuple(range(3, 23, 2))
    """The values to try."""
    samples: int = Field(1000, ge=1)
    """At most so many of the input, evenly spread, are run for each format."""


class Options(HlsSettings):
    clock_mhz: float = Field(200.0, ge=0.1, le=2000)
    """Of the fabric."""
    statistics: str | None = None
    """A file saved by VecNormalize, or "none". By default a zip's are looked for beside it."""
    scan: ScanOptions | None = None
    """Giving it a tolerance starts the scan."""


def infer(model: Path, inputs: np.ndarray | None, options: Options) -> Inference:
    network = read_network(model, statistics=options.statistics, unroll=True)
    result = infer_network(network, samples_for(network, inputs), options)
    return replace(result, outputs=as_the_model_gives(network, inputs, result.outputs[None]))


def infer_network(network: Network, samples: Floats, options: Options) -> Inference:
    core, period_ns = build_hls(network, options), 1000 / options.clock_mhz
    outputs = core.arithmetic.run(samples)
    summary: Summary = {
        "target": "hls",
        "precision": str(options.default_format),
        "clock_mhz": options.clock_mhz,
        "latency_ns": core.latency_cycles(options.clock_mhz) * period_ns,
        "interval_ns": core.interval_cycles(options.clock_mhz) * period_ns,
        "multiplications": core.multiplications,
        "dsp_estimate": core.dsp,
        "boards_with_enough_dsp": [board.name for board in BOARDS if core.dsp <= board.dsp],
        "samples": len(samples),
        "notes": list(network.notes),
        "error": errors(outputs, reference(network, samples)),
        **core.overflow_counts(),
        "on_host": [layer.name for layer in core.arithmetic.host_layers],
        "note": ESTIMATE_NOTE,
        "kernels": _kernels(core, options),
    }
    scan = None
    if asked := options.scan:
        spread = samples[:: -(-len(samples) // asked.samples)]
        scan = scan_precision(network, options, spread, asked.integer_bits, asked.fraction_bits)
        summary["scan"] = _scan_summary(scan, asked.tolerance)

    findings = _findings(summary)

    def sections() -> "Sequence[Section]":
        from twin.results.fabric_report import hls_sections

        return hls_sections(summary, "\n".join(findings), scan)

    text = "\n".join([table_text(*columns_of(summary["kernels"])), "", *findings])
    return Inference(outputs, summary, text, sections)


def _kernels(core: HlsCore, options: Options) -> list[Summary]:
    entry = {"name": "input", "kind": "cast", "cycles": 0, "result": str(options.formats("input").result)}
    overflows = core.overflow_counts_by_layer()
    return [entry | overflows["input"]] + [
        {"name": kernel.name, "kind": kernel.kind, "cycles": kernel.cycles(options.clock_mhz, options)}
        | {"result": kernel.result, **overflows[kernel.name]}
        | {
            "multiplications": kernel.multiplications,
            "reuse_factor": kernel.reuse_factor,
            "dsp_estimate": kernel.dsp,
        }
        for kernel in core.kernels
    ]


def _scan_summary(scan: Scan, tolerance: float) -> Summary:
    cheapest = scan.cheapest(tolerance)
    return {
        "tolerance": tolerance,
        "cheapest": cheapest and cheapest._asdict(),
        "integer_bits": scan.integer_bits,
        "fraction_bits": scan.fraction_bits,
        "mean_error": scan.map_of("mean_error").tolist(),
        "dsp_estimate": scan.map_of("dsp_estimate").tolist(),
    }


def _findings(summary: Summary) -> list[str]:
    boards = summary["boards_with_enough_dsp"]
    lines = [
        f"At {summary['clock_mhz']:g} MHz: latency {summary['latency_ns']:g} ns, "
        f"interval {summary['interval_ns']:g} ns.",
        f"{summary['multiplications']:,} multiplications on {summary['dsp_estimate']:,} DSP slices. "
        f"Boards with as many: {', '.join(boards) or 'none; raise reuse_factor'}.",
        f"Against floating point on {summary['samples']:,} samples: mean error {summary['error']['mean']:.3g}, "
        f"largest {summary['error']['max']:.3g}.",
        f"{summary['saturated']:,} values saturated, {summary['wrapped']:,} wrapped.",
    ]
    if summary["on_host"]:
        lines.append(f"Left to the host, in floating point: {', '.join(summary['on_host'])}.")
    if scan := summary.get("scan"):
        best = scan["cheapest"]
        lines.append(
            f"Cheapest format within {scan['tolerance']:g}: {best['precision']}, with a mean error of "
            f"{best['mean_error']:.3g} on {best['dsp_estimate']:,} DSP slices."
            if best
            else f"No scanned format is within {scan['tolerance']:g}. Try more scan.integer_bits or scan.fraction_bits."
        )
    return [*lines, *summary["notes"], summary["note"]]
