"""Full OQC's gain over AFBO in every study of the paper's datasets, and what the correction of AFBO did to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oqc.paper.answer import in_units, interval
from oqc.paper.published import BASELINE, DATASETS
from oqc.records.leaderboard import STUDIES
from oqc.records.migrate import OLD_ORDER
from oqc.report.formats import signed
from oqc.report.markup import code
from oqc.report.protocol import apart_from
from oqc.report.stats import weighted_contrast
from oqc.report.views import LEARNING_RATE, Difference, RowView, StudyView

LAYER = "oqc_full"


class Gain(NamedTuple):
    study: str
    difference: Difference

    @property
    def old_order(self) -> bool:
        return self.difference.a.has_old_order


def gains(views: Sequence[StudyView]) -> list[Gain]:
    """The gains, from the shortest training to the longest. Runs that two studies share count once."""
    found: dict[tuple[str, str], Gain] = {}
    for view in views:
        is_bundled = view.of_paper or view.study.name in STUDIES.values()  # their rows share a protocol
        if not (is_bundled and view.started and view.split == "test") or view.unplanned or view.partial:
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
    """Say whether the gain changed, for each pair of studies that differ only in the GCCM order and in tuning."""
    in_old_order = {_recipe(gain): gain for gain in found if gain.old_order}
    for new in (gain for gain in found if not gain.old_order):
        if not (old := in_old_order.get(_recipe(new))):
            continue
        before, after = (signed(gain.difference.contrast.mean) for gain in (old, new) if gain.difference.contrast)
        yield (
            f"The gain was {before} in {code(old.study)}, with the {OLD_ORDER}. With the corrected order and the same "
            f"model, data and length of training, it is {after} in {code(new.study)}."
        )
        rows = (new.difference.a, new.difference.b, old.difference.a, old.difference.b)
        change = weighted_contrast(
            [(sign, row.by_seed.values()) for sign, row in zip((1, -1, -1, 1), rows, strict=True)]
        )
        if not change.interval:
            yield "There are too few seeds to say whether the correction changed it."
            continue
        verdict = {"above": "The correction raised it", "below": "The correction lowered it"}
        lead, metric = verdict.get(change.verdict(), "We find no clear effect of the correction"), rows[0].metric
        yield f"{lead}: the change is {in_units(change.mean, metric)} ({interval(change, metric)})."


def _recipe(gain: Gain) -> str:
    return apart_from(gain.difference.a.identity, "ffn.gccm_order", "model.name", LEARNING_RATE)
