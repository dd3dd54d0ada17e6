"""The complement: the direct form against its formulas, and the factored form against the direct one."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close

from oqc import FeedForward
from oqc.layers.geometry import reject, rms
from oqc.models.precision import full_float32

SPACES, GATES = ("hidden", "rank"), ("fixed", "scalar", "channel", "token")
CONTROLS = [{}, {"project": False}, {"feature": "linear"}, {"spatial": False}, {"host": "mlp"}, {"host": "swiglu"}]
EVERY = [{"space": s, "gate": g, **c} for s, g, c in product(SPACES, GATES, CONTROLS)]
every_layer = pytest.mark.parametrize("options", EVERY, ids=lambda o: "-".join(map(str, o.values())))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


def trained_looking(width=32, hidden=44, grid=(2, 2), **options):
    """A layer with no weight at a special starting value, where a missing term would not show."""
    torch.manual_seed(0)
    layer = FeedForward(width, hidden, grid=grid, **options)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return layer


def output_and_gradients(layer, x, factored, autocast=False):
    layer.factored = factored
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
        y = layer(x)
    weights = torch.linspace(-1, 2, y.numel(), device=x.device).sin().view_as(y)
    gradients = torch.autograd.grad((y * weights).sum(), [x, *layer.parameters()])
    return [y.detach(), *gradients]


def error(actual, expected):
    return float((actual.double().cpu() - expected.cpu()).norm() / expected.norm())


@every_layer
def test_direct_form_follows_the_formulas(options):
    layer, x = trained_looking(**options, factored=False).double(), torch.randn(2, 4, 32, dtype=torch.float64)
    w = {name: tensor.numpy() for name, tensor in layer.state_dict().items()}
    U, V = np.split(w["complement.factors.weight"], 2)
    lift, project = w["complement.lift.weight"], options.get("project", True)

    def unit(a):
        return a / np.sqrt(np.mean(a**2) + 1e-6)

    def orthogonal(a, m):
        return a - m * (a @ m) / (m @ m + 1e-6)

    rows = (tensor.detach().flatten(0, 1).numpy() for tensor in (x, layer.main(x), layer(x)))
    for token, b, y in zip(*rows, strict=True):
        q = unit(U @ token + V @ token if options.get("feature") == "linear" else (U @ token) * (V @ token))
        if not project:
            delta = unit(lift @ q)
        elif options["space"] == "hidden":
            delta = unit(orthogonal(lift @ q, b))
        else:
            delta = unit(lift @ orthogonal(q, unit(w["complement.probe.weight"] @ b)))
        logit = w["complement.gate.logit"] + (w["complement.gate.weight"] @ token if options["gate"] == "token" else 0)
        h = b + delta / (1 + np.exp(-logit))
        np.testing.assert_allclose(y, w["down.weight"] @ h + w["down.bias"], atol=1e-10)


@pytest.mark.parametrize("space", SPACES)
def test_rejection_leaves_no_overlap(space):
    layer, x = trained_looking(space=space, grid=(4, 4)), torch.randn(4, 16, 32)
    trace = layer.complement(x, layer.main(x))
    assert torch.cosine_similarity(trace.auxiliary, trace.reference, dim=-1).abs().mean() > 0.05
    assert torch.cosine_similarity(trace.rejected, trace.reference, dim=-1).abs().max() < 1e-5


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize(("space", "gate"), list(product(SPACES, ("channel", "token"))))
def test_gradients_pass_gradcheck(space, gate, factored):
    layer = trained_looking(4, 8, space=space, gate=gate, rank=3, factored=factored).double()
    names, values = zip(*layer.named_parameters(), strict=True)
    x = torch.randn(1, 4, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x, *values: functional_call(layer, dict(zip(names, values, strict=True)), x),
        (x, *values),
        fast_mode=True,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("space", SPACES)
def test_zero_vectors_give_finite_outputs_and_gradients(space, factored, dtype):
    layer = FeedForward(8, 16, space=space, rank=4, gate="token", grid=(2, 2), dtype=dtype)
    for tensor in output_and_gradients(layer, torch.zeros(1, 4, 8, dtype=dtype), factored):
        assert tensor.isfinite().all()


def test_norms_do_not_overflow_in_float16():
    a = torch.full((4,), 1000.0, dtype=torch.float16)
    assert_close(rms(a, 1e-6), torch.ones(4))
    assert_close(reject(a, a, 1e-6), torch.zeros(4))


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize(("space", "gate"), list(product(SPACES, GATES)))
def test_a_closed_gate_gives_the_host(space, gate, factored):
    layer, x = trained_looking(space=space, gate=gate, factored=factored), torch.randn(2, 4, 32)
    host = FeedForward(32, 44, space=None, grid=(2, 2))
    host.load_state_dict({name: value for name, value in layer.state_dict().items() if "complement" not in name})
    assert error(layer(x).detach(), host(x).detach()) > 0.01
    layer.complement.gate.logit.data.fill_(-torch.inf)
    assert_close(layer(x), host(x))


def test_hidden_space_twins_start_from_the_same_weights():
    twins = [trained_looking(space="hidden", project=project).state_dict() for project in (True, False)]
    assert_close(*twins, rtol=0, atol=0)


def test_rank_space_without_projection_has_no_idle_weights():
    assert "complement.probe.weight" not in FeedForward(8, 16, project=False).state_dict()


@pytest.mark.parametrize("device", DEVICES)
@every_layer
@full_float32()
def test_factored_form_equals_direct_form(options, device):
    layer, x = trained_looking(**options, grid=(4, 4)), torch.randn(4, 16, 32)
    exact = output_and_gradients(layer.double(), x.double(), factored=False)
    layer, x = layer.to(device, torch.float32), x.to(device)
    for actual, expected in zip(output_and_gradients(layer, x, factored=True), exact, strict=True):
        assert error(actual, expected) < 3e-5

    direct, factored = (output_and_gradients(layer, x, factored, autocast=True) for factored in (False, True))
    assert error(factored[0], exact[0]) < 0.015
    # A lone gate's gradient is one sum that nearly cancels, so gradients are judged together.
    direct, factored, exact = (torch.cat([g.flatten() for g in each[1:]]) for each in (direct, factored, exact))
    assert error(factored, exact) < min(0.03, 2 * error(direct, exact))


def nearly_parallel(sine):
    """A hidden-space layer and one token for which O·q leaves b at an angle with this sine."""
    layer = trained_looking(space="hidden", host="mlp").double()
    x = torch.randn(1, 32, dtype=torch.float64)
    with torch.no_grad():
        b, q, lift = layer.main(x)[0], layer.complement.quadratic(x)[0], layer.complement.lift.weight
        aside = reject(torch.randn_like(b), b, 0)
        wanted = b * (1 - sine**2) ** 0.5 + sine * aside * b.norm() / aside.norm()
        lift += torch.outer(wanted - lift @ q, q) / (q @ q)
    return layer, x


@pytest.mark.parametrize(("sine", "autocast", "tolerance"), [(0.1, False, 1e-3), (0.01, False, 0.02), (0.3, True, 0.1)])
def test_factored_form_holds_near_parallel(sine, autocast, tolerance):
    layer, x = nearly_parallel(sine)
    exact = output_and_gradients(layer, x, factored=False)
    actual = output_and_gradients(layer.float(), x.float(), factored=True, autocast=autocast)
    assert error(actual[0], exact[0]) < tolerance / 5
    assert error(actual[1], exact[1]) < tolerance


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("sine", [1e-2, 1e-3, 1e-4, 0.0])
def test_factored_form_stays_bounded_where_rounding_hides_the_angle(sine, autocast):
    layer, x = nearly_parallel(sine)
    with torch.no_grad():
        host = layer.output(layer.main(x))
        largest = layer.complement.gate(x) * 44**0.5 * torch.linalg.matrix_norm(layer.down.weight, 2)  # ‖W·gΔ‖
    y, *gradients = output_and_gradients(layer.float(), x.float(), factored=True, autocast=autocast)
    assert (y - host).norm() <= largest
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_dropout_on_h_falls_back_to_the_direct_form():
    layer, x, outputs = trained_looking(drop=0.5), torch.randn(2, 4, 32), []
    for layer.factored in (False, True):
        torch.manual_seed(1)
        outputs.append(layer(x))
    assert_close(*outputs)
