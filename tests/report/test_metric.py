"""Reports follow a task's metric, shown with a made-up one in which lower is better."""

import re
import shutil

import pandas as pd
import pytest

from oqc.records.metric import METRICS, Metric
from oqc.report.comparison import Comparison
from oqc.report.exhibit import Exhibit
from oqc.report.figures.catalog import pictures
from oqc.report.leaderboard import entries
from tests.report import simulated as sim

COST = Metric(
    "cost", "cost", {"cost": "cost"}, "", "", 3, higher_is_better=False, bounds=(0, 9), far=1, examples="rows"
)
COSTS = {"mlp": [2.001, 2.002, 2.003], "afbo": [1.501, 1.502, 1.503], "oqc_lr": [1.601, 1.602, 1.603]}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "toy", COST)
    study = sim.study("leaderboard", {name: sim.config(name, "toy") for name in COSTS})
    rows = [row.model_copy(update={"task": "toy", "setting": "optimizer.lr=0.001"}) for row in study.rows]
    trials = [
        row.model_copy(
            update={
                "name": f"{row.name} 1",
                "trial_of": row.name,
                "hash": "0",
                "identity": row.identity | {"holdout": 0.1},
            }
        )
        for row in rows
    ]
    study.model_copy(update={"rows": rows + trials}).write(tmp_path)
    for row in rows:
        sim.write_runs(tmp_path, row.identity, [50.0] * 3, task="toy", cost=COSTS[row.name].__getitem__)
    return tmp_path


def test_the_lowest_comes_first_and_in_bold(runs):
    assert sim.command("tables", runs) == 0
    text = (runs / "tables/leaderboard.md").read_text()
    assert re.findall(r"^\| ([\w-]+) \| (\**[\d.]+)", text, re.M) == [
        ("AFBO", "**1.502"),
        ("OQC-LR", "1.602"),
        ("MLP", "2.002"),
    ]
    assert not re.search("top-1|accuracy|images", text, re.I)
    assert pd.read_csv(runs / "tables/summary.csv").cost_mean.dropna().tolist() == [1.502, 1.602, 2.002]


def test_a_lower_value_is_the_better_verdict(runs):
    view, _ = sim.collect(runs).views
    best, middle, worst = entries(view)
    found = Comparison(middle, [worst, best], view.metric)
    assert [found.verdict(entry) for entry in found.ranking] == ["worse", "", "better"]
    assert (
        next(pictures(view)).name == "leaderboard-cost"
        and Exhibit("key", [found], {"holdout": 0.1}, "").files()["key.png"]()
    )


def test_a_row_without_results_comes_last(runs):
    for path in runs.glob("*-afbo-*"):
        shutil.rmtree(path)
    view, _ = sim.collect(runs).views
    assert [row.name for row in view.rows] == ["oqc_lr", "mlp", "afbo"]
