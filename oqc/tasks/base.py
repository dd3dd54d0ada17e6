"""All that training, sweeps and comparisons know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

from oqc.config.settings import Settings
from oqc.models.base import Model
from oqc.models.contract import check_contract
from oqc.models.matching import ffn_factory
from oqc.models.probe import LayerUnderProbe
from oqc.models.specimen import Specimen
from oqc.models.traits import Traits, traits_of
from oqc.records.code import Probes
from oqc.records.metric import METRICS
from oqc.records.result import DataFacts

S = TypeVar("S", bound=Settings)
M = TypeVar("M", bound=Model)

# The inputs, the targets, and any further arguments of the model. Each has the examples as its first dimension.
Batch = tuple[Tensor, ...]


class Batches(Protocol):
    """Global batches of one size on the device. They depend on the seed, the epoch and the step alone."""

    batch_size: int
    steps_per_epoch: int

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]: ...


class Task(ABC, Generic[S, M]):
    """One run's data and model. Making a task reads nothing."""

    def __init__(self, settings: S) -> None:
        self.settings, self.metric = settings, METRICS[settings.dataset.task]

    # The data.

    @property
    @abstractmethod
    def official_fingerprint(self) -> str | None:
        """The fingerprint of the complete public dataset, or None for the user's own data."""

    @abstractmethod
    def is_at_hand(self) -> bool:
        """Whether `prepare` needs no download."""

    @abstractmethod
    def prepare(self) -> str:
        """Download and decode the data if need be. Returns its fingerprint."""

    @abstractmethod
    def announce(self) -> None:
        """Prepare the data, and log what was understood of it."""

    @abstractmethod
    def planned_examples(self) -> int:
        """About how many examples an epoch has. It needs no download."""

    @abstractmethod
    def facts(self) -> DataFacts:
        """Describe the examples that the run is trained and evaluated on."""

    # The model. Its weights come from the global generator.

    @property
    @abstractmethod
    def tokens(self) -> int:
        """The number of tokens in one example, for a model that is trained from scratch."""

    @property
    def grid(self) -> tuple[int, int] | None:
        """How those tokens lie. None stands for a text."""
        return None

    @abstractmethod
    def build(self, recorded: DataFacts | None = None) -> M:
        """Build a new model. This reads the data only if neither the config nor `recorded` gives the model's shape."""

    def build_for_training(self) -> M:
        """Build a new model, and give it what it needs from the data, such as statistics for normalisation."""
        return self.build()

    def examine(self, model: M) -> Traits:
        """Refuse a feed-forward layer whose results could not be trusted, and find out what kind of layer it is."""
        shape, ffn = self.settings.model, self.settings.ffn
        if not (shape and ffn and model.hidden):
            return Traits()
        factory = partial(ffn_factory(ffn, shape.width, self.grid), model.hidden)
        check_contract(specimen := Specimen(f"ffn={ffn.name}", factory, self.tokens, shape.width))
        return traits_of(specimen)

    @abstractmethod
    def random_batch(self, model: M, size: int) -> Batch:
        """Return a batch of noise on the CPU, the same on every call. It needs no data."""

    @abstractmethod
    def layer(self, hidden: int, recorded: DataFacts) -> LayerUnderProbe:
        """The feed-forward layer of a finished run, as today's code builds it."""

    @abstractmethod
    def probes(self, model: M) -> Probes:
        """Probe the task's own code. `model` is untrained, and is left as it is."""

    @abstractmethod
    def save(self, model: M, path: Path) -> None: ...

    @abstractmethod
    def load(self, run: Path) -> M: ...

    # Training and evaluation.

    @abstractmethod
    def batches(self, model: M, device: torch.device) -> Batches: ...

    @abstractmethod
    def random_batches(self, model: M, device: torch.device, steps: int) -> Batches:
        """As `batches`, on noise in place of the data, for a benchmark."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the training loss, summed over the examples."""

    @abstractmethod
    def tally(self, model: M, share: slice, batch_size: int) -> Tensor:
        """Evaluate a share of `facts().evaluated`. The result holds sums, so that several processes can add theirs."""

    @abstractmethod
    def figures(self, totals: Tensor) -> dict[str, float]:
        """Turn the tally of all examples into `loss` and the figures of the metric."""

    @abstractmethod
    def first_inputs(self, count: int) -> Tensor:
        """Return the first `count` inputs of the evaluated examples."""

    @abstractmethod
    def analyze(self, model: M, batch_size: int) -> dict[str, Any]:
        """Measure the trained model, for the `analyses` of the run's record."""
