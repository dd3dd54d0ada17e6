"""A comparison's table and figure, from made-up entries."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from oqc.records.leaderboard import Entry
from oqc.records.metric import METRICS
from oqc.report.comparison import Comparison
from oqc.report.figures import plots
from oqc.report.markup import Strong
from oqc.report.output import Output
from tests.report.simulated import welch

TOP1 = {
    "mine": [50.0, 50.5, 49.9],
    "above": [53.0, 53.4, 53.1],
    "level": [50.1, 50.3, 49.8],
    "below": [47.0, 47.7, 46.8],
    "poor": [10.0, 10.4, 9.8],
    "fragile": [70.0, None, 70.0],
}


def compare(top1s, **own):
    facts = {"setting": "optimizer.lr=0.004", "at_edge": False, "params": 1000, "hidden": 8, "macs": 2000}
    facts |= {"setups": ["CPU"], "hash": "", "data": "", "probes": {}}
    subject, *baselines = (Entry(name=n, variant=n, by_seed=dict(enumerate(v)), **facts) for n, v in top1s.items())
    subject = subject.model_copy(update=own)
    return Comparison(
        "compare-mine", subject, baselines, [], {"epochs": 2, "holdout": 0.1}, "made up", "test", METRICS["images"]
    )


def test_each_rival_gets_a_verdict_and_one_that_diverged_gets_none():
    found = compare(TOP1)
    rows = found.table(["verdict", "top1", "delta"]).rows
    assert [row[:2] for row in rows] == [
        ["above", "worse"],
        ["mine", ""],
        ["level", "inconclusive"],
        ["below", "better"],
        ["poor", "better"],
        ["fragile (diverged)", ""],
    ]
    assert [row[0] for row in rows if isinstance(row[2], Strong)] == ["above"]
    assert rows[0][3] == welch(TOP1["mine"], TOP1["above"]) and not rows[-1][3]
    assert "2 of 6" in found.summary


@pytest.mark.parametrize("own", [[None, None, None], [99.0, None, 99.0]])
def test_a_layer_that_diverged_is_better_than_none(own):
    found = compare({"mine": own, "a": TOP1["level"], "b": TOP1["poor"]})
    assert found.ranking[-1] is found.subject and not any(map(found.verdict, found.ranking))
    assert found.files()["compare-mine.png"]()


@pytest.mark.parametrize(
    ("own", "named"), [({"params": 1330, "macs": 2660}, True), ({"params": 1330}, False), ({"macs": 2660}, False)]
)
def test_a_layer_that_is_matched_in_neither_size_is_named(own, named):
    assert any("+33%" in note for note in compare(TOP1, **own).table().notes) == named


def test_one_rival_of_another_size_is_named_and_the_caption_claims_no_match():
    found = compare(TOP1)
    assert "matched parameters" in found.table().caption
    assert "matched multiply-adds" in compare(TOP1, params=1330).table().caption
    small = found.baselines[0].model_copy(update={"name": "small", "params": 500, "macs": 1000})
    table = replace(found, baselines=[*found.baselines, small]).table()
    assert "matched" not in table.caption and any("+100%" in note and "small" in note for note in table.notes)


def test_leaks_stand_beside_the_accuracy_and_under_the_figure():
    found = compare(TOP1, leaked=12)
    assert found.table(["top1"]).rows[1] == ["mine", "50.13 ± 0.32 (12 leaked)"]
    assert "12 test images" in found.files()["compare-mine.tex"].partition("includegraphics")[2]


def test_a_poor_rival_does_not_squash_the_figure():
    found, figure = compare({name: top1 for name, top1 in TOP1.items() if name != "fragile"}), Figure()
    plots.comparison(figure, found.ranking, list(map(found.lead_over, found.ranking)), found.subject, found.metric)
    for axes, written in zip(figure.axes, ("10.07 ± 0.31", "+40.07"), strict=True):
        low, high = axes.get_xlim()
        assert high - low < 10 and any(written in text.get_text() for text in axes.texts)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian: texlive-latex-recommended)")
def test_table_and_figure_compile_and_can_be_cited(tmp_path):
    Output(compare({r"my_layer & $x$ 5% \end": TOP1["mine"]} | TOP1).files()).write(tmp_path)
    body = r"\input{compare-mine.tex} \ref{tab:compare-mine} \ref{fig:compare-mine}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "main.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    for _ in range(2):
        words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "undefined" not in done.stdout, done.stdout[-2000:]
