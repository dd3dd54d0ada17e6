"""The report's figures: those of each study, and two that span studies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oqc.paper.gains import gains
from oqc.records.migrate import OLD_ORDER
from oqc.report.collection import Collection
from oqc.report.figures.catalog import KINDS, Picture, drawn_later, pictures
from oqc.report.output import Content
from oqc.report.views import StudyView

# A page folds the other figures away, and a brief report leaves them out.
MAIN = ("scores", "differences", "scaling", "curves", "tuning", "ranks", "trainable")

_PLOTS = "oqc.paper.plots"


class Overview(NamedTuple):
    name: str
    title: str
    explanation: str
    files: dict[str, Content]


def pictures_of(view: StudyView, collection: Collection) -> list[Picture]:
    return [picture for picture in pictures(view) if collection.brief is None or picture.kind in MAIN]


def gains_figure(collection: Collection) -> Overview | None:
    if not collection.of_paper or len(found := gains(collection.views)) < 2:
        return None
    title = "Full OQC's gain over AFBO in every study on images"
    explanation = (
        "Bars are Welch's intervals. Small dots are full OQC's seeds, minus AFBO's mean. The studies also differ in "
        "their data and their model, so this does not isolate the effect of longer training."
    )
    if any(gain.old_order for gain in found):
        explanation += f" Hollow marks have the {OLD_ORDER}, in which AFBO paired its channels wrongly."
    return Overview("gains", title, explanation, drawn_later("gains", title, "gains", found, module=_PLOTS))


def leaderboards(views: Sequence[StudyView]) -> list[StudyView]:
    return [view for view in views if view.is_leaderboard and any(row.by_seed for row in view.rows)]


def leaderboards_figure(collection: Collection) -> Overview | None:
    if not collection.of_paper or not (views := leaderboards(collection.views)):
        return None
    files = drawn_later("leaderboards", "", "leaderboards", views, module=_PLOTS)
    return Overview("leaderboards", "The bundled layers at matched parameters", KINDS["scores"][1], files)


def figure_files(collection: Collection) -> dict[str, Content]:
    return {name: content for figure in _figures(collection) for name, content in figure.files.items()}


def _figures(collection: Collection) -> Iterator[Picture | Overview]:
    yield from (picture for view in collection.written for picture in pictures_of(view, collection))
    yield from filter(None, (gains_figure(collection), leaderboards_figure(collection)))
