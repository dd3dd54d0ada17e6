"""What format 2 stored keeps its GCCM order and the choices of its searches."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import oqc
from oqc.cli import main
from oqc.records.folder import RunFolder, find_runs
from oqc.records.study import read_plan
from oqc.tasks.images.data.subsets import select
from tests.resilience.harness import only_run

STORED = Path(__file__).parents[1] / "fixtures" / "format_2"
AFBO, WRAPPED = "digits-afbo-ca9608bdc3-s0", "digits-wrapped-8a53d73e26-s0"


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def results():
    return {run.path.name: run.result.read_bytes() for run in find_runs(Path("runs"))}


@pytest.mark.parametrize(("name", "top1"), [(AFBO, 42), (WRAPPED, 24)])
def test_weights_give_the_recorded_figures(name, top1):
    _, test = select(oqc.load_dataset("digits"), train_subset=200, test_subset=100, holdout=0)
    with torch.no_grad():
        logits = oqc.load_model(f"runs/{name}")(test.images)
    assert (logits.argmax(1) == test.labels).sum() == top1
    recorded = RunFolder(Path("runs", name)).read_result().loss
    assert torch.nn.functional.cross_entropy(logits, test.labels).item() == pytest.approx(recorded, rel=1e-4)


def test_a_state_dict_loads_into_its_own_order_alone():
    state = safetensors.torch.load_file("layer.safetensors")
    x, y = state.pop("x"), state.pop("y")
    with pytest.raises(RuntimeError, match="by_chunk"):
        oqc.FeedForward(8, 16, grid=(2, 2)).load_state_dict(state)
    (layer := oqc.FeedForward(8, 16, grid=(2, 2), gccm_order="by_chunk")).load_state_dict(state)
    torch.testing.assert_close(layer(x), y)


def test_the_plans_command_resumes_its_run_and_keeps_its_choices(capsys):
    before = results()
    shutil.rmtree(f"runs/{AFBO}")
    shutil.copytree(only_run(Path("interrupted")).path, f"runs/{AFBO}")
    assert main(["tables"]) == 0
    command = shlex.split(capsys.readouterr().out.partition("To complete the study: oqc ")[2].splitlines()[0])
    for _ in range(2):  # the second time from the plan that the first has written
        assert main([*command, "hydra/launcher=basic"]) == 0
    assert "Resuming at step 18" in capsys.readouterr().err
    after = results()
    assert after.keys() == before.keys() and [name for name in before if before[name] != after[name]] == [AFBO]
    assert RunFolder(Path("runs", AFBO)).read_result().loss == pytest.approx(1.9828, abs=1e-3)
    (plan,) = map(read_plan, Path("runs/studies").iterdir())
    assert [row.identity["optimizer.lr"] for row in plan.rows if not row.trial_of] == [0.02, 0.04]
    assert plan.is_primary("wrapped", "afbo")


def test_the_old_order_may_be_written_into_the_studys_file():
    file = Path("configs/experiment/tune.yaml")
    file.write_text(file.read_text().replace("[ffn=", "[ffn.gccm_order=by_chunk, ffn="))
    before = results()
    assert main(["sweep", "tune"]) == 0 and results() == before
    (plan,) = map(read_plan, Path("runs/studies").iterdir())
    assert plan.is_primary("wrapped", "afbo")


@pytest.mark.parametrize("first_dataset", ["digits", "cifar100"])
def test_the_command_of_a_plan_that_mirrored_digits_still_does(first_dataset):
    path = Path("runs/studies/tune.json")
    plan = path.read_text().replace('"dataset.kind": "digits"', f'"dataset.kind": "{first_dataset}"', 1)
    path.write_text(plan.replace('"augment.flip": false', '"augment.flip": true'))
    assert "augment.flip=true" in shlex.split(read_plan(path).command)


def test_a_choice_outlasts_a_narrower_grid(capsys):
    file = Path("configs/experiment/tune.yaml")
    file.write_text(file.read_text().replace("0.01, 0.02, ", ""))
    assert main(["sweep", "tune", "ffn.gccm_order=by_chunk", "--status"]) == 0
    assert "10 runs: 10 done." in capsys.readouterr().out


@pytest.mark.slow
def test_the_corrected_layer_is_another_study_beside_the_labelled_one():
    before = results()
    assert main(["sweep", "tune", "--rows", "afbo", "hydra/launcher=basic"]) == 0
    assert before.items() < results().items()
    assert main(["tables"]) == 0
    summary = pd.read_csv("runs/tables/summary.csv").query("row == 'afbo'").set_index("gccm_order")
    assert summary.n.to_dict() == {"by_chunk": 1, "by_linear": 1} and summary.top1_mean["by_chunk"] == 42
    flagged = {order: "old GCCM" in Path(f"runs/tables/{key}.md").read_text() for order, key in summary.study.items()}
    assert flagged == {"by_chunk": True, "by_linear": False}
