"""From bytes and labels to what the model trains on: the chosen augmentations, in order."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oqc.config.dataset import AugmentSettings
from oqc.tasks.images.data.augment import upload
from oqc.tasks.images.data.augment.crop import crop, draw_crop, draw_flip, flip
from oqc.tasks.images.data.augment.mixing import draw_erasing, draw_mixing, erase_, mix_
from oqc.tasks.images.data.augment.randaugment import RandAugment, draw_randaugment

Draws = dict[str, np.ndarray]  # each array has a row per image


def generator(seed: int, epoch: int, purpose: str) -> np.random.Generator:
    """A stream for one purpose, so that turning an augmentation on leaves the others' draws as they were."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, *purpose.encode())))


class Augmenter:
    """Crop, flip, RandAugment, normalisation, erasing, then mixup or CutMix."""

    def __init__(
        self,
        settings: AugmentSettings,
        *,
        size: tuple[int, int],
        classes: int,
        mean: Sequence[float],
        std: Sequence[float],
        batch_size: int,
        device: torch.device,
    ) -> None:
        self._settings = settings
        self._size = size
        self._batch_size = batch_size
        self._padding = (round(settings.crop_padding * size[0]), round(settings.crop_padding * size[1]))
        self._randaugment = RandAugment(settings.randaugment_magnitude, size, device)
        self._classes = torch.arange(classes, device=device)
        statistics = np.array([[255 * m for m in mean], [1 / (255 * s) for s in std]], dtype=np.float32)
        self._shift, self._scale = upload(statistics, device).view(2, -1, 1, 1)

    def draw(self, seed: int, epoch: int, count: int) -> Draws:
        """Every random choice for the `count` images of an epoch."""
        settings, size = self._settings, self._size
        draws: Draws = {}
        if any(self._padding):
            draws["crop"] = draw_crop(generator(seed, epoch, "crop"), count, self._padding)
        if settings.flip:
            draws["flip"] = draw_flip(generator(seed, epoch, "flip"), count)
        if settings.randaugment_ops:
            rng = generator(seed, epoch, "randaugment")
            draws["randaugment"] = draw_randaugment(rng, count, settings.randaugment_ops)
        if settings.erasing:
            draws["erasing"] = draw_erasing(generator(seed, epoch, "erasing"), count, size, settings.erasing)
        if settings.mixup or settings.cutmix:
            rng = generator(seed, epoch, "mixing")
            draws["mixup"], draws["cutmix"] = draw_mixing(rng, count, size, settings.mixup, settings.cutmix)
        return draws

    def __call__(self, images: Tensor, labels: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Float32 images and targets for one or more whole batches of uint8 images, given their draws."""
        if "crop" in draws:
            images = crop(images, draws["crop"], self._padding)
        if "flip" in draws:
            images = flip(images, draws["flip"])
        if "randaugment" in draws:
            images = self._randaugment(images, draws["randaugment"])
        images = images.to(torch.float32, memory_format=torch.contiguous_format)
        images.sub_(self._shift).mul_(self._scale)
        targets = (labels.unsqueeze(1) == self._classes).float()
        if "erasing" in draws:
            erase_(images, draws["erasing"])
        if "mixup" in draws:
            mix_(images, targets, draws["mixup"], draws["cutmix"], self._batch_size)
        return images, targets
