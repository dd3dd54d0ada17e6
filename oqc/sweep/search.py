"""A study's search: each row tries the grid on holdout, goes on outward, and is tested with its best."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from statistics import fmean
from typing import Any

from oqc.errors import OQCError
from oqc.records.result import Result
from oqc.records.search import Point, Search, as_point, as_setting, best, open_sides
from oqc.records.study import Row, Study
from oqc.sweep.rows import compose_row

ResultsOf = Callable[[Row], list[Result | None]]


class Tuner:
    """The search of one row. What it has composed it keeps, as it is asked again after each round of runs."""

    def __init__(self, name: str, overrides: Sequence[str], seeds: Sequence[int], search: Search) -> None:
        self.name, self.overrides, self.seeds, self.search = name, overrides, seeds, search
        points = [dict(zip(search.grid, values, strict=True)) for values in product(*search.grid.values())]
        self._first, self._rows = points[0], dict[tuple[str, bool], Row | None]()
        self.untuned = self._tested(self._first)  # the row at the grid's first point
        self.grid = list({as_setting(point): self._trial(point) for point in points}.values())

    def further_rows(self, results_of: ResultsOf, extend: int) -> list[Row]:
        """The trials beyond the grid that are called for by now and, once none is open, the row that is tested."""
        trials, due = list(self.grid), self.grid
        scores: dict[str, float] = {}
        while due:
            for trial in due:
                if not all(results := results_of(trial)):
                    return trials[len(self.grid) :]
                scores[str(trial.setting)] = fmean(result.top1 or 0 for result in results if result)
            tried = {trial.hash for trial in trials}
            steps = (self._steps(as_point(best(scores)), key, side, extend) for key, side in open_sides(scores))
            due = list(filter(None, (next((row for row in rows if row.hash not in tried), None) for rows in steps)))
            trials += due
        chosen = self.row_at(as_point(best(scores)), tested=True)
        return [*trials[len(self.grid) :], *filter(None, [chosen])]

    def _steps(self, centre: Point, key: str, side: int, extend: int) -> Iterator[Row]:
        """The trials on one side of `centre`, nearest first, as far as the config allows the values."""
        values: list[Any] = sorted({as_point(str(trial.setting))[key] for trial in self.grid})
        for _ in range(extend):
            values = [_beyond(values[1], values[0]), *values, _beyond(values[-2], values[-1])]
        for value in (value for value in values[::side] if (value - centre[key]) * side > 0):
            if not (trial := self.row_at(centre | {key: value}, tested=False)):
                return
            yield trial

    def row_at(self, point: Point, *, tested: bool) -> Row | None:
        """A row composed while the sweep is under way. None for a trial of a value that is not valid."""
        if (key := (as_setting(point), tested)) not in self._rows:
            if self._tested(self._first).hash != self.untuned.hash:
                raise OQCError(f"The config of {self.name} has changed since this command began. Run it again.")
            self._rows[key] = self._tested(point) if tested else None
            with suppress(OQCError):
                self._rows[key] = self._rows[key] or self._trial(point)
        return self._rows[key]

    def _tested(self, point: Point) -> Row:
        return compose_row(self._with(point), self.seeds, self.name, setting=as_setting(point))

    def _trial(self, point: Point) -> Row:
        search, setting = self.search, as_setting(point)
        own = [*self._with(point), f"holdout={search.holdout}"]
        if search.length < 1:
            own.append(f"epochs={max(1, round(search.length * self.untuned.identity['epochs']))}")
        return compose_row(own, search.seeds, f"{self.name} {setting}", setting=setting, trial_of=self.name)

    def _with(self, point: Point) -> list[str]:
        return [*self.overrides, *(f"{key}={value}" for key, value in point.items())]


def _beyond(inner: Any, outer: Any) -> Any:
    """The next value: by the ratio of the two where that can be, else by their difference."""
    if isinstance(inner, int) and isinstance(outer, int):
        return outer**2 // inner if min(inner, outer) > 0 and outer**2 % inner == 0 else 2 * outer - inner
    return float(f"{outer**2 / inner if min(inner, outer) > 0 else 2 * outer - inner:.4g}")


def decided(study: Study, results_of: ResultsOf) -> Study:
    """The study with the rows that the results so far call for."""
    extend = study.search.extend if study.search else 0
    further = [row for tuner in study.tuners for row in tuner.further_rows(results_of, extend)]
    return study.model_copy(update={"rows": [*study.rows, *further]})
