"""The docs' Python snippets run, their links lead somewhere, and the README's figures are the records'."""

import re
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import oqc
from oqc.cli import main
from oqc.paper.published import DEPTH, RANK, WIDTH, paper, paper_gain
from oqc.records.benchmark import Benchmark, find_benchmarks
from oqc.records.result import read_stored

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    "code",
    [code for page in ("README.md", "docs/configuration.md", "docs/reports.md") for code in blocks(page, "python")],
)
def test_snippet(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("line", re.findall(r"^python train\.py ([^#\n]*)", "".join(blocks("README.md", "bash")), re.M))
def test_training_commands_compose(line, tmp_path, capsys):
    assert main(["train", *shlex.split(line), "--status", f"output_dir={tmp_path}"]) == 0
    assert "missing" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


# Each function below gives every figure of one part of the README's results, in the order of the text, computed anew
# from the records. The name that opens a table's row counts as a figure, and so does a number in words.

RUNS = ROOT / "results/runs"
WORDS = dict(enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 2))
FIGURE = re.compile(
    rf"(?m)(?<=^\| `)\w+|(?<![\w-])[+−-]?\d+(?:[.,]\d+)*(?: [kM]\b)?|\b(?:{'|'.join(WORDS.values())})\b"
)
CONFIDENCE = 95


def figures(text):
    return [found.replace("−", "-") for found in FIGURE.findall(re.sub(r"\]\(.*?\)", "]", text))]


@cache
def study(name):
    return oqc.load_results(RUNS, study=name).set_index(["row", "seed"]).sort_index()


def same(runs, *keys):
    """The one value that all these runs have, for each key."""
    return [runs[key].drop_duplicates().item() for key in keys]


def shape(runs):
    return same(runs, "identity.model.depth", "identity.model.width")


def millions(runs):
    return f"{runs.params.mean() / 1e6:.2f} M"


def seeds(runs):
    return WORDS[runs.groupby("row").size().drop_duplicates().item()]


def top1(runs, row):
    return f"{runs.top1[row].mean():.2f} ± {runs.top1[row].std():.2f}"


def contrast(runs, a, b):
    low, high = stats.ttest_rel(runs.top1[a], runs.top1[b]).confidence_interval(1 - (1 - CONFIDENCE / 100) / 3)
    return f"{(low + high) / 2:+.2f} [{low:+.2f}, {high:+.2f}]"


def gain(dataset, variant):
    return f"{paper_gain(dataset, variant, 'afbo'):+.2f}"


def accuracy():
    runs, check = study("cifar100_cpu"), study("deep_vit_check")
    yield from (*shape(runs), DEPTH, WIDTH, *same(runs, "identity.epochs"), millions(runs))
    on_one_core = runs[runs["hardware.name"].str.contains("EPYC") & (runs["hardware.threads"] == 1)]
    for row in ("afbo", "oqc_full", "oqc_full_unprojected", "oqc_lr", "oqc_static", "oqc_dynamic", "mlp"):
        theirs = paper().figure("cifar100", row)
        yield f"\n| `{row}` {top1(runs, row)} {len(runs.loc[row])} {on_one_core.images_per_second[row].median():.0f}"
        yield theirs.cell if theirs else ""
    cpus = runs.groupby("row")["hardware.name"].nunique()
    yield from (WORDS[sum(cpus > 1)], WORDS[cpus.max()])
    for overlap in ("before", "chance"):
        yield f"{runs[f'analyses.overlap.{overlap}']['oqc_full'].explode().mean():.3f}"
    yield from (gain("cifar100", "oqc_full"), gain("cifar100", "oqc_lr"))
    for pair in (("oqc_full", "afbo"), ("oqc_lr", "afbo"), ("oqc_full", "oqc_full_unprojected")):
        yield contrast(runs, *pair)
    yield from (f"{check.top1.item():.2f}", *same(check, "identity.epochs"), "three", CONFIDENCE)


def optimizer():
    runs = study("optimizer_cpu")
    yield from (*shape(runs), *same(runs, "identity.epochs"), seeds(runs), millions(runs))
    for name, row in (("afbo", "afbo"), ("oqc_lr", "oqc_lr"), ("oqc_lr", "oqc_lr_unprojected")):
        yield f"\n| `{name}` {top1(runs, f'{row}_adamw')} {top1(runs, f'{row}_muon')}"
    yield "\n| `oqc_lr`"
    yield from (contrast(runs, f"oqc_lr_{name}", f"afbo_{name}") for name in ("adamw", "muon"))
    yield contrast(runs, "oqc_lr_muon", "oqc_lr_unprojected_muon")
    yield from (runs.hidden[row, 0] for row in ("oqc_lr_unprojected_muon", "oqc_lr_muon"))


def tinyimagenet():
    runs = study("tinyimagenet_cpu")
    yield from (*same(runs, "identity.epochs"), seeds(runs), gain("tinyimagenet", "oqc_dynamic"))
    yield from (top1(runs, "oqc_dynamic"), top1(runs, "afbo"), contrast(runs, "oqc_dynamic", "afbo"))
    for rows in (["afbo"], ["oqc_full"], ["oqc_lr", "oqc_static", "oqc_dynamic"]):
        yield from same(runs.loc[rows], "hidden")
    yield contrast(runs, "oqc_dynamic", "oqc_lr")


def ranks():
    runs = study("rank_sweep_cpu")
    tried, middle = sorted(map(int, runs["identity.ffn.rank"].dropna().unique())), shape(runs)[1] * RANK // WIDTH
    yield from (*same(runs, "identity.epochs"), seeds(runs), middle, RANK, top1(runs, "afbo"), *tried)
    for variant in ("oqc_full", "oqc_lr"):
        yield from (f"\n| `{variant}`", *(top1(runs, f"{variant}_r{rank}") for rank in tried))
    yield middle


def recipe():
    run = study("cifar100_fast")
    yield from (f"{run.top1.item():.2f} {run.wall_seconds.item() / 60:.0f}", WORDS[same(run, "hardware.world_size")[0]])
    yield from (millions(run), max(each.top1 for each in paper().figures))


def speed():
    stored = (read_stored(path, Benchmark) for path in find_benchmarks(RUNS))
    (found,) = (b for b in stored if b.model == "deep_vit" and b.hardware.name == "AMD EPYC (AVX512)")
    entries = {entry.name: entry for entry in found.entries}

    def ratio(a, b):
        logs = np.log(entries[a].train.rounds) - np.log(entries[b].train.rounds)
        low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval(CONFIDENCE / 100))
        return f"{np.exp(logs.mean()):.2f} [{low:.2f}, {high:.2f}]"

    peer = "timm in bfloat16, compiled"
    yield from (CONFIDENCE, ratio("mlp", "timm in bfloat16"), ratio("mlp", peer))
    yield f"{100 * entries['mlp'].peak_memory_bytes / entries[peer].peak_memory_bytes:.0f}"
    yield from (f"\n| `{a}` {ratio(a, b)}" for a, b in (("oqc_lr", "afbo"), ("oqc_full", "oqc_lr")))
    full, lr = (paper().figure("cifar100", variant).images_per_second for variant in ("oqc_full", "oqc_lr"))
    yield from (f"{full / lr:.2f}", WORDS[found.hardware.threads])


def adapters():
    runs = study("adapters_cpu")
    for row in ("lora", "houlsby", "pfeiffer", "oqc", "parallel", "linear_probe"):
        yield f"\n| `{row}` {runs.trainable_params[row, 0] / 1e3:.3g} k {top1(runs, row)}"
    yield from (f"{count:,}" for count in same(runs, "identity.adapter.image_size", "data.train", "data.evaluated"))
    yield seeds(runs)


PARTS = [list, accuracy, optimizer, tinyimagenet, ranks, recipe, speed, adapters]  # the opening has no figure


@pytest.mark.parametrize("place", range(len(PARTS)), ids=lambda place: PARTS[place].__name__)
def test_every_figure_in_the_readmes_results_is_the_records(place):
    results = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Results\n")[1].split("\n## ")[0]
    parts = results.split("\n### ")
    assert len(parts) == len(PARTS)
    assert figures(parts[place]) == figures(" ".join(map(str, PARTS[place]())))
