"""`twin aie`: runs an unedited ADF project on its PLIO files, and says where its cycles go."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from twin.aie.adf import ProjectRun, run_project
from twin.aie.adf.accuracy import caveat
from twin.aie.adf.figures import KernelFigures, PortFigures
from twin.aie.adf.running import ProjectSummary
from twin.cli import options
from twin.formatting import table_text, to_json
from twin.models.errors import InputError, SimulationError
from twin.output import claim_folder, replacing, write_text
from twin.progress import progress_bar, tell

_CLOCK_RANGES_MHZ = {"clock_mhz": (100, 2000), "plio_mhz": (1, 1000)}
_MOST_KERNELS = 24
_MOST_PRINTED_LINES = 40
_KERNEL_HEADER = ("kernel", "tile", "calls", "cycles", "stream stalls", "cascade stalls", "lock stalls")
_LOOP_HEADER = ("kernel", "loop", "trips", "cycles a trip", "pipelined")
_Row = tuple[str | int | float, ...]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "graph", type=Path, metavar="GRAPH.cpp", help="the file with the graph and its main()"
    )
    parser.add_argument(
        "-I",
        dest="include",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder with headers or kernels; may be repeated",
    )
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="define a macro; may be repeated",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="the folder of the input files; default: near the graph"
    )
    options.add_set(parser)
    options.add_output(parser)
    options.add_verbose(parser)


def execute(arguments: Namespace) -> int:
    clocks = _clocks(arguments.set)
    if arguments.out:
        claim_folder(arguments.out)
    run = run_project(arguments.graph, arguments.include, arguments.data, arguments.defines, **clocks)
    if arguments.out:
        _save(run, arguments.out, arguments.graph.name)
        tell(f"Report: {arguments.out / 'report.html'}")
    lines = run.printed.splitlines()
    if len(lines) > _MOST_PRINTED_LINES and not arguments.verbose:
        lines = [
            f"({len(lines) - _MOST_PRINTED_LINES:,} earlier lines; --verbose shows them)",
            *lines[-_MOST_PRINTED_LINES:],
        ]
    if lines:
        tell("\n".join(lines))
    print(to_json(run.summary) if arguments.json else _text(run.summary, arguments.verbose))
    if status := run.summary["main_status"]:
        tell(f"twin: main() in {arguments.graph} returned {status}.")
    return int(status != 0)


def _clocks(assignments: list[str]) -> dict[str, float]:
    clocks = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if (key := key.strip().removeprefix("aie.")) not in _CLOCK_RANGES_MHZ:
            raise InputError(
                f"--set {assignment}: only clock_mhz and plio_mhz apply here. The graph's C++ sets all else."
            )
        lowest, highest = _CLOCK_RANGES_MHZ[key]
        with suppress(ValueError):
            if lowest <= float(value) <= highest:
                clocks[key] = float(value)
                continue
        raise InputError(f"--set {assignment}: give a clock from {lowest} to {highest} MHz.")
    return clocks


def _sentence(summary: ProjectSummary) -> str:
    tiles, count = sum(graph["tiles"] for graph in summary["graphs"]), len(summary["kernels"])
    names = ", ".join(graph["name"] for graph in summary["graphs"])
    ran = f"{names}: {_counted(count, 'kernel')} on {_counted(tiles, 'tile')}"
    if summary["latency_ns"] is None or summary["interval_ns"] is None:
        return f"{ran}. No word went from an input to an output, so there is no latency."
    return (
        f"{ran}, with a latency of {summary['latency_ns']:,.1f} ns and an interval of "
        f"{summary['interval_ns']:,.1f} ns."
    )


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _cycles(kernel: KernelFigures) -> str:
    if kernel["cycles"] is None:
        return "none ended"
    least, most = kernel["least_cycles"], kernel["cycles"]
    cycles = f"{most:,}" if least == most else f"{least:,} to {most:,}"
    return f"{cycles} (rough)" if kernel["rough"] else cycles


def _kernel_rows(kernels: list[KernelFigures]) -> list[_Row]:
    return [
        (
            each["name"],
            "{}, {}".format(*each["tile"]),
            each["calls"],
            _cycles(each),
            *(each["stall_cycles"][cause] for cause in ("stream", "cascade", "lock")),
        )
        for each in kernels
    ]


def _loop_rows(kernels: list[KernelFigures]) -> list[_Row]:
    """Those of the first kernel that runs each function."""
    firsts = {each["function"]: each for each in reversed(kernels)}
    return [
        (
            each["name"],
            loop["place"],
            loop["trips"],
            loop["cycles_per_trip"],
            "yes" if loop["pipelined"] else "no",
        )
        for each in kernels
        if firsts[each["function"]] is each
        for loop in each["loops"]
    ]


def _port_row(port: PortFigures) -> _Row:
    times = ("" if each is None else f"{each:,.1f}" for each in (port["first_ns"], port["last_ns"]))
    return port["name"], port["direction"], port["file"], port["words"], *times


def _notes(summary: ProjectSummary) -> list[str]:
    kernels = summary["kernels"]
    rough = (
        ["Cycles that are marked as rough are mostly scalar code."]
        if any(each["rough"] for each in kernels)
        else []
    )
    return [caveat({each["kernel_class"] for each in kernels}), *rough, *summary["notes"]]


def _text(summary: ProjectSummary, verbose: bool) -> str:
    kernels, notes = summary["kernels"], _notes(summary)
    if len(kernels) > _MOST_KERNELS and not verbose:
        notes.insert(0, f"These are the {_MOST_KERNELS} slowest kernels; --verbose shows all.")
        kernels = sorted(kernels, key=lambda kernel: -(kernel["cycles"] or 0))[:_MOST_KERNELS]
    loops = table_text(_LOOP_HEADER, rows) if (rows := _loop_rows(kernels)) else ""
    return "\n\n".join(
        filter(
            None,
            [_sentence(summary), table_text(_KERNEL_HEADER, _kernel_rows(kernels)), loops, "\n".join(notes)],
        )
    )


@progress_bar(doing="Writing the results")
def _save(run: ProjectRun, folder: Path, title: str) -> None:
    # It brings matplotlib, which a run without --out is spared.
    from twin.results.page import Section, Table, render

    summary = run.summary
    is_large = len(summary["kernels"]) > _MOST_KERNELS
    ports = [_port_row(port) for graph in summary["graphs"] for port in graph["ports"]]
    sections = [
        Section("", "\n".join(_notes(summary)), banner=_sentence(summary)),
        Section(
            "Kernels",
            "Cycles are those of one call. For a kernel that loops by itself, each trip of its outermost loop counts "
            "as a call. Stalls are cycles, summed over the run.",
            tables=[Table(_KERNEL_HEADER, _kernel_rows(summary["kernels"]), folded=is_large)],
        ),
        Section(
            "Loops",
            "Loops that were unrolled are not listed.",
            tables=[Table(_LOOP_HEADER, _loop_rows(summary["kernels"]), folded=is_large)],
        ),
        Section(
            "Ports",
            "",
            tables=[Table(("port", "direction", "file", "words", "first (ns)", "last (ns)"), ports)],
        ),
    ]
    own = {
        "summary.json": to_json(summary) + "\n",
        "report.html": render(title, [each for each in sections if all(table.rows for table in each.tables)]),
        "printed.log": run.printed,
    }
    if clash := own.keys() & run.files.keys():
        raise SimulationError(
            f"The project writes a file named {min(clash)}, as the twin does. Give it another name."
        )
    for name, content in run.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as partial:
            partial.write_bytes(content)
    for name, text in own.items():
        if text:
            write_text(folder / name, text)
