"""Our training step, on its own and fed by the input path."""

from collections.abc import Iterator
from functools import cache

import torch

from oqc.bench.contender import Contender, warm_up
from oqc.bench.meters import now, repeated
from oqc.config.settings import Settings
from oqc.models.counting import count_macs, count_parameters, random_input
from oqc.models.seeding import seeded
from oqc.records.benchmark import BenchmarkEntry
from oqc.records.identity import identity
from oqc.tasks.images.build import build_model
from oqc.tasks.images.data.dataset import Split
from oqc.tasks.images.task import ImageBatches
from oqc.training.randomness import seed_step
from oqc.training.ranks import Ranks
from oqc.training.runtime import choose_runtime
from oqc.training.step import TrainStep, count_passes

# So small that the weights stay near their initialization, however many steps are timed.
LR = 1e-5


def noise(images: int, size: int, classes: int) -> Split:
    """What the images show makes no difference to the time, so a benchmark needs no data."""
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (images, 3, size, size), dtype=torch.uint8, generator=generator)
    return Split(pixels, torch.randint(classes, (images,), generator=generator))


def our_contenders(
    name: str, settings: Settings, classes: int, device: torch.device, *, with_loop: bool
) -> Iterator[Contender]:
    assert settings.ffn is not None
    with seeded(settings.seed):
        model = build_model(settings, classes)
    size, batch_size = settings.dataset.image_size, settings.batch_size
    macs = count_macs(model, random_input(1, 3, size, size))
    runtime = choose_runtime(settings, device, macs=macs, examples=10**12)  # as for a long run
    step = TrainStep(model, settings, runtime, Ranks())

    @cache
    def batches(steps: int) -> ImageBatches:
        return ImageBatches(noise(steps * batch_size, size, classes), settings, model, device)

    batch = next(batches(1).epoch(0))

    def bare_step() -> None:
        step(*batch, lr=LR)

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
        model_identity={key: value for key, value in identity(settings).items() if key.startswith(("model.", "ffn."))},
    )
    infer(1)
    yield Contender(entry, repeated(bare_step, device), infer)
    if with_loop:
        changes = {"name": f"{name} with augment={settings.augment.name}", "kind": "loop", "peak_memory_bytes": None}
        yield Contender(entry.model_copy(update=changes), epoch)
