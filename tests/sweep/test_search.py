"""A study that tunes each row on holdout."""

import json
from types import SimpleNamespace

import pytest

from oqc.cli import main
from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.records.result import read_stored
from oqc.records.search import as_point, as_setting
from oqc.records.study import Study
from oqc.sweep.search import decided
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


@pytest.mark.slow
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


def searched(tmp_path, search, score, by="loss"):
    """The rows of a search for mlp whose trials score `score(identity)`. Nothing is trained."""
    text = STUDY.replace(", afbo: [ffn=afbo]", "").replace("[[afbo, mlp]]", "[]").partition("search:")[0]
    (tmp_path / "configs/experiment/tune.yaml").write_text(f"{text}search: {search}")
    return decided(load_study("tune"), lambda row: [outcome(score(row.identity), by)])


def outcome(score, by="loss"):
    """The other measure points the other way, so a search that went by it would show. None is a diverged run."""
    value = score if score is None or by == "top1" else 100 - score
    return SimpleNamespace(loss=value, top1=value)


def peak_at(value, key="optimizer.lr"):
    return lambda identity: 50 - abs(identity[key] - value)


@pytest.mark.parametrize(
    ("search", "score", "further", "chosen"),
    [
        ("{grid: {optimizer.lr: [2.0e-3, 4.0e-3]}}", peak_at(0.008), [0.008, 0.016], 0.008),
        ("{grid: {optimizer.lr: [4.0e-3, 2.0e-3]}}", peak_at(0.002), [0.001], 0.002),
        ("{grid: {optimizer.lr: [2.0e-3, 4.0e-3]}, extend: 1}", peak_at(1), [0.008], 0.008),
        (
            "{grid: {optimizer.lr: [0.1, 1.0]}, extend: 2}",
            lambda i: 9 if i["optimizer.lr"] < 0.05 else None,
            [0.01, 10, 0.001],
            0.01,
        ),
        ("{grid: {model.drop_path: [0.3, 0.6]}}", peak_at(1, "model.drop_path"), [], 0.6),
        ("{grid: {batch_size: [3, 5]}}", peak_at(7, "batch_size"), [7, 9], 7),
        ("{grid: {schedule.decay: [cosine, linear]}}", lambda i: i["schedule.decay"] == "linear", [], "linear"),
    ],
    ids=["upward", "downward", "to the limit", "all diverged", "to the last valid value", "whole numbers", "names"],
)
def test_the_search_goes_on_until_the_best_has_worse_neighbours(tmp_path, search, score, further, chosen):
    study = searched(tmp_path, search, score)
    (key,) = study.search.grid
    assert [row.identity[key] for row in study.rows[2:]] == [*further, chosen]
    assert [row.identity["holdout"] for row in study.rows[2:]] == [0.1] * len(further) + [0]


@pytest.mark.slow
def test_several_keys_on_a_shorter_schedule(tmp_path):
    search = "{grid: {optimizer.lr: [0.1, 0.2], batch_size: [8, 16]}, length: 0.5, least_steps: 0}"
    *trials, row = searched(tmp_path, search, lambda i: peak_at(0.4)(i) + peak_at(8, "batch_size")(i)).rows
    points = [(trial.identity["optimizer.lr"], trial.identity["batch_size"]) for trial in trials]
    assert {(0.2, 8), (0.8, 8), (0.4, 4), (0.4, 16)} < set(points) and len(set(points)) == len(points)
    assert as_point(row.setting) == {"optimizer.lr": 0.4, "batch_size": 8}
    assert {trial.identity["epochs"] for trial in trials} == {1} and row.identity["epochs"] == 2


def test_a_trial_that_diverged_on_any_seed_never_wins():
    losses = {1e-7: [2.3, 2.3], 0.01: [0.1, None], 1e30: [None, None]}
    study = load_study("tune", ["+study.search.extend=0"])
    rows = decided(study, lambda row: [SimpleNamespace(loss=x) for x in losses[row.identity["optimizer.lr"]]]).rows
    assert [row.identity["optimizer.lr"] for row in rows if not row.trial_of] == [1e-7, 1e-7]


@pytest.mark.slow
def test_where_every_trial_diverged_nothing_is_tested_and_the_command_fails(tmp_path, capsys):
    words = ["study.search.values=[1e30,1e31]", "+study.search.extend=0", "--rows", "mlp", "hydra/launcher=basic"]
    assert main(["sweep", "tune", *words]) == 1 and "Every trial for mlp diverged" in capsys.readouterr().err
    assert {run.read_result().split for run in find_runs(tmp_path / "runs")} == {"holdout"}


def with_twin(tmp_path, tuned_as):
    rows = f"afbo: [ffn=afbo], twin: {{overrides: [ffn=oqc_lr], tuned_as: {tuned_as}}}"
    (tmp_path / "configs/experiment/tune.yaml").write_text(STUDY.replace("afbo: [ffn=afbo]", rows))


@pytest.mark.slow
def test_a_row_takes_the_values_of_another_and_has_no_trials_of_its_own(tmp_path):
    with_twin(tmp_path, "afbo")
    assert main(["sweep", "tune", "--rows", "twin", "hydra/launcher=basic"]) == 0
    results = [run.read_result() for run in find_runs(tmp_path / "runs")]
    assert [(r.variant, r.split) for r in results] == [("afbo", "holdout")] * 3 + [("oqc_lr", "test")]
    assert results[-1].identity["optimizer.lr"] == 0.01


@pytest.mark.parametrize("name", ["abfo", "twin"])
def test_values_come_only_from_a_row_that_searches(tmp_path, name):
    with_twin(tmp_path, name)
    with pytest.raises(OQCError, match=r"tuned_as.*afbo"):
        load_study("tune")


@pytest.mark.parametrize(("epochs", "trial_epochs"), [(20, 20), (100, 63), (200, 100)])
def test_a_short_run_has_trials_of_500_steps_or_of_its_own_length(epochs, trial_epochs):
    study = load_study("tune", [f"epochs={epochs}", "+study.search.length=0.5"])  # an epoch has 8 steps
    assert {trial.identity["epochs"] for trial in study.rows} == {trial_epochs}


def test_a_search_of_format_2_keeps_its_shorter_trials(tmp_path):
    search = "{grid: {optimizer.lr: [0.1, 0.2, 0.4]}, length: 0.5%s}"
    old = searched(tmp_path, search % ", least_steps: 0", peak_at(0.2))
    stored = json.loads(old.model_dump_json(exclude={"search": {"least_steps"}})) | {"format_version": 2}
    (tmp_path / "runs/studies").mkdir(parents=True)
    (tmp_path / "runs/studies/tune.json").write_text(json.dumps(stored))
    again = searched(tmp_path, search % "", peak_at(0.2), "top1")
    assert [row.hash for row in again.rows] == [row.hash for row in old.rows]


def test_a_setting_reads_back():
    point = {"optimizer.lr": 1e-07, "ffn.rank": 8, "tag": "a b", "ffn.gate_init": -2.5, "x": "007"}
    assert as_point(as_setting(point)) == point


@pytest.mark.slow
def test_a_stored_search_of_format_1_keeps_its_rows_until_the_file_asks_for_more(tmp_path):
    search = "{key: optimizer.lr, values: [0.1, 0.2]%s}"
    old = searched(tmp_path, search % ", extend: 0", peak_at(0.4))
    stored = json.loads(old.model_dump_json(exclude={"search"})) | {"format_version": 1}
    (tmp_path / "runs/studies").mkdir(parents=True)
    (tmp_path / "runs/studies/tune.json").write_text(json.dumps(stored))
    for _ in range(2):
        (again := searched(tmp_path, search % "", peak_at(0.4), "top1")).write(tmp_path / "runs")
        assert [row.hash for row in again.rows] == [row.hash for row in old.rows]
    assert searched(tmp_path, search % ", extend: 2", peak_at(0.4), "top1").rows[-1].identity["optimizer.lr"] == 0.4


def test_trials_of_one_config_never_decide_another(tmp_path):
    study = load_study("tune")
    (tmp_path / "configs/experiment/tune.yaml").write_text(STUDY.replace("epochs: 2", "epochs: 3"))
    with pytest.raises(OQCError, match="changed"):
        decided(study, lambda row: [outcome(peak_at(0.01)(row.identity))])


@pytest.mark.parametrize("shared", ["search: {grid: {optimizer.lr: [0.01, 0.02]}, extend: 0}", ""])
def test_a_row_may_add_keys_to_the_search(tmp_path, shared):
    own = "{grid: {ffn.rank: [4, 8], ffn.gate_init: [-2, -1]}, extend: 1, not_extended: [ffn.rank]}"
    rows = (
        f"lr: {{overrides: [ffn=oqc_lr], label: Ω, search: {own}}}, full: {{overrides: [ffn=oqc_full], tuned_as: lr}}"
    )
    text = STUDY.replace("afbo: [ffn=afbo]", rows).replace("[[afbo, mlp]]", "[]").partition("search: {key")[0]
    (tmp_path / "configs/experiment/tune.yaml").write_text(text + shared, encoding="utf-8")

    def score(identity):  # larger values are always better, so only the limits end the search
        return identity.get("ffn.rank", 0) + identity.get("ffn.gate_init", 0) + identity["optimizer.lr"]

    study = decided(load_study("tune"), lambda row: [outcome(score(row.identity))])
    tested = {row.name: row for row in study.rows if not row.trial_of}
    assert {name: row.identity.get("ffn.rank") for name, row in tested.items()} == {"mlp": None, "lr": 8, "full": 8}
    assert tested["full"].identity["ffn.gate_init"] == 0 and tested["lr"].label == "Ω"
    trials = [sum(row.trial_of == name for row in study.rows) for name in ("mlp", "lr", "full")]
    assert trials[::2] == [2 * bool(shared), 0] and trials[1] > (8 if shared else 4)
