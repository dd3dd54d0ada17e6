"""Copies of one picture among a dataset's images."""

from collections.abc import Sequence

import numpy as np


def number_pictures(marks: Sequence[Sequence[bytes]]) -> np.ndarray:
    """For each image, the index of the first that shows the same picture: it shares a mark, or a copy of it does."""
    from scipy.sparse import coo_array, csgraph

    owners: dict[bytes, int] = {}
    links = np.array([(image, owners.setdefault(mark, image)) for image, own in enumerate(marks) for mark in own])
    graph = coo_array((np.ones(len(links)), (links[:, 0], links[:, 1])), shape=(len(marks), len(marks)))
    _, picture = csgraph.connected_components(graph, directed=False)
    return np.unique(picture, return_index=True)[1][picture]


def in_two_classes(pictures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask of the images whose picture also has another label."""
    _, first, which = np.unique(pictures, return_index=True, return_inverse=True)
    return np.isin(pictures, pictures[labels != labels[first][which]])


def count_leaks(train: np.ndarray, test: np.ndarray) -> int:
    """How many test images show a picture that train has, under any label."""
    return int(np.isin(test, train).sum())
