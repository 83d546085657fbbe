"""`twin train`."""

import time
import uuid
from argparse import ArgumentParser, Namespace
from typing import Any

from platformdirs import user_data_path

from twin.cli.options import (
    add_engine,
    add_output,
    add_scenario,
    load_scenario,
    print_summary,
    progress_bar,
    tell,
)


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_engine(parser)
    add_output(parser)
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in --out")


def execute(arguments: Namespace) -> int:
    scenario = load_scenario(arguments).ring("Training")
    from twin.learning.training import train

    out = arguments.out
    if out is None and not arguments.resume:
        # No report was asked for, but a trained policy is never thrown away.
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        out = user_data_path("kingfisher-twin") / "trainings" / f"{scenario.name}-{stamp}"
    with progress_bar(scenario.training.episodes, "episode") as bar:

        def show(row: dict[str, Any], _: object) -> None:
            bar.set_postfix({"return": row["return"]}, refresh=False)
            bar.update(row["episode"] + 1 - bar.n)

        report = arguments.out is not None
        training = train(
            scenario, arguments.engine, out=out, resume=arguments.resume, report=report, on_episode=show
        )
    tell(f"Policy: {out / 'policy.onnx'}")
    tell(f"Report: {out / 'report.html'}" if report else "Add --out DIR for a report.")
    print_summary(training.summary, arguments.json)
    return 0
