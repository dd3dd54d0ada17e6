"""What a table says of tuning, and of its absence."""

import json
import math
import re
import shutil
from functools import partial

import pandas as pd
import pytest
from matplotlib.figure import Figure

from oqc.report.figures import plots
from oqc.report.figures.catalog import pictures
from oqc.report.markup import Strong
from oqc.report.tables import contrast_tables, results_table, summary_lines
from oqc.report.tuning import tuning_notes, tunings
from tests.report import simulated as sim
from tests.report.simulated import collect, config, write_runs

RATES = (0.001, 0.002, 0.004)


def write_search(root, scores, **settings):
    """As format 1 stored it. `scores` gives each variant's holdout accuracy at RATES, and `settings` its overrides."""
    rows, facts = {}, {}
    for variant, top1s in scores.items():
        chosen = RATES[top1s.index(max(filter(None, top1s)))]
        at = partial(config, variant, **settings.get(variant, {}))
        rows[variant], facts[variant] = at(optimizer__lr=chosen), {"setting": f"optimizer.lr={chosen}"}
        write_runs(root, rows[variant], [60.0, 61.0 + len(variant), 62.0])
        for rate, top1 in zip(RATES, top1s, strict=True):
            rows[name := f"{variant} {rate}"] = at(optimizer__lr=rate, holdout=0.1)
            facts[name] = {"setting": f"optimizer.lr={rate}", "trial_of": variant, "seeds": [0]}
            write_runs(root, rows[name], [top1])
    study = sim.study("study", rows, format_version=1)
    study.model_copy(update={"rows": [row.model_copy(update=facts[row.name]) for row in study.rows]}).write(root)


def cells(table):
    return pd.DataFrame(table.rows, columns=table.header).set_index("Configuration")


def test_a_row_at_the_edge_says_so_and_tuned_hosts_get_a_verdict(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, None], "mlp": [30.0, 33.0, 31.0], "mine": [30.0, 31.0, 32.0]})
    tested, trials = collect(tmp_path).views
    found = cells(results_table(tested))
    assert found["Learning rate"].to_dict() == {"AFBO": "0.002", "MLP": "0.002", "mine": "0.004 (edge)"}
    assert set(found["Trials"]) == {"3"}
    assert "[" in found["Δ to AFBO [95%]"]["MLP"], "both were tuned, although to the same rate"

    (picture,) = pictures(trials)
    plots.tuning(figure := Figure(layout="constrained"), *picture.arguments)
    drawn = {line.get_label(): list(line.get_ydata()) for line in figure.axes[0].lines}
    assert (drawn["AFBO"], drawn["mine"]) == ([6, 5.8, math.inf], [7, 6.9, 6.8])


def test_no_trial_is_bold_because_the_best_score_need_not_be_the_choice(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "oqc_lr": [30.0, 33.0, 31.0]})
    tables = map(results_table, collect(tmp_path).views)
    assert [sum(isinstance(cell, Strong) for row in table.rows for cell in row) for table in tables] == [1, 0]


def test_trials_to_come_take_no_line_but_their_row_is_named_once(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "mlp": [30.0, 33.0, 31.0]})
    for folder in tmp_path.glob("cifar100-mlp-*"):
        shutil.rmtree(folder)
    table = results_table(collect(tmp_path).views[1])
    assert list(cells(table)["Top-1 %"]) == ["40.00", "42.00", "41.00"]
    assert " ".join(table.notes).count("MLP") == 1


def test_a_search_under_way_names_one_missing_trial_and_counts_several(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "mlp": [30.0, 33.0, 31.0]})
    afbo, *_, mlp, last = collect(tmp_path).views[1].rows
    for row in (afbo, mlp, last):
        shutil.rmtree(next(tmp_path.glob(f"*-{row.hash}-*")))
    (note,) = (note for note in results_table(collect(tmp_path).views[1]).notes if "MLP" in note)
    assert re.findall(r"\d(?:\.\d+)?|AFBO|MLP", note) == ["AFBO", "0.001", "2", "MLP"]


def test_a_setting_that_all_trials_of_a_row_have_names_the_row_once(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "mlp": [30.0, 33.0, 31.0]}, mlp={"ffn__init": "stock"})
    (note,) = (note for note in results_table(collect(tmp_path).views[1]).notes if "stock" in note)
    assert (note.count("MLP"), note.count("AFBO")) == (1, 0)


def test_a_trial_beyond_the_grid_stands_with_the_others_of_its_row(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "mlp": [30.0, 33.0, 31.0]})
    study = collect(tmp_path).views[0].study
    rows = sorted(study.rows, key=lambda row: row.name == "afbo 0.004")
    study.model_copy(update={"rows": rows}).write(tmp_path)
    assert [row.by_seed[0] for row in collect(tmp_path).views[1].rows] == [40, 42, 41, 30, 33, 31]


def test_trials_on_another_machine_are_named_by_their_row(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "mlp": [30.0, 33.0, 31.0]})
    for path in tmp_path.glob("cifar100-mlp-*/result.json"):
        result = json.loads(path.read_text())
        result["hardware"]["name"] = "Elsewhere"
        path.write_text(json.dumps(result))
    (note,) = (note for note in results_table(collect(tmp_path).views[1]).notes if "AFBO" in note)
    assert (note.count("AFBO"), note.count("MLP"), note.count("Elsewhere")) == (1, 1, 1)


def test_a_rate_that_each_row_chose_for_itself_is_not_called_the_protocols(tmp_path):
    write_search(tmp_path, {"afbo": [40.0, 42.0, 41.0], "mlp": [30.0, 33.0, 31.0]})
    assert "0.002" not in collect(tmp_path).views[0].protocol


def test_rates_tried_by_hand_are_a_search_too(tmp_path):
    for variant, top1s in {"afbo": [40.0, 41.0, 42.0], "mlp": [30.0, 33.0, 31.0]}.items():
        for rate, top1 in zip(RATES, top1s, strict=True):
            write_runs(tmp_path, config(variant, optimizer__lr=rate, holdout=0.1), [top1])
    rows = {f"{v} {r}": config(v, optimizer__lr=r, holdout=0.1) for v in ("afbo", "mlp") for r in RATES}
    sim.study("by_hand", rows, seeds=1).write(tmp_path)
    (view,) = collect(tmp_path).views
    assert {each.name: each.edge for each in tunings(view)} == {"AFBO": "optimizer.lr=0.004", "MLP": ""}
    assert any("AFBO (optimizer.lr=0.004)" in note for note in results_table(view).notes)


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (config("mlp"), False),
        (config("mine"), False),
        (config("oqc_lr"), True),
        (config("mlp", optimizer__lr=0.1), True),
    ],
    ids=["another host", "a user's layer", "the same host", "a rate of its own"],
)
def test_hosts_that_share_an_untuned_rate_get_no_verdict(tmp_path, other, verdict):
    sim.study("study", {"afbo": config("afbo"), "other": other}, contrasts=[("other", "afbo")]).write(tmp_path)
    write_runs(tmp_path, config("afbo"), [60.0, 61.0, 62.0])
    write_runs(tmp_path, other, [50.0, 51.5, 53.0])
    (view,) = collect(tmp_path).views
    table, (contrasts,) = results_table(view), contrast_tables(view)
    for cell in (cells(table)["Δ to AFBO [95%]"]["other"], contrasts.rows[0][1]):
        assert cell.startswith("−9.50") and ("[" in cell) == verdict
    assert any("oqc compare" in note for note in table.notes) != verdict
    assert list(summary_lines(view))[1]["delta_untuned"] != verdict


@pytest.mark.parametrize(("lender", "verdict"), [("afbo", False), ("oqc_lr", True)])
def test_a_learning_rate_from_the_other_layers_search_is_not_tuned(tmp_path, lender, verdict):
    study = sim.study("study", {"afbo": config("afbo"), "mlp": config("mlp")})
    facts = [{"setting": "optimizer.lr=0.001", "tuned_as": name} for name in (None, lender)]
    rows = [row.model_copy(update=own) for row, own in zip(study.rows, facts, strict=True)]
    study.model_copy(update={"rows": rows}).write(tmp_path)
    (view,) = collect(tmp_path).views
    assert view.to_baseline(view.rows[1]).untuned != verdict


@pytest.mark.parametrize(("setting", "notes"), [(None, 1), ("ffn.rank=8", 1), ("optimizer.lr=0.001", 0)])
def test_a_table_at_the_papers_size_has_a_note_unless_its_rate_was_tuned(tmp_path, setting, notes):
    study = sim.study("study", {"oqc_lr": config("oqc_lr")}, paper=True)
    study.model_copy(update={"rows": [study.rows[0].model_copy(update={"setting": setting})]}).write(tmp_path)
    (view,) = collect(tmp_path).views
    assert len(list(tuning_notes(view))) == notes
