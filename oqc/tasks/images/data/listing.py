"""What a copy holds, before any image is decoded. Every layout is read into this form."""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oqc.errors import OQCError, first_few
from oqc.tasks.images.data.catalog import Official


class Sample(NamedTuple):
    label: str  # the name of its class
    origin: str  # where it is, for messages
    read: Callable[[], bytes | np.ndarray]  # an image file, or uint8 H×W×3 pixels
    group: str = ""  # images of one group stay on one side of a split


@dataclass(frozen=True)
class Origins:
    """Where the labels and the split came from, in words."""

    labels: str = ""
    split: str = ""  # empty for a public dataset's own
    left_out: list[str] = field(default_factory=list)  # images, rows and classes
    other_files: str = ""
    divided_groups: list[str] = field(default_factory=list)  # by the user's own split


@dataclass(frozen=True)
class Listing:
    layout: str
    train: list[Sample]
    test: list[Sample]  # empty when the copy has no split of its own
    origins: Origins = field(default_factory=Origins)
    group_question: str = ""  # must be answered before the train split is divided
    sort_as: Callable[[str], str] = str  # in a table, the class 10.0 sorts as 10

    @property
    def classes(self) -> list[str]:
        """The class names are sorted, so that labels do not depend on the layout."""
        names = sorted({sample.label for sample in self.train + self.test}, key=self.sort_as)
        are_numbers = all(self.sort_as(name).isdecimal() for name in names)
        return sorted(names, key=lambda name: int(self.sort_as(name))) if are_numbers else names


def differences(listing: Listing, official: Official) -> list[str]:
    """How the counts differ from the official ones."""
    found, classes = [], listing.classes
    if len(classes) != official.classes:
        found.append(f"{len(classes)} classes instead of {official.classes}")
    for split, samples, each in (
        ("train", listing.train, official.train_per_class),
        ("test", listing.test, official.test_per_class),
    ):
        if len(samples) != each * official.classes:
            found.append(f"{len(samples):,} {split} images instead of {each * official.classes:,}")
        counts = Counter(sample.label for sample in samples)
        if odd := sorted((name for name in classes if counts[name] != each), key=counts.__getitem__):
            found.append(f"not {each} {split} images in {first_few([f'{name} ({counts[name]})' for name in odd])}")
    return found


def check_test_classes(test: Iterable[Sample], trained: Container[str]) -> None:
    if stray := next((sample for sample in test if sample.label not in trained), None):
        raise OQCError(
            f"{stray.origin} is of class {stray.label}, which has no train images. "
            "Give every class images in both splits, under the same name."
        )


def printable(name: str) -> str:
    """A file's name can have bytes that are not valid text."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
