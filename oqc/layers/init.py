"""Initial weights."""

from collections.abc import Iterable

from torch import nn

from oqc.layers.channel_maps import GroupedMap

INITS = ("fan_in", "stock")
OUTPUT_STD = 0.02  # of the map back to the model's width, so that a new block changes its input little


def init_by_fan_in(module: nn.Module) -> None:
    """Weights at std 1/sqrt(fan-in) and zero biases, for every layer in `module`.

    The complement has unit size by construction. This gives the paper's hosts an output of size 0.5 to 0.7; under
    timm's or PyTorch's defaults a product of two branches would be tiny, and the complement would drown it.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Linear | GroupedMap | nn.Conv1d | nn.Conv2d):
            init_normal(layer, std=layer.weight[0].numel() ** -0.5)


def init_as_stock_vit(module: nn.Module, width: int) -> None:
    """Linear maps at timm's std of 0.02, scaled from the paper's width of 256; convolutions as in PyTorch.

    The base layer's output is then tiny at initialization, and the complement's is not.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Linear | GroupedMap):
            init_normal(layer, std=0.02 * (256 / width) ** 0.5)


def init_as_ours(parts: Iterable[nn.Module], init: str, width: int) -> None:
    """Initialize the linear maps and convolutions among the parts of any feed-forward layer.

    A map from another size to `width` counts as an output map. If there is none, the last map to `width` does.
    """
    maps = [part for part in parts if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d)]
    if not all(isinstance(part.weight, nn.Parameter) for part in maps):
        raise ValueError(f"init={init} cannot set a weight that is computed, as by weight norm. Leave init out.")
    to_width = [part for part in maps if len(part.weight) == width and getattr(part, "groups", 1) == 1]
    outputs = [part for part in to_width if part.weight.shape[1] != width] or to_width[-1:]
    for part in maps:
        if part in outputs:
            init_normal(part, OUTPUT_STD)
        elif init == "fan_in":
            init_by_fan_in(part)
        else:
            init_as_stock_vit(part, width)


def init_normal(layer: nn.Linear | GroupedMap | nn.Conv1d | nn.Conv2d, std: float) -> None:
    nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
