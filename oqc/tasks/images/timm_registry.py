"""Deep-ViT under `timm.create_model`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from timm.layers import to_2tuple
from timm.models import build_model_with_cfg, register_model
from torch import nn

from oqc.config.compose import compose_settings
from oqc.config.overrides import listed
from oqc.config.settings import ImageSettings
from oqc.errors import OQCError
from oqc.tasks.images.build import build_model

# timm's arguments that parameter matching must know of, with our keys for them.
_SHAPE = {"embed_dim": "width", "depth": "depth", "num_heads": "heads", "mlp_ratio": "mlp_ratio"}

# timm reads this name.
default_cfgs = {
    name: {"input_size": (3, 32, 32), "num_classes": 100, "crop_pct": 1.0, "fixed_input_size": True}
    | {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25), "first_conv": "patch_embed.proj", "classifier": "head"}
    for name in ("deep_vit", "deep_vit_small", "deep_vit_tiny")
}


@cache
def register_timm_models() -> None:
    """Make deep_vit, deep_vit_small and deep_vit_tiny known to timm. They take `ffn=` and `overrides=` too."""
    for entry in (deep_vit, deep_vit_small, deep_vit_tiny):
        register_model(entry)


def deep_vit(pretrained: bool = False, **arguments: Any) -> nn.Module:
    return _create("deep_vit", "deep_vit", pretrained, arguments)


def deep_vit_small(pretrained: bool = False, **arguments: Any) -> nn.Module:
    return _create("deep_vit_small", "small", pretrained, arguments)


def deep_vit_tiny(pretrained: bool = False, **arguments: Any) -> nn.Module:
    return _create("deep_vit_tiny", "tiny", pretrained, arguments)


def _create(name: str, preset: str, pretrained: bool, arguments: dict[str, Any]) -> nn.Module:
    if pretrained:
        raise OQCError(f"{name} has no published weights. Train it, and use oqc.load_model.")
    if arguments.get("features_only"):
        arguments["feature_cfg"] = {"out_indices": arguments.pop("out_indices", 3), "feature_cls": "getter"}
    return build_model_with_cfg(_build, name, False, preset=preset, **arguments)


def _build(preset: str, num_classes: int, ffn: str = "oqc_lr", overrides: Sequence[str] = (), **vit: Any) -> nn.Module:
    placement = {key: vit.pop(key) for key in ("device", "dtype") if key in vit}
    changes = [f"model.{key}={vit.pop(argument)}" for argument, key in _SHAPE.items() if argument in vit]
    # As on the command line, patches are an eighth of the image unless given.
    changes.append(f"dataset.image_size={min(to_2tuple(vit['img_size']))}")
    if "patch_size" in vit:
        changes.append("model.patch_size=1")  # passes our check for square images; timm's argument replaces it
    settings = compose_settings([f"model={preset}", f"ffn={ffn}", *changes, *listed(overrides)])
    if not isinstance(settings, ImageSettings):
        raise OQCError("A timm model takes images, so its overrides cannot choose a text.")
    return build_model(settings, num_classes, **vit).to(**placement)
