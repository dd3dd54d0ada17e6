"""RandAugment (Cubuk et al., 2020), with torchvision's operations and magnitudes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import affine

from oqc.tasks.images.data.augment import color, upload

WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
BLENDS = ("Brightness", "Color", "Contrast", "Sharpness")
OPERATIONS = (*WARPS, *BLENDS, "Posterize", "Solarize", "AutoContrast", "Equalize", "Identity")
BINS = 31


def draw_randaugment(rng: np.random.Generator, count: int, rounds: int) -> np.ndarray:
    """count×rounds choices, each 2 × (an index into OPERATIONS), plus 1 for a negative magnitude."""
    return rng.integers(2 * len(OPERATIONS), size=(count, rounds), dtype=np.uint8)


def _level(first: float, last: float, magnitude: int) -> float:
    return float(torch.linspace(first, last, BINS)[magnitude])


@torch.autocast("cpu", enabled=False)  # bfloat16 would misplace the pixels
def _warp_sources(magnitude: int, height: int, width: int) -> Tensor:
    """For each warp and sign, the pixel that each output pixel copies, counted from 1; 0 is the black fill.

    With nearest interpolation a warp only moves pixels, so warping an image of their numbers records it.
    """
    numbers = torch.arange(1, height * width + 1, dtype=torch.float32).view(1, height, width)
    shear = math.degrees(math.atan(_level(0, 0.3, magnitude)))
    right, down = (int(_level(0, 150 / 331 * side, magnitude)) for side in (width, height))
    angle = _level(0, 30, magnitude)
    still = {"angle": 0, "translate": [0, 0], "scale": 1, "shear": [0, 0]}
    sources = []
    for name in WARPS:
        for sign in (1, -1):
            changes: dict[str, dict[str, object]] = {
                "ShearX": {"shear": [sign * shear, 0], "center": [0, 0]},
                "ShearY": {"shear": [0, sign * shear], "center": [0, 0]},
                "TranslateX": {"translate": [sign * right, 0]},
                "TranslateY": {"translate": [0, sign * down]},
                "Rotate": {"angle": -sign * angle},  # affine turns clockwise
            }
            warp = {**still, **changes[name]}
            sources.append(affine(numbers, interpolation=InterpolationMode.NEAREST, **warp))
    return torch.cat(sources).flatten(1).long()


class RandAugment:
    """Sorts the images by the operation that they drew, and applies each operation to its group at once."""

    def __init__(self, magnitude: int, size: tuple[int, int], device: torch.device) -> None:
        self._sources = upload(_warp_sources(magnitude, *size).numpy(), device)
        self._strength = _level(0, 0.9, magnitude)
        bits = 8 - round(4 * magnitude / (BINS - 1))
        threshold = math.ceil(_level(255, 0, magnitude))
        # The operations that follow the warps, in the order of OPERATIONS.
        self._recolorings: list[Callable[[Tensor, Tensor], Tensor]] = [
            color.brightness,
            color.saturation,
            color.contrast,
            color.sharpness,
            lambda images, _: color.posterize(images, bits),
            lambda images, _: color.solarize(images, threshold),
            lambda images, _: color.autocontrast(images),
            lambda images, _: color.equalize(images),
            lambda images, _: images,
        ]

    def __call__(self, images: Tensor, choices: np.ndarray) -> Tensor:
        for choice in choices.T:
            images = self._apply_one(images, choice)
        return images

    def _apply_one(self, images: Tensor, choice: np.ndarray) -> Tensor:
        order = np.argsort(choice, kind="stable")
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        counts = np.bincount(choice // 2, minlength=len(OPERATIONS)).tolist()
        sizes = [sum(counts[: len(WARPS)]), *counts[len(WARPS) :]]  # the warps make one group

        rows, back, chosen = upload(np.stack([order, restore, choice[order]]), images.device)
        changes = torch.where(chosen % 2 == 0, self._strength, -self._strength).view(-1, 1, 1, 1)
        operations = [self._warp, *self._recolorings]
        arguments = [chosen[: sizes[0]], *changes.split(sizes)[1:]]
        groups = images.index_select(0, rows).split(sizes)
        results = [
            operation(group, argument)
            for operation, group, argument in zip(operations, groups, arguments, strict=True)
            if len(group)
        ]
        return torch.cat(results).index_select(0, back)

    def _warp(self, images: Tensor, chosen: Tensor) -> Tensor:
        sources = self._sources.index_select(0, chosen).unsqueeze(1).expand(-1, images.shape[1], -1)
        return pad(images.flatten(2), (1, 0)).gather(2, sources).view(images.shape)
