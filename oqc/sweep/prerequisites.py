"""What jobs need before they can start. A need that several share is checked once and reported once."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.files import is_writable
from oqc.sweep.jobs import Job
from oqc.tasks import task_for
from oqc.training.loggers import check_logger
from oqc.training.runtime import choose_device

log = logging.getLogger(__name__)


def startable(jobs: Sequence[Job], tried: dict[object, str | None], *, run_here: bool) -> list[Job]:
    """The jobs that can start; the others are reported. It prepares the data, so a cluster's nodes need no network.

    `tried` keeps the outcome of each prerequisite from one round of a sweep to the next.
    """
    ready, problems = [], Counter[str]()
    for job in jobs:
        for name, provide in _prerequisites(job.settings, run_here).items():
            if name not in tried:
                tried[name] = _problem(provide)
            if problem := tried[name]:
                problems[problem] += 1
                break
        else:
            ready.append(job)
    for problem, count in problems.items():
        log.error("%s%s", problem, f"\n{count} runs were not started for this reason." if count > 1 else "")
    return ready


def _prerequisites(settings: Settings, run_here: bool) -> dict[object, Callable[[], object]]:
    """Return a check for each prerequisite, the quick ones first."""
    data = settings.model_dump(include={"dataset", "data_dir", "augment"})
    return {
        ("folder", settings.output_dir): lambda: _check_writable(settings.output_dir),
        ("logger", settings.logger): lambda: check_logger(settings),
        ("device", settings.device): lambda: run_here and choose_device(settings.device),
        ("data", str(data)): lambda: task_for(settings).announce(),
    }


def _problem(provide: Callable[[], object]) -> str | None:
    try:
        provide()
    except OQCError as error:
        return str(error)
    except OSError as error:
        return f"{error}. Check the disk and the folder's permissions, then run the same command again."
    return None


def _check_writable(folder: Path) -> None:
    if not is_writable(folder):
        raise OQCError(f"Cannot write to {folder}. Choose another output_dir.")
