"""How long a comparison will take, from a few timed steps of each layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from oqc.bench.meters import repeated, steps_for
from oqc.models.counting import count_macs
from oqc.models.seeding import seeded
from oqc.records.result import DataFacts
from oqc.sweep.jobs import Job
from oqc.sweep.pool import Shares, default_launcher, divide_machine
from oqc.sweep.survey import Survey
from oqc.tasks import task_for
from oqc.tasks.base import Task
from oqc.training.ranks import Ranks
from oqc.training.runtime import choose_device, choose_runtime, prepare_device
from oqc.training.step import TrainStep

_SECONDS_TIMED = 0.5
_SETUP_SECONDS = 1  # of a run: its model, probes and files


def expected_seconds(survey: Survey) -> float:
    """Of the trials that are due and the runs that follow them. Steps are timed uncompiled, so long runs take less."""
    sweep, (study,) = survey.sweep, survey.studies()
    due = [job for job in sweep.jobs([study]) if survey.need(job).action != "skip"]
    decided = {row.name for row in study.rows}
    due += [job for tuner in study.tuners if tuner.name not in decided for job in sweep.jobs_of(tuner.untuned)]
    if not due:
        return 0
    launcher = sweep.launcher or default_launcher(sweep.jobs())
    shares = Shares(1, torch.get_num_threads(), 0)
    if launcher.kind in ("joblib", "submitit_local"):
        shares = divide_machine(launcher, due, len(sweep.jobs()))
    layer_of = {row.name: row.trial_of or row.name for row in study.rows}
    paces: dict[str, tuple[float, float]] = {}
    sizes: dict[object, DataFacts] = {}

    def seconds(job: Job) -> float:
        settings, task = job.settings, task_for(job.settings)
        if (layer := layer_of.get(job.row, job.row)) not in paces:
            paces[layer] = _pace(task)
        if (split := (settings.holdout, settings.train_subset, settings.test_subset)) not in sizes:
            sizes[split] = task.facts()
        (training, evaluation), data = paces[layer], sizes[split]
        return _SETUP_SECONDS + settings.epochs * (data.train * training + data.evaluated * evaluation)

    with _threads(shares.threads):
        rounds = [[seconds(job) for job in due if job.is_trial == trials] for trials in (True, False)]
    return sum(_side_by_side(each, shares.workers) for each in rounds)


def _pace(task: Task) -> tuple[float, float]:
    """A layer's seconds for one example, in training and in evaluation."""
    settings = task.settings.model_copy(update={"compile": False})
    prepare_device(device := choose_device(settings.device))
    with seeded(0):
        model = task.build_for_training()
    macs = count_macs(model, task.random_batch(model, 1)[0])
    runtime = choose_runtime(settings, device, macs=macs, examples=0)
    step, batch = TrainStep(model, settings, runtime, Ranks()), next(task.batches(model, device).epoch(0))
    training = repeated(lambda: step(*batch, lr=0.0), device)
    steps = steps_for(training, _SECONDS_TIMED)
    seconds = training(steps) / steps / len(batch[0])
    return seconds, seconds / 3  # the backward pass costs twice the forward


def _side_by_side(seconds: Sequence[float], workers: int) -> float:
    busy = [0.0] * workers
    for each in seconds:
        busy[busy.index(min(busy))] += each
    return max(busy)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
