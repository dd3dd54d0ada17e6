"""Schedule, weight decay, stochastic depth, and the choices that `auto` makes."""

import pytest
import torch

import oqc
from oqc.config.compose import compose_settings
from oqc.training import runtime
from oqc.training.muon import Float32Muon
from oqc.training.optimizers import build_optimizers, learning_rate
from oqc.training.randomness import drop_path_factors

CPU = torch.device("cpu")


def test_the_schedule_is_torchs_warm_up_then_cosine():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.3)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 95)
    expected = [0.06, 0.12, 0.18, 0.24, 0.3]
    for _ in range(95):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    assert [learning_rate(step, 100, 0.3, compose_settings().schedule) for step in range(100)] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_only_weights_decay(optimizer):
    model = oqc.create_model("oqc_dynamic", "tiny")
    optimizers = build_optimizers(model, compose_settings([f"optimizer={optimizer}"]).optimizer)
    groups = [(type(each), group) for each in optimizers for group in each.param_groups]
    for name, parameter in model.named_parameters():
        [(kind, group)] = [(k, g) for k, g in groups if any(parameter is other for other in g["params"])]
        exempt = any(part in name for part in ("bias", "norm", "pos_embed", "gate.", "readout"))
        assert (group["weight_decay"] == 0) == exempt, name
        matrix = name.startswith("blocks") and not exempt and "conv" not in name
        assert issubclass(kind, torch.optim.Muon) == (matrix and optimizer == "muon"), name


def test_drop_path_keeps_the_mean_and_follows_seed_and_epoch():
    factors = drop_path_factors([0.0, 0.25], seed=0, epoch=0, steps=100, batch_size=100)
    assert factors[..., 0].eq(1).all()
    assert factors[..., 1].eq(0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert factors[..., 1].mean() == pytest.approx(1, abs=0.03)
    for seed, epoch in [(0, 0), (1, 0), (0, 1)]:
        assert torch.equal(factors, drop_path_factors([0.0, 0.25], seed, epoch, 100, 100)) == (seed == epoch)


@pytest.mark.parametrize(("flags", "expected"), [("avx2 fma", "float32"), ("avx512f avx512_bf16", "bfloat16")])
def test_a_cpu_uses_bfloat16_only_in_hardware(flags, expected, monkeypatch):
    monkeypatch.setattr(runtime, "_cpu_info", lambda field: flags)
    assert runtime.choose_precision("auto", CPU) == expected


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "float16"), ((8, 0), "bfloat16")])
def test_older_cards_use_float16(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert runtime.choose_precision("auto", torch.device("cuda")) == expected


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_takes_the_best_device(cuda, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert runtime.choose_device("auto").type == expected


def test_only_long_runs_compile_and_only_with_a_compiler(monkeypatch, caplog):
    def compiles(images):
        return runtime.choose_runtime(compose_settings(), CPU, macs=10**8, images=images).compiled

    monkeypatch.setenv("CXX", "sh")
    assert (compiles(10**3), compiles(10**6)) == (False, True)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not compiles(10**6)
    assert "No C++ compiler" in caplog.text


def test_muon_in_float32_takes_the_same_step_with_no_bfloat16_product():
    gradient, updates = torch.randn(8, 12, generator=torch.Generator().manual_seed(0)), {}
    for muon in (torch.optim.Muon, Float32Muon):
        weight = torch.zeros(8, 12, requires_grad=True)
        weight.grad = gradient.clone()
        muon([weight], lr=1.0).step()
        updates[muon] = weight.detach()
    torch.testing.assert_close(updates[Float32Muon], updates[torch.optim.Muon], atol=0.05, rtol=0)
    assert not torch.equal(updates[Float32Muon], updates[Float32Muon].bfloat16().float())
