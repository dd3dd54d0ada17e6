"""The docs' Python snippets run, their links lead somewhere, and the README's figures are the records'."""

import re
import shlex
from pathlib import Path

import pytest

import oqc
from oqc.cli import main
from oqc.records.leaderboard import SHIPPED, Leaderboard
from oqc.records.result import read_stored
from oqc.report.collection import collect
from scripts.readme import TABLE, with_current_table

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


def test_the_papers_table_is_what_the_records_give():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert TABLE.search(readme) and with_current_table(readme) == readme
    at_paper_size = any(view.at_paper_size and view.started for view in collect(ROOT / "results/runs").views)
    assert ("Nothing has been run at the paper's size" in readme) != at_paper_size


def test_the_leaderboard_is_described_as_it_was_run():
    runs, entries = (
        oqc.load_results(ROOT / "results/runs", study="leaderboard"),
        read_stored(SHIPPED["images"], Leaderboard).entries,
    )
    (seeds,) = {len(entry.by_seed) for entry in entries}
    depth, width, epochs = (runs[f"identity.{key}"].unique().item() for key in ("model.depth", "model.width", "epochs"))
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## The leaderboard\n")[1].split("\n## ")[0]
    stated = re.findall(r"(?<= )\(?(\d[\d.]*)", section)
    assert stated == list(map(str, [depth, width, f"{runs.params.mean() / 1e6:.2f}", epochs, seeds]))
