"""Several jobs at once on this machine, through Hydra's joblib launcher or submitit's local one."""

import logging
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from joblib import cpu_count
from joblib.externals.loky import get_reusable_executor
from submitit.core.utils import UncompletedJobError

from oqc.errors import OQCError
from oqc.sweep.cluster import log_folder
from oqc.sweep.execute import Outcome
from oqc.sweep.failures import record_failure
from oqc.sweep.jobs import Job
from oqc.sweep.launcher import Launcher
from oqc.sweep.queue import Queue
from oqc.sweep.stopping import handling
from oqc.sweep.worker import Shares, work
from oqc.training.deadline import Deadline
from oqc.training.runtime import choose_device
from oqc.training.signals import stop_signals

log = logging.getLogger(__name__)

POOLS = ("JoblibLauncher", "LocalLauncher")
_MOST_CPU_WORKERS = 8  # unless asked for: each holds a model and its activations
_DIED = "Its process died: the system may have run out of memory. Run fewer jobs at once, or lower micro_batch."


def divide_machine(launcher: Launcher, jobs: Sequence[Job], total: int) -> Shares:
    """By the sweep's `total` of jobs, so that a run has as many threads when it resumes as when it began."""
    options, cores = launcher.config.hydra.launcher, cpu_count()
    if options.get("tasks_per_node", 1) > 1 or options.get("nodes", 1) > 1:
        raise OQCError("On one machine, torchrun shares a run among processes. docs/clusters.md shows how.")
    asked, threads = options.get("n_jobs", -1), options.get("cpus_per_task")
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
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    threads = threads or min(cores // workers, int(chosen) if chosen.isdigit() else cores)
    return Shares(workers, max(1, threads), gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))


def run_side_by_side(
    launcher: Launcher,
    jobs: Sequence[Job],
    total: int,
    deadline: Deadline | None,
    show_messages: Callable[[], None],
) -> list[Outcome]:
    shares = divide_machine(launcher, jobs, total)
    gpus = f" on {shares.gpus} GPUs" if shares.gpus > 1 else ""
    log.info("%d to run, %d at a time%s. Threads for each: %d.", len(jobs), shares.workers, gpus, shares.threads)
    outcomes: dict[int, Outcome] = {}
    rounds = [list(range(len(jobs)))]
    while rounds:
        places = rounds.pop(0)
        with TemporaryDirectory(prefix="oqc-") as folder:
            queue, chosen = Queue(Path(folder)), [jobs[place] for place in places]
            task = partial(work, chosen, queue, shares, deadline, show_messages)
            error = _launch(launcher, task, min(shares.workers, len(chosen)), queue, log_folder(launcher, jobs))
            outcomes |= {place: outcome for n, place in enumerate(places) if (outcome := queue.outcome(n))}
            cut = [place for n, place in enumerate(places) if queue.is_taken(n) and place not in outcomes]
        waiting = [place for place in places if place not in outcomes and place not in cut]
        if waiting == places:
            raise OQCError(f"The launcher's processes did not start: {error}")
        if cut and error is None:
            raise OQCError("A worker was asked to stop, and has saved its run. The same command resumes.")
        # When a process dies, joblib kills all the others. Halving finds the job that is to blame.
        if len(cut) == 1:
            log.error("%s: %s", jobs[cut[0]], _DIED)
            record_failure(jobs[cut[0]], _DIED)
            outcomes[cut.pop()] = "failed"
        elif cut:
            log.warning("A process died. The %d runs that were under way resume in smaller groups.", len(cut))
        rounds[:0] = filter(None, [cut[::2], cut[1::2], waiting])
    return [outcomes[place] for place in range(len(jobs))]


def _launch(
    launcher: Launcher, task: Callable[[int], None], workers: int, queue: Queue, options: dict[str, Any]
) -> Exception | None:
    """Run the workers to their end, and return what broke one. A signal stops them, and then this process."""
    if launcher.kind == "JoblibLauncher":
        workers = max(2, workers)  # joblib would run a single one inside this process
        options = {"n_jobs": workers, "batch_size": "1", "pre_dispatch": "all"}
    elif launcher.options["timeout_min"] == 60:  # the plugin's default, and meant for one job
        options = options | {"timeout_min": 365 * 24 * 60}
    received: list[int] = []
    opener = queue.opener()

    def close(number: int, frame: object) -> None:
        received.append(number)
        opener.release(force=True)
        queue.stop_workers()

    opener.acquire()
    try:
        with handling(dict.fromkeys(stop_signals(), close)):
            try:
                ended: Sequence[object] = launcher.launch(task, workers, options)
            except (BrokenExecutor, UncompletedJobError) as error:
                ended = [error]
                queue.wait_for_workers()  # submitit's outlive one that died
            if launcher.kind == "JoblibLauncher":
                # Idle, its processes would keep their devices' memory for minutes.
                get_reusable_executor(reuse=True).shutdown()
    finally:
        opener.release(force=True)
    if received:
        log.info("Stopped. The same command resumes.")
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
    return next((error for error in ended if isinstance(error, Exception)), None)
