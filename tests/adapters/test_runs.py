import argparse
import re
import shutil

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import oqc
from oqc.cli import main, predict
from oqc.config.compose import stored_settings
from oqc.records.folder import RunFolder
from oqc.tasks.images import task
from oqc.tasks.images.backbones import load_backbone
from oqc.tasks.images.data.subsets import select


@pytest.fixture(scope="module")
def evaluated(train):
    return select(oqc.load_dataset("digits", train.data_dir), train_subset=60, test_subset=50, holdout=0)[1]


def run_predict(*arguments):
    parser = argparse.ArgumentParser()
    predict.add_arguments(parser)
    return predict.run(parser.parse_args(list(map(str, arguments))))


@pytest.mark.parametrize(
    ("adapter", "backbone"),
    [("houlsby", "dinov2"), ("lora", "timm"), ("oqc", "run"), ("linear_probe", "resnet"), ("full", "vit")],
)
def test_train_save_and_load(adapter, backbone, backbones, train, evaluated, tmp_path, monkeypatch):
    trained, save = [], task.save_weights
    monkeypatch.setattr(task, "save_weights", lambda model, path: (trained.append(model), save(model, path)))
    size = [] if adapter in ("linear_probe", "full") else ["adapter.size=4"]
    run, result = train(tmp_path, f"adapter={adapter}", f"adapter.backbone={backbones[backbone]}", *size)
    assert (result.variant, result.hidden) == (adapter, None)
    assert "effective_rank" in result.analyses and "errors" not in result.analyses

    logits = oqc.load_model(run)(evaluated.images)
    torch.testing.assert_close(logits, trained[0].eval()(evaluated.images))
    assert (logits.argmax(1) == evaluated.labels).float().mean().item() * 100 == pytest.approx(result.top1)
    for file in run.iterdir():
        assert str(backbones[backbone].parent).encode() not in file.read_bytes(), file.name

    after = trained[0].backbone.state_dict()
    before = load_backbone(backbones[backbone]).network.state_dict()
    assert all(torch.equal(after[name], tensor) for name, tensor in before.items()) == (adapter != "full")
    if adapter != "full":
        saved = load_file(run / "model.safetensors")
        assert sum(tensor.numel() for tensor in saved.values()) == result.trainable_params + 6  # mean and std
        assert all(tensor.any() for tensor in saved.values())


def test_a_backbone_may_move_but_not_change(train, save_dinov2, evaluated, tmp_path):
    first = tmp_path / "first"
    run, _ = train(first / "runs", "adapter=pfeiffer", f"adapter.backbone={save_dinov2(first / 'net')}")
    expected = oqc.load_model(run)(evaluated.images)

    together = shutil.move(first, tmp_path / "second")
    run = together / "runs" / run.name
    assert torch.equal(oqc.load_model(run)(evaluated.images), expected)

    apart = shutil.move(together / "net", tmp_path / "renamed")
    with pytest.raises(oqc.OQCError, match="--backbone"):
        oqc.load_model(run)
    with torch.inference_mode():
        assert torch.equal(oqc.load_model(run, backbone=apart)(evaluated.images), expected)
    Image.new("RGB", (9, 9)).save(tmp_path / "black.png")
    assert run_predict(run, tmp_path / "black.png", "--backbone", apart) == 0
    analyze = ["analyze", str(run), f"--data-dir={train.data_dir}", "--device=cpu"]
    assert (main(analyze), main([*analyze, f"--backbone={apart}"])) == (1, 0)

    save_dinov2(together / "net", seed=1)
    with pytest.raises(oqc.OQCError, match="differ"):
        oqc.load_model(run)
    with pytest.raises(oqc.OQCError, match="adapter run"):
        oqc.create_model(adapter="lora", overrides=[f"adapter.backbone={run}"])


def test_a_record_from_before_adapters_still_reads(backbones):
    values = RunFolder(backbones["run"]).read_config()
    del values["adapter"]
    assert stored_settings(values).variant == "oqc_lr"


def test_predict_prints_the_models_probabilities(backbones, evaluated, tmp_path, capsys):
    for number, image in enumerate(evaluated.images[:40]):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(tmp_path / f"{number:02}.png")
    assert run_predict(backbones["run"], tmp_path, "--top", 99) == 0
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    model = oqc.load_model(backbones["run"])
    assert [line[0] for line in lines] == [str(tmp_path / f"{number:02}.png") for number in range(40)]
    for line, expected in zip(lines, model(evaluated.images[:40]).softmax(1).tolist(), strict=True):
        printed = dict(zip(line[1::2], map(float, line[2::2]), strict=True))
        assert printed == pytest.approx(dict(zip(model.classes, expected, strict=True)), abs=1e-4)
        assert list(printed.values()) == sorted(printed.values(), reverse=True)


def test_predict_goes_on_past_bad_files(backbones, tmp_path, capsys, caplog):
    (tmp_path / "bad.png").write_text("text")
    Image.new("L", (30, 20)).save(tmp_path / "good.jpg")
    assert run_predict(backbones["run"], *(tmp_path / name for name in ("bad.png", "gone.png", "good.jpg"))) == 1
    assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == [str(tmp_path / "good.jpg")]
    assert "bad.png" in caplog.text and "gone.png" in caplog.text
    with pytest.raises(oqc.OQCError, match=re.escape(str(tmp_path))):
        run_predict(tmp_path, tmp_path / "good.jpg")
