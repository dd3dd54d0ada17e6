"""Adapters and adapter runs as earlier versions stored them."""

import shutil
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from torch import nn

import oqc
from oqc.config.compose import compose_settings
from oqc.records.folder import RunFolder
from oqc.tasks.images.data.subsets import select
from oqc.training.run import train
from tests.adapters.conftest import QUICK

STORED = Path(__file__).parents[1] / "fixtures" / "format_1_adapters"
(BACKBONE,) = (STORED.parent / "format_1" / "finished").glob("digits-*")


def finished(adapter):
    (path,) = (STORED / "finished").glob(f"digits-{adapter}-*")
    return RunFolder(path)


@pytest.mark.parametrize("adapter", ["houlsby", "lora"])
def test_the_weights_give_the_recorded_loss(adapter):
    _, test = select(oqc.load_dataset("digits"), train_subset=60, test_subset=50, holdout=0)
    loss = torch.nn.functional.cross_entropy(oqc.load_model(finished(adapter).path)(test.images), test.labels)
    assert loss.item() == pytest.approx(finished(adapter).read_metrics()[-1]["loss"], rel=1e-4)


def test_a_checkpoint_of_lora_resumes_to_the_finished_run(tmp_path):
    shutil.copytree(STORED / "interrupted", tmp_path, dirs_exist_ok=True)
    adapter = ["adapter=lora", "adapter.size=4", f"adapter.backbone={BACKBONE}"]
    train(compose_settings([*QUICK, *adapter, "analyze=false", f"output_dir={tmp_path}"]))
    resumed, expected = (
        oqc.load_model(path) for path in (tmp_path / finished("lora").path.name, finished("lora").path)
    )
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


SAVED = STORED.parent / "format_2_adapters"


def bert():
    return hf.BertForSequenceClassification.from_pretrained(SAVED / "bert")


def two_towers():
    def tower():
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), 1)

    model = nn.Sequential(OrderedDict(image_encoder=tower(), text_encoder=tower(), head=nn.Linear(8, 2)))
    model.load_state_dict(load_file(SAVED / "two_towers.safetensors"))
    return model


@pytest.mark.parametrize(
    ("folder", "backbone", "given"),
    [("save_adapters", bert, "ids"), ("save_pretrained", bert, "ids"), ("state_dict", two_towers, "tokens")],
)
def test_saved_adapters_give_the_saved_outputs(folder, backbone, given):
    expected = load_file(SAVED / "outputs.safetensors")
    model = oqc.load_adapters(backbone(), SAVED / folder).eval()
    output = model(expected[given])
    torch.testing.assert_close(getattr(output, "logits", output), expected[folder])
    assert oqc.describe_adapters(model).trainable == expected[f"{folder} trainable"]
