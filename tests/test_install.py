"""The package as people install it: outside the checkout, and run from another folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_and_makes_tables(source, tmp_path):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        [package] = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")

    # A new environment that borrows our dependencies. A path in a .pth file does not bring the editable oqc along.
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python, oqc = tmp_path / "env/bin/python", tmp_path / "env/bin/oqc"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package, cwd=tmp_path)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    work = tmp_path / "work"
    work.mkdir()
    assert call(python, "-c", "import oqc; print(oqc.__file__)", cwd=work).startswith(str(site))
    assert (site / "oqc/py.typed").exists()
    assert (site / "oqc/layers/fused/cpu_kernels.cpp").exists()
    call(oqc, "train", "dataset=digits", "model=tiny", "epochs=1", "train_subset=100", "analyze=false", cwd=work)
    assert "OQC-LR" in call(oqc, "tables", cwd=work)
    assert (work / "runs/tables/summary.csv").exists()
    assert "6 missing" in call(oqc, "compare", "ffn=grn", "dataset=digits", "--against", "mlp", "--status", cwd=work)

    (work / "book.txt").write_text("The lobster is blue. " * 100)
    text = ("dataset=text", "dataset.path=book.txt", "dataset.context=16", "model=tiny")
    call(oqc, "train", "ffn=oqc_dynamic", *text, cwd=work)
    assert call(oqc, "predict", *work.glob("runs/book*"), "--prompt", "The", cwd=work).startswith("The")
    assert "missing" in call(oqc, "compare", "ffn=xielu", *text, "--against", "mlp", "--status", cwd=work)


def test_the_conda_environment_has_the_ranges_of_pyproject():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = {entry.replace("pytorch", "torch").replace("-base", "") for entry in listed if isinstance(entry, str)}
    assert [entry for entry in required if entry not in listed and "launcher" not in entry] == []
