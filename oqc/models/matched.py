"""Settings -> a Deep-ViT whose feed-forward layers match the parameter budget."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from timm.layers import to_2tuple
from torch import nn

from oqc.config.settings import FFNSettings, ModelSettings, Settings
from oqc.layers.feed_forward import FeedForward
from oqc.models.counting import count_parameters
from oqc.models.deep_vit import DeepViT
from oqc.models.ffn_class import ffn_factory
from oqc.models.matching import match_width


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Weights drawn inside depend on `seed` alone, and the caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def build_deep_vit(settings: Settings, classes: int, **vit: Any) -> DeepViT:
    model, ffn = settings.model, settings.ffn
    assert model is not None and ffn is not None
    arguments: dict[str, Any] = {
        "img_size": settings.dataset.image_size,
        "patch_size": model.patch_size,
        "num_classes": classes,
        "embed_dim": model.width,
        "depth": model.depth,
        "num_heads": model.heads,
        "drop_path_rate": model.drop_path,
        "readout": model.readout,
        "readout_init": model.readout_init,
    } | vit
    image, patch = to_2tuple(arguments["img_size"]), to_2tuple(arguments["patch_size"])
    make_ffn = ffn_factory(ffn, model.width, (image[0] // patch[0], image[1] // patch[1]))
    backbone = partial(DeepViT, **arguments)
    # Trying widths draws numbers, and how many depends on the variant.
    with seeded(0):
        hidden = _hidden_width(model, ffn, backbone, make_ffn)
    built = backbone(ffn=lambda: make_ffn(hidden))
    built.hidden = hidden
    return built


def _hidden_width(
    model: ModelSettings, ffn: FFNSettings, backbone: Callable[..., nn.Module], make_ffn: Callable[[int], nn.Module]
) -> int:
    mlp_width = round(model.mlp_ratio * model.width)
    if ffn.hidden is not None or not ffn.match:
        return ffn.hidden or mlp_width
    outside = count_parameters(backbone(ffn=nn.Identity))
    mlp = FeedForward(model.width, mlp_width, host="mlp", space=None)
    return match_width(
        count=lambda hidden: outside + model.depth * count_parameters(make_ffn(hidden)),
        budget=outside + model.depth * count_parameters(mlp),
        multiple=ffn.multiple or 1,
        tolerance=model.match_tolerance,
    )
