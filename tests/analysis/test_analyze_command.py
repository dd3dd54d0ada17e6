import argparse
import json
import shutil

import pytest
import torch
from PIL import Image

from oqc.cli import analyze as command
from oqc.errors import OQCError
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, identity
from oqc.records.result import DataFacts, Divergence, Hardware, Result
from oqc.tasks.images.analysis import redo
from oqc.tasks.images.analysis.measure import analyze
from oqc.tasks.images.data.load import load
from oqc.tasks.images.data.subsets import select
from oqc.tasks.images.weights import save_weights


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture
def finished(small_settings, small_model, data_dir, tmp_path):
    """Writes a finished run, and returns it with its model and its dataset."""

    def make(ffn, *overrides):
        overrides = ("test_subset=20", *overrides)
        settings, model = small_settings(ffn, *overrides), small_model(ffn, *overrides)
        dataset = load(settings.dataset, data_dir)
        run = RunFolder(tmp_path / "runs" / ffn)
        run.write_config(settings)
        save_weights(model, run.weights)
        _, split = select(dataset, train_subset=None, test_subset=settings.test_subset, holdout=settings.holdout)
        sizes = dict.fromkeys(["params", "trainable_params", "macs", "hidden", "images_per_second"], 1)
        result = Result(
            status="finished",
            variant=ffn,
            dataset=dataset.name,
            seed=0,
            split="holdout" if settings.holdout else "test",
            top1=100 * (model(split.images).argmax(1) == split.labels).float().mean().item(),
            top5=None,
            **sizes,
            wall_seconds=1,
            hash=config_hash(settings),
            identity=identity(settings),
            data=DataFacts(train=1, evaluated=len(split), classes=10, partial=False, fingerprint=dataset.fingerprint),
            code_fingerprint="0",
            commit=None,
            versions={},
            hardware=Hardware(device="cpu", name="cpu", threads=1),
            precision="float32",
            compiled=False,
            analyses={"separation": 1.0},
            added_later=[1, 2],
        )
        run.write_result(result)
        return run, model, dataset

    return make


@pytest.fixture
def oqc_analyze(data_dir):
    def call(*words):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        return command.run(parser.parse_intermixed_args(["--device=cpu", f"--data-dir={data_dir}", *map(str, words)]))

    return call


def test_only_the_analyses_change(finished, oqc_analyze, capsys):
    run, model, dataset = finished("oqc_lr")
    before = json.loads(run.result.read_text())
    assert oqc_analyze(run.path) == 0
    expected = analyze(model, select(dataset, train_subset=None, test_subset=20, holdout=0)[1], 128)
    assert json.loads(run.result.read_text()) == before | {"analyses": expected}
    assert f"{expected['effective_rank']:.5g}" in capsys.readouterr().out


def test_each_class_is_printed_and_written(finished, oqc_analyze, capsys):
    run, model, dataset = finished("oqc_lr", "test_subset=null")
    oqc_analyze(run.path)
    lines, right = capsys.readouterr().out.splitlines(), model(dataset.test.images).argmax(1) == dataset.test.labels
    for label, row in enumerate((run.path / "by_class/accuracy.csv").read_text().splitlines()[1:]):
        own = right[dataset.test.labels == label]
        name, images, accuracy = str(label), str(len(own)), f"{100 * own.sum().item() / len(own):.2f}"
        assert row.split(",")[:4] == [name, images, str(own.sum().item()), accuracy]
        assert [name, accuracy, images] in [line.split()[:3] for line in lines]
    assert label == 9
    assert (run.path / "by_class/confusion.pdf").read_bytes().startswith(b"%PDF")


def test_a_holdout_run_sees_train_images_only(finished, oqc_analyze, monkeypatch):
    run, _, dataset = finished("oqc_lr", "holdout=0.1")
    seen = []
    monkeypatch.setattr(redo, "analyze", lambda model, split, batch_size: seen.extend(split.images) or {})
    oqc_analyze(run.path)
    train = {image.numpy().tobytes() for image in dataset.train.images}
    assert len(seen) == 20
    assert {image.numpy().tobytes() for image in seen} <= train


def test_own_images_need_their_folder_and_must_be_the_same(finished, oqc_analyze, tmp_path):
    pixels = torch.randint(256, (50, 8, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for index, image in enumerate(pixels.numpy()):
        (folder := tmp_path / "pets" / str(index % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    own = ("dataset=folder", f"dataset.path={tmp_path / 'pets'}", "dataset.image_size=8", "test_subset=null")
    run, _, _ = finished("oqc_lr", *own)
    before = run.result.read_bytes()

    with pytest.raises(OQCError, match="--path"):
        oqc_analyze(run.path)
    other = shutil.copytree(tmp_path / "pets", tmp_path / "other")
    Image.new("RGB", (8, 8)).save(other / "0" / "0.png")
    with pytest.raises(OQCError, match="differ"):
        oqc_analyze(run.path, "--path", other)
    assert run.result.read_bytes() == before

    oqc_analyze(run.path, "--path", (tmp_path / "pets").rename(tmp_path / "moved"))
    assert run.read_result().analyses["images"] == 10

    (tmp_path / "moved" / "guesses.csv").write_text("file,label\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(50)))
    with pytest.raises(OQCError, match=r"dataset\.train=CLASS"):
        oqc_analyze(run.path, "--path", tmp_path / "moved")
    with pytest.raises(OQCError, match="differ"):
        oqc_analyze(run.path, "--path", tmp_path / "moved", "dataset.labels=guesses.csv", "dataset.group_column=none")
    assert oqc_analyze(run.path, "--path", tmp_path / "moved", "dataset.train=CLASS") == 0


def test_weights_that_miss_the_recorded_accuracy_are_refused(finished, oqc_analyze):
    run, _, _ = finished("oqc_lr")
    run.write_result(run.read_result().model_copy(update={"top1": 90.0}))
    with pytest.raises(OQCError, match=r"90\.00%"):
        oqc_analyze(run.path)


def test_a_run_in_use_is_refused(finished, oqc_analyze):
    run, _, _ = finished("oqc_lr")
    with run.lock(), pytest.raises(OQCError, match="another process"):
        oqc_analyze(run.path)


def test_a_failure_never_replaces_a_measured_value(finished, oqc_analyze, monkeypatch):
    run, _, _ = finished("oqc_lr")
    monkeypatch.setattr(redo, "analyze", lambda *_: {"errors": {"forward": "out of memory"}})
    with pytest.raises(OQCError, match="forward: out of memory"):
        oqc_analyze(run.path)
    assert run.read_result().analyses == {"separation": 1.0}


def test_one_bad_run_does_not_stop_the_others(finished, oqc_analyze, tmp_path, caplog):
    bad, good = finished("oqc_dynamic")[0], finished("oqc_lr")[0]
    bad.weights.unlink()
    (tmp_path / "runs" / "tables").mkdir()
    with pytest.raises(OQCError, match="1 of 2"):
        oqc_analyze(*sorted((tmp_path / "runs").glob("[a-z]*")))
    assert "model.safetensors" in caplog.text
    assert good.read_result().analyses["images"] == 20


def test_a_diverged_run_is_an_error_only_when_it_alone_is_named(finished, oqc_analyze, tmp_path):
    diverged, good = finished("oqc_dynamic")[0], finished("oqc_lr")[0]
    outcome = {"status": "diverged", "top1": None, "divergence": Divergence(epoch=1, step=1, module="head")}
    diverged.write_result(diverged.read_result().model_copy(update=outcome))
    assert oqc_analyze(tmp_path / "runs") == 0
    assert good.read_result().analyses["images"] == 20
    with pytest.raises(OQCError, match="diverged"):
        oqc_analyze(diverged.path)


@pytest.mark.parametrize("kind", ["png", "pdf"])
def test_gate_maps_go_into_the_named_file_alone(finished, oqc_analyze, tmp_path, kind):
    run, _, _ = finished("oqc_dynamic")
    oqc_analyze(run.path, "--gate-maps", tmp_path / "new" / f"gates.{kind}")
    (file,) = (tmp_path / "new").iterdir()
    assert file.read_bytes()[1:4] == kind.upper().encode()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nowhere", "nowhere"),
        ("runs --device gpu", "gpu"),
        ("empty", "empty"),
        ("runs/oqc_lr --gate-maps g.png", "ffn=oqc_dynamic"),
        ("runs/oqc_dynamic --gate-maps g.jpg", "g.jpg"),
        ("runs --gate-maps g.png", "--gate-maps .* 2 "),
    ],
)
def test_bad_arguments_change_nothing(finished, oqc_analyze, tmp_path, monkeypatch, words, message):
    runs = [finished(ffn)[0] for ffn in ("oqc_lr", "oqc_dynamic")]
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OQCError, match=message):
        oqc_analyze(*words.split())
    assert [run.read_result().analyses for run in runs] == [{"separation": 1.0}] * 2
    assert not list(tmp_path.glob("g.*"))


def test_an_analysis_uses_no_unchecked_kernel(finished, data_dir, monkeypatch):
    run, _, _ = finished("oqc_lr")
    monkeypatch.setattr("oqc.layers.fused.hosts.kernel_for", lambda *arguments: "triton")
    monkeypatch.setattr("oqc.layers.fused.hosts.with_triton", None)
    analyses, _ = redo.redo(run, torch.device("cpu"), data_dir=data_dir)
    assert "errors" not in analyses
