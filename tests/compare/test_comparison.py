"""A comparison's table and figure, from made-up entries."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from oqc.records.benchmark import Speed
from oqc.records.leaderboard import Entry
from oqc.records.metric import METRICS
from oqc.report.comparison import Comparison
from oqc.report.costs import Cost, Costs
from oqc.report.exhibit import Exhibit
from oqc.report.figures import plots
from oqc.report.figures.style import WIDTH
from oqc.report.markup import Strong
from oqc.report.output import Output
from tests.report.simulated import welch

LABEL = r"my_layer & $x$ 5% \end αβγδεζηθικλμνξοπρςστυφχψω ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ ²₁µ·→√⊙∞′–—"
TOP1 = {
    "mine": [50.0, 50.5, 49.9],
    "above": [53.0, 53.4, 53.1],
    "level": [50.1, 50.3, 49.8],
    "below": [47.0, 47.7, 46.8],
    "poor": [10.0, 10.4, 9.8],
    "fragile": [70.0, None, 70.0],
}


def compare(top1s, mixing=(), size="", **own):
    facts = {"setting": "optimizer.lr=0.004", "at_edge": False, "params": 1000, "hidden": 8, "macs": 2000}
    facts |= {"setups": ["CPU"], "hash": "", "data": "", "probes": {}, "init": "fan_in", "trials": 3}
    subject, *others = (
        Entry(name=n, label=n, variant=n, mixes_tokens=n in mixing, by_seed=dict(enumerate(v)), **facts)
        for n, v in top1s.items()
    )
    return Comparison(subject.model_copy(update=own), others, METRICS["images"], size)


def exhibit(*comparisons):
    return Exhibit("compare-mine", comparisons, {"epochs": 2, "holdout": 0.1}, "made up")


def drawn(found):
    figure = Figure(figsize=(WIDTH, 3), layout="constrained")
    plots.comparison(figure, {"": [(found, entry) for entry in found.ranking]}, found.metric)
    figure.draw_without_rendering()
    return figure


def test_each_rival_gets_a_verdict_and_one_that_diverged_gets_none():
    found = compare(TOP1)
    rows = exhibit(found).table(["verdict", "top1", "delta"]).rows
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


def test_the_place_in_its_own_group_comes_first():
    found = compare(TOP1, mixing=["above", "below"])
    assert re.findall(r"\d of \d", found.summary) == ["1 of 4", "2 of 6"]
    table = exhibit(found).table(["top1"])
    assert [row[0] for row in table.rows[:3]] == ["above", "below", "mine"] and list(table.headings) == [0, 2]
    assert [row[0] for row in table.rows if isinstance(row[1], Strong)] == ["above", "mine"]


def test_differences_are_taken_within_each_size():
    small, large = {"mine": TOP1["mine"], "mlp": TOP1["below"]}, {"mine": TOP1["above"], "mlp": TOP1["level"]}
    table = exhibit(compare(small, size="small"), compare(large, size="large")).table(["delta"])
    assert [row[1] for row in table.rows] == ["", welch(*small.values()), "", welch(*large.values())]
    assert table.headings == {0: "Small", 2: "Large"}


def test_the_table_says_how_each_layer_was_tuned_and_initialized():
    table = exhibit(compare(TOP1, setting="optimizer.lr=0.002 ffn.order=3", trials=9, init=None)).table(
        ["tuned", "trials"]
    )
    assert table.rows[:2] == [["above", "0.004", "3"], ["mine", "0.002, order=3", "9"]]
    assert any(re.search("own for mine;.*fan_in", note) for note in table.notes)


def test_costs_are_relative_to_the_mlp():
    costs = Costs(Cost(Speed.of([100, 200]), 30), {"own": Cost(Speed.of([50, 100]), 83)}, "a CPU")
    table = exhibit(replace(compare(TOP1, hash="own"), costs=costs)).table(["speed", "memory"])
    assert table.rows[1] == ["mine", "0.50", "2.77"]


@pytest.mark.parametrize("own", [[None, None, None], [99.0, None, 99.0]])
def test_a_layer_that_diverged_is_better_than_none(own):
    found = compare({"mine": own, "a": TOP1["level"], "b": TOP1["poor"]})
    assert found.ranking[-1] is found.subject and not any(map(found.verdict, found.ranking))
    assert exhibit(found).files()["compare-mine.png"]()


@pytest.mark.parametrize(
    ("own", "named"), [({"params": 1330, "macs": 2660}, True), ({"params": 1330}, False), ({"macs": 2660}, False)]
)
def test_a_layer_that_is_matched_in_neither_size_is_named(own, named):
    assert any("+33%" in note for note in exhibit(compare(TOP1, **own)).table().notes) == named


def test_one_rival_of_another_size_is_named_and_the_caption_claims_no_match():
    found = compare(TOP1)
    assert "matched parameters" in exhibit(found).table().caption
    assert "matched multiply-adds" in exhibit(compare(TOP1, params=1330)).table().caption
    small = found.others[0].model_copy(update={"name": "small", "label": "small", "params": 500, "macs": 1000})
    table = exhibit(replace(found, others=[*found.others, small])).table()
    assert "matched" not in table.caption and any("+100%" in note and "small" in note for note in table.notes)


def test_leaks_stand_beside_the_accuracy_and_under_the_figure():
    found = compare(TOP1, leaked=12)
    assert exhibit(found).table(["top1"]).rows[1] == ["mine", "50.13 ± 0.32 (12 leaked)"]
    assert "12 test images" in exhibit(found).files()["compare-mine.tex"].partition("includegraphics")[2]


def test_a_poor_rival_does_not_squash_the_figure():
    figure = drawn(compare({name: top1 for name, top1 in TOP1.items() if name != "fragile"}))
    for axes, written in zip(figure.axes, ("10.07 ± 0.31", "+40.07"), strict=True):
        low, high = axes.get_xlim()
        assert high - low < 10 and any(written in text.get_text() for text in axes.texts)


def test_the_figure_names_and_flags_the_layers_as_the_table_does():
    found = compare(TOP1)
    labels = [label.get_text() for label in drawn(found).axes[0].get_yticklabels()]
    assert labels == [row[0] for row in exhibit(found).table().rows]


def test_a_long_label_leaves_room_for_the_panels_and_their_titles():
    figure = drawn(compare(TOP1, label="A gated layer (order=3, gate=token, kernel=5, norm=rms, project=false)"))
    left, right = (axes.xaxis.label.get_window_extent() for axes in figure.axes)
    assert left.x1 < right.x0 and right.x1 <= figure.bbox.x1
    assert all(axes.get_position().width > 0.2 for axes in figure.axes)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian: texlive-latex-recommended)")
def test_table_and_figure_compile_and_can_be_cited(tmp_path):
    Output(exhibit(*(compare({LABEL: TOP1["mine"]} | TOP1, ["above"], size) for size in "ab")).files()).write(tmp_path)
    body = r"\input{compare-mine.tex} \ref{tab:compare-mine} \ref{fig:compare-mine} \ref{fig:compare-mine-scaling}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "main.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    for _ in range(2):
        words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "undefined" not in done.stdout, done.stdout[-2000:]
