"""A run's folder. The data goes first, so that it is safe whatever becomes of the report."""

from pathlib import Path

from twin.output import to_json, write_text
from twin.reports.page import render
from twin.reports.run import run_sections
from twin.running import Run
from twin.storage import creating, write_run


def save_run(run: Run, folder: Path) -> None:
    with creating(folder / "run.h5", "run") as file:
        write_run(file, run, run.summary)
    write_text(folder / "summary.json", to_json(run.summary))
    write_text(folder / "report.html", render(run.scenario.name, run_sections(run), run.scenario.description))
