"""Timing another library's model of the same shape, trained in the usual way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from oqc.bench.contender import Contender, warm_up
from oqc.bench.meters import now, repeated
from oqc.bench.ours import LR
from oqc.config.settings import Settings
from oqc.models.counting import count_macs, count_parameters
from oqc.records.benchmark import BenchmarkEntry, PeerName
from oqc.training.compiling import can_compile
from oqc.training.runtime import choose_precision, has_bfloat16


@dataclass(frozen=True)
class Peer:
    name: PeerName
    variant: str  # our layer that it has
    make_model: Callable[[], nn.Module]
    batches: Callable[[int], Iterator[tuple[Tensor, Tensor]]]  # so many batches of inputs and targets
    loss: Callable[[nn.Module, Tensor, Tensor], Tensor]  # from the model, the inputs and the targets


def peer_contenders(peer: Peer, settings: Settings, device: torch.device) -> Iterator[Contender]:
    """Yield the peer in float32, in bfloat16, and compiled in the one of the two that we use."""
    ours = "bfloat16" if choose_precision(settings.precision, device) == "bfloat16" else "float32"
    for precision, compiled in [("float32", False), ("bfloat16", False), (ours, True)]:
        if not compiled or settings.compile is not False:
            yield _contender(peer, settings, device, precision, compiled)


def _contender(peer: Peer, settings: Settings, device: torch.device, precision: str, compiled: bool) -> Contender:
    model, [(inputs, targets)] = peer.make_model().to(device), peer.batches(1)
    entry = BenchmarkEntry(
        name=f"{peer.name} in {precision}{', compiled' if compiled else ''}",
        kind=peer.name,
        variant=peer.variant,
        precision=precision,
        compiled=compiled,
        params=count_parameters(model),
        macs=count_macs(model, inputs[:1]),
    )
    if precision == "bfloat16" and not has_bfloat16(device):
        note = "not measured. This hardware only emulates bfloat16, and a ratio to that would flatter us."
        return Contender(entry.model_copy(update={"note": note}))

    if compiled and not can_compile(device):
        note = "not measured, because torch.compile fails on this machine. On a CPU it needs a C++ compiler."
        return Contender(entry.model_copy(update={"note": note}))

    if compiled:
        model.compile()
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=settings.optimizer.weight_decay or 0)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")

    def step(*batch: Tensor) -> None:
        with autocast:
            loss = peer.loss(model, *(tensor.to(device, non_blocking=True) for tensor in batch))
        optimizer.zero_grad()
        loss.backward()
        if settings.clip_norm is not None:
            nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)
        optimizer.step()

    def train(steps: int) -> float:
        start = None
        for batch in peer.batches(steps):
            # From the first batch on: a real epoch is too long for the wait on it to count.
            start = start or now(device)
            step(*batch)
        return now(device) - (start or 0.0)

    resident = inputs.to(device)

    def infer(steps: int) -> float:
        model.eval()
        with torch.no_grad(), autocast:
            seconds = repeated(lambda: model(resident), device)(steps)
        model.train()
        return seconds

    peak = warm_up(lambda: step(inputs, targets), model, [optimizer], device)
    infer(1)
    return Contender(entry.model_copy(update={"peak_memory_bytes": peak}), train, infer)
