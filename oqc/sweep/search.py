"""A study's search: each row tries the grid on the validation split, steps outward, and is tested with its best."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import Any

from oqc.config.compose import Template, compose_template
from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.records.result import Result
from oqc.records.search import Criterion, Point, Search, as_point, as_setting, best, score, unexplored_sides
from oqc.records.study import Row, Study
from oqc.sweep.rows import compose_row, refuse_mixed_seeds, row_of
from oqc.tasks import task_for

ResultsOf = Callable[[Row], list[Result | None]]


class Tuner:
    """The search of one row. It keeps the rows that it has composed, because it is asked after each round of runs."""

    def __init__(self, row: Row, overrides: Sequence[str], search: Search) -> None:
        self.name, self.label, self.seeds, self.tuned_as = row.name, row.label, row.seeds, row.tuned_as
        self.overrides, self.search = overrides, search
        points = [dict(zip(search.grid, values, strict=True)) for values in product(*search.grid.values())]
        self._first, self._rows = points[0], dict[tuple[str, bool], Row | None]()
        self.untuned = self._tested(self._first)  # the row at the grid's first point
        trials = {} if self.tuned_as else {as_setting(point): self._trial(point) for point in points}
        self.grid = list(trials.values())
        self._rows |= {(setting, False): trial for setting, trial in trials.items()}

    def further_rows(self, results_of: ResultsOf, earlier_rows: Sequence[Row]) -> list[Row]:
        """The trials beyond the grid that the results call for and, once all have ended, the row that is tested."""
        made, criterion = self._resume(earlier_rows, results_of)
        trials = due = list({trial.setting: trial for trial in [*made, *self.grid]}.values())
        scores: dict[str, float] = {}
        while due:
            results = {str(trial.setting): results_of(trial) for trial in due}
            if not all(map(all, results.values())):
                break
            for setting, runs in results.items():
                scores[setting] = score([getattr(run, criterion) for run in runs], criterion)
            tried = {trial.hash for trial in trials}
            steps = (self._steps(as_point(best(scores)), key, side) for key, side in unexplored_sides(scores))
            due = list(filter(None, (next((row for row in rows if row.hash not in tried), None) for rows in steps)))
            trials = [*trials, *due]
        in_grid = {trial.setting for trial in self.grid}
        further = [trial for trial in trials if trial.setting not in in_grid]
        if due or min(scores.values()) == math.inf:
            return further
        return [*further, self.tested_at(best(scores), criterion)]

    def _resume(self, earlier_rows: Sequence[Row], results_of: ResultsOf) -> tuple[list[Row], Criterion]:
        """The stored trials that still count, and their criterion. A choice thus holds until a new trial beats it."""
        stored = [row for row in earlier_rows if row.trial_of == self.name]
        made = []
        for row in stored:
            point = as_point(str(row.setting))
            is_allowed = point.keys() == self._first.keys() and all(
                point[key] in self._listed(key) for key in self.search.not_extended
            )
            trial = self.row_at(point, tested=False) if is_allowed else None
            if trial and trial.hash == row.hash and all(results_of(trial)):
                made.append(trial)
        chosen = next((row for row in earlier_rows if row.name == self.name), None)
        return made, chosen.picked_by if chosen and len(made) == len(stored) else "loss"

    def tested_at(self, setting: str, criterion: Criterion) -> Row:
        row = self.row_at(as_point(setting), tested=True)
        assert row
        return row.model_copy(update={"picked_by": criterion})

    def _listed(self, key: str) -> set[Any]:
        return {as_point(str(trial.setting))[key] for trial in self.grid}

    def _steps(self, centre: Point, key: str, side: int) -> Iterator[Row]:
        """The trials on one side of `centre`, nearest first, as far as the config allows the values."""
        values: list[Any] = sorted(self._listed(key))
        extend = 0 if key in self.search.not_extended else self.search.extend
        outward = islice(_continued(values[::side]), len(values) + extend)
        for value in (value for value in outward if (value - centre[key]) * side > 0):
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
            if row := self._rows[key]:
                refuse_mixed_seeds(row, row.seeds)
        return self._rows[key]

    def _tested(self, point: Point) -> Row:
        facts = {"label": self.label, "setting": as_setting(point), "tuned_as": self.tuned_as}
        return compose_row(self._with(point), self.seeds, self.name, **facts)

    def _trial(self, point: Point) -> Row:
        search, setting = self.search, as_setting(point)
        template = compose_template([*self._with(point), f"holdout={search.holdout}"])
        if search.length < 1:
            template = Template(template.values | {"epochs": self._trial_epochs(template.settings(search.seeds[0]))})
        name, label = f"{self.name} {setting}", self.label and f"{self.label} ({setting})"
        return row_of(template, search.seeds, name, label=label, setting=setting, trial_of=self.name)

    def _trial_epochs(self, settings: Settings) -> int:
        steps_per_epoch = max(1, task_for(settings).planned_examples() // settings.batch_size)
        fewest = min(math.ceil(self.search.least_steps / steps_per_epoch), settings.epochs)
        return max(1, fewest, round(self.search.length * settings.epochs))

    def _with(self, point: Point) -> list[str]:
        return [*self.overrides, *(f"{key}={value}" for key, value in point.items())]


def _continued(values: list[Any]) -> Iterator[Any]:
    """The values, and then ever more at their spacing, until the numbers overflow."""
    yield from values
    with suppress(OverflowError):
        while len(values) > 1:
            values = [values[-1], _beyond(*values[-2:])]
            yield values[-1]


def _beyond(inner: Any, outer: Any) -> Any:
    """The next value keeps the ratio of the two where that is possible, and otherwise their difference."""
    if isinstance(inner, int) and isinstance(outer, int):
        return outer**2 // inner if min(inner, outer) > 0 and outer**2 % inner == 0 else 2 * outer - inner
    return float(f"{outer**2 / inner if min(inner, outer) > 0 else 2 * outer - inner:.4g}")


def decided(study: Study, results_of: ResultsOf) -> Study:
    """The study with the rows that the results so far call for."""
    searched = {
        tuner.name: tuner.further_rows(results_of, study.earlier_rows) for tuner in study.tuners if not tuner.tuned_as
    }
    rows = list(study.rows)
    for tuner in study.tuners:
        if tuner.tuned_as:
            chosen = (row for row in searched[tuner.tuned_as] if not row.trial_of)
            rows += [tuner.tested_at(row.setting, row.picked_by) for row in chosen]
        else:
            rows += searched[tuner.name]
    return study.model_copy(update={"rows": rows})


def dropped_rows(study: Study) -> Iterator[Row]:
    """The rows that the search had called for when its plan was last stored, and does not call for now."""
    tuners, hashes = {tuner.name: tuner for tuner in study.tuners}, {row.hash for row in study.rows}
    for row in study.earlier_rows:
        if row.hash not in hashes and row.setting and (tuner := tuners.get(row.trial_of or row.name)):
            with suppress(OQCError):  # the file may no longer allow that setting
                if again := tuner.row_at(as_point(row.setting), tested=not row.trial_of):
                    yield again.model_copy(update={"seeds": row.seeds})
