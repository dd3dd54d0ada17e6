"""One layer's place among others at one model size, and its difference to each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from oqc.records.leaderboard import Entry
from oqc.records.metric import Metric
from oqc.records.migrate import OLD_ORDER
from oqc.report.costs import Costs
from oqc.report.groups import in_groups
from oqc.report.stats import Contrast, best_first, contrast

_LONGEST_IN_A_HEADER = 12


@dataclass(frozen=True, eq=False)
class Comparison:
    subject: Entry
    others: Sequence[Entry]  # on the subject's seeds
    metric: Metric
    size: str = ""  # names the model, where there are several
    shipped: Sequence[str] = ()  # the labels of the others that were not trained here
    costs: Costs | None = None

    @property
    def short_name(self) -> str:
        """What a header or an axis calls the subject. A long label there would not fit the page."""
        return self.subject.label if len(self.subject.label) <= _LONGEST_IN_A_HEADER else "Ours"

    @cached_property
    def ranking(self) -> list[Entry]:
        return sorted([self.subject, *self.others], key=lambda e: best_first(e.finished, self.metric, e.diverged))

    @cached_property
    def groups(self) -> dict[str, list[Entry]]:
        return in_groups(self.ranking)

    def group_of(self, entry: Entry) -> tuple[str, list[Entry]]:
        return next((name, group) for name, group in self.groups.items() if entry in group)

    def lead_over(self, other: Entry) -> Contrast | None:
        """The subject minus the other. It is None if either diverged, and for the subject itself."""
        if other is self.subject or other.diverged or self.subject.diverged:
            return None
        return contrast(self.subject.finished.values(), other.finished.values())

    def verdict(self, other: Entry) -> str:
        """Whether the subject is better or worse than the other."""
        if (lead := self.lead_over(other)) is None:
            return ""
        if (side := lead.verdict()) == "inconclusive":
            return side
        return "better" if (side == "above") == self.metric.higher_is_better else "worse"

    @property
    def summary(self) -> str:
        start = f"{self.size}: " * bool(self.size) + self.subject.label
        if self.subject.diverged:
            return f"{start} diverged, so it has no place."
        name, group = self.group_of(self.subject)
        own, overall = (f"{each.index(self.subject) + 1} of {len(each)}" for each in (group, self.ranking))
        place = f"{own} among the {name}, and {overall} among all," if name else overall
        words = {"better": "Better than", "worse": "Worse than", "inconclusive": "Inconclusive against"}
        labels = {word: [e.label for e in self.ranking if self.verdict(e) == each] for each, word in words.items()}
        verdicts = (f"{word} {', '.join(some)}." for word, some in labels.items() if some)
        return " ".join([f"{start} takes place {place} by mean {self.metric.label}.", *verdicts])


def flagged_label(entry: Entry) -> str:
    return entry.label + f" ({OLD_ORDER})" * entry.old_order + " (diverged)" * entry.diverged
