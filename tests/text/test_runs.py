"""Text runs from their config to their tables."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import oqc
from oqc.cli import main
from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.records.identity import run_path
from oqc.report.collection import collect
from oqc.sweep.studies import load_study
from oqc.tasks import task_for
from oqc.training.run import OutOfTime, train


@pytest.mark.parametrize(
    "key",
    [
        "augment=strong",
        "augment.flip=true",
        "label_smoothing=0.1",
        "model.drop_path=0.1",
        "adapter=lora",
        "dataset.image_size=8",
    ],
)
def test_a_key_for_images_is_refused(key):
    with pytest.raises(OQCError, match=key.partition("=")[0]):
        compose_settings(["dataset=wikitext2", key])


def test_the_dataset_sets_the_defaults_and_the_command_line_wins():
    text, chosen = (compose_settings([*keys, "dataset=wikitext2"]) for keys in ([], ["batch_size=7"]))
    assert (text.epochs, text.batch_size, chosen.batch_size) == (1, 32, 7)
    with pytest.raises(OQCError, match="context"):
        compose_settings(["dataset=digits", "dataset.context=8"])


def test_the_figure_is_the_mean_over_all_bytes_whatever_the_batch_size(settings, book):
    run = settings("ffn=oqc_dynamic")
    result, model = train(run), oqc.load_model(run_path(run))
    text = torch.tensor(list(book.read_bytes()[-300:]))
    logits = torch.cat([model(window[None])[0] for window in text[:-1].split(16)])
    expected = F.cross_entropy(logits, text[1:]).item() / math.log(2)
    assert result.bits_per_byte == pytest.approx(expected, abs=1e-4)
    task = task_for(run)
    for size in (1, 7, 100):
        totals = sum(task.tally(model, share, size) for share in (slice(0, 100), slice(100, 300)))
        assert task.figures(totals)["bits_per_byte"] == pytest.approx(expected, abs=1e-5)
    assert result.analyses["overlap"]["after"][0] < 1e-3 and 0 < result.analyses["gate"]["mean"][0] < 1


def test_training_nears_a_known_entropy_and_stays_above_it(settings, book):
    """Each of 16 letters is 1 or 2 places after the one before, by a coin's toss: exactly 1 bit for each byte."""
    book.write_bytes((97 + np.random.default_rng(0).integers(1, 3, 80_000).cumsum() % 16).astype(np.uint8).tobytes())
    run = settings("ffn=afbo", "epochs=2", "optimizer.lr=0.01", "dataset.test_share=0.25")
    assert 1 <= train(run).bits_per_byte < 1.02


def test_a_run_that_is_stopped_after_every_step_ends_with_the_same_weights(settings, tmp_path):
    whole, cut = (settings("ffn=convglu", "epochs=2", "batch_size=64", f"output_dir={tmp_path / n}") for n in "ab")
    for _ in range(3):
        with pytest.raises(OutOfTime):
            train(cut, deadline=0)
    assert train(cut).bits_per_byte == train(whole).bits_per_byte
    assert len({(run_path(each) / "model.safetensors").read_bytes() for each in (whole, cut)}) == 1


def test_predict_continues_a_text(settings, book, capsys):
    book.write_text("The lobster is blü. " * 300, encoding="utf-8")
    train(run := settings("ffn=mlp", "epochs=8", "optimizer.lr=0.01"))
    assert main(["predict", str(run_path(run)), "--prompt", "The lob", "--bytes", "26", "--temperature", "0"]) == 0
    assert capsys.readouterr().out == "The lobster is blü. The lobster \n"
    assert main(["predict", str(run_path(run)), str(book)]) != 0


def test_text_and_images_share_a_folder_and_never_a_table(settings, tmp_path):
    digits = ["dataset=digits", "dataset.name=book.txt", "model=tiny", "epochs=1", "train_subset=50", "analyze=false"]
    train(compose_settings([*digits, f"output_dir={tmp_path / 'runs'}"]))
    train(settings("ffn=mlp"))
    assert sorted((view.metric.name, len(view.rows)) for view in collect(tmp_path / "runs").views) == [
        ("bits_per_byte", 1),
        ("top1", 1),
    ]
    runs = oqc.load_results(tmp_path / "runs").set_index("task")
    assert runs.bits_per_byte.notna().to_dict() == runs.top1.isna().to_dict() == {"text": True, "images": False}
    assert main(["tables", str(tmp_path / "runs")]) == 0


def test_a_study_cannot_mix_tasks(tmp_path, monkeypatch):
    (tmp_path / "configs/experiment").mkdir(parents=True)
    rows = "{a: [dataset=digits], b: [dataset=wikitext2]}"
    (tmp_path / "configs/experiment/both.yaml").write_text(f"study: {{seeds: [0], baseline: a, rows: {rows}}}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OQCError, match="share a table"):
        load_study("both")


def test_check_passes_a_sound_layer(words):
    assert main(["check", *words, "ffn=canon", "model.width=64"]) == 0


@pytest.mark.slow
def test_compare_ranks_the_lowest_figure_first(words, tmp_path):
    quick = ["seed=0,1", "study.search.extend=0", "hydra/launcher=basic", "--no-check"]
    assert main(["compare", "ffn=xielu", *words, *quick, "--against", "mlp,swiglu"]) == 0
    [table] = (tmp_path / "runs/compare").glob("*.md")
    cells = [
        line.split("|")[2].strip() for line in table.read_text("utf-8").splitlines() if "±" in line and "|" in line
    ]
    means = [float(cell.strip("*").split()[0]) for cell in cells]
    assert len(means) == 3 and means == sorted(means) and cells[0].startswith("**")


@pytest.mark.slow
def test_two_processes_give_the_figure_of_one(words, settings, tmp_path):
    import subprocess
    import sys

    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launch, "-m", "oqc", "train", *words, "ffn=oqc_lr"], check=True, timeout=300)
    [shared] = oqc.load_results(tmp_path / "runs").itertuples()
    alone = train(settings("ffn=oqc_lr", f"output_dir={tmp_path / 'alone'}"))
    assert shared.bits_per_byte == pytest.approx(alone.bits_per_byte, abs=1e-4)


@pytest.mark.slow
def test_the_benchmark_times_llama_at_our_size(words, tmp_path):
    from oqc.records.benchmark import Benchmark, find_benchmarks
    from oqc.records.result import read_stored

    assert main(["bench", *words, "ffn=swiglu", "--rounds", "1", "--seconds", "0.02"]) == 0
    [path] = find_benchmarks(tmp_path / "runs")
    entries = {entry.name: entry for entry in read_stored(path, Benchmark).entries}
    ours, llama = entries["swiglu"], entries["Llama in float32"]
    assert llama.macs == pytest.approx(ours.macs, rel=0.01) and llama.train and ours.train
