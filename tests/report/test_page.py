import io
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from oqc.errors import OQCError
from oqc.paper.page import report_files
from oqc.paper.published import is_of_paper
from oqc.report import collection
from oqc.report.figures import plots
from oqc.report.figures.catalog import KINDS, pictures
from tests.report import simulated as sim
from tests.report.simulated import collect, command, config, write_runs

AFBO, LR, FULL = config("afbo"), config("oqc_lr"), config("oqc_full")


@pytest.fixture
def runs(tmp_path):
    """A study that has every figure but the adapters'."""
    means = {"afbo": (AFBO, 60), "lr": (LR, 61), "_$lr$ 8": (config("oqc_lr", ffn__rank=8), 59)}
    sim.write_study(tmp_path / "runs", "study", means, np.random.default_rng(0), contrasts=[("lr", "afbo")])
    sim.study("later", {"full": FULL}).write(tmp_path / "runs")
    return tmp_path / "runs"


@pytest.fixture
def few(tmp_path):
    """Two rows with two figures, for the tests that write a report more than once."""
    write_runs(tmp_path / "few", AFBO, [60.0, 60.5], images_per_second=None)
    write_runs(tmp_path / "few", LR, [61.0, 62.0], images_per_second=None)
    return tmp_path / "few"


def drawn(root, kind):
    found = (picture for view in collect(root).views for picture in pictures(view))
    figure = Figure(layout="constrained")
    getattr(plots, kind)(figure, *next(picture for picture in found if picture.kind == kind).arguments)
    return figure.axes


def lines(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


@pytest.mark.slow
def test_the_report_has_every_file_that_it_links_and_its_commands_run(runs):
    for name, size in (("lora", 1000), ("pfeiffer", 2000)):
        write_runs(runs, sim.adapter_config(name), [60.0], trainable_params=size, images_per_second=None)
    for rate in (0.001, 0.002):
        write_runs(runs, config("afbo", holdout=0.1, optimizer__lr=rate), [50.0], images_per_second=None)
    assert command("report", runs) == 0
    out = runs / "report"
    pages = {path: path.read_text() for path in (out / "README.md", *out.glob("studies/*"))}
    links = {(path.parent / link).resolve() for path in pages for link in re.findall(r"\]\(([^#)]+)\)", pages[path])}
    assert all(link.exists() for link in links)
    assert links > {*out.glob("figures/*.png"), *out.glob("studies/*")} and len(pages) > 1
    page = "".join(pages.values())
    kinds = KINDS.keys() - {"scores", "scaling"} | {"accuracy"}  # these studies have one size each
    assert {path.stem.rsplit("-", 1)[1] for path in (out / "figures").iterdir()} == kinds
    assert all(path.stat().st_size < 60_000 for path in (out / "figures").iterdir())
    assert all(Image.open(path).width == 1040 for path in out.glob("figures/*.png"))
    assert "`oqc sweep later`" in page
    assert not any(str(runs).encode() in path.read_bytes() for path in out.rglob("*.*"))
    for line in re.findall(r"`oqc tables (.*?)`", page):
        assert command("tables", *[runs if word == "RUNS_DIR" else word for word in shlex.split(line)]) == 0


def test_with_relative_paths_the_commands_work_as_printed(few, tmp_path, monkeypatch):
    sim.study("study", {"afbo": AFBO, "lr": LR}).model_copy(update={"overrides": ["tag=a b"]}).write(few)
    pages = []
    for place in ("here", "there"):
        shutil.copytree(few, tmp_path / place / "my runs/gpu")
        monkeypatch.chdir(tmp_path / place)
        command("report", "./my runs/", "--out", "results")
        pages.append((tmp_path / place / "results/README.md").read_text())
    assert pages[0] == pages[1] and "RUNS_DIR" not in pages[0]
    assert "oqc sweep study 'tag=a b' 'output_dir=my runs/gpu'" in pages[0]
    *others, report = map(shlex.split, re.findall(r"`oqc ((?:report|tables|figures) .*?)`", pages[0]))
    assert command(*report, "--check") == 0
    assert [command(*words) for words in others] == [0, 0]


def test_the_same_records_give_the_same_text_anywhere(runs, tmp_path):
    next(runs.glob("*/result.json")).write_text("damaged")
    copy = shutil.copytree(runs, tmp_path / "elsewhere" / "copy")
    texts = [
        {k: v for k, v in report_files(collect(root).portable()).items() if isinstance(v, str)} for root in (runs, copy)
    ]
    assert texts[0] == texts[1] and "is damaged" in texts[0]["README.md"]


@pytest.mark.slow
def test_another_process_writes_the_same_bytes_without_torch(few, tmp_path):
    command("report", few, "--out", tmp_path / "a")
    script = "import sys; from oqc.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "report", few, "--out", tmp_path / "b"], check=True)
    a, b = ({p.name: p.read_bytes() for p in (tmp_path / name).rglob("*.*")} for name in "ab")
    assert a == b and sum(name.endswith((".pdf", ".png")) for name in a) == 4


def test_check_finds_each_kind_of_difference_and_writes_nothing(few, tmp_path):
    out = tmp_path / "out"

    def fails(match):
        with pytest.raises(OQCError, match=match):
            command("report", few, "--out", out, "--check")

    fails("README.md is missing")
    assert not out.exists()
    command("report", few, "--out", out)
    assert command("report", few, "--out", out, "--check") == 0

    summary = out / "tables/summary.csv"
    summary.write_text(summary.read_text().replace("61.5", "65.5"))
    fails("summary.csv differs")
    assert "65.5," in summary.read_text()
    write_runs(few, LR, [70.0], first_seed=2)
    fails("README.md differs")
    sim.study("study", {"afbo": AFBO, "lr": LR}).write(few)
    fails(r"runs-cifar100-\w+\.tex is left over")


def test_only_its_own_files_are_replaced_or_removed(few, tmp_path):
    out = tmp_path / "out"
    command("report", few, "--out", out)
    old = [*out.glob("tables/runs-*"), *out.glob("figures/runs-*")]
    kept = [shutil.copy(path, path.with_stem("mine")) for path in [*old, out / "tables/summary.csv"]]
    sim.study("study", {"afbo": AFBO, "lr": LR}).write(few)
    command("report", few, "--out", out)
    assert len(old) == 6 and not any(path.exists() for path in old) and all(path.exists() for path in kept)

    (out / "README.md").write_text("# My project")
    with pytest.raises(OQCError, match="was not written by oqc"):
        command("report", few, "--out", out)
    assert (out / "README.md").read_text() == "# My project"


def test_a_study_that_was_never_started_is_resolved_from_its_file(tmp_path, capsys):
    assert command("tables", tmp_path, "--study", "demo") == 0
    assert "oqc sweep demo" in capsys.readouterr().out
    with pytest.raises(OQCError, match="demo"):
        command("tables", tmp_path, "--study", "dmeo")
    with pytest.raises(OQCError, match="Nothing to draw"):
        command("figures", tmp_path, "--study", "demo")


def test_figures_draw_the_records_values(tmp_path):
    overlap = {"before": [0.25, 0.5], "after": [1e-8, 0.0]}
    analyses = {"effective_rank": 40.0, "separation": 1.5, "overlap": overlap, "gate": {"mean": [0.1, 0.2]}}
    write_runs(tmp_path, AFBO, [60.0, 62.0])
    write_runs(tmp_path, config("oqc_lr", ffn__rank=8), [58.0, 59.0])
    folders = write_runs(tmp_path, LR, [63.0, 64.0, None], analyses=analyses)
    for folder, top1 in zip(folders, (30.0, 40.0, 1.0), strict=True):
        folder.write_metrics([{"epoch": 1, "top1": top1, "train_loss": 2.0}])

    assert lines(drawn(tmp_path, "curves")[0])["OQC-LR"] == [[1, 35]]
    assert lines(drawn(tmp_path, "ranks")[0])["OQC-LR"] == [[8, 58.5], [56, 63.5]]
    assert lines(drawn(tmp_path, "geometry")[0])["OQC-LR"] == [[40, 1.5]]
    assert lines(drawn(tmp_path, "gates")[0])["OQC-LR"] == [[1, 0.1], [2, 0.2]]
    assert lines(drawn(tmp_path, "overlap")[0])["OQC-LR"] == [[1, 0.25], [2, 0.5]]
    interval, mean, seeds = (line.get_xdata() for line in drawn(tmp_path, "differences")[0].lines[:3])
    expected = stats.ttest_ind([58, 59], [60, 62], equal_var=False).confidence_interval()
    assert list(interval) == pytest.approx(list(expected)) and (list(mean), list(seeds)) == ([-2.5], [-3, -2])


@pytest.mark.parametrize(
    ("mlp", "contrasts", "written"),
    [
        ([30.0, 31.0, 32.0], [("lr", "afbo")], ["−29.00 [−31.48, −26.52]"]),
        ([90.0, 91.0, 92.0], [("lr", "afbo")], ["+31.00 [+28.52, +33.48]"]),
        ([30.0, 31.0, 59.0], [("lr", "afbo")], []),
        ([30.0, 31.0, 32.0], [("lr", "afbo"), ("mlp", "afbo")], []),
        ([30.0, 31.0, 32.0], [], ["−29.00 [−31.48, −26.52]"]),
    ],
    ids=["far below", "far above", "one seed near", "primary itself", "no primary contrast"],
)
def test_a_far_difference_does_not_flatten_the_primary_contrasts(tmp_path, mlp, contrasts, written):
    rows = {"afbo": AFBO, "lr": LR, "mlp": config("mlp", optimizer__lr=0.002)}
    sim.study("study", rows, contrasts=contrasts).write(tmp_path)
    for row, top1 in zip(rows.values(), ([60.0] * 3, [60.4, 60.5, 60.6], mlp), strict=True):
        write_runs(tmp_path, row, top1)

    axes = drawn(tmp_path, "differences")[0]
    assert [found for text in axes.texts for found in re.findall(r"[+−].*]", text.get_text())] == written
    assert (np.ptp(axes.get_xlim()) < 2) == bool(written)
    assert sum(bool(label.get_text()) for label in axes.get_yticklabels()) == 2


def test_the_figure_calls_a_late_contrast_exploratory(few):
    for named_before, kind in ((None, "primary"), ([], "exploratory")):
        sim.study("study", {"afbo": AFBO, "lr": LR}, contrasts=[("lr", "afbo")], named_before=named_before).write(few)
        (label,) = drawn(few, "differences")[0].get_yticklabels()
        assert kind in label.get_text()


def test_a_study_at_several_sizes_gets_one_figure_with_a_line_for_each_layer(tmp_path):
    for width, more in ((64, []), (32, []), (48, ["epochs=9"])):
        rows = {name: config(name, model__width=width) for name in ("afbo", "mlp")}
        sim.study("study", rows, key=f"study-{width}", overrides=[f"model.width={width}", *more]).write(tmp_path)
        for offset, (name, row) in enumerate(rows.items()):
            write_runs(tmp_path, row, [width - offset + 0.0], macs=1000 * width, mixes_tokens=name == "afbo")
    (picture,) = (each for view in collect(tmp_path).views for each in pictures(view) if each.kind == "scaling")
    plots.scaling(figure := Figure(layout="constrained"), *picture.arguments)
    found, styles = lines(figure.axes[0]), {line.get_label(): line.get_linestyle() for line in figure.axes[0].lines}
    assert (found["AFBO"], found["MLP"]) == ([[32000, 32], [64000, 64]], [[32000, 31], [64000, 63]])
    assert styles["AFBO"] != styles["MLP"]


def test_a_variant_keeps_its_colour(runs):
    found = [line for kind in ("curves", "gates", "geometry") for line in drawn(runs, kind)[0].lines]
    assert len({line.get_color() for line in found if "lr" in line.get_label()}) == 1
    assert len({line.get_color() for line in found if line.get_label() in ("lr", "AFBO")}) == 2


def test_odd_analyses_and_metrics_cost_no_report(tmp_path):
    odd = {"overlap": {"after": [0.1]}, "gate": "none", "separation": [None], "errors": {"gate": "no layer"}}
    for folder in write_runs(tmp_path, LR, [60.0, 61.0], analyses=odd):
        folder.metrics.write_text('{"epoch": 1, "top1": NaN}\n[]\n' if folder.path.name[-1] == "0" else "{")
    files = report_files(collect(tmp_path))
    assert re.search(r"OQC-LR: .*: gate", next(text for name, text in files.items() if name.startswith("studies/")))
    assert all(Image.open(io.BytesIO(draw())).width for name, draw in files.items() if name.endswith(".png"))


def test_a_report_on_the_users_study_never_speaks_of_the_paper(tmp_path):
    means = {"afbo": (AFBO, 60), "lr": (LR, 61)}
    sim.write_study(tmp_path, "my_study", means, np.random.default_rng(0), description="Does it help?")
    write_runs(tmp_path, config("mine", epochs=3), [50.0])
    found = collection.collect(tmp_path, of_paper=is_of_paper)
    texts = {
        name: text for name, text in report_files(found).items() if isinstance(text, str) and "summary" not in name
    }
    assert not [
        name for name, text in texts.items() if re.search("paper|claim", name + text.replace(str(tmp_path), ""), re.I)
    ]
    shown = texts["README.md"].partition("<details>")[0]
    assert "Does it help?" in shown and re.findall(r"my_study-(\w+)\.png", shown) == [
        "accuracy",
        "differences",
        "curves",
    ]

    means = {"afbo": (config("afbo", epochs=9), 60), "oqc_full": (config("oqc_full", epochs=9), 60)}
    sim.write_study(tmp_path, "cifar100_compact", means, np.random.default_rng(0))
    page = report_files(collection.collect(tmp_path, of_paper=is_of_paper))["README.md"]
    assert page.index("## my_study") < page.index("## Claims") and page.count("my_study-accuracy.png") == 1
    assert "my_study" not in page.partition("## Claims")[2]


@pytest.mark.parametrize(
    ("study", "variants", "expected"),
    [
        ("ablations", ["afbo", "oqc_lr"], True),
        ("ablations", ["afbo", "mine"], False),
        (None, ["afbo", "mlp"], True),
        (None, ["mlp"], False),
    ],
)
def test_only_its_own_layers_bring_the_paper_into_a_report(tmp_path, study, variants, expected):
    for variant in variants:
        write_runs(tmp_path, config(variant), [60.0])
    if study:
        sim.study(study, {variant: config(variant) for variant in variants}).write(tmp_path)
    assert collection.collect(tmp_path, of_paper=is_of_paper).of_paper == expected


@pytest.mark.parametrize("kind", ["scores", "ranks", "trainable"])
def test_a_poor_row_does_not_squash_the_others(tmp_path, kind):
    for row, top1 in ((config("oqc_lr", ffn__rank=8), 60.0), (LR, 60.5), (FULL, 61.0), (config("mlp"), 20.0)):
        write_runs(tmp_path, row, [top1, top1 + 0.2], trainable_params=1000)
    (axes,) = drawn(tmp_path, kind)
    assert np.ptp(axes.get_xlim() if kind == "scores" else axes.get_ylim()) < 3
    beside = [label.get_text() for child in axes.child_axes for label in child.get_yticklabels()]
    assert any("20.10" in text for text in (*beside, *lines(axes)))
