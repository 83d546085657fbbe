"""`twin train`."""

from __future__ import annotations

import time
import uuid
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from twin.cli.ioc import add_names
from twin.cli.options import (
    add_engine,
    add_output,
    add_scenario,
    add_verbose,
    load_scenario,
    print_result,
)
from twin.models.errors import InputError, SimulationError
from twin.progress import tell

if TYPE_CHECKING:
    from twin.learning.source import EpisodeSource
    from twin.scenario import RingScenario


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_engine(parser)
    add_output(parser)
    add_verbose(parser)
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in --out")
    sources = parser.add_mutually_exclusive_group()
    sources.add_argument(
        "--epics",
        action="append",
        metavar="HOST:PORT",
        help="record over Channel Access; repeat it for other servers with saved PVs",
    )
    sources.add_argument("--from-folder", type=Path, metavar="DIR", help="learn from recorded episodes")
    add_names(parser)
    parser.add_argument(
        "--timeout-s", type=float, default=60.0, metavar="S", help="for an EPICS answer; default: %(default)g"
    )


def execute(arguments: Namespace) -> int:
    from twin.learning.folder import FolderSource

    scenario = load_scenario(arguments).ring("Training")
    _check_sources(arguments)
    with ExitStack() as stack:
        source = _server(arguments, scenario, stack)
        if arguments.from_folder:
            source = folder = FolderSource(arguments.from_folder)
            if not scenario.origins()["training.episodes"].startswith("given"):
                scenario = scenario.with_values({"training.episodes": len(folder.files)}).ring("Training")
        return _train(arguments, scenario, source)


def _check_sources(arguments: Namespace) -> None:
    if not arguments.epics and (arguments.pv_map or arguments.prefix is not None):
        raise InputError(
            "--pv-map and --prefix name a server's process variables. Give its address with --epics."
        )
    if arguments.engine and (arguments.epics or arguments.from_folder):
        raise InputError("--engine has no say in episodes from --epics or --from-folder. Leave it out.")


def _server(arguments: Namespace, scenario: RingScenario, stack: ExitStack) -> EpisodeSource | None:
    if not arguments.epics:
        return None
    from twin.epics.addresses import Address
    from twin.epics.client import Client
    from twin.epics.names import load_map
    from twin.epics.source import EpicsSource

    if not 0 < arguments.timeout_s <= 10**6:
        raise InputError(
            f"--timeout-s {arguments.timeout_s}: give a positive number of seconds, up to a million."
        )
    client = Client([Address.parse(each, "--epics") for each in arguments.epics], arguments.timeout_s)
    stack.callback(client.close)
    return EpicsSource(scenario, client, load_map(arguments.pv_map, arguments.prefix))


def _train(arguments: Namespace, scenario: RingScenario, source: EpisodeSource | None) -> int:
    from twin.learning.checkpoint import CHECKPOINT
    from twin.learning.training import train

    out = arguments.out
    if out is None and not arguments.resume:
        # No report was asked for, but a trained policy is never thrown away.
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        out = user_data_path("kingfisher-twin") / "trainings" / f"{scenario.name}-{stamp}"
    report = arguments.out is not None
    try:
        training = train(
            scenario, arguments.engine, out=out, resume=arguments.resume, report=report, source=source
        )
    except SimulationError as error:
        if source is None or not (out / CHECKPOINT).is_file():
            raise
        raise SimulationError(
            f"{error} The finished episodes are kept. To go on, add: --out {out} --resume"
        ) from None
    tell(f"Policy: {out / 'policy.onnx'}" if training.policy else f"Scenario: {out / 'scenario.toml'}")
    tell(f"Report: {out / 'report.html'}" if report else "Add --out DIR for a report.")
    print_result(training.headline, training.summary, arguments)
    return 0
