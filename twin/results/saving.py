"""A result's folder. The data goes first, so that it is safe whatever becomes of the report."""

from pathlib import Path

from twin.formatting import to_json
from twin.output import write_text
from twin.progress import progress_bar
from twin.results.page import render
from twin.results.report import run_sections
from twin.results.running import Run
from twin.results.storage import creating, write_run


@progress_bar(doing="Saving the run")
def save_run(run: Run, folder: Path) -> None:
    with creating(folder / "run.h5", "run") as file:
        write_run(file, run, run.summary)
    write_text(folder / "summary.json", to_json(run.summary))
    write_text(folder / "report.html", render(run.scenario.name, run_sections(run), run.scenario.description))
