import csv
import html
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from oqc.errors import OQCError
from oqc.records.benchmark import Benchmark, find_benchmarks
from oqc.records.folder import find_runs
from oqc.records.result import read_stored
from oqc.report.footnotes import mixed, mixed_across
from oqc.report.markup import Strong
from oqc.report.speed import benchmark_tables, benchmark_text
from oqc.report.tables import results_table
from tests.report import simulated as sim
from tests.report.simulated import command, config, welch, write_runs

AFBO, LR, FULL = config("afbo"), config("oqc_lr"), config("oqc_full")


@pytest.fixture
def tables(tmp_path, capsys):
    """Runs the command, and gives what it printed with summary.csv by row name."""

    def run(*words):
        assert command("tables", tmp_path, *words) == 0
        return capsys.readouterr().out, pd.read_csv(tmp_path / "tables/summary.csv").set_index("row")

    return run


def cells(text, row):
    line = next(line for line in text.splitlines() if line.startswith(f"{row}  "))
    return re.split(r"\s{2,}", line)


def test_a_row_shows_mean_deviation_cost_and_the_papers_figure(tmp_path, tables):
    a, b = [61.0, 62.5, 63.0], [60.0, 61.0, 62.0]
    write_runs(tmp_path, AFBO, b)
    write_runs(tmp_path, LR, a)
    text, summary = tables()
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert cells(text, "OQC-LR")[1:4] == ["62.17 ± 1.04", "3", welch(a, b)]
    assert cells(text, "OQC-LR")[4:] == ["6.400 M", "1,024", "420.0 M", "65.52 ± 0.25"]
    found = summary.loc["oqc_lr", ["top1_mean", "top1_std", "delta_low", "delta_high"]]
    assert list(found) == pytest.approx([stats.tmean(a), stats.tstd(a), low, high], abs=1e-6)


def test_differences_take_all_seeds_of_both_rows(tmp_path, tables):
    a, b = [21.0, 32.0, 90.0, 17.0], [10.0, 20.0, 30.0]
    write_runs(tmp_path, AFBO, b)
    write_runs(tmp_path, LR, a, first_seed=1)
    text, summary = tables()
    assert list(summary.loc["oqc_lr", ["n", "n_paired", "delta_mean"]]) == [4, 2, 20]
    assert cells(text, "OQC-LR")[3] == welch(a, b)


def test_one_seed_has_no_deviation_and_no_interval(tmp_path, tables):
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, LR, [61.0])
    text, summary = tables()
    assert cells(text, "OQC-LR")[1:4] == ["61.00", "1", "+1.00"]
    assert summary[["top1_std", "delta_low"]].isna().all(axis=None)


def test_other_settings_are_never_averaged_and_say_how_they_differ(tmp_path, tables):
    write_runs(tmp_path, LR, [1.0])
    write_runs(tmp_path, config("oqc_lr", ffn__rank=8), [2.0])
    write_runs(tmp_path, config("oqc_full", ffn__project=False), [3.0])
    write_runs(tmp_path, config("afbo", epochs=5), [4.0])
    write_runs(tmp_path, config("afbo", epochs=6), [5.0])
    _, summary = tables()
    assert summary.top1_mean.to_dict() == {
        "oqc_lr": 1,
        "oqc_lr ffn.rank=8": 2,
        "oqc_full ffn.project=false": 3,
        "afbo epochs=5": 4,
        "afbo epochs=6": 5,
    }
    assert summary.study.nunique() == 2 and summary.delta_mean.isna().all()
    assert summary.paper_top1_mean.notna().tolist() == [name == "oqc_lr" or "afbo" in name for name in summary.index]


@pytest.mark.parametrize("planned", [False, True])
def test_holdout_runs_get_a_table_of_their_own(tmp_path, tables, planned):
    held = config("oqc_lr", holdout=0.1)
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, held, [70.0])
    if planned:
        sim.study("both", {"afbo": AFBO, "oqc_lr": held}).write(tmp_path)
    _, summary = tables()
    assert summary.study.nunique() == 2 and summary.split.to_dict() == {"afbo": "test", "oqc_lr": "holdout"}
    assert summary.loc["oqc_lr", ["delta_mean", "paper_top1_mean"]].isna().all()


def test_every_seed_that_does_not_count_is_named(tmp_path, tables, caplog):
    sim.study("study", {"afbo": AFBO, "oqc_lr": LR, "oqc_full": FULL}, seeds=7).write(tmp_path)
    write_runs(tmp_path, LR, [60.0, 62.0, None, 99.0])[3].result.write_text('{"format_version": 1, "to')
    sim.folder(tmp_path, LR, 4).failure.write_text("out of memory")
    sim.folder(tmp_path, LR, 5).config.write_text("seed: 5")
    write_runs(tmp_path / "merged", LR, [90.0])
    text, summary = tables()
    assert cells(text, "OQC-LR")[1:3] == ["61.00 ± 1.41", "2 of 7, 1 diverged, 1 failed, 1 damaged"]
    states = ("diverged", "damaged", "failed", "unfinished", "duplicate")
    assert [summary.loc["oqc_lr", f"{state}_seeds"] for state in states] == [2, 3, 4, 5, 0]
    assert summary.missing_seeds["oqc_lr"] == "6"
    assert "-s3/result.json is damaged" in caplog.text and "oqc sweep study" in text
    assert cells(text, "Full OQC") == ["Full OQC", "0 of 7"]
    assert summary.loc["oqc_full", ["top1_mean", "params"]].isna().all()


def test_bad_plans_benchmarks_and_newer_records_are_named_and_left_out(tmp_path, tables, caplog):
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, LR, [61.0], format_version=99)
    sim.folder(tmp_path, FULL, 0).failure.write_text("out of memory")
    for name in ("studies", "benchmarks", "wandb"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ("config.yaml" if name == "wandb" else "bad.json")).write_text("[]")
    assert list(tables()[1].index) == ["afbo"]
    for word in ("studies/bad.json", "benchmarks/bad.json", "Upgrade oqc", "-s0: failed"):
        assert word in caplog.text
    assert len(caplog.records) == 4


def test_a_study_takes_its_own_seeds_and_those_that_no_study_asked_for(tmp_path, tables):
    sim.study("few", {"few": AFBO}, seeds=2).write(tmp_path)
    sim.study("many", {"many": AFBO}, seeds=3).write(tmp_path)
    write_runs(tmp_path, AFBO, [1.0, 2.0, 3.0, 4.0])
    assert tables()[1].seeds.to_dict() == {"few": "0 1 3", "many": "0 1 2 3"}


def test_mixed_and_partial_rows_are_flagged(tmp_path, tables):
    sim.study("study", {"afbo": AFBO, "oqc_lr": LR}, seeds=2, paper=True).write(tmp_path)
    write_runs(tmp_path, AFBO, [1.0, 2.0], code_fingerprint=lambda seed: f"code{seed}")
    write_runs(tmp_path, LR, [1.0, 2.0], partial=True, fingerprint="other")
    text, summary = tables()
    assert summary.mixed.dropna().to_dict() == {"afbo": "code"} and summary.partial.tolist() == [False, True]
    assert cells(text, "AFBO (seeds differ in code)") and cells(text, "OQC-LR (partial data)")
    assert not summary.paper_protocol.any()


@pytest.mark.parametrize("leaked", [12, 0, None])
def test_leaked_images_are_counted_in_every_table(tmp_path, tables, leaked):
    data = {"train": 90, "evaluated": 30, "classes": 3, "partial": False, "fingerprint": "d", "leaked": leaked}
    sim.study("study", {"afbo": AFBO, "lr": LR}, seeds=2, contrasts=[("lr", "afbo")]).write(tmp_path)
    for row in (AFBO, LR):
        write_runs(tmp_path, row, [60.0, 62.0], data=data, analyses={"separation": 1.0})
    text, summary = tables("--columns", "top1")
    assert cells(text, "lr")[1] == "61.00 ± 1.41" + " (12 leaked)" * bool(leaked)
    assert summary.leaked.dropna().tolist() == [leaked] * 2 * (leaked is not None)
    for suffix, start in (("md", "## "), ("tex", r"\begin{table}")):
        found = (tmp_path / f"tables/study.{suffix}").read_text().split(start)[1:]
        assert ["12 leaked" in table for table in found] == [bool(leaked)] * 3


def test_a_mixed_row_does_not_hide_that_two_others_differ(tmp_path, tables):
    sim.study("study", {"afbo": AFBO, "lr": LR, "full": FULL}, seeds=2).write(tmp_path)
    write_runs(tmp_path, AFBO, [1.0, 2.0], precision="bfloat16")
    write_runs(tmp_path, LR, [1.0, 2.0], precision=lambda seed: ("bfloat16", "float32")[seed])
    write_runs(tmp_path, FULL, [1.0, 2.0], precision="float32")
    rows = sim.collect(tmp_path).views[0].rows
    assert mixed(rows[1]) == {"precision": {"bfloat16": [0], "float32": [1]}}
    assert mixed_across(rows) == {"precision": {"bfloat16": ["AFBO"], "float32": ["full"]}}
    assert re.search(r"AFBO \(bfloat16\).*full \(float32\)", tables()[0])


def test_a_primary_contrast_has_its_corrected_interval_wherever_it_appears(tmp_path, tables):
    rows = {"afbo": AFBO, "lr": LR, "full": FULL}
    sim.study("study", rows, contrasts=[("lr", "afbo"), ("full", "afbo")]).write(tmp_path)
    a, b = [61.0, 62.2, 63.1], [60.0, 61.0, 62.0]
    write_runs(tmp_path, AFBO, b)
    write_runs(tmp_path, LR, a)
    sim.study("wider", {"base": AFBO, "other": LR, "third": FULL}).write(tmp_path)
    text, summary = tables()
    shown = {cells(text, "lr − AFBO")[1], cells(text, "lr")[3], cells(text, "other")[3]}
    assert shown == {f"{welch(a, b, 0.975)} at 97.5%"}
    low = stats.ttest_ind(a, b, equal_var=False).confidence_interval(0.975).low
    assert summary.loc["lr", ["delta_low", "delta_level"]].tolist() == pytest.approx([low, 0.975], abs=1e-6)
    assert cells(tables("--baseline", "lr")[0], "AFBO")[3] == f"{welch(b, a, 0.975)} at 97.5%"


@pytest.mark.parametrize("unstable", [AFBO, LR])
def test_a_row_with_a_diverged_seed_has_no_interval_anywhere(tmp_path, tables, unstable):
    sim.study("study", {"afbo": AFBO, "lr": LR}, seeds=4, contrasts=[("lr", "afbo")]).write(tmp_path)
    for row, mean in ((AFBO, 60), (LR, 70)):
        write_runs(tmp_path, row, [mean, mean + 0.2, mean + 0.1, None if row is unstable else mean])
    text, summary = tables()
    assert not re.search(r"\[[+−]", text) and "diverged" in cells(text, "lr − AFBO")[1]
    assert summary[["delta_mean", "delta_low"]].isna().all(axis=None)
    assert not sim.collect(tmp_path).views[0].differences


def test_the_old_gccm_order_is_named_in_every_table_and_is_not_the_papers_layer(tmp_path, tables):
    old = [config(name, ffn__gccm_order="by_chunk") for name in ("afbo", "oqc_lr")]
    sim.study("study", {"afbo": old[0], "lr": old[1]}, contrasts=[("lr", "afbo")]).write(tmp_path)
    for row in old:
        write_runs(tmp_path, row, [60.0, 62.0], analyses={"separation": 1.0})
    sim.benchmark([sim.entry(row, [100]) for row in old]).write(tmp_path)
    _, summary = tables()
    titles = re.findall("## .*", "".join(path.read_text() for path in (tmp_path / "tables").glob("*.md")))
    assert len(titles) == 5 and all("old GCCM order" in title for title in titles)
    assert set(summary.gccm_order) == {"by_chunk"} and summary.paper_top1_mean.isna().all()


def test_a_contrast_that_was_listed_after_its_runs_is_exploratory(tmp_path, tables):
    earlier = [tuple(sorted(map(sim.hash_of, (FULL, AFBO))))]
    sim.study("study", {"afbo": AFBO, "lr": LR}, contrasts=[("lr", "afbo")], named_before=earlier).write(tmp_path)
    a, b = [61.0, 62.2, 63.1], [60.0, 61.0, 62.0]
    write_runs(tmp_path, AFBO, b)
    write_runs(tmp_path, LR, a)
    text, _ = tables()
    assert cells(text, "lr − AFBO")[1] == welch(a, b)
    assert "Exploratory contrast" in text and "Primary contrast" not in text


def test_any_row_or_variant_can_be_the_baseline(tmp_path, tables):
    sim.study("study", {"afbo": AFBO, "low rank": LR}).write(tmp_path)
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, LR, [61.0])
    for name in ("low rank", "oqc_lr"):
        assert tables("--baseline", name)[1].loc["afbo", "delta_mean"] == -1
    with pytest.raises(OQCError, match="Did you mean oqc_lr"):
        tables("--baseline", "oqc-lr")


def test_without_runs_it_names_the_command(tmp_path, tables):
    with pytest.raises(OQCError, match="oqc sweep demo"):
        tables()
    assert not list(tmp_path.iterdir())
    sim.study("later", {"afbo": AFBO}).write(tmp_path)
    text, summary = tables()
    assert f"oqc sweep later output_dir={tmp_path}" in text and summary.n.tolist() == [0]


def test_adapters_show_their_trainable_parameters(tmp_path, tables):
    write_runs(tmp_path, sim.adapter_config("linear_probe"), [60.0], trainable_params=38_500, hidden=None)
    write_runs(tmp_path, sim.adapter_config("lora"), [65.0], trainable_params=260_000, hidden=None)
    text, _ = tables()
    assert cells(text, "lora")[3:7] == ["+5.00", "6.400 M", "260.0 k", "420.0 M"]
    assert "Trainable" in text and "Hidden" not in text


def test_the_speed_of_a_rows_own_runs_is_shown_nowhere(tmp_path, tables):
    write_runs(tmp_path, AFBO, [60.0], images_per_second=7654.0)
    write_runs(tmp_path, LR, [61.0], images_per_second=7654.0)
    text, summary = tables()
    assert "654" not in text.replace(str(tmp_path), "") and not summary.isin([7654]).any(axis=None)


def test_layers_that_mix_tokens_stand_apart_and_each_group_has_its_best(tmp_path, tables):
    rows = {"mlp": config("mlp"), "afbo": AFBO, "mine": config("mine"), "oqc_lr": LR, "old": config("old")}
    sim.study("study", rows, seeds=1).write(tmp_path)
    for top1, (name, row) in enumerate(rows.items(), 1):
        write_runs(tmp_path, row, [float(top1)], mixes_tokens=None if name == "old" else name in ("afbo", "oqc_lr"))
    table = results_table(sim.collect(tmp_path).views[0])
    assert [row[0] for row in table.rows] == ["AFBO", "OQC-LR", "MLP", "mine", "old"]
    assert list(table.headings) == [0, 2, 4]
    assert [row[1] for row in table.rows if isinstance(row[1], Strong)] == ["4.00", "3.00"]
    for form in (table.text(), table.markdown(), table.latex("")):
        assert form.index("OQC-LR") < form.index(table.headings[2]) < form.index("mine")
    (note,) = (note for note in table.notes if "fan_in" in note)
    assert "own for mine, old;" in note


@pytest.mark.parametrize(
    ("label", "written"),
    [("β-GLU²", r"$\beta$-GLU\textsuperscript{2}"), ("ΣΟ₁ µ", r"$\Sigma$O\textsubscript{1} {$\mu$}")],
)
def test_a_label_names_its_layer_and_keeps_its_greek_letters(tmp_path, tables, label, written):
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, config("mine"), [61.0], label=label)
    text, summary = tables()
    assert cells(text, label)[1] == "61.00" and summary.label.to_dict() == {"afbo": "AFBO", "mine": label}
    assert written in next(tmp_path.glob("tables/runs-*.tex")).read_text()


def test_linked_folders_count_once(tmp_path, tmp_path_factory, tables):
    scratch = tmp_path_factory.mktemp("scratch")
    sim.study("study", {"afbo": AFBO, "lr": LR}, seeds=1).write(scratch)
    sim.benchmark([sim.entry(LR, [300])]).write(scratch)
    write_runs(scratch, LR, [61.0])
    (own,) = write_runs(tmp_path, AFBO, [60.0])
    (scratch / "studies/._study.json").write_text("of macOS")
    (tmp_path / "gpu").symlink_to(scratch)
    (tmp_path / "best").symlink_to(own.path)
    (scratch / "back").symlink_to(tmp_path)
    text, summary = tables()
    assert summary.top1_mean.to_dict() == {"afbo": 60, "lr": 61} and text.count("Bench CPU") == 1
    assert summary.duplicate_seeds.isna().all()
    assert [run.path.parent.name for run in find_runs(tmp_path)] == [tmp_path.name, "gpu"]


def test_a_benchmark_is_stored_and_shows_its_ratios(tmp_path):
    mlp = config("mlp")
    entries = [sim.entry(mlp, [100], "timm", name="timm"), sim.entry(mlp, [250]), sim.entry(AFBO, [200])]
    entries += [sim.entry(LR, [190]), sim.entry(FULL, [171]), sim.entry(LR, [152], "loop", name="loop")]
    entries += [sim.entry(FULL, [1], name="direct", factored=False, train=None, note="out of memory")]
    path = sim.benchmark(entries).write(tmp_path)
    assert find_benchmarks(tmp_path) == [path]
    stored = read_stored(path, Benchmark)
    assert dict(benchmark_tables(stored)[1].rows) == {
        "mlp / timm": "2.50",
        "afbo / mlp": "0.80",
        "oqc_full / afbo": f"{171 / 200:.2f}",
        "oqc_lr / afbo": "0.95",
        "oqc_lr / oqc_full": "1.11",
        "loop / oqc_lr": "0.80",
    }
    assert "direct: out of memory" in benchmark_text(stored)


def test_a_benchmark_names_the_shape_that_it_measured():
    measured = sim.benchmark([sim.entry(config("afbo", model__depth=4, model__width=128), [100])])
    assert "deep_vit (4×128)" in benchmark_tables(measured)[0].title


def test_speed_ratios_are_paired_by_round():
    drifting = [sim.entry(config("mlp"), [100, 200, 400]), sim.entry(AFBO, [50, 200, 800])]
    # The logs of 1/2, 1 and 2 have mean 0 and standard deviation ln 2, and t is 4.303 at two degrees of freedom.
    reach = 2 ** (4.30265 / 3**0.5)
    assert benchmark_tables(sim.benchmark(drifting))[1].rows == [["afbo / mlp", f"1.00 [{1 / reach:.2f}, {reach:.2f}]"]]


AWKWARD = [
    "=SUM(A1)",
    "a_b & c|d 5%",
    "_x_ *y* `z` ~~w~~",
    "[a](b) <i> $x$ #1",
    r"\end{table} {^}",
    "1. é 模型",
    "[x]",
]


@pytest.fixture
def awkward(tmp_path, tables):
    rows = {name: config("oqc_lr", tag=name) for name in AWKWARD}
    sim.study("odd_names", rows, contrasts=[(AWKWARD[1], AWKWARD[0])]).write(tmp_path)
    for identity in rows.values():
        write_runs(tmp_path, identity, [60.0, 61.0], analyses={"redundancy": [0.5], "separation": 1.0})
    sim.benchmark([sim.entry(AFBO, [300], peak_share=0.4)]).write(tmp_path)
    tables()
    return tmp_path / "tables"


def test_awkward_names_stay_text_in_markdown_and_csv(awkward):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render((awkward / "odd_names.md").read_text())
    first_cells = [html.unescape(cell) for cell in re.findall(r"<tr>\n<td>([^<]*)</td>", page)]
    assert first_cells[: len(AWKWARD)] == AWKWARD
    notes = [html.unescape(note) for note in re.findall(r"<li>([^<]*)</li>", page)]
    assert all(f"{name}: tag={name}." in notes for name in AWKWARD)
    with (awkward / "summary.csv").open(newline="") as file:
        assert [line["row"] for line in csv.DictReader(file)] == ["'=SUM(A1)", *AWKWARD[1:]]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex (Debian: texlive-latex-recommended)")
def test_the_latex_compiles(awkward):
    assert r"a\_b \& c\textbar{}d 5\%" in (awkward / "odd_names.tex").read_text()
    inputs = "".join(rf"\input{{{path.name}}}\clearpage" for path in awkward.glob("*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (awkward / "main.tex").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    words = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main.tex"]
    done = subprocess.run(words, cwd=awkward, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]


def test_a_run_outside_a_study_meets_the_studys_rows_of_its_protocol(tmp_path, tables):
    sim.study("study", {"baseline": AFBO}).write(tmp_path)
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, config("mine", ffn__init="xavier"), [62.0])
    assert tables()[1].loc["mine", "delta_mean"] == 2


def test_rows_of_different_shapes_are_not_flagged_for_their_code(tmp_path, tables):
    write_runs(tmp_path, AFBO, [60.0, 61.0], code_fingerprint="one")
    write_runs(tmp_path, LR, [60.0, 61.0], code_fingerprint="other")
    assert tables()[1].delta_mean["oqc_lr"] == 0 and not mixed_across(sim.collect(tmp_path).views[0].rows)


def test_a_study_is_not_run_until_it_has_a_run_of_its_own(tmp_path):
    sim.study("main", {"afbo": AFBO}, seeds=1).write(tmp_path)
    sim.study("same", {"same": AFBO}, seeds=1).write(tmp_path)
    sim.study("wider", {"shared": AFBO, "lr": LR, "full": FULL}, seeds=1).write(tmp_path)
    write_runs(tmp_path, AFBO, [60.0])
    assert [view.key for view in sim.collect(tmp_path).views if not view.started] == ["wider"]
    write_runs(tmp_path, LR, [61.0])
    assert all(view.started for view in sim.collect(tmp_path).views)


def write_on_own_data(root, variant, path, fingerprint, top1):
    identity = config(variant, "images", dataset__fingerprint=fingerprint)
    (folder,) = write_runs(root, identity, [top1], fingerprint=fingerprint)
    folder.config.write_text(f"dataset: {{path: {path}}}")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["clean/images", "noisy/images"], ["clean/images", "noisy/images"]),
        ([".../images", ".../images"], [".../images (aaaaaaaa)", ".../images (bbbbbbbb)"]),
    ],
)
def test_rows_and_tables_of_a_users_data_are_told_apart(tmp_path, tables, paths, names):
    data = list(zip(paths, ("a" * 16, "b" * 16), (100.0, 36.0), strict=True))
    for each in data:
        write_on_own_data(tmp_path, "afbo", *each)
    assert tables()[1].top1_mean.to_dict() == {
        f"afbo dataset.path={names[0]}": 100,
        f"afbo dataset.path={names[1]}": 36,
    }
    for each in data:
        write_on_own_data(tmp_path, "oqc_lr", *each)
    found = {view.title: view.rows[0].by_seed[0] for view in sim.collect(tmp_path).views}
    assert [next(top1 for title, top1 in found.items() if name in title) for name in names] == [100, 36]


def test_an_ablation_of_the_readout_has_no_figure_in_the_paper(tmp_path, tables):
    write_runs(tmp_path, config("afbo", model__readout="last"), [60.0])
    assert "64.25" not in tables()[0]


def test_an_adapters_backbone_and_image_size_are_its_protocol(tmp_path, tables):
    for name, size in (("linear_probe", 112), ("lora", 112), ("pfeiffer", 224)):
        write_runs(tmp_path, sim.adapter_config(name, adapter__backbone="dino", adapter__image_size=size), [60.0])
    text, summary = tables()
    assert "dino at 112 px" in text and summary.delta_mean.dropna().index.tolist() == ["lora"]


def test_columns_are_chosen_and_take_their_notes_along(tmp_path, tables):
    write_runs(tmp_path, AFBO, [60.0])
    write_runs(tmp_path, LR, [61.0])
    text, _ = tables("--columns", "params,top5,top1")
    assert cells(text, "OQC-LR") == ["OQC-LR", "6.400 M", "80.50", "61.00"]
    assert "Δ" not in text
    with pytest.raises(SystemExit):
        tables("--columns", "top")


def test_latex_has_a_label_for_each_table_and_the_best_in_bold(tmp_path, tables):
    sim.study("study", {"afbo": AFBO, "lr": LR, "full": FULL}, seeds=2, contrasts=[("lr", "afbo")]).write(tmp_path)
    for row, top1 in ((AFBO, [60.0, 60.2]), (LR, [61.0, 61.4]), (FULL, [70.0, None])):
        write_runs(tmp_path, row, top1)
    tables()
    text = (tmp_path / "tables/study.tex").read_text()
    assert re.findall(r"\\label{(.*?)}", text) == ["tab:study", "tab:study-primary"]
    assert re.findall(r"\\textbf{([\d.]+)", text) == ["61.20"]


def test_rows_that_show_the_same_best_mean_are_both_bold(tmp_path, tables):
    sim.study("study", {"afbo": AFBO, "lr": LR}, seeds=2).write(tmp_path)
    write_runs(tmp_path, AFBO, [61.28, 61.51])  # their mean falls a last bit short of the tie at 61.395
    write_runs(tmp_path, LR, [61.3, 61.5])
    tables()
    assert re.findall(r"\\textbf{([\d.]+)", (tmp_path / "tables/study.tex").read_text()) == ["61.40", "61.40"]


def test_a_table_shows_each_override_of_its_study_once(tmp_path, tables):
    row = config("afbo", label_smoothing=0.3, epochs=17)
    sim.study("study", {"afbo": row}, seeds=1, overrides=["label_smoothing=0.3", "epochs=17"]).write(tmp_path)
    write_runs(tmp_path, row, [60.0])
    text, _ = tables()
    assert "label_smoothing=0.3" in text and text.count("17") == 1


def test_a_batch_is_shown_no_larger_than_the_training_set(tmp_path, tables):
    few = {"train": 212, "evaluated": 50, "classes": 3, "partial": False, "fingerprint": "d"}
    write_runs(tmp_path, AFBO, [60.0], data=few)
    assert "batch 212," in tables()[0]
