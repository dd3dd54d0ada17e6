"""What a benchmark records. Its clock is replaced, so no test depends on time."""

from types import SimpleNamespace

import pytest
import torch
from timm.models.vision_transformer import VisionTransformer
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from oqc.bench import meters, peer, run, timm_vit
from oqc.bench.contender import Contender
from oqc.cli import main
from oqc.records.benchmark import Benchmark, BenchmarkEntry, find_benchmarks
from oqc.records.result import read_stored
from oqc.tasks.images.classifier import Classifier
from oqc.training import runtime


def test_contenders_take_turns_and_speeds_are_images_over_seconds():
    turns = []

    def contender(name, step_seconds):
        entry = BenchmarkEntry(
            name=name, kind="ours", variant=name, precision="float32", compiled=False, params=1, macs=1
        )
        return Contender(entry, lambda steps: turns.append((name, steps)) or steps * step_seconds)

    a, b = run._race([contender("a", 0.25), contender("b", 2.0)], per_step=10, rounds=3, seconds=1)
    assert turns[-6:] == [("a", 4), ("b", 1)] * 3
    assert (a.train.rounds, b.train.median, a.inference) == ([40, 40, 40], 5, None)


@pytest.fixture
def clock(monkeypatch):
    """Stands still until a test moves it. It does not start at zero, or a forgotten start would pass."""
    clock = SimpleNamespace(seconds=1000.0)
    monkeypatch.setattr(meters, "perf_counter", lambda: clock.seconds)
    return clock


def test_the_peak_is_the_fastest_products_operations_over_seconds(clock, monkeypatch):
    seconds = iter([9, 1 / 32, *[1 / 16] * 8, *[1 / 32] * 4, *[1 / 8] * 8])  # warm-up, calibration, 5 turns of 4

    def multiply(a, b):
        assert a.shape == b.shape == (1024, 1024) and a.dtype == torch.bfloat16
        clock.seconds += next(seconds)

    monkeypatch.setattr(torch.Tensor, "__matmul__", multiply)
    assert meters.matmul_gflops(torch.device("cpu"), "bfloat16") == pytest.approx(2 * 1024**3 * 32 / 1e9, abs=0.05)


def test_added_memory_sees_a_passing_allocation():
    added = meters.added_memory(lambda: torch.ones(50_000_000, dtype=torch.uint8), torch.device("cpu"))
    if added is None:
        pytest.skip("this system does not report peak memory")
    assert added == pytest.approx(50e6, rel=0.2)


@pytest.fixture
def shape(tmp_path, monkeypatch):
    """Overrides for a benchmark of one tiny step a turn."""
    monkeypatch.setattr(meters, "steps_for", lambda timed, seconds: 1)
    monkeypatch.setattr(run, "matmul_gflops", lambda device, precision: 100.0)
    return ["model=tiny", "model.depth=1", "dataset=digits", "batch_size=4", "compile=false", f"output_dir={tmp_path}"]


def test_speeds_and_shares_of_peak_follow_from_the_clock(shape, clock, tmp_path, monkeypatch, capsys):
    """A forward pass costs us 1/64 s an image and timm 1/16 s, and a step of the optimizer 1/4 s."""

    def wait(seconds):
        clock.seconds += seconds

    def forward(module, inputs):
        if isinstance(module, Classifier | VisionTransformer):
            wait(len(inputs[0]) / (64 if isinstance(module, Classifier) else 16))

    class Loader(timm_vit.DataLoader):
        """Its start, which must not count, takes a minute. Each later batch takes 3/4 s."""

        def __init__(self, dataset, batch_size, sampler, **_):
            super().__init__(dataset, batch_size, sampler=sampler)

        def __iter__(self):
            for index, batch in enumerate(super().__iter__()):
                wait(0.75 if index else 60)
                yield batch

    peaks = {"float32": iter([0.01, 0.02]), "bfloat16": iter([0.08, 0.04])}  # before and after the rounds
    monkeypatch.setattr(run, "matmul_gflops", lambda device, precision: next(peaks[precision]))
    monkeypatch.setattr(meters, "steps_for", lambda timed, seconds: 3)
    monkeypatch.setattr(timm_vit, "DataLoader", Loader)
    monkeypatch.setattr(peer, "has_bfloat16", lambda device: True)
    with register_module_forward_pre_hook(forward), register_optimizer_step_post_hook(lambda *_: wait(0.25)):
        assert main(["bench", "ffn=mlp", *shape, "precision=float32", "optimizer=adamw", "--rounds", "2"]) == 0

    [path] = find_benchmarks(tmp_path)
    record = read_stored(path, Benchmark)
    ours, loop, timm, timm_bfloat16 = record.entries
    assert ours.train.rounds == loop.train.rounds == [4 / (4 / 64 + 0.25)] * 2
    assert timm.train.rounds == timm_bfloat16.train.rounds == [12 / (3 * (4 / 16 + 0.25) + 2 * 0.75)] * 2
    assert (ours.inference.rounds, timm.inference.rounds, loop.inference) == ([64, 64], [16, 16], None)
    assert record.matmul_gflops == {"float32": 0.02, "bfloat16": 0.08}
    for entry, peak in zip(record.entries, [0.02e9, 0.02e9, 0.02e9, 0.08e9], strict=True):
        forward_and_backward = 3 * 2 * entry.macs
        assert entry.peak_share == pytest.approx(forward_and_backward * entry.train.median / peak, abs=1e-4)
        assert entry.peak_share > 0.01
    assert str(path) in capsys.readouterr().out


def test_the_peer_has_our_shape_and_is_not_timed_in_emulated_bfloat16(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(peer, "has_bfloat16", lambda device: False)
    assert main(["bench", "ffn=mlp,afbo", *shape, "--rounds", "1"]) == 0
    [path] = find_benchmarks(tmp_path)
    mlp, loop, afbo, timm, emulated = read_stored(path, Benchmark).entries
    assert [entry.kind for entry in (mlp, loop, afbo, timm)] == ["ours", "loop", "ours", "timm"]
    assert (timm.params, timm.macs) == (mlp.params - 1, mlp.macs), "the same shape, less the readout's γ"
    assert timm.train and emulated.note and (emulated.train, emulated.peak_share) == (None, None)


def test_without_a_compiler_the_rest_is_measured(shape, tmp_path, monkeypatch, capsys):
    for module in (peer, runtime):
        monkeypatch.setattr(module, "can_compile", lambda device: False)
    monkeypatch.setattr(torch, "compile", None)
    assert main(["bench", "ffn=mlp", *shape, "compile=auto", "--rounds", "1"]) == 0
    [path] = find_benchmarks(tmp_path)
    ours, _, timm, _, compiled = read_stored(path, Benchmark).entries
    assert ours.train and timm.train and not ours.compiled and compiled.train is None
    assert compiled.note in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("overrides", "names"),
    [
        ("ffn=afbo,oqc_lr ffn.rank=4,8", ["afbo", "oqc_lr rank=4", "oqc_lr rank=8"]),
        ("ffn=afbo ffn.spatial=true,false", ["afbo spatial=true", "afbo spatial=false"]),
        ("ffn=oqc_full ffn.factored=true,false", ["oqc_full", "oqc_full, direct form"]),
        ("ffn=mine", ["mine", "mine with augment=standard"]),
        ("ffn=mine,mine_too", ["mine", "mine bias=false"]),
        ("ffn=mine ffn.hidden=null,32", ["mine hidden=null", "mine hidden=32"]),
    ],
)
def test_entries_never_look_alike(overrides, names, shape, tmp_path, monkeypatch):
    (tmp_path / "ffn").mkdir()
    (tmp_path / "ffn" / "mine.yaml").write_text("name: mine\n_target_: timm.layers.Mlp\n")
    (tmp_path / "ffn" / "mine_too.yaml").write_text("defaults: [mine, _self_]\nbias: false\n")
    monkeypatch.setenv("OQC_CONFIG_DIR", str(tmp_path))
    assert main(["bench", *overrides.split(), *shape, "--rounds", "1", "--no-peers"]) == 0
    [path] = find_benchmarks(tmp_path)
    assert [entry.name for entry in read_stored(path, Benchmark).entries] == names


def test_only_the_ffn_can_vary(capsys):
    assert main(["bench", "batch_size=8,16"]) == 1
    assert "batch_size=8,16" in capsys.readouterr().err
