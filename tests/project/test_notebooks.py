"""The notebooks run, and their stored outputs are fit to be read."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
ABSOLUTE_PATH = re.compile(r"(?<![\w.:/<])/[\w.-]+/|\b[A-Z]:\\")

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs_of(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs_of(notebook))


@each_notebook
def test_it_runs_and_writes_nothing_beside_itself(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored_pictures = pictures(notebook)
    NotebookClient(notebook).execute(cwd=tmp_path)
    assert pictures(notebook) == stored_pictures
    assert list(tmp_path.iterdir()) == []


@each_notebook
def test_it_is_stored_with_the_pictures_of_one_whole_run(path):
    notebook = nbformat.read(path, as_version=4)
    cells = code_cells(notebook)
    assert pictures(notebook) >= 1
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))


@each_notebook
def test_it_is_stored_without_paths_warnings_or_times(path):
    notebook = nbformat.read(path, as_version=4)
    outputs = outputs_of(notebook)
    texts = [cell.source for cell in notebook.cells] + [output.get("text", "") for output in outputs]
    texts += [text for each in outputs for kind, text in each.get("data", {}).items() if kind != "image/png"]
    assert [text for text in texts if ABSOLUTE_PATH.search(text)] == []
    assert [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"] == []
    assert not any("execution" in cell.metadata for cell in notebook.cells)


@each_notebook
def test_its_links_lead_to_files(path):
    prose = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (FOLDER / target).exists()] == []


def test_the_readme_lists_exactly_these():
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((.+\.ipynb)\)", readme) == [path.name for path in NOTEBOOKS]
