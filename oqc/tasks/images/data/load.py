"""Settings -> a dataset of tensors."""

from pathlib import Path

import numpy as np
import torch

from oqc.config.dataset import ImageDataSettings
from oqc.tasks.images.data.catalog import class_count
from oqc.tasks.images.data.dataset import Dataset, Split
from oqc.tasks.images.data.prepare import prepare
from oqc.tasks.images.data.summary import log_summary


def load(settings: ImageDataSettings, data_dir: Path, *, verbose: bool = False) -> Dataset:
    """The dataset, downloaded and decoded if need be. Its images are read from disk as they are used."""
    decoded = prepare(settings, data_dir)
    contents, pixels = decoded.contents, decoded.pixels
    if verbose:
        log_summary(contents, settings.kind)
    count = len(contents.train_labels)
    pictures = (None, None) if contents.pictures is None else np.split(np.array(contents.pictures), [count])
    groups = None if contents.groups is None else np.array(contents.groups[:count])
    return Dataset(
        name=settings.name,
        classes=contents.classes,
        train=Split(torch.from_numpy(pixels[:count]), torch.tensor(contents.train_labels), pictures[0], groups),
        test=Split(torch.from_numpy(pixels[count:]), torch.tensor(contents.test_labels), pictures[1]),
        mean=contents.mean,
        std=contents.std,
        fingerprint=contents.fingerprint,
        partial=bool(contents.differences),
        white_level=contents.white_level,
        group_question=contents.group_question,
    )


def count_classes(settings: ImageDataSettings, data_dir: Path) -> int:
    """Only the user's own images have to be read for this."""
    return class_count(settings.kind) or len(prepare(settings, data_dir).contents.classes)
