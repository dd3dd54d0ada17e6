"""Copies of one picture among a dataset's images."""

from collections.abc import Sequence

import numpy as np


def number_pictures(marks: Sequence[Sequence[bytes]]) -> np.ndarray:
    """For each image, the index of the first that shows the same picture: it shares a mark, or a copy of it does."""
    first = list(range(len(marks)))

    def root(image: int) -> int:
        while first[image] != image:
            first[image] = first[first[image]]
            image = first[image]
        return image

    owners: dict[bytes, int] = {}
    for image, its_marks in enumerate(marks):
        for mark in its_marks:
            earlier, later = sorted((root(owners.setdefault(mark, image)), root(image)))
            first[later] = earlier
    return np.array([root(image) for image in range(len(marks))])


def in_two_classes(pictures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask of the images whose picture also has another label."""
    _, first, which = np.unique(pictures, return_index=True, return_inverse=True)
    return np.isin(pictures, pictures[labels != labels[first][which]])


def count_leaks(train: np.ndarray, test: np.ndarray) -> int:
    """How many test images show a picture that train has, under any label."""
    return int(np.isin(test, train).sum())
