import json

import pytest
import torch
from safetensors.torch import save_file

from oqc.config.compose import compose_settings
from oqc.records.identity import run_path

QUICK = ["dataset=digits", "augment=none", "epochs=2", "batch_size=20", "train_subset=60", "test_subset=50"]
QUICK += ["optimizer.lr=0.01", "device=cpu", "precision=float32", "compile=false"]


def _save_dinov2(folder, seed=0):
    """3 layers of width 32, with dropout that a frozen backbone must not use."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 24, "patch_size": 4}
    config = Dinov2Config(**shape, hidden_dropout_prob=0.3, drop_path_rate=0.3, initializer_range=0.2)
    Dinov2Model(config).save_pretrained(folder)
    _save_processor(folder, crop_size={"height": 16, "width": 16}, size={"shortest_edge": 20})
    return folder


def _save_processor(folder, **sizes):
    statistics = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics | sizes))


def _save_timm(folder, architecture, **arguments):
    import timm

    torch.manual_seed(0)
    folder.mkdir()
    save_file(timm.create_model(architecture, num_classes=7, **arguments).state_dict(), folder / "model.safetensors")
    data = {"input_size": [3, 16, 16], "mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6], "num_classes": 7}
    data["classifier"] = "fc" if "resnet" in architecture else "head"
    config = {"architecture": architecture, "num_classes": 7, "model_args": arguments, "pretrained_cfg": data}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def save_dinov2():
    return _save_dinov2


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Trains a few steps on digits. Returns the run's folder and its result."""
    from oqc.training.run import train

    data = tmp_path_factory.mktemp("data")

    def run(output, *overrides):
        settings = compose_settings([*QUICK, f"data_dir={data}", f"output_dir={output}", *overrides])
        return run_path(settings), train(settings)

    run.data_dir = data
    return run


@pytest.fixture(scope="session")
def backbones(tmp_path_factory, train):
    """A folder for each source of backbones."""
    from transformers import ViTConfig, ViTForImageClassification

    root = tmp_path_factory.mktemp("backbones")
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}
    ViTForImageClassification(ViTConfig(**shape, image_size=16, patch_size=4)).save_pretrained(root / "vit")
    _save_processor(root / "vit", size=16)
    vit = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "depth": 3, "num_heads": 2}
    own = ["model=tiny", "model.depth=3", "model.width=32", "ffn.hidden=32", "analyze=false"]
    return {
        "dinov2": _save_dinov2(root / "dinov2"),
        "vit": root / "vit",
        "timm": _save_timm(root / "timm", "vit_tiny_patch16_224", **vit),
        "eva": _save_timm(root / "eva", "eva02_tiny_patch14_224", **vit),
        "resnet": _save_timm(root / "resnet", "test_resnet"),
        "run": train(root, *own)[0],
    }


@pytest.fixture(scope="session")
def adapted(backbones):
    """Builds a model for ten classes, with the same head every time."""
    import oqc

    def build(adapter, *overrides, backbone="dinov2"):
        torch.manual_seed(0)
        overrides = [f"adapter.backbone={backbones[backbone]}", *overrides]
        return oqc.create_model(dataset="digits", adapter=adapter, overrides=overrides)

    return build
