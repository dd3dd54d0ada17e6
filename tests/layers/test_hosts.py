"""The hosts against explicit loops."""

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oqc import FeedForward
from oqc.layers.channel_maps import GCCM, OCCM
from oqc.layers.grid import TokenGrid, convolve, fit_grid, grid_conv


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("groups", [2, 3, 4])
def test_occm_linear_i_reads_chunks_i_and_next(groups):
    layer, x = OCCM(12, 24, groups, bias=True), torch.randn(2, 5, 12)
    chunks, weights, biases = x.chunk(groups, -1), layer.weight.chunk(groups), layer.bias.chunk(groups)
    outputs = []
    for i in range(groups):
        outputs.append(torch.cat([chunks[i], chunks[(i + 1) % groups]], -1) @ weights[i].T + biases[i])
    assert_close(layer(x), torch.cat(outputs, -1))
    assert layer.weight.numel() == 2 * 12 * 24 // groups


@pytest.mark.parametrize("order", ["by_linear", "by_chunk"])
@pytest.mark.parametrize("groups", [2, 3])
def test_gccm_applies_every_linear_to_every_chunk(groups, order):
    layer, x = GCCM(12, 36, groups, bias=True, order=order), torch.randn(2, 5, 12)
    chunks, weights, biases = x.chunk(groups, -1), layer.weight.chunk(groups), layer.bias.chunk(groups)
    pairs = [(i, j) if order == "by_linear" else (j, i) for i in range(groups) for j in range(groups)]
    expected = torch.cat([chunks[chunk] @ weights[linear].T + biases[linear] for linear, chunk in pairs], -1)
    assert_close(layer(x), expected)
    assert_close(F.linear(x, layer.dense_weight(), layer.dense_bias()), expected)
    assert layer.weight.numel() == 12 * 36 // groups**2


@pytest.mark.parametrize(("options", "apart"), [({}, []), ({"gccm_order": "by_chunk"}, [[1, 3], [3, 1]])])
def test_by_default_all_quarters_of_the_input_meet_in_a_product(options, apart):
    layer = FeedForward(8, 32, space=None, spatial=False, **options)
    hessian = torch.autograd.functional.hessian(lambda x: layer(x).sum(), torch.randn(8))
    assert (hessian.view(4, 2, 4, 2).abs().sum((1, 3)) == 0).nonzero().tolist() == apart


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(("saved", "other"), [("by_chunk", "by_linear"), ("by_linear", "by_chunk")])
def test_weights_load_into_their_own_order_alone(saved, other, strict):
    def model(order):
        return torch.nn.Sequential(FeedForward(8, 16, spatial=False, gccm_order=order))

    trained, x = model(saved), torch.randn(3, 8)
    state = safetensors.torch.load(safetensors.torch.save(trained.state_dict()))
    with pytest.raises(RuntimeError, match=f"gccm_order='{saved}'"):
        model(other).load_state_dict(state, strict=strict)
    (again := model(saved)).load_state_dict(state, strict=strict)
    assert torch.equal(again(x), trained(x))


def test_grid_convolution_sums_neighbours_and_leaves_prefix_tokens_alone():
    conv, x = grid_conv(4, 3, bias=True), torch.randn(2, 2 + 2 * 3, 4)
    expected = conv.bias.expand_as(x).clone()
    expected[:, :2] += x[:, :2] * conv.weight[:, 0, 1, 1]
    for row in range(2):
        for column in range(3):
            for r in range(max(row - 1, 0), min(row + 2, 2)):
                for c in range(max(column - 1, 0), min(column + 2, 3)):
                    tap = conv.weight[:, 0, r - row + 1, c - column + 1]
                    expected[:, 2 + 3 * row + column] += tap * x[:, 2 + 3 * r + c]
    assert_close(convolve(conv, x, TokenGrid(2, 3, prefix=2)), expected)


def test_each_host_follows_its_formula():
    x, grid = torch.randn(2, 4, 8), TokenGrid(2, 2, 0)
    mlp, swiglu, afbo = (FeedForward(8, 16, host=host, space=None, grid=(2, 2)) for host in ("mlp", "swiglu", "afbo"))
    flat = FeedForward(8, 16, space=None, spatial=False)
    assert_close(mlp(x), mlp.down(F.gelu(mlp.host.up(x))))
    assert_close(swiglu(x), swiglu.down(F.silu(swiglu.host.gate(x)) * swiglu.host.value(x)))
    h = afbo.host
    gate, value = convolve(h.occm_conv, h.occm(x), grid), convolve(h.gccm_conv, h.gccm(x), grid)
    assert_close(afbo(x), afbo.down(F.silu(gate) * value))
    assert_close(flat(x), flat.down(F.silu(flat.host.occm(x)) * flat.host.gccm(x)))


@pytest.mark.parametrize("host", ["mlp", "swiglu", "afbo"])
@pytest.mark.parametrize("space", ["hidden", "rank"])
def test_the_complement_starts_smaller_than_its_host(host, space):
    layer, x = FeedForward(256, 1024, host=host, space=space, grid=(8, 8)), torch.randn(4, 64, 256)
    b = layer.main(x)
    trace = layer.complement(x, b)
    assert 0.45 < b.square().mean().sqrt() < 0.75
    assert (trace.gate * trace.delta).norm() < b.norm() / 3


@pytest.mark.parametrize(
    ("tokens", "grid", "prefix", "expected"),
    [
        (64, (8, 8), None, (8, 8, 0)),
        (197, (14, 14), None, (14, 14, 1)),
        (11, (2, 3), 5, (2, 3, 5)),
    ],
)
def test_a_class_token_is_inferred(tokens, grid, prefix, expected):
    assert fit_grid(tokens, grid, prefix) == expected


def test_tokens_that_fit_no_grid_are_refused():
    with pytest.raises(ValueError, match=r"10 .*2×3"):
        FeedForward(8, 16, grid=(2, 3))(torch.randn(1, 10, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "conv"}, "host"),
        ({"gate": "soft"}, "gate"),
        ({"space": "width"}, "space"),
        ({"rank": 0}, "rank"),
        ({"rank": 4, "reduction_factor": 2}, "reduction_factor"),
        ({"occm_groups": 3}, "multiple of 3"),
        ({"kernel_size": 2}, "odd"),
        ({"gccm_order": "by_row"}, "gccm_order"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        FeedForward(8, 16, **options)
