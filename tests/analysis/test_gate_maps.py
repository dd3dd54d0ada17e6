import pytest
import torch
from torch import nn

from oqc.layers.feed_forward import FeedForward
from oqc.tasks.images.analysis.gate_maps import draw_gate_maps, gate_maps


def test_each_gate_lands_on_its_patch():
    layer = FeedForward(8, 16, gate="token", gate_init=0.0, grid=(2, 3), prefix_tokens=1)
    nn.init.constant_(layer.complement.gate.weight, 1 / 8)
    tokens = torch.arange(-1.0, 6)[None, :, None].expand(1, 7, 8)
    torch.testing.assert_close(gate_maps(layer, tokens)[0], torch.tensor([[[0.0, 1, 2], [3, 4, 5]]]).sigmoid())


def test_a_row_for_each_class_and_a_column_for_each_layer(small_model, split):
    model = small_model("oqc_dynamic")
    axes = draw_gate_maps(model, split, ["a", "b_b", "$c^$", "d"]).axes
    assert [ax.get_ylabel() for ax in axes[::3]] == ["a", "b b", "$c^$", "d"]
    assert [ax.get_title() for ax in axes[:3]] == ["Image", "Layer 1", "Layer 2"]
    last = gate_maps(model, split.images[:4])[1]
    assert axes[-1].images[-1].get_array().data == pytest.approx(last[3].numpy())
    assert axes[-1].images[-1].get_clim() == pytest.approx((last.min().item(), last.max().item()))
