"""What `oqc compare` gives for a paper: one table and its figures, for the comparisons at all sizes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from oqc.records.leaderboard import Entry
from oqc.records.metric import Metric
from oqc.records.migrate import OLD_ORDER
from oqc.records.search import as_point
from oqc.report.comparison import Comparison, flagged_label
from oqc.report.costs import COST_COLUMNS
from oqc.report.figures.catalog import drawn_later
from oqc.report.footnotes import LEAK_NOTE, coverage, init_notes
from oqc.report.formats import counted, fixed, scaled, seed_list, signed, with_interval
from oqc.report.groups import ScalingPoint
from oqc.report.markup import Table, latex_figure, paragraph, table_forms
from oqc.report.output import Content
from oqc.report.protocol import Identity
from oqc.report.tables import Column, best_mean, chosen_table, common_keys, score_cell, tuned_cell, tuned_header

_SIZES = {"params": "parameters", "macs": "multiply-adds"}
_SAME_SIZE = 0.02  # two layers that are each matched to within 1%

Line = tuple[Comparison, Entry]


@dataclass(frozen=True)
class Exhibit:
    key: str  # names its files
    comparisons: Sequence[Comparison]  # one for each size
    trials: Identity  # the settings that all trials of the searches share
    protocol: str

    @property
    def summary(self) -> str:
        return "\n".join(comparison.summary for comparison in self.comparisons)

    @property
    def _subject(self) -> Entry:
        return self.comparisons[0].subject

    @property
    def _metric(self) -> Metric:
        return self.comparisons[0].metric

    @cached_property
    def _entries(self) -> list[Entry]:
        return [entry for comparison in self.comparisons for entry in comparison.ranking]

    @cached_property
    def _parts(self) -> dict[str, list[Line]]:
        """The lines of the table and the figure, by the heading above them."""
        return {
            ", ".join(filter(None, (comparison.size, name))): [(comparison, entry) for entry in group]
            for comparison in self.comparisons
            for name, group in comparison.groups.items()
        }

    def table(self, chosen: Sequence[str] = ()) -> Table:
        name, metric, settings = self._subject.label, self._metric, [entry.setting for entry in self._entries]
        keys, short = common_keys(settings), self.comparisons[0].short_name
        intervals = [
            "Each difference has Welch's 95% interval over the seeds.",
            *[f"Ours is {name}."] * (short != name),
        ]

        def column(header: str, cell: Callable[[Comparison, Entry], str], **options: Any) -> Column[Line]:
            return Column(header, lambda line: cell(*line), **options)

        columns = {
            metric.name: column(metric.header(metric.name), _score),
            "n": column("n", lambda _, entry: str(len(entry.finished)), usual=False),
            "delta": column(f"{short} − layer [95%]", _lead, notes=intervals),
            "verdict": column(f"{short} is", Comparison.verdict, notes=intervals),
            "tuned": column(tuned_header(settings), lambda _, entry: tuned_cell(entry.setting, keys, entry.at_edge)),
            "trials": column("Trials", lambda _, entry: str(entry.trials)),
            "params": column("Parameters", lambda _, entry: scaled(entry.params)),
            "hidden": column("Hidden", lambda _, entry: fixed(entry.hidden, 0), usual=False),
            "macs": column("Multiply-adds", lambda _, entry: scaled(entry.macs)),
        }
        measured = list(self._by_size(lambda comparison: iter([comparison.costs.note] if comparison.costs else [])))
        for key, header in COST_COLUMNS.items():
            columns[key] = column(header, partial(_cost, key), notes=measured)
        layer = column("Layer", lambda _, entry: flagged_label(entry), notes=list(self._notes()))
        table = chosen_table(
            f"{name} among feed-forward layers: test {metric.noun}", layer, columns, chosen, self._parts
        )
        caption = f"Test {metric.noun} of {name} and {self._others}."
        has_intervals = columns["delta"].header in table.header or columns["verdict"].header in table.header
        return replace(table, caption=f"{caption} {coverage(metric, 'test')}" if has_intervals else caption)

    @property
    def _others(self) -> str:
        others = counted(len({entry.name for entry in self._entries}) - 1, "other feed-forward layer")
        matched = {_matched(comparison) for comparison in self.comparisons}
        return f"{others} at matched {matched.pop()}" if len(matched) == 1 and all(matched) else others

    def _notes(self) -> Iterator[str]:
        metric = self._metric
        yield f"Protocol: {self.protocol}."
        yield f"Last epoch, mean ± sample standard deviation over {counted(len(self._subject.by_seed), 'seed')}."
        length = f" of {counted(self.trials['epochs'], 'epoch')}" if "epochs" in self.trials else ""
        split = f"{100 * self.trials['holdout']:g}% of the training {metric.examples}"
        yield f"Each layer was tuned in trials{length}, by the lowest loss on a validation split of {split}."
        yield from init_notes({entry.label: entry.init for entry in self._entries})
        if self._subject.leaked:
            yield LEAK_NOTE
        yield from self._by_size(_remarks)
        if len(setups := sorted({setup for entry in self._entries for setup in entry.setups})) > 1:
            yield f"The runs differ in hardware or precision: {'; '.join(setups)}."

    def _by_size(self, notes: Callable[[Comparison], Iterator[str]]) -> Iterator[str]:
        return (f"{each.size}: " * bool(each.size) + note for each in self.comparisons for note in notes(each))

    def files(self, chosen: Sequence[str] = ()) -> dict[str, Content]:
        subject, metric = self._subject, self._metric
        flaws = f" {subject.leaked:,} test {metric.examples} leaked into training." * bool(subject.leaked)
        flaws += f" AFBO has the {OLD_ORDER}." * any(entry.old_order for entry in self._entries)
        figures: dict[str, tuple[str, str, Any]] = {
            self.key: (
                f"{subject.label} against {self._others}. Left: test {metric.noun}, with one standard deviation. "
                "Right: the differences, each with its 95% interval. Small dots are seeds: on the right, those of "
                f"{subject.label} minus the other layer's mean. {coverage(metric, 'test')}",
                "comparison",
                self._parts,
            )
        }
        if len(self.comparisons) > 1:
            whole = (entry for entry in self._entries if not entry.diverged)
            figures[f"{self.key}-scaling"] = (
                f"Test {metric.noun} against the model's multiply-adds for one example, with each layer tuned at each "
                "size. Bars are one standard deviation over the seeds.",
                "scaling",
                [ScalingPoint(e.label, e.variant, e.mixes_tokens, e.macs, e.finished) for e in whole],
            )
        texts, pictures = table_forms(self.key, [self.table(chosen)]), dict[str, Content]()
        for name, (caption, kind, content) in figures.items():
            texts[f"{self.key}.md"] += f"\n![The {kind} figure]({name}.png)\n\n{paragraph(caption + flaws)}\n"
            texts[f"{self.key}.tex"] += "\n" + latex_figure(name, caption + flaws)
            pictures |= drawn_later(name, "", kind, content, metric)
        return {**texts, **pictures}


def _score(comparison: Comparison, entry: Entry) -> str:
    best = best_mean((each.finished for each in comparison.group_of(entry)[1] if not each.diverged), comparison.metric)
    return score_cell(entry.finished, None if entry.diverged else best, comparison.metric, entry.leaked)


def _lead(comparison: Comparison, entry: Entry) -> str:
    return with_interval(comparison.lead_over(entry), comparison.metric.digits)


def _cost(column: str, comparison: Comparison, entry: Entry) -> str:
    return comparison.costs.cell(column, entry.hash) if comparison.costs else ""


def _excess(comparison: Comparison, size: str, other: Entry) -> float:
    return float(getattr(comparison.subject, size) / getattr(other, size) - 1)


def _matched(comparison: Comparison) -> str | None:
    """The measure of size in which all layers are alike, if there is one."""
    others = comparison.others
    alike = (size for size in _SIZES if all(abs(_excess(comparison, size, other)) <= _SAME_SIZE for other in others))
    return next(map(_SIZES.get, alike), None)


def _remarks(comparison: Comparison) -> Iterator[str]:
    ranking = comparison.ranking
    if others := [entry.label for entry in ranking if entry.picked_by != "loss"]:
        yield f"The searches of {', '.join(others)} went by {comparison.metric.noun}, not by the loss."
    keys = common_keys(entry.setting for entry in ranking)
    for entry in (entry for entry in ranking if len(as_point(entry.setting)) > len(keys)):
        yield f"{entry.label} had more keys tuned, in {entry.trials} trials, which chose {entry.setting}."
    if not _matched(comparison):
        farthest = max(comparison.others, key=lambda other: abs(_excess(comparison, "params", other)))
        gaps = (f"{signed(100 * _excess(comparison, size, farthest), 0)}% {word}" for size, word in _SIZES.items())
        yield f"Not matched in size: {comparison.subject.label} has {' and '.join(gaps)} against {farthest.label}."
    for entry in (entry for entry in ranking if entry.diverged):
        lost = seed_list(entry.by_seed.keys() - entry.finished.keys())
        yield f"{entry.label} diverged on {lost}, and is not compared."
    if edge := [entry.label for entry in ranking if entry.at_edge]:
        yield f"Best at the edge of the values tried, so a better one may lie beyond: {', '.join(edge)}."
    if comparison.shipped:
        yield f"From the leaderboard that ships with oqc: {', '.join(comparison.shipped)}."
