"""Augmentation of many images at once, with a draw per image.

Each augmentation has two halves. `draw_*` makes the random choices on the CPU, as a NumPy array with a row
per image. The other half applies them on the images' device, and never reads anything back from it.

An image's result must not depend on what it is processed with. So sums are taken in integers, and products
and sums are separate operations: a fused multiply-add rounds differently in a vector loop and in its tail.
"""

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """`array` on `device`. With CUDA the copy is queued, so the CPU does not wait for earlier steps."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
