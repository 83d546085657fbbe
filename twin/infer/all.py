"""`twin infer --target all`: one network on the AI Engine and in both fabric styles, side by side."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from twin.aie.settings import AieSettings
from twin.controllers.policy import PolicyController
from twin.formatting import Summary, columns_of, table_text
from twin.infer import Inference, aie, finn, hls
from twin.models.errors import InputError
from twin.models.fabric.dataflow import FinnSettings, Search
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.forward import errors, reference
from twin.models.settings import Settings
from twin.networks.bundled import read_network
from twin.networks.samples import as_the_model_gives, samples_for, sequences_of
from twin.results.running import run
from twin.scenario import load
from twin.scenario.schema import RingScenario

if TYPE_CHECKING:
    from twin.results.page import Section

_RESOURCES = ("tiles", "dsp_estimate", "lut_estimate")
_LOOP_FIGURES = ("dropped", "damping_rate_per_turn", "attenuation")
_NOTE = "The fabric's times and resources are estimates that no synthesis has confirmed."


class ParallelFinn(FinnSettings):
    search: Search = "parallel"
    """By default unrolled, as the hls core is."""


class Options(Settings):
    clock_mhz: float = Field(250.0, ge=0.1, le=2000)
    """Of the fabric, also in the loop."""
    scenario: str | None = None
    """A ring whose controller the network becomes, to see what damping each target leaves."""
    statistics: str | None = None
    """A file saved by VecNormalize, or "none". By default a zip's are looked for beside it."""
    aie: AieSettings = AieSettings()
    """What is not given here is the scenario's, if there is one."""
    hls: HlsSettings = HlsSettings()
    finn: ParallelFinn = ParallelFinn()


def infer(model: Path, inputs: np.ndarray | None, options: Options) -> Inference:
    """The outputs are the floating-point ones that each target's error is measured against."""
    network = read_network(model, options.finn.widths_in_bits(1), options.statistics, unroll=True)
    samples = samples_for(network, inputs)
    by_sequence = [reference(network, sequence) for sequence in sequences_of(network, inputs, samples)]
    exact = as_the_model_gives(network, inputs, np.stack(by_sequence))
    ring = _ring(options)
    if ring and not model.is_file():
        raise InputError(
            f"scenario = '{options.scenario}': '{model}' is only an untrained shape. Give a policy's file."
        )
    clock = {"clock_mhz": options.clock_mhz}
    jobs: dict[str, Callable[[], Inference]] = {
        "aie": lambda: aie.infer_network(
            network, samples, aie.Options(**(ring or options).aie.model_dump()), inputs
        ),
        "hls": lambda: hls.infer_network(network, samples, hls.Options(**options.hls.model_dump() | clock)),
        "finn": lambda: finn.infer_network(
            network, samples, finn.Options(**options.finn.model_dump() | clock)
        ),
    }
    targets: dict[str, Summary] = {}
    refused = {}
    for target, job in jobs.items():
        try:
            result = job()
        except InputError as error:
            refused[target] = str(error)
            continue
        targets[target] = {key: result.summary[key] for key in ("latency_ns", "interval_ns")}
        targets[target] |= {
            f"{key}_error": value
            for key, value in errors(result.outputs, exact if target == "aie" else by_sequence[0]).items()
        }
        targets[target] |= {key: result.summary[key] for key in _RESOURCES if key in result.summary}
    if not targets:
        raise InputError(" ".join(f"{target}: {reason}" for target, reason in refused.items()))
    fastest = min(targets, key=lambda target: targets[target]["latency_ns"])
    summary = {"target": "all", "fastest": fastest} | {
        key: targets[fastest][key] for key in ("latency_ns", "interval_ns")
    }
    if ring:
        controllers = {
            "aie": {"kind": "gru" if network.recurrent else "mlp"},
            "hls": {"kind": "hls"} | options.hls.model_dump(exclude_none=True),
            "finn": {"kind": "finn"} | options.finn.model_dump(exclude_none=True),
        }
        for target, figures in targets.items():
            try:
                figures |= _in_loop(
                    ring,
                    controllers[target]
                    | {"weights": str(model.resolve())}
                    | options.model_dump(include={"statistics"}, exclude_none=True),
                )
            except InputError as error:
                refused[f"{target} in the loop"] = str(error)
        if all(f"{target} in the loop" in refused for target in targets):
            raise InputError(refused[f"{fastest} in the loop"])
        summary["without_feedback"] = _in_loop(ring, {"kind": "none"})
    summary |= {
        "samples": len(samples),
        "note": _NOTE,
        "notes": list(network.notes),
        "refused": refused,
        "targets": targets,
    }

    table, findings = _side_by_side(targets), _findings(summary)

    def sections() -> "Sequence[Section]":
        from twin.infer.all_report import comparison_sections

        return comparison_sections(summary, findings, *table)

    return Inference(exact, summary, f"{table_text(*table)}\n\n{findings}", sections)


def _ring(options: Options) -> RingScenario | None:
    if options.scenario is None:
        return None
    changes = {"fabric.clock_mhz": options.clock_mhz, "aie": options.aie.model_dump(exclude_unset=True)}
    return load(options.scenario, changes).ring("A comparison in a loop")


def _in_loop(ring: RingScenario, controller: Summary) -> Summary:
    # The scenario's gain and noise hold on every target.
    if controller["kind"] != "none" and isinstance(ring.controller, PolicyController):
        controller = ring.controller.model_dump(include={"gain", "noise_sigma"}) | controller
    summary = run(ring.with_values({"controller": controller})).summary
    kept = {key: summary[key] for key in _LOOP_FIGURES if key in summary}
    return {"loop_latency_ns": summary["latency_ns"]["mean"], **kept}


def _side_by_side(targets: dict[str, Summary]) -> tuple[list[str], list[list[object]]]:
    quantities, rows = columns_of(list(targets.values()))
    return ["", *targets], [list(column) for column in zip(quantities, *rows, strict=True)]


def _findings(summary: Summary) -> str:
    lines = list(summary["notes"])
    lines += [f"Not on {target}: {reason}" for target, reason in summary["refused"].items()]
    if (free := summary.get("without_feedback", {}).get("damping_rate_per_turn")) is not None:
        lines.append(f"Without feedback the beam damps at {free:.3g} per turn.")
    lines.append(f"Errors are against floating point, on {summary['samples']:,} samples. {summary['note']}")
    return "\n".join(lines)
