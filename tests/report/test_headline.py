"""The paper's two tables, and the overview that `make tables` prints."""

import shutil
from pathlib import Path

import pytest

from oqc.paper.headline import headlines
from tests.report import simulated as sim
from tests.report.simulated import collect, command, config, write_runs

RESULTS = Path(__file__).parents[2] / "results"
VARIANTS = ("afbo", "oqc_full", "oqc_lr")
SMALL = {"model__name": "small", "model__depth": 6, "model__width": 96, "epochs": 6}


def write_study(root, name, top1s=(), variants=VARIANTS, paper=False, **changes):
    rank = {"ffn__rank": changes.get("model__width", 256) * 56 // 256}
    rows = {variant: config(variant, **changes, **rank if variant != "afbo" else {}) for variant in variants}
    sim.study("cifar100", rows, paper=paper, key=name).write(root)
    for identity in rows.values():
        write_runs(root, identity, top1s)


@pytest.fixture
def ours(tmp_path):
    root = tmp_path / "ours"
    write_study(root, "whole", paper=True)
    write_study(root, "whole_stock", paper=True, ffn__init="stock")
    write_study(root, "reduced", [40.0, 41.0], **SMALL)
    write_study(root, "smaller", [30.0, 31.0, 32.0], **SMALL | {"model__width": 64})
    write_study(root, "check", [47.0], variants=["oqc_lr"], epochs=6)
    return root


def shown(root):
    return [each.keys for each in headlines(collect(root).views)]


def test_the_largest_study_that_compares_variants_is_shown(ours):
    for variant in VARIANTS:
        write_runs(ours, config(variant, epochs=7), [50.0])
    assert shown(ours) == [["reduced"]]
    assert headlines(collect(ours).views)[0].table.rows[0] == [
        "afbo",
        "6.400 M",
        "40.50 ± 0.71",
        "2 of 3",
        "1,000",
        "64.25 ± 0.22",
    ]


def test_one_run_at_the_papers_size_comes_first_with_both_starts(ours):
    write_runs(ours, config("afbo", ffn__init="stock"), [63.0])
    assert shown(ours) == [["whole", "whole_stock"], ["reduced"]]
    afbo, full, _ = headlines(collect(ours).views)[0].table.rows
    assert afbo == ["afbo", "6.400 M", "not run", "0 of 3", "63.00", "1 of 3", "1,000", "64.25 ± 0.22"]
    assert full == ["oqc_full", "", "not run", "0 of 3", "not run", "0 of 3", "", "65.59 ± 0.22"]


def test_the_reduced_table_goes_once_the_papers_cells_are_filled(ours):
    write_study(ours, "whole", [64.0, 65.0], paper=True)
    write_study(ours, "whole_stock", [62.0, 63.0], paper=True, ffn__init="stock")
    (found,) = headlines(collect(ours).views)
    assert [cell for cell in found.table.rows[0] if "±" in cell] == ["64.50 ± 0.71", "62.50 ± 0.71", "64.25 ± 0.22"]


def test_unlike_precisions_are_flagged_where_they_occur(ours):
    write_runs(ours, config("afbo"), [64.0, 65.0], precision="bfloat16")
    write_runs(ours, config("oqc_lr"), [64.0, 65.0], precision="float32")
    write_runs(
        ours, config("afbo", ffn__init="stock"), [62.0, 63.0], precision=lambda seed: ("bfloat16", "float32")[seed]
    )
    table = headlines(collect(ours).views)[0].table
    default, stock = (cell for head, cell in zip(table.header, table.rows[0], strict=True) if head == "Seeds")
    assert default == "2 of 3" and stock.startswith("2 of 3") and "precision" in stock
    (note,) = (note for note in table.notes if "precision" in note)
    assert "afbo (bfloat16)" in note and "oqc_lr (float32)" in note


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
    places = [text.index(word) for word in ("66.66", "40.50", "22.22", "smaller.md")]
    assert places == sorted(places) and "31.00" not in text
    assert command("tables", ours, "--check") == 0
    assert "22.22" in (yours / "tables/short.md").read_text()


def test_the_papers_table_says_that_another_host_was_not_tuned(tmp_path):
    for variant in ("mlp", "afbo", "oqc_lr"):
        sim.write_runs(tmp_path, config(variant), [60.0, 61.0])
    (found,) = headlines(sim.collect(tmp_path).views)
    (note,) = (note for note in found.table.notes if "oqc compare" in note)
    assert "mlp − afbo" in note and "oqc_lr" not in note


def test_unfinished_runs_of_the_user_are_named_and_stop_nothing(ours, tmp_path, capsys, caplog):
    folder = sim.folder(tmp_path / "yours", config("oqc_lr"), 0)
    folder.config.write_text("seed: 0")
    assert "40.50" in overview(ours, tmp_path / "yours", capsys)
    assert folder.path.name in caplog.text


def test_the_committed_records_fit_in_70_lines_and_give_the_committed_tables(tmp_path, monkeypatch, capsys):
    shutil.copytree(RESULTS / "tables", tmp_path / "results/tables")
    (tmp_path / "results/runs").symlink_to(RESULTS / "runs")
    monkeypatch.chdir(tmp_path)
    assert command("tables", "results/runs", "--out", "results/tables", "--yours", "runs") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(("CIFAR-100", "TinyImageNet")) and len(lines) <= 68  # make's echo, and one of the log
    written, committed = (
        {p.name: p.read_bytes() for p in (root / "tables").iterdir()} for root in (tmp_path / "results", RESULTS)
    )
    assert written == committed
