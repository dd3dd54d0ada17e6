"""Orthogonal quadratic complements for transformer feed-forward layers.

Names are imported on first use, so that the layers need torch alone and the commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oqc.adapters.calls import add_adapters, add_complements, load_adapters, merge_lora
    from oqc.adapters.describe import describe_adapters
    from oqc.adapters.files import save_adapters
    from oqc.api import create_model, load_dataset, load_model
    from oqc.errors import OQCError
    from oqc.layers.feed_forward import FeedForward
    from oqc.layers.mixture import MixtureOfExperts
    from oqc.models.token_grid import follow_grid
    from oqc.report.results import load_results
    from oqc.tasks.images.timm_registry import register_timm_models

_HOMES = {
    "FeedForward": "oqc.layers.feed_forward",
    "MixtureOfExperts": "oqc.layers.mixture",
    "OQCError": "oqc.errors",
    "add_adapters": "oqc.adapters.calls",
    "add_complements": "oqc.adapters.calls",
    "create_model": "oqc.api",
    "describe_adapters": "oqc.adapters.describe",
    "follow_grid": "oqc.models.token_grid",
    "load_adapters": "oqc.adapters.calls",
    "load_dataset": "oqc.api",
    "load_model": "oqc.api",
    "load_results": "oqc.report.results",
    "merge_lora": "oqc.adapters.calls",
    "register_timm_models": "oqc.tasks.images.timm_registry",
    "save_adapters": "oqc.adapters.files",
}

__all__ = [
    "FeedForward",
    "MixtureOfExperts",
    "OQCError",
    "add_adapters",
    "add_complements",
    "create_model",
    "describe_adapters",
    "follow_grid",
    "load_adapters",
    "load_dataset",
    "load_model",
    "load_results",
    "merge_lora",
    "register_timm_models",
    "save_adapters",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oqc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
