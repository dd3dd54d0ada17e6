"""`results/paper.yaml`: the paper's figures and claims, and which of our configurations are its variants."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import yaml
from pydantic import BaseModel

from oqc.files import bundled
from oqc.report.formats import fixed
from oqc.report.protocol import Identity
from oqc.report.views import RowView, StudyView

DEPTH, WIDTH, RANK = 8, 256, 56
BASELINE = "afbo"
DATASETS = {"cifar100": "CIFAR-100", "tinyimagenet": "TinyImageNet"}  # those of the paper

# A variant's name alone is not enough: `ffn=oqc_lr ffn.project=false` keeps the name and is another model.
_AFBO = {"ffn.host": "afbo", "ffn.spatial": True, "ffn.gccm_order": "by_linear"}
_COMPLEMENT = _AFBO | {"ffn.project": True, "ffn.feature": "quadratic"}
AXES: dict[str, dict[str, Any]] = {
    "mlp": {"ffn.host": "mlp", "ffn.space": None},
    "swiglu": {"ffn.host": "swiglu", "ffn.space": None},
    "afbo": _AFBO | {"ffn.space": None},
    "oqc_full": _COMPLEMENT | {"ffn.space": "hidden", "ffn.gate": "scalar"},
    "oqc_lr": _COMPLEMENT | {"ffn.space": "rank", "ffn.gate": "scalar"},
    "oqc_static": _COMPLEMENT | {"ffn.space": "rank", "ffn.gate": "channel"},
    "oqc_dynamic": _COMPLEMENT | {"ffn.space": "rank", "ffn.gate": "token"},
}
FAMILY = ("oqc_full", "oqc_lr", "oqc_static", "oqc_dynamic")


class PaperFigure(BaseModel):
    dataset: str
    variant: str
    top1: float
    std: float
    images_per_second: float | None = None

    @property
    def cell(self) -> str:
        return f"{fixed(self.top1)} ± {fixed(self.std)}"


Side = str | dict[str, float]  # a row's name, or several with their weights


def weights(side: Side) -> dict[str, float]:
    return {side: 1.0} if isinstance(side, str) else side


class Claim(BaseModel, extra="forbid"):
    number: str
    statement: str
    explanation: str = ""
    studies: list[str] = []
    benchmark: str | None = None  # the model whose benchmarks test it, in place of studies
    comparisons: list[list[Side]]
    measure: str = "top1"
    digits: int = 2
    above: float = 0.0
    below: float | None = None

    @property
    def bound(self) -> float:
        return self.above if self.below is None else self.below

    @property
    def side(self) -> str:
        """The side of the bound on which the claim puts its comparisons."""
        return "above" if self.below is None else "below"

    def margin(self, value: float) -> float:
        """How far a value lies on the claimed side."""
        return value - self.bound if self.side == "above" else self.bound - value


class Question(BaseModel, extra="forbid"):
    text: str
    studies: list[str]
    comparisons: list[tuple[str, str]]


class Paper(BaseModel):
    source: str
    protocol: str
    figures: list[PaperFigure]
    studies: list[str]
    table: dict[str, dict[str, str]]  # size -> dataset -> study
    claims: list[Claim]
    questions: list[Question]
    wording: dict[str, str]  # what a sentence calls a row, where its label would not do
    pages: list[str]

    def figure(self, dataset: str, variant: str) -> PaperFigure | None:
        return next((f for f in self.figures if (f.dataset, f.variant) == (dataset, variant)), None)

    def gain(self, dataset: str, a: Side, b: Side) -> float | None:
        top1 = {figure.variant: figure.top1 for figure in self.figures if figure.dataset == dataset}
        if a == b or not top1.keys() >= {*weights(a), *weights(b)}:
            return None
        first, second = (sum(weight * top1[name] for name, weight in weights(side).items()) for side in (a, b))
        return first - second


@cache
def paper() -> Paper:
    return Paper.model_validate(yaml.safe_load(bundled("results/paper.yaml").read_bytes()))


def is_of_paper(view: StudyView) -> bool:
    """Whether a table is one of the paper's studies, or has single runs of the paper's layers on its datasets."""
    variants = {row.variant for row in view.rows}
    own_work = not variants <= AXES.keys() or any(row.identity.get("dataset.kind") == "folder" for row in view.rows)
    if view.unplanned:
        return not own_work and bool(variants & {"afbo", *FAMILY}) and all(row.dataset in DATASETS for row in view.rows)
    return view.study.paper_protocol or (view.study.name in paper().studies and not own_work)


def study_named(views: Iterable[StudyView], name: str) -> StudyView | None:
    """The test runs of a bundled study as its file defines it: with no overrides, and on the complete data."""
    whole = (view for view in views if view.split == "test" and not view.study.overrides and not view.partial)
    return next((view for view in whole if view.study.name == name), None)


def departures(variant: str, identity: Identity) -> dict[str, Any]:
    """Return the settings in which a configuration differs from the size-matched variant that it is named after."""
    if variant not in AXES:
        return {}
    expected = AXES[variant] | {"ffn.match": True, "ffn.hidden": None}
    changed = {key: identity[key] for key, value in expected.items() if identity.get(key, value) != value}
    if variant in FAMILY and "ffn.space" not in identity:
        changed["ffn.space"] = None
    rank, width = identity.get("ffn.rank"), identity.get("model.width")
    if rank and width and abs(rank - width * RANK / WIDTH) >= 1:
        changed["ffn.rank"] = rank
    return changed


def dataset_name(row: RowView) -> str:
    return (DATASETS | {"wikitext2": "WikiText-2"}).get(row.dataset, row.dataset)


def has_papers_shape(identity: Identity) -> bool:
    return (identity.get("model.depth"), identity.get("model.width")) == (DEPTH, WIDTH)


def paper_figure(row: RowView) -> PaperFigure | None:
    same = not row.departures and row.split == "test" and row.identity.get("model.readout") != "last"
    return paper().figure(row.dataset, row.variant) if same else None


def paper_cell(row: RowView) -> str:
    return theirs.cell if (theirs := paper_figure(row)) else ""


def paper_note(comparable: bool) -> str:
    apart = "" if comparable else ", and are not comparable with this protocol"
    return f"The paper's figures ({paper().source}) are for a {paper().protocol}{apart}."
