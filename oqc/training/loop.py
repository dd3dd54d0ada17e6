"""The training loop: epochs of steps, an evaluation after each, and checkpoints in between."""

import math
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from oqc.analysis.accuracy import Accuracy, tally
from oqc.analysis.measure import overlap
from oqc.data.batches import Batch, TrainBatches
from oqc.data.dataset import Split
from oqc.records.result import Divergence
from oqc.training.checkpoints import Checkpoints
from oqc.training.divergence import first_nonfinite
from oqc.training.loggers import EpochLogger
from oqc.training.optimizers import learning_rate
from oqc.training.progress import Progress
from oqc.training.randomness import drop_path_factors, seed_step
from oqc.training.runtime import full_float32
from oqc.training.saving import Saving
from oqc.training.signals import HeldSignals
from oqc.training.step import TrainStep

# Reading a figure makes the host wait for a GPU, so it looks only every so many steps.
_GPU_STEPS_BETWEEN_LOOKS = 25
_OVERLAP_IMAGES = 32


@dataclass
class Position:
    """How far a run has come. With the step's own state, this is a checkpoint."""

    step: int = 0
    seconds: float = 0.0
    epochs: list[dict[str, Any]] = field(default_factory=list)  # the lines of metrics.jsonl
    losses: list[float] = field(default_factory=list)  # of each step of the epoch under way
    norms: list[float] = field(default_factory=list)


class Loop:
    def __init__(self, step: TrainStep, batches: TrainBatches, evaluated: Split, checkpoints: Checkpoints) -> None:
        self.step, self.batches, self.evaluated, self.checkpoints = step, batches, evaluated, checkpoints
        self.settings, self.runtime, self.ranks, self.model = step.settings, step.runtime, step.ranks, step.model
        self.steps = self.settings.epochs * batches.steps_per_epoch
        self.position = Position()

    def resume(self, checkpoint: dict[str, Any]) -> None:
        self.step.load_state_dict(checkpoint["training"])
        self.position = Position(**checkpoint["position"])

    def run(self, send: EpochLogger) -> Divergence | None:
        self._began = perf_counter() - self.position.seconds
        self._first_step = self.position.step
        self._progress = Progress(self.steps, shown=self.ranks.leads)
        try:
            with HeldSignals() as signals:
                self._saving = Saving(self._save, self.settings.checkpoint_minutes, self.ranks, signals)
                for epoch in range(len(self.position.epochs), self.settings.epochs):
                    if divergence := self._train_epoch(epoch) or self._close_epoch(epoch):
                        return divergence
                    send(self.position.epochs[-1])
                    self._saving.after_epoch(self.position.step, last=epoch + 1 == self.settings.epochs)
            return None
        finally:
            self._progress.close()
            self.position.seconds = perf_counter() - self._began

    def _lr(self, step: int) -> float:
        return learning_rate(step, self.steps, self.settings.optimizer.lr, self.settings.schedule)

    def _train_epoch(self, epoch: int) -> Divergence | None:
        position, batches, seed, device = self.position, self.batches, self.settings.seed, self.runtime.device
        per_epoch, start = batches.steps_per_epoch, len(position.losses)
        between_looks = 1 if device.type == "cpu" else _GPU_STEPS_BETWEEN_LOOKS
        path_factors = drop_path_factors(self.model.drop_path_rates, seed, epoch, per_epoch, batches.batch_size).to(
            device
        )
        figures = torch.zeros(per_epoch, 2, device=device)  # loss and gradient norm
        self._timed_images, self._timed_seconds, looked_at = 0, 0.0, perf_counter()
        self.model.train()
        for index, batch in enumerate(batches.epoch(epoch, start), start):
            seed_step(device, seed, position.step, self.ranks.index)
            figures[index] = self.step(batch.images, batch.targets, path_factors[index], self._lr(position.step))
            position.step += 1
            if (index + 1) % between_looks and index + 1 < per_epoch:
                continue

            unseen = figures[len(position.losses) : index + 1].tolist()
            for offset, (loss, norm) in enumerate(unseen, start=1 - len(unseen)):
                if not math.isfinite(loss + norm):
                    return self._diverged(epoch, position.step + offset, batch, path_factors[index])
                position.losses.append(loss)
                position.norms.append(norm)
            # A process's first steps compile and allocate, and are not its steady speed.
            if position.step - len(unseen) > self._first_step:
                self._timed_images += len(unseen) * batches.batch_size
                self._timed_seconds += perf_counter() - looked_at
            self._show(epoch)
            self._saving.after_step(position.step)
            looked_at = perf_counter()
        return None

    def _close_epoch(self, epoch: int) -> Divergence | None:
        position, model = self.position, self.model.eval()
        mine = self.ranks.share(len(self.evaluated))
        split = Split(self.evaluated.images[mine], self.evaluated.labels[mine])
        sample = self.evaluated.images[:_OVERLAP_IMAGES].to(self.runtime.device)
        # Eager, so that no other shape is compiled. The recorded figure is the one that `load_model` gives.
        with torch.compiler.set_stance("force_eager"):
            with full_float32() if epoch + 1 == self.settings.epochs else self.runtime.autocast():
                accuracy = Accuracy.of(self.ranks.sum(tally(model, split, self.runtime.eval_batch)))
            if not math.isfinite(accuracy.loss):
                module = first_nonfinite(model, lambda: model(sample).sum())
                return Divergence(epoch=epoch + 1, step=position.step, module=module)
            overlaps = overlap(model, sample)
        line = {
            "epoch": epoch + 1,
            "step": position.step,
            "lr": self._lr(position.step - 1),
            "train_loss": sum(position.losses) / len(position.losses),
            "grad_norm": sum(position.norms) / len(position.norms),
            "grad_norm_max": max(position.norms),
            **accuracy._asdict(),
            **overlaps,
            "images_per_second": self._speed(),
            "seconds": perf_counter() - self._began,
        }
        position.epochs.append(_rounded(line) | {"scalars": _rounded(model.scalars())})
        position.losses, position.norms = [], []
        if self.ranks.leads:
            self.checkpoints.folder.write_metrics(position.epochs)
        return None

    def _speed(self) -> float | None:
        return self._timed_images / self._timed_seconds if self._timed_images else None

    def _show(self, epoch: int) -> None:
        recent = self.position.losses[-20:]
        figures = [f"loss {sum(recent) / len(recent):.3f}"]
        if speed := self._speed():
            figures.append(f"{speed:,.0f} images/s")
        if self.position.epochs:
            figures.append(f"top-1 {self.position.epochs[-1]['top1']:.2f}%")
        self._progress.show(self.position.step, f"epoch {epoch + 1}/{self.settings.epochs}", ", ".join(figures))

    def _save(self) -> None:
        self.position.seconds = perf_counter() - self._began
        state = {"training": self.step.state_dict(), "position": asdict(self.position)}
        self.checkpoints.save(self.position.step, state)

    def _diverged(self, epoch: int, step: int, batch: Batch, path_factors: Tensor) -> Divergence:
        def loss() -> Tensor:
            with self.runtime.autocast():
                return self.step.loss(self.model(batch.images[part], path_factors[part]), batch.targets[part])

        part = slice(self.runtime.micro_batch)
        with torch.compiler.set_stance("force_eager"):
            return Divergence(epoch=epoch + 1, step=step, module=first_nonfinite(self.model, loss))


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    """Six digits, and null for what JSON cannot hold."""
    return {
        name: (float(f"{value:.6g}") if math.isfinite(value) else None) if isinstance(value, float) else value
        for name, value in figures.items()
    }
