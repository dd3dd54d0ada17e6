"""A rough estimate of how long a comparison will take, from a few timed steps of each layer."""

from oqc.bench.meters import repeated, steps_for
from oqc.config.settings import Settings
from oqc.models.counting import count_macs
from oqc.models.seeding import seeded
from oqc.sweep.survey import Survey
from oqc.tasks import task_for
from oqc.training.memory import check_memory
from oqc.training.ranks import Ranks
from oqc.training.runtime import choose_device, choose_runtime, prepare_device
from oqc.training.step import TrainStep

_SECONDS_TIMED = 0.5


def expected_seconds(survey: Survey) -> float:
    """Estimate the time of the remaining runs, one after another and uncompiled."""
    sweep, (study,) = survey.sweep, survey.studies()
    decided, seconds = {row.name: row for row in study.rows}, 0.0
    for tuner in study.tuners:
        rows = [*(row for row in study.rows if row.trial_of == tuner.name), decided.get(tuner.name, tuner.untuned)]
        due = [job.settings for row in rows for job in sweep.jobs_of(row) if survey.need(job).action != "skip"]
        if due:
            seconds += _seconds_per_epoch(due[-1]) * sum(settings.epochs for settings in due)
    return seconds


def _seconds_per_epoch(settings: Settings) -> float:
    task, settings = task_for(settings), settings.model_copy(update={"compile": False})
    device = choose_device(settings.device)
    prepare_device(device)
    check_memory(settings, device.type)
    with seeded(0):
        model = task.build_for_training()
    runtime = choose_runtime(settings, device, macs=count_macs(model, task.random_batch(model, 1)[0]), examples=0)
    step, batch = TrainStep(model, settings, runtime, Ranks()), next(task.batches(model, device).epoch(0))
    timed = repeated(lambda: step(*batch, lr=0.0), device)
    steps, data = steps_for(timed, _SECONDS_TIMED), task.facts()
    # Evaluation has no backward pass, which is two thirds of a step.
    return timed(steps) / steps / (len(batch[0]) * settings.dataset.example_size) * (data.train + data.evaluated / 3)
