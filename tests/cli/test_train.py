"""`oqc train` as a user meets it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import oqc
from oqc.cli import main
from oqc.records.folder import find_runs
from oqc.training.step import TrainStep

QUICK = [
    "dataset=digits",
    "model=tiny",
    "model.depth=1",
    "augment=none",
    "batch_size=32",
    "epochs=2",
    "train_subset=200",
]


@pytest.fixture
def train(tmp_path):
    def train(*overrides):
        return main(["train", *QUICK, f"output_dir={tmp_path}/runs", *overrides]), find_runs(tmp_path / "runs")

    return train


def test_a_run_leaves_a_whole_record_whose_weights_give_its_accuracy(train, tmp_path):
    code, [run] = train("optimizer.lr=5e-3", "epochs=4")
    assert code == 0
    assert {file.name for file in run.path.iterdir()} == {
        "config.yaml",
        "metrics.jsonl",
        "result.json",
        "model.safetensors",
    }
    result, epochs = json.loads(run.result.read_text()), run.read_metrics()
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3, 4]
    assert all(0 < epoch["grad_norm"] <= epoch["grad_norm_max"] for epoch in epochs)
    assert result["top1"] == epochs[-1]["top1"] > 40
    assert max(result["analyses"]["overlap"]["after"]) < 1e-5

    model, test = oqc.load_model(run.path), oqc.load_dataset("digits").test
    assert 100 * (model(test.images).argmax(1) == test.labels).float().mean() == pytest.approx(result["top1"], abs=1e-3)
    for file in (run.config, run.metrics, run.result):
        assert str(tmp_path) not in file.read_text()
        assert str(Path.home()) not in file.read_text()


def test_variants_of_one_seed_see_the_same_batches(train, monkeypatch):
    seen, real_step = {}, TrainStep.__call__

    def spy(self, images, targets, path_factors, lr):
        inputs = torch.cat([images.flatten(), targets.flatten(), path_factors.flatten()])
        if hasattr(self.model, "classes"):  # not a probe's toy
            seen.setdefault((self.settings.variant, self.settings.seed), []).append(inputs)
        return real_step(self, images, targets, path_factors, lr=lr)

    monkeypatch.setattr(TrainStep, "__call__", spy)
    train(
        "-m", "ffn=mlp,oqc_dynamic", "seed=0,1", "augment=strong", "model.depth=2", "train_subset=70", "analyze=false"
    )
    seen = {run: torch.stack(inputs) for run, inputs in seen.items()}
    assert list(seen) == [("mlp", 0), ("oqc_dynamic", 0), ("mlp", 1), ("oqc_dynamic", 1)]
    assert torch.equal(seen["mlp", 0], seen["oqc_dynamic", 0])
    assert not torch.equal(seen["mlp", 0], seen["mlp", 1])


def test_a_holdout_run_is_marked_and_counts_no_test_image(train):
    _, [run] = train("holdout=0.1", "epochs=1", "analyze=false")
    result = run.read_result()
    assert result.split == "holdout"
    assert result.data.evaluated == pytest.approx(144, abs=5)


def test_a_nan_ends_the_run_as_diverged_and_names_the_module(train, monkeypatch, capsys):
    real_step, steps = TrainStep.__call__, []

    def sabotage(self, *batch, lr):
        steps.extend(classes := getattr(self.model, "classes", [])[:1])  # not a probe's toy
        if classes and len(steps) == 8:
            self.model.blocks[0].attn.proj.weight.data[0, 0] = torch.nan
        return real_step(self, *batch, lr=lr)

    monkeypatch.setattr(TrainStep, "__call__", sabotage)
    code, [run] = train("device=cpu")
    result = run.read_result()
    assert (code, result.status, result.top1) == (1, "diverged", None)
    assert result.divergence.model_dump() == {"epoch": 2, "step": 8, "module": "blocks.0.attn.proj"}
    assert "blocks.0.attn.proj" in capsys.readouterr().err
    train("device=cpu")
    assert len(steps) == 8, "a diverged run is not tried again"


def test_a_huge_learning_rate_diverges(train):
    _, [run] = train("optimizer.lr=1e30")
    assert run.read_result().status == "diverged"
    assert not run.weights.exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sed=3", "seed"),
        ("ffn.rank=65", "rank"),
        ("ffn.occm_groups=3", "multiple of 3"),
        ("model.patch_size=3", "patch_size"),
        ("train_subset=100000", "train_subset"),
        ("device=cuda", "CUDA"),
    ],
)
def test_bad_input_gets_a_short_message_and_leaves_no_record(override, message, train, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    code, runs = train(override)
    errors = capsys.readouterr().err
    assert (code, runs) == (1, [])
    assert message in errors
    assert "Traceback" not in errors
    assert len(errors.splitlines()) <= 3


def test_help_imports_nothing_heavy():
    script = "import sys, oqc.cli\ntry: oqc.cli.main(['--help'])\nexcept SystemExit: print(sorted(sys.modules))"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "bench" in output
    assert not [name for name in ("torch", "hydra", "pandas", "numpy", "matplotlib") if f"'{name}'" in output]


@pytest.mark.slow
def test_the_default_model_trains_on_real_tinyimagenet(real_data_dir, tmp_path):
    short = ["train_subset=200", "test_subset=200", "epochs=1", "batch_size=100", "analyze=false"]
    data = ["dataset=tinyimagenet", "dataset.allow_partial=true", f"data_dir={real_data_dir}"]
    assert main(["train", "ffn=oqc_dynamic", *data, *short, f"output_dir={tmp_path}"]) == 0
    result = find_runs(tmp_path)[0].read_result()
    assert (result.status, result.data.classes, result.data.train) == ("finished", 200, 200)
    assert result.params > 6e6
