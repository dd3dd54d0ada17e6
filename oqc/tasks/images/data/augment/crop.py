"""Pad-and-crop and horizontal flip."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from oqc.tasks.images.data.augment import upload


def draw_crop(rng: np.random.Generator, count: int, padding: tuple[int, int]) -> np.ndarray:
    """The top and left of each window in its padded image: count×2."""
    return np.stack([rng.integers(2 * side + 1, size=count) for side in padding], axis=1)


def crop(images: Tensor, corners: np.ndarray, padding: tuple[int, int]) -> Tensor:
    """Pad with `padding` (rows, columns) of zeros on every side, and cut windows of the original size."""
    count, _, height, width = images.shape
    rows, columns = padding
    padded = pad(images, (columns, columns, rows, rows))
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)  # a view: N×3×tops×lefts×H×W
    if images.is_cpu:  # NumPy copies whole rows, three times as fast
        return torch.from_numpy(windows.numpy()[np.arange(count), :, corners[:, 0], corners[:, 1]]).contiguous()
    top, left = upload(corners.T, images.device)
    return windows[torch.arange(count, device=images.device), :, top, left].contiguous()


def draw_flip(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2, size=count, dtype=bool)


def flip(images: Tensor, flipped: np.ndarray) -> Tensor:
    """Mirror the images where `flipped` is true."""
    rows = np.arange(len(images)) + len(images) * flipped
    # Copying whole rows is several times faster on a CPU than torch.where on bytes.
    return torch.cat([images, images.flip(-1)]).index_select(0, upload(rows, images.device))
