"""--max-minutes, on a clock that the tests set."""

import itertools
import shutil

import pytest
import torch

from oqc.cli import main
from oqc.sweep import execute
from oqc.sweep.jobs import Job
from oqc.training import deadline
from oqc.training.deadline import Deadline, TooLong
from oqc.training.run import train
from oqc.training.step import TrainStep
from tests.resilience.harness import command, computed, folder_of, interrupt, small


@pytest.fixture
def steps(monkeypatch):
    """Time stands at zero, and a measurement finds that a step takes a minute and nothing else any time."""
    taken, step = [], TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *args: taken.append(1) or step(*args))
    monkeypatch.setattr(deadline, "perf_counter", lambda: 60 * len(taken))
    monkeypatch.setattr(deadline, "time", lambda: 0)
    return taken


def like_run(undisturbed, settings, **changes):
    folder = folder_of(settings)
    shutil.copytree(undisturbed.path, folder.path)
    folder.write_result(folder.read_result().model_copy(update=changes))
    return folder


def test_a_measurement_decides_is_made_once_and_changes_nothing(tmp_path, steps, expected):
    limit = Deadline(13 * 60)
    for seed in (0, 1):
        with pytest.raises(TooLong, match=r"about 13\.2 min \(by a short measurement\), and 13\.0 remain"):
            train(small(tmp_path, seed=seed), limit)  # 12 steps and a tenth more
    assert len(steps) == 4 and not list(tmp_path.glob("digits*"))
    train(small(tmp_path), Deadline(14 * 60))
    assert computed(folder_of(small(tmp_path))) == expected


def test_like_runs_count_only_on_this_hardware(tmp_path, steps, undisturbed):
    other = undisturbed.read_result().hardware.model_copy(update={"name": "faster"})
    like_run(undisturbed, small(tmp_path, seed=1), wall_seconds=1, hardware=other)
    like_run(undisturbed, small(tmp_path, seed=2), wall_seconds=6000)
    like_run(undisturbed, small(tmp_path, seed=3)).result.write_text("damaged")
    with pytest.raises(TooLong, match=r"110\.0 min \(by the runs like it\)"):
        train(small(tmp_path), Deadline(6000))
    assert not steps


def test_a_resumed_run_needs_only_its_rest(tmp_path, steps, monkeypatch):
    path = interrupt(monkeypatch, small(tmp_path), step=11).checkpoints()[0]
    state = torch.load(path)
    for line, seconds in zip(state["position"]["epochs"], (5000, 5600), strict=True):
        line["seconds"] = seconds
    torch.save(state, path)
    with pytest.raises(TooLong, match=r"5\.5 min \(by its checkpoint\)"):  # half an epoch of ten minutes
        train(small(tmp_path), Deadline(300))
    assert train(small(tmp_path), Deadline(360)).status == "finished"


def test_a_hopeless_run_takes_no_step(tmp_path, steps, monkeypatch):
    monkeypatch.setattr(deadline, "perf_counter", itertools.count(step=600).__next__)
    with pytest.raises(TooLong, match="forward passes alone"):
        train(small(tmp_path), Deadline(60))
    assert not steps


def test_a_rerun_that_does_not_fit_archives_nothing(tmp_path, steps, undisturbed, expected):
    run = like_run(undisturbed, small(tmp_path), wall_seconds=6000)
    with pytest.raises(TooLong):
        train(small(tmp_path, rerun=True), Deadline(60))
    assert computed(run) == expected


def test_after_the_deadline_nothing_is_even_built(tmp_path, steps, monkeypatch):
    monkeypatch.setattr(execute, "train", None)
    assert execute.run_job(Job("row", small(tmp_path)), Deadline(0)) == "left"


def test_the_command_runs_what_fits_and_names_the_rest(tmp_path, steps, monkeypatch, capsys):
    monkeypatch.setattr("oqc.cli.sweep.time", lambda: 0)
    assert main(command(tmp_path, "-m", "epochs=3,1", "--max-minutes", "5")) == 0
    out = capsys.readouterr().out
    assert "2 runs: 1 missing, 1 done." in out and out.endswith("takes them up:\n  oqc_lr on digits, seed 0\n")


@pytest.mark.parametrize("value", ["0", "-1", "nan", "soon"])
def test_the_limit_is_a_positive_number(value, capsys):
    with pytest.raises(SystemExit):
        main(["sweep", "demo", f"--max-minutes={value}"])
    assert "--max-minutes" in capsys.readouterr().err
