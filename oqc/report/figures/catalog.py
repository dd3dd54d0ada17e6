"""Which figures a study has, with their captions and what they show. A check of the text needs no matplotlib."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from oqc.records.folder import RunFolder
from oqc.report.formats import file_name
from oqc.report.groups import ScalingPoint
from oqc.report.output import Content
from oqc.report.tuning import tunings
from oqc.report.views import RANK_KEYS, RowView, StudyView, series_along

_PLOTS = "oqc.report.figures.plots"
_BANDS = "Lines are means, and bands run from the lowest seed to the highest."
_BARS = "Bars are one standard deviation over seeds."

# A title and an explanation, by the name of the function in plots.py that draws the figure.
KINDS = {
    "scores": ("{noun}", "Means with one standard deviation, and a dot for each seed."),
    "differences": (
        "Differences",
        "Bars are Welch's intervals. For A − B, the small dots are A's seeds minus B's mean.",
    ),
    "curves": ("Learning curves", f"{_BANDS} A row that was evaluated only at its end has a single point on the left."),
    "tuning": (
        "Validation loss against the tuned value",
        "A ring marks each row's best trial. Trials that diverged have no point.",
    ),
    "ranks": ("{noun} against rank", _BANDS),
    "trainable": ("{noun} against trainable parameters", _BARS),
    "scaling": ("{noun} against multiply-adds", _BARS),
    "overlap": ("Overlap before and after the projection", _BANDS),
    "geometry": ("Effective rank against class separation", _BARS),
    "gates": ("Gate use", _BANDS),
}


@dataclass(frozen=True)
class Picture:
    view: StudyView
    kind: str
    arguments: Sequence[Any]

    @property
    def name(self) -> str:
        kind = file_name(self.view.metric.noun) if self.kind == "scores" else self.kind
        return f"{self.view.key}-{kind}"

    @property
    def title(self) -> str:
        return KINDS[self.kind][0].format(noun=self.view.metric.noun.capitalize())

    @property
    def explanation(self) -> str:
        return KINDS[self.kind][1]

    @property
    def files(self) -> dict[str, Content]:
        # A figure may be shown without its page, so its title names the study.
        caveats = ", ".join(filter(None, (self.view.scope, *self.view.flaws)))
        source = self.view.study.name if self.kind == "scaling" else self.view.title
        title = f"{self.title}: {source}" + f" ({caveats})" * bool(caveats)
        return drawn_later(self.name, title, self.kind, *self.arguments)


def drawn_later(name: str, title: str, kind: str, *arguments: Any, module: str = _PLOTS) -> dict[str, Content]:
    """The PDF and the PNG of what the function `kind` of `module` draws. Only writing one of them loads matplotlib."""

    @cache
    def rendered() -> dict[str, bytes]:
        from oqc.report.figures.style import render

        return render(lambda figure: getattr(import_module(module), kind)(figure, *arguments), title, name)

    return {f"{name}.pdf": lambda: rendered()["pdf"], f"{name}.png": lambda: rendered()["png"]}


def pictures(view: StudyView) -> Iterator[Picture]:
    rows = [row for row in view.rows if row.by_seed and not row.trial_of]  # trials show in `tuning` alone

    def having(*analyses: str) -> list[RowView]:
        return [row for row in rows if all(row.layers(f"analyses.{name}") for name in analyses)]

    logged = [row for row in rows if any(RunFolder(path).metrics.exists() for path in row.ended["folder"])]
    content: dict[str, Sequence[Any]] = {
        "scores": [rows if len(rows) > 1 else []],
        "differences": [view.differences],
        "curves": [logged if any(row.identity.get("epochs") != 1 for row in logged) else []],
        "tuning": [[each for each in tunings(view) if each.scores and view.split == "holdout"]],
        "ranks": [series_along(rows, *RANK_KEYS), view.baseline],
        "trainable": [rows if view.has_frozen_weights else []],
        "scaling": [[point for row in view.all_sizes if (point := _scaling_point(row))], view.metric],
        "overlap": [having("overlap.after")],
        "geometry": [having("effective_rank", "separation")],
        "gates": [having("gate.mean")],
    }
    return (Picture(view, kind, arguments) for kind, arguments in content.items() if view.started and arguments[0])


def _scaling_point(row: RowView) -> ScalingPoint | None:
    if not row.by_seed or row.seeds("diverged"):
        return None
    return ScalingPoint(row.label, row.variant, row.mixes_tokens, row.first("macs"), row.by_seed)
