"""The docs' Python snippets run, their links lead somewhere, and the README's figures are the records'."""

import re
import shlex
from pathlib import Path

import pytest

import oqc
from oqc.cli import main
from oqc.report.collection import collect
from scripts.readme import BLOCK, filled

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page for folder in (".", "docs", "examples", "results", "results/studies") for page in (ROOT / folder).glob("*.md")
)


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


def test_the_figures_are_what_the_records_give():
    readme, views = (ROOT / "README.md").read_text(encoding="utf-8"), collect(ROOT / "results/runs").views
    emptied = BLOCK.sub(r"\1\3", readme)
    assert [name for _, name, _ in BLOCK.findall(readme)] == ["answer", "table", "boards", "recipe"]
    assert filled(emptied, views) == readme
    assert not re.search(r"\d\.\d+ ?(%|points|±)", emptied)
    trained = {view.rows[0].dataset for view in views if view.at_paper_size and view.started}
    assert ("`make paper`" in readme) == (trained != {"cifar100", "tinyimagenet"})


def test_the_recipes_line_has_its_record():
    blocks = {block[2]: block[0] for block in BLOCK.finditer((ROOT / "README.md").read_text(encoding="utf-8"))}
    runs = oqc.load_results(ROOT / "results/runs", study="cifar100_fast")
    assert (
        f"{runs.top1.mean():.2f}" in blocks["recipe"] and f" {runs.wall_seconds.mean() / 60:.0f} " in blocks["recipe"]
    )


def test_the_docs_figure_for_text_is_the_records():
    (bits,) = oqc.load_results(ROOT / "results/runs", study="wikitext2_check").bits_per_byte
    assert f"{bits:.3f} bits per byte" in (ROOT / "docs/text.md").read_text(encoding="utf-8")
