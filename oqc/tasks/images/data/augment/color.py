"""RandAugment's colour operations on uint8 images (N×3×H×W). Each `change` is N×1×1×1: a factor, less 1.

torchvision's take one factor for a whole batch, and some of them make the CPU wait for the device.
"""

import torch
from torch import Tensor


def _to_bytes(images: Tensor) -> Tensor:
    """Clip and round down. On a CPU the way through int16 is vectorised, and the direct cast is not."""
    return images.to(torch.int16).clamp_(0, 255).to(torch.uint8)


def _blend(images: Tensor, other: Tensor, change: Tensor) -> Tensor:
    return _to_bytes((images * (1 + change)).sub_(other * change))


def _gray(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * 0.2989).add_(green * 0.587).add_(blue * 0.114).floor_()


def brightness(images: Tensor, change: Tensor) -> Tensor:
    return _to_bytes(images * (1 + change))


def saturation(images: Tensor, change: Tensor) -> Tensor:
    return _blend(images, _gray(images), change)


def contrast(images: Tensor, change: Tensor) -> Tensor:
    total = _gray(images).int().sum(dim=(2, 3), keepdim=True, dtype=torch.int32)
    return _blend(images, total / (images.shape[2] * images.shape[3]), change)


def sharpness(images: Tensor, change: Tensor) -> Tensor:
    """Blend with a 3×3 blur whose centre weighs 5 and each neighbour 1. The border is not blurred."""
    if min(images.shape[2:]) <= 2:
        return images
    values = images.to(torch.int16)
    rows = (values[..., :-2, :] + values[..., 1:-1, :]).add_(values[..., 2:, :])
    total = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).add_(values[..., 1:-1, 1:-1], alpha=4)
    blurred = images.float()
    blurred[..., 1:-1, 1:-1] = (total / 13).round_()
    return _blend(images, blurred, change)


def posterize(images: Tensor, bits: int) -> Tensor:
    return images & (256 - 2 ** (8 - bits))


def solarize(images: Tensor, threshold: int) -> Tensor:
    """Invert the values from `threshold` up."""
    return images ^ (images >= threshold).to(torch.uint8).mul_(255)


def autocontrast(images: Tensor) -> Tensor:
    """Stretch each channel over 0..255. A constant channel stays."""
    low = images.amin(dim=(2, 3), keepdim=True)
    span = images.amax(dim=(2, 3), keepdim=True) - low
    constant = span == 0
    scale = (255 / span).masked_fill_(constant, 1)
    return _to_bytes((images - low.masked_fill_(constant, 0)) * scale)


def equalize(images: Tensor) -> Tensor:
    """Flatten each channel's histogram, by Pillow's rule. A channel with too few pixels for that stays."""
    channels = images.flatten(2)  # N×3×HW
    values = channels.long()
    counts = images.new_zeros((*values.shape[:2], 256), dtype=torch.int32)
    counts.scatter_add_(2, values, counts.new_ones(()).expand_as(values))
    brightest = counts.gather(2, channels.amax(dim=2, keepdim=True).long())
    step = (values.shape[2] - brightest) // 255
    darker = counts.cumsum(2, dtype=torch.int32).sub_(counts)
    table = (darker.add_(step // 2) // step.clamp(min=1)).clamp_(max=255).to(torch.uint8)
    table = torch.where(step == 0, torch.arange(256, device=images.device).to(torch.uint8), table)
    return table.gather(2, values).view(images.shape)
