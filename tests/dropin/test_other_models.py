"""Our layer under other people's tools, and in models that see no images."""

import copy
from contextlib import suppress
from functools import partial

import pytest
import torch
from timm.models.cait import Cait
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import oqc
from oqc.layers.catalog import HOSTS
from oqc.layers.fused import gated_conv

LAYERS = [{"gate": "token"}, {"space": "hidden"}, {"host": "convglu"}, {"host": "mixffn", "space": None}]


@pytest.fixture(params=LAYERS, ids=str)
def layer(request):
    torch.manual_seed(0)
    layer = oqc.FeedForward(8, 16, rank=3, grid=(2, 3), **request.param)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.4)
    return layer


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def by_pruning(part):
    prune.custom_from_mask(part, "weight", torch.full_like(part.weight, 2.0))
    part.weight = torch.zeros_like(part.weight)  # as stale as after a step of the optimizer


def by_parametrization(part):
    parametrize.register_parametrization(part, "weight", Doubled())


def by_hook(part):
    twin = copy.deepcopy(part)
    twin.weight.data *= 2
    part.register_forward_hook(lambda module, inputs, output: twin(*inputs))


def by_new_forward(part):
    twin = copy.deepcopy(part)
    twin.weight.data *= 2
    part.forward = twin.forward


@pytest.mark.parametrize("double", [by_pruning, by_parametrization, by_hook, by_new_forward])
def test_whatever_changes_a_part_takes_effect(layer, double, monkeypatch):
    x = torch.randn(2, 6, 8)
    for name in [name for name, part in layer.named_modules() if getattr(part, "weight", None) is not None]:
        changed, reference = copy.deepcopy(layer), copy.deepcopy(layer)
        reference.factored = False
        reference.get_submodule(name).weight.data *= 2
        double(changed.get_submodule(name))
        with monkeypatch.context() as patch:
            if name.startswith("host."):  # as on a GPU, where the kernel must not be reached
                patch.setattr(gated_conv, "runs_on", lambda device: True)
                patch.delattr(gated_conv, "gated_conv")
            assert_close(changed(x), reference(x), rtol=1e-4, atol=1e-4, msg=name)


@pytest.mark.parametrize("kind", ["forward_pre_hook", "forward_hook", "full_backward_hook", "full_backward_pre_hook"])
@pytest.mark.filterwarnings("ignore:For backward hooks", "ignore:Full backward hook")
def test_every_parts_hooks_are_called(layer, kind):
    for name, part in list(layer.named_modules()):
        calls = []
        with getattr(part, f"register_{kind}")(lambda *_, calls=calls: calls.append(1)):
            layer(torch.randn(2, 6, 8, requires_grad=True)).sum().backward()
        assert calls or (name, kind) == ("complement.gate", "full_backward_hook"), name  # it may ignore its input


def test_a_global_hook_sees_every_part(layer):
    seen = set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        layer(torch.randn(2, 6, 8))
    assert seen == set(layer.modules())


def test_a_part_can_be_swapped_for_another():
    layer, x = oqc.FeedForward(8, 16, rank=3, grid=(2, 3)), torch.randn(2, 6, 8)
    layer.host.occm, layer.host.gccm_conv = nn.Linear(8, 16), nn.Conv2d(16, 16, 3, padding=2, dilation=2)
    layer.complement.lift = nn.Linear(3, 16, bias=True)
    b = layer.main(x)
    trace = layer.complement(x, b)
    assert_close(layer(x), layer.down(b + trace.gate * trace.delta))


@pytest.mark.slow
@pytest.mark.parametrize("targets", [["qkv", "lift", "probe"], "all-linear"])
def test_lora_trains_every_pair_and_merges(targets):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    vit = VisionTransformer(16, 4, embed_dim=16, depth=1, num_heads=2, num_classes=5, mlp_layer=oqc.FeedForward)
    images, config = torch.randn(2, 3, 16, 16), peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(vit, config).eval()
    logits = model(images)
    logits.square().sum().backward()
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    assert any(".lift." in name for name in trained) and all(weight.grad.any() for weight in trained.values())
    assert_close(model.merge_and_unload()(images), logits, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("tokens", [1, 16, 17])
@pytest.mark.parametrize(
    "make",
    [
        lambda: oqc.FeedForward(8),
        lambda: oqc.FeedForward(8, host="convglu", prefix_tokens=0),
        lambda: oqc.FeedForward(8, host="grn"),
        lambda: Block(8, 2, mlp_layer=oqc.FeedForward),  # timm's block, but in no ViT
    ],
)
def test_a_grid_is_never_guessed(make, tokens):
    with pytest.raises(ValueError, match=r"spatial=False.*grid="):
        make()(torch.randn(1, tokens, 8))


@pytest.mark.parametrize("host", [host for host in HOSTS if host != "canon"])
def test_without_a_grid_no_host_lets_tokens_meet(host):
    layer, x = oqc.FeedForward(8, host=host), torch.randn(1, 16, 8)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.4)
    with suppress(ValueError):
        assert_close(layer(x)[:, :9], layer(x[:, :9]), rtol=1e-4, atol=1e-4)
    vit = VisionTransformer(
        (8, 32), 4, embed_dim=8, depth=1, num_heads=2, mlp_layer=partial(oqc.FeedForward, host=host)
    )
    assert vit(torch.randn(1, 3, 8, 32)).isfinite().all()
    assert vit.blocks[0].mlp.grid == ((2, 8) if layer.mixes_tokens else None)


def test_a_class_token_may_join_after_our_layers():
    cait = Cait((8, 32), 4, embed_dim=8, depth=1, num_heads=2, mlp_block=oqc.FeedForward)
    assert cait(torch.randn(1, 3, 8, 32)).isfinite().all()
    assert cait.blocks[0].mlp.grid == (2, 8)


@pytest.mark.slow
def test_in_gpt2_no_token_sees_the_future():
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2Model(transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2)).eval()
    ids = torch.arange(16)[None]
    model.h[0].mlp = oqc.FeedForward(8)
    with pytest.raises(ValueError, match="spatial=False"):
        model(ids)
    model.h[0].mlp = oqc.FeedForward(8, spatial=False)
    assert_close(model(ids).last_hidden_state[:, :9], model(ids[:, :9]).last_hidden_state)
