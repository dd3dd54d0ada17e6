import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from oqc.adapters.attach import attach
from oqc.adapters.modules import Bottleneck, ComplementAdapter


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.double().parameters():
        nn.init.normal_(parameter)
    return module


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_formulas():
    assert count(Bottleneck(1024, 64)) == 132_160
    assert count(ComplementAdapter(1024, 64)) == 4 * 1024 * 32 + 1024 + 1


@pytest.mark.parametrize("parallel", [False, True])
def test_bottleneck_formula(parallel):
    layer = randomised(Bottleneck(8, 3, parallel=parallel, scale=0.5))
    x, z = torch.randn(2, 5, 8).double()
    inner = F.gelu((x if parallel else z) @ layer.down.weight.T + layer.down.bias)
    torch.testing.assert_close(layer(x, z), z + 0.5 * (inner @ layer.up.weight.T + layer.up.bias))


def test_complement_formula():
    layer = randomised(ComplementAdapter(8, 6, eps=0))
    x, z = torch.randn(2, 8).double()
    u, v = layer.factors.weight.chunk(2)
    q = F.normalize((u @ x) * (v @ x), dim=0) * 3**0.5
    m = F.normalize(layer.probe.weight @ z, dim=0)
    lifted = layer.up.weight @ (torch.eye(3) - m.outer(m)) @ q + layer.up.bias
    torch.testing.assert_close(layer(x, z), z + layer.gate.logit.sigmoid() * lifted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_complement_is_finite_on_zero_vectors(dtype):
    zeros = torch.zeros(2, 8, dtype=dtype)
    assert torch.equal(ComplementAdapter(8, 4).to(dtype)(zeros, zeros), zeros)


@pytest.mark.parametrize("sublayer", [nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8), nn.GELU())])
def test_an_attached_adapter_runs_once_and_survives_copying(sublayer):
    block, adapter = nn.ModuleDict({"mlp": copy.deepcopy(sublayer).double()}), randomised(Bottleneck(8, 2))
    x = torch.randn(3, 8).double()
    expected = adapter(x, block.mlp(x))
    attach(block.mlp, adapter)
    for version in (block, copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        assert torch.equal(version.mlp(x), expected)


def test_a_compiled_graph_is_not_shared_with_an_adapted_block():
    plain = nn.Sequential(nn.Linear(8, 8)).double()
    adapted = copy.deepcopy(plain)
    attach(adapted[0], randomised(Bottleneck(8, 2)))
    x = torch.randn(3, 8).double()
    call = torch.compile(lambda block: block(x), backend="eager", fullgraph=True)
    assert torch.equal(call(plain), plain(x))
    assert torch.equal(call(adapted), adapted(x))
