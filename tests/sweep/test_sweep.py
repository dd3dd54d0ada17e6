"""Sweeps that run in turn, in this process."""

import gc
import json
import math
import shutil
import socket
from types import SimpleNamespace

import pytest
import torch

from oqc import files
from oqc.cli import main
from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.sweep.execute import run_job
from oqc.sweep.failures import record_failure
from oqc.sweep.jobs import Job, read_sweep
from oqc.sweep.survey import Survey
from oqc.tasks.images import task
from oqc.tasks.images.data import prepare
from oqc.training import run as training
from tests.resilience.harness import (
    STEP,
    Crash,
    before_call,
    command,
    computed,
    crash,
    folder_of,
    interrupt,
    only_run,
    small,
    steps_saved,
)
from tests.sweep.layers import MOODY

STUDY = """# @package _global_
study:
  seeds: [4, 2]
  baseline: plain
  rows:
    plain: [ffn=afbo]
    same_as_plain: [ffn=afbo, ffn.rank=5]
    ours: {overrides: [ffn=oqc_lr], seeds: [4, 2, 7]}
"""


@pytest.fixture
def downloads(monkeypatch):
    attempts = []

    def no_network(*args):
        attempts.append(args)
        raise OQCError("Cannot download it.")

    monkeypatch.setattr(prepare, "download", no_network)
    return attempts


def copy_of(run, settings, **changes):
    folder = folder_of(settings)
    shutil.copytree(run.path, folder.path)
    folder.result.write_text(json.dumps(json.loads(run.result.read_text()) | changes))
    return folder


def test_a_study_goes_seed_by_seed_and_shares_runs(tmp_path):
    (tmp_path / "configs/experiment").mkdir(parents=True)
    (tmp_path / "configs/experiment/mine.yaml").write_text(STUDY)
    order = [(job.row, job.settings.seed) for job in read_sweep(["experiment=mine"], multirun=False).jobs()]
    assert order == [("plain", 4), ("ours", 4), ("plain", 2), ("ours", 2), ("ours", 7)]
    picked = read_sweep(["experiment=mine", "seed=9"], multirun=True, rows=["ours"]).jobs()
    assert [(job.row, job.settings.seed) for job in picked] == [("ours", 9)]
    with pytest.raises(OQCError, match="experiment="):
        read_sweep([], multirun=True, rows=["ours"])


def test_chosen_seeds_never_shrink_the_plan(tmp_path):
    (tmp_path / "configs/experiment").mkdir(parents=True)
    (tmp_path / "configs/experiment/mine.yaml").write_text(STUDY)
    sweep = read_sweep(["experiment=mine", "seed=2,9"], multirun=True)
    assert {job.settings.seed for job in sweep.jobs()} == {2, 9}
    assert [row.seeds for row in sweep.studies[0].rows] == [[4, 2, 9], [4, 2, 9], [4, 2, 7, 9]]


def test_no_job_stops_the_others(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")  # where a layer's exit must not pass for a requeue
    assert main(command("runs", "-m", *MOODY, "+ffn.mood=raises,exits,diverges,calm", "epochs=1")) == 1
    out, err = capsys.readouterr()
    assert "4 runs: 2 failed, 1 diverged, 1 done." in out and "RuntimeError: a bug in the layer" in out
    assert err.index("a bug in the layer") < err.index("[2/4]")  # at once
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs", "visits"]


def test_what_all_jobs_lack_is_tried_and_said_once(tmp_path, downloads, capsys):
    sweep = command("runs", "-m", "dataset=cifar100,digits", "seed=0,1,2", "epochs=1", "data_dir=nowhere")
    assert main([word for word in sweep if word != "dataset=digits"]) == 1
    out, err = capsys.readouterr()
    assert len(downloads) == err.count("Cannot download") == 1
    assert "6 runs: 3 missing, 3 done." in out


@pytest.mark.parametrize(("bad", "said"), [("device=cuda:99", "cuda"), ("output_dir=file/runs", "output_dir")])
def test_a_sweep_that_cannot_start_leaves_nothing(tmp_path, downloads, capsys, bad, said):
    (tmp_path / "file").touch()
    assert main(["train", "-m", "seed=0,1,2", bad]) == 1
    err = capsys.readouterr().err
    assert err.count("error:") == 1 and said in err
    assert not downloads and [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("runs", [[], ["-m", "seed=0,1"]], ids=["one run", "sweep"])
def test_a_read_only_output_dir_is_left_alone_even_by_root(tmp_path, downloads, capsys, runs):
    (tmp_path / "kept").mkdir(mode=0o555)
    assert main(["train", *runs, "output_dir=kept"]) == 1
    assert "kept" in capsys.readouterr().err
    assert not downloads and not list((tmp_path / "kept").iterdir())


def test_on_windows_the_read_only_mark_protects_no_folder(tmp_path, monkeypatch):
    (documents := tmp_path / "Documents").mkdir(mode=0o555)
    monkeypatch.setattr(files.os, "access", lambda path, mode: path.exists())  # as on Windows, for any folder
    assert not files.is_writable(documents / "runs")
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    assert files.is_writable(documents / "runs")


def test_finished_runs_need_no_data_and_one_model(tmp_path, undisturbed, downloads, monkeypatch, capsys):
    for seed in range(3):
        copy_of(undisturbed, small("runs", "dataset=cifar100", seed=seed), hash="any")
    built, real = [], task.build_model
    monkeypatch.setattr(task, "build_model", lambda *args: built.append(1) or real(*args))
    monkeypatch.setattr(training, "Run", None)
    sweep = command("runs", "-m", "dataset=cifar100", "seed=0,1,2", "data_dir=nowhere", "device=cuda:99")
    assert main([word for word in sweep if word != "dataset=digits"]) == 0
    assert "3 runs: 3 done." in capsys.readouterr().out and not downloads and len(built) == 1


def test_a_run_on_other_data_or_code_is_stale_and_one_without_probes_is_not(undisturbed):
    result = undisturbed.read_result()
    other_data = {"data": result.data.model_dump() | {"fingerprint": "0"}}
    other_code = {"probes": {key: [x + 1e-3 for x in numbers] for key, numbers in result.probes.items()}}
    released = {"probes": {}, "code_fingerprint": "0", "format_version": 1}
    jobs = [Job("row", small("runs", seed=seed)) for seed in range(4)]
    for job, changes in zip(jobs, [{}, other_data, other_code, released], strict=True):
        copy_of(undisturbed, job.settings, **changes)
    assert [need.action for need in map(Survey(None).need, jobs)] == ["skip", "replace", "replace", "skip"]


@pytest.mark.parametrize("grid", ["precision=float32,bfloat16", "micro_batch=5,10", "ffn.factored=true,false"])
def test_a_grid_over_a_key_that_makes_no_new_run_is_refused(tmp_path, capsys, grid):
    assert main(command("runs", "-m", grid)) == 1
    assert grid.partition("=")[0] in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_a_rerun_trains_all_again_after_a_rerun_in_which_a_job_failed(tmp_path):
    sweep = command("runs", "-m", *MOODY, "+ffn.mood=calm,raises", "epochs=1", "rerun=true")
    assert [main(sweep), main(sweep)] == [1, 1]
    assert sum(run.result.exists() for run in find_runs(tmp_path / "runs/.archive")) == 1


def test_a_rerun_that_was_cut_short_does_not_stand_in_for_another(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        before_call(STEP, 5, crash, patch.setattr)
        main(command("runs", "-m", "seed=0,1", "epochs=1", "rerun=true"))
    assert main(command("runs", "epochs=1", "rerun=true")) == 0
    assert len(find_runs(tmp_path / "runs/.archive")) == 1


def test_at_the_time_limit_the_run_saves_no_other_starts_and_the_same_command_goes_on(tmp_path, monkeypatch, expected):
    sweep = command("runs", "-m", "seed=0,1", "checkpoint_minutes=60")
    with monkeypatch.context() as patch:
        clocks = ("oqc.training.run.time", "oqc.sweep.run.time")
        before_call(STEP, 6, lambda: [patch.setattr(clock, lambda: math.inf) for clock in clocks], patch.setattr)
        assert main([*sweep, "--max-minutes", "60"]) == 0
    run = only_run(tmp_path / "runs")
    assert steps_saved(run)[0] == 6 and not run.failure.exists()
    assert main(sweep) == 0 and computed(run) == expected


@pytest.mark.parametrize("value", ["0", "-1", "nan", "soon"])
def test_the_time_limit_is_a_positive_number(value, capsys):
    with pytest.raises(SystemExit):
        main(["sweep", "demo", f"--max-minutes={value}"])
    assert "--max-minutes" in capsys.readouterr().err


def test_analyses_that_are_owed_are_made_without_training(undisturbed, expected):
    run = copy_of(undisturbed, small("runs"))
    assert main(command("runs", "analyze=true")) == 0
    assert run.read_result().analyses and run.metrics.read_bytes() == undisturbed.metrics.read_bytes()
    assert computed(run) == expected


def test_a_damaged_result_is_named_and_only_a_rerun_replaces_it(undisturbed, expected, capsys):
    run = copy_of(undisturbed, small("runs"))
    run.result.write_text('{"format_version": 1, "sta')
    assert main(command("runs")) == 1
    assert "result.json" in capsys.readouterr().err
    assert run.result.read_text().endswith("sta") and not run.failure.exists()
    assert main(command("runs", "rerun=true")) == 0
    assert computed(run) == expected
    assert only_run(run.path.parent / ".archive").weights.read_bytes() == expected[0]


def test_status_tells_every_state_apart(undisturbed, monkeypatch):
    jobs = [Job("row", small("runs", seed=seed)) for seed in range(7)]
    copy_of(undisturbed, jobs[0].settings)
    copy_of(undisturbed, jobs[1].settings, status="diverged")
    copy_of(undisturbed, jobs[2].settings, format_version=99)
    record_failure(jobs[3], "out of luck")
    interrupt(monkeypatch, jobs[4].settings, step=2)
    with jobs[5].folder.lock():
        row, *causes, total = Survey(None).describe(jobs).splitlines()
    states = ["done", "diverged", "damaged", "failed", "interrupted", "running", "missing"]
    assert row.split()[3::3] == states and total == f"7 runs: {', '.join(f'1 {state}' for state in states)}."
    assert "Upgrade oqc" in causes[0] and causes[1].endswith("-s3: out of luck")


def test_a_failure_names_no_folder_and_no_host(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.lab.example")
    job = Job("row", small(tmp_path / "my runs"))
    record_failure(
        job,
        f"{job.settings.output_dir}/a/b.pt, '/home/ada/x.py', /scratch, C:\\Users\\ada\\y.py, node7.lab.example, "
        "node7, [10.0.0.7]:80; 3/4 of https://example.org/a/b",
    )
    assert job.folder.failure.read_text() == (
        ".../a/b.pt, '.../x.py', .../scratch, .../y.py, <host>, <host>, [<host>]:80; 3/4 of https://example.org/a/b\n"
    )


def test_a_failure_is_not_written_into_a_run_that_another_process_holds():
    job = Job("row", small("runs"))
    with job.folder.lock():
        record_failure(job, "too late")
    assert not find_runs(job.settings.output_dir)


def test_jobs_leave_no_tensors_behind(tmp_path, caplog):
    def live():
        return sum(issubclass(type(thing), torch.Tensor | torch.nn.Module) for thing in gc.get_objects())

    calm = small("runs", *MOODY, "+ffn.mood=calm", epochs=1, analyze=True)
    counts = []
    gc.disable()  # the sweep itself must collect
    try:
        with caplog.at_level("CRITICAL", "oqc"):  # pytest would keep the tracebacks
            for seed, mood in enumerate(["calm", "calm", "raises", "diverges", "calm"]):
                ffn = calm.ffn.model_copy(update={"mood": mood})
                outcome = run_job(Job(mood, calm.model_copy(update={"seed": seed, "ffn": ffn})), math.inf)
                assert outcome == {"calm": "done", "raises": "failed", "diverges": "diverged"}[mood]
                counts.append(live())
    finally:
        gc.enable()
    assert counts == [counts[0]] * 5
