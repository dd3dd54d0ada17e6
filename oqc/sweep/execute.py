"""Running jobs so that none can stop the others."""

import logging
import traceback
from collections.abc import Sequence
from typing import Literal

from oqc.errors import OQCError
from oqc.records.folder import RunBusy
from oqc.records.result import Result
from oqc.sweep.failures import record_failure
from oqc.sweep.jobs import Job
from oqc.training.deadline import Deadline, TooLong
from oqc.training.ranks import is_shared, is_speaker
from oqc.training.run import free_memory, train

log = logging.getLogger(__name__)

# "running" is in another process, and "left" is for lack of time.
Outcome = Literal["done", "diverged", "running", "left", "failed"]


def run_job(job: Job, deadline: Deadline | None = None, *, alone: bool = False) -> Outcome:
    """Train one job, and report a failure at once. A job `alone` that never began leaves nothing behind."""
    # Ranks look at their clocks at different moments, so they leave this to their leader.
    if deadline and deadline.seconds_left <= 0 and not is_shared():
        return "left"
    outcome: Outcome
    try:
        return report(job, train(job.settings, deadline))
    except RunBusy as error:
        log.warning("%s", error)
        outcome = "running"
    except TooLong as error:
        log.info("Left for later. %s", error)
        outcome = "left"
    except (Exception, SystemExit) as error:
        expected = isinstance(error, OQCError)
        message = str(error) if expected else "".join(traceback.format_exception_only(error)).strip()
        log.error("%s", message, exc_info=not expected)
        if is_speaker() and (job.folder.path.exists() or not alone):
            record_failure(job, message)
        outcome = "failed"
    free_memory()  # until here, the traceback held the job's tensors
    return outcome


def report(job: Job, result: Result) -> Outcome:
    if divergence := result.divergence:
        log.error(
            "%s diverged at step %d: the first non-finite value is in %s. Try a lower optimizer.lr.",
            job.folder.path.name,
            divergence.step,
            divergence.module,
        )
        return "diverged"
    split = result.split.capitalize()
    log.info("%s top-1 %.2f%%, top-5 %.2f%%. Record: %s", split, result.top1, result.top5, job.folder.path)
    return "done"


def run_in_turn(jobs: Sequence[Job], deadline: Deadline | None = None, *, alone: bool = False) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for number, job in enumerate(jobs, start=1):
        log.info("[%d/%d] %s", number, len(jobs), job)
        outcomes.append(run_job(job, deadline, alone=alone))
        if outcomes[-1] == "failed" and is_shared():
            # The other ranks may be waiting inside a step, and only this process's end frees them.
            raise OQCError(f"Stopped at {job}, as the ranks cannot go on together. The same command resumes.")
    return outcomes
