"""The C++ kernel against the definition."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused import gated_conv_cpu as kernel
from oqc.layers.fused.gated_conv_cpu import gated_conv_cpu
from oqc.training.kernels import choose_kernels
from tests.layers.test_fused_cpu import assert_compiled_matches_definition, make


def operands(groups=4, batch=11, rows=3, columns=5, hidden=76, dtype=torch.float32, convolutions=2):
    torch.manual_seed(0)
    gate = torch.randn(groups, batch, rows, columns, hidden // groups, dtype=dtype)
    value = torch.randn(batch, rows, columns, hidden, dtype=dtype)
    return [tensor.requires_grad_() for tensor in (gate, value, torch.randn(convolutions, 11, hidden))]


def defined(gate, value, filters, gelu):
    def convolved(z, w):
        taps = w[:9].T.reshape(-1, 1, 3, 3)
        return F.conv2d((z + w[10]).movedim(3, 1), taps, w[9], padding=1, groups=len(taps)).movedim(1, 3)

    b = (F.gelu if gelu else F.silu)(convolved(gate.movedim(0, 3).flatten(3), filters[0]))
    return b if value is None else b * (convolved(value, filters[1]) if len(filters) == 2 else value)


def reaches_the_kernel(layer, x):
    graphs = []
    torch.compile(layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    return "torch.ops.oqc.gated_conv_cpu" in graphs[0].code


def with_gradients(function, inputs, gelu=False):
    b = function(*inputs, gelu)
    weights = torch.linspace(-1, 1, b.numel()).bfloat16().view(b.shape)
    return b, *torch.autograd.grad(b, [tensor for tensor in inputs if tensor is not None], weights.to(b.dtype))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 5e-3)])
@pytest.mark.parametrize(
    "shape",
    [
        {},  # a last task and a last vector that are not full
        {"groups": 1, "batch": 1, "rows": 1, "columns": 1, "hidden": 3},
        {"groups": 2, "batch": 16, "rows": 14, "columns": 9, "hidden": 300},
    ],
)
@pytest.mark.parametrize("host", ["afbo", "convglu", "mixffn"])
def test_output_and_gradients_match_float64(host, shape, dtype, tolerance):
    inputs, gelu = operands(**shape, dtype=dtype, convolutions=2 if host == "afbo" else 1), host != "afbo"
    doubles = [tensor.detach().double().requires_grad_() for tensor in inputs]
    if host == "mixffn":
        inputs[1] = doubles[1] = None
    exact = with_gradients(defined, doubles, gelu)
    for result, expected in zip(with_gradients(gated_conv_cpu, inputs, gelu), exact, strict=True):
        assert (result - expected).norm() < tolerance * expected.norm()


@pytest.mark.slow
@pytest.mark.parametrize("gelu", [False, True])
def test_a_saturated_gate_stays_finite_and_a_nan_shows(gelu):
    gate, value, filters = operands()
    huge = [(1e4 * gate).detach().requires_grad_(), value, filters]
    for result, expected in zip(*(with_gradients(f, huge, gelu) for f in (gated_conv_cpu, defined)), strict=True):
        assert (result - expected).norm() < 1e-3 * expected.norm()
    gate.data[1, 2, 0, 0, 3] = torch.nan
    assert torch.equal(gated_conv_cpu(gate, value, filters, gelu).isnan(), defined(gate, value, filters, gelu).isnan())


@pytest.mark.slow
def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    inputs, results = operands(batch=40), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(with_gradients(gated_conv_cpu, inputs))
    assert all(map(torch.equal, *results))


@pytest.mark.slow
def test_operator_is_registered_correctly():
    gate, value, filters = operands(batch=2, convolutions=1)
    for second in (value, None):
        assert set(torch.library.opcheck(gated_conv_cpu, (gate, second, filters, True)).values()) == {"SUCCESS"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "backend", "dtype", "tolerance"),
    [
        ({"space": "hidden"}, "inductor", None, 1e-4),
        ({"space": None, "bias": False, "occm_groups": 2, "gccm_groups": 1}, "aot_eager", None, 1e-5),
        ({"space": None}, "aot_eager", torch.bfloat16, 2e-2),
        ({"space": None, "occm_groups": 2}, "aot_eager", None, 1e-5),
        ({"space": None, "gccm_order": "by_chunk"}, "aot_eager", None, 1e-5),
        ({"host": "convglu"}, "aot_eager", None, 1e-5),
        ({"host": "mixffn", "space": None}, "aot_eager", torch.bfloat16, 2e-2),
    ],
)
def test_the_compiled_layer_matches_the_definition(options, backend, dtype, tolerance):
    layer, x = make(**options)
    choose_kernels(layer, dtype or torch.float32, compiled=True)
    assert reaches_the_kernel(layer, x)
    assert_compiled_matches_definition(layer, x, backend, dtype, tolerance)


@pytest.mark.slow
def test_only_compiled_calls_reach_the_kernel():
    layer, x = make()
    plain = copy.deepcopy(layer)
    choose_kernels(layer, torch.float32, compiled=True)
    assert torch.equal(layer(x), plain(x))
    assert reaches_the_kernel(layer, x) and not reaches_the_kernel(plain, x)


def test_operands_that_do_not_fit_are_refused():
    gate, value, filters = operands()
    shapes = [(gate[:, 1:], value, filters), (gate, value, filters[..., 1:]), (gate, None, filters)]
    for wrong in [*shapes, (gate.bfloat16(), value, filters)]:
        with pytest.raises(ValueError, match="operands"):
            gated_conv_cpu(*wrong, False)
    with pytest.raises(ValueError, match="float16"):
        gated_conv_cpu(gate.half(), value.half(), filters, False)
    for db in (value[1:], value.bfloat16()):
        with pytest.raises(ValueError, match="operands"):
            kernel.gated_conv_cpu_backward(gate, value, filters, db, False)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"kernel_size": 5}, {"activation": "relu"}, {"factored": False}])
def test_other_layers_are_left_alone(options):
    layer, x = make(space=None, **options)
    choose_kernels(layer, torch.float32, compiled=True)
    assert not reaches_the_kernel(layer, x)


def test_a_failed_build_is_one_line_and_no_change(monkeypatch, caplog, request):
    def fail(dtype, taps):
        raise OSError("Command: c++\nerror: no such header\nand many more lines")

    monkeypatch.setattr(kernel, "_library", fail)
    kernel.is_available.cache_clear()
    request.addfinalizer(kernel.is_available.cache_clear)
    model = nn.Sequential(make()[0], make()[0])
    choose_kernels(model, torch.float32, compiled=True)
    assert not any(layer.kernels for layer in model)
    [message] = caplog.messages
    assert "error: no such header" in message


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "shape",
    [
        {"in_features": 256, "hidden_features": 1740, "grid": (8, 8)},
        {"in_features": 12, "hidden_features": 612, "grid": (2, 3), "gccm_groups": 3},
        {"in_features": 4, "hidden_features": 4, "grid": (1, 1)},
    ],
    ids=["the paper's", "groups that do not line up", "the smallest"],
)
def test_the_kernel_passes_a_runs_check(shape, dtype, caplog):
    layer = FeedForward(**shape)
    choose_kernels(layer, dtype, compiled=True)
    assert layer.kernels == ("cpp",) and not caplog.messages
