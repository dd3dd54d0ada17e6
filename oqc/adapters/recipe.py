"""What one call asks for: a kind of adapter, its sizes, its places and its options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Numbers = int | Sequence[int]
Sizes = Numbers | Mapping[str, Numbers]
Layers = Sequence[int] | Mapping[str, Sequence[int]]
Places = Sequence[str] | Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Recipe:
    """It is saved with the adapters. All defaults are filled in, so that a new default cannot change its meaning."""

    kind: str
    options: dict[str, Any]
    reduction_factor: Sizes | None
    size: Sizes | None  # takes precedence over `reduction_factor`
    layers: Layers | None = None
    places: Places | None = None
    pooling: bool = False  # whether an attention-pooling block at the end of a tower is adapted too
    dropout: float = 0.0
