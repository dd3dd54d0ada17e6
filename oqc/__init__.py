"""Orthogonal quadratic complements for transformer feed-forward layers.

Names are imported on first use, so that the layers need torch alone and the commands start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oqc.adapters.bottleneck import choose_bottleneck
    from oqc.adapters.calls import add_adapters, add_complements
    from oqc.adapters.describe import describe_adapters
    from oqc.adapters.files import save_adapters
    from oqc.adapters.hooks import keep_checkpoints_small
    from oqc.adapters.loading import load_adapted_model, load_adapters
    from oqc.adapters.merging import merge_lora
    from oqc.adapters.switching import remove_adapters, use_adapters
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
    "choose_bottleneck": "oqc.adapters.bottleneck",
    "create_model": "oqc.api",
    "describe_adapters": "oqc.adapters.describe",
    "follow_grid": "oqc.models.token_grid",
    "keep_checkpoints_small": "oqc.adapters.hooks",
    "load_adapted_model": "oqc.adapters.loading",
    "load_adapters": "oqc.adapters.loading",
    "load_dataset": "oqc.api",
    "load_model": "oqc.api",
    "load_results": "oqc.report.results",
    "merge_lora": "oqc.adapters.merging",
    "register_timm_models": "oqc.tasks.images.timm_registry",
    "remove_adapters": "oqc.adapters.switching",
    "save_adapters": "oqc.adapters.files",
    "use_adapters": "oqc.adapters.switching",
}

__all__ = [
    "FeedForward",
    "MixtureOfExperts",
    "OQCError",
    "add_adapters",
    "add_complements",
    "choose_bottleneck",
    "create_model",
    "describe_adapters",
    "follow_grid",
    "keep_checkpoints_small",
    "load_adapted_model",
    "load_adapters",
    "load_dataset",
    "load_model",
    "load_results",
    "merge_lora",
    "register_timm_models",
    "remove_adapters",
    "save_adapters",
    "use_adapters",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oqc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
