"""A benchmark from its overrides to its record."""

import logging
from collections.abc import Sequence

from oqc.bench.contender import Contender
from oqc.bench.meters import matmul_gflops, steps_for
from oqc.bench.names import entry_name
from oqc.bench.ours import our_contenders
from oqc.bench.peer import peer_contenders
from oqc.config.settings import Settings
from oqc.records.benchmark import Benchmark, BenchmarkEntry, Speed
from oqc.tasks.images.data.load import count_classes
from oqc.training import provenance
from oqc.training.memory import check_memory
from oqc.training.runtime import choose_device, describe_hardware, prepare_device

log = logging.getLogger(__name__)

# The whole loop is timed for these: the one that is compared with timm, and the default.
_LOOPED = ("mlp", "oqc_lr")


def benchmark(variants: Sequence[Settings], *, peers: bool, rounds: int, seconds: float) -> Benchmark:
    """`variants` differ in their `ffn` alone."""
    shared = variants[0]
    assert shared.model is not None
    device = choose_device(shared.device)
    for settings in variants:
        check_memory(settings, device.type)
    prepare_device(device)
    classes = count_classes(shared.dataset, shared.data_dir)

    contenders: list[Contender] = []
    layers = [settings.ffn for settings in variants if settings.ffn]
    for settings, ffn in zip(variants, layers, strict=True):
        name = entry_name(ffn, layers)
        log.info("Preparing %s.", name)
        # A loop is compared with the bare steps of its variant, so there must be no doubt which those are.
        with_loop = name.partition(",")[0] in _LOOPED or len(variants) == 1
        contenders += our_contenders(name, settings, classes, device, with_loop=with_loop)
    if peers:
        log.info("Preparing timm.")
        contenders += peer_contenders(shared, classes, device)

    log.info("Measuring. Keep the machine idle.")
    precisions = sorted({contender.entry.precision for contender in contenders if contender.train})
    peaks = {precision: matmul_gflops(device, precision) for precision in precisions}
    entries = _race(contenders, shared.batch_size, rounds, seconds)
    # Again, in case the machine was busy during the first measurement.
    peaks = {precision: max(peak, matmul_gflops(device, precision)) for precision, peak in peaks.items()}
    return Benchmark(
        hardware=describe_hardware(device),
        versions=provenance.versions(),
        commit=provenance.commit(),
        model=shared.model.name,
        dataset=shared.dataset.name,
        batch_size=shared.batch_size,
        optimizer=shared.optimizer.name,
        matmul_gflops=peaks,
        entries=[_with_share(entry, peaks) for entry in entries],
    )


def _race(contenders: Sequence[Contender], batch_size: int, rounds: int, seconds: float) -> list[BenchmarkEntry]:
    """Every contender takes one turn a round, so that a slow phase of the machine affects all alike."""
    turns = {
        (index, task): (timed, steps_for(timed, length))
        for index, contender in enumerate(contenders)
        for task, timed, length in [
            ("train", contender.train, seconds),
            ("inference", contender.inference, seconds / 3),
        ]
        if timed is not None
    }
    speeds: list[dict[str, list[float]]] = [{} for _ in contenders]
    for number in range(1, rounds + 1):
        log.info("Round %d of %d.", number, rounds)
        for (index, task), (timed, steps) in turns.items():
            speeds[index].setdefault(task, []).append(round(steps * batch_size / timed(steps), 2))
    return [
        contender.entry.model_copy(update={task: Speed.of(values) for task, values in measured.items()})
        for contender, measured in zip(contenders, speeds, strict=True)
    ]


def _with_share(entry: BenchmarkEntry, peaks: dict[str, float]) -> BenchmarkEntry:
    if entry.train is None:
        return entry
    # Two operations a multiply-add, and the backward pass costs twice the forward.
    gflops = 6 * entry.macs * entry.train.median / 1e9
    return entry.model_copy(update={"peak_share": round(gflops / peaks[entry.precision], 4)})
