"""Compiled runs: where they are impossible, and where they must equal eager ones."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from oqc.records.folder import find_runs
from oqc.training import products
from oqc.training.compiling import can_compile
from tests.resilience.harness import command
from tests.training.test_step import EAGER, batch, make_step


@pytest.fixture
def backend(monkeypatch):
    real = torch.compile
    torch.compiler.reset()
    yield lambda chosen: monkeypatch.setattr(torch, "compile", lambda f, **options: real(f, backend=chosen, **options))
    torch.compiler.reset()


def test_a_backend_that_fails_for_any_reason_gives_one_line(backend, caplog):
    def too_old(graph, inputs):
        raise RuntimeError("Found a card that is too old for Triton.\nMany\nmore\nlines")

    backend(too_old)
    assert not can_compile.__wrapped__(torch.device("cpu"))
    [line] = [record.getMessage() for record in caplog.records if record.name.startswith("oqc")]
    assert "too old" in line and "\n" not in line


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["import os; os.environ['CXX'] = 'no-such-compiler'", "headers"])
def test_a_run_goes_on_without_a_compiler_or_pythons_headers(tmp_path, fault):
    if fault == "headers":
        fault = "import sysconfig as s; real = s.get_path\n"
        fault += "s.get_path = lambda name, *a, **k: '/nowhere' if 'include' in name else real(name, *a, **k)"
    script = f"{fault}\nimport sys, oqc.cli\nsys.exit(oqc.cli.main(sys.argv[1:]))"
    arguments = [sys.executable, "-c", script, *command(tmp_path, "compile=true")]
    ended = subprocess.run(arguments, capture_output=True, text=True, env=os.environ)
    assert ended.returncode == 0 and ended.stderr.lower().count("warning") == 1, ended.stderr
    assert not find_runs(tmp_path)[0].read_result().compiled


@pytest.mark.slow
def test_float32_regions_stay_float32_in_the_compiled_backward_pass(backend):
    """Without fusion the two do the same arithmetic, so that narrowing one region to bfloat16 shows."""
    backend("aot_eager")
    gradients = []
    for compiled in (False, True):
        runtime = replace(EAGER, precision="bfloat16", compiled=compiled)
        step = make_step("ffn=oqc_full", "ffn.host=mlp", "model.depth=2", "clip_norm=null", runtime=runtime)
        step(*batch(), lr=0.0)
        gradients.append(step.model.blocks[0].mlp.complement.lift.weight.grad)
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()


@pytest.mark.slow
def test_no_model_of_a_long_sweep_falls_back_to_eager_or_compiles_twice(backend):
    graphs = []
    backend(lambda graph, inputs, options=None: graphs.append(graph) or graph)
    for seed in (0, 1):
        for hidden in range(8, 50):
            overrides = ("ffn=mlp", f"ffn.hidden={hidden}")
            make_step(*overrides, runtime=replace(EAGER, compiled=True), seed=seed)(*batch(), lr=0.0)
    assert len(graphs) == 42


LAYOUTS = {
    "plain": torch.randn,
    "transposed": lambda rows, columns: torch.randn(columns, rows).T,
    "sliced": lambda rows, columns: torch.randn(rows, 2 * columns + 1)[:, 1::2],
    "expanded": lambda rows, columns: torch.randn(columns).expand(rows, -1),
}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("sizes", [(7, 5, 3), (3, 5, 7), (1, 4, 1), (6, 1, 2)])
def test_onednn_multiplies_operands_of_any_layout(sizes):
    for first, second in product(LAYOUTS.values(), repeat=2):
        a, b = first(*sizes[:2]), second(*sizes[1:])
        torch.testing.assert_close(found := products.onednn_mm(a, b), a @ b)
        assert found.is_contiguous()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_the_compilers_pass_replaces_float32_products_and_keeps_their_values():
    def compute(bias, a, b):
        return torch.addmm(bias, a, b), torch.addmm(bias, a, b, alpha=2), a @ b, a.bfloat16() @ b.bfloat16()

    inputs = torch.randn(3), torch.randn(4, 5), torch.randn(5, 3)
    traced = make_fx(compute)(*inputs)
    products.WithOneDNN()(traced.graph)
    traced.recompile()
    torch.testing.assert_close(traced(*inputs), compute(*inputs))
    assert (traced.code.count("aten.addmm"), traced.code.count("oqc.onednn_mm")) == (1, 2)
