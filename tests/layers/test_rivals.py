"""The rivals against their authors' versions in timm and transformers, with copied weights."""

import copy

import pytest
import torch
import torch.nn.functional as F
from timm.layers import GlobalResponseNormMlp, Mlp, SwiGLU
from timm.models import metaformer, pvt_v2
from torch import nn
from torch.testing import assert_close

import oqc
from oqc.layers.catalog import HOSTS

GLU_NAMES = {"fc1_g": "host.gate", "fc1_x": "host.value", "fc2": "down"}
MLP_NAMES = {"fc1": "host.up", "fc2": "down"}


def scrambled(module):
    """No gain stays at one, and no bias at zero."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    return module


def assert_same_function(ours, theirs):
    x = torch.randn(2, 6, 8, requires_grad=True)
    results = [(y, *torch.autograd.grad(y.square().sum(), x)) for y in (ours(x), theirs(x))]
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("host", "make", "names"),
    [
        ("geglu", lambda: SwiGLU(8, 12, act_layer=nn.GELU), GLU_NAMES),
        ("bilinear", lambda: SwiGLU(8, 12, act_layer=nn.Identity), GLU_NAMES),
        ("relu2", lambda: Mlp(8, 12, act_layer=metaformer.SquaredReLU), MLP_NAMES),
        ("starrelu", lambda: Mlp(8, 12, act_layer=metaformer.StarReLU), MLP_NAMES | {"act": "host.activation"}),
        (
            "grn",
            lambda: GlobalResponseNormMlp(8, 12),
            MLP_NAMES | {"grn.weight": "host.scale", "grn.bias": "host.shift"},
        ),
        ("mixffn", lambda: pvt_v2.MlpWithDepthwiseConv(8, 12), MLP_NAMES | {"dwconv": "host.conv"}),
    ],
)
def test_hosts_are_timms(host, make, names):
    ours, theirs, weights = oqc.FeedForward(8, 12, host=host, space=None, grid=(2, 3)), scrambled(make()), {}
    for name, tensor in theirs.state_dict().items():
        prefix = next(prefix for prefix in names if name.startswith(prefix))
        weights[name.replace(prefix, names[prefix])] = tensor
    ours.load_state_dict(weights)
    calls = {"grn": lambda x: theirs(x.unflatten(1, (2, 3))).flatten(1, 2), "mixffn": lambda x: theirs(x, (2, 3))}
    assert_same_function(ours, calls.get(host, theirs))


def test_convglu_follows_its_formula():
    """Neither library has it."""
    layer = scrambled(oqc.FeedForward(8, 12, host="convglu", space=None, grid=(2, 3)))

    def formula(x):
        conv, image = layer.host.conv, layer.host.gate(x).mT.reshape(2, 12, 2, 3)
        gate = F.conv2d(image, conv.weight, conv.bias, padding=1, groups=12).flatten(2).mT
        return layer.down(F.gelu(gate) * layer.host.value(x))

    assert_same_function(layer, formula)


@pytest.mark.parametrize("init", ["fan_in", "stock"])
def test_learned_activations_start_as_the_plain_ones(init):
    for host, plain in [("starrelu", "relu2"), ("grn", "mlp")]:
        layers = [
            scrambled(oqc.FeedForward(8, 12, host=name, space=None, init=init, grid=(2, 3))) for name in (host, plain)
        ]
        for layer in layers:
            torch.manual_seed(0)
            layer.init_weights()
        assert_same_function(*layers)


@pytest.mark.parametrize("host", HOSTS)
def test_every_host_takes_a_complement_and_can_keep_tokens_apart(host):
    layer = scrambled(oqc.FeedForward(8, 12, host=host, rank=3, grid=(2, 3), causal=host == "canon"))
    direct = copy.deepcopy(layer)
    direct.factored = False
    x = torch.randn(2, 6, 8, dtype=torch.float64)
    assert_close(layer.double()(x), direct.double()(x))
    apart = scrambled(oqc.FeedForward(8, 12, host=host, rank=3, spatial=False)).double()
    assert_close(apart(x)[1, 3], apart(x[1, 3]))


def test_the_catalog_knows_the_hosts_as_they_are():
    for name, host in HOSTS.items():
        layer = scrambled(oqc.FeedForward(8, 12, host=name, space=None, grid=(2, 3), causal=name == "canon"))
        x = torch.randn(1, 6, 8, requires_grad=True)
        mixes = torch.autograd.grad(layer(x)[0, 1].sum(), x)[0][0, 0].any()
        assert ("spatial" in host.options, "kernel_size" in host.options) == (mixes, "Conv2d" in repr(layer))


def test_the_mixture_weighs_each_tokens_two_best_experts():
    layer = scrambled(oqc.MixtureOfExperts(8, 12))

    def token(x):
        logits, best = layer.router(x).topk(2)
        return sum(weight * layer.experts[index](x) for weight, index in zip(logits.softmax(0), best, strict=True))

    assert_same_function(layer, lambda x: torch.stack([token(row) for row in x.flatten(0, 1)]).view_as(x))


@pytest.mark.slow
def test_the_mixture_is_mixtrals():
    mixtral = pytest.importorskip("transformers.models.mixtral.modeling_mixtral")
    shape = {"hidden_size": 8, "intermediate_size": 12, "num_local_experts": 4, "num_experts_per_tok": 2}
    theirs = scrambled(mixtral.MixtralSparseMoeBlock(mixtral.MixtralConfig(**shape, num_attention_heads=2)))
    ours = oqc.MixtureOfExperts(8, 12)
    ours.router.weight = theirs.gate.weight
    for index, (up, down) in enumerate(zip(theirs.experts.gate_up_proj, theirs.experts.down_proj, strict=True)):
        expert = ours.experts[index] = oqc.FeedForward(8, 12, host="swiglu", space=None, bias=False)
        expert.load_state_dict({"host.gate.weight": up[:12], "host.value.weight": up[12:], "down.weight": down})
    assert_same_function(ours, theirs)
    ours(x := torch.randn(3, 6, 8))
    # Their shares add up to the two choices of a token, and ours to one.
    each = [mixtral.load_balancing_loss_func((ours.router(image),), 4, 2) / 2 for image in x]
    assert_close(ours.aux_loss(), 0.01 * torch.stack(each).mean())


def test_the_mixtures_loss_runs_from_even_use_to_collapse():
    layer, x = oqc.MixtureOfExperts(4, 3, top=1), 50 * torch.eye(4)
    layer.router.weight.data = torch.eye(4)
    layer(x[None])
    assert layer.aux_loss().item() == pytest.approx(0.01)
    y = layer(x[0].expand(1, 4, 4))
    assert layer.aux_loss().item() == pytest.approx(0.04)
    y.sum().backward()
    assert all(parameter.grad is not None for parameter in layer.parameters())  # DDP waits for idle experts too
    assert_close(copy.deepcopy(layer)(x[None]), layer(x[None]))


def test_the_mixtures_static_form_is_the_same_function(monkeypatch):
    layer, x, results = scrambled(oqc.MixtureOfExperts(8, 12)), torch.randn(2, 6, 8), []
    for compiling in (False, True):
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda compiling=compiling: compiling)
        y = layer(x)
        results.append((y, *torch.autograd.grad(y.square().sum() + layer.aux_loss(), list(layer.parameters()))))
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", [{"top": 5}, {"top": 0}, {"balance": -1}])
def test_an_impossible_mixture_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        oqc.MixtureOfExperts(8, 12, **options)
