"""The Triton kernels, run by Triton's interpreter on the CPU, against the definition."""

import sys

import pytest
import torch
import torch.nn.functional as F

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused import gated_conv
from oqc.training.kernels import choose_kernels

pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """Triton chooses between compiler and interpreter when a kernel's module is imported."""
    names = ["oqc.layers.fused.triton_rows", "oqc.layers.fused.triton_kernels"]
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(gated_conv, "runs_on", lambda device: True)
    monkeypatch.setitem(gated_conv.BACKWARD, "IMAGES", 2)
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    torch.manual_seed(0)
    yield
    for name in names:
        sys.modules.pop(name, None)


def definition(z, filters):
    images = (z + filters[10]).permute(0, 3, 1, 2)
    taps = filters[:9].T.reshape(-1, 1, 3, 3)
    pairs = F.conv2d(images, taps, filters[9], padding=1, groups=len(taps)).permute(0, 2, 3, 1)
    return F.silu(pairs[..., 0::2]) * pairs[..., 1::2]


@pytest.mark.parametrize(
    ("batch", "rows", "columns", "hidden"),
    [(1, 3, 8, 5), (3, 2, 2, 3), (1, 1, 1, 70), (1, 5, 1, 4)],
    ids=["widest", "a group of images and a rest", "several blocks of channels", "one column"],
)
def test_kernels_match_conv2d(batch, rows, columns, hidden):
    z = torch.randn(batch, rows, columns, 2 * hidden, requires_grad=True)
    filters = (torch.randn(11, 2 * hidden) / 3).requires_grad_()
    db = torch.randn(batch, rows, hidden, columns).mT
    results = []
    for b in (gated_conv.gated_conv(z, filters, False, True), definition(z.double(), filters.double()).float()):
        results.append((b, *torch.autograd.grad(b, (z, filters), db)))
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"space": None, "bias": False, "occm_groups": 1},
        {"space": "rank", "gate": "token", "occm_groups": 2},
        {"space": "hidden"},
        {"space": None, "gccm_order": "by_chunk"},
        {"space": "hidden", "gate": "channel"},
        {"space": None, "host": "convglu"},
        {"space": "rank", "host": "mixffn"},
    ],
    ids=str,
)
def test_fused_layer_matches_the_definition(options):
    layer = FeedForward(8, 20, rank=3, grid=(2, 3), **options)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    x, dy = torch.randn(1, 6, 8, requires_grad=True), torch.randn(1, 6, 8)
    assert layer._fast_main(x).shape[-1] == 32
    results = []
    for layer.factored in (True, False):
        y = layer(x)
        results.append((y, *torch.autograd.grad(y, (x, *layer.parameters()), dy)))
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)


def traced_operators(layer, x):
    graphs = []
    torch.compiler.reset()
    torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    return graphs[0].code


@pytest.mark.slow
def test_compiled_graphs_use_the_kernel_and_exported_ones_do_not():
    layer, x = FeedForward(8, 20, grid=(2, 2)), torch.randn(1, 4, 8)
    assert "oqc.gated_conv" in traced_operators(layer, x)
    for strict in (False, True):
        assert "ops.oqc" not in torch.export.export(layer, (x,), strict=strict).graph_module.code


def test_operator_is_registered_correctly():
    inputs = torch.randn(1, 1, 1, 4, requires_grad=True), torch.randn(11, 4, requires_grad=True), True, False
    assert set(torch.library.opcheck(gated_conv.gated_conv, inputs).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({"factored": False}, 4),
        ({"kernel_size": 5}, 4),
        ({"activation": "relu"}, 4),
        ({"spatial": False}, 4),
        ({"dtype": torch.float64}, 4),
        ({"prefix_tokens": 1}, 5),
        ({"grid": (1, 9)}, 9),
    ],
    ids=str,
)
def test_other_layers_fall_back_to_the_definition(options, tokens, monkeypatch):
    monkeypatch.delattr(gated_conv, "gated_conv")
    layer = FeedForward(8, 20, space=None, **{"grid": (2, 2)} | options)
    x = torch.randn(2, tokens, 8, dtype=options.get("dtype"))
    torch.testing.assert_close(layer(x), layer.output(layer.main(x)))


def wrong_output(z, filters, *kind, real=gated_conv.gated_conv):
    return real(z, filters * (torch.arange(11) < 10)[:, None], *kind)  # forgets a bias, which starts at zero


def wrong_gradient(z, filters, *kind, real=gated_conv.gated_conv):
    return real(z, 0.9 * filters + 0.1 * filters.detach(), *kind)


def no_launch(*operands):
    raise RuntimeError("CUDA error:\ntoo many resources requested for launch")


@pytest.mark.parametrize("fault", [None, wrong_output, wrong_gradient, no_launch])
def test_a_run_takes_the_kernel_only_if_it_gives_the_plain_forms_results(fault, monkeypatch, caplog):
    if fault:
        monkeypatch.setattr(gated_conv, "gated_conv", fault)
    model, x = torch.nn.Sequential(*(FeedForward(8, 8, grid=(1, 2)) for _ in range(2))), torch.randn(1, 2, 8)
    choose_kernels(model, torch.float32, compiled=False)
    assert [layer.kernels for layer in model] == [() if fault else ("triton",)] * 2
    assert len(caplog.messages) == bool(fault) and not any("\n" in line for line in caplog.messages)
    model[0].host.occm.bias.data += 1
    torch.testing.assert_close(model[0]._fast_main(x)[..., :8], model[0].main(x))
