"""What training and analysis need from a model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """Normalises uint8 images. Floating-point images pass unchanged: as in timm, they count as normalised."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float] = (0.5, 0.5, 0.5), std: Sequence[float] = (0.25, 0.25, 0.25)) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean))
        self.std = nn.Buffer(torch.tensor(std))

    def forward(self, images: Tensor) -> Tensor:
        if images.is_floating_point():
            return images
        return (images.to(self.mean.dtype) / 255 - self.mean[:, None, None]) / self.std[:, None, None]


class Classifier(nn.Module):
    """`model(images, path_factors=None)` maps [batch, 3, height, width] to logits.

    `path_factors` is [batch, len(drop_path_rates)]: the factor on each residual branch of each image. The trainer
    draws it for the global batch, so that splitting a batch over steps or devices changes nothing.
    """

    normalize: Normalize
    head: nn.Module  # its input is the features that the analyses measure
    blocks: nn.Module  # its children are compiled one by one
    drop_path_rates: Sequence[float] = ()
    classes: Sequence[str] = ()  # names, in the order of the logits
    white_level: int | None = None  # the 16-bit value that became 255 in its training images, if any had 16 bits
    hidden: int | None = None  # the feed-forward layers' hidden width, where we chose it

    def use_data(self, classes: Sequence[str], mean: Sequence[float], std: Sequence[float]) -> None:
        """Take on the class names and pixel statistics of the data that the model will train on."""
        self.classes = list(classes)
        self.normalize = Normalize(mean, std)

    @torch.no_grad()
    def scalars(self) -> dict[str, float]:
        """What the modules offer for the log through a method `logged_scalars()`."""
        return {
            f"{prefix}.{name}": float(value)
            for prefix, module in self.named_modules()
            if callable(offered := getattr(module, "logged_scalars", None))
            for name, value in offered().items()
        }


def undecayed_names(model: nn.Module) -> set[str]:
    """Vectors (biases, norms, gates), and what any module lists in its `no_weight_decay()`, such as positions."""
    names = {name for name, parameter in model.named_parameters() if parameter.ndim <= 1}
    for prefix, module in model.named_modules():
        if callable(listed := getattr(module, "no_weight_decay", None)):
            names |= {f"{prefix}.{name}".lstrip(".") for name in listed()}
    return names
