"""The jobs that one machine's workers take in order. It lives in a folder, which any launcher's processes share."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout

from oqc.files import write_atomically
from oqc.sweep.execute import Outcome


@dataclass(frozen=True)
class Queue:
    folder: Path

    def opener(self) -> FileLock:
        """The queue is open while the sweep's process holds this, so it also closes when that is killed."""
        return FileLock(self.folder / "open.lock")

    def take(self, job: int, worker: int) -> bool:
        """Whether `worker` is to run `job`. One that is started again gets its unfinished job back."""
        claim = self.folder / f"{job}.worker"
        with FileLock(self.folder / "claims.lock"):
            if not _is_held(self.opener()):
                return False
            if not claim.exists():
                claim.write_text(str(worker))
        return claim.read_text() == str(worker) and self.outcome(job) is None

    def is_taken(self, job: int) -> bool:
        return (self.folder / f"{job}.worker").exists()

    def settle(self, job: int, outcome: Outcome) -> None:
        write_atomically(self.folder / f"{job}.outcome", outcome)

    def outcome(self, job: int) -> Outcome | None:
        path = self.folder / f"{job}.outcome"
        return cast(Outcome, path.read_text()) if path.exists() else None

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Makes this process known as a worker."""
        with FileLock(self.folder / f"{os.getpid()}.alive"):
            yield

    def stop_workers(self) -> None:
        for path in self.folder.glob("*.alive"):
            # The id of a process that has ended may be another's by now.
            if _is_held(FileLock(path)):
                with suppress(ProcessLookupError):
                    os.kill(int(path.stem), signal.SIGTERM)

    def wait_for_workers(self) -> None:
        for path in self.folder.glob("*.alive"):
            with FileLock(path):
                pass


def _is_held(lock: FileLock) -> bool:
    try:
        with lock.acquire(blocking=False):
            return False
    except Timeout:
        return True
