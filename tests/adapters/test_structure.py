"""Blocks and heads in models as people write their own."""

import re
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oqc
from oqc.adapters.backbone import transformer_blocks
from tests.adapters.architectures import ARCHITECTURES, PIXELS, TOKENS, adapters_of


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


class Masked(Mixer):
    """It cannot run without its mask."""

    def forward(self, x, mask):
        return (self.a(x) @ self.b(x).mT + mask).softmax(-1) @ self.c(x * (1 + mask))


class NeedsMask(Layer):
    def forward(self, x):
        x = x + self.one(x, 0.0)
        return x + self.two(x)


class SharedKeys(nn.Module):
    """Its keys and values are narrower than its queries, so its shapes do not show that it is attention."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(32, 32), nn.Linear(32, 16), nn.Linear(32, 32)

    def forward(self, x):
        keys, values = self.b(x).repeat(1, 1, 4).chunk(2, -1)
        return self.c(F.scaled_dot_product_attention(self.a(x), keys, values))


class Gated(Mixer):
    """A feed-forward layer with the shapes of attention."""

    def forward(self, x):
        return self.c(self.a(x).softmax(-1) * self.b(x))


class Convolutions(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv1d(32, 48, 1), nn.ReLU(), nn.Conv1d(48, 32, 1))

    def forward(self, x):
        return super().forward(x.mT).mT


def modules_of(model):
    return [row["module"] for row in oqc.describe_adapters(model).adapters]


@pytest.mark.parametrize("layer", [lambda: NeedsMask(Masked), lambda: Layer(SharedKeys)])
def test_attention_is_found_by_its_shapes_or_by_running_it(layer):
    assert modules_of(oqc.add_adapters(network(layer, 1), "houlsby")) == ["1.0.one", "1.0.two"]


@pytest.mark.parametrize(("name", "ffn"), [("second", Gated), ("ffn", Convolutions)])
def test_unusual_feed_forward_layers(name, ffn):
    model = network(lambda: nn.Sequential(OrderedDict({"first": Mixer(), name: ffn()})), 1)
    before = model(TOKENS)
    assert modules_of(oqc.add_adapters(model, "houlsby")) == ["1.0.first", f"1.0.{name}"]
    torch.testing.assert_close(model(TOKENS), before)


def test_looking_for_blocks_leaves_the_model_and_the_random_state_alone():
    model = network(Layer).train()
    model[1][0].one.eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    assert transformer_blocks(model) == list(model[1])
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kind", ["pfeiffer", "lora"])
def test_the_suggested_places_can_be_pasted(kind):
    with pytest.raises(oqc.OQCError) as refusal:
        oqc.add_adapters(network(Inline), kind)
    patterns = re.findall(r'places=\["(.+)"\]', str(refusal.value))
    assert "1.*.fc2" in patterns
    for pattern in patterns:
        assert adapters_of(oqc.add_adapters(network(Inline), kind, size=2, places=[pattern]))
    assert modules_of(oqc.add_adapters(network(Inline), kind, places=["1.*.fc2"])) == ["1.0.fc2", "1.1.fc2"]


@pytest.mark.parametrize("mask_first", [False, True])
def test_lora_reaches_weights_that_ones_own_attention_uses_directly(mask_first):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv, self.proj = nn.Linear(32, 96), nn.Linear(32, 32)

        def forward(self, x, mask):
            qkv = F.linear(x + mask if mask_first else x, self.qkv.weight, self.qkv.bias)
            return self.proj(F.scaled_dot_product_attention(*qkv.chunk(3, -1)) + mask)

    model = oqc.add_adapters(network(lambda: NeedsMask(Attention)), "lora")
    model(TOKENS).square().sum().backward()
    assert [bool(adapter.up.weight.grad.any()) for adapter in adapters_of(model)] == [True, True]


@pytest.mark.parametrize("name", ["bert", "llama", "t5", "torch"])
def test_lora_leaves_the_weight_of_a_called_layer_alone(name):
    """Updating the weight instead would be slower, and would round small updates away in bfloat16."""
    model = oqc.add_adapters(ARCHITECTURES[name].build(), "lora", at=["ffn"] if name == "torch" else ["query", "ffn"])
    assert all(isinstance(model.get_submodule(path).weight, nn.Parameter) for path in modules_of(model))


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_lora_reaches_weights_that_are_handed_to_a_function(library):
    from timm.models import SwinTransformerV2
    from torchvision.models import SwinTransformer

    if library == "timm":
        swin = SwinTransformerV2(img_size=16, embed_dim=16, depths=[2], num_heads=[2], window_size=2)
    else:
        swin = SwinTransformer([4, 4], 16, [2], [2], [2, 2])
    for name, weight in swin.named_parameters():
        if "norm" in name:  # Swin V2 initializes them to zero, which stops all gradients
            nn.init.normal_(weight)
    oqc.add_adapters(swin.eval(), "lora")(PIXELS).square().sum().backward()
    assert [bool(adapter.up.weight.grad.any()) for adapter in adapters_of(swin)] == [True, True]
