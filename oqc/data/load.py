"""Settings -> a dataset of tensors."""

from pathlib import Path

import torch

from oqc.config.settings import DatasetSettings
from oqc.data.catalog import class_count
from oqc.data.dataset import Dataset, Split
from oqc.data.prepare import prepare


def load(settings: DatasetSettings, data_dir: Path) -> Dataset:
    """The dataset, downloaded and decoded if need be. Its images are read from disk as they are used."""
    decoded = prepare(settings, data_dir)
    contents, pixels = decoded.contents, decoded.pixels
    count = len(contents.train_labels)
    return Dataset(
        name=settings.name,
        classes=contents.classes,
        train=Split(torch.from_numpy(pixels[:count]), torch.tensor(contents.train_labels)),
        test=Split(torch.from_numpy(pixels[count:]), torch.tensor(contents.test_labels)),
        mean=contents.mean,
        std=contents.std,
        fingerprint=contents.fingerprint,
        partial=bool(contents.differences),
    )


def count_classes(settings: DatasetSettings, data_dir: Path) -> int:
    """It reads the data only where nothing else can tell."""
    return class_count(settings.kind) or len(load(settings, data_dir).classes)
