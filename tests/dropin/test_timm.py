import copy
import subprocess
import sys
from functools import partial

import pytest
import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

import oqc
from oqc.layers.catalog import HOSTS
from oqc.models.counting import count_parameters

SMALL = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "depth": 2, "num_heads": 2, "num_classes": 5}
OTHER_VARIANTS = ["mlp", "swiglu", "afbo", "oqc_full", "oqc_static", "oqc_dynamic"]


def deep_vit(**arguments):
    oqc.register_timm_models()
    return timm.create_model("deep_vit_tiny", **{"depth": 2} | arguments)


def grids_used(model, height, width):
    """The (height, width, prefix) that the convolutions are given."""
    seen = set()
    for module in model.modules():
        if isinstance(module, oqc.FeedForward):
            module.host.register_forward_pre_hook(lambda _, inputs: seen.add(tuple(inputs[1])))
    model(torch.randn(2, 3, height, width))
    return seen


def test_as_mlp_layer_it_keeps_its_initialisation():
    model = VisionTransformer(**SMALL, mlp_layer=partial(oqc.FeedForward, host="swiglu"))
    assert model.blocks[0].mlp.host.value.weight.std().item() == pytest.approx(32**-0.5, rel=0.1)


def test_as_mlp_layer_it_follows_the_model_unasked():
    assert grids_used(VisionTransformer(**SMALL, mlp_layer=oqc.FeedForward), 16, 16) == {(4, 4, 1)}
    model = VisionTransformer(**SMALL, reg_tokens=4, dynamic_img_size=True, mlp_layer=oqc.FeedForward)
    assert grids_used(model, 8, 32) == {(2, 8, 5)}


def test_dropped_patches_are_not_taken_for_a_smaller_grid():
    model = VisionTransformer(**SMALL, patch_drop_rate=0.75, mlp_layer=oqc.FeedForward)
    with pytest.raises(ValueError, match=r"5 tokens .* 4×4"):
        model(torch.randn(1, 3, 16, 16))


def test_follow_grid_with_registers_and_changing_sizes():
    model = VisionTransformer(**SMALL, reg_tokens=4, dynamic_img_size=True)
    model.blocks[0].mlp = oqc.FeedForward(32)
    assert oqc.follow_grid(model) is model
    # 2×8 has as many patches as 4×4, so no count of tokens could tell.
    for height, width in [(8, 32), (32, 8), (16, 16), (12, 20)]:
        assert grids_used(copy.deepcopy(model), height, width) == {(height // 4, width // 4, 5)}
    assert model.blocks[0].mlp.grid == (4, 4)


@pytest.mark.slow
def test_follow_grid_under_compile():
    model = VisionTransformer(**SMALL | {"depth": 1}, dynamic_img_size=True, mlp_layer=oqc.FeedForward)
    reference = copy.deepcopy(oqc.follow_grid(model))
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    for images in (torch.randn(1, 3, 8, 32), torch.randn(1, 3, 32, 8)):
        torch.testing.assert_close(compiled(images), reference(images))


def test_follow_grid_refuses_other_models():
    with pytest.raises(oqc.OQCError, match="timm"):
        oqc.follow_grid(nn.Sequential(oqc.FeedForward(8)))


@pytest.mark.parametrize("options", [{"host": "mlp"}, {"host": "swiglu"}, {"spatial": False}])
def test_sequences_without_a_grid_are_treated_token_by_token(options):
    layer, x = oqc.FeedForward(16, **options), torch.randn(2, 7, 16)
    torch.testing.assert_close(layer(x)[1, 3], layer(x[1, 3]))


def test_timm_creates_the_same_deep_vit_as_we_do():
    torch.manual_seed(0)
    ours = oqc.create_model("oqc_dynamic", "tiny", overrides=["model.depth=2", "ffn.rank=8"]).eval()
    torch.manual_seed(0)
    theirs = deep_vit(ffn="oqc_dynamic", overrides=["ffn.rank=8"]).eval()
    images = torch.randn(2, *timm.data.resolve_model_data_config(theirs)["input_size"])
    assert torch.equal(theirs(images), ours(images))
    assert timm.list_models("deep_vit*") == ["deep_vit", "deep_vit_small", "deep_vit_tiny"]


def test_deep_vit_takes_timms_arguments():
    shape = {"embed_dim": 96, "num_heads": 3, "num_classes": 0, "in_chans": 1, "dtype": torch.float64}
    model = deep_vit(**shape)
    assert model(torch.randn(2, 1, 32, 32).double()).shape == (2, 96)
    assert count_parameters(model) == pytest.approx(count_parameters(deep_vit(**shape, ffn="mlp")), rel=0.01)
    maps = deep_vit(features_only=True, out_indices=2)(torch.randn(1, 3, 32, 32))
    assert [tuple(features.shape) for features in maps] == [(1, 64, 8, 8)] * 2
    with pytest.raises(oqc.OQCError, match="weights"):
        deep_vit(pretrained=True)


def test_deep_vit_follows_the_image_size():
    assert grids_used(deep_vit(img_size=(12, 42), patch_size=6), 12, 42) == {(2, 7, 0)}
    assert grids_used(deep_vit(dynamic_img_size=True, reg_tokens=2), 16, 64) == {(4, 16, 2)}
    model = deep_vit()
    model.set_input_size(img_size=(64, 16))
    assert grids_used(model, 64, 16) == {(16, 4, 0)}


def test_given_drop_path_masks_honour_layer_scale():
    model, images = deep_vit(init_values=0.1).eval(), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(model(images, torch.ones(2, 4)), model(images))


def test_gradient_checkpointing_recomputes_and_changes_nothing():
    model, images, calls = deep_vit().eval(), torch.randn(2, 3, 32, 32), []
    model.blocks[0].attn.register_forward_pre_hook(lambda *_: calls.append(1))
    (expected,) = torch.autograd.grad(model(images).square().sum(), model.pos_embed)
    model.set_grad_checkpointing()
    torch.testing.assert_close(torch.autograd.grad(model(images).square().sum(), model.pos_embed)[0], expected)
    assert len(calls) == 3


@pytest.mark.parametrize("ffn", ["oqc_lr", *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_VARIANTS)])
def test_export(ffn):
    model = deep_vit(ffn=ffn, depth=1).eval()
    images = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    exported = torch.export.export(model, (images,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]).module()
    torch.testing.assert_close(exported(images[:2]), model(images[:2]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_add_complements_keeps_weights_and_outputs(dtype):
    model, images = VisionTransformer(**SMALL).to(dtype).eval(), torch.randn(2, 3, 16, 16).to(dtype)
    weights, logits = copy.deepcopy(model.state_dict()), model(images)
    assert oqc.add_complements(model, reduction_factor=4) is model
    # In bfloat16, the weights now train in float32, so sums round differently.
    torch.testing.assert_close(model(images), logits, rtol=0, atol=0 if dtype == torch.float32 else 5e-3)
    assert all(torch.equal(model.state_dict()[name], tensor) for name, tensor in weights.items())
    assert all(parameter.requires_grad for parameter in model.parameters())
    model(images).sum().backward()
    assert all(block.mlp.adapter.up.weight.grad.any() for block in model.blocks)


def test_add_complements_can_freeze_the_rest():
    model = oqc.add_complements(VisionTransformer(**SMALL), size=8, layers=[1], freeze=True)
    assert count_parameters(model, trainable=True) == (4 * 32 * 4 + 32 + 1) + (32 * 5 + 5)


def test_a_refused_call_leaves_the_model_alone():
    model = oqc.add_complements(VisionTransformer(**SMALL), size=8, layers=[1])
    with pytest.raises(oqc.OQCError, match=r"1 .*already"):
        oqc.add_complements(model, size=8)
    assert not hasattr(model.blocks[0].mlp, "adapter")


@pytest.mark.slow
def test_the_layers_import_no_framework():
    heavy = {"hydra", "pandas", "wandb", "timm", "pydantic"}
    code = f"import sys, oqc, oqc.adapters.modules; oqc.FeedForward(8); print({heavy} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_every_public_name_resolves():
    assert [getattr(oqc, name).__name__ for name in oqc.__all__] == oqc.__all__


@pytest.mark.parametrize("host", [name for name in HOSTS if name != "canon"])
@pytest.mark.parametrize("complement", [{"space": None}, {"space": "hidden"}, {"gate": "token"}])
def test_the_fx_feature_extractor_reaches_into_the_layer_at_any_image_size(host, complement):
    layer = partial(oqc.FeedForward, host=host, **complement)
    shape = {"img_size": 32, "depth": 2, "embed_dim": 24, "dynamic_img_size": True}
    model = timm.create_model("vit_tiny_patch16_224", mlp_layer=layer, **shape).eval()
    extractor = timm.models.create_feature_extractor(model, ["blocks.0.mlp.host", "blocks.1.mlp", "head"])
    for size, tokens in (((32, 32), 5), ((64, 48), 13)):
        features = extractor(images := torch.randn(2, 3, *size))
        torch.testing.assert_close(features["head"], model(images))
        assert features["blocks.0.mlp.host"].shape == (2, tokens, 96)
