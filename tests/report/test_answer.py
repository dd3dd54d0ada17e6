"""The answer in sentences, the figures that span studies, and the brief report."""

import re
from statistics import fmean

import pytest
from matplotlib.figure import Figure
from scipy import stats

from oqc.paper import plots
from oqc.paper.answer import answer
from oqc.paper.claim_tables import claim_tables
from oqc.paper.figures import leaderboards
from oqc.paper.gains import correction, gains
from oqc.paper.published import departures, is_of_paper, paper
from oqc.report import collection
from oqc.sweep.studies import read_study
from tests.report import simulated as sim
from tests.report.simulated import collect, command, config, write_runs

AFBO = [59.8, 60.0, 60.2]
OLD = {"ffn__gccm_order": "by_chunk"}


def write_study(root, name, scores, plan=None, task="images", **changes):
    """`scores` has the values of each variant's seeds."""
    rows = {variant: config(variant, **changes) for variant in scores}
    study = sim.study(name, rows, **plan or {})
    study.model_copy(update={"rows": [row.model_copy(update={"task": task}) for row in study.rows]}).write(root)
    for variant, values in scores.items():
        fields = {"bits_per_byte": values.__getitem__} if task == "text" else {}
        write_runs(root, rows[variant], values, task=task, mixes_tokens=variant not in ("mlp", "swiglu"), **fields)


def shifted(by):
    return [value + by for value in AFBO]


def replies(root):
    return [line.partition("** ")[2] for line in answer(collect(root).views).splitlines()]


def figures(text):
    return [float(each.replace("−", "-")) for each in re.findall(r"−?\d+\.\d+(?![\d%])", text)]


def bounds(a, b, level=0.95):
    return list(stats.ttest_ind(a, b, equal_var=False).confidence_interval(level))


@pytest.mark.parametrize("question", paper().questions, ids=lambda question: question.text)
def test_a_question_opens_with_a_primary_contrast_of_each_of_its_studies(question):
    for study in (read_study(name, []) for name in question.studies):
        assert question.comparisons[0] in study.contrasts
        assert {name for pair in question.comparisons for name in pair} <= {row.name for row in study.rows}


@pytest.mark.parametrize(
    ("gain", "verb", "papers_place"),
    [(3, "beats", "below"), (1.2, "beats", "within"), (0.2, "not clearly", "above"), (-2, "trails", "above")],
)
def test_the_words_follow_the_interval(tmp_path, gain, verb, papers_place):
    plan = {"contrasts": [("oqc_full", "afbo"), ("oqc_lr", "afbo")]}
    write_study(tmp_path, "cifar100_compact", {"afbo": AFBO, "oqc_full": shifted(gain), "oqc_lr": []}, plan)
    first, *others, _ = replies(tmp_path)
    low, high = bounds(shifted(gain), AFBO, 0.975)
    wanted = {"beats": [gain, low, high], "trails": [-gain, -high, -low], "not clearly": [gain, low, high, high, -low]}[
        verb
    ]
    assert figures(first) == pytest.approx([*wanted, 1.34], abs=0.0051)
    assert verb in first and papers_place in first and "97.5%" in first
    assert not any(map(figures, others))


def test_an_ablation_stands_beside_the_gain_that_it_should_explain(tmp_path):
    scores = {"afbo": AFBO, "oqc_full": shifted(2), "oqc_full_unprojected": shifted(1.9)}
    write_study(tmp_path, "cifar100_compact", scores)
    first, *_, last = figures(replies(tmp_path)[2])
    assert (first, last) == (0.1, 2)


def test_on_text_fewer_bits_are_a_gain(tmp_path):
    afbo, full = [2.000, 2.002, 2.004], [1.900, 1.902, 1.904]
    write_study(tmp_path, "leaderboard_text", {"afbo": afbo, "oqc_full": full}, task="text", dataset="wikitext2")
    text = replies(tmp_path)[4]
    assert "beats" in text and figures(text) == pytest.approx([0.1, *bounds(afbo, full)], abs=0.00051)


def test_an_unclear_difference_in_bits_has_the_sign_of_the_tables(tmp_path):
    afbo, full = [2.00, 2.02, 2.04], [2.01, 2.03, 2.05]
    write_study(tmp_path, "leaderboard_text", {"afbo": afbo, "oqc_full": full}, task="text", dataset="wikitext2")
    low, high = bounds(full, afbo)
    assert figures(replies(tmp_path)[4]) == pytest.approx([0.01, low, high, -low, high], abs=0.00051)


@pytest.mark.parametrize(("full", "shown"), [([70.0], [10, 1.34]), ([70.0, 70.1, None], [])])
def test_one_seed_or_a_diverged_one_gives_no_verdict(tmp_path, full, shown):
    write_study(tmp_path, "cifar100_compact", {"afbo": AFBO, "oqc_full": full})
    first = replies(tmp_path)[0]
    assert figures(first) == shown and not re.search("beats|trails|rules out|%", first)
    assert ("diverged" in first) == (None in full)


def test_a_divergence_at_the_papers_size_is_not_hidden_by_the_smaller_study(tmp_path):
    write_study(tmp_path, "cifar100_compact", {"afbo": AFBO, "oqc_full": shifted(2)}, model__width=128)
    write_study(tmp_path, "cifar100", {"afbo": AFBO, "oqc_full": [50.0, None, None]}, {"paper": True})
    assert "diverged" in replies(tmp_path)[0]
    assert "diverged" in claim_tables(collect(tmp_path))[0].rows[0][3]


def test_each_question_takes_its_own_source_and_the_smaller_model_is_described(tmp_path):
    scores = {"afbo": AFBO, "oqc_full": shifted(2), "oqc_lr": shifted(1.9)}
    write_study(tmp_path, "cifar100_compact", scores, model__width=128)
    write_study(tmp_path, "cifar100", {"afbo": AFBO, "oqc_full": shifted(5), "oqc_lr": [70.0]}, {"paper": True})
    full, low_rank, *_, size = replies(tmp_path)
    assert (figures(full)[0], figures(low_rank)[0]) == (5, 1.9)
    assert ["paper's size" in reply for reply in (full, low_rank)] == [True, False] and "width 128" in size
    low, high = bounds(shifted(1.9), shifted(2))
    assert figures(low_rank)[-2:] == pytest.approx([high, -low], abs=0.0051)


@pytest.mark.parametrize(("seeds", "gain", "widths"), [(1, 2, ["256", "128"]), (3, 5, ["256"])])
def test_the_papers_size_answers_once_it_gives_an_interval(tmp_path, seeds, gain, widths):
    write_study(tmp_path, "cifar100_compact", {"afbo": AFBO, "oqc_full": shifted(2)}, model__width=128)
    write_study(tmp_path, "cifar100", {"afbo": AFBO, "oqc_full": shifted(5)[:seeds]}, {"paper": True})
    first, *_, size = replies(tmp_path)
    assert figures(first)[0] == gain and re.findall(r"width (\d+)", size) == widths
    assert ("untuned" in size) == (gain == 5)


def test_other_studies_give_no_answer(tmp_path):
    write_study(tmp_path, "cifar100_cpu", {"afbo": AFBO, "oqc_full": shifted(2)})
    assert not replies(tmp_path)


@pytest.fixture
def studies(tmp_path):
    root = tmp_path / "runs"
    write_study(root, "cifar100_compact", {"afbo": AFBO, "oqc_full": [63.0, 63.1, 63.2]}, epochs=16)
    write_study(root, "cifar100_long_cpu", {"afbo": AFBO, "oqc_full": [60.9, 61.0, 61.1]}, epochs=16, **OLD)
    write_study(root, "tinyimagenet_cpu", {"afbo": AFBO, "oqc_full": shifted(-1)}, dataset="tinyimagenet", epochs=4)
    return root


def test_the_gains_are_drawn_by_the_length_of_training_with_the_old_order_hollow(studies):
    plots.gains(figure := Figure(layout="constrained"), gains(collect(studies).views))
    lines = figure.axes[0].lines
    means = [line for line in lines if len(line.get_xdata()) == 1]
    assert [(*line.get_xydata()[0].round(2), line.get_markerfacecolor() == "white") for line in means] == [
        (-1, 0, False),
        (1, 1, True),
        (3.1, 2, False),
    ]
    assert list(lines[-1].get_xdata()) == pytest.approx([1.34, 1.34])


@pytest.mark.parametrize(
    "changes", [{"dataset": "digits"}, {"holdout": 0.1}, {"ffn__project": False}, {"ffn__rank": 8}, {"epochs": 16}]
)
def test_a_gain_is_of_the_published_layer_on_a_test_set_of_the_paper_and_counts_once(studies, changes):
    write_study(studies, "mine", {"afbo": AFBO, "oqc_full": shifted(9)}, **changes)
    assert len(gains(collect(studies).views)) == 3


def test_a_users_study_stays_out_of_the_gains(studies):
    write_study(studies, "mine", {"afbo": AFBO, "oqc_full": shifted(9)}, epochs=3)
    assert len(gains(collection.collect(studies, departures=departures, of_paper=is_of_paper).views)) == 3


@pytest.mark.parametrize(
    ("full", "verdict"), [([63, 63.2], "raised"), ([61, 61.2], "no clear"), ([59, 59.2], "lowered")]
)
def test_the_effect_of_the_correction_is_the_change_in_the_gain(tmp_path, full, verdict):
    """The old runs do not scatter, so the interval is that of the new gain, moved by the old one."""
    write_study(tmp_path, "new", {"afbo": AFBO, "oqc_full": full}, optimizer__lr=0.002)
    write_study(tmp_path, "old", {"afbo": [50.0] * 3, "oqc_full": [51.0] * 3}, **OLD)
    write_study(tmp_path, "old_and_short", {"afbo": AFBO, "oqc_full": AFBO}, epochs=2, **OLD)
    text = " ".join(correction(gains(collect(tmp_path).views)))
    gain, (low, high) = fmean(full) - 60, bounds(full, AFBO)
    assert figures(text) == pytest.approx([1, gain, gain - 1, low - 1, high - 1], abs=0.0051) and verdict in text


def test_one_picture_has_both_leaderboards_with_the_best_of_each_group_first(tmp_path):
    scores = {"mlp": [1.0, 1.2], "swiglu": [2.0, 2.2], "afbo": [1.5, 1.7], "oqc_lr": [1.6, 1.8]}
    write_study(tmp_path, "leaderboard", scores)
    write_study(tmp_path, "leaderboard_text", scores, task="text", dataset="wikitext2")
    plots.leaderboards(figure := Figure(layout="constrained"), leaderboards(collect(tmp_path).views))
    assert [[label.get_text() for label in axes.get_yticklabels()] for axes in figure.axes] == [
        ["", "OQC-LR", "AFBO", "", "SwiGLU", "MLP"],
        ["", "AFBO", "OQC-LR", "", "MLP", "SwiGLU"],
    ]


def test_a_brief_report_has_files_only_for_the_listed_studies_and_the_others_come_on_request(studies, tmp_path):
    sim.study("cifar100", {"afbo": config("afbo")}, paper=True).write(studies)
    out = tmp_path / "out"
    assert command("report", studies, "--out", out, "--brief") == 0
    named = {path.stem.partition("-")[0] for path in out.rglob("*.*")}
    assert named == {"README", "summary", "paper", "claims", "gains", "cifar100_compact"}
    assert "tinyimagenet_cpu" in (out / "tables/summary.csv").read_text()
    for name in ("tables", "figures"):
        assert command(name, studies, "--out", out / name, "--brief", "--check") == 0

    assert command("report", studies, "--study", "tinyimagenet_cpu") == 0
    page = (studies / "report/README.md").read_text()
    assert "59.00 ± 0.20" in page and "63.10" not in page
