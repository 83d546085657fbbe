"""Run the notebooks that are named, or all of them, and store their outputs in place."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    # `jupyter execute` would stamp every cell with the time.
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute()
    nbformat.write(notebook, path)
    print(path)
