"""timm tells an `mlp_layer` nothing of the image. So the layer listens to the model's patch embedding."""

from functools import partial
from traceback import walk_stack
from typing import Any

from torch import Tensor, fx


def has_patch_grid(model: object) -> bool:
    return hasattr(getattr(model, "patch_embed", None), "dynamic_feat_size")


def vit_under_construction() -> Any:
    """The timm ViT whose constructor has led here, if any. Its arguments alone cannot tell it from a text model."""
    frames = (frame for frame, _ in walk_stack(None) if frame.f_globals.get("__name__", "").startswith("timm."))
    return next(filter(has_patch_grid, (frame.f_locals.get("self") for frame in frames)), None)


def follow_patches(vit: Any, layer: Any) -> None:
    """Keep `layer.grid` at the (height, width) of the patches that `vit` has cut last."""
    layer.grid = vit.patch_embed.grid_size
    vit.patch_embed.register_forward_pre_hook(partial(_before_patches, layer))


def _before_patches(layer: Any, embedding: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return _announce(layer, embedding, inputs[0]), *inputs[1:]


@fx.wrap
def _announce(layer: Any, embedding: Any, images: Tensor) -> Tensor:
    """The images pass through, so that a graph that torch.fx has traced keeps this call."""
    height, width = embedding.dynamic_feat_size(images.shape[-2:])
    grid = (int(height), int(width))
    if layer.grid != grid:
        layer.grid = grid
    return images
