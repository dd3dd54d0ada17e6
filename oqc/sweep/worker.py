"""One of the processes that share a machine. It stays for many jobs, and so reuses what it has compiled."""

import logging
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from oqc.sweep.execute import run_job
from oqc.sweep.jobs import Job
from oqc.sweep.queue import Queue
from oqc.sweep.stopping import Stop, signals_pass_jobs
from oqc.training.deadline import Deadline
from oqc.training.signals import stop_signals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shares:
    """How the workers divide the machine."""

    workers: int
    threads: int  # of each
    gpus: int
    visible: str | None  # the sweep's CUDA_VISIBLE_DEVICES, which submitit's local executor overwrites

    def placed(self, job: Job, worker: int) -> Job:
        if not self.gpus or job.settings.device not in ("auto", "cuda"):
            return job
        return replace(job, settings=job.settings.model_copy(update={"device": f"cuda:{worker % self.gpus}"}))


def work(
    jobs: Sequence[Job],
    queue: Queue,
    shares: Shares,
    deadline: Deadline | None,
    show_messages: Callable[[], None],
    worker: int,
) -> None:
    """Run the jobs that no other worker has taken, until there are none or a signal comes."""
    working = True

    def stop(number: int, frame: object) -> None:
        # Once, and never when idle: if one worker dies, joblib kills the others before they have saved.
        nonlocal working
        if working:
            working = False
            raise Stop

    with suppress(Stop):
        for number in stop_signals():
            # On the SIGUSRs, a handler that is there already is submitit's, which requeues.
            if not (number.name.startswith("SIGUSR") and "SUBMITIT_EXECUTOR" in os.environ):
                signal.signal(number, stop)
        _move_in(shares)
        show_messages()
        with signals_pass_jobs(), queue.attending():
            for place, job in enumerate(jobs if worker < shares.workers else []):
                if queue.take(place, worker):
                    for handler in logging.getLogger("oqc").handlers:
                        handler.setFormatter(logging.Formatter(f"[{place + 1}/{len(jobs)}] %(message)s"))
                    log.info("%s", job)
                    queue.settle(place, run_job(shares.placed(job, worker), deadline))
        working = False


def _move_in(shares: Shares) -> None:
    torch.set_num_threads(shares.threads)
    # Else every worker starts a compiling process for each core of the machine.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(shares.threads))
    if shares.visible is None:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = shares.visible
