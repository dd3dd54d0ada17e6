"""Running a job so that it cannot stop the others."""

import gc
import logging
import traceback
from typing import Literal

import torch

from oqc.errors import OQCError
from oqc.records.folder import RunBusy
from oqc.records.result import Result
from oqc.sweep.failures import record_failure
from oqc.sweep.jobs import Job
from oqc.training.ranks import is_leader
from oqc.training.run import OutOfTime, train

log = logging.getLogger(__name__)

# "running" is in another process, and "left" is for lack of time.
Outcome = Literal["done", "diverged", "running", "left", "failed"]


def run_job(job: Job, deadline: float, *, alone: bool = False) -> Outcome:
    """Train one job, and report a failure at once. A job that runs `alone` leaves no folder if it never began."""
    outcome: Outcome
    try:
        outcome = report(job, train(job.settings, job.command, deadline))
    except RunBusy as error:
        log.warning("%s", error)
        outcome = "running"
    except OutOfTime as error:
        log.info("%s", error)
        outcome = "left"
    except (Exception, SystemExit) as error:
        if _is_requeue(error):
            raise
        expected = isinstance(error, OQCError)
        message = str(error) if expected else "".join(traceback.format_exception_only(error)).strip()
        log.error("%s", message, exc_info=not expected)
        if is_leader() and (job.folder.path.exists() or not alone):
            record_failure(job, message)
        outcome = "failed"
    # Jobs share a process, and must not inherit each other's memory.
    gc.collect()
    torch.cuda.empty_cache()
    return outcome


def _is_requeue(error: BaseException) -> bool:
    """submitit exits once it has requeued a job. Any other exit, such as a layer's, would leave the sweep waiting."""
    *_, (origin, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, SystemExit) and origin.f_globals.get("__name__", "").startswith("submitit.")


def report(job: Job, result: Result, *, quietly: bool = False) -> Outcome:
    if divergence := result.divergence:
        log.error(
            "%s diverged at step %d: the first non-finite value is in %s. Try a lower optimizer.lr.",
            job.folder.path.name,
            divergence.step,
            divergence.module,
        )
        return "diverged"
    split, asked = "Test" if result.split == "test" else "Validation", job.settings.precision
    other = (
        "" if asked in ("auto", result.precision) else f" with precision={result.precision} (a tag= makes a new run)"
    )
    figures = result.metric.describe(result.figures, *result.figures)
    log.log(
        logging.DEBUG if quietly and not other else logging.INFO,
        "%s %s%s. Record: %s",
        split,
        figures,
        other,
        job.folder.path,
    )
    return "done"
