"""What the paper gives: its figures, and which of our configurations are its variants."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml
from pydantic import BaseModel

from oqc.files import bundled

DEPTH, WIDTH, RANK = 8, 256, 56

# A variant's name alone is not enough: `ffn=oqc_lr ffn.project=false` keeps the name and is another model.
_AFBO = {"ffn.host": "afbo", "ffn.spatial": True}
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


class Paper(BaseModel):
    source: str
    protocol: str
    figures: list[PaperFigure]

    def figure(self, dataset: str, variant: str) -> PaperFigure | None:
        return next((f for f in self.figures if (f.dataset, f.variant) == (dataset, variant)), None)


@cache
def paper() -> Paper:
    return Paper.model_validate(yaml.safe_load(bundled("results/paper.yaml").read_bytes()))


def departures(variant: str, identity: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in which a configuration is not the variant that it is named after, at matched size."""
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
