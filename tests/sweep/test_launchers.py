"""Hydra's joblib launcher and submitit's local one. test_slurm.py has the real cluster."""

import math
import os
import signal
from itertools import count

import pytest
import torch

from oqc.cli import main
from oqc.errors import OQCError
from oqc.records.folder import find_runs
from oqc.sweep import pool
from oqc.sweep.jobs import Job
from oqc.sweep.launcher import Launcher, read_launcher
from tests.resilience.harness import Process, command, computed, only_run, small, state, steps_saved, wait_until
from tests.sweep.layers import MOODY, REPOSITORY, visits

JOBLIB = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
ENV = {"PYTHONPATH": str(REPOSITORY)}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("hydra/launcher=submitit_slurm", "-m"),
        ("experiment=demo hydra/launcher=joblib", "-m"),
        ("-m hydra/launcher=joblip", "joblib"),
        ("-m hydra/launcher=joblib hydra.launcher.njobs=2", "hydra.launcher.n_jobs"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=many", "n_jobs"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=1,2", "n_jobs=1,2"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs=0"),
        ("-m hydra.launcher.n_jobs=2", "hydra/launcher="),
        ("-m hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "torchrun"),
        ("-m hydra/launcher=submitit_slurm", "sbatch"),
        ("-m hydra/launcher=submitit_slurm --max-minutes 5", "timeout_min"),
        ("hydra.run.dir=out", "output_dir=DIR"),
        ("hydra.job.chdir=true", "chdir"),
        ("-m hydra/sweeper=optuna", "sweeper"),
        ("+hydra.verbose=true", "hydra.verbose"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    assert main(["train", "dataset=digits", *words.split()]) == 1
    assert said in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_launcher_can_come_from_the_users_own_files(tmp_path, monkeypatch):
    monkeypatch.setenv("OQC_CONFIG_DIR", str(tmp_path))
    for name, text in {
        "hydra/launcher/lab.yaml": "defaults: [submitit_slurm]\npartition: gpu\n",
        "experiment/big.yaml": "# @package _global_\ndefaults:\n  - override /hydra/launcher: lab\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    launcher = read_launcher(["hydra.launcher.qos=low"], ["big"], multirun=True)
    assert (launcher.kind, launcher.options["partition"], launcher.options["qos"]) == ("submitit_slurm", "gpu", "low")
    assert read_launcher(["hydra/launcher=basic"], ["big"], multirun=False).kind == "basic"
    with pytest.raises(OQCError, match="needs -m"):
        read_launcher([], ["big"], multirun=False)


@pytest.mark.parametrize(
    ("gpus", "device", "n_jobs", "total", "threads", "devices"),
    [
        (0, "auto", -1, 30, 4, ["auto"] * 8),
        (0, "auto", -1, 2, 16, ["auto"] * 2),
        (4, "cpu", 3, 30, 10, ["cpu"] * 3),
        (4, "auto", -1, 30, 8, ["cuda:0", "cuda:1", "cuda:2", "cuda:3"]),
        (1, "cuda", -1, 30, 32, ["cuda:0"]),
        (1, "auto", 8, 30, 4, ["cuda:0"] * 8),
        (2, "auto", 3, 30, 10, ["cuda:0", "cuda:1", "cuda:0"]),
        (4, "cuda:2", -1, 30, 32, ["cuda:2"]),
    ],
)
def test_workers_divide_the_machine(monkeypatch, gpus, device, n_jobs, total, threads, devices):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(pool, "cpu_count", lambda: 32)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    launcher = read_launcher(["hydra/launcher=joblib", f"hydra.launcher.n_jobs={n_jobs}"], [], multirun=True)
    job = Job("row", small("runs", device=device))
    shares = pool.divide_machine(launcher, [job], total)
    assert shares.threads == threads
    assert [shares.placed(job, worker).settings.device for worker in range(shares.workers)] == devices


@pytest.mark.parametrize(
    ("overrides", "runs", "limit", "workers_and_threads"),
    [
        ([], 9, None, (4, 1)),
        ([], 2, None, (2, 2)),
        ([], 9, "2", (2, 1)),
        ([], 9, "1", None),
        ([], 1, None, None),
        (["model.width=1024"], 9, None, None),
    ],
)
def test_small_models_get_a_process_for_each_core_unasked(monkeypatch, overrides, runs, limit, workers_and_threads):
    monkeypatch.setenv("OMP_NUM_THREADS", limit or "")
    monkeypatch.setattr(pool, "cpu_count", lambda: 4)
    jobs = [Job("row", small("runs", *overrides, seed=seed)) for seed in range(runs)]
    launcher = pool.default_launcher(jobs)
    shares = pool.divide_machine(launcher, jobs[:1], runs)
    assert (None if launcher.kind == "basic" else (shares.workers, shares.threads)) == workers_and_threads


@pytest.mark.parametrize(
    ("options", "runs", "at_once"),
    [
        ({"cores": 2}, 3, [1, 2, 3]),
        ({"cores": 2}, 4, [1, 2, 2, 2]),
        ({"cores": 2}, 5, [1, 2, 2, 2, 3]),
        ({}, 3, [1, 2, 2]),
    ],
)
def test_the_last_jobs_share_the_cores_unless_the_user_counted_the_workers(monkeypatch, options, runs, at_once):
    running, seen, polls = [], [], count()

    class Worker:
        """The oldest job ends after a while."""

        def submit(self, assignment):
            running.append(self)
            seen.append(len(running))
            return self

        def done(self):
            return running[0] is self and next(polls) % 3 == 2

        def result(self):
            running.remove(self)
            return "done"

        def close(self):
            pass

    monkeypatch.setattr(pool, "_Loky", Worker)
    jobs = [Job("row", small("runs", seed=seed)) for seed in range(runs)]
    assert pool.run_side_by_side(Launcher("joblib", {"n_jobs": 2} | options), jobs, runs, math.inf) == ["done"] * runs
    assert seen == at_once


@pytest.mark.parametrize("minutes", [5, 60])
def test_submitit_local_keeps_the_time_limit(tmp_path, minutes):
    words = ["hydra/launcher=submitit_local", f"hydra.launcher.timeout_min={minutes}"]
    worker = pool._Submitit(read_launcher(words, [], multirun=True), tmp_path)
    assert worker.submit.__self__.parameters["timeout_min"] == minutes


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_a_killed_default_sweep_takes_its_workers_along_and_resumes_exactly(tmp_path):
    run = [*MOODY, "+ffn.mood=crawls", "epochs=10"]
    sweep, env = command("runs", "-m", *run, "seed=0,1"), ENV | {"OMP_NUM_THREADS": "2"}
    process = Process(tmp_path, sweep, env=env)
    wait_until(lambda: len(visits(tmp_path)) == 2)
    os.kill(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(run.is_running() for run in find_runs(tmp_path / "runs")))
    assert [state(run) for run in find_runs(tmp_path / "runs")] == ["interrupted"] * 2
    assert [threads for _, _, threads in visits(tmp_path)] == [1, 1]
    (tmp_path / "go").touch()
    assert Process(tmp_path, sweep, env=env).wait() == Process(tmp_path, command("alone", *run)).wait() == 0
    assert computed(find_runs(tmp_path / "runs")[0]) == computed(only_run(tmp_path / "alone"))


@pytest.mark.slow
def test_joblib_keeps_its_workers_and_computes_the_same(tmp_path):
    sweep = [*MOODY, "+ffn.mood=raises,calm", "seed=0,1,2"]
    process = Process(tmp_path, command("runs", *JOBLIB, *sweep), env=ENV)
    assert process.wait() == 1 and "6 runs: 3 failed, 3 done." in process.output, process.output
    workers = {pid for _, pid, _ in visits(tmp_path)}
    assert len(visits(tmp_path)) == 6 and len(workers) <= 2 and process.pid not in workers
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".log"} == {"runs", "visits"}
    assert Process(tmp_path, command("alone", *MOODY, "+ffn.mood=calm")).wait() == 0
    alone = only_run(tmp_path / "alone")
    assert computed(alone) == computed(only_run(tmp_path / "runs" / alone.path.name))


def kill_as_on_windows():
    kill = os.kill
    os.kill = lambda pid, number: kill(pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_a_signal_saves_the_running_jobs_and_starts_no_other(tmp_path, send, number):
    sweep = [*MOODY, "+ffn.mood=crawls", "seed=0,1,2", "epochs=300", "checkpoint_minutes=60"]
    process = Process(tmp_path, command("runs", *JOBLIB, *sweep), kill_as_on_windows, ENV)
    try:
        wait_until(lambda: len(visits(tmp_path)) == 2)
    finally:
        send(process.pid, number)
    assert process.wait() == 128 + number and "Traceback" not in process.output, process.output
    runs = find_runs(tmp_path / "runs")
    assert [state(run) for run in runs] == ["interrupted"] * 2 and process.output.count("saved at step") == 2
    assert all(f"saved at step {steps_saved(run)[0]}." in process.output for run in runs)


@pytest.mark.slow
def test_a_signal_also_saves_a_job_of_submitit_local(tmp_path):
    run = [*MOODY, "+ffn.mood=crawls", "epochs=300", "checkpoint_minutes=60"]
    process = Process(tmp_path, command("runs", "-m", "hydra/launcher=submitit_local", *run), env=ENV)
    try:
        wait_until(lambda: visits(tmp_path))
    finally:
        os.kill(process.pid, signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM, process.output
    folder = only_run(tmp_path / "runs")
    assert state(folder) == "interrupted" and steps_saved(folder)


@pytest.mark.slow
def test_a_job_that_kills_its_process_fails_alone(tmp_path):
    sweep = [*MOODY, "+ffn.mood=dies,calm", "seed=0,1"]
    process = Process(tmp_path, command("runs", *JOBLIB, *sweep), env=ENV)
    assert process.wait() == 1 and "2 failed, 2 done" in process.output, process.output


@pytest.mark.slow
def test_submitit_requeues_on_its_signal_and_the_run_resumes(tmp_path):
    run = [*MOODY, "+ffn.mood=crawls", "epochs=20", "checkpoint_minutes=60"]
    process = Process(tmp_path, command("runs", "-m", "hydra/launcher=submitit_local", *run, "rerun=true"), env=ENV)
    wait_until(lambda: visits(tmp_path))
    os.kill(visits(tmp_path)[0][1], signal.SIGUSR2)
    (tmp_path / "go").touch()
    assert process.wait() == 0, process.output
    (log,) = (tmp_path / "runs/.submitit").glob("*/*.err")
    assert "SIGUSR2: saved at step" in log.read_text() and "Resuming at step" in log.read_text()
    assert Process(tmp_path, command("alone", *run)).wait() == 0
    assert computed(only_run(tmp_path / "runs")) == computed(only_run(tmp_path / "alone"))
