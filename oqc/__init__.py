"""Orthogonal quadratic complements for transformer feed-forward layers.

Names are imported on first use, so that the layers need torch alone and the commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oqc.api import create_model, load_dataset
    from oqc.errors import OQCError
    from oqc.layers.feed_forward import FeedForward
    from oqc.models.weights import load_model

_HOMES = {
    "FeedForward": "oqc.layers.feed_forward",
    "OQCError": "oqc.errors",
    "create_model": "oqc.api",
    "load_dataset": "oqc.api",
    "load_model": "oqc.models.weights",
}

__all__ = ["FeedForward", "OQCError", "create_model", "load_dataset", "load_model"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oqc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
