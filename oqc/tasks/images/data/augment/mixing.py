"""Random erasing, mixup and CutMix on normalised images. A box is a row of top, left, bottom, right."""

import math

import numpy as np
import torch
from torch import Tensor

from oqc.tasks.images.data.augment import upload

# The defaults of torchvision's RandomErasing.
ERASED_AREA = (0.02, 0.33)
ERASED_ASPECT = (0.3, 3.3)
ERASING_ATTEMPTS = 10


def _outside(boxes: np.ndarray, images: Tensor) -> Tensor:
    """0 in each image's box and 1 around it: N×1×H×W. Floats, as a CPU is slow at masks of booleans."""
    top, left, bottom, right = upload(boxes.T, images.device).view(4, -1, 1, 1, 1)
    y = torch.arange(images.shape[2], device=images.device).unsqueeze(1)
    x = torch.arange(images.shape[3], device=images.device)
    return torch.maximum(((y < top) | (y >= bottom)).float(), ((x < left) | (x >= right)).float())


def draw_erasing(rng: np.random.Generator, count: int, size: tuple[int, int], probability: float) -> np.ndarray:
    """A box per image, empty where nothing is erased."""
    boxes = np.zeros((count, 4), dtype=np.int64)
    waiting = np.flatnonzero(rng.random(count) < probability)
    lowest, highest = np.log(ERASED_ASPECT)
    for _ in range(ERASING_ATTEMPTS):
        area = math.prod(size) * rng.uniform(*ERASED_AREA, size=len(waiting))
        aspect = np.exp(rng.uniform(lowest, highest, size=len(waiting)))
        sides = np.sqrt(np.stack([area * aspect, area / aspect], axis=1)).round().astype(np.int64)
        fits = (sides < size).all(axis=1)
        corners = rng.integers(size - sides[fits], endpoint=True)
        boxes[waiting[fits]] = np.hstack([corners, corners + sides[fits]])
        waiting = waiting[~fits]
    return boxes


def erase_(images: Tensor, boxes: np.ndarray) -> Tensor:
    """Fill the boxes, in place, with zero: the mean colour of normalised images."""
    return images.mul_(_outside(boxes, images))


def draw_mixing(
    rng: np.random.Generator, count: int, size: tuple[int, int], mixup: float, cutmix: float
) -> tuple[np.ndarray, np.ndarray]:
    """Per image, the weight that it keeps in a blend (mixup) and the box that it gives up (CutMix).

    `mixup` and `cutmix` are the α of a Beta(α, α), or 0 for off. With both on, each image gets one of them.
    """
    cut = rng.integers(2, size=count, dtype=bool) if mixup and cutmix else np.full(count, cutmix > 0)
    alpha = np.where(cut, cutmix, mixup)
    kept = rng.beta(alpha, alpha)
    centres = np.stack([rng.integers(side, size=count) for side in size])  # 2×count
    sides = np.array(size)[:, None]
    reach = (0.5 * np.sqrt(1 - kept) * cut * sides).astype(np.int64)
    boxes = np.vstack([np.maximum(centres - reach, 0), np.minimum(centres + reach, sides)]).T
    return np.where(cut, 1, kept).astype(np.float32), boxes


def mix_(
    images: Tensor, targets: Tensor, weights: np.ndarray, boxes: np.ndarray, batch_size: int
) -> tuple[Tensor, Tensor]:
    """Mix, in place, each image and its target with the one before it in its batch, cyclically."""
    top, left, bottom, right = boxes.T
    outside = 1 - (bottom - top) * (right - left) / math.prod(images.shape[2:])
    weight, share = upload(np.stack([weights, weights * outside], dtype=np.float32), images.device)

    def blend_(own: Tensor, kept: Tensor) -> Tensor:
        partners = own.unflatten(0, (-1, batch_size)).roll(1, dims=1).flatten(0, 1)
        return own.mul_(kept).add_(partners.mul_(1 - kept))

    per_pixel = _outside(boxes, images).mul_(weight.view(-1, 1, 1, 1))
    return blend_(images, per_pixel), blend_(targets, share.unsqueeze(1))
