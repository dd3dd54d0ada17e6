"""The examples of docs/your-model.md and docs/your-layer.md, run as they are printed."""

import re
import sys
from pathlib import Path

import pytest
import torch

import oqc
from oqc.cli import main
from oqc.models.base import undecayed_names
from oqc.models.counting import count_parameters
from oqc.records.folder import find_runs

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("your-model.md", "your-layer.md"))
FILES = dict(re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", GUIDE, re.S | re.M))
SNIPPETS = [code for code in re.findall(r"```python\n(.*?)```", GUIDE, re.S) if code not in FILES.values()]
CHECK = re.search(r"^oqc (check .*)", GUIDE, re.M)[1].split()


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OQC_CONFIG_DIR", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    sys.modules.pop("my_layer", None)


def edit(project, old, new):
    assert old in FILES["my_layer.py"]
    (project / "my_layer.py").write_text(FILES["my_layer.py"].replace(old, new))


def report(capsys):
    return dict(re.split(r"  +", line, maxsplit=1) for line in capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("number", range(4))
def test_snippet(number):
    assert len(SNIPPETS) == 4 and "assert" in SNIPPETS[number]
    exec(SNIPPETS[number], {})


def test_the_example_layer_gets_what_the_contract_promises(project):
    model = oqc.create_model("mine", "tiny", "digits")
    assert count_parameters(model) == pytest.approx(count_parameters(oqc.create_model("mlp", "tiny", "digits")), 0.01)
    layer = model.blocks[0].mlp
    assert layer.up.bias.any() and not layer.down.bias.any()  # timm would have zeroed both
    assert "blocks.0.mlp.scale" in undecayed_names(model)
    assert model.scalars()["blocks.0.mlp.scale"] == 0.5
    model.set_input_size(img_size=(4, 16))
    model(torch.randn(1, 3, 4, 16))
    assert layer.grid == (2, 8)


def test_the_example_layer_trains_and_loads(project):
    quick = ["model=tiny", "dataset=digits", "epochs=1", "train_subset=20", "test_subset=20", "data_dir=data"]
    assert main(["train", "ffn=mine", *quick, "device=cpu", "analyze=false"]) == 0
    (run,) = find_runs(project / "runs")
    logged = run.read_metrics()[0]["scalars"]["blocks.0.mlp.scale"]
    assert oqc.load_model(run.path).blocks[0].mlp.scale.mean().item() == pytest.approx(logged, abs=1e-5)


def test_check_passes_the_example_and_writes_nothing(project, capsys):
    before = set(project.rglob("*"))
    assert main(CHECK) == 0
    lines = report(capsys)
    # The MLP has 33,088 parameters a layer, and the example 204 for each hidden channel and 128 more.
    assert lines["hidden width"].split()[0] == "162"
    assert lines["without gradient"] == "none"
    assert lines["overfits a batch"].startswith("yes")
    assert set(project.rglob("*")) == before


def test_check_names_parameters_without_gradient(project, capsys):
    edit(project, "return self.scale * self.down", "return self.down")
    assert main([*CHECK, "model.depth=2"]) == 1
    assert report(capsys)["without gradient"] == "blocks.0.mlp.scale, blocks.1.mlp.scale"


def test_check_notices_a_layer_that_breaks_training(project, capsys):
    edit(project, "gelu(gate) * value", "gelu(gate) * value.log()")
    assert main(CHECK) == 1
    assert report(capsys)["overfits a batch"].startswith("no")


@pytest.mark.parametrize("new", ["return gate, self.down", "return self.up(x) * self.down"])
def test_check_explains_a_layer_that_fails(project, capsys, new):
    edit(project, "return self.scale * self.down", new)
    assert main(CHECK) == 1
    assert "ffn=mine" in capsys.readouterr().err
