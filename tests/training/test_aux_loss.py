"""`aux_loss()`: trained on, logged, probed and checked."""

import json
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import oqc
from oqc.cli import main
from oqc.errors import OQCError
from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.records.code import changed_parts
from oqc.training import step as step_module
from tests.training.test_probes import probes
from tests.training.test_step import CUDA, EAGER, batch, make_step, needs_cuda, trained

MOE = ("ffn=moe", "ffn.balance=1", "optimizer=sgd")
SMALL = ["dataset=digits", "model=tiny", "model.depth=1", "model.width=16", "ffn.hidden=16"]


def test_a_step_descends_on_the_sum_and_reports_the_two_apart():
    step = make_step(*MOE, "optimizer.momentum=0", "optimizer.weight_decay=0", "clip_norm=null")
    images, targets, path_factors = batch()
    loss = step.loss(step.model(images, path_factors), targets) / 12
    extra = sum(block.mlp.aux_loss() for block in step.model.blocks)
    router = step.model.blocks[0].mlp.router.weight
    expected = router - torch.autograd.grad(loss + extra, router)[0]
    assert_close(step(images, targets, path_factors, lr=1.0)[::2], torch.stack([loss, extra]))
    assert_close(router, expected)


def test_passes_of_unequal_size_change_nothing(monkeypatch):
    whole = trained(make_step(*MOE), steps=3)
    monkeypatch.setattr(step_module, "count_passes", lambda images, most: 5)
    assert_close(trained(make_step(*MOE), steps=3), whole)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [EAGER, pytest.param(replace(CUDA, cuda_graphs=True), marks=needs_cuda)])
def test_compiling_changes_nothing(runtime):
    eager = make_step(*MOE, runtime=replace(runtime, cuda_graphs=False))
    compiled = make_step(*MOE, runtime=replace(runtime, compiled=True, micro_batch=6))
    assert_close(trained(compiled), trained(eager), rtol=1e-3, atol=1e-3)


def test_a_layer_speaks_for_its_parts():
    model = nn.Sequential(nn.Sequential(oqc.MixtureOfExperts(4, 3)), oqc.MixtureOfExperts(4, 3))
    model[0].aux_loss = lambda: 2 * model[0][0].aux_loss()
    model(torch.randn(1, 5, 4))
    assert_close(aux_loss(aux_layers(model)), 2 * model[0][0].aux_loss() + model[1].aux_loss())


@pytest.mark.parametrize("wrong", [None, torch.zeros(3)])
def test_anything_but_one_number_is_refused(wrong, monkeypatch):
    monkeypatch.setattr(oqc.MixtureOfExperts, "aux_loss", lambda self: wrong)
    with pytest.raises(OQCError, match=r"MixtureOfExperts\.aux_loss"):
        probes("ffn=moe")


def test_probes_see_it_change_or_go(monkeypatch):
    before, real = probes("ffn=moe"), oqc.MixtureOfExperts.aux_loss
    for edited in (lambda self: 1.1 * real(self), lambda self: real(self).detach(), None):
        with monkeypatch.context() as patch:
            patch.setattr(oqc.MixtureOfExperts, "aux_loss", edited)
            assert changed_parts(before, probes("ffn=moe")) == ["layer's gradient"]
    monkeypatch.setattr(step_module, "aux_loss", lambda layers: 2 * aux_loss(layers))
    assert changed_parts(before, probes("ffn=moe")) == ["training step"]


@pytest.mark.slow
def test_a_run_logs_it_for_each_epoch(tmp_path):
    short = ["epochs=2", "train_subset=40", "test_subset=20", "batch_size=20", "analyze=false"]
    assert main(["train", "ffn=moe", *SMALL, *short, f"output_dir={tmp_path}"]) == 0
    lines = next(tmp_path.glob("*/metrics.jsonl")).read_text().splitlines()
    assert [json.loads(line)["aux_loss"] for line in lines] == pytest.approx([0.01, 0.01], rel=0.1)


@pytest.mark.parametrize(
    ("method", "code", "said"),
    [
        (oqc.MixtureOfExperts.aux_loss, 0, "  0.01"),
        (lambda self: self._imbalance.detach(), 1, ", without gradient"),
        (lambda self: self._imbalance * torch.inf, 1, "not finite"),
        (lambda self: self._imbalance * self.images, 0, "micro_batch"),
        (torch.zeros(()), 1, "must be a method"),
    ],
)
def test_oqc_check_examines_it(method, code, said, monkeypatch, capsys):
    real = oqc.MixtureOfExperts.forward
    monkeypatch.setattr(oqc.MixtureOfExperts, "forward", lambda m, x: setattr(m, "images", len(x)) or real(m, x))
    monkeypatch.setattr(oqc.MixtureOfExperts, "aux_loss", method)
    assert main(["check", "ffn=moe", *SMALL, "optimizer.lr=0.03"]) == code
    [line] = [line for line in capsys.readouterr().out.splitlines() if said in line]
    assert line.startswith("split batches" if said == "micro_batch" else "auxiliary loss")
