"""The compiled layer on the CPU against the definition."""

import pytest
import torch
from torch import nn

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused.depthwise_conv import depthwise_conv


def make(**options):
    torch.manual_seed(0)
    torch.compiler.reset()
    layer = FeedForward(8, 20, rank=3, grid=(2, 3), **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.4)
    return layer, torch.randn(2, 6, 8, requires_grad=True)


def assert_compiled_matches_definition(layer, x, backend, dtype, tolerance):
    def step(module):
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            y = module(x)
        return y, *torch.autograd.grad(y.square().sum(), (x, *layer.parameters()))

    results = step(torch.compile(layer, fullgraph=True, backend=backend))
    layer.factored = False
    for result, expected in zip(results, step(layer), strict=True):
        assert result.dtype == expected.dtype
        assert (result - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(
    ("options", "dtype", "tolerance"),
    [
        ({"space": None, "bias": False, "kernel_size": 5, "activation": "gelu"}, None, 1e-5),
        ({"space": None}, torch.bfloat16, 2e-2),
        pytest.param({"host": "convglu", "space": None}, None, 1e-5, marks=pytest.mark.slow),
        pytest.param({"host": "mixffn", "space": None}, None, 1e-5, marks=pytest.mark.slow),
    ],
)
def test_traced_layer_matches_the_definition(options, dtype, tolerance):
    assert_compiled_matches_definition(*make(**options), "aot_eager", dtype, tolerance)


@pytest.mark.slow
def test_inductor_matches_the_definition():
    assert_compiled_matches_definition(*make(space="hidden"), "inductor", None, 1e-4)


def test_compiled_graphs_hide_the_convolutions():
    layer, x = make(space=None)
    graphs = []
    torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert graphs[0].code.count("torch.ops.oqc.depthwise_conv") == 2


def test_operator_is_registered_correctly():
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 2, 3, 4), (4, 1, 3, 3), (4,)]]
    assert set(torch.library.opcheck(depthwise_conv, inputs).values()) == {"SUCCESS"}


def test_a_wrapped_output_layer_is_called():
    layer, x = make()
    expected = layer(x).tanh()
    layer.down = nn.Sequential(layer.down, nn.Tanh())
    torch.testing.assert_close(layer(x), expected)
