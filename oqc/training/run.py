"""One run from its settings to its record: skipped when finished, resumed when begun."""

import gc
import logging
from contextlib import ExitStack, nullcontext
from statistics import median
from typing import Any

import torch

from oqc.analysis.measure import analyze
from oqc.config.settings import Settings
from oqc.data.batches import TrainBatches
from oqc.data.load import load
from oqc.data.subsets import select
from oqc.errors import OQCError
from oqc.models.build import build_model, seeded
from oqc.models.counting import count_macs, count_parameters
from oqc.models.weights import load_model, save_weights
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, identity, run_path
from oqc.records.result import DataFacts, Divergence, Result
from oqc.training import provenance
from oqc.training.checkpoints import Checkpoints
from oqc.training.loggers import check_logger, epoch_logger
from oqc.training.loop import Loop, Position
from oqc.training.ranks import Ranks
from oqc.training.runtime import choose_device, choose_runtime, describe_hardware, prepare_device
from oqc.training.step import TrainStep

log = logging.getLogger(__name__)


def train(settings: Settings) -> Result:
    try:
        return Run(settings).complete()
    except torch.OutOfMemoryError as error:
        raise OQCError("The device is out of memory. Set a smaller micro_batch; the result stays the same.") from error
    finally:
        # A sweep's jobs share a process, and must not inherit each other's memory.
        gc.collect()
        torch.cuda.empty_cache()


class Run:
    def __init__(self, settings: Settings) -> None:
        """All that bad input can break happens here, before anything is written."""
        self.settings = settings
        self.folder = RunFolder(run_path(settings))
        check_logger(settings)
        device = choose_device(settings.device)
        prepare_device(device)
        self.ranks = Ranks.join(device)

        self.dataset = load(settings.dataset, settings.data_dir)
        self.trained, self.evaluated = select(
            self.dataset,
            train_subset=settings.train_subset,
            test_subset=settings.test_subset,
            holdout=settings.holdout,
        )
        if min(settings.batch_size, len(self.trained)) < self.ranks.size:
            raise OQCError(f"A batch cannot be shared by {self.ranks.size} processes. Raise batch_size.")
        with seeded(settings.seed):
            self.model = build_model(settings, len(self.dataset.classes))
        self.model.adopt(self.dataset.classes, self.dataset.mean, self.dataset.std)
        self.macs = count_macs(self.model, settings.dataset.image_size)
        self.runtime = choose_runtime(settings, device, macs=self.macs, images=settings.epochs * len(self.trained))

        origin = {
            "config": self.folder.path.name,
            "data": self.dataset.fingerprint,
            "model code": provenance.code_fingerprint(self.model),
        }
        self.checkpoints = Checkpoints(self.folder.path, origin)

    def complete(self) -> Result:
        with ExitStack() as held:
            # The leader decides for all, so that no rank trains while another skips or fails.
            found: Result | dict[str, Any] | OQCError | None = None
            if self.ranks.leads:
                try:
                    held.enter_context(self.folder.lock())
                    found = self._earlier_work()
                except OQCError as error:
                    found = error
            found = self.ranks.from_leader(found)
            if isinstance(found, OQCError):
                raise found
            result = found if isinstance(found, Result) else self._train(found)
            if self.ranks.leads:
                self.checkpoints.clear()
                # Also for a run that was killed between its result and its analyses.
                if self.settings.analyze and not result.analyses and self.folder.weights.exists():
                    result = self._analyzed(result)
        return result

    def _changes(self, result: Result) -> list[str]:
        recorded = {
            "config": self.folder.path.name,
            "data": result.data.fingerprint,
            "model code": result.code_fingerprint,
        }
        return self.checkpoints.changes({"origin": recorded})

    def _earlier_work(self) -> Result | dict[str, Any] | None:
        """The finished run's result, else the checkpoint to resume from."""
        folder = self.folder
        if self.settings.rerun and folder.path.exists():
            log.info("The earlier run is now in %s.", folder.archive())
        if folder.result.exists():
            try:
                result = folder.read_result()
            except OQCError as error:
                raise OQCError(f"{error} rerun=true archives the run and trains it again.") from error
            if changes := self._changes(result):
                log.warning(
                    "Skipped, but its %s changed since it ran. rerun=true archives it and trains it again.",
                    " and ".join(changes),
                )
            else:
                log.info("Skipped: it has already run.")
            return result
        checkpoint = self.checkpoints.latest()
        if checkpoint and (changes := self.checkpoints.changes(checkpoint)):
            log.warning(
                "Its %s changed since the checkpoint, so it starts again. The earlier part is now in %s.",
                " and ".join(changes),
                folder.archive(),
            )
            return None
        return checkpoint

    def _train(self, checkpoint: dict[str, Any] | None) -> Result:
        settings, model, runtime, leads = self.settings, self.model, self.runtime, self.ranks.leads
        batches = TrainBatches(
            self.trained,
            settings.augment,
            classes=len(model.classes),
            mean=model.normalize.mean.tolist(),
            std=model.normalize.std.tolist(),
            batch_size=settings.batch_size,
            seed=settings.seed,
            device=runtime.device,
        )
        step = TrainStep(model, settings, runtime, self.ranks)
        loop = Loop(step, batches, self.evaluated, self.folder, self.checkpoints)
        how = f"{runtime.device} in {runtime.precision}{', compiled' if runtime.compiled else ''}"
        log.info("%s parameters, %s images, on %s.", f"{count_parameters(model):,}", f"{len(self.trained):,}", how)
        if checkpoint:
            loop.resume(checkpoint)
            log.info("Resuming at step %d of %d.", loop.position.step, loop.steps)
        if leads:
            self.folder.write_config(settings)
            self.folder.failure.unlink(missing_ok=True)
        with epoch_logger(settings) if leads else nullcontext(lambda epoch: None) as send:
            result = self._result(loop.run(send), loop.position)
            if leads:
                self.folder.write_metrics(loop.position.epochs)
                if result.status == "finished":
                    save_weights(model, self.folder.weights)
                self.folder.write_result(result)
        return result

    def _result(self, divergence: Divergence | None, position: Position) -> Result:
        settings = self.settings
        last = {} if divergence else position.epochs[-1]
        speeds = [epoch["images_per_second"] for epoch in position.epochs if epoch["images_per_second"]]
        return Result(
            status="diverged" if divergence else "finished",
            variant=settings.variant,
            dataset=settings.dataset.name,
            seed=settings.seed,
            split="holdout" if settings.holdout else "test",
            top1=last.get("top1"),
            top5=last.get("top5"),
            params=count_parameters(self.model),
            trainable_params=count_parameters(self.model, trainable=True),
            macs=self.macs,
            hidden=self.model.hidden,
            images_per_second=round(median(speeds), 1) if speeds else None,
            wall_seconds=round(position.seconds, 1),
            divergence=divergence,
            hash=config_hash(settings),
            identity=identity(settings),
            data=DataFacts(
                train=len(self.trained),
                evaluated=len(self.evaluated),
                classes=len(self.dataset.classes),
                partial=self.dataset.partial,
                fingerprint=self.dataset.fingerprint,
            ),
            code_fingerprint=self.checkpoints.origin["model code"],
            commit=provenance.commit(),
            versions=provenance.versions(),
            hardware=describe_hardware(self.runtime.device, self.ranks.size),
            precision=self.runtime.precision,
            compiled=self.runtime.compiled,
        )

    def _analyzed(self, result: Result) -> Result:
        """From the saved weights: a model that was never compiled, and proof that they load."""
        if self._changes(result):
            return result
        model = load_model(self.folder.path).to(self.runtime.device)
        result = result.model_copy(update={"analyses": analyze(model, self.evaluated, self.runtime.eval_batch)})
        self.folder.write_result(result)
        return result
