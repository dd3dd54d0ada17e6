"""Full OQC's gain over AFBO in every study of the paper's datasets, and what the correction of AFBO did to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oqc.paper.answer import in_units, interval
from oqc.paper.published import BASELINE, DATASETS, paper
from oqc.records.migrate import OLD_ORDER
from oqc.report.formats import signed
from oqc.report.markup import code
from oqc.report.stats import contrast
from oqc.report.views import Difference, RowView, StudyView

LAYER = "oqc_full"


class Gain(NamedTuple):
    study: str
    difference: Difference

    @property
    def old_order(self) -> bool:
        return self.difference.a.has_old_order

    @property
    def by_seed(self) -> list[float]:
        """One gain for each seed, so that two gains can be compared like two rows."""
        a, b = self.difference.a.by_seed, self.difference.b.by_seed
        return [a[seed] - b[seed] for seed in sorted(a.keys() & b.keys())]


def gains(views: Sequence[StudyView]) -> list[Gain]:
    """The gains, from the shortest training to the longest. Runs that two studies share count once."""
    found: dict[tuple[str, str], Gain] = {}
    for view in views:
        if not (view.started and view.split == "test") or view.unplanned or view.partial:
            continue
        a, b = _published(view, LAYER), _published(view, BASELINE)
        if a and b and a.has_old_order == b.has_old_order and (difference := view.difference(a, b)).contrast:
            found.setdefault((a.hash, b.hash), Gain(view.key, difference))
    return sorted(found.values(), key=lambda gain: (gain.difference.a.identity["epochs"], not gain.old_order))


def _published(view: StudyView, variant: str) -> RowView | None:
    """The study's row of that layer as the paper defines it, in either GCCM order."""
    row = view.find(variant)
    is_published = row and row.variant == variant and row.departures.keys() <= {"ffn.gccm_order"}
    return row if row and is_published and row.dataset in DATASETS else None


def correction(found: Sequence[Gain]) -> Iterator[str]:
    """Say whether the gain changed, for each pair of studies that differ only in the GCCM order."""
    by_study = {gain.study: gain for gain in found}
    for names in paper().corrected.items():
        old, new = map(by_study.get, names)
        if not (old and new and old.by_seed and new.by_seed):
            continue
        before, after = (signed(gain.difference.contrast.mean) for gain in (old, new) if gain.difference.contrast)
        yield (
            f"The gain was {before} in {code(old.study)}, with the {OLD_ORDER}. With the same model and recipe and the "
            f"corrected order, it is {after} in {code(new.study)}."
        )
        change, metric = contrast(new.by_seed, old.by_seed), new.difference.a.metric
        if not change.interval:
            yield "There are too few seeds to say whether the correction changed it."
            continue
        verdict = {"above": "The correction raised it", "below": "The correction lowered it"}
        lead = verdict.get(change.verdict(), "We find no clear effect of the correction")
        yield f"{lead}: the change is {in_units(change.mean, metric)} ({interval(change, metric)})."
