"""A study that tunes each row on holdout."""

import pytest

from oqc.cli import main
from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.records.result import read_stored
from oqc.records.study import Study
from oqc.sweep.studies import load_study

STUDY = """# @package _global_
defaults: [{override /model: tiny}, {override /dataset: digits}, {override /augment: none}]
model: {depth: 1}
epochs: 2
batch_size: 25
train_subset: 200
analyze: false
study:
  seeds: [0]
  baseline: mlp
  rows: {mlp: [ffn=mlp], afbo: [ffn=afbo]}
  contrasts: [[afbo, mlp]]
  search: {key: optimizer.lr, values: [1.0e-7, 0.01, 1.0e+30]}
"""


@pytest.fixture(autouse=True)
def study(tmp_path):
    (tmp_path / "configs/experiment").mkdir(parents=True)
    (tmp_path / "configs/experiment/tune.yaml").write_text(STUDY)


def test_each_row_gets_the_same_trials_and_only_its_best_is_tested(tmp_path, capsys):
    assert main(["sweep", "tune"]) == 0, "a trial that diverges is an answer, not a failure"
    results = [run.read_result() for run in find_runs(tmp_path / "runs")]
    for variant in ("mlp", "afbo"):
        runs = sorted((r.split, r.identity["optimizer.lr"]) for r in results if r.variant == variant)
        assert runs == [("holdout", 1e-7), ("holdout", 0.01), ("holdout", 1e30), ("test", 0.01)]

    stored = read_stored(tmp_path / "runs/studies/tune.json", Study)
    assert [row.setting for row in stored.rows if not row.trial_of] == ["optimizer.lr=0.01"] * 2
    assert stored.is_primary("afbo", "mlp")


def test_no_test_run_is_planned_before_the_trials_have_ended(capsys):
    assert main(["sweep", "tune", "--status"]) == 0
    assert "6 missing" in capsys.readouterr().out


def test_the_searched_key_cannot_be_set():
    with pytest.raises(OQCError, match=r"optimizer\.lr"):
        load_study("tune", ["optimizer.lr=1"])
