"""A dataset as training sees it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # decoding splits a folder with `subsets`, and needs no torch
    from numpy import ndarray
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Split:
    """Images in the order of their content hashes, so that any prefix is a fair sample."""

    images: "Tensor"  # uint8, N×3×H×W
    labels: "Tensor"  # int64, N
    pictures: "ndarray | None" = None  # N numbers, equal for copies of one picture in either split. None: not compared
    groups: "ndarray | None" = None  # N numbers, equal for images that a split must keep together

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Split({'×'.join(map(str, self.images.shape))})"


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    classes: list[str]  # by label
    train: Split
    test: Split
    mean: tuple[float, float, float]  # of the train images, on the 0..1 scale
    std: tuple[float, float, float]
    fingerprint: str  # of the images and their labels, whatever the layout of the copy
    partial: bool  # the copy has other counts than the official dataset
    white_level: int | None = None  # the 16-bit value that became 255. None without such images
    group_question: str = ""  # must be answered before the train split is divided
