import logging
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oqc.config.compose import compose_settings
from oqc.models.seeding import seeded
from oqc.tasks.images.build import build_model
from oqc.tasks.images.drop_path import drop_path_factors
from oqc.training.ranks import Ranks
from oqc.training.runtime import Runtime, denormals_as_zero
from oqc.training.step import TrainStep, count_passes

SMALL = ["dataset=digits", "model=tiny", "model.depth=2", "model.width=32", "model.match_tolerance=0.05"]
EAGER = Runtime(torch.device("cpu"), "float32", compiled=False, cuda_graphs=False, micro_batch=12)
CUDA = replace(EAGER, device=torch.device("cuda", 0))
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def make_step(*overrides, runtime=EAGER, seed=0):
    settings = compose_settings([*SMALL, *overrides])
    with seeded(seed):
        return TrainStep(build_model(settings, 10), settings, runtime, Ranks())


def batch(index=0, device="cpu"):
    generator = torch.Generator().manual_seed(index)
    images, labels = torch.randn(12, 3, 8, 8, generator=generator), torch.randint(10, (12,), generator=generator)
    path_factors = drop_path_factors([0, 0, 0.5, 0.5], 0, index, 1, 12)[0]
    return [tensor.to(device) for tensor in (images, F.one_hot(labels, 10).float(), path_factors)]


def trained(step, steps=8):
    figures = [step(*batch(index, step.runtime.device), lr=0.01).clone() for index in range(steps)]
    return torch.stack(figures), step.model.state_dict()


def test_a_step_is_clipped_descent_on_the_smoothed_loss():
    step = make_step("optimizer=sgd", "optimizer.momentum=0", "optimizer.weight_decay=0", "clip_norm=0.1")
    images, targets, path_factors = batch()
    before = [parameter.detach().clone() for parameter in step.model.parameters()]
    loss = F.cross_entropy(step.model(images, path_factors), targets.argmax(1), label_smoothing=0.1)
    gradients = torch.autograd.grad(loss, list(step.model.parameters()))
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    assert_close(step(images, targets, path_factors, lr=2.0), torch.stack([loss.detach(), norm, torch.zeros(())]))
    for parameter, start, gradient in zip(step.model.parameters(), before, gradients, strict=True):
        assert_close(parameter.detach(), start - 2.0 * gradient * 0.1 / norm)


@pytest.mark.parametrize("micro_batch", [4, 5])
def test_micro_batches_change_nothing(micro_batch):
    whole, split = (make_step("optimizer=sgd", runtime=replace(EAGER, micro_batch=m)) for m in (12, micro_batch))
    assert_close(trained(whole), trained(split))


def test_denormal_numbers_are_zero_inside_a_step_and_only_there():
    step, denormal, seen = make_step(), torch.tensor(1e-40), []
    step.model.head.weight.register_hook(lambda _: seen.append((denormal * 2).item()))
    step(*batch(), lr=0.01)
    assert seen == [0] and (denormal * 2).item() > 0
    with denormals_as_zero():
        step(*batch(), lr=0.01)
        assert (denormal * 2).item() == 0


def test_passes_are_equal_where_they_can_be():
    assert [count_passes(*case) for case in [(512, 512), (512, 100), (12, 5), (127, 32)]] == [1, 8, 3, 4]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_every_optimizer_learns_in_every_precision(optimizer, precision):
    device = CUDA.device if torch.cuda.is_available() else EAGER.device
    step = make_step(f"optimizer={optimizer}", runtime=replace(EAGER, device=device, precision=precision))
    losses = [step(*batch(0, device), lr=0.1 if optimizer == "sgd" else 0.01)[0].item() for _ in range(12)]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("variant", ["oqc_dynamic", "moe"])
def test_a_whole_step_runs_on_the_meta_device(variant):
    """Meta tensors have no values, so anything that made the host wait for one would fail."""
    step = make_step(f"ffn={variant}", runtime=replace(EAGER, device=torch.device("meta"), micro_batch=6))
    assert step(*batch(0, "meta"), lr=0.01).shape == (3,)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["mlp", "oqc_full", "oqc_dynamic", "moe"])
def test_one_graph_serves_every_block_and_the_next_seed(variant, monkeypatch):
    graphs, real_compile = [], torch.compile

    def backend(graph, inputs, options=None):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **options: real_compile(f, backend=backend, fullgraph=True, **options)
    )
    torch.compiler.reset()
    for seed in (0, 1):
        trained(make_step(f"ffn={variant}", runtime=replace(EAGER, compiled=True, micro_batch=4), seed=seed), steps=2)
    assert len(graphs) == 1
    assert ("oqc.gated_conv_cpu" in graphs[0].code) == variant.startswith("oqc")


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [EAGER, pytest.param(replace(CUDA, cuda_graphs=True), marks=needs_cuda)])
def test_compiled_training_equals_eager(runtime):
    eager, compiled = (make_step("optimizer=sgd", runtime=replace(runtime, compiled=flag)) for flag in (False, True))
    assert_close(trained(compiled), trained(eager), rtol=1e-3, atol=1e-3)


@needs_cuda
@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_cuda_graphs_change_nothing(optimizer):
    plain, graphed = (
        make_step(f"optimizer={optimizer}", runtime=replace(CUDA, precision="bfloat16", cuda_graphs=flag))
        for flag in (False, True)
    )
    assert_close(trained(graphed, 12)[0], trained(plain, 12)[0], rtol=0.02, atol=0.02)
    assert graphed._gradients._graph is not None


@needs_cuda
@pytest.mark.parametrize(("precision", "graphs"), [("bfloat16", False), ("bfloat16", True), ("float16", False)])
def test_no_step_waits_for_the_gpu(precision, graphs):
    step, inputs = make_step(runtime=replace(CUDA, precision=precision, cuda_graphs=graphs)), batch(0, "cuda")
    trained(step)
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = step(*inputs, lr=0.01)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert figures.isfinite().all()


@needs_cuda
def test_a_model_that_reads_from_the_gpu_trains_without_graphs(caplog):
    step, seen = make_step(runtime=replace(CUDA, cuda_graphs=True)), []
    step.model.head.register_forward_hook(lambda module, inputs, output: seen.append(output.sum().item()))
    with caplog.at_level(logging.WARNING):
        trained(step, steps=8)
    assert len(seen) == 8
    assert "without CUDA graphs" in caplog.text
