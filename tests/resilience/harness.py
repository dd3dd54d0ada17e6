"""A minute run, and real processes to interrupt it in. They fork from one server that has imported everything."""

import itertools
import multiprocessing
import os
import pkgutil
import signal
import sys
import time
from functools import cache
from pathlib import Path

from oqc.cli import main
from oqc.config.compose import compose_settings, stored_settings
from oqc.records.folder import RunFolder, find_runs
from oqc.records.identity import run_path
from oqc.records.need import Origin, need_of

# 3 epochs of 4 steps, with every kind of randomness on.
SMALL = [
    *("dataset=digits", "model=tiny", "model.depth=1", "model.width=16", "ffn.hidden=32", "model.drop_path=0.1"),
    *("train_subset=100", "test_subset=51", "epochs=3", "batch_size=25", "optimizer.lr=3e-3"),
    *("analyze=false", "device=cpu", "precision=float32", "checkpoint_minutes=0"),
]
STEP = "oqc.training.run:seed_step"  # called just before each step of a run
PATIENCE = 600  # seconds after which a test takes a process for hung

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.resilience.preloaded"])
_numbers = itertools.count()


@cache
def _composed(overrides):
    return compose_settings([*SMALL, *overrides])


def small(output_dir, *overrides, **changes):
    return _composed(overrides).model_copy(update={"output_dir": Path(output_dir), **changes})


def command(output_dir, *more):
    return ["train", *SMALL, f"output_dir='{output_dir}'", *more]


def folder_of(settings):
    return RunFolder(run_path(settings))


def only_run(output_dir):
    (run,) = find_runs(output_dir)
    return run


def state(run):
    """As its folder alone tells it."""
    settings = stored_settings(run.read_config()).model_copy(update={"output_dir": run.path.parent})
    return need_of(settings, lambda result: Origin(), "").state


def computed(run):
    """All of a record that does not depend on the clock."""
    lines = [line | {"seconds": None, "images_per_second": None} for line in run.read_metrics()]
    return run.weights.read_bytes(), lines, run.read_result().top1


def steps_saved(run):
    return [int(path.stem.rpartition("-")[2]) for path in run.checkpoints()]


def wait_until(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)


def before_call(target, number, action, patch=setattr):
    """Do `action` just before the `number`th call of `target`, written as module:Class.function."""
    owner, _, name = target.rpartition("." if "." in target.partition(":")[2] else ":")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    original = getattr(owner, name)

    def hooked(*args, **kwargs):
        if next(calls) == number:
            action()
        return original(*args, **kwargs)

    patch(owner, name, hooked)


def signal_at(target, number, *signals):
    before_call(target, number, lambda: [os.kill(os.getpid(), each) for each in signals])


class Crash(BaseException):
    pass


def crash():
    raise Crash


def interrupt(monkeypatch, settings, step):
    """Leave an unfinished run, as a crash before `step` would, without a process of its own."""
    from oqc.training.run import train

    with monkeypatch.context() as patch:
        before_call(STEP, step, crash, patch.setattr)
        try:
            train(settings)
        except Crash:
            return folder_of(settings)
    raise AssertionError("the run ended before that step")


class Process:
    """`oqc ARGV` in a process and process group of its own, working in `folder`. `setup` is called there first."""

    def __init__(self, folder, argv, setup=None, env=None):
        self._log = Path(folder) / f"process-{next(_numbers)}.log"
        self._log.touch()
        self._process = _forks.Process(target=_main, args=(self._log, argv, setup, os.environ | (env or {})))
        self._process.start()
        self.pid = self._process.pid

    def wait(self):
        self._process.join(PATIENCE)
        if self._process.is_alive():
            os.killpg(self.pid, signal.SIGKILL)
            raise AssertionError(f"hung:\n{self.output}")
        return self._process.exitcode

    @property
    def output(self):
        return self._log.read_text()


def _main(log, argv, setup, env):
    os.setsid()
    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(env)
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    # As in a terminal, also where the tests run in the background or under nohup.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if setup:
        setup()
    sys.exit(main(argv))
