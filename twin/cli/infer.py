"""`twin infer`: what a network computes on a target, how long that takes, and why."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from twin.cli import options
from twin.formatting import to_json
from twin.infer import TARGETS, Inference, infer
from twin.infer.files import check_suffix, read_inputs, write_outputs
from twin.models.errors import InputError
from twin.output import claim_folder, replacing, write_text
from twin.progress import progress_bar


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="an ONNX file, a Stable-Baselines3 zip, or a bundled shape: "
        "baler-tiny|reduced|large, and for the fabric tfc, sfc, lfc or cnv",
    )
    parser.add_argument("--target", choices=TARGETS, default="aie", help="default: aie")
    parser.add_argument(
        "--input",
        type=Path,
        metavar="X",
        help=".npy, or PLIO .txt or .csv; default: seeded noise within full scale",
    )
    parser.add_argument(
        "--output", type=Path, metavar="Y", help="write the outputs to this .npy, .txt or .csv"
    )
    options.add_set(parser)
    options.add_output(parser)


def execute(arguments: Namespace) -> int:
    settings = _settings(arguments.set)
    inputs = read_inputs(arguments.input) if arguments.input else None
    if output := arguments.output:
        check_suffix("--output", output)
        if arguments.input and output.exists() and output.samefile(arguments.input):
            raise InputError(f"--output {output} is the input, which would be lost. Name another file.")
    if arguments.out:
        claim_folder(arguments.out)
    if output and not output.parent.is_dir():
        raise InputError(f"--output {output}: its folder does not exist. Make it first.")
    inference = infer(arguments.model, arguments.target, inputs, settings)
    if output:
        write_outputs(output, inference)
    if arguments.out:
        _save(inference, arguments.out, f"{arguments.model.name} on {arguments.target}")
    print(to_json(inference.summary) if arguments.json else inference.text)
    return 0


def _settings(assignments: list[str]) -> dict[str, object]:
    if not assignments:
        return {}
    from twin.scenario.files import parse_assignments

    # Keys stay as they were typed, since only the target knows which of their parts are the names of layers.
    return {
        each.partition("=")[0].strip(): value
        for each in assignments
        for value in parse_assignments([each]).values()
    }


@progress_bar(doing="Writing the report")
def _save(inference: Inference, folder: Path, title: str) -> None:
    from twin.results.page import render
    from twin.results.storage import creating

    write_text(folder / "summary.json", to_json(inference.summary) + "\n")
    with creating(folder / "run.h5", "inference") as file:
        file["summary"] = to_json(inference.summary)
        file["outputs"] = inference.outputs
        if inference.output_times_ns is not None:
            file.create_dataset("output_time", data=inference.output_times_ns).attrs["unit"] = "ns"
    if inference.arrays:
        with replacing(folder / "parameters.npz") as partial:
            np.savez(partial, allow_pickle=False, **inference.arrays)
    write_text(folder / "report.html", render(title, inference.sections()))
