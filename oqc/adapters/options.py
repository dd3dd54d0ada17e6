"""The options of each kind of adapter. The trainer's configs use them too, so this module must not import torch."""

from collections.abc import Mapping
from typing import Any, get_args

from oqc.errors import OQCError, suggest
from oqc.layers.catalog import Activation, GateKind


class Options:
    """The type of every option. An option is None where the kind of adapter does not have it."""

    at: list[str] | None = None
    activation: Activation | None = None
    scale: float | None = None
    alpha: float | None = None  # None also stands for LoRA's rank
    project: bool | None = None
    gate: GateKind | None = None
    gate_init: float | None = None


DEFAULTS: dict[str, dict[str, Any]] = {
    "pfeiffer": {"at": ["ffn"], "activation": "gelu", "scale": 1.0},
    "houlsby": {"at": ["attention", "ffn"], "activation": "gelu", "scale": 1.0},
    "parallel": {"at": ["ffn"], "activation": "gelu", "scale": 1.0},
    "lora": {"at": ["query", "value"], "alpha": None},
    "oqc": {"at": ["ffn"], "project": True, "gate": "scalar", "gate_init": -2.0},
    "cross_modal": {"activation": "relu", "scale": 1.0},
}

_SUBLAYERS = ("attention", "ffn")
_LORA_TARGETS = ("query", "key", "value", "output", "ffn")
_CHOICES = {"activation": get_args(Activation), "gate": get_args(GateKind)}
_COMMON_ARGUMENTS = ("name", "labels", "dropout", "reduction_factor", "size", "layers", "places", "freeze", "heads")


def checked_options(kind: str, given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """All options of `kind`, with defaults for those not given. Messages put `prefix` before an option's name."""
    if kind not in DEFAULTS:
        raise OQCError(f"There is no adapter {kind!r}. {suggest(str(kind), DEFAULTS)}")
    options = DEFAULTS[kind] | dict(given)
    for key, value in options.items():
        if key not in DEFAULTS[kind]:
            raise OQCError(f"{kind} has no option {key}. {suggest(key, [*DEFAULTS[kind], *_COMMON_ARGUMENTS])}")
        if value is None and DEFAULTS[kind][key] is not None:
            raise OQCError(f"{prefix}{key} needs a value, such as {DEFAULTS[kind][key]}.")
        if key in _CHOICES and value not in _CHOICES[key]:
            raise OQCError(f"{prefix}{key}={value} is not valid. {suggest(str(value), _CHOICES[key])}")
        if key in ("scale", "alpha") and value is not None and not (isinstance(value, int | float) and value > 0):
            raise OQCError(f"{prefix}{key}={value!r} must be a positive number.")
    if "at" in options:
        options["at"] = _checked_at(kind, as_list(options["at"]), f"{prefix}at")
    return options


def _checked_at(kind: str, at: list[str], key: str) -> list[str]:
    """Returns them in a fixed order, so that the order in which they were given does not change a run's name."""
    allowed = _LORA_TARGETS if kind == "lora" else _SUBLAYERS
    if not at:
        raise OQCError(f"{key} is empty. Choose from: {', '.join(allowed)}.")
    for name in at:
        if name not in allowed:
            raise OQCError(f"{key} names {name}, where this adapter cannot go. {suggest(str(name), allowed)}")
    return [name for name in allowed if name in at]


def as_list(value: Any) -> list[Any]:
    """A single name or number is accepted in place of a list."""
    return [value] if isinstance(value, str | int) else list(value)
