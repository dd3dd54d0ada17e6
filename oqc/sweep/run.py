"""A whole sweep: skip the finished runs, train the rest, and go on with what a search has decided meanwhile."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import time

from oqc.errors import OQCError
from oqc.files import is_writable
from oqc.records.folder import RunBusy
from oqc.records.study import Study
from oqc.sweep.execute import Outcome, report, run_job
from oqc.sweep.history import output_dir_of
from oqc.sweep.jobs import Job
from oqc.sweep.launcher import Launcher
from oqc.sweep.pool import default_launcher, run_side_by_side
from oqc.sweep.prerequisites import startable
from oqc.sweep.search import dropped_rows
from oqc.sweep.slurm import run_on_slurm
from oqc.sweep.survey import Survey
from oqc.training.ranks import Ranks, is_shared
from oqc.training.runtime import choose_device

log = logging.getLogger(__name__)


def run_sweep(survey: Survey, deadline: float = math.inf) -> list[tuple[Job, Outcome]]:
    """Each job with its outcome. Under torchrun, the ranks other than the leader get none."""
    sweep, launcher = survey.sweep, survey.sweep.launcher
    if launcher and launcher.kind != "basic" and is_shared():
        raise OQCError("torchrun shares one run among processes, and a launcher starts many runs. Use one of them.")
    if launcher and launcher.kind == "submitit_slurm" and math.isfinite(deadline):
        raise OQCError("A cluster's jobs start when it lets them. Use hydra.launcher.timeout_min, not --max-minutes.")
    planned = sweep.jobs()
    ranks = Ranks.join(choose_device(planned[0].settings.device)) if is_shared() else Ranks()
    launcher = launcher or (Launcher("basic", {}) if is_shared() else default_launcher(planned))

    # A rerun on a cluster may have ended with nobody waiting for it.
    if ranks.leads and all(survey.need(job).action == "skip" for job in sweep.jobs(survey.studies())):
        _end_rerun(sweep.jobs(survey.studies()))
    ended: dict[Path, tuple[Job, Outcome]] = {}
    ready_of = partial(startable, tried={}, run_here=launcher.kind != "submitit_slurm")
    while jobs := ranks.leader_decides(lambda: _next_jobs(survey, ended, ready_of)):
        if launcher.kind == "basic":
            outcomes = _run_in_turn(jobs, deadline, ranks, alone=len(planned) == 1)
        elif launcher.kind == "submitit_slurm":
            outcomes = run_on_slurm(launcher, jobs)
        else:
            outcomes = run_side_by_side(launcher, jobs, len(planned), deadline)
        ended.update({job.folder.path: (job, outcome) for job, outcome in zip(jobs, outcomes, strict=True)})
    if not ranks.leads:
        return []
    if not any(outcome in ("left", "running") for _, outcome in ended.values()):
        _end_rerun([job for job, _ in ended.values()])
    return list(ended.values())


def _next_jobs(
    survey: Survey, ended: dict[Path, tuple[Job, Outcome]], ready_of: Callable[[list[Job]], list[Job]]
) -> list[Job]:
    """The jobs to train now. Those that are finished or cannot start are entered in `ended`."""
    studies = survey.studies()
    new = [job for job in survey.sweep.jobs(studies) if job.folder.path not in ended]
    needs = [(job, survey.need(job)) for job in new]
    finished = [(job, need.result) for job, need in needs if need.action == "skip" and need.result]
    if finished:
        log.info("Skipped: %s already run.", "it has" if len(new) == 1 else f"{len(finished)} of {len(new)} have")
    due = [job for job, need in needs if need.action != "skip"]
    ready = ready_of(due)
    ended |= {job.folder.path: (job, report(job, result, quietly=len(new) > 10)) for job, result in finished}
    starting = {job.folder.path for job in ready}
    ended |= {job.folder.path: (job, "failed") for job in due if job.folder.path not in starting}
    for study in studies if ready or finished else []:
        if is_writable(output_dir_of(study)):  # finished runs may be read-only
            _archive_old_choices(survey, study)
            study.write(output_dir_of(study))
    return ready


def _archive_old_choices(survey: Survey, study: Study) -> None:
    """A search that starts over on new code may choose other values, and must not leave the old code's runs behind."""
    dropped = study.model_copy(update={"rows": list(dropped_rows(study))})
    for job in replace(survey.sweep, seeds=[]).jobs([dropped]):
        if survey.need(Job(job.row, job.settings.model_copy(update={"rerun": False}))).state == "stale":
            with suppress(RunBusy), job.folder.lock():
                log.warning("The search starts over, so the earlier run of %s is now in %s.", job, job.folder.archive())


def _run_in_turn(jobs: Sequence[Job], deadline: float, ranks: Ranks, *, alone: bool) -> list[Outcome]:
    outcomes: list[Outcome] = ["left"] * len(jobs)
    for place, job in enumerate(jobs):
        if ranks.max(time() >= deadline):
            break
        log.info("[%d/%d] %s", place + 1, len(jobs), job)
        outcomes[place] = run_job(job, deadline, alone=alone)
        if outcomes[place] == "failed" and is_shared():
            # The other ranks may be waiting inside a step, and only this process's end frees them.
            raise OQCError(f"Stopped at {job}, as the ranks cannot go on together. The same command resumes.")
    return outcomes


def _end_rerun(jobs: Sequence[Job]) -> None:
    """Remove the marks of a completed rerun, so that the next `rerun=true` trains all runs again."""
    for job in jobs:
        if job.folder.rerun_mark.exists():
            job.folder.rerun_mark.unlink(missing_ok=True)
