"""Running jobs so that none can stop the others."""

import logging
import re
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.records.folder import RunBusy
from oqc.sweep.jobs import Job

log = logging.getLogger(__name__)

Outcome = Literal["done", "diverged", "running", "failed"]


def run_job(job: Job, *, alone: bool = False) -> Outcome:
    """Train one job, and report a failure at once. A job `alone` that never began leaves nothing behind."""
    from oqc.training.run import train  # a look at a sweep's status needs no torch

    try:
        result = train(job.settings)
    except RunBusy as error:
        log.warning("%s", error)
        return "running"
    except (Exception, SystemExit) as error:
        expected = isinstance(error, OQCError)
        message = str(error) if expected else traceback.format_exception_only(error)[-1].strip()
        log.error("%s", message, exc_info=not expected)
        if not job.folder.result.exists() and (job.folder.path.exists() or not alone):
            with suppress(OQCError):
                write_atomically(job.folder.failure, _without_folders(message) + "\n")
        return "failed"
    if divergence := result.divergence:
        log.error(
            "Diverged at step %d: the first non-finite value is in %s. Try a lower optimizer.lr.",
            divergence.step,
            divergence.module,
        )
        return "diverged"
    log.info(
        "%s top-1 %.2f%%, top-5 %.2f%%. Record: %s",
        result.split.capitalize(),
        result.top1,
        result.top5,
        job.folder.path,
    )
    return "done"


def run_in_turn(jobs: Sequence[Job]) -> list[Outcome]:
    outcomes = []
    for number, job in enumerate(jobs, start=1):
        log.info(
            "[%d/%d] %s on %s, seed %d",
            number,
            len(jobs),
            job.row,
            job.settings.dataset.name,
            job.settings.seed,
        )
        outcomes.append(run_job(job, alone=len(jobs) == 1))
    return outcomes


def _without_folders(message: str) -> str:
    """Records hold no absolute path."""
    return re.sub(r"(?<![\w:/.])/(?:[^\s/]+/)+", ".../", message)
