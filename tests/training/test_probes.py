"""Probes tell a change in what code computes from a change in how it is written."""

import math
import secrets
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from timm.layers import Attention
from torch import nn

from oqc.config.compose import compose_settings
from oqc.layers import feed_forward, hosts
from oqc.records.code import changed_parts
from oqc.tasks import task_for
from oqc.tasks.images.build import build_model
from oqc.tasks.images.data.augment import pipeline, randaugment
from oqc.tasks.images.deep_vit import DeepViT
from oqc.tasks.images.task import ImageTask
from oqc.training import probe

SMALL = ["dataset=digits", "model=tiny", "model.depth=1", "model.width=16", "ffn.hidden=32"]


@cache
def composed(*overrides):
    return compose_settings([*SMALL, *overrides])


def probes(*overrides):
    return probe.probe_run(task_for(composed(*overrides)), build_model(composed(*overrides), 10))


def mlp_with(activation):
    return hosts.MLP, "forward", lambda self, x: activation(self.up(x))


def scaled(owner, name):
    real = getattr(owner, name)
    return owner, name, lambda *args, **kwargs: 1.01 * real(*args, **kwargs)


@pytest.mark.parametrize(
    ("patch", "parts"),
    [
        (mlp_with(lambda z: z * (1 + torch.erf(z / math.sqrt(2))) / 2), []),
        (mlp_with(lambda z: F.gelu(z.float()).to(z.dtype)), []),
        (mlp_with(lambda z: F.gelu(z, approximate="tanh")), ["layer"]),
        (mlp_with(lambda z: F.gelu(z).clamp(max=20)), ["layer"]),
        (mlp_with(lambda z: F.gelu(z.detach()) + z - z.detach()), ["layer's gradient"]),
        ((feed_forward, "init_by_fan_in", lambda module: None), ["layer's initialization"]),
        ((hosts.MLP, "no_weight_decay", lambda self: ["up.weight"], False), ["weight decay"]),
        (scaled(Attention, "forward"), ["backbone"]),
        (scaled(DeepViT, "forward_features"), ["backbone"]),
        (scaled(ImageTask, "loss"), ["training step"]),
        (scaled(probe, "learning_rate"), ["schedule"]),
        ((pipeline, "flip", lambda images, draws: images), ["augmentation"]),
    ],
)
def test_a_change_is_seen_in_its_part_and_a_rewrite_is_not(monkeypatch, patch, parts):
    before = probes("ffn=mlp", "augment.flip=true")
    monkeypatch.setattr(*patch)
    assert changed_parts(before, probes("ffn=mlp", "augment.flip=true"))[:1] == parts


class Stateful(nn.Module):
    """Its output starts at zero, which hides what it does in training until it has taken a step."""

    dropout, momentum, warmup = 0.1, 0.1, 100

    def __init__(self, width, hidden, **keys_of_mlp):
        super().__init__()
        self.norm, self.out, self.steps = nn.BatchNorm1d(width, momentum=self.momentum), nn.Linear(width, width), 0
        nn.init.zeros_(self.out.weight)

    def forward(self, x):
        self.steps += self.training
        scale = min(1, self.steps / self.warmup) if self.training else 1
        return self.out(scale * F.dropout(self.norm(x.mT).mT, self.dropout, self.training))


@pytest.mark.parametrize("edit", [("dropout", 0.2), ("momentum", 0.2), ("warmup", 200)])
def test_an_edit_that_shows_only_after_the_first_step_is_seen(monkeypatch, edit):
    monkeypatch.setattr(nn, "Stateful", Stateful, raising=False)
    before = probes("ffn=mlp", "ffn._target_=torch.nn.Stateful")
    monkeypatch.setattr(Stateful, *edit)
    assert changed_parts(before, probes("ffn=mlp", "ffn._target_=torch.nn.Stateful")) == ["layer's first steps"]


def test_an_edit_that_shows_only_at_the_real_image_size_is_seen(monkeypatch):
    real, before = Attention.forward, probes("dataset.image_size=32", "augment=light", "augment.flip=true")
    monkeypatch.setattr(pipeline, "flip", lambda x, draws, flip=pipeline.flip: x if x.shape[-1] > 8 else flip(x, draws))
    monkeypatch.setattr(Attention, "forward", lambda self, x, **rest: real(self, x, **rest) * (1 + (x.shape[1] > 4)))
    after = probes("dataset.image_size=32", "augment=light", "augment.flip=true")
    assert changed_parts(before, after) == ["backbone", "augmentation"]


def test_a_stronger_translation_is_seen_although_it_is_the_same_at_eight_pixels(monkeypatch):
    real, before = randaugment._level, probes("dataset.image_size=32")

    def stronger(first, last, magnitude):
        return real(first, last, magnitude) * (1.2 if math.isclose(last, 150 / 331 * 32) else 1)

    monkeypatch.setattr(randaugment, "_level", stronger)
    assert changed_parts(before, probes("dataset.image_size=32")) == ["augmentation"]


def test_rows_of_one_code_never_differ_whatever_their_settings():
    rows = [
        probes(*overrides.split())
        for overrides in (
            "",
            "seed=3 ffn.factored=false precision=bfloat16 micro_batch=3 optimizer.lr=0.3 optimizer.weight_decay=0",
            "ffn=afbo optimizer=muon schedule.decay=linear schedule.warmup=0 augment=strong label_smoothing=0",
            "ffn.init=stock optimizer.betas=[0.5,0.6] model.readout=last model.width=32 clip_norm=null",
        )
    ]
    assert rows[0] == rows[1] and not any(changed_parts(a, b) for a in rows for b in rows)


def test_probes_leave_the_model_and_the_generator_alone():
    model = build_model(composed(), 10)
    before = [torch.get_rng_state(), *(tensor.clone() for tensor in model.parameters())]
    probe.probe_run(task_for(composed()), model)
    torch.testing.assert_close([torch.get_rng_state(), *model.parameters()], before, rtol=0, atol=0)


class Awkward(nn.Module):
    def __init__(self, width, hidden, quirk, **keys_of_mlp):
        super().__init__()
        self.quirk, self.norm, self.mix = quirk, nn.BatchNorm1d(width), nn.Linear(width, width)
        self.plain, self.unused = torch.eye(width), nn.Parameter(torch.zeros(()))
        if quirk == "unseeded":
            nn.init.normal_(self.mix.weight, generator=torch.Generator().manual_seed(secrets.randbits(32)))

    def forward(self, x):
        if self.quirk == "float32_only":
            assert x.dtype == torch.float32
        y = self.mix(self.norm(x.float().mT).mT) @ self.plain @ torch.eye(x.shape[-1])
        return (y * 1e3).exp() if self.quirk == "overflows" else y + torch.randn_like(y)


@pytest.mark.parametrize("quirk", ["none", "unseeded", "float32_only", "overflows"])
def test_awkward_layers_agree_with_themselves(quirk, monkeypatch):
    monkeypatch.setattr(nn, "Awkward", Awkward, raising=False)
    first, second = (probes("ffn=mlp", "ffn._target_=torch.nn.Awkward", f"+ffn.quirk={quirk}") for _ in range(2))
    assert first == second and any(key.startswith("layer @") for key in first)
    assert all(map(math.isfinite, (number for numbers in first.values() for number in numbers)))


def test_this_machine_and_release_give_the_numbers_that_records_hold():
    """Moving one makes every user's finished runs stale. Do so only for a change in what the code computes."""
    pinned = {
        "layer @ 1c6634c0": "2.964002 1.281838 1.292198 3.189877 1.538644 1.460217 4.944929 -0.800867 0.621050",
        "backbone @ 4f53cda1": "0.317188 1.060331 -0.458275 1.217491 0.626903 -0.121879",
        "layer's gradient @ 1c6634c0": (
            "4.588278 0.903924 -0.534627 4.360235 -1.261882 0.159364 5.713990 -0.219175 0.615448"
        ),
        "backbone @ f6a63932": "2.190819 0.019275 -1.431233 -1.957672 2.276623 0.564788",
        "training step @ 4f53cda1": "1.654098 1.559837 1.047215 -2.516505 -0.616315 -0.968608",
        "optimizer @ c3047803": "1.576627 1.587231 1.037643 -1.452708 0.308424 -1.313922",
        "schedule @ 5a24927f": "1.300644 2.177733 0.611347",
        "schedule @ b0f10686": "0.963447 2.415852 0.719629",
    }
    stored = {key: list(map(float, text.split())) for key, text in pinned.items()}
    now = probes("optimizer=muon", "ffn.gccm_order=by_chunk")
    assert stored.keys() <= now.keys() and not changed_parts(stored, now)


def test_a_layer_is_probed_on_one_thread_and_the_run_gets_its_threads_back(monkeypatch):
    seen, before = set(), torch.get_num_threads()
    monkeypatch.setattr(*mlp_with(lambda z: seen.add((z.dtype, torch.get_num_threads())) or z))
    torch.set_num_threads(2)
    try:
        probes("ffn=mlp")
        assert {threads for dtype, threads in seen if dtype == torch.float64} == {1}
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
