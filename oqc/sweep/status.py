"""What a sweep has done so far, read from its folders."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from oqc.errors import OQCError
from oqc.sweep.jobs import Job


def describe(jobs: Sequence[Job]) -> str:
    """A line for each row with the state of each seed, the cause of each failure, and the totals."""
    rows: dict[tuple[str, str], list[str]] = {}
    causes, totals = [], Counter[str]()
    for job in jobs:
        folder = job.folder
        state = folder.state()
        totals[state] += 1
        stem = folder.path.name.rpartition("-")[0]
        rows.setdefault((job.row, stem), []).append(f"seed {job.settings.seed} {state:<11}")
        if state == "failed":
            with suppress(OSError):  # gone when the run has just been taken up again
                causes.append(f"{folder.path.name}: {folder.failure.read_text('utf-8', 'replace').strip()}")
        elif state == "damaged":
            try:
                folder.read_result()
            except OQCError as error:
                causes.append(str(error))
    width = max(len(row) for row, _ in rows)
    lines = [f"{row:<{width}}  {' '.join(cells)} {stem}" for (row, stem), cells in rows.items()]
    total = ", ".join(f"{count} {state}" for state, count in totals.items())
    return "\n".join([*lines, *causes, f"{len(jobs)} run{'s' * (len(jobs) != 1)}: {total}."])
