"""timm tells an `mlp_layer` nothing of the image. This tells it, before each forward pass."""

from functools import partial
from typing import Any, TypeVar

from torch import Tensor, nn

from oqc.errors import OQCError
from oqc.layers.feed_forward import FeedForward

M = TypeVar("M", bound=nn.Module)


def follow_grid(model: M) -> M:
    """Make the feed-forward layers of a timm ViT follow its prefix tokens and each input's grid. Returns `model`.

    That covers every `FeedForward`, and any other layer whose attribute `grid` is the model's (height, width).
    """
    embedding = getattr(model, "patch_embed", None)
    if embedding is None or not hasattr(embedding, "dynamic_feat_size") or not hasattr(model, "num_prefix_tokens"):
        raise OQCError(
            f"{type(model).__name__} is not a timm ViT with one grid of patches. "
            "Set grid and prefix_tokens on its layers yourself."
        )
    layers: list[nn.Module] = []
    for layer in model.modules():
        grid = getattr(layer, "grid", None)
        if isinstance(layer, FeedForward):
            layer.grid, layer.prefix_tokens = embedding.grid_size, model.num_prefix_tokens  # type: ignore[assignment]
            layers.append(layer)
        elif isinstance(grid, tuple) and grid == embedding.grid_size:
            layers.append(layer)
    embedding.register_forward_pre_hook(partial(_announce, layers))
    return model


def _announce(layers: list[Any], embedding: Any, inputs: tuple[Tensor, ...]) -> None:
    height, width = embedding.dynamic_feat_size(inputs[0].shape[-2:])
    grid = (int(height), int(width))
    for layer in layers:
        if layer.grid != grid:
            layer.grid = grid
