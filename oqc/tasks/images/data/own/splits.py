"""What folders or tables say about the user's images, and whether one can train on that."""

from collections.abc import Sequence
from typing import NamedTuple

from oqc.errors import OQCError
from oqc.tasks.images.data.listing import Sample, check_test_classes, first_few
from oqc.tasks.images.data.trees import Tree

Samples = dict[str, Sample]  # by the image's name in the tree


class Splits(NamedTuple):
    train: Samples
    test: Samples  # empty where there is none
    labels_from: str
    train_from: str
    test_from: str
    missing: list[str]  # the classes and rows that have no image
    tables: Sequence[str] = ()


def check(splits: Splits, tree: Tree, *, allow_partial: bool) -> None:
    if splits.missing and not allow_partial:
        first, *others = dict.fromkeys(splits.missing)
        raise OQCError(
            f"In {tree.path}, {first}{f' ({len(others):,} more are like it)' if others else ''}. "
            "Mend or remove it, or go on without it with dataset.allow_partial=true."
        )
    classes = {sample.label: sample for sample in splits.train.values()}
    if len(classes) < 2:
        found = first_few(list(classes)) or "none"
        raise OQCError(f"{tree.path} needs two classes or more, and by {splits.labels_from} it has {found}.")
    check_test_classes(splits.test.values(), classes)
    untested = sorted(classes.keys() - {sample.label for sample in splits.test.values()})
    if splits.test and untested and not allow_partial:
        raise OQCError(
            f"The test split of {tree.path} has no images of {first_few(untested)}, while train has "
            f"{classes[untested[0]].origin}. Give every class images in both splits, or pass "
            "dataset.allow_partial=true."
        )
