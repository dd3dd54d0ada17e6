"""How long a comparison will take, from a few timed steps of each layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from oqc.bench.meters import steps_for
from oqc.bench.ours import our_contenders
from oqc.config.settings import Settings
from oqc.data.dataset import Dataset
from oqc.data.load import load
from oqc.data.subsets import select
from oqc.sweep.jobs import Job
from oqc.sweep.pool import Shares, default_launcher, divide_machine
from oqc.sweep.survey import Survey
from oqc.training.runtime import choose_device, prepare_device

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
    data, paces = load(due[0].settings.dataset, due[0].settings.data_dir), dict[str, _Pace]()

    def seconds(job: Job) -> float:
        if (layer := layer_of.get(job.row, job.row)) not in paces:
            paces[layer] = _Pace(job.settings, data)
        return paces[layer].seconds(job.settings)

    with _threads(shares.threads):
        rounds = [[seconds(job) for job in due if job.is_trial == trials] for trials in (True, False)]
    return sum(_side_by_side(each, shares.workers) for each in rounds)


class _Pace:
    """A layer's seconds for an image, in training and in evaluation."""

    def __init__(self, settings: Settings, data: Dataset) -> None:
        self.data = data
        prepare_device(device := choose_device(settings.device))
        batch = min(settings.batch_size, len(self.data.train))
        eager = settings.model_copy(update={"compile": False, "batch_size": batch})
        bare, fed = our_contenders("", eager, len(self.data.classes), device, with_loop=True)
        assert fed.train and bare.inference
        steps = steps_for(fed.train, _SECONDS_TIMED)
        self.training, self.evaluation = (timed(steps) / steps / batch for timed in (fed.train, bare.inference))

    def seconds(self, settings: Settings) -> float:
        subsets = {name: getattr(settings, name) for name in ("train_subset", "test_subset", "holdout")}
        trained, evaluated = select(self.data, **subsets)
        return _SETUP_SECONDS + settings.epochs * (len(trained) * self.training + len(evaluated) * self.evaluation)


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
