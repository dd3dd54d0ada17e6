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
