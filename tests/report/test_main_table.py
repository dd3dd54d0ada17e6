"""The paper's table, and the overview that `make tables` prints."""

import shutil
from pathlib import Path

import pytest

from oqc.paper.main_table import main_table
from tests.report import simulated as sim
from tests.report.simulated import collect, command, config, welch, write_runs

RESULTS = Path(__file__).parents[2] / "results"
COMPACT = {"model__name": "compact", "epochs": 16}


def write_study(root, name, top1s=(), paper=False, **changes):
    """Each layer scores a point more than the one before."""
    rows = {variant: config(variant, **changes) for variant in ("afbo", "oqc_full", "oqc_lr")}
    sim.study(name, rows, paper=paper, contrasts=[("oqc_full", "afbo"), ("oqc_lr", "afbo")]).write(root)
    for gain, identity in enumerate(rows.values()):
        write_runs(root, identity, [top1 + gain for top1 in top1s])


@pytest.fixture
def ours(tmp_path):
    root = tmp_path / "ours"
    write_study(root, "cifar100", paper=True)
    write_study(root, "cifar100_compact", [40.0, 41.0], **COMPACT)
    write_study(root, "cifar100_cpu", [30.0, 31.0, 32.0], epochs=6)
    return root


def test_our_figures_and_gains_stand_beside_the_papers(ours):
    afbo, full, _, other, _ = main_table(collect(ours).views).rows
    assert afbo == ["CIFAR-100", "AFBO", "64.25 ± 0.22", "", "40.50 ± 0.71", "", "2 of 3"]
    assert full[2:6] == ["65.59 ± 0.22", "+1.34", "41.50 ± 0.71", f"{welch([41, 42], [40, 41], 0.975)} at 97.5%"]
    assert other == ["TinyImageNet", "AFBO", "50.45 ± 0.21", "", "not run", "", ""]


def test_the_papers_size_gets_its_columns_with_its_first_record(ours):
    write_runs(ours, config("afbo", ffn__gccm_order="by_chunk"), [11.0])
    assert len(main_table(collect(ours).views).header) == 7
    write_runs(ours, config("afbo"), [63.0])
    afbo, full, *_ = main_table(collect(ours).views).rows
    assert (afbo[4:8], full[4:8]) == (["63.00", "", "1 of 3", "40.50 ± 0.71"], ["not run", "", "", "41.50 ± 0.71"])


def test_unlike_precisions_are_flagged_where_they_occur(ours):
    write_runs(ours, config("afbo"), [64.0, 65.0], precision="bfloat16")
    write_runs(ours, config("oqc_lr"), [64.0, 65.0], precision="float32")
    write_runs(ours, config("oqc_full"), [62.0, 63.0], precision=lambda seed: ("bfloat16", "float32")[seed])
    table = main_table(collect(ours).views)
    assert ["precision" in row[6] for row in table.rows[:3]] == [False, True, False]
    (note,) = (note for note in table.notes if "precision" in note)
    assert "AFBO (bfloat16)" in note and "OQC-LR (float32)" in note


def overview(ours, yours, capsys):
    assert command("tables", ours, "--yours", yours) == 0
    return capsys.readouterr().out


def test_a_users_runs_show_in_order_and_stay_out_of_our_files(ours, tmp_path, capsys):
    yours = tmp_path / "yours"
    overview(ours, yours, capsys)
    assert not yours.exists()
    write_runs(yours, config("oqc_lr"), [66.66])  # the default command
    write_study(yours, "short", [22.22], epochs=9)
    text = overview(ours, yours, capsys)
    places = [text.index(word) for word in ("65.52", "66.66", "42.50", "22.22", "cifar100_cpu.md")]
    assert places == sorted(places) and "31.00" not in text
    assert command("tables", ours, "--check") == 0
    assert "22.22" in (yours / "tables/short.md").read_text()


def test_the_overview_details_only_the_largest_size_that_has_runs(ours, tmp_path, capsys):
    assert overview(ours, tmp_path / "yours", capsys).count("40.50 ± 0.71") == 2
    write_runs(ours, config("afbo"), [63.0, 64.0])
    text = overview(ours, tmp_path / "yours", capsys)
    assert (text.count("63.50 ± 0.71"), text.count("40.50 ± 0.71")) == (2, 1)


def test_unfinished_runs_of_the_user_are_named_and_stop_nothing(ours, tmp_path, capsys, caplog):
    folder = sim.folder(tmp_path / "yours", config("oqc_lr"), 0)
    folder.config.write_text("seed: 0")
    assert "40.50" in overview(ours, tmp_path / "yours", capsys)
    assert folder.path.name in caplog.text


def test_the_committed_records_fit_in_100_lines_and_give_the_committed_tables(tmp_path, monkeypatch, capsys):
    shutil.copytree(RESULTS / "tables", tmp_path / "results/tables")
    (tmp_path / "results/runs").symlink_to(RESULTS / "runs")
    monkeypatch.chdir(tmp_path)
    assert command("tables", "results/runs", "--out", "results/tables", "--brief", "--yours", "runs") == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 98  # make's echo, and one of the log
    written, committed = (
        {p.name: p.read_bytes() for p in (root / "tables").iterdir()} for root in (tmp_path / "results", RESULTS)
    )
    assert written == committed
