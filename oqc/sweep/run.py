"""A whole sweep: skip what has finished, run the rest, and say how it went."""

import logging
from collections.abc import Callable

from oqc.errors import OQCError
from oqc.sweep import triage
from oqc.sweep.cluster import submit
from oqc.sweep.execute import Outcome, report, run_in_turn
from oqc.sweep.jobs import Job, Sweep
from oqc.sweep.pool import POOLS, run_side_by_side
from oqc.training.deadline import Deadline
from oqc.training.ranks import Ranks, is_shared, is_speaker
from oqc.training.runtime import choose_device

log = logging.getLogger(__name__)


def run_sweep(sweep: Sweep, deadline: Deadline | None, show_messages: Callable[[], None]) -> list[Outcome]:
    """An outcome for each job. `show_messages` sets up the log in a launcher's processes."""
    jobs, launcher = sweep.jobs, sweep.launcher
    on_cluster = launcher is not None and launcher.kind not in POOLS
    if launcher and is_shared():
        raise OQCError("torchrun shares one run among processes, and a launcher starts many runs. Use one of them.")
    if on_cluster and deadline:
        raise OQCError("A cluster's jobs start when it lets them. Use hydra.launcher.timeout_min, not --max-minutes.")
    ranks = Ranks.join(choose_device(jobs[0].settings.device)) if is_shared() else Ranks()

    results = ranks.agree(lambda: triage.finished(jobs))
    if results:
        log.info("Skipped: %s already run.", "it has" if len(jobs) == 1 else f"{len(results)} of {len(jobs)} have")
    outcomes = {place: report(jobs[place], result) for place, result in results.items()}
    places = [place for place in range(len(jobs)) if place not in results]
    if len(jobs) > 1 or launcher or sweep.plans:  # a lone run finds out by itself, and looks at its data once
        lacking = ranks.agree(lambda: triage.lacking([jobs[place] for place in places], run_here=not on_cluster))
        outcomes |= {places[index]: "failed" for index in lacking}
        places = [place for place in places if place not in outcomes]
    elif places:  # but it would find out about its folder only after fetching the data
        ranks.agree(lambda: triage.check_writable(jobs[0].settings.output_dir))

    if is_speaker() and (places or results):
        _store_plans(sweep, needed=bool(places))
    if pending := [jobs[place] for place in places]:
        if launcher is None:
            ended = run_in_turn(pending, deadline, alone=len(jobs) == 1)
        elif on_cluster:
            ended = submit(launcher, pending, show_messages)
        else:
            ended = run_side_by_side(launcher, pending, len(jobs), deadline, show_messages)
        outcomes |= zip(places, ended, strict=True)
    if is_speaker() and set(outcomes.values()) <= {"done", "diverged"}:
        _end_rerun(jobs)
    return [outcomes[place] for place in range(len(jobs))]


def _store_plans(sweep: Sweep, needed: bool) -> None:
    try:
        for plan, output_dir in sweep.plans:
            plan.write(output_dir)
    except OQCError:
        if needed:  # else this is a look at finished runs, which may be read-only
            raise


def _end_rerun(jobs: list[Job]) -> None:
    """From here on, `rerun=true` means all of them again."""
    for job in jobs:
        if job.folder.rerun_mark.exists():
            job.folder.rerun_mark.unlink(missing_ok=True)
