"""The images that a run trains on, and those that it is evaluated on.

Nothing here draws a random number. Images are stored in the order of their content hashes, which is a
shuffle already, and one that no seed, machine or library version can change.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from oqc.errors import OQCError
from oqc.tasks.images.data.dataset import Dataset, Split
from oqc.tasks.images.data.duplicates import count_leaks, in_two_classes


def select(
    dataset: Dataset, *, train_subset: int | None, test_subset: int | None, holdout: float
) -> tuple[Split, Split]:
    """The split to train on and the split to evaluate on, both the same for every seed.

    With `holdout`, the second is set aside from train before any subset is taken, and the test set is unused.
    """
    if not 0 <= holdout < 1:
        raise OQCError(f"holdout={holdout} is not a share. Choose a value from 0 to below 1, such as 0.1.")
    train, test, name = dataset.train, dataset.test, dataset.name
    if not holdout:
        return (
            _take(train, np.arange(len(train)), train_subset, "train_subset", f"train images of {name}"),
            _take(test, np.arange(len(test)), test_subset, "test_subset", f"test images of {name}"),
        )

    if dataset.group_question:
        raise OQCError(dataset.group_question)
    if train.groups is None:
        held = set_aside(train.labels.numpy(), holdout, train.pictures)
    else:
        held = set_aside_groups(train.labels.numpy(), holdout, train.groups)
    if not held.any():
        raise OQCError(
            f"holdout={holdout} sets aside no image: the {len(dataset.classes)} classes of {name} have "
            f"{len(train):,} train images in all. "
            + ("Choose a larger share." if train.groups is None else "Each class needs two groups or more.")
        )
    effect = f"images of {name} that holdout={holdout}"
    return (
        _take(train, np.flatnonzero(~held), train_subset, "train_subset", f"{effect} leaves"),
        _take(train, np.flatnonzero(held), test_subset, "test_subset", f"{effect} sets aside"),
    )


def _take(split: Split, pool: np.ndarray, count: int | None, key: str, pool_name: str) -> Split:
    if count is not None:
        if not 1 <= count <= len(pool):
            raise OQCError(
                f"{key}={count} cannot be taken from the {len(pool):,} {pool_name}. "
                f"Choose 1 to {len(pool)}, or null for all."
            )
        pool = pool[balanced(split.labels.numpy()[pool], count)]
    if len(pool) == len(split):
        return split
    pictures, groups = (None if numbers is None else numbers[pool] for numbers in (split.pictures, split.groups))
    return Split(split.images[pool], split.labels[pool], pictures, groups)


def leaked(trained: Split, evaluated: Split) -> int | None:
    """How many evaluated images show a picture that is trained on. None where pictures were not compared."""
    if trained.pictures is None or evaluated.pictures is None:
        return None
    return count_leaks(trained.pictures, evaluated.pictures)


def _rank_in_class(labels: np.ndarray) -> np.ndarray:
    """For each image, how many of its class come before it."""
    by_class = np.argsort(labels, kind="stable")
    grouped = labels[by_class]
    ranks = np.empty_like(by_class)
    ranks[by_class] = np.arange(len(labels)) - np.searchsorted(grouped, grouped)
    return ranks


def balanced(labels: np.ndarray, count: int) -> np.ndarray:
    """Ascending indices of `count` images, taken from the classes in turn."""
    return np.sort(np.argsort(_rank_in_class(labels), kind="stable")[:count])


def set_aside(labels: np.ndarray, share: float, pictures: np.ndarray | None = None, *, at_least: int = 0) -> np.ndarray:
    """A mask of the last `share` of each class. Every class keeps an image outside it.

    If that would separate copies, whole pictures are set aside instead, and never one that has two labels.
    """
    aside = _last_of_each_class(labels, share, at_least)
    if pictures is None or not count_leaks(pictures[~aside], pictures[aside]):
        return aside
    firsts = np.sort(np.unique(pictures, return_index=True)[1])
    firsts = firsts[~in_two_classes(pictures, labels)[firsts]]
    return np.isin(pictures, pictures[firsts[_last_of_each_class(labels[firsts], share, at_least)]])


def set_aside_groups(labels: np.ndarray, share: float, groups: np.ndarray) -> np.ndarray:
    """A mask of whole groups that hold about `share` of each class. Every class keeps an image outside it.

    A group may hold several classes. scikit-learn can do this too, but its result may change between versions.
    """
    rows = np.argsort(groups, kind="stable")
    members = np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1)
    # Large groups tend to have an early first image. Scrambling its position keeps size out of the order.
    members.sort(key=lambda group: hashlib.sha256(b"%d" % group[0]).digest())
    sizes = np.bincount(labels)
    taken, aside = np.zeros_like(sizes), np.zeros(len(labels), bool)

    def take_if(group: np.ndarray, is_wanted: Callable[[np.ndarray, np.ndarray], Any]) -> None:
        classes, counts = np.unique(labels[group], return_counts=True)
        if not aside[group[0]] and (taken[classes] + counts < sizes[classes]).all() and is_wanted(classes, counts):
            taken[classes] += counts
            aside[group] = True

    for group in members:  # take a group if that brings its classes closer to their share
        take_if(group, lambda classes, counts: counts @ ((taken[classes] + counts / 2) / sizes[classes] - share) < 0)
    for group in sorted(members, key=len):  # then the smallest group of each class that still has none
        take_if(group, lambda classes, _: not taken[classes].all())
    return aside


def _last_of_each_class(labels: np.ndarray, share: float, at_least: int) -> np.ndarray:
    sizes = np.bincount(labels)[labels]
    taken = np.minimum(np.maximum(np.floor(sizes * share + 0.5), at_least), sizes - 1)
    return _rank_in_class(labels) >= sizes - taken
