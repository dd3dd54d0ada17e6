"""What follows when code is edited between two commands."""

import importlib
import json
import sys

import pytest
import torch

import oqc
from oqc.cli import main
from oqc.records.code import changed_parts
from oqc.records.folder import find_runs
from oqc.training.run import train
from tests.resilience.harness import command, computed, folder_of, interrupt, only_run, small, steps_saved

LAYER = """
from torch import nn
from my_lib.ops import activate

class Layer(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.up, self.drop, self.down = nn.Linear(width, hidden), nn.Dropout(0.2), nn.Linear(hidden, width)

    def forward(self, x):
        return self.down(self.drop(activate(self.up(x))))
"""
RENAMED = LAYER.replace(".up", ".first").replace(".down", ".last").replace("x", "tokens")


@pytest.fixture(autouse=True)
def edit(tmp_path, monkeypatch):
    """Writes a layer of two files, and forgets the loaded one as a new process would."""

    def forget():
        for name in ("my_layer", "my_lib", "my_lib.ops"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def edit(activation="relu", layer=LAYER):
        (tmp_path / "my_layer.py").write_text(layer)
        (tmp_path / "my_lib/ops.py").write_text(f"def activate(x):\n    return x.{activation}()\n")
        forget()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_lib").mkdir()
    (tmp_path / "configs/ffn").mkdir(parents=True)
    (tmp_path / "configs/ffn/own.yaml").write_text("name: own\n_target_: my_layer.Layer\n")
    edit()
    yield edit
    forget()


def test_more_seeds_after_an_edit_retrain_the_old_ones(tmp_path, edit, capsys):
    assert main(command("runs", "ffn=own", "epochs=1")) == 0
    before = computed(only_run(tmp_path / "runs"))
    edit("tanh")
    sweep = command("runs", "-m", "ffn=own", "epochs=1", "seed=0,1")
    assert main([*sweep, "--status"]) == 0 and "1 stale, 1 missing" in capsys.readouterr().out
    assert main(sweep) == 0
    first, second = (run.read_result() for run in find_runs(tmp_path / "runs"))
    archived = only_run(tmp_path / "runs/.archive")
    assert computed(archived) == before and first.probes == second.probes
    assert "layer" in changed_parts(archived.read_result().probes, first.probes)


def test_seeds_of_two_commands_are_never_averaged_across_an_edit(tmp_path, edit):
    main(command("runs", "ffn=own", "epochs=1"))
    edit("tanh")
    main(command("runs", "ffn=own", "epochs=1", "seed=1"))
    assert list(oqc.load_results(tmp_path / "runs").dropna(subset="top1").seed) == [1]


@pytest.mark.parametrize("rerun", [False, True])
@pytest.mark.slow
def test_a_search_that_starts_over_leaves_no_run_of_the_old_code(tmp_path, edit, rerun):
    def search(values, *more):
        study = {"seeds": [0], "baseline": "a", "rows": {"a": ["ffn=own"]}}
        (tmp_path / "configs/experiment").mkdir(exist_ok=True)
        file = {"study": study | {"search": {"grid": {"optimizer.weight_decay": values}, "extend": 0}}}
        (tmp_path / "configs/experiment/tuned.yaml").write_text(json.dumps(file))
        assert main(command("runs", "experiment=tuned", "epochs=1", *more)) == 0
        return [run.read_result() for run in find_runs(tmp_path / "runs")]

    search([1e-9, 2e-9])  # too small to matter, so that the first wins the tie
    edit("tanh")
    results = search([2e-9, 3e-9], f"rerun={rerun}")
    assert [result.identity["optimizer.weight_decay"] for result in results if result.split == "test"] == [2e-9]
    assert len(results) == 3 and len(find_runs(tmp_path / "runs/.archive")) == 3


def test_old_weights_are_refused_after_an_edit_unless_asked_for(tmp_path, edit):
    train(settings := small(tmp_path, "ffn=own", epochs=1))
    images, run = oqc.load_dataset("digits").test.images[:4], folder_of(settings).path
    logits = oqc.load_model(run)(images)
    edit(layer=RENAMED)
    assert torch.equal(oqc.load_model(run)(images), logits)
    edit("tanh")
    with pytest.raises(oqc.OQCError, match=r"layer.*allow_changed_code"):
        oqc.load_model(run)
    assert not torch.allclose(oqc.load_model(run, allow_changed_code=True)(images), logits)


def test_a_rename_changes_nothing(tmp_path, edit, monkeypatch):
    whole, cut = (small(tmp_path / name, "ffn=own") for name in ("whole", "cut"))
    result = train(whole)
    interrupt(monkeypatch, cut, step=6)
    edit(layer=RENAMED)
    assert train(whole) == result
    train(cut)
    assert computed(folder_of(cut))[1:] == computed(folder_of(whole))[1:] and not list(tmp_path.glob("*/.archive"))


def test_a_checkpoint_of_other_code_is_archived(tmp_path, edit, monkeypatch):
    settings, fresh = (small(tmp_path / name, "ffn=own") for name in ("runs", "fresh"))
    run = interrupt(monkeypatch, settings, step=6)
    edit("tanh")
    train(settings)
    train(fresh)
    assert steps_saved(only_run(tmp_path / "runs/.archive")) == [5, 4] and computed(run) == computed(folder_of(fresh))


def test_an_edit_of_the_optimizer_retrains_the_row_that_ran_before_it(tmp_path, monkeypatch):
    main(command("runs", "ffn=mlp", "epochs=1"))
    step = torch.optim.AdamW.step
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: (step(self), step(self)))
    main(command("runs", "ffn=own", "epochs=1"))
    assert changed_parts(*(run.read_result().probes for run in find_runs(tmp_path / "runs"))) == ["optimizer"]
    assert main(command("runs", "-m", "ffn=mlp,own", "epochs=1")) == 0
    assert only_run(tmp_path / "runs/.archive").read_result().variant == "mlp"
