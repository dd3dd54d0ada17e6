"""A text as consecutive windows. A window's targets are its inputs, one byte later."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from oqc.tasks.base import Batch
from oqc.tasks.text.corpus import Text

NOT_SCORED = -100  # the target that cross_entropy ignores


def windows(text: Text, context: int, numbers: Iterable[int]) -> tuple[Tensor, Tensor]:
    """Inputs and targets, [windows, context]. The last window is padded, which no earlier byte can notice."""
    pieces = [text[number * context : (number + 1) * context + 1].read() for number in numbers]
    rows = np.full((len(pieces), context + 1), NOT_SCORED, np.int64)
    for row, piece in zip(rows, pieces, strict=True):
        row[: len(piece)] = np.frombuffer(piece, np.uint8)
    values = torch.from_numpy(rows)
    return values[:, :-1].clamp(min=0), values[:, 1:].contiguous()


def windows_in(text: Text, context: int, share: slice = slice(None)) -> range:
    """The windows that start in a share of the text's bytes. Together they score each byte after the first once."""
    start, stop, _ = share.indices(len(text) - 1)
    return range(-(-start // context), -(-stop // context))


def shuffled(places: range, count: int, *seed: int) -> list[int]:
    """Some places of a random permutation of `count` numbers, without the memory that all of it would take.

    A Feistel network permutes the numbers below a power of four. One that lands too high goes through again.
    """
    half = (max(count - 1, 1).bit_length() + 1) // 2
    keys, mask = np.random.SeedSequence(seed).generate_state(6, np.uint64), (1 << half) - 1
    numbers, due = np.array(places, np.uint64), np.ones(len(places), bool)
    while due.any():
        left, right = numbers[due] >> half, numbers[due] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> 32) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ mixed >> (64 - half)
        numbers[due] = left << half | right
        due = numbers >= count
    return numbers.tolist()


class TrainWindows:
    """The whole windows of a text, in an order that depends on the seed and the epoch. Too few for a batch are left."""

    def __init__(self, text: Text, context: int, batch_size: int, seed: int, device: torch.device) -> None:
        self._text, self._context, self._seed, self._device = text, context, seed, device
        self._count = (len(text) - 1) // context
        self.batch_size = min(batch_size, self._count)
        self.steps_per_epoch = self._count // self.batch_size

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        for step in range(start, self.steps_per_epoch):
            places = range(step * self.batch_size, (step + 1) * self.batch_size)
            batch = windows(self._text, self._context, shuffled(places, self._count, self._seed, epoch))
            yield tuple(tensor.to(self._device, non_blocking=True) for tensor in batch)
