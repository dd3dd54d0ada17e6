"""Choosing images class by class.

Nothing here draws a random number. Images are stored in the order of their content hashes, which is a
shuffle already, and one that no seed, machine or library version can change.
"""

import numpy as np


def rank_in_class(labels: np.ndarray) -> np.ndarray:
    """For each image, how many of its class come before it."""
    by_class = np.argsort(labels, kind="stable")
    grouped = labels[by_class]
    ranks = np.empty_like(by_class)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(grouped, grouped)
    return ranks


def balanced(labels: np.ndarray, count: int) -> np.ndarray:
    """Ascending indices of `count` images, taken from the classes in turn."""
    return np.sort(np.argsort(rank_in_class(labels), kind="stable")[:count])


def set_aside(labels: np.ndarray, share: float, *, at_least: int = 0) -> np.ndarray:
    """A mask of the last `share` of each class. Every class keeps an image outside it."""
    sizes = np.bincount(labels)[labels]
    taken = np.minimum(np.maximum(np.floor(sizes * share + 0.5), at_least), sizes - 1)
    return rank_in_class(labels) >= sizes - taken
