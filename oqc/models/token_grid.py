"""Telling layers that were put into a finished timm ViT how its tokens lie."""

from typing import Any, TypeVar

from torch import nn

from oqc.errors import OQCError
from oqc.layers.feed_forward import FeedForward
from oqc.layers.patches import follow_patches, has_patch_grid

M = TypeVar("M", bound=nn.Module)


def follow_grid(model: M) -> M:
    """Make the feed-forward layers of a timm ViT follow its prefix tokens and each input's grid. Returns `model`.

    That covers every `FeedForward`, and any other layer whose attribute `grid` is the model's (height, width).
    """
    vit: Any = model
    if not (has_patch_grid(vit) and hasattr(vit, "num_prefix_tokens")):
        raise OQCError(
            f"{type(model).__name__} is not a timm ViT with one grid of patches. "
            "Set grid and prefix_tokens on its layers yourself."
        )
    for layer in model.modules():
        grid = getattr(layer, "grid", None)
        if isinstance(layer, FeedForward):
            layer.prefix_tokens = vit.num_prefix_tokens
        if isinstance(layer, FeedForward) or (isinstance(grid, tuple) and grid == vit.patch_embed.grid_size):
            follow_patches(vit, layer)
    return model
