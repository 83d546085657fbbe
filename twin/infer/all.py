"""`twin infer --target all`: one network on the AI Engine and in both fabric styles, side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from pydantic import Field

from twin.fabric.networks import read_network, representative_samples
from twin.fabric.text import table_text
from twin.infer import Inference, aie, finn, hls
from twin.models.errors import InputError
from twin.models.fabric.dataflow import FinnSettings, Search
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.fabric.reference import errors, reference
from twin.models.network import Network
from twin.models.settings import Settings

if TYPE_CHECKING:
    from twin.reports.page import Section

_RESOURCES = ("tiles", "dsp_estimate", "lut_estimate")
_NOTE = "The fabric's times and resources are estimates that no synthesis has confirmed."


class ParallelFinn(FinnSettings):
    search: Search = "parallel"
    """By default unrolled, as the hls core is."""


class Options(Settings):
    clock_mhz: float = Field(250.0, ge=0.1, le=2000)
    """Of the fabric, also in the loop."""
    scenario: str | None = None
    """A ring whose controller the network becomes, to see what damping each target leaves."""
    aie: "aie.Options" = Field(default_factory=aie.Options)
    hls: HlsSettings = HlsSettings()
    finn: ParallelFinn = ParallelFinn()


def infer(model: Path, inputs: NDArray[Any] | None, options: Options) -> Inference:
    """The outputs are the floating-point ones that each target's error is measured against."""
    network = read_network(model, options.finn.widths_in_bits(1))
    samples = representative_samples(network, inputs)
    exact = reference(network, samples)
    clock = {"clock_mhz": options.clock_mhz}
    jobs: dict[str, Callable[[], Inference]] = {
        "aie": lambda: aie.infer_network(network, samples, options.aie),
        "hls": lambda: hls.infer_network(network, samples, hls.Options(**options.hls.model_dump() | clock)),
        "finn": lambda: finn.infer_network(
            network, samples, finn.Options(**options.finn.model_dump() | clock)
        ),
    }
    targets: dict[str, dict[str, Any]] = {}
    refused = {}
    for target, job in jobs.items():
        try:
            result = job()
        except InputError as error:
            refused[target] = str(error)
            continue
        targets[target] = {key: result.summary[key] for key in ("latency_ns", "interval_ns")}
        targets[target] |= {f"{key}_error": value for key, value in errors(result.outputs, exact).items()}
        targets[target] |= {key: result.summary[key] for key in _RESOURCES if key in result.summary}
    if not targets:
        raise InputError(" ".join(f"{target}: {reason}" for target, reason in refused.items()))
    fastest = min(targets, key=lambda target: targets[target]["latency_ns"])
    summary = {"target": "all", "fastest": fastest} | {
        key: targets[fastest][key] for key in ("latency_ns", "interval_ns")
    }
    if options.scenario:
        summary["damping_without_feedback_per_turn"] = _close_loops(model, network, options, targets)
    summary |= {"samples": len(samples), "note": _NOTE, "refused": refused, "targets": targets}

    def sections() -> "Sequence[Section]":
        from twin.reports.fabric import comparison_sections

        return comparison_sections(summary)

    return Inference(exact, summary, _text(summary), sections)


def _close_loops(
    model: Path, network: Network, options: Options, targets: dict[str, dict[str, Any]]
) -> float | None:
    """Add each target's figures in the loop, and return the beam's own damping."""
    from twin.running import run
    from twin.scenario import load

    ring = load(options.scenario or "", {"fabric.clock_mhz": options.clock_mhz}).ring(
        "A comparison in a loop"
    )
    controllers = {
        "aie": {"kind": "gru" if network.recurrent else "mlp"},
        "hls": {"kind": "hls"} | options.hls.model_dump(exclude_none=True),
        "finn": {"kind": "finn"} | options.finn.model_dump(exclude_none=True),
    }
    # What the scenario says of the policy's use, such as its gain, holds on every target.
    shared = (
        ring.controller.model_dump(include={"gain", "noise_sigma"})
        if hasattr(ring.controller, "weights")
        else {}
    )
    for target, figures in targets.items():
        controller = shared | controllers[target] | {"weights": str(model.resolve())}
        summary = run(ring.with_values({"controller": controller})).summary
        figures["loop_latency_ns"] = summary["latency_ns"]["mean"]
        figures |= {
            key: summary[key] for key in ("dropped", "damping_rate_per_turn", "attenuation") if key in summary
        }
    rate: float | None = run(ring.with_values({"controller.kind": "none"})).summary.get(
        "damping_rate_per_turn"
    )
    return rate


def _text(summary: dict[str, Any]) -> str:
    lines = [table_text([{"target": name} | figures for name, figures in summary["targets"].items()]), ""]
    lines += [f"Not on {target}: {reason}" for target, reason in summary["refused"].items()]
    if (free := summary.get("damping_without_feedback_per_turn")) is not None:
        lines.append(f"Without feedback the beam damps at {free:.3g} per turn.")
    lines.append(f"Errors are against floating point, on {summary['samples']:,} samples. {summary['note']}")
    return "\n".join(lines)
