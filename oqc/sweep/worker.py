"""Inside one of the processes that share a machine. It imports torch only once its environment is set."""

import logging
import os
import signal
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oqc.messages import show_messages
from oqc.sweep.jobs import Job
from oqc.training.signals import stop_signals

if TYPE_CHECKING:
    from oqc.sweep.execute import Outcome

log = logging.getLogger(__name__)

_working = _stopped = False


class _Stop(BaseException):
    """A request to stop is no failure of the job, so it must pass the handler of those."""


@dataclass(frozen=True)
class Task:
    job: Job
    label: str
    deadline: float
    threads: int
    visible_gpus: str | None  # the sweep's CUDA_VISIBLE_DEVICES, which submitit's local executor overwrites

    def __call__(self) -> "Outcome | None":
        """None when a signal has stopped it."""
        global _working
        heed_signals()
        # torch reads these as it is imported. Else every worker starts a compiling process for each core.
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


def heed_signals() -> None:
    for number in stop_signals():
        # Under submitit, the SIGUSRs have its handler, which requeues.
        if not (number.name.startswith("SIGUSR") and "SUBMITIT_EXECUTOR" in os.environ):
            signal.signal(number, _stop)


def _stop(number: int, frame: object) -> None:
    """Raises only once, since Ctrl-C comes both from the terminal and from the sweep."""
    global _stopped
    first, _stopped = not _stopped, True
    if first and _working:
        raise _Stop


def attach_to(sweep_pid: int) -> None:
    """Die with the sweep, so that the same command finds the runs free after a kill."""

    def watch() -> None:
        while os.getppid() == sweep_pid:
            time.sleep(0.1)
        os._exit(1)

    heed_signals()
    threading.Thread(target=watch, daemon=True).start()
