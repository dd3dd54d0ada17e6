"""The docs' Python snippets run, their links lead somewhere, and the README's figures are the records'."""

import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from scipy import stats

import oqc
from oqc.cli import main
from oqc.config.overrides import choices
from oqc.paper.claim_tables import glance_table
from oqc.paper.claims import KEPT, judge
from oqc.paper.headline import headlines
from oqc.paper.published import DATASETS, departures, is_of_paper, paper
from oqc.records.leaderboard import SHIPPED, STUDY, Leaderboard
from oqc.records.result import read_stored
from oqc.report.collection import collect
from oqc.report.formats import fixed, signed

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for folder in (".", "docs", "examples") for page in (ROOT / folder).glob("*.md"))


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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


# The README's figures, computed anew from the records. Its verdicts are held against the claims table.

RUNS = ROOT / "results/runs"
CLAIMED = {
    "1": ("oqc_full", "afbo"),
    "2a": ("oqc_lr", "afbo"),
    "3": ("oqc_dynamic", "afbo"),
    "9": ("oqc_full", "oqc_full_unprojected"),
}


def section(title):
    return (ROOT / "README.md").read_text(encoding="utf-8").split(f"\n## {title}\n")[1].split("\n## ")[0]


def table(title):
    return [line.strip("| ").split(" | ") for line in section(title).splitlines() if line.startswith("| ")][2:]


@cache
def study(name):
    return oqc.load_results(RUNS, study=name).set_index(["row", "seed"]).sort_index()


@cache
def views():
    return collect(RUNS, departures=departures, of_paper=is_of_paper)


def same(runs, *keys):
    """The one value that all these runs have, for each key."""
    return [runs[key].drop_duplicates().item() for key in keys]


def size(runs):
    return same(runs, "identity.model.depth", "identity.model.width", "identity.epochs")


def test_the_leaderboard_is_described_as_it_was_run():
    runs, entries = study(STUDY), read_stored(SHIPPED, Leaderboard).entries
    (seeds,) = {len(entry.top1) for entry in entries}
    depth, width, epochs = size(runs)
    stated = re.findall(r"(?<= )\(?(\d[\d.]*)", section("The leaderboard"))
    expected = [len(entries), depth, width, f"{runs.params.mean() / 1e6:.2f}", epochs, seeds]
    assert stated == list(map(str, expected))
    assert len(entries) == len(choices("ffn"))


def interval(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 3)  # three planned comparisons
    return f"{signed(values.mean())} [{signed(low)}, {signed(high)}]"


def run_at(key, *rows):
    """The cells for size, epochs and seeds, of which only those count that all these rows have."""
    depth, width, epochs = size(study(key))
    seeds = len(study(key).top1.unstack().loc[list(rows)].dropna(axis=1).columns)
    (planned,) = {len(view.find(rows[0]).planned) for view in views().views if view.key == key}
    return [f"{depth} × {width}", str(epochs), str(seeds) + f" of {planned}" * (seeds < planned)]


def test_the_verdicts_are_those_of_the_claims_table_and_the_intervals_the_records():
    expected = []
    for claim in (claim for claim in judge(views()) if claim.number in CLAIMED):
        lead = next(each for each in claim.evidence if each.made)
        runs = study(key := lead.source.view.key)
        a, b = (runs.top1[row] for row in CLAIMED[claim.number])
        verdict = glance_table([claim]).rows[0][2 if lead.source.at_paper_size else 3][0]
        where = run_at(key, *CLAIMED[claim.number])
        expected.append([claim.statement, f"**{verdict}**", interval((a - b).dropna()), claim.paper, *where])
        if claim.number == "2a":
            assert interval(a - b - KEPT * (runs.top1["oqc_full"] - b)) in section("Does OQC work?")
    assert table("Does OQC work?") == expected


def accuracy(key, row):
    top1 = study(key).top1[row]
    return f"{fixed(top1.mean())} ± {fixed(top1.std())}"


def test_the_papers_table_has_its_figures_beside_ours():
    shown = [each.keys[0] for each in headlines(views().views)]
    assert not any(view.at_paper_size and view.started for view in views().views), "the README says: not run"
    expected = []
    for theirs in paper().figures:
        (key,) = (key for key in shown if same(study(key), "dataset") == [theirs.dataset])
        beside = ""
        if theirs.variant not in study(key).top1:  # from a shorter study, so with its own baseline
            key = "cifar100_cpu"
            beside = f", where `afbo` has {accuracy(key, 'afbo')}"
        ours = [accuracy(key, theirs.variant) + beside, *run_at(key, theirs.variant)]
        expected.append([DATASETS[theirs.dataset], f"`{theirs.variant}`", theirs.cell, "not run", *ours])
    assert table("The paper's table") == expected


def test_the_papers_table_says_where_seeds_differ_in_precision():
    keys = [*(each.keys[0] for each in headlines(views().views)), "cifar100_cpu"]
    unlike = [study(key) for key in keys if study(key).precision.nunique() > 1]
    told = re.findall(r"(\d+) × (\d+) differ in precision", section("The paper's table"))
    assert [[int(depth), int(width)] for depth, width in told] == [size(runs)[:2] for runs in unlike]
    assert all(runs.groupby("seed")[["precision", "machine"]].nunique().eq(1).all(axis=None) for runs in unlike)
