"""Each job as a job of a cluster, through submitit or another of Hydra's launcher plugins."""

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from submitit.core.utils import FailedJobError, UncompletedJobError
from submitit.helpers import TorchDistributedEnvironment

from oqc.errors import OQCError
from oqc.sweep.execute import Outcome, run_job
from oqc.sweep.jobs import Job
from oqc.sweep.launcher import Launcher
from oqc.sweep.stopping import signals_pass_jobs

log = logging.getLogger(__name__)

# The plugin's own default is never to requeue, as it cannot know that a job resumes.
_REQUEUES = 100


def submit(launcher: Launcher, jobs: Sequence[Job], show_messages: Callable[[], None]) -> list[Outcome]:
    options = log_folder(launcher, jobs)
    if launcher.kind == "SlurmLauncher":
        if not shutil.which("sbatch"):
            raise OQCError("There is no sbatch here. Run this on a login node, or use hydra/launcher=joblib.")
        options["max_num_timeout"] = launcher.options["max_num_timeout"] or _REQUEUES
    logs = options.get("submitit_folder") or launcher.options.get("submitit_folder", "the launcher's folder")
    log.info("Submitting %d jobs, with logs in %s. They go on if you stop this command.", len(jobs), logs)
    try:
        ended = launcher.launch(partial(_task, jobs, show_messages), len(jobs), options)
    except (FailedJobError, UncompletedJobError) as error:
        # The plugin stops waiting at the first job that the cluster refused or ended.
        cause = " ".join(str(error).splitlines()[:2])
        raise OQCError(f"{cause}\nJobs that were submitted go on. --status shows how far they are.") from error
    for job, outcome in zip(jobs, ended, strict=True):
        if isinstance(outcome, Exception):
            log.error("%s: %s", job, outcome)
    return ["failed" if isinstance(outcome, Exception) else outcome for outcome in ended]


def log_folder(launcher: Launcher, jobs: Sequence[Job]) -> dict[str, Any]:
    """submitit's files go beside the runs, unless the user has chosen a place."""
    if "${hydra.sweep.dir}" not in launcher.options.get("submitit_folder", ""):
        return {}
    return {"submitit_folder": str(jobs[0].settings.output_dir / ".submitit" / "%j")}


def _task(jobs: Sequence[Job], show_messages: Callable[[], None], number: int) -> Outcome:
    if os.environ.get("SUBMITIT_EXECUTOR") == "slurm" and int(os.environ.get("SLURM_NTASKS", 1)) > 1:
        # The job's tasks are the ranks of one run.
        TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
        if torch.cuda.device_count() == 1:  # with gpus_per_task, each sees its own alone
            os.environ["LOCAL_RANK"] = "0"
    show_messages()
    log.info("%s", jobs[number])
    with signals_pass_jobs():
        return run_job(jobs[number])
