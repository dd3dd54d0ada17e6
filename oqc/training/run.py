"""One run, from its settings to its record. It reads from top to bottom."""

import logging
import math
import signal
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from statistics import fmean, median
from time import perf_counter, time
from typing import Any

import torch
from torch import Tensor

from oqc.analysis.measure import overlap
from oqc.config.settings import Settings
from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.models.aux_loss import aux_loss
from oqc.models.counting import count_macs, count_parameters
from oqc.models.precision import full_float32
from oqc.models.seeding import seeded
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, identity, run_path
from oqc.records.need import Need, Origin, need_of
from oqc.records.result import Divergence, Result
from oqc.tasks import task_for
from oqc.tasks.base import Batch
from oqc.training import provenance
from oqc.training.busy_cores import share_busy_cores
from oqc.training.checkpoints import Checkpoints
from oqc.training.divergence import first_nonfinite
from oqc.training.loggers import EpochLogger, check_logger, epoch_logger
from oqc.training.memory import check_memory, explaining_lack_of_memory
from oqc.training.optimizers import learning_rate
from oqc.training.probe import probe_run
from oqc.training.progress import Progress
from oqc.training.randomness import seed_step
from oqc.training.ranks import Ranks
from oqc.training.relatives import edited_relatives
from oqc.training.runtime import choose_device, choose_runtime, describe_hardware, prepare_device
from oqc.training.signals import HeldSignals
from oqc.training.step import TrainStep

log = logging.getLogger(__name__)

# Reading the loss makes the CPU wait for a GPU, so it is read only every so many steps.
_GPU_STEPS_BETWEEN_READS = 25
# A checkpoint after an epoch is skipped if saving would take more than this share of the time.
_SAVING_SHARE = 0.02
_OVERLAP_EXAMPLES = 32


class OutOfTime(OQCError):
    """The deadline has come, and the run is saved."""


@dataclass
class Position:
    """How far a run has come. With the step's own state, this is a checkpoint."""

    step: int = 0
    seconds: float = 0.0
    epochs: list[dict[str, Any]] = field(default_factory=list)  # the lines of metrics.jsonl
    losses: list[float] = field(default_factory=list)  # one for each step of the current epoch
    norms: list[float] = field(default_factory=list)
    aux_losses: list[float] = field(default_factory=list)


def train(settings: Settings, command: str = "", deadline: float = math.inf) -> Result:
    """Skip, resume or train the run. `command` is as for `need_of`, and `deadline` counts as time.time() does."""
    with explaining_lack_of_memory():
        return Run(settings, command, deadline).complete()


class Run:
    def __init__(self, settings: Settings, command: str, deadline: float) -> None:
        """Set the run up. Bad input fails here, before anything is written."""
        self.settings, self.command, self.deadline = settings, command, deadline
        self.folder = RunFolder(run_path(settings))
        self.checkpoints = Checkpoints(self.folder)
        check_logger(settings)
        device = choose_device(settings.device)
        check_memory(settings, device.type)
        prepare_device(device)
        if device.type == "cpu":
            share_busy_cores()
        self.ranks = Ranks.join(device)

        self.task = task = task_for(settings)
        self.data = data = task.facts()
        if settings.dataset.fingerprint not in (None, data.fingerprint):
            raise OQCError(f"{settings.dataset.path} has changed since this command began. Run it again.")
        examples = data.train // settings.dataset.example_size
        if min(settings.batch_size, examples) < self.ranks.size:
            raise OQCError(f"A batch cannot be shared by {self.ranks.size} processes. Raise batch_size.")

        with seeded(settings.seed):
            self.model = model = task.build_for_training()
        self.traits = task.examine(model)
        shapes = _shapes(model.state_dict())
        self.origin = Origin(data.fingerprint, probe_run(task, model), self.folder.path.name, shapes)
        self.macs = count_macs(model, task.random_batch(model, 1)[0])
        reason, total = self.traits.needs_whole_batch, settings.epochs * examples
        self.runtime = choose_runtime(settings, device, macs=self.macs, examples=total, whole_batch=bool(reason))
        if reason and (self.ranks.size > 1 or self.runtime.micro_batch < min(settings.batch_size, examples)):
            raise OQCError(
                f"ffn={settings.variant} needs each batch in one pass, because {reason}. Splitting it would change "
                "the result. Train in one process with micro_batch=auto, and lower batch_size if memory runs out."
            )
        self.position = Position()

    def complete(self) -> Result:
        with ExitStack() as held:
            need, checkpoint = self.ranks.leader_decides(lambda: self._lock_and_inspect(held))
            result = need.result or self._train(need, checkpoint)
            if not self.ranks.leads:
                return result
            self.checkpoints.clear()
            if self.settings.analyze and not result.analyses and self.folder.weights.exists():
                # Loading the saved weights gives an uncompiled model, and proves that they load.
                model = self.task.load(self.folder.path).to(self.runtime.device)
                analyses = self.task.analyze(model, self.runtime.eval_batch)
                result = result.model_copy(update={"analyses": analyses})
                self.folder.write_result(result)
        return result

    def _lock_and_inspect(self, held: ExitStack) -> tuple[Need, dict[str, Any] | None]:
        held.enter_context(self.folder.lock())
        self.folder.remove_partial_files()
        checkpoint, then = self.checkpoints.latest(), None
        if checkpoint:
            origin, shapes = checkpoint["origin"], _shapes(checkpoint["training"]["model"])
            then = Origin(origin["data"], origin.get("probes", {}), origin["config"], shapes)
        need = need_of(self.settings, lambda result: self.origin, self.command, then)
        if need.action == "refuse":
            raise OQCError(need.reason)
        return need, checkpoint if need.action == "train" else None

    def _train(self, need: Need, checkpoint: dict[str, Any] | None) -> Result:
        settings, model, runtime, folder = self.settings, self.model, self.runtime, self.folder
        self.step = TrainStep(model, settings, runtime, self.ranks)
        if checkpoint:  # first, as the batches depend on what the model knows of the data
            state = checkpoint["training"]
            self.step.load_state_dict(state | {"model": model.renamed(state["model"])})
        self.batches = self.task.batches(model, runtime.device)
        self.steps = settings.epochs * self.batches.steps_per_epoch
        how = f"{runtime.device} in {runtime.precision}{', compiled' if runtime.compiled else ''}"
        examples = f"{self.data.train:,} {self.task.metric.examples}"
        log.info("%s parameters, %s, on %s.", f"{count_parameters(model):,}", examples, how)
        if checkpoint:
            self.position = Position(**checkpoint["position"])
            log.info("Resuming at step %d of %d.", self.position.step, self.steps)

        leads = self.ranks.leads
        if leads:
            if need.action == "replace":
                log.warning("%s The earlier run is now in %s.", need.reason, folder.archive())
            if settings.rerun:
                write_atomically(folder.rerun_mark, self.command)
            folder.write_config(settings)
            folder.failure.unlink(missing_ok=True)
        with epoch_logger(settings, self.position.epochs) if leads else nullcontext(lambda epoch: None) as send:
            result = self._result(self._train_epochs(send))
            if leads:
                folder.write_metrics(self.position.epochs)
                if result.status == "finished":
                    self.task.save(model, folder.weights)
                folder.write_result(result)
        return result

    def _train_epochs(self, send: EpochLogger) -> Divergence | None:
        self._began, self._first_step = perf_counter() - self.position.seconds, self.position.step
        self._saved_at, self._saving_took = perf_counter(), 0.0
        with HeldSignals() as self._signals, Progress(self.steps, shown=self.ranks.leads) as self._progress:
            for epoch in range(len(self.position.epochs), self.settings.epochs):
                if divergence := self._train_epoch(epoch) or self._evaluate(epoch):
                    return divergence
                send(self.position.epochs[-1])
                if epoch + 1 < self.settings.epochs:
                    self._save_or_stop(after_seconds=self._saving_took / _SAVING_SHARE)
        return None

    def _train_epoch(self, epoch: int) -> Divergence | None:
        position, batches, seed, device = self.position, self.batches, self.settings.seed, self.runtime.device
        per_epoch, start = batches.steps_per_epoch, len(position.losses)
        between_reads = 1 if device.type == "cpu" else _GPU_STEPS_BETWEEN_READS
        figures = torch.zeros(per_epoch, 3, device=device)  # loss, gradient norm and auxiliary loss
        self._timed_examples, self._timed_seconds, looked_at = 0, 0.0, perf_counter()
        self.model.train()
        for index, batch in enumerate(batches.epoch(epoch, start), start):
            seed_step(device, seed, position.step, self.ranks.index)
            figures[index] = self.step(*batch, lr=self._lr(position.step))
            position.step += 1
            if (index + 1) % between_reads and index + 1 < per_epoch:
                continue

            unseen = figures[len(position.losses) : index + 1].tolist()
            for offset, (loss, norm, extra) in enumerate(unseen, start=1 - len(unseen)):
                if not math.isfinite(loss + norm + extra):
                    module = self._diverged_module(batch)
                    return Divergence(epoch=epoch + 1, step=position.step + offset, module=module)
                position.losses.append(loss)
                position.norms.append(norm)
                position.aux_losses.append(extra)
            # A process's first steps compile and allocate, and are not its steady speed.
            if position.step - len(unseen) > self._first_step:
                self._timed_examples += len(unseen) * batches.batch_size * self.settings.dataset.example_size
                self._timed_seconds += perf_counter() - looked_at
            self._show(epoch)
            self._save_or_stop(after_seconds=60 * self.settings.checkpoint_minutes)
            looked_at = perf_counter()
        return None

    def _evaluate(self, epoch: int) -> Divergence | None:
        position, task, model = self.position, self.task, self.model.eval()
        mine = self.ranks.share(self.data.evaluated)
        sample = task.first_inputs(_OVERLAP_EXAMPLES).to(self.runtime.device)
        is_last, every, figures = epoch + 1 == self.settings.epochs, self.settings.evaluate_every, {}
        # Evaluate eagerly, so that no other shape is compiled and the result is the one that `load_model` gives.
        with torch.compiler.set_stance("force_eager"):
            if is_last or (every and (epoch + 1) % every == 0):
                with full_float32() if is_last else self.runtime.autocast():
                    figures = task.figures(self.ranks.sum(task.tally(model, mine, self.runtime.eval_batch)))
            if not math.isfinite(figures.get("loss", 0)):
                module = first_nonfinite(model, lambda: model(sample).sum())
                return Divergence(epoch=epoch + 1, step=position.step, module=module)
            overlaps = overlap(model, sample)
        line = {
            "epoch": epoch + 1,
            "step": position.step,
            "lr": self._lr(position.step - 1),
            "train_loss": fmean(position.losses),
            **({"aux_loss": fmean(position.aux_losses)} if self.step.aux_layers else {}),
            "grad_norm": fmean(position.norms),
            "grad_norm_max": max(position.norms),
            **figures,
            **overlaps,
            task.metric.speed: self._speed(),
            "seconds": perf_counter() - self._began,
        }
        position.epochs.append(_rounded(line) | {"scalars": _rounded(model.scalars())})
        position.losses, position.norms, position.aux_losses = [], [], []
        if self.ranks.leads:
            self.folder.write_metrics(position.epochs)
        return None

    def _save_or_stop(self, after_seconds: float) -> None:
        """Save if the last checkpoint is that old. On any rank's signal, or at the deadline, save and stop."""
        number = self.ranks.max(self._signals.pending)
        late = math.isfinite(self.deadline) and self.ranks.max(time() >= self.deadline)
        started = perf_counter()
        if self.ranks.leads and (number or late or started - self._saved_at >= after_seconds):
            self.position.seconds = started - self._began
            origin = {"config": self.origin.name, "data": self.origin.data, "probes": self.origin.probes}
            state = {"origin": origin, "training": self.step.state_dict(), "position": asdict(self.position)}
            self.checkpoints.save(self.position.step, state)
            self._saved_at = perf_counter()
            self._saving_took = self._saved_at - started
        if number:
            self.ranks.from_leader(None)  # nobody stops before the leader has saved
            log.info("%s: saved at step %d. The same command resumes.", signal.Signals(number).name, self.position.step)
            self._signals.deliver(number)
        if late:
            raise OutOfTime(f"The time is up: saved at step {self.position.step} of {self.steps}.")

    def _result(self, divergence: Divergence | None) -> Result:
        settings, epochs, metric = self.settings, self.position.epochs, self.task.metric
        last = {} if divergence else epochs[-1]
        speeds = [epoch[metric.speed] for epoch in epochs if epoch[metric.speed]]
        figures = {key: last.get(key) for key in ("loss", *metric.labels)}
        figures[metric.speed] = round(median(speeds), 1) if speeds else None
        return Result(
            status="diverged" if divergence else "finished",
            task=settings.dataset.task,
            variant=settings.variant,
            label=settings.ffn.label if settings.ffn else None,
            dataset=settings.dataset.name,
            seed=settings.seed,
            split="holdout" if settings.holdout else "test",
            **figures,
            params=count_parameters(self.model),
            trainable_params=count_parameters(self.model, trainable=True),
            macs=self.macs,
            hidden=self.model.hidden,
            mixes_tokens=self.traits.mixes_tokens,
            wall_seconds=round(perf_counter() - self._began, 1),
            divergence=divergence,
            hash=config_hash(settings),
            identity=identity(settings),
            data=self.data,
            probes=self.origin.probes,
            edited_relatives=edited_relatives(settings) if self.ranks.leads else {},
            ended=datetime.now(UTC).isoformat(timespec="milliseconds"),
            commit=provenance.commit(),
            versions=provenance.versions(),
            hardware=describe_hardware(self.runtime.device, self.ranks.size),
            precision=self.runtime.precision,
            compiled=self.runtime.compiled,
        )

    def _lr(self, step: int) -> float:
        return learning_rate(step, self.steps, self.settings.optimizer.lr, self.settings.schedule)

    def _speed(self) -> float | None:
        return self._timed_examples / self._timed_seconds if self._timed_examples else None

    def _show(self, epoch: int) -> None:
        metric, figures = self.task.metric, [f"loss {fmean(self.position.losses[-20:]):.3f}"]
        if speed := self._speed():
            figures.append(f"{speed:,.0f} {metric.examples}/s")
        if evaluated := [line for line in self.position.epochs if metric.name in line]:
            figures.append(metric.describe(evaluated[-1], metric.name))
        self._progress.show(self.position.step, f"epoch {epoch + 1}/{self.settings.epochs}", ", ".join(figures))

    def _diverged_module(self, batch: Batch) -> str:
        """The module in which this batch's loss stops being a number."""
        inputs, targets, *arguments = (tensor[: self.runtime.micro_batch] for tensor in batch)

        def loss() -> Tensor:
            with self.runtime.autocast():
                return self.task.loss(self.model(inputs, *arguments), targets) + aux_loss(self.step.aux_layers)

        with torch.compiler.set_stance("force_eager"):
            return first_nonfinite(self.model, loss)


def _shapes(state: dict[str, Tensor]) -> list[list[int]]:
    return sorted(list(tensor.shape) for tensor in state.values() if isinstance(tensor, Tensor))


def _rounded(figures: dict[str, Any]) -> dict[str, Any]:
    """Round to six digits, and write null for what JSON cannot hold."""
    return {
        name: (float(f"{value:.6g}") if math.isfinite(value) else None) if isinstance(value, float) else value
        for name, value in figures.items()
    }
