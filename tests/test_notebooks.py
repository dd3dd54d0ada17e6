import json
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError

from oqc.records.folder import find_runs
from scripts.notebooks import NOTEBOOKS, executed

REPOSITORY = Path(__file__).parents[1]


def read(name):
    return nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)


def shown(notebook):
    """All the text of a notebook's outputs, and its number of pictures."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    found = [output.get("data", {"text/plain": output.get("text", "")}) for output in outputs]
    return "\n".join(data["text/plain"] for data in found), sum("image/png" in data for data in found)


@pytest.fixture
def execute(tmp_path):
    def run(name, runs_dir=""):
        return shown(executed(name, OQC_RUNS_DIR=str(runs_dir), IPYTHONDIR=str(tmp_path / "ipython")))

    return run


@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb")))
def test_notebooks_are_stored_with_the_outputs_of_one_clean_run(name):
    nbformat.validate(notebook := read(name))
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    text, pictures = shown(notebook)
    assert counts == list(range(1, len(counts) + 1)) and pictures
    assert not re.search(r"\bnan\b|Warning|(?<!\S)/\w+/", text, re.I)


def test_the_stored_results_show_the_papers_table_with_the_records_values():
    runs = REPOSITORY / "results/runs"
    hashes = {
        row["name"]: row["hash"] for row in json.loads((runs / "studies/cifar100_compact.json").read_bytes())["rows"]
    }
    afbo, full = (
        [json.loads(path.read_bytes())["top1"] for path in runs.glob(f"*-{hashes[name]}-s*/result.json")]
        for name in ("afbo", "oqc_full")
    )
    lines = [line.split() for line in shown(read("results"))[0].splitlines() if "65.59" in line]
    figures = [[float(word) for word in line[line.index("65.59") + 1 :]] for line in lines]
    wanted = pytest.approx([fmean(full), stdev(full), len(full), 1.34, fmean(full) - fmean(afbo)], abs=0.0051)
    assert wanted in figures


@pytest.mark.slow
def test_method_rebuilds_the_layer(execute):
    """The notebook itself asserts that its formulas give the layer's output."""
    text, pictures = execute("method")
    assert "overlap after" in text
    assert pictures == 2


@pytest.mark.slow
def test_the_stored_results_are_those_of_the_committed_records(execute):
    assert execute("results") == shown(read("results")), "Run `make report`."


@pytest.mark.slow
@pytest.mark.parametrize("runs", [["-m", "ffn=afbo,oqc_lr", "seed=0,1"], ["ffn=mlp", "analyze=false"]])
def test_results_on_a_users_own_runs(execute, tmp_path, runs):
    small = ["dataset=digits", "model=tiny", "epochs=1", "train_subset=100", "test_subset=30", "batch_size=50"]
    command = [sys.executable, REPOSITORY / "train.py", *runs, *small, "device=cpu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    text, pictures = execute("results", tmp_path / "runs")
    assert pictures == 1
    for run in find_runs(tmp_path / "runs"):
        assert str(round(run.read_result().top1, 3)) in text
    assert ("overlap.after" in text) == ("analyze=false" not in runs)


@pytest.mark.slow
def test_results_names_the_command_that_makes_runs(execute, tmp_path):
    with pytest.raises(CellExecutionError) as raised:
        execute("results", tmp_path / "none")
    assert "oqc sweep demo" in raised.value.evalue
