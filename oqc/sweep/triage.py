"""Before any job starts: which have finished already, and which lack something that they need."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from oqc.config.settings import Settings
from oqc.data.catalog import OFFICIAL
from oqc.data.copies import find_copies
from oqc.data.prepare import prepare
from oqc.errors import OQCError
from oqc.files import is_writable
from oqc.models.build import build_model, seeded
from oqc.records.result import Result
from oqc.sweep.jobs import Job
from oqc.training.earlier import changes, origin_of, warn_of_changes
from oqc.training.loggers import check_logger
from oqc.training.provenance import code_fingerprint
from oqc.training.runtime import choose_device

log = logging.getLogger(__name__)


def finished(jobs: Sequence[Job]) -> dict[int, Result]:
    """The results of the jobs that have nothing left to do, by their place. No data is fetched for them."""
    results: dict[int, Result] = {}
    code: dict[str, dict[str, str]] = {}
    data: dict[object, dict[str, str]] = {}
    for place, job in enumerate(jobs):
        folder, settings = job.folder, job.settings
        if folder.state() not in ("done", "diverged") or folder.checkpoints():
            continue
        if settings.rerun and not folder.rerun_mark.exists():
            continue
        result, source = folder.read_result(), (settings.dataset, settings.data_dir)
        if result.hash not in code:
            code[result.hash] = _code_now(settings, result.data.classes)
        if source not in data:
            data[source] = _data_now(settings)
        if changed := changes(origin_of(result), code[result.hash] | data[source]):
            if settings.rerun:
                continue
            warn_of_changes(folder, changed)
        elif settings.analyze and not result.analyses and folder.weights.exists():
            continue
        results[place] = result
    return results


def _code_now(settings: Settings, classes: int) -> dict[str, str]:
    try:
        with seeded(0):
            return {"model code": code_fingerprint(build_model(settings, classes))}
    except (Exception, SystemExit):  # a finished run stands, also where its layer or backbone is not at hand
        return {}


def _data_now(settings: Settings) -> dict[str, str]:
    """Empty where there is no copy to compare with."""
    dataset, official = settings.dataset, OFFICIAL.get(settings.dataset.kind)
    with suppress(OQCError, OSError):
        if not official or dataset.path or find_copies(official, settings.data_dir):
            return {"data": prepare(dataset, settings.data_dir).contents.fingerprint}
    return {}


def lacking(jobs: Sequence[Job], *, run_here: bool) -> set[int]:
    """The places of the jobs that cannot start. What several need is tried once, and missed once.

    This also prepares the data, so that a cluster's nodes need no network.
    """
    tried: dict[object, str | None] = {}
    problems: dict[int, str] = {}
    for place, job in enumerate(jobs):
        for need, provide in _needs(job.settings, run_here).items():
            if need not in tried:
                tried[need] = _problem(provide)
            if problem := tried[need]:
                problems[place] = problem
                break
    for problem, count in Counter(problems.values()).items():
        log.error("%s%s", problem, f"\n{count} runs were not started for that." if count > 1 else "")
    return set(problems)


def _needs(settings: Settings, run_here: bool) -> dict[object, Callable[[], object]]:
    """The quick ones first."""
    return {
        ("folder", settings.output_dir): lambda: check_writable(settings.output_dir),
        ("logger", settings.logger): lambda: check_logger(settings),
        ("device", settings.device): lambda: run_here and choose_device(settings.device),
        ("data", settings.dataset, settings.data_dir): lambda: prepare(settings.dataset, settings.data_dir),
    }


def _problem(provide: Callable[[], object]) -> str | None:
    try:
        provide()
    except OQCError as error:
        return str(error)
    except OSError as error:
        return f"{error}. Check the disk and the folder's permissions, then run the same command again."
    return None


def check_writable(folder: Path) -> None:
    if not is_writable(folder):
        raise OQCError(f"Cannot write to {folder}. Choose another output_dir.")
