"""`init`: the two ways to start the weights."""

from functools import partial

import pytest
import timm
import torch

import oqc


@pytest.mark.parametrize("width", [64, 256])
def test_the_stock_start_is_timms_for_linear_maps_and_pytorchs_for_convolutions(width):
    torch.manual_seed(0)
    layer = oqc.FeedForward(width, init="stock", gate="token")
    for linear in (layer.host.occm, layer.host.gccm, *list(layer.complement.children())[:3]):
        assert linear.weight.std().item() == pytest.approx(0.02 * (256 / width) ** 0.5, rel=0.06)
        assert linear.bias is None or not linear.bias.any()
    for tensor in (*layer.host.occm_conv.parameters(), *layer.host.gccm_conv.parameters()):
        assert 0.3 < tensor.abs().max() <= 1 / 3  # uniform within 1/sqrt(fan-in)
    assert layer.complement.gate.logit.item() == -2 and not layer.complement.gate.weight.any()


def test_the_start_reaches_the_layer_from_the_config_and_survives_timm():
    ours = oqc.create_model("afbo", "tiny", overrides=["ffn.init=stock"])
    theirs = timm.create_model(
        "vit_tiny_patch16_224", depth=1, embed_dim=64, num_heads=2, mlp_layer=partial(oqc.FeedForward, init="stock")
    )
    for model in (ours, theirs):
        assert model.blocks[0].mlp.host.occm.weight.std().item() == pytest.approx(0.04, rel=0.06)


def test_an_unknown_start_is_refused():
    with pytest.raises(ValueError, match="xavier"):
        oqc.FeedForward(16, init="xavier")
