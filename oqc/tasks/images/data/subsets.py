"""The images that a run trains on, and those that it is evaluated on.

Nothing here draws a random number. Images are stored in the order of their content hashes, which is a
shuffle already, and one that no seed, machine or library version can change.
"""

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

    held = set_aside(train.labels.numpy(), holdout, train.pictures)
    if not held.any():
        raise OQCError(
            f"holdout={holdout} sets aside no image: the {len(dataset.classes)} classes of {name} have "
            f"{len(train):,} train images in all. Choose a larger share."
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
    return Split(split.images[pool], split.labels[pool], None if split.pictures is None else split.pictures[pool])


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

    Where that would part copies, the share is one of `pictures`, and a picture with two labels stays outside.
    """
    aside = _last_of_each_class(labels, share, at_least)
    if pictures is None or not count_leaks(pictures[~aside], pictures[aside]):
        return aside
    firsts = np.sort(np.unique(pictures, return_index=True)[1])
    firsts = firsts[~in_two_classes(pictures, labels)[firsts]]
    return np.isin(pictures, pictures[firsts[_last_of_each_class(labels[firsts], share, at_least)]])


def _last_of_each_class(labels: np.ndarray, share: float, at_least: int) -> np.ndarray:
    sizes = np.bincount(labels)[labels]
    taken = np.minimum(np.maximum(np.floor(sizes * share + 0.5), at_least), sizes - 1)
    return _rank_in_class(labels) >= sizes - taken
