"""Settings -> model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from oqc.config.settings import Settings
from oqc.layers.feed_forward import FeedForward
from oqc.models.classifier import Classifier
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


def build_model(settings: Settings, classes: int, **vit: Any) -> Classifier:
    """A new model on the CPU, with weights from the global generator. `vit` goes to timm's constructor."""
    model, image_size = settings.model, settings.dataset.image_size
    side = image_size // model.patch_size
    make_ffn = ffn_factory(settings.ffn, model.width, (side, side))
    arguments = {
        "img_size": image_size,
        "patch_size": model.patch_size,
        "num_classes": classes,
        "embed_dim": model.width,
        "depth": model.depth,
        "num_heads": model.heads,
        "drop_path_rate": model.drop_path,
        "readout": model.readout,
        "readout_init": model.readout_init,
    }
    backbone = partial(DeepViT, **(arguments | vit))
    # Trying widths draws numbers, and how many depends on the variant.
    with seeded(0):
        hidden = _hidden_width(settings, backbone, make_ffn)
    built = backbone(ffn=lambda: make_ffn(hidden))
    built.hidden = hidden
    return built


def _hidden_width(settings: Settings, backbone: Callable[..., nn.Module], make_ffn: Callable[[int], nn.Module]) -> int:
    model, ffn = settings.model, settings.ffn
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
