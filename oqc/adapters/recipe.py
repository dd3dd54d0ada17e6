"""What one call asks for: a kind of adapter, its sizes, its places and its options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oqc.config.adapter import checked_points
from oqc.errors import OQCError, suggest
from oqc.layers.hosts import ACTIVATIONS

Numbers = int | Sequence[int]
Sizes = Numbers | Mapping[str, Numbers]
Layers = Sequence[int] | Mapping[str, Sequence[int]]
Places = Sequence[str] | Mapping[str, Sequence[str]]

_BOTTLENECK = {"activation": "gelu", "scale": 1.0}
DEFAULTS: dict[str, dict[str, Any]] = {
    "pfeiffer": {"at": ["ffn"]} | _BOTTLENECK,
    "houlsby": {"at": ["attention", "ffn"]} | _BOTTLENECK,
    "parallel": {"at": ["ffn"]} | _BOTTLENECK,
    "lora": {"at": ["query", "value"], "alpha": None},
    "oqc": {"at": ["ffn"], "project": True, "gate": "scalar", "gate_init": -2.0},
    "cross_modal": {"activation": "relu", "scale": 1.0},
}


@dataclass(frozen=True)
class Recipe:
    """Plain values, with every default filled in, so that a stored one never changes its meaning."""

    kind: str
    options: dict[str, Any]
    reduction_factor: Sizes | None
    size: Sizes | None  # wins over `reduction_factor`
    layers: Layers | None = None
    places: Places | None = None
    pooling: bool = False  # whether a block that pools a tower's tokens is adapted too


def checked_options(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    if kind not in DEFAULTS:
        raise OQCError(f"There is no adapter {kind!r}. {suggest(str(kind), DEFAULTS)}")
    options = DEFAULTS[kind] | dict(given)
    for key in given.keys() - DEFAULTS[kind].keys():
        known = [*DEFAULTS[kind], "reduction_factor", "size", "layers", "places", "freeze", "heads"]
        raise OQCError(f"{kind} has no option {key}. {suggest(key, known)}")
    if options.get("activation", "gelu") not in ACTIVATIONS:
        raise OQCError(f"There is no activation {options['activation']}. Choose from: {', '.join(ACTIVATIONS)}.")
    for key in ("scale", "alpha"):
        if (value := options.get(key)) is not None and not (isinstance(value, int | float) and value > 0):
            raise OQCError(f"{key}={value!r} must be a positive number.")
    if "at" in options:
        options["at"] = checked_points(kind, listed(options["at"]), "at")
    return options


def listed(value: Any) -> list[Any]:
    """One name or number stands for a list of it."""
    return [value] if isinstance(value, str | int) else list(value)
