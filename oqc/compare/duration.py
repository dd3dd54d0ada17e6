"""A rough estimate of how long a comparison will take, from a few timed steps of each layer."""

from oqc.bench.meters import repeated, steps_for
from oqc.bench.ours import step_on_noise
from oqc.config.settings import Settings
from oqc.sweep.survey import Survey
from oqc.tasks import task_for
from oqc.training.memory import check_memory
from oqc.training.runtime import choose_device, prepare_device

_SECONDS_TIMED = 0.5


def expected_seconds(survey: Survey) -> float:
    """Estimate the time of the remaining runs, one after another and uncompiled."""
    seconds = 0.0
    for study in survey.studies():
        decided = {row.name: row for row in study.rows}
        for tuner in study.tuners:
            rows = [*(row for row in study.rows if row.trial_of == tuner.name), decided.get(tuner.name, tuner.untuned)]
            jobs = (job for row in rows for job in survey.sweep.jobs_of(row))
            if due := [job.settings for job in jobs if survey.need(job).action != "skip"]:
                seconds += _seconds_per_epoch(due[-1]) * sum(settings.epochs for settings in due)
    return seconds


def _seconds_per_epoch(settings: Settings) -> float:
    prepare_device(device := choose_device(settings.device))
    check_memory(settings, device.type)
    examples = task_for(settings).planned_examples()
    batch_size = max(1, min(settings.batch_size, examples))
    eager = settings.model_copy(update={"compile": False, "batch_size": batch_size})
    step = step_on_noise(eager, device, examples).step
    steps = steps_for(timed := repeated(step, device), _SECONDS_TIMED)
    return timed(steps) / steps * examples / batch_size
