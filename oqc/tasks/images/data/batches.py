"""Training batches, made on the device from a dataset that lives there."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oqc.config.dataset import AugmentSettings
from oqc.errors import OQCError
from oqc.tasks.images.data.augment import upload
from oqc.tasks.images.data.augment.pipeline import Augmenter, generator
from oqc.tasks.images.data.dataset import Split

# Several batches are augmented as one chunk, whose float32 output takes at most this many bytes. A CPU wants
# the chunk in its cache. On an accelerator the cost is the number of kernel launches, so larger is better.
CPU_CHUNK_BYTES = 8 * 2**20
ACCELERATOR_CHUNK_BYTES = 512 * 2**20
# Shares of an accelerator's free memory. The rest is left to the model.
CHUNK_SHARE = 1 / 64
DATASET_SHARE = 1 / 4


class Batch(NamedTuple):
    images: Tensor  # float32 B×3×H×W, normalised
    targets: Tensor  # float32 B×classes: one-hot or mixed, without label smoothing


def _free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return math.inf


class TrainBatches:
    """Shuffled and augmented global batches of one size, a function of seed, epoch and step alone.

    The CPU makes an epoch's draws beforehand, so it never waits for the device, and most steps only take a
    slice of the current chunk. A dataset too large for the device is read from main memory a chunk at a time.
    """

    def __init__(
        self,
        split: Split,
        augment: AugmentSettings,
        *,
        classes: int,
        mean: Sequence[float],
        std: Sequence[float],
        batch_size: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self._images, self._labels = split.images, split.labels.numpy()
        if not len(split):
            raise OQCError("The training set is empty. Add images, or lower holdout.")
        if not all(s > 0 for s in std):
            raise OQCError(f"Cannot normalise with std={tuple(std)}. Check that the images are not blank.")
        self.batch_size = min(batch_size, len(split))
        self.steps_per_epoch = len(split) // self.batch_size
        self._seed = seed
        self._device = device
        _, channels, height, width = self._images.shape
        self._augmenter = Augmenter(
            augment,
            size=(height, width),
            classes=classes,
            mean=mean,
            std=std,
            batch_size=self.batch_size,
            device=device,
        )

        free = _free_bytes(device)
        if self._images.nbytes <= DATASET_SHARE * free:
            self._images = self._images.to(device, non_blocking=device.type == "cuda")
        budget = CPU_CHUNK_BYTES if device.type == "cpu" else min(ACCELERATOR_CHUNK_BYTES, CHUNK_SHARE * free)
        batch_bytes = 4 * self.batch_size * (channels * height * width + classes)
        self._chunk_size = self.batch_size * max(1, int(budget // batch_bytes))

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches of `epoch` from step `start` on. The last incomplete batch is dropped."""
        if not 0 <= start <= self.steps_per_epoch:
            raise ValueError(f"start={start} is outside an epoch of {self.steps_per_epoch} steps")
        count = self.steps_per_epoch * self.batch_size
        order = generator(self._seed, epoch, "order").permutation(len(self._labels))[:count]
        draws = self._augmenter.draw(self._seed, epoch, len(self._labels))
        for first in range(start * self.batch_size, count, self._chunk_size):
            chunk = slice(first, min(first + self._chunk_size, count))
            images, targets = self._augmenter(
                self._read(order[chunk]),
                upload(self._labels[order[chunk]], self._device),
                {name: values[chunk] for name, values in draws.items()},
            )
            yield from map(Batch, images.split(self.batch_size), targets.split(self.batch_size))

    def _read(self, rows: np.ndarray) -> Tensor:
        if self._images.is_cpu:
            return upload(self._images.numpy()[rows], self._device)
        return self._images.index_select(0, upload(rows, self._device))
