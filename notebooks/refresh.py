"""Run the notebooks that are named, or all of them, and store their outputs in place."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def _is_progress(output):
    """An erased bar leaves only blanks."""
    return output.get("name") == "stderr" and not output.text.rstrip("\r").rpartition("\r")[2].strip()


for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    # `jupyter execute` would stamp every cell with the time.
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    for cell in (each for each in notebook.cells if each.cell_type == "code"):
        cell.outputs = [each for each in cell.outputs if not _is_progress(each)]
    nbformat.write(notebook, path)
    print(path)
