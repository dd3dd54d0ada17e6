"""The docs' Python snippets run, their links lead somewhere, and the README's figures are the records'."""

import re
import shlex
from pathlib import Path

import pytest

from oqc.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize("code", [*blocks("README.md", "python"), *blocks("docs/configuration.md", "python")])
def test_snippet(code):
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


def test_the_readme_repeats_only_figures_of_the_report():
    """A mean with its deviation or interval goes stale whenever a run is added."""
    number = r"[+−]?\d+\.\d+"
    figure = re.compile(rf"{number} (?:± {number}|\[{number}, {number}\])")
    quoted, reported = (
        set(figure.findall((ROOT / page).read_text(encoding="utf-8"))) for page in ("README.md", "results/README.md")
    )
    assert quoted
    assert quoted - reported == set()
