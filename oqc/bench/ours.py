"""Our training step, on its own and fed by the input path."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import torch

from oqc.bench.contender import Contender, warm_up
from oqc.bench.meters import now, repeated
from oqc.config.settings import ImageSettings, Settings
from oqc.models.counting import count_macs, count_parameters
from oqc.models.seeding import seeded
from oqc.records.benchmark import BenchmarkEntry
from oqc.records.identity import identity
from oqc.records.result import DataFacts
from oqc.tasks import task_for
from oqc.tasks.base import Batches
from oqc.training.randomness import seed_step
from oqc.training.ranks import Ranks
from oqc.training.runtime import Runtime, choose_runtime
from oqc.training.step import TrainStep, count_passes

# So small that the weights stay near their initialization, however many steps are timed.
LR = 1e-5
_SHAPE = ("model.", "ffn.", "dataset.context")


class OnNoise(NamedTuple):
    trainer: TrainStep
    step: Callable[[], object]
    macs: int


def step_on_noise(
    settings: Settings,
    device: torch.device,
    examples: int,
    recorded: DataFacts | None = None,
    runtime: Runtime | None = None,
) -> OnNoise:
    """Set training up as for a run over that many `examples`. What the data holds makes no difference to the time."""
    task = task_for(settings)
    with seeded(settings.seed):
        model = task.build(recorded)
    macs = count_macs(model, task.random_batch(model, 1)[0])
    runtime = runtime or choose_runtime(settings, device, macs=macs, examples=examples)
    trainer = TrainStep(model, settings, runtime, Ranks())
    return OnNoise(trainer, partial(trainer, *next(task.random_batches(model, device, 1).epoch(0)), lr=LR), macs)


def our_contenders(name: str, settings: Settings, device: torch.device, *, with_loop: bool) -> Iterator[Contender]:
    assert settings.ffn is not None
    task, batch_size = task_for(settings), settings.batch_size
    step, bare_step, macs = step_on_noise(settings, device, examples=10**12)  # as for a long run
    model, runtime = step.model, step.runtime

    @cache
    def batches(steps: int) -> Batches:
        return task.random_batches(model, device, steps)

    batch = next(batches(1).epoch(0))

    def infer(steps: int) -> float:
        model.eval()
        with torch.no_grad(), runtime.autocast():
            parts = batch[0].tensor_split(count_passes(batch_size, runtime.micro_batch))
            seconds = repeated(lambda: [model(part) for part in parts], device)(steps)
        model.train()
        return seconds

    def epoch(steps: int) -> float:
        source, start = batches(steps), now(device)
        figures = torch.zeros(steps, 3, device=device)
        for index, each in enumerate(source.epoch(0)):
            seed_step(device, 0, index, 0)
            figures[index] = step(*each, lr=LR)
        return now(device) - start

    factored = settings.ffn.options.get("factored")
    entry = BenchmarkEntry(
        name=name,
        kind="ours",
        variant=settings.variant,
        factored=factored if settings.ffn.options.get("space") or factored is False else None,
        precision=runtime.precision,
        compiled=runtime.compiled,
        params=count_parameters(model),
        macs=macs,
        peak_memory_bytes=warm_up(bare_step, model, step.optimizers, device),
        model_identity={key: value for key, value in identity(settings).items() if key.startswith(_SHAPE)},
    )
    infer(1)
    yield Contender(entry, repeated(bare_step, device), infer)
    if with_loop:
        loading = f"augment={settings.augment.name}" if isinstance(settings, ImageSettings) else "loading"
        changes = {"name": f"{name} with {loading}", "kind": "loop", "peak_memory_bytes": None}
        yield Contender(entry.model_copy(update=changes), epoch)
