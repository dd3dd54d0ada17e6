"""Real processes, killed or asked to stop. The same command must end with the very same run."""

import os
import resource
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from oqc.cli import main
from oqc.records.folder import RunBusy, find_runs
from oqc.training.run import train
from tests.resilience.harness import (
    STEP,
    Process,
    before_call,
    command,
    computed,
    folder_of,
    interrupt,
    only_run,
    signal_at,
    small,
    state,
    steps_saved,
    wait_until,
)

pytestmark = pytest.mark.slow

RECORD = ["config.yaml", "metrics.jsonl", "model.safetensors", "result.json"]


def kill_while_writing(name):
    write = Path.write_bytes

    def half(path, content):
        if name in path.name:
            write(path, content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        return write(path, content)

    Path.write_bytes = half


def kill_at(target, number):
    return partial(signal_at, target, number, signal.SIGKILL)


def test_a_run_killed_again_and_again_ends_bit_identical(tmp_path, expected):
    runs = tmp_path / "runs"
    lives = [  # how each process dies, and the newest checkpoint that it leaves
        (kill_at(STEP, 1), None),
        (kill_at(STEP, 3), 2),
        (kill_at("oqc.tasks.images.task:tally", 1), 4),  # between an epoch's last step and its evaluation
        (partial(kill_while_writing, "checkpoint-000000007"), 6),
        (kill_at("oqc.training.run:Run._save_or_stop", 3), 8),  # the epoch's line is written, but not saved
        (partial(kill_while_writing, "result.json"), 12),
        (kill_at("oqc.training.checkpoints:Checkpoints.clear", 1), 12),
    ]
    for death, saved in lives:
        process = Process(tmp_path, command(runs), death)
        assert process.wait() == -signal.SIGKILL, process.output
        run = only_run(runs)
        assert max(steps_saved(run), default=None) == saved
        assert len(list(run.path.glob(".*.part"))) == (death.func is kill_while_writing)
        assert state(run) == ("done" if run.result.exists() else "interrupted")
    assert main(command(runs)) == 0
    assert computed(run) == expected
    assert [line["epoch"] for line in run.read_metrics()] == [1, 2, 3]
    assert sorted(path.name for path in run.path.iterdir()) == RECORD


def test_each_signal_saves_first_and_ends_the_sweep(tmp_path, expected):
    runs = tmp_path / "runs"
    sweep = command(runs, "-m", "seed=0,1", "checkpoint_minutes=60")
    stops = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]
    for life, number in enumerate(stops, start=1):
        process = Process(tmp_path, sweep, partial(signal_at, STEP, 2, number))
        assert process.wait() == (130 if number == signal.SIGINT else -number), process.output
        assert f"{number.name}: saved at step {2 * life}." in process.output and "Traceback" not in process.output
        run = only_run(runs)  # the queued job has not begun
        assert (state(run), steps_saved(run)[0]) == ("interrupted", 2 * life)
    assert main(sweep) == 0
    assert computed(run) == expected
    assert [state(run) for run in find_runs(runs)] == ["done", "done"]


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    process = Process(tmp_path, command(tmp_path), partial(signal_at, STEP, 3, signal.SIGINT, signal.SIGINT))
    assert process.wait() == 130
    assert steps_saved(only_run(tmp_path)) == [2, 1]


def pause_at_step(number):
    before_call(STEP, number, lambda: (Path("paused").touch(), time.sleep(600)))


def test_a_live_process_keeps_its_run_and_a_dead_one_does_not(tmp_path, expected, capsys):
    settings = small(tmp_path / "runs")
    run, first = folder_of(settings), Process(tmp_path, command(settings.output_dir), partial(pause_at_step, 6))
    try:
        wait_until((tmp_path / "paused").exists)
        files = {path: path.stat().st_mtime_ns for path in run.path.iterdir()}
        assert state(run) == "running"
        assert main(command(settings.output_dir)) == 1
        assert "running in another process" in capsys.readouterr().err
        with pytest.raises(RunBusy):
            train(settings.model_copy(update={"rerun": True}))
        assert files == {path: path.stat().st_mtime_ns for path in run.path.iterdir()}
    finally:
        os.kill(first.pid, signal.SIGKILL)
        first.wait()
    train(settings)
    assert computed(run) == expected


def test_a_write_that_the_system_refuses_leaves_the_checkpoint_whole(tmp_path, monkeypatch, expected):
    settings = small(tmp_path / "runs")
    run = interrupt(monkeypatch, settings, step=6)
    saved = {path: path.read_bytes() for path in run.checkpoints()}
    room = len(saved[run.checkpoints()[0]]) // 2
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    process = Process(tmp_path, command(settings.output_dir), partial(before_call, STEP, 1, limit))
    assert process.wait() == 1
    assert "Free some space" in process.output and "Traceback" not in process.output
    assert saved == {path: path.read_bytes() for path in run.checkpoints()} and not list(run.path.glob(".*.part"))
    assert state(run) == "failed" and str(tmp_path) not in run.failure.read_text()
    train(settings)
    assert computed(run) == expected and not run.failure.exists()


def test_a_killed_rerun_goes_on_and_archives_each_run_once(tmp_path, undisturbed, expected, capsys):
    runs = tmp_path / "runs"
    shutil.copytree(undisturbed.path, runs / undisturbed.path.name)
    train(small(runs, seed=1))
    sweep = command(runs, "-m", "seed=0,1", "rerun=true")
    assert Process(tmp_path, sweep, kill_at(STEP, 12 + 6)).wait() == -signal.SIGKILL
    assert main(sweep) == 0
    messages = capsys.readouterr().err
    assert "1 of 2 have already run" in messages and "Resuming at step 5" in messages
    archived = find_runs(runs / ".archive")
    assert [computed(run) for run in archived] == [computed(run) for run in find_runs(runs)]
    assert computed(archived[0]) == expected

    assert main(sweep) == 0  # that rerun has ended, so this is a new one
    assert len(find_runs(runs / ".archive")) == 4
