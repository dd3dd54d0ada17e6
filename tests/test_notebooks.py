import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from oqc.records.folder import find_runs

REPOSITORY = Path(__file__).parents[1]
NOTEBOOKS = REPOSITORY / "notebooks"


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


@pytest.fixture
def execute(tmp_path):
    """Runs a notebook in its own folder, as Jupyter does. Returns all its text, and its number of pictures."""

    def run(name, runs_dir=""):
        own = {"OQC_RUNS_DIR": str(runs_dir), "IPYTHONDIR": str(tmp_path / "ipython")}
        inherited = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
        notebook = NotebookClient(read(name), timeout=600).execute(cwd=NOTEBOOKS, env=inherited | own)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        shown = [output.get("data", {"text/plain": output.get("text", "")}) for output in outputs]
        return "\n".join(data["text/plain"] for data in shown), sum("image/png" in data for data in shown)

    return run


@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb")))
def test_notebooks_are_valid_and_stored_without_outputs(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_method_rebuilds_the_layer(execute):
    """The notebook itself asserts that its formulas give the layer's output."""
    text, pictures = execute("method")
    assert "overlap after" in text
    assert pictures == 2


@pytest.mark.slow
def test_results_on_the_committed_records(execute):
    if not find_runs(REPOSITORY / "results" / "runs"):
        pytest.skip("results/runs holds no records")
    text, pictures = execute("results")
    assert "top1_mean" in text
    assert pictures == 1


@pytest.mark.slow
@pytest.mark.parametrize("runs", [["-m", "ffn=afbo,oqc_lr", "seed=0,1"], ["ffn=mlp", "analyze=false"]])
def test_results_on_a_users_own_runs(execute, tmp_path, runs):
    small = ["dataset=digits", "model=tiny", "epochs=1", "train_subset=100", "test_subset=30", "batch_size=50"]
    command = [sys.executable, REPOSITORY / "train.py", *runs, *small, "device=cpu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    text, pictures = execute("results", tmp_path / "runs")
    assert pictures == 1
    for run in find_runs(tmp_path / "runs"):
        assert f"{run.read_result().top1:.2f}".rstrip("0") in text
    assert ("overlap.after" in text) == ("analyze=false" not in runs)


@pytest.mark.slow
def test_results_names_the_command_that_makes_runs(execute, tmp_path):
    with pytest.raises(CellExecutionError) as raised:
        execute("results", tmp_path / "none")
    assert "oqc sweep demo" in raised.value.evalue
