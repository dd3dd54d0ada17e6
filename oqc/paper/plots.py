"""Drawing the figures that span studies. Each function fills the figure that it is given."""

from collections.abc import Sequence
from dataclasses import replace

from matplotlib.figure import Figure

from oqc.paper.gains import LAYER, Gain
from oqc.paper.published import BASELINE, DATASETS, dataset_name, paper
from oqc.records.migrate import OLD_ORDER
from oqc.report.figures.marks import Mark, difference_mark, list_differences, write_beside
from oqc.report.figures.plots import scores
from oqc.report.figures.style import GUIDE, legend, variant_look
from oqc.report.formats import capitalized, counted, signed
from oqc.report.views import StudyView


def gains(figure: Figure, found: Sequence[Gain]) -> None:
    def mark_of(gain: Gain) -> Mark:
        row = gain.difference.a
        depth, width, epochs = (row.identity[key] for key in ("model.depth", "model.width", "epochs"))
        label = f"{counted(epochs, 'epoch')} of {DATASETS[row.dataset]}, {depth}×{width}\n{gain.study}"
        mark = difference_mark(label, row.variant, row.by_seed, gain.difference.contrast, row.metric)
        return replace(mark, hollow=gain.old_order)

    marks = list(map(mark_of, found))
    figure.set_figheight(1.0 + 0.34 * len(marks))
    list_differences(axes := figure.subplots(), marks, "Gain in test top-1 (points)")
    write_beside(axes, marks)
    for old in sorted({gain.old_order for gain in found}):
        label, style = capitalized(OLD_ORDER) if old else "Corrected order", variant_look(LAYER)
        axes.plot([], [], label=label, markerfacecolor="white" if old else style["color"], **style)
    for dataset, name in DATASETS.items():
        if theirs := paper().gain(dataset, LAYER, BASELINE):
            axes.axvline(theirs, linestyle="--", label=f"The paper on {name}: {signed(theirs)}", **GUIDE)
    legend(figure, [axes])


def leaderboards(figure: Figure, views: Sequence[StudyView]) -> None:
    scores(figure, *([row for row in view.rows if row.by_seed] for view in views))
    for axes, view in zip(figure.axes, views, strict=True):
        better = "higher" if view.metric.higher_is_better else "lower"
        axes.set_title(", ".join([dataset_name(view.rows[0]), *view.flaws]) + f" ({better} is better)")
