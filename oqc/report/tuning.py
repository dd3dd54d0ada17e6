"""What was tuned on a validation split, and where that was not enough."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from oqc.records.search import Criterion, Scores, as_point, as_setting, best, score, unexplored_sides
from oqc.report.views import LEARNING_RATE, Difference, RowView, StudyView, series_along


@dataclass(frozen=True)
class Tuning:
    name: str
    label: str
    trials: Mapping[str, RowView]  # by setting
    picked_by: Criterion = "loss"

    @cached_property
    def scores(self) -> Scores:
        return self.scored_by(self.picked_by)

    def scored_by(self, criterion: Criterion) -> Scores:
        """Score the trials that have ended. Settings that make the same run count once."""
        first: dict[str, str] = {}
        ended = ((s, row) for s, row in self.trials.items() if len(row.ended) and first.setdefault(row.hash, s) == s)
        return {s: score([row.measure(criterion).get(seed) for seed in row.ended.index], criterion) for s, row in ended}

    @property
    def edge(self) -> str:
        """The chosen values that lie at the edge of those tried. It is empty until all trials have ended."""
        if not all(len(row.ended) for row in self.trials.values()):
            return ""
        return as_setting({key: as_point(best(self.scores))[key] for key, _ in unexplored_sides(self.scores)})


def tunings(view: StudyView) -> list[Tuning]:
    """List the search of each row. Without a search, validation runs at several learning rates count as one."""
    trials: dict[str, dict[str, RowView]] = defaultdict(dict)
    for row in view.trials:
        trials[str(row.trial_of)][str(row.setting)] = row
    if not trials and view.split == "holdout":
        for name, rows in series_along(view.rows, LEARNING_RATE).items():
            trials[name] = {as_setting({LEARNING_RATE: row.identity[LEARNING_RATE]}): row for row in rows}
    criteria = {row.name: row.picked_by for row in view.study.rows}
    return [Tuning(name, view.label_of(name), rows, criteria.get(name, "loss")) for name, rows in trials.items()]


def tuning_notes(view: StudyView) -> Iterator[str]:
    found = tunings(view)
    if view.at_paper_size and not view.has_tuned_rate:
        yield "The learning rate was not tuned, and may suit some layers better than others."
    if view.trials and view.split == "test":
        epochs = {row.identity["epochs"] for row in view.trials}
        shorter = len(epochs) == 1 and epochs != {row.identity["epochs"] for row in view.rows}
        length = f" {epochs.pop()}-epoch" if shorter else ""
        others = [row.label for row in view.rows if row.picked_by != "loss"]
        by_loss = any(row.setting and row.picked_by == "loss" for row in view.rows) or not others
        criterion = "lowest loss" if by_loss else f"best {view.metric.noun}"
        yield f"Settings were chosen in{length} trials, by the {criterion} on a validation split."
        if others and by_loss:
            yield f"The searches of {', '.join(others)} went by {view.metric.noun} instead."
        followers = defaultdict(list)
        for row in (row for row in view.rows if row.tuned_as):
            followers[view.label_of(str(row.tuned_as))].append(row.label)
        yield from (f"The values chosen for {name} also serve {', '.join(names)}." for name, names in followers.items())
        if waiting := [each.label for each in found if each.name not in {row.name for row in view.rows}]:
            yield f"Not tuned yet: {', '.join(waiting)}."
    if edges := "; ".join(f"{each.label} ({each.edge})" for each in found if each.edge):
        remedy = " List more values, or raise study.search.extend." * bool(view.trials)
        yield f"Best at the edge of the values tried, so a better one may lie beyond: {edges}.{remedy}"


def untuned_notes(differences: Iterable[Difference]) -> Iterator[str]:
    if untuned := [each.label for each in differences if each.untuned]:
        yield (
            f"No verdict on {', '.join(untuned)}: the two layers had the same untuned learning rate, which may suit "
            f"only one of them. Tune each with oqc compare, or with a search over {LEARNING_RATE} in a study's file."
        )
