"""Several jobs at once on this machine, each in a process of its own, so that one that dies takes no other along."""

import logging
import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import submitit
import torch
from joblib import cpu_count
from joblib.externals.loky.backend import get_context
from submitit.core.utils import UncompletedJobError

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.sweep.execute import Outcome
from oqc.sweep.failures import record_failure
from oqc.sweep.jobs import Job
from oqc.sweep.launcher import MAX_REQUEUES, Launcher
from oqc.sweep.worker import Assignment, SweepLocks, attach_to
from oqc.tasks import task_for
from oqc.training.runtime import choose_device
from oqc.training.signals import on_stop_signals

log = logging.getLogger(__name__)

_MOST_CPU_WORKERS = 8  # unless asked for: each holds a model and its activations
# In depth × width² × tokens. Below this size, a model's operations are too short to keep several cores busy.
_SMALL_MODEL = 1e7
_DIED = (
    "Its process died, perhaps for lack of memory or at the launcher's time limit. "
    "Run fewer jobs at once, lower micro_batch, or raise the limit."
)


@dataclass(frozen=True)
class Shares:
    """How the workers divide the machine."""

    workers: int
    threads: int  # for each worker
    gpus: int
    spare: int = 0  # further workers, for the last jobs

    def placed(self, job: Job, worker: int) -> Job:
        if not self.gpus or job.settings.device not in ("auto", "cuda"):
            return job
        return replace(job, settings=job.settings.model_copy(update={"device": f"cuda:{worker % self.gpus}"}))


def default_launcher(jobs: Sequence[Job]) -> Launcher:
    """Small models on a CPU get a process for each core that the sweep may use. Others run in turn."""
    cores = min(cpu_count(), _thread_limit())
    if min(cores, len(jobs)) > 1 and all(_is_small(job.settings) for job in jobs):
        return Launcher("joblib", {"n_jobs": min(cores, _MOST_CPU_WORKERS), "cores": cores})
    return Launcher("basic", {})


def _is_small(settings: Settings) -> bool:
    if settings.model is None or (settings.device != "cpu" and settings.device != "auto"):
        return False
    is_small = settings.model.depth * settings.model.width**2 * task_for(settings).tokens < _SMALL_MODEL
    return is_small and choose_device(settings.device).type == "cpu"


def _thread_limit() -> int:
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return int(chosen) if chosen.isdigit() else cpu_count()


def divide_machine(launcher: Launcher, jobs: Sequence[Job], total: int) -> Shares:
    """Divide by the sweep's `total` of jobs, so that a run resumes with as many threads as it began with."""
    options = launcher.options
    if options.get("tasks_per_node", 1) > 1 or options.get("nodes", 1) > 1:
        raise OQCError("On one machine, torchrun shares a run among processes. docs/clusters.md shows how.")
    cores, asked, threads = options.get("cores", cpu_count()), options.get("n_jobs", -1), options.get("cpus_per_task")
    if asked == 0:
        raise OQCError("hydra.launcher.n_jobs=0 would run nothing. Give a positive number, or leave it out.")
    names = {job.settings.device for job in jobs}
    kinds = {choose_device(name).type for name in names}
    gpus = torch.cuda.device_count() if "cuda" in kinds and names & {"auto", "cuda"} else 0
    if asked > 0:
        workers = asked
    elif kinds == {"cpu"}:
        workers = cores // threads if threads else min(cores + 1 + asked, _MOST_CPU_WORKERS)
    else:
        workers = gpus
    workers = max(1, min(workers, total))
    threads = max(1, threads or min(cores // workers, _thread_limit()))
    # Three jobs that share two cores end sooner than two and then one. Workers that the user has counted get no spares.
    spare = min(workers - 1, _MOST_CPU_WORKERS - workers) if "cores" in options and threads == 1 else 0
    return Shares(workers, threads, gpus, spare)


def run_side_by_side(launcher: Launcher, jobs: Sequence[Job], total: int, deadline: float) -> list[Outcome]:
    """A signal makes every worker save, starts no further job, and then stops this process."""
    shares = divide_machine(launcher, jobs, total)
    gpus = f" on {shares.gpus} GPUs" if shares.gpus > 1 else ""
    log.info("%d to run, %d at a time%s. Threads for each: %d.", len(jobs), shares.workers, gpus, shares.threads)
    output_dir, visible_gpus = jobs[0].settings.output_dir, os.environ.get("CUDA_VISIBLE_DEVICES")
    workers = [
        _Loky() if launcher.kind == "joblib" else _Submitit(launcher, output_dir)
        for _ in range(shares.workers + shares.spare)
    ]
    outcomes: list[Outcome] = ["left"] * len(jobs)
    left_over = len(jobs) % shares.workers
    last_wave = shares.workers + left_over if left_over <= shares.spare else 0
    waiting, signals = list(enumerate(jobs)), list[int]()
    running: dict[int, tuple[int, Any]] = {}  # by worker: the job's place, and its future

    with ExitStack() as stack:
        stack.enter_context(on_stop_signals(lambda number, frame: signals.append(number)))
        locks = stack.enter_context(SweepLocks())
        for worker in workers:
            stack.callback(worker.close)
        while running or (waiting and not signals and time.time() < deadline):
            if signals:
                locks.ask_to_stop()
            for index, worker in enumerate(workers):
                if index in running and running[index][1].done():
                    place, future = running.pop(index)
                    if outcome := _outcome(jobs[place], future, worker):
                        outcomes[place] = outcome
                    else:
                        signals.append(signal.SIGTERM)
                has_room = len(running) < shares.workers or len(waiting) + len(running) <= last_wave
                if index not in running and has_room and waiting and not signals and time.time() < deadline:
                    place, job = waiting.pop(0)
                    job, label = shares.placed(job, index), f"[{place + 1}/{len(jobs)}]"
                    assignment = Assignment(job, label, deadline, shares.threads, visible_gpus, locks.folder)
                    running[index] = place, worker.submit(assignment)
            time.sleep(0.05)
    if signals:
        log.info("Stopped. The same command resumes.")
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
    return outcomes


def _outcome(job: Job, future: Any, worker: "_Loky | _Submitit") -> Outcome | None:
    try:
        return future.result()
    except (BrokenExecutor, UncompletedJobError):
        log.error("%s: %s", job, _DIED)
        record_failure(job, _DIED)
        worker.close()
        return "failed"


class _Loky:
    """One process for many jobs, which reuses what it has compiled."""

    executor: Any = None

    def submit(self, assignment: Assignment) -> Any:
        if self.executor is None:
            # loky's processes do not import the main script again. Its own executor would replace one that grows.
            self.executor = ProcessPoolExecutor(1, get_context("loky"), attach_to, (assignment.locks,))
        return self.executor.submit(assignment)

    def close(self) -> None:
        if self.executor is not None:
            self.executor.shutdown()
            self.executor = None


class _Submitit:
    """A new process for each job, which submitit warns and requeues as it would on a cluster."""

    def __init__(self, launcher: Launcher, output_dir: Path) -> None:
        executor = submitit.LocalExecutor(launcher.log_folder(output_dir), max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(**{key: launcher.options[key] for key in ("timeout_min", "stderr_to_stdout")})
        self.submit = executor.submit

    def close(self) -> None:
        pass
