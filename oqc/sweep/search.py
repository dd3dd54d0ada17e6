"""A study's search: each row tries the same values on held-out training images, and is tested with its best."""

from collections.abc import Callable, Sequence
from statistics import fmean

from oqc.records.result import Result
from oqc.records.study import Row, Search, Study
from oqc.sweep.rows import compose_row


def trials(name: str, overrides: Sequence[str], seeds: Sequence[int], search: Search) -> list[Row]:
    """The rows that stand for the row `name` until they have decided it."""
    return [
        compose_row(
            [*overrides, setting, f"holdout={search.holdout}"],
            search.seeds,
            f"{name} {setting}",
            setting=setting,
            trial_of=name,
            if_best=compose_row([*overrides, setting], seeds, name, setting=setting),
        )
        for setting in dict.fromkeys(f"{search.key}={value}" for value in search.values)
    ]


def decided(study: Study, results_of: Callable[[Row], list[Result | None]]) -> Study:
    """The study with each row whose trials have all ended. A diverged run scores zero; of equals, the first wins."""
    winners = []
    for name in dict.fromkeys(row.trial_of for row in study.rows if row.trial_of):
        tried = [(row, results_of(row)) for row in study.rows if row.trial_of == name]
        if all(all(results) for _, results in tried):
            best, _ = max(tried, key=lambda trial: fmean(result.top1 or 0 for result in trial[1] if result))
            winners.append(best.if_best)
    return study.model_copy(update={"rows": [*study.rows, *winners]})
