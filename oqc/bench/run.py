"""A benchmark from its overrides to its record."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec

import torch

from oqc.bench.contender import Contender
from oqc.bench.llama import llama_peer
from oqc.bench.meters import matmul_gflops, take_turns
from oqc.bench.names import entry_name
from oqc.bench.ours import our_contenders
from oqc.bench.peer import Peer, peer_contenders
from oqc.bench.timm_vit import timm_peer
from oqc.config.settings import ImageSettings, Settings, TextSettings
from oqc.records.benchmark import Benchmark, BenchmarkEntry, Speed
from oqc.training import provenance
from oqc.training.memory import check_memory
from oqc.training.runtime import choose_device, describe_hardware, prepare_device

log = logging.getLogger(__name__)

# The whole loop is timed for these: the one that is compared with the peer, and the default.
_LOOPED = {"images": ("mlp", "oqc_lr"), "text": ("swiglu",)}


def benchmark(variants: Sequence[Settings], *, peers: bool, rounds: int, seconds: float) -> Benchmark:
    """`variants` differ in their `ffn` alone."""
    shared = variants[0]
    assert shared.model is not None
    device = choose_device(shared.device)
    for settings in variants:
        check_memory(settings, device.type)
    prepare_device(device)

    contenders: list[Contender] = []
    layers = [settings.ffn for settings in variants if settings.ffn]
    for settings, ffn in zip(variants, layers, strict=True):
        name = entry_name(ffn, layers)
        log.info("Preparing %s.", name)
        # A loop is compared with the bare steps of its variant, so there must be no doubt which those are.
        with_loop = name.partition(",")[0] in _LOOPED[shared.dataset.task] or len(variants) == 1
        contenders += our_contenders(name, settings, device, with_loop=with_loop)
    if peer := peers and _peer(shared, device):
        log.info("Preparing %s.", peer.name)
        contenders += peer_contenders(peer, shared, device)

    log.info("Measuring. Keep the machine idle.")
    precisions = sorted({contender.entry.precision for contender in contenders if contender.train})
    peaks = {precision: matmul_gflops(device, precision) for precision in precisions}
    size = shared.dataset.example_size
    entries = _race(contenders, shared.batch_size * size, rounds, seconds)
    # Again, in case the machine was busy during the first measurement.
    peaks = {precision: max(peak, matmul_gflops(device, precision)) for precision, peak in peaks.items()}
    return Benchmark(
        hardware=describe_hardware(device),
        versions=provenance.versions(),
        commit=provenance.commit(),
        task=shared.dataset.task,
        model=shared.model.name,
        dataset=shared.dataset.name,
        batch_size=shared.batch_size,
        optimizer=shared.optimizer.name,
        matmul_gflops=peaks,
        entries=[_with_share(entry, peaks, size) for entry in entries],
    )


def _peer(settings: Settings, device: torch.device) -> Peer | None:
    if isinstance(settings, ImageSettings):
        return timm_peer(settings, device)
    if isinstance(settings, TextSettings) and find_spec("transformers"):
        return llama_peer(settings)
    log.warning("Llama is left out, because transformers is not installed.")
    return None


def _race(contenders: Sequence[Contender], per_step: int, rounds: int, seconds: float) -> list[BenchmarkEntry]:
    turns = {
        (index, task): (timed, length)
        for index, contender in enumerate(contenders)
        for task, timed, length in [
            ("train", contender.train, seconds),
            ("inference", contender.inference, seconds / 3),
        ]
        if timed is not None
    }
    speeds: list[dict[str, list[float]]] = [{} for _ in contenders]
    for (index, task), rates in take_turns(turns, rounds).items():
        speeds[index][task] = [round(per_step * rate, 2) for rate in rates]
    return [
        contender.entry.model_copy(update={task: Speed.of(values) for task, values in measured.items()})
        for contender, measured in zip(contenders, speeds, strict=True)
    ]


def _with_share(entry: BenchmarkEntry, peaks: dict[str, float], example_size: int) -> BenchmarkEntry:
    if entry.train is None:
        return entry
    # Two operations a multiply-add, and the backward pass costs twice the forward.
    gflops = 6 * entry.macs * entry.train.median / example_size / 1e9
    return entry.model_copy(update={"peak_share": round(gflops / peaks[entry.precision], 4)})
