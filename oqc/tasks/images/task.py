"""Image classification as a task."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oqc.config.settings import ImageSettings
from oqc.models.counting import random_input
from oqc.models.probe import LayerUnderProbe
from oqc.records.code import Probes
from oqc.records.result import DataFacts
from oqc.tasks.base import Batch, Task
from oqc.tasks.images.analysis.accuracy import Accuracy, tally
from oqc.tasks.images.analysis.measure import analyze
from oqc.tasks.images.build import build_model, load_model
from oqc.tasks.images.classifier import Classifier
from oqc.tasks.images.data.batches import TrainBatches
from oqc.tasks.images.data.catalog import OFFICIAL
from oqc.tasks.images.data.copies import find_copies
from oqc.tasks.images.data.dataset import Dataset, Split
from oqc.tasks.images.data.load import count_classes, load
from oqc.tasks.images.data.prepare import prepare
from oqc.tasks.images.data.subsets import leaked, select
from oqc.tasks.images.data.summary import announce
from oqc.tasks.images.drop_path import drop_path_factors
from oqc.tasks.images.probe import layer_of, probe_augmentation, probe_learning, probe_outputs
from oqc.tasks.images.weights import save_weights


class ImageTask(Task[ImageSettings, Classifier]):
    @cached_property
    def _dataset(self) -> Dataset:
        return load(self.settings.dataset, self.settings.data_dir)

    @cached_property
    def _splits(self) -> tuple[Split, Split]:
        """The images to train on, and those to evaluate on."""
        return select(self._dataset, **self.settings.model_dump(include={"train_subset", "test_subset", "holdout"}))

    @property
    def official_fingerprint(self) -> str | None:
        official = OFFICIAL.get(self.settings.dataset.kind)
        return official.fingerprint if official else None

    def is_at_hand(self) -> bool:
        official = OFFICIAL.get(self.settings.dataset.kind)
        return not official or bool(self.settings.dataset.path or find_copies(official, self.settings.data_dir))

    def prepare(self) -> str:
        return prepare(self.settings.dataset, self.settings.data_dir).contents.fingerprint

    def announce(self) -> None:
        announce(prepare(self.settings.dataset, self.settings.data_dir).contents, self.settings)

    def planned_examples(self) -> int:
        settings = self.settings
        if official := OFFICIAL.get(settings.dataset.kind):
            images = official.classes * official.train_per_class
        else:
            images = len(prepare(settings.dataset, settings.data_dir).contents.train_labels)
        return settings.train_subset or round(images * (1 - settings.holdout))

    def facts(self) -> DataFacts:
        data, (trained, evaluated) = self._dataset, self._splits
        counts = {"train": len(trained), "evaluated": len(evaluated), "leaked": leaked(trained, evaluated)}
        own = {"classes": len(data.classes), "partial": data.partial, "fingerprint": data.fingerprint}
        return DataFacts.model_validate(counts | own)

    @property
    def tokens(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def grid(self) -> tuple[int, int]:
        assert self.settings.model
        side = self.settings.dataset.image_size // self.settings.model.patch_size
        return side, side

    def build(self, recorded: DataFacts | None = None) -> Classifier:
        classes = _classes(recorded) if recorded else count_classes(self.settings.dataset, self.settings.data_dir)
        return build_model(self.settings, classes)

    def build_for_training(self) -> Classifier:
        data = self._dataset
        model = build_model(self.settings, len(data.classes))
        model.use_data(data.classes, data.mean, data.std)
        model.white_level = data.white_level
        return model

    def random_batch(self, model: Classifier, size: int) -> Batch:
        side, classes = self.settings.dataset.image_size, model.num_classes
        targets = F.one_hot(torch.arange(size) % classes, classes).float()
        return random_input(size, 3, side, side), targets, torch.ones(size, len(model.drop_path_rates))

    def layer(self, hidden: int, recorded: DataFacts) -> LayerUnderProbe:
        return layer_of(self.settings, hidden, _classes(recorded))

    def probes(self, model: Classifier) -> Probes:
        settings = self.settings
        return probe_outputs(settings, model) | probe_learning(settings, model) | probe_augmentation(settings)

    def save(self, model: Classifier, path: Path) -> None:
        save_weights(model, path)

    def load(self, run: Path) -> Classifier:
        return load_model(run)

    def batches(self, model: Classifier, device: torch.device) -> "ImageBatches":
        return ImageBatches(self._splits[0], self.settings, model, device)

    def random_batches(self, model: Classifier, device: torch.device, steps: int) -> "ImageBatches":
        images = random_images(steps * self.settings.batch_size, self.settings.dataset.image_size, model.num_classes)
        return ImageBatches(images, self.settings, model, device)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs.float(), targets, reduction="sum", label_smoothing=self.settings.label_smoothing)

    def tally(self, model: Classifier, share: slice, batch_size: int) -> Tensor:
        evaluated = self._splits[1]
        return tally(model, Split(evaluated.images[share], evaluated.labels[share]), batch_size)

    def figures(self, totals: Tensor) -> dict[str, float]:
        return Accuracy.of(totals)._asdict()

    def first_inputs(self, count: int) -> Tensor:
        return self._splits[1].images[:count]

    def analyze(self, model: Classifier, batch_size: int) -> dict[str, Any]:
        return analyze(model, self._splits[1], batch_size)


class ImageBatches:
    """Augmented images, their targets, and the factors of stochastic depth."""

    def __init__(self, split: Split, settings: ImageSettings, model: Classifier, device: torch.device) -> None:
        self._images = TrainBatches(
            split,
            settings.augment,
            classes=model.num_classes,
            mean=model.normalize.mean.tolist(),
            std=model.normalize.std.tolist(),
            batch_size=settings.batch_size,
            seed=settings.seed,
            device=device,
        )
        self.batch_size, self.steps_per_epoch = self._images.batch_size, self._images.steps_per_epoch
        self._rates, self._seed, self._device = model.drop_path_rates, settings.seed, device

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        factors = drop_path_factors(self._rates, self._seed, epoch, self.steps_per_epoch, self.batch_size)
        for batch, own in zip(self._images.epoch(epoch, start), factors[start:].to(self._device), strict=True):
            yield *batch, own


def random_images(count: int, size: int, classes: int) -> Split:
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=generator)
    return Split(pixels, torch.randint(classes, (count,), generator=generator))


def _classes(recorded: DataFacts) -> int:
    return int(recorded.model_dump()["classes"])
