"""A Deep-ViT whose feed-forward layers have the hidden width that matches the MLP's parameters or multiply-adds."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from timm.layers import to_2tuple
from torch import nn

from oqc.config.settings import FFNSettings, ModelSettings
from oqc.config.targets import bind_target
from oqc.errors import OQCError
from oqc.layers.channel_maps import GCCM
from oqc.layers.feed_forward import FeedForward
from oqc.models.counting import count_macs_at, count_parameters
from oqc.models.deep_vit import DeepViT

_WIDEST = 2**16


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Weights drawn inside depend on `seed` alone, and the caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def build_deep_vit(model: ModelSettings, ffn: FFNSettings, classes: int, **vit: Any) -> DeepViT:
    arguments: dict[str, Any] = {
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


def ffn_factory(ffn: FFNSettings, width: int, grid: tuple[int, int]) -> Callable[[int], nn.Module]:
    """A function from the hidden width to a new layer."""
    layer = bind_target("ffn", ffn.target, ffn.options, grid=grid)

    def make(hidden: int) -> nn.Module:
        try:
            built = layer(width, hidden)
        except (TypeError, ValueError) as error:
            raise OQCError(f"Cannot build ffn={ffn.name} at width {width}, hidden {hidden}: {error}") from error
        for part in built.modules():  # ours may be a part of the user's, which is also tried outside its model
            if isinstance(part, FeedForward) and part.grid is None:
                part.grid = grid
            if isinstance(part, GCCM) and ffn.gccm_order:
                part.set_order(ffn.gccm_order)
        return built

    return make


def _hidden_width(
    model: ModelSettings, ffn: FFNSettings, backbone: Callable[..., DeepViT], make_ffn: Callable[[int], nn.Module]
) -> int:
    mlp_width = round(model.mlp_ratio * model.width)
    if ffn.hidden is not None or not ffn.match:
        return ffn.hidden or mlp_width
    bare, mlp = backbone(ffn=nn.Identity), FeedForward(model.width, mlp_width, host="mlp", space=None)
    by_macs, patches = ffn.match == "macs", bare.patch_embed
    outside = count_macs_at(bare, 1, patches.proj.in_channels, *patches.img_size) if by_macs else count_parameters(bare)

    def total(layer: nn.Module) -> int:
        own = count_macs_at(layer, 1, patches.num_patches, model.width) if by_macs else count_parameters(layer)
        return outside + model.depth * own

    return match_width(
        count=lambda hidden: total(make_ffn(hidden)),
        budget=total(mlp),
        multiple=ffn.multiple or 1,
        tolerance=model.match_tolerance,
        unit="multiply-adds" if by_macs else "parameters",
    )


def match_width(
    count: Callable[[int], int], budget: int, multiple: int, tolerance: float, unit: str = "parameters"
) -> int:
    """The multiple of `multiple` whose `count(width)` is closest to `budget`. `count` must grow with width."""
    count = cache(count)
    upper = multiple
    while count(upper) < budget and upper < _WIDEST:
        upper *= 2
    widths = range(multiple, upper + 1, multiple)
    first_above = bisect_left(widths, budget, key=count)
    best = min(widths[max(first_above - 1, 0) : first_above + 1], key=lambda width: abs(count(width) - budget))
    if abs(count(best) - budget) > tolerance * budget:
        raise OQCError(
            f"No hidden width matches the budget of {budget:,} {unit} within {tolerance:.1%}: the closest "
            f"multiple of {multiple} is {best}, with {count(best):,}. Lower the rank or the number of groups, "
            "raise model.match_tolerance, or pass ffn.match=false."
        )
    return best
