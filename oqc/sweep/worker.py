"""A worker process of a sweep, and how the sweep stops it. It imports torch only once its environment is set."""

import logging
import os
import shutil
import signal
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import BaseFileLock, FileLock

from oqc.messages import show_messages
from oqc.sweep.jobs import Job
from oqc.training.signals import stop_signals

if TYPE_CHECKING:
    from oqc.sweep.execute import Outcome

log = logging.getLogger(__name__)

_working = _stopped = False


class _Stop(BaseException):
    """A request to stop is not a failure of the job, so it must pass the handler of failures."""


@dataclass(frozen=True)
class Assignment:
    job: Job
    label: str
    deadline: float
    threads: int
    visible_gpus: str | None  # the sweep's CUDA_VISIBLE_DEVICES, which submitit's local executor overwrites
    locks: Path  # the folder of the sweep's `SweepLocks`

    def __call__(self) -> "Outcome | None":
        """Train the job. The outcome is None if a signal has stopped it."""
        global _working
        attach_to(self.locks)
        # torch reads these as it is imported. Otherwise every worker starts a compiling process for each core.
        os.environ["OMP_NUM_THREADS"] = str(self.threads)
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(self.threads))
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        os.environ.update({} if self.visible_gpus is None else {"CUDA_VISIBLE_DEVICES": self.visible_gpus})
        import torch

        from oqc.sweep.execute import run_job

        torch.set_num_threads(self.threads)
        show_messages(f"{self.label} ")
        try:
            _working = True
            if _stopped:
                return None
            log.info("%s", self.job)
            return run_job(self.job, self.deadline)
        except _Stop:
            return None
        finally:
            _working = False

    def checkpoint(self) -> Any:
        """submitit asks what to requeue."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _handle_signals() -> None:
    for number in stop_signals():
        # Under submitit, the SIGUSRs have its handler, which requeues.
        if not (number.name.startswith("SIGUSR") and "SUBMITIT_EXECUTOR" in os.environ):
            signal.signal(number, _stop)


def _stop(number: int, frame: object) -> None:
    """Stop the job, but only once, since Ctrl-C comes both from the terminal and from the sweep."""
    global _stopped
    first, _stopped = not _stopped, True
    if first and _working:
        raise _Stop


class SweepLocks:
    """Two locks that the sweep holds and its workers wait for. Freeing the first stops them, and the second ends them.

    A signal would not do, since on Windows it kills a process at once. The system frees both if the sweep is killed.
    """

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="oqc-sweep-"))
        self._running, self._alive = _locks_in(self.folder)
        self._running.acquire()
        self._alive.acquire()
        return self

    def ask_to_stop(self) -> None:
        self._running.release()

    def __exit__(self, *exception: object) -> None:
        self._running.release()
        self._alive.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def _locks_in(folder: Path) -> tuple[BaseFileLock, BaseFileLock]:
    return FileLock(folder / "running"), FileLock(folder / "alive")


@cache
def attach_to(locks: Path) -> None:
    """Save and stop when the sweep asks. End with the sweep, so that the same command finds the runs free."""

    def watch() -> None:
        running, alive = _locks_in(locks)
        try:
            with running:
                signal.raise_signal(signal.SIGTERM)  # within a process, this runs the handler on every system
            alive.acquire()
        finally:
            shutil.rmtree(locks, ignore_errors=True)
            os._exit(1)

    _handle_signals()
    threading.Thread(target=watch, daemon=True).start()
