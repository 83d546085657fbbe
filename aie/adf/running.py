"""Runs an ADF project on its files, and gathers what came of it."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from twin.aie.adf import files
from twin.aie.adf.figures import GraphFigures, KernelFigures, graph_figures, kernel_figures
from twin.aie.adf.host import Host
from twin.aie.adf.project import Project
from twin.aie.adf.session import Session
from twin.models.errors import SimulationError
from twin.progress import progress_bar

_LINES_AFTER_A_FAULT = 20


class ProjectSummary(TypedDict):
    latency_ns: float | None
    interval_ns: float | None
    clock_mhz: float
    main_status: int
    kernels: list[KernelFigures]
    graphs: list[GraphFigures]
    notes: list[str]


@dataclass(frozen=True)
class ProjectRun:
    """What `run_project` gives."""

    summary: ProjectSummary
    """As `twin aie --json` prints it."""
    outputs: dict[str, NDArray[np.generic]]
    """The values that reached each output port, by its name. Complex ones are real and imaginary parts in turn."""
    files: dict[str, bytes]
    """The PLIO files with their timestamps, and whatever main() wrote, by their relative paths."""
    printed: str
    """What main() and the kernels printed."""


def run_project(
    graph: str | Path,
    include: Sequence[str | Path] = (),
    data: str | Path | None = None,
    defines: Sequence[str] = (),
    clock_mhz: float = 1250,
    plio_mhz: float | None = None,
) -> ProjectRun:
    """Compile an unedited ADF project, and run it on its PLIO files.

        run = run_project("examples/adf/graph.cpp")
        print(run.summary["latency_ns"], run.outputs["action"])

    Args:
        graph: The C++ file with the graph and its main().
        include: Further folders with headers and kernels.
        data: The folder of the input files. By default they are looked for near the graph.
        defines: Macros, each as "NAME" or "NAME=VALUE".
        clock_mhz: The array's clock.
        plio_mhz: The clock of each PLIO that names none, as Vitis's --pl-freq. By default a quarter of the array's.
    """
    folders = tuple(Path(folder).resolve() for folder in include)
    project = Project(Path(graph).resolve(), folders, tuple(defines), Path(data).resolve() if data else None)
    with (
        progress_bar(doing=f"Running {project.graph.name}") as progress,
        tempfile.TemporaryDirectory(prefix="twin-aie-") as scratch,
        Host(project, Path(scratch)) as host,
    ):
        session = Session(host, clock_mhz, plio_mhz, progress)
        try:
            status = session.run()
        except SimulationError as error:
            raise SimulationError(_with_last_prints(str(error), session)) from None
        return _result(session, status)


def _with_last_prints(message: str, session: Session) -> str:
    """What the kernels printed is what their author needs most after a fault."""
    lines = [line for machine in session.machines for line in machine.printed().splitlines()]
    last = [line for line in lines[-_LINES_AFTER_A_FAULT:] if line not in message]
    return "\n".join([message, "The kernels last printed:", *last]) if last else message


def _result(session: Session, status: int) -> ProjectRun:
    machines, folder = session.machines, session.host.folder
    ports = [(each, port) for each in machines for port in each.design.ports.values() if not port.is_input]
    shared_files = [
        f"{count} outputs write {name}, which holds only the last one's words."
        for name, count in Counter(port.file for _, port in ports if port.file).items()
        if count > 1
    ]
    notes = [*session.notes, *shared_files, *(note for each in machines for note in each.layout.notes)]
    graphs = [graph_figures(machine) for machine in machines]
    summary: ProjectSummary = {
        "latency_ns": _longest(each["latency_ns"] for each in graphs),
        "interval_ns": _longest(each["interval_ns"] for each in graphs),
        "clock_mhz": session.clock_mhz,
        "main_status": status,
        "kernels": [figures for machine in machines for figures in kernel_figures(machine)],
        "graphs": graphs,
        "notes": list(dict.fromkeys(notes)),
    }
    outputs = {port.name: files.values_of(port, machine.words(port)) for machine, port in ports}
    written = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    contents = {str(path.relative_to(folder)): path.read_bytes() for path in written}
    printed = "".join([*(machine.printed() for machine in machines), session.host.printed()])
    return ProjectRun(summary, outputs, contents, printed)


def _longest(times_ns: Iterable[float | None]) -> float | None:
    return max((each for each in times_ns if each is not None), default=None)
