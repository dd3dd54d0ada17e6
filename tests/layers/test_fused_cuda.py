"""The fused layer on a GPU against the definition in float64."""

import copy

import pytest
import torch

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused import gated_conv

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and gated_conv.runs_on(torch.device("cuda"))),
    reason="needs an NVIDIA GPU and Triton",
)


def make(space, host="afbo"):
    torch.manual_seed(0)
    layer = FeedForward(64, 212, host=host, space=space, grid=(4, 4), device="cuda")
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return layer, torch.randn(7, 16, 64, device="cuda")


def step(layer, x, dtype=None):
    """The output and all gradients."""
    x = x.detach().requires_grad_()
    with torch.autocast("cuda", dtype, enabled=dtype is not None, cache_enabled=False):
        y = layer(x)
    return [y.detach(), *torch.autograd.grad(y.to(x.dtype).square().sum(), (x, *layer.parameters()))]


def assert_matches_definition(results, layer, x, tolerance):
    definition = copy.deepcopy(layer).double()
    definition.factored = False
    for result, expected in zip(results, step(definition, x.double()), strict=True):
        assert (result - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("space", [None, "rank", "hidden"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 3e-3), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("host", ["afbo", "convglu", "mixffn"])
def test_outputs_and_gradients(host, space, dtype, tolerance):
    layer, x = make(space, host)
    assert_matches_definition(step(layer, x, dtype), layer, x, tolerance)


def test_a_replayed_cuda_graph_repeats_the_eager_step_exactly():
    layer, x = make("rank")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(layer, x, torch.bfloat16)
    with torch.cuda.graph(graph, stream=stream):
        replayed = step(layer, x, torch.bfloat16)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, step(layer, x, torch.bfloat16), atol=0, rtol=0)


@pytest.mark.slow
def test_compiled():
    layer, x = make("hidden")
    results = step(torch.compile(layer, fullgraph=True), x, torch.bfloat16)
    assert_matches_definition(results, layer, x, 3e-2)
