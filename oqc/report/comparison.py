"""One layer's place among others: its differences to each, as a table and a figure for a paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from oqc.records.leaderboard import Entry
from oqc.records.metric import Metric
from oqc.records.migrate import OLD_ORDER
from oqc.report.footnotes import LEAK_NOTE
from oqc.report.formats import counted, fixed, scaled, seed_list, signed, with_interval
from oqc.report.markup import Table, latex_figure, paragraph, table_forms
from oqc.report.output import Content
from oqc.report.protocol import Identity
from oqc.report.stats import Contrast, best_first, contrast
from oqc.report.tables import Column, best_in_bold, chosen_table, tuned_cell, tuned_header

_SIZES = {"params": "parameters", "macs": "multiply-adds"}
_SAME_SIZE = 0.02  # two layers that are each matched to within 1%


@dataclass(frozen=True)
class Comparison:
    key: str  # names its files
    subject: Entry
    baselines: Sequence[Entry]  # on the subject's seeds
    shipped: Sequence[str]  # the baselines that were not trained here
    trials: Identity  # the settings that all trials of the search share
    protocol: str
    split: str
    metric: Metric

    @cached_property
    def ranking(self) -> list[Entry]:
        return sorted(
            [self.subject, *self.baselines], key=lambda entry: best_first(entry.finished, self.metric, _diverged(entry))
        )

    @cached_property
    def _whole(self) -> list[Entry]:
        return [entry for entry in self.ranking if not _diverged(entry)]

    def lead_over(self, baseline: Entry) -> Contrast | None:
        """The subject minus the baseline. It is None if either diverged, and for the subject itself."""
        if baseline is self.subject or _diverged(baseline) or _diverged(self.subject):
            return None
        return contrast(self.subject.finished.values(), baseline.finished.values())

    def verdict(self, baseline: Entry) -> str:
        """Whether the subject is better or worse than the baseline."""
        if (lead := self.lead_over(baseline)) is None:
            return ""
        if (side := lead.verdict()) == "inconclusive":
            return side
        return "better" if (side == "above") == self.metric.higher_is_better else "worse"

    @property
    def summary(self) -> str:
        name, place = self.subject.name, self.ranking.index(self.subject) + 1
        if _diverged(self.subject):
            return f"{name} diverged, so it has no place."
        words = {"better": "Better than", "worse": "Worse than", "inconclusive": "Inconclusive against"}
        groups = {word: [e.name for e in self.ranking if self.verdict(e) == each] for each, word in words.items()}
        verdicts = (f"{word} {', '.join(names)}." for word, names in groups.items() if names)
        return " ".join([f"{name} takes place {place} of {len(self.ranking)} by mean {self.metric.label}.", *verdicts])

    def table(self, chosen: Sequence[str] = ()) -> Table:
        name, rows, metric = self.subject.name, self.ranking, self.metric
        columns: dict[str, Column[Entry]] = {
            metric.name: Column(metric.header(metric.name), best_in_bold(lambda e: e.finished, self._whole, metric)),
            "n": Column("n", lambda entry: str(len(entry.finished)), usual=False),
            "delta": Column(f"{name} − layer [95%]", lambda e: with_interval(self.lead_over(e), metric.digits)),
            "verdict": Column(f"{name} is", self.verdict),
            "tuned": Column(tuned_header(self.subject.setting), lambda e: tuned_cell(e.setting, e.at_edge)),
            "params": Column("Parameters", lambda entry: scaled(entry.params)),
            "hidden": Column("Hidden", lambda entry: fixed(entry.hidden, 0), usual=False),
            "macs": Column("Multiply-adds", lambda entry: scaled(entry.macs)),
        }
        layer: Column[Entry] = Column("Layer", _label, list(self._notes()))
        table = chosen_table(
            f"{name} among feed-forward layers: {self.split} {metric.noun}", layer, columns, chosen, rows
        )
        return replace(table, caption=f"{self.split.capitalize()} {metric.noun} of {name} and {self._others}.")

    @property
    def _others(self) -> str:
        others = counted(len(self.baselines), "other feed-forward layer")
        return f"{others} at matched {self._matched}" if self._matched else others

    def _excess(self, size: str, baseline: Entry) -> float:
        return float(getattr(self.subject, size) / getattr(baseline, size) - 1)

    @property
    def _matched(self) -> str | None:
        """The size that all layers share, if there is one."""
        alike = (size for size in _SIZES if all(abs(self._excess(size, r)) <= _SAME_SIZE for r in self.baselines))
        return next(map(_SIZES.get, alike), None)

    def _notes(self) -> Iterator[str]:
        yield f"Protocol: {self.protocol}."
        yield f"Last epoch, mean ± sample standard deviation over {counted(len(self.subject.by_seed), 'seed')}."
        length = f" of {counted(self.trials['epochs'], 'epoch')}" if "epochs" in self.trials else ""
        split = f"{100 * self.trials['holdout']:g}% of the training {self.metric.examples}"
        yield f"Each layer was tuned in trials{length}, by the lowest loss on a validation split of {split}."
        if others := [entry.name for entry in self.ranking if entry.picked_by != "loss"]:
            yield f"The searches of {', '.join(others)} went by {self.metric.noun} instead."
        if self.subject.leaked:
            yield LEAK_NOTE
        if not self._matched:
            farthest = max(self.baselines, key=lambda baseline: abs(self._excess("params", baseline)))
            gaps = (f"{signed(100 * self._excess(size, farthest), 0)}% {word}" for size, word in _SIZES.items())
            yield f"Not matched in size: {self.subject.name} has {' and '.join(gaps)} against {farthest.name}."
        yield "Each difference has Welch's 95% interval over the seeds, with no correction for their number."
        for entry in filter(_diverged, self.ranking):
            lost = seed_list(entry.by_seed.keys() - entry.finished.keys())
            yield f"{entry.name} diverged on {lost}, and is not compared."
        if edge := [entry.name for entry in self.ranking if entry.at_edge]:
            yield f"Best at the edge of the values tried, so a better one may lie beyond: {', '.join(edge)}."
        if self.shipped:
            yield f"From the leaderboard that ships with oqc: {', '.join(self.shipped)}."
        if len(setups := sorted({setup for entry in self.ranking for setup in entry.setups})) > 1:
            yield f"The runs differ in hardware or precision: {'; '.join(setups)}."

    def files(self, chosen: Sequence[str] = ()) -> dict[str, Content]:
        caption = (
            f"{self.subject.name} against {self._others}. Left: {self.split} {self.metric.noun}, with one "
            "standard deviation. Right: the differences, each with its 95% interval. Small dots are seeds."
        ) + f" {self.subject.leaked:,} test {self.metric.examples} leaked into training." * bool(self.subject.leaked)
        caption += f" AFBO has the {OLD_ORDER}." * any(entry.old_order for entry in self.ranking)
        texts = table_forms(self.key, [self.table(chosen)])
        texts[f"{self.key}.md"] += f"\n![The comparison]({self.key}.png)\n\n{paragraph(caption)}\n"
        texts[f"{self.key}.tex"] += "\n" + latex_figure(self.key, caption)
        return {**texts, **{f"{self.key}.{kind}": partial(self._picture, kind) for kind in ("pdf", "png")}}

    def _picture(self, suffix: str) -> bytes:
        from oqc.report.figures import plots, style

        leads = [self.lead_over(entry) for entry in self.ranking]
        draw = partial(plots.comparison, ranking=self.ranking, leads=leads, subject=self.subject, metric=self.metric)
        return style.render(draw, "", self.key)[suffix]


def _label(entry: Entry) -> str:
    return entry.name + f" ({OLD_ORDER})" * entry.old_order + " (diverged)" * _diverged(entry)


def _diverged(entry: Entry) -> bool:
    return None in entry.by_seed.values()
