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


def assert_readable(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"] == []
    texts = [cell.source for cell in notebook.cells] + [output.get("text", "") for output in outputs]
    texts += [text for each in outputs for kind, text in each.get("data", {}).items() if kind != "image/png"]
    assert [text for text in texts if ABSOLUTE_PATH.search(text)] == []


@each_notebook
def test_it_runs_and_writes_nothing_beside_itself(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook).execute(cwd=tmp_path)
    assert_readable(notebook)
    assert list(tmp_path.iterdir()) == []


@each_notebook
def test_it_is_stored_with_the_outputs_of_one_whole_run(path):
    notebook = nbformat.read(path, as_version=4)
    assert_readable(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell.metadata for cell in cells)


@each_notebook
def test_its_links_lead_to_files(path):
    prose = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (FOLDER / target).exists()] == []


def test_the_readme_lists_exactly_these():
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((.+\.ipynb)\)", readme) == [path.name for path in NOTEBOOKS]
