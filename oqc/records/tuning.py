"""Deciding a study's search from the records of its trials."""

from dataclasses import replace
from statistics import fmean

from oqc.config.study import Row, Study
from oqc.records.folder import RunFolder
from oqc.records.identity import run_path


def tuned(study: Study) -> Study:
    """The study with a test row for each row whose trials have all ended. Of equals, the first value wins."""
    decided = []
    for name in study.spec.rows if study.candidates else ():
        scores = {trial.name: _score(trial) for trial in study.rows if trial.trial_of == name}
        known = {trial: score for trial, score in scores.items() if score is not None}
        if len(known) == len(scores):
            decided.append(study.candidates[max(known, key=known.__getitem__)])
    return replace(study, rows=[*study.rows, *decided])


def _score(trial: Row) -> float | None:
    """Mean holdout accuracy, with a diverged run as zero. None while a seed has not ended."""
    folders = [RunFolder(run_path(trial.settings.model_copy(update={"seed": seed}))) for seed in trial.seeds]
    if any(folder.state() not in ("done", "diverged") for folder in folders):
        return None
    return fmean(folder.read_result().top1 or 0.0 for folder in folders)
