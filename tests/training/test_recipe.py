"""Schedule, weight decay, stochastic depth, and the choices that `auto` makes."""

import pytest
import torch

import oqc
from oqc.config.compose import compose_settings
from oqc.config.settings import ScheduleSettings
from oqc.tasks.images.drop_path import drop_path_factors
from oqc.training import runtime
from oqc.training.optimizers import Float32Muon, build_optimizers, learning_rate

CPU = torch.device("cpu")


def test_the_schedule_is_torchs_warm_up_then_cosine():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.3)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 95)
    expected = [0.06, 0.12, 0.18, 0.24, 0.3]
    for _ in range(95):
        expected += cosine.get_last_lr()
        optimizer.step()
        cosine.step()
    schedule = compose_settings().schedule
    assert [learning_rate(step, 100, 0.3, schedule) for step in range(100)] == pytest.approx(expected)


@pytest.mark.parametrize(("decay", "after"), [("linear", [1, 0.75, 0.5, 0.25]), ("constant", [1, 1, 1, 1])])
def test_the_other_decays(decay, after):
    schedule = ScheduleSettings(warmup=1 / 3, decay=decay)
    assert [learning_rate(step, 6, 1.0, schedule) for step in range(6)] == pytest.approx([0.5, 1, *after])


def test_a_new_optimizer_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "optimizer").mkdir()
    (tmp_path / "optimizer/rms.yaml").write_text("name: rms\n_target_: torch.optim.RMSprop\nlr: 0.01\nalpha: 0.9\n")
    monkeypatch.setenv("OQC_CONFIG_DIR", str(tmp_path))
    model = oqc.create_model("mlp", "tiny")
    [built] = build_optimizers(model, compose_settings(["optimizer=rms", "+optimizer.weight_decay=0.3"]).optimizer)
    assert type(built) is torch.optim.RMSprop
    assert [(g["lr"], g["alpha"], g["weight_decay"]) for g in built.param_groups] == [(0.01, 0.9, 0.3), (0.01, 0.9, 0)]
    with pytest.raises(oqc.OQCError, match=r"optimizer\.alfa"):
        build_optimizers(model, compose_settings(["optimizer=rms", "+optimizer.alfa=1"]).optimizer)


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
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags.split(), True))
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


@pytest.mark.parametrize("possible", [True, False])
def test_only_long_runs_compile_and_only_where_that_is_possible(monkeypatch, possible):
    monkeypatch.setattr(runtime, "can_compile", lambda device: possible)
    chosen = [runtime.choose_runtime(compose_settings(), CPU, macs=10**8, examples=n).compiled for n in (10**3, 10**6)]
    assert chosen == [False, possible]


def test_muon_in_float32_takes_the_same_step_with_no_bfloat16_product():
    gradient, updates = torch.randn(8, 12, generator=torch.Generator().manual_seed(0)), {}
    for muon in (torch.optim.Muon, Float32Muon):
        weight = torch.zeros(8, 12, requires_grad=True)
        weight.grad = gradient.clone()
        muon([weight], lr=1.0).step()
        updates[muon] = weight.detach()
    torch.testing.assert_close(updates[Float32Muon], updates[torch.optim.Muon], atol=0.05, rtol=0)
    assert not torch.equal(updates[Float32Muon], updates[Float32Muon].bfloat16().float())
