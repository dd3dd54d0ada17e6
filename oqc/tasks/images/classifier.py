"""What all image models have in common."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oqc.models.base import Model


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


class Classifier(Model):
    """`model(images, path_factors=None)` maps [batch, 3, height, width] to logits.

    `path_factors` is [batch, len(drop_path_rates)]: the factor on each residual branch of each image. The trainer
    draws it for the global batch, so that splitting a batch over steps or devices changes nothing.
    """

    num_classes: int
    normalize: Normalize
    head: nn.Module  # its input is the features that the analyses measure
    drop_path_rates: Sequence[float] = ()
    classes: Sequence[str] = ()  # names, in the order of the logits
    white_level: int | None = None  # the 16-bit value that became 255 in its training images, if any had 16 bits

    def use_data(self, classes: Sequence[str], mean: Sequence[float], std: Sequence[float]) -> None:
        """Take on the class names and pixel statistics of the data that the model will train on."""
        self.classes = list(classes)
        self.normalize = Normalize(mean, std)
