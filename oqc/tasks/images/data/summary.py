"""The summary of a dataset and the warnings about it. Both come from the cache, so they need no decoding."""

import logging
from collections import Counter

from oqc.config.dataset import describe_augmentation
from oqc.config.settings import ImageSettings
from oqc.errors import OQCError, first_few
from oqc.tasks.images.data.cache import Contents

log = logging.getLogger(__name__)


def announce(contents: Contents, settings: ImageSettings) -> None:
    """Called once for a sweep, before its first run."""
    if settings.holdout and contents.group_question:
        raise OQCError(contents.group_question)
    augment = {f"augment.{key}": value for key, value in settings.augment.model_dump().items()}
    log_summary(
        contents, settings.dataset.kind, augmentation=f"{settings.augment.name} ({describe_augmentation(augment)})"
    )


def log_summary(contents: Contents, kind: str, **further: str) -> None:
    log.info("%s", " | ".join(f"{key} {text}" for key, text in (describe(contents, kind) | further).items()))
    warn(contents)


def describe(contents: Contents, kind: str) -> dict[str, str]:
    classes, origins = contents.classes, contents.origins
    groups = (contents.groups or [])[: len(contents.train_labels)]
    lines = {
        "classes": f"{len(classes)}: {first_few(classes, 10)}",
        "train": _counts(contents.train_labels, len(classes)),
        "test": _counts(contents.test_labels, len(classes)),
        "labels": origins.labels,
        "split": origins.split or ("not recorded" if kind == "folder" else "the dataset's own"),
        "groups": f"{len(set(groups)):,} in the train split" if groups else "",
        "scale": f"16-bit values from 0 to {contents.white_level}" if contents.white_level else "",
        "skipped": origins.other_files,
    }
    return {key: text for key, text in lines.items() if text}


def warn(contents: Contents, *, shown: int | None = 5) -> None:
    """`shown` limits each list of pairs."""
    for line in contents.origins.left_out:
        log.warning("Left out: %s", line)
    if count := contents.nearly_black:
        log.warning("%d images are nearly black on this scale. Set another with dataset.white_level.", count)
    if groups := contents.origins.divided_groups:
        log.warning("%d groups are in both train and test, which inflates accuracy: %s", len(groups), first_few(groups))
    if leaks := contents.leaks:
        total = len(contents.test_labels)
        log.warning("%d of %d test images are also train images, which inflates accuracy.", len(leaks), total)
        _list_pairs("In test and in train", leaks, shown)
    _list_pairs("One picture in two classes", contents.contradictions, shown)


def _list_pairs(fault: str, pairs: list[tuple[str, str]], shown: int | None) -> None:
    for one, other in pairs[:shown]:
        log.warning("%s: %s and %s", fault, one, other)
    if rest := len(pairs) - len(pairs[:shown]):
        log.warning("%s: %d more, which `oqc data` lists.", fault, rest)


def _counts(labels: list[int], classes: int) -> str:
    counts = Counter(labels)
    fewest, most = min(counts[label] for label in range(classes)), max(counts.values())
    each = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    return f"{len(labels):,} images, {each} per class"
