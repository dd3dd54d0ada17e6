"""Starting weights."""

from torch import nn


def init_by_fan_in(module: nn.Module) -> None:
    """Weights at std 1/sqrt(fan-in) and zero biases, for every layer in `module`.

    The complement has unit size by construction. This gives every host an output of size 0.5 to 0.7; under
    timm's or PyTorch's defaults a product of two branches would be tiny, and the complement would drown it.
    """
    for parameter in module.parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
        else:
            nn.init.zeros_(parameter)


def init_as_stock_vit(module: nn.Module, width: int) -> None:
    """Linear maps at timm's std of 0.02, scaled from the paper's width of 256; convolutions as PyTorch starts them.

    A host then starts tiny, and the complement does not.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=0.02 * (256 / width) ** 0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
