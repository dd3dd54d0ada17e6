"""Whether a run can finish in the time that is left, judged before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, islice
from statistics import median
from time import perf_counter, time
from typing import Any

import torch

from oqc.analysis.accuracy import tally
from oqc.config.settings import Settings
from oqc.data.batches import TrainBatches
from oqc.data.dataset import Split
from oqc.errors import OQCError
from oqc.models.classifier import Classifier
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, run_name
from oqc.records.result import Hardware
from oqc.training.randomness import drop_path_factors
from oqc.training.ranks import Ranks
from oqc.training.runtime import Runtime, describe_hardware
from oqc.training.step import TrainStep

_MARGIN = 1.1
_ANALYSIS_PASSES = 8  # about what the analyses cost, in passes over the evaluated images
# A measurement's steps: those that compile, tune and capture, and those that are timed.
_CPU_STEPS, _GPU_STEPS = (1, 3), (8, 20)


class TooLong(OQCError):
    """The run was not started, as it would end after the deadline."""


@dataclass
class Deadline:
    at: float  # as time.time() counts, so that it means the same in a launcher's workers
    _measured: dict[str, float] = field(default_factory=dict)  # seconds an epoch, by hash

    @property
    def seconds_left(self) -> float:
        return self.at - time()

    def admit(
        self,
        settings: Settings,
        model: Classifier,
        batches: TrainBatches,
        evaluated: Split,
        runtime: Runtime,
        ranks: Ranks,
        checkpoint: dict[str, Any] | None,
    ) -> None:
        """Raise `TooLong` unless the rest of the run fits. `model` is left as it was."""
        hardware, key = describe_hardware(runtime.device, ranks.size), config_hash(settings)
        epochs = settings.epochs - (checkpoint["position"]["step"] if checkpoint else 0) / batches.steps_per_epoch
        model = deepcopy(model).to(runtime.device)
        forward = _forward_seconds(model, evaluated, runtime)
        analyses = _ANALYSIS_PASSES * forward * len(evaluated) if settings.analyze else 0

        def check(epoch_seconds: float, basis: str) -> None:
            needed, left = _MARGIN * epochs * epoch_seconds + analyses, self.seconds_left
            if needed > left:
                raise TooLong(f"It needs about {needed / 60:,.1f} min ({basis}), and {max(left, 0) / 60:,.1f} remain.")

        if known := ranks.agree(lambda: _known_pace(settings, runtime, hardware, checkpoint)):
            return ranks.agree(lambda: check(*known))
        if key not in self._measured:
            if runtime.device.type == "cpu":  # where a measurement can take minutes, first rule out the hopeless
                images = batches.steps_per_epoch * batches.batch_size / ranks.size
                ranks.agree(lambda: check(forward * images, "for the forward passes alone"))
            step = _step_seconds(TrainStep(model, settings, runtime, ranks), batches)
            self._measured[key] = step * batches.steps_per_epoch + forward * len(evaluated) / ranks.size
        return ranks.agree(lambda: check(self._measured[key], "by a short measurement"))


def _known_pace(
    settings: Settings, runtime: Runtime, hardware: Hardware, checkpoint: dict[str, Any] | None
) -> tuple[float, str] | None:
    """Seconds an epoch on this hardware, and how that is known."""
    # The first epoch also compiles, so it takes two to know the pace.
    if checkpoint and checkpoint["hardware"] == hardware.model_dump() and len(checkpoint["position"]["epochs"]) > 1:
        before, last = checkpoint["position"]["epochs"][-2:]
        return last["seconds"] - before["seconds"], "by its checkpoint"
    seconds = []
    for path in settings.output_dir.glob(f"{run_name(settings).rpartition('-')[0]}-s*"):
        with suppress(OQCError):
            like = RunFolder(path).read_result()
            how = (like.status, like.hardware, like.precision, like.compiled)
            if how == ("finished", hardware, runtime.precision, runtime.compiled):
                seconds.append(like.wall_seconds)
    return (median(seconds) / settings.epochs, "by the runs like it") if seconds else None


def _forward_seconds(model: Classifier, evaluated: Split, runtime: Runtime) -> float:
    """For one image, in evaluation."""
    sample = Split(evaluated.images[: runtime.eval_batch], evaluated.labels[: runtime.eval_batch])
    seconds = []
    for _ in range(2):  # the first pass allocates and tunes
        started = perf_counter()
        with runtime.autocast():
            tally(model.eval(), sample, runtime.eval_batch).tolist()
        seconds.append(perf_counter() - started)
    return min(seconds) / len(sample)


def _step_seconds(step: TrainStep, batches: TrainBatches) -> float:
    """Steps as the run will take them, so that it reuses what they compile."""
    device = step.runtime.device
    path_factors = drop_path_factors(step.model.drop_path_rates, 0, 0, 1, batches.batch_size)[0].to(device)
    step.model.train()
    steps: Iterator[torch.Tensor] = (
        step(batch.images, batch.targets, path_factors, 0.0) for epoch in count() for batch in batches.epoch(epoch)
    )
    for number in _CPU_STEPS if device.type == "cpu" else _GPU_STEPS:
        started = perf_counter()
        list(islice(steps, number))[-1].tolist()  # reading a figure waits for the device
    return (perf_counter() - started) / number
