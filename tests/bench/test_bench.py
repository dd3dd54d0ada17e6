"""What a benchmark records. Its clock is replaced, so no test depends on time."""

import pytest
import torch

from oqc.bench import meters, run
from oqc.bench.contender import Contender
from oqc.cli import main
from oqc.records.benchmark import Benchmark, BenchmarkEntry, find_benchmarks
from oqc.records.result import read_stored


def test_contenders_take_turns_and_speeds_are_images_over_seconds():
    turns = []

    def contender(name, step_seconds):
        entry = BenchmarkEntry(
            name=name, kind="ours", variant=name, precision="float32", compiled=False, params=1, macs=1
        )
        return Contender(entry, lambda steps: turns.append((name, steps)) or steps * step_seconds)

    a, b = run._race([contender("a", 0.25), contender("b", 2.0)], batch_size=10, rounds=3, seconds=1)
    assert turns[-6:] == [("a", 4), ("b", 1)] * 3
    assert (a.train.rounds, b.train.median, a.inference) == ([40, 40, 40], 5, None)


def test_added_memory_sees_a_passing_allocation():
    added = meters.added_memory(lambda: torch.ones(50_000_000, dtype=torch.uint8), torch.device("cpu"))
    if added is None:
        pytest.skip("this system does not report peak memory")
    assert added == pytest.approx(50e6, rel=0.2)


@pytest.fixture
def shape(tmp_path, monkeypatch):
    """Overrides for a benchmark of one tiny step a turn."""
    monkeypatch.setattr(run, "steps_for", lambda timed, seconds: 1)
    monkeypatch.setattr(run, "matmul_gflops", lambda device, precision: 100.0)
    return ["model=tiny", "model.depth=1", "dataset=digits", "batch_size=4", "compile=false", f"output_dir={tmp_path}"]


def test_the_command_records_ours_the_loop_and_the_peer(shape, tmp_path, capsys):
    assert main(["bench", "ffn=mlp,afbo", *shape, "--rounds", "2"]) == 0
    [path] = find_benchmarks(tmp_path)
    mlp, loop, afbo, peer, _ = read_stored(path, Benchmark).entries
    assert [entry.kind for entry in (mlp, loop, afbo, peer)] == ["ours", "loop", "ours", "timm"]
    assert (peer.params, peer.macs) == (mlp.params - 1, mlp.macs), "the same shape, less the readout's γ"
    assert len(peer.train.rounds) == len(afbo.inference.rounds) == 2
    assert "afbo / mlp" in capsys.readouterr().out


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
    assert "Only ffn keys" in capsys.readouterr().err
