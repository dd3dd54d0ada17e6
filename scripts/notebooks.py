"""Run the named notebooks, and store them with their outputs: python scripts/notebooks.py results method"""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def executed(name: str, **variables: str) -> nbformat.NotebookNode:
    """Run a notebook in its own folder, as Jupyter does. `variables` are added to its environment."""
    inherited = {key: value for key, value in os.environ.items() if key not in ("MPLBACKEND", "OQC_RUNS_DIR")}
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
    client.execute(cwd=NOTEBOOKS, env=inherited | variables)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]  # warnings name local paths
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:]:
        nbformat.write(executed(name), NOTEBOOKS / f"{name}.ipynb")
