"""What was tuned on holdout, and where that was not enough."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from oqc.records.search import Scores, as_point, as_setting, best, open_sides
from oqc.report.views import RATE, Difference, RowView, StudyView, series_along


@dataclass(frozen=True)
class Tuning:
    name: str
    trials: Mapping[str, RowView]  # by setting

    @cached_property
    def scores(self) -> Scores:
        """Of the trials that have ended. Settings that make the same run count once."""
        first: dict[str, str] = {}
        ended = ((s, row) for s, row in self.trials.items() if len(row.ended) and first.setdefault(row.hash, s) == s)
        return {setting: sum(row.top1.values()) / len(row.ended) for setting, row in ended}

    @property
    def edge(self) -> str:
        """The part of the best setting that lacks a worse neighbour. Empty while trials are open."""
        if not all(len(row.ended) for row in self.trials.values()):
            return ""
        return as_setting({key: as_point(best(self.scores))[key] for key, _ in open_sides(self.scores)})


def tunings(view: StudyView) -> list[Tuning]:
    """Those of the study's search. Without one, holdout rows that differ in the rate alone are a search by hand."""
    trials: dict[str, dict[str, RowView]] = defaultdict(dict)
    for row in view.trials:
        trials[str(row.trial_of)][str(row.setting)] = row
    if not trials and view.split == "holdout":
        for name, rows in series_along(view.rows, RATE).items():
            trials[name] = {as_setting({RATE: row.identity[RATE]}): row for row in rows}
    return [Tuning(name, rows) for name, rows in trials.items()]


def tuning_notes(view: StudyView) -> Iterator[str]:
    found = tunings(view)
    if view.trials and view.split == "test":
        epochs = {row.identity["epochs"] for row in view.trials}
        shorter = len(epochs) == 1 and epochs != {row.identity["epochs"] for row in view.rows}
        length = f" {epochs.pop()}-epoch" if shorter else ""
        yield f"Each row was tuned by{length} trials on held-out training images, and then trained with its best."
        if waiting := [each.name for each in found if each.name not in {row.name for row in view.rows}]:
            yield f"Not tuned yet: {', '.join(waiting)}."
    if edges := "; ".join(f"{each.name} ({each.edge})" for each in found if each.edge):
        remedy = " A larger study.search.extend goes further." * bool(view.trials)
        yield f"Best at the edge of the values tried, so a better one may lie beyond: {edges}.{remedy}"


def untuned_notes(differences: Iterable[Difference]) -> Iterator[str]:
    if untuned := [each.label for each in differences if each.untuned]:
        yield (
            f"No verdict on {', '.join(untuned)}: different hosts share one untuned rate, which may suit only one. "
            f"Tune each with the command oqc compare, or with a search over {RATE} in a study's file."
        )
