"""Each job as a task of one Slurm array, through submitit."""

import logging
import math
import os
import shutil
from collections.abc import Sequence

import submitit
import torch
from submitit.core.utils import FailedJobError, UncompletedJobError

from oqc.errors import OQCError
from oqc.messages import show_messages
from oqc.sweep.execute import Outcome, run_job
from oqc.sweep.jobs import Job
from oqc.sweep.launcher import MAX_REQUEUES, Launcher

log = logging.getLogger(__name__)

# submitit takes these keys as they are, and all others with `slurm_` in front.
_COMMON = (
    "timeout_min",
    "cpus_per_task",
    "gpus_per_node",
    "tasks_per_node",
    "mem_gb",
    "nodes",
    "name",
    "stderr_to_stdout",
)


def run_on_slurm(launcher: Launcher, jobs: Sequence[Job]) -> list[Outcome]:
    if not shutil.which("sbatch"):
        raise OQCError("There is no sbatch here. Run this on a login node, or use hydra/launcher=joblib.")
    options, logs = dict(launcher.options), launcher.log_folder(jobs[0].settings.output_dir)
    del options["submitit_folder"]
    requeues = options.pop("max_num_timeout") or MAX_REQUEUES
    executor = submitit.AutoExecutor(logs, "slurm", slurm_max_num_timeout=requeues)
    executor.update_parameters(**{key if key in _COMMON else f"slurm_{key}": value for key, value in options.items()})
    log.info("Submitting %d jobs, with logs in %s. They go on if you stop this command.", len(jobs), logs)
    try:
        submitted = executor.map_array(_Task(), jobs)
    except FailedJobError as error:
        raise OQCError(f"Slurm refused the jobs: {error}") from error
    outcomes: list[Outcome] = []
    for job, task in zip(jobs, submitted, strict=True):
        try:
            outcomes.append(task.results()[0])
        except UncompletedJobError as error:
            log.error("%s: %s", job, " ".join(str(error).splitlines()[:2]))
            outcomes.append("failed")
    return outcomes


class _Task(submitit.helpers.Checkpointable):
    def __call__(self, job: Job) -> Outcome:
        if int(os.environ.get("SLURM_NTASKS", 1)) > 1:  # the job's tasks are the ranks of one run
            submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
            if torch.cuda.device_count() == 1:  # with gpus_per_task, each sees its own alone
                os.environ["LOCAL_RANK"] = "0"
        show_messages()
        log.info("%s", job)
        return run_job(job, math.inf)
