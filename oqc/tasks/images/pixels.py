"""The preprocessing that a backbone's own library applies to an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from oqc.layers.geometry import float32_or_wider

# Pillow's filters -> torch's. With antialiasing, torch uses Pillow's kernels also when it enlarges.
_MODES = {"nearest": "nearest-exact", "bilinear": "bilinear", "bicubic": "bicubic"}
_FIRST_FILTER = "torch bicubic"


@dataclass(frozen=True)
class Pixels:
    """(RGB / 255 − mean) / std, scaled to the backbone's size with `filter`, in the order `channels`.

    The defaults are for weight files that do not store these fields. Such files hold the mean and std as tensors.
    """

    mean: Sequence[float] = (0, 0, 0)
    std: Sequence[float] = (1, 1, 1)
    filter: str = _FIRST_FILTER
    channels: Sequence[int] = (0, 1, 2)

    def __post_init__(self) -> None:
        if self.filter not in (*_MODES, _FIRST_FILTER):
            raise ValueError(f"it scales pictures with the {self.filter} filter, which torch lacks")

    def arranged(self, images: Tensor, size: int) -> Tensor:
        """Resize normalised images without cropping them, and put their channels in the network's order."""
        if images.shape[-2:] != (size, size):
            images = self._scaled(float32_or_wider(images), size).to(images.dtype)
        if list(self.channels) == [0, 1, 2]:
            return images
        # Indexing with a list would copy the list to the device, which a CUDA graph cannot capture.
        return torch.stack([images[:, channel] for channel in self.channels], dim=1)

    def _scaled(self, images: Tensor, size: int) -> Tensor:
        if self.filter == _FIRST_FILTER:
            return F.interpolate(images, (size, size), mode="bicubic", antialias=max(images.shape[-2:]) > size)
        images = F.interpolate(images, (size, size), mode=_MODES[self.filter], antialias=self.filter != "nearest")
        mean, std = _per_channel(self.mean, images), _per_channel(self.std, images)
        return images.clamp(-mean / std, (1 - mean) / std)  # the libraries resize bytes, which stay in this range


def _per_channel(values: Sequence[float], images: Tensor) -> Tensor:
    """[3, 1, 1], filled on the device. `new_tensor` would copy from the CPU, which a CUDA graph cannot capture."""
    return torch.stack([images.new_full((1, 1), value) for value in values])


def measure(process: Callable[[Image.Image], Tensor], filter: str, side: int) -> tuple[Pixels, tuple[int, ...]]:
    """What `process` does to a picture, and the height and width that it gives. Raises ValueError if Pixels cannot.

    Processors have many keys, and each class reads them in its own way, so we watch one at work. A picture of four
    plain quarters keeps their colours in its corners under any scaling and centred crop, but not under padding.
    """
    colours = np.random.RandomState(0).randint(256, size=(3, 2, 2, 3), dtype=np.uint8)
    outputs = [process(Image.fromarray(each).resize((side, side), Image.Resampling.NEAREST)) for each in colours]
    if outputs[0].shape[:-2] != (1, 3):
        raise ValueError("its processor gives something other than one picture with three channels")
    given = colours.reshape(-1, 3) / 255
    got = torch.cat(outputs)[..., [0, -1], :][..., [0, -1]].movedim(1, -1).reshape(-1, 3).double().numpy()

    channels = np.linalg.lstsq(np.c_[given, np.ones(len(given))], got)[0][:3].argmax(0)
    got = got[:, channels.argsort()]
    std = given.std(0) / got.std(0)
    mean = given.mean(0) - std * got.mean(0)
    if sorted(channels) != [0, 1, 2] or not np.allclose(got * std + mean, given, atol=1e-4):
        raise ValueError("its processor does more than scale a picture, and shift, scale and reorder its channels")
    return Pixels(mean.tolist(), std.tolist(), filter, channels.tolist()), tuple(outputs[0].shape[-2:])
