"""What folders and tables have in common: the choice of the test split, and the checks of the result."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from posixpath import dirname
from typing import NamedTuple

from oqc.errors import OQCError, first_few
from oqc.tasks.images.data.listing import Sample, check_test_classes
from oqc.tasks.images.data.own.names import NONE, TEST, comparable, folded, resembles_test
from oqc.tasks.images.data.own.questions import answer, ask

Samples = dict[str, Sample]  # by the image's path below dataset.path


class Splits(NamedTuple):
    train: Samples
    test: Samples  # empty where there is none
    labels_from: str  # in words, for the summary
    train_from: str  # as a value of dataset.train
    test_from: str
    missing: list[str]  # the classes and rows that have no image
    tables: Sequence[str] = ()  # the tables that gave the labels


def choose_test(patterns: Mapping[str, str], has_labels: Callable[[str], object]) -> str:
    """The value of dataset.test, or "" if there is no test split. `patterns` has the value for each name."""
    for wanted in TEST:
        for name, pattern in patterns.items():
            if folded(name) == wanted and has_labels(pattern):
                return pattern
    similar = [pattern for name, pattern in sorted(patterns.items()) if resembles_test(name) and has_labels(pattern)]
    if similar:
        answers = {answer(test=pattern): "test on these images" for pattern in similar[:10]}
        answers[answer(test=NONE)] = "set aside a share of the training images for the test"
        raise ask(f"{first_few(similar)} may be the test split.", answers)
    return ""


def check(splits: Splits, *, allow_partial: bool) -> None:
    if splits.missing and not allow_partial:
        first, *others = dict.fromkeys(splits.missing)
        raise OQCError(
            f"{first}{f' ({len(others):,} more have the same fault)' if others else ''}. "
            "Fix or remove it, or go on without it with dataset.allow_partial=true."
        )
    classes = {sample.label: sample for sample in splits.train.values()}
    if len(classes) < 2:
        raise OQCError(f"The images need two classes or more, but {splits.labels_from} gives {len(classes)}.")
    spellings: dict[str, Sample] = {}
    for sample in classes.values():
        other = spellings.setdefault(comparable(sample.label), sample)
        if other is not sample and len(sample.label + other.label) > 2:  # a and A may well be two classes
            raise OQCError(
                f"{sample.origin} has the class {sample.label}, and {other.origin} has {other.label}. "
                "Spell them alike, or give them clearly different names."
            )
    check_test_classes(splits.test.values(), classes)
    untested = sorted(classes.keys() - {sample.label for sample in splits.test.values()})
    if splits.test and untested and not allow_partial:
        raise OQCError(
            f"The test split has no images of {first_few(untested)}, while train has {classes[untested[0]].origin}. "
            "Give every class images in both splits, or pass dataset.allow_partial=true."
        )


def count_unused(paths: Iterable[str], used: Iterable[str]) -> Counter[str]:
    """Count the paths that are not used, each under its outermost folder that holds nothing used."""
    occupied = {""}
    for path in used:
        while path not in occupied:
            occupied.add(path)
            path = dirname(path)
    counts = Counter[str]()
    for path in paths:
        if path not in occupied:
            while dirname(path) not in occupied:
                path = dirname(path)
            counts[path] += 1
    return counts
