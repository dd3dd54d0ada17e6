"""Blocks and heads in models as people write their own."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oqc
from tests.adapters.architectures import ARCHITECTURES, PIXELS, adapters_of


class Mixer(nn.Module):
    """Attention that no name gives away."""

    def __init__(self, width=32):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(32, width) for _ in range(3))

    def forward(self, x):
        return (self.a(x) @ self.b(x).mT).softmax(-1) @ self.c(x)


class Mixers(nn.Module):
    """One module for each head."""

    def __init__(self):
        super().__init__()
        self.heads, self.last = nn.ModuleList([Mixer(16), Mixer(16)]), nn.Linear(32, 32)

    def forward(self, x):
        return self.last(torch.cat([head(x) for head in self.heads], -1))


class Layer(nn.Module):
    def __init__(self, mixer=Mixer):
        super().__init__()
        self.one, self.two = mixer(), nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))

    def forward(self, x):
        x = x + self.one(x)
        return x + self.two(x)


class Inline(nn.Module):
    """No module is its attention."""

    def __init__(self):
        super().__init__()
        self.qkv, self.fc1, self.fc2 = nn.Linear(32, 96), nn.Linear(32, 48), nn.Linear(48, 32)

    def forward(self, x):
        x = x + F.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1))
        return x + self.fc2(self.fc1(x).relu())


class ChannelsFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.ffn = Mixer(), nn.Sequential(nn.Conv1d(32, 48, 1), nn.ReLU(), nn.Conv1d(48, 32, 1))

    def forward(self, x):
        x = x + self.attention(x)
        return x + self.ffn(x.mT).mT


def network(layer, depth=2):
    return nn.Sequential(nn.Linear(32, 32), nn.Sequential(*(layer() for _ in range(depth))), nn.Linear(32, 3))


@pytest.mark.parametrize("mixer", [Mixer, Mixers])
def test_attention_without_the_usual_names(mixer):
    description = oqc.describe_adapters(oqc.add_adapters(network(lambda: Layer(mixer)), "houlsby"))
    assert [row["module"] for row in description.adapters] == ["1.0.one", "1.0.two", "1.1.one", "1.1.two"]
    assert description.also_trained == ["2.weight", "2.bias"]


def test_a_helper_that_is_named_after_the_feed_forward_layer_is_not_taken_for_it():
    """As the stream mixers of Hy-v4 and the short convolutions of Inkling are."""

    class Helped(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.mlp = Layer().children()
            self.mlp_mix = nn.ParameterDict({"matrix": torch.eye(32)})

        def forward(self, x):
            x = x + self.attention(x)
            return x @ self.mlp_mix["matrix"] + self.mlp(x)

    description = oqc.describe_adapters(oqc.add_adapters(network(Helped)))
    assert [row["module"] for row in description.adapters] == ["1.0.mlp", "1.1.mlp"]


def test_sublayers_in_one_row_with_the_head():
    row = nn.Sequential(*Layer().children(), *Layer().children(), nn.Linear(32, 3))
    description = oqc.describe_adapters(oqc.add_adapters(row))
    assert [row["module"] for row in description.adapters] == ["1", "3"]
    assert description.also_trained == ["4.weight", "4.bias"]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("layer", [Inline, ChannelsFirst])
def test_other_layers_are_not_taken_for_the_feed_forward_one(layer, depth):
    with pytest.raises(oqc.OQCError, match="places="):
        oqc.add_adapters(network(layer, depth))


@pytest.mark.parametrize("name", ["bert", "timm", "own", "siglip", "torch"])
def test_the_head_trains_inside_a_wrapper(name):
    wrapper = nn.ModuleDict({"net": ARCHITECTURES[name].build(), "loss": nn.CrossEntropyLoss()})
    trained = oqc.describe_adapters(oqc.add_adapters(wrapper)).also_trained
    assert {name.split(".")[1] for name in trained} == ARCHITECTURES[name].heads


def test_lora_reaches_weights_that_are_handed_to_a_function():
    from torchvision.models import SwinTransformer

    swin = SwinTransformer([4, 4], 16, [2], [2], [2, 2]).eval()
    oqc.add_adapters(swin, "lora")(PIXELS).square().sum().backward()
    assert [bool(adapter.up.weight.grad.any()) for adapter in adapters_of(swin)] == [True, True]
