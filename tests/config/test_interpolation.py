"""Every interpolation reads the values of its own run."""

from pathlib import Path

import pytest

from oqc.config.compose import Template, compose_settings
from oqc.errors import OQCError
from oqc.records.identity import config_hash
from oqc.sweep.jobs import read_sweep
from oqc.sweep.launcher import read_launcher
from tests.config.conftest import settings_of

STUDY = "study: {seeds: [1, 2], baseline: a, rows: {a: [ffn=mlp], b: [ffn=afbo, %s]}%s}\n"
SEARCH = ", search: {grid: {optimizer.lr: [0.1, 0.2]}, length: 0.5, seeds: [7]}"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "tag=s${seed}"),
        ({}, "tag=${model.name} model.name=s${seed}"),
        ({}, "tag=s${oc.select:seed,9}"),
        ({"experiment/x": "tag: s${seed}"}, "experiment=x"),
        ({"x": "defaults: [config, _self_]\ntag: s${.seed}"}, "config_name=x"),
        ({"model/x": "defaults: [tiny, _self_]\nname: s${seed}"}, "model=x tag=${model.name}"),
    ],
)
def test_each_run_of_a_grid_reads_its_seed_and_is_a_configuration_of_its_own(write, files, words):
    for name, text in files.items():
        write(name, text)
    runs = settings_of(f"seed=3,4 {words}")
    assert [(run.seed, run.tag) for run in runs] == [(3, "s3"), (4, "s4")]
    assert runs == [compose_settings([f"seed={seed}", *words.split()]) for seed in (3, 4)]
    assert len(set(map(config_hash, runs))) == 2


def test_the_seed_itself_can_be_an_interpolation():
    assert [run.seed for run in settings_of("epochs=3,4 seed=${epochs}")] == [3, 4]


def test_a_value_that_is_not_valid_for_one_seed_is_refused_before_any_run():
    with pytest.raises(OQCError, match="epochs=0"):
        settings_of("seed=1,0 epochs=${seed}")


def test_an_ordinary_grid_is_checked_once_for_all_seeds(monkeypatch):
    calls, real = [], Template.settings
    monkeypatch.setattr(Template, "settings", lambda *args: calls.append(1) or real(*args))
    assert len(settings_of("seed=range(50) tag=e${epochs}")) == 50 and len(calls) == 1


def test_values_that_are_derived_from_others_are_read_as_derived(monkeypatch, tmp_path):
    monkeypatch.setenv("OQC_DATA_DIR", str(tmp_path))
    run = compose_settings(["ffn.reduction_factor=${model.patch_size}", "tag=${ffn.rank}", "output_dir=${data_dir}/r"])
    assert (run.model.patch_size, run.ffn.options["rank"], run.tag) == (4, 64, "64")
    assert run.output_dir == tmp_path / "r"


def test_a_row_reads_its_own_values_and_not_those_of_the_protocol(write):
    write("experiment/x", STUDY % ("epochs=3, 'tag=${ffn.name}${epochs}'", ""))
    assert {run.variant: run.tag for run in settings_of("experiment=x")} == {"mlp": None, "afbo": "afbo3"}


def test_a_trial_reads_its_own_learning_rate_length_and_seed(write):
    write("experiment/x", STUDY % ("'tag=${optimizer.lr}-${epochs}'", SEARCH))
    trials = [run for run in settings_of("experiment=x output_dir=runs/${seed}") if run.variant == "afbo"]
    assert [(run.tag, run.output_dir) for run in trials] == [("0.1-25", Path("runs/7")), ("0.2-25", Path("runs/7"))]


def test_a_study_may_keep_each_seed_in_a_folder_of_its_own(write):
    write("experiment/x", STUDY % ("epochs=3", ""))
    runs = settings_of("experiment=x output_dir=runs/${seed}")
    assert [run.output_dir for run in runs] == [Path("runs", seed) for seed in "1122"]


@pytest.mark.parametrize(
    ("row", "search", "words"),
    [
        ("'tag=${seed}'", "", ""),
        ("'tag=${seed}'", SEARCH, ""),
        ("epochs=3", "", "tag=${seed}"),
        ("'tag=${seed}'", "", "study.seeds=[1] seed=5"),
        ("epochs=3", "", "seed=${epochs}"),
    ],
)
def test_a_study_never_averages_runs_whose_settings_follow_the_seed(write, row, search, words):
    write("experiment/x", STUDY % (row, search))
    with pytest.raises(OQCError, match="seed"):
        read_sweep(["experiment=x", *words.split()], multirun=True)


def test_a_launcher_reads_the_output_folder_and_no_value_of_a_run():
    slurm = "hydra/launcher=submitit_slurm"
    launcher = read_launcher([slurm, "hydra.launcher.submitit_folder=${output_dir}/logs"], [], multirun=True)
    assert launcher.log_folder(Path("mine")) == Path("mine/logs")
    with pytest.raises(OQCError, match="timeout_min"):
        read_launcher([slurm, "hydra.launcher.timeout_min=${epochs}"], [], multirun=True)
