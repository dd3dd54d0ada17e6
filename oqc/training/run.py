"""One run from its settings to its record: skipped when finished, resumed when begun."""

import gc
import logging
from contextlib import ExitStack, nullcontext
from statistics import median

import torch

from oqc.analysis.measure import analyze
from oqc.config.settings import Settings
from oqc.data.batches import TrainBatches
from oqc.data.load import load
from oqc.data.subsets import select
from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.models.build import build_model, seeded
from oqc.models.counting import count_macs, count_parameters
from oqc.models.weights import load_model, save_weights
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, identity, run_path
from oqc.records.result import DataFacts, Divergence, Result
from oqc.training import provenance
from oqc.training.checkpoints import Checkpoints
from oqc.training.deadline import Deadline
from oqc.training.earlier import Earlier, changes, find_earlier, origin_of, warn_of_changes
from oqc.training.loggers import check_logger, epoch_logger
from oqc.training.loop import Loop, Position
from oqc.training.ranks import Ranks
from oqc.training.runtime import choose_device, choose_runtime, describe_hardware, prepare_device
from oqc.training.step import TrainStep

log = logging.getLogger(__name__)


def train(settings: Settings, deadline: Deadline | None = None) -> Result:
    try:
        return Run(settings).complete(deadline)
    except torch.OutOfMemoryError as error:
        raise OQCError("The device is out of memory. Set a smaller micro_batch; the result stays the same.") from error
    finally:
        free_memory()


def free_memory() -> None:
    """A sweep's jobs share a process, and must not inherit each other's memory."""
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
        self.model.use_data(self.dataset.classes, self.dataset.mean, self.dataset.std)
        self.macs = count_macs(self.model, settings.dataset.image_size)
        self.runtime = choose_runtime(settings, device, macs=self.macs, images=settings.epochs * len(self.trained))

        origin = {
            "config": self.folder.path.name,
            "data": self.dataset.fingerprint,
            "model code": provenance.code_fingerprint(self.model),  # before `TrainStep` switches in its fast paths
        }
        self.checkpoints = Checkpoints(self.folder, origin, describe_hardware(device, self.ranks.size))

    def complete(self, deadline: Deadline | None = None) -> Result:
        def look() -> Earlier:
            held.enter_context(self.folder.lock())
            return find_earlier(self.checkpoints, rerun=self.settings.rerun)

        with ExitStack() as held:
            earlier = self.ranks.agree(look)
            result = earlier.result or self._train(earlier, deadline)
            if not self.ranks.leads:
                return result
            self.checkpoints.clear()
            if changed := changes(origin_of(result), self.checkpoints.origin):
                warn_of_changes(self.folder, changed)
            # Also for a run that was killed between its result and its analyses.
            elif self.settings.analyze and not result.analyses and self.folder.weights.exists():
                result = self._analyzed(result)
            elif earlier.result:
                log.info("Skipped: it has already run.")
        return result

    def _train(self, earlier: Earlier, deadline: Deadline | None) -> Result:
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
        if deadline:
            deadline.admit(settings, model, batches, self.evaluated, runtime, self.ranks, earlier.checkpoint)
            free_memory()  # of the copy that was measured, and its CUDA graph
        loop = Loop(TrainStep(model, settings, runtime, self.ranks), batches, self.evaluated, self.checkpoints)
        how = f"{runtime.device} in {runtime.precision}{', compiled' if runtime.compiled else ''}"
        log.info("%s parameters, %s images, on %s.", f"{count_parameters(model):,}", f"{len(self.trained):,}", how)
        if earlier.checkpoint:
            loop.resume(earlier.checkpoint)
            log.info("Resuming at step %d of %d.", loop.position.step, loop.steps)
        if leads:
            self._begin(earlier)
        with epoch_logger(settings, loop.position.epochs) if leads else nullcontext(lambda epoch: None) as send:
            result = self._result(loop.run(send), loop.position)
            if leads:
                self.folder.write_metrics(loop.position.epochs)
                if result.status == "finished":
                    save_weights(model, self.folder.weights)
                self.folder.write_result(result)
        return result

    def _begin(self, earlier: Earlier) -> None:
        folder = self.folder
        if earlier.outdated:
            log.warning("%s The earlier run is now in %s.", earlier.outdated, folder.archive())
        if self.settings.rerun:
            write_atomically(folder.rerun_mark, "")
        folder.write_config(self.settings)
        folder.failure.unlink(missing_ok=True)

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
            hardware=self.checkpoints.hardware,
            precision=self.runtime.precision,
            compiled=self.runtime.compiled,
        )

    def _analyzed(self, result: Result) -> Result:
        """From the saved weights: a model that was never compiled, and proof that they load."""
        model = load_model(self.folder.path).to(self.runtime.device)
        result = result.model_copy(update={"analyses": analyze(model, self.evaluated, self.runtime.eval_batch)})
        self.folder.write_result(result)
        return result
