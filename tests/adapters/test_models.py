import pytest
import torch
from torch import nn

import oqc
from oqc.models.counting import count_parameters
from oqc.sweep.studies import load_study
from oqc.tasks.images.adapted_classifier import adapt
from oqc.tasks.images.backbones import load_backbone

ADAPTERS = ["pfeiffer", "houlsby", "parallel", "lora", "oqc"]
IMAGES = torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
WIDTH, DEPTH, HEAD = 32, 3, 32 * 10 + 10


def disturb(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter, std=0.2)
    return model


def bottleneck(m):
    return 2 * WIDTH * m + m + WIDTH


@pytest.mark.parametrize("backbone", ["dinov2", "vit", "timm", "run"])
def test_every_adapter_starts_as_the_frozen_model_and_can_leave_it(adapted, backbone):
    frozen = adapted("linear_probe", backbone=backbone)
    for adapter in ADAPTERS:
        model = adapted(adapter, "adapter.size=4", backbone=backbone).train()
        assert torch.equal(model(IMAGES), frozen(IMAGES)), adapter
        assert not torch.allclose(
            disturb(model).backbone(x := torch.randn(1, 3, *[model.origin.image_size] * 2)), frozen.backbone(x)
        ), adapter


@pytest.mark.parametrize(
    ("adapter", "overrides", "expected"),
    [
        ("linear_probe", [], 0),
        ("pfeiffer", [], DEPTH * bottleneck(2)),
        ("houlsby", ["reduction_factor=8"], 2 * DEPTH * bottleneck(4)),
        ("parallel", ["size=[1,2,5]"], bottleneck(1) + bottleneck(2) + bottleneck(5)),
        ("pfeiffer", ["layers=[0,-1]", "reduction_factor=[4,8]"], bottleneck(8) + bottleneck(4)),
        ("oqc", ["size=8"], DEPTH * (2 * WIDTH * 8 + WIDTH + 1)),
        ("lora", ["size=3"], DEPTH * 2 * 2 * WIDTH * 3),
        ("lora", ["size=3", "at=[output,ffn]", "layers=[1]"], 3 * (2 * WIDTH + 2 * 5 * WIDTH)),
    ],
)
def test_trainable_parameters(adapted, adapter, overrides, expected):
    model = adapted(adapter, *(f"adapter.{override}" for override in overrides))
    assert count_parameters(model, trainable=True) == HEAD + expected


def test_adapters_go_where_they_are_asked_to(adapted):
    model = adapted("pfeiffer", "adapter.layers=[2,0]", "adapter.size=[5,3]", "adapter.at=[attention]", backbone="timm")
    found = {name: p.shape[0] for name, p in model.backbone.named_parameters() if name.endswith("down.weight")}
    assert found == {"blocks.0.attn.adapter.down.weight": 3, "blocks.2.attn.adapter.down.weight": 5}


def test_full_trains_all_that_the_logits_depend_on(adapted):
    frozen = [name for name, parameter in adapted("full").named_parameters() if not parameter.requires_grad]
    assert frozen == ["backbone.model.embeddings.mask_token"]


@pytest.mark.parametrize("backbone", ["vit", "timm", "run"])
def test_another_image_size(adapted, backbone):
    model, seen = adapted("pfeiffer", "adapter.image_size=12", backbone=backbone), []
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[1]))
    model(IMAGES)
    assert seen == [6 * 6 if backbone == "run" else 1 + 3 * 3]


def test_a_run_as_backbone_gives_its_own_features(adapted, backbones):
    original, model = oqc.load_model(backbones["run"]), adapted("linear_probe", backbone="run")
    model.head = original.head
    assert torch.equal(model(IMAGES), original(IMAGES))


@pytest.mark.parametrize("backbone", ["dinov2", "timm", "eva", "run"])
def test_merged_lora_equals_unmerged(adapted, backbone):
    model = disturb(adapted("lora", "adapter.alpha=3", "adapter.at=[query,value,ffn]", backbone=backbone))
    expected = model(IMAGES)
    torch.testing.assert_close(oqc.merge_lora(model)(IMAGES), expected, atol=1e-4, rtol=1e-4)
    assert model.state_dict().keys() == adapted("linear_probe", backbone=backbone).state_dict().keys()
    with pytest.raises(oqc.OQCError, match="LoRA"):
        oqc.merge_lora(model)


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["linear_probe", "full", *ADAPTERS])
def test_export(adapted, adapter):
    one_layer = ["adapter.layers=[0]", "adapter.size=4"] if adapter in ADAPTERS else []
    model = disturb(adapted(adapter, *one_layer)).eval()
    exported = torch.export.export(model, (IMAGES,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]).module()
    torch.testing.assert_close(exported(IMAGES[:2]), model(IMAGES[:2]))


@pytest.mark.parametrize(
    ("adapter", "override", "backbone", "message"),
    [
        ("pfeiffer", "layers=[3]", "dinov2", "0 to 2"),
        ("pfeiffer", "layers=[2,-1]", "dinov2", "once"),
        ("pfeiffer", "size=[4,4]", "dinov2", "size .*2 .*3"),
        ("pfeiffer", "reduction_factor=64", "dinov2", "reduction_factor=64 .*32"),
        ("oqc", "size=3", "dinov2", r"layer 0.*\b4\b"),
        ("pfeiffer", "image_size=10", "dinov2", "image_size=10 .*4"),
        ("pfeiffer", "size=4", "resnet", "transformer"),
    ],
)
def test_what_cannot_be_built_is_explained(adapted, adapter, override, backbone, message):
    with pytest.raises(oqc.OQCError, match=message):
        adapted(adapter, f"adapter.{override}", backbone=backbone)


def test_an_unknown_backbone_is_explained():
    with pytest.raises(oqc.OQCError, match="no_such_vit"):
        oqc.create_model(adapter="pfeiffer", overrides=["adapter.backbone=no_such_vit"])


@pytest.mark.slow
def test_the_study_on_dinov2_small():
    from huggingface_hub import snapshot_download

    rows = {row.name: row.settings.adapter for row in load_study("adapters_cpu").rows}
    name, size = rows["oqc"].backbone, rows["oqc"].image_size
    try:
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors"], etag_timeout=10)
    except Exception as error:
        pytest.skip(f"cannot fetch {name}: {type(error).__name__}")
    trainable, logits = {}, {}
    for row in ["linear_probe", *ADAPTERS]:
        torch.manual_seed(0)
        model = adapt(load_backbone(name, size), rows[row], 100)
        trainable[row], logits[row] = count_parameters(model, trainable=True), model(IMAGES)
        assert torch.equal(logits[row], logits["linear_probe"])
    assert model.normalize.mean.tolist() == pytest.approx([0.485, 0.456, 0.406])
    assert trainable.pop("linear_probe") == 385 * 100
    assert trainable["pfeiffer"] == 385 * 100 + 12 * (2 * 384 * 48 + 48 + 384)
    assert list(trainable.values()) == pytest.approx([trainable["pfeiffer"]] * 5, rel=0.011)
