"""Time, memory, and the machine's peak."""

import ctypes
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import ceil
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import torch

log = logging.getLogger(__name__)

K = TypeVar("K")
Timed = Callable[[int], float]  # does so many steps, and returns the seconds that they took


def now(device: torch.device) -> float:
    """The time, once the device has finished its work."""
    torch.get_device_module(device).synchronize()
    return perf_counter()


def repeated(action: Callable[[], object], device: torch.device) -> Timed:
    def timed(steps: int) -> float:
        start = now(device)
        for _ in range(steps):
            action()
        return now(device) - start

    return timed


def steps_for(timed: Timed, seconds: float) -> int:
    """How many steps take about `seconds`."""
    steps = 1
    while (took := timed(steps)) < seconds / 10:
        steps *= 4
    return ceil(steps * seconds / took)


def take_turns(turns: Mapping[K, tuple[Timed, float]], rounds: int) -> dict[K, list[float]]:
    """Steps per second in each round. All take one turn a round, so that a slow phase of the machine affects all alike.

    `turns` has what to time, and for how many seconds.
    """
    steps = {key: steps_for(*turn) for key, turn in turns.items()}
    rates: dict[K, list[float]] = {key: [] for key in turns}
    for number in range(1, rounds + 1):
        log.info("Round %d of %d.", number, rounds)
        for key, (timed, _) in turns.items():
            rates[key].append(steps[key] / timed(steps[key]))
    return rates


def added_memory(action: Callable[[], object], device: torch.device) -> int | None:
    """The most bytes that `action` holds beyond those in use before it. None where that cannot be read."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        action()
        return torch.cuda.max_memory_allocated(device) - before
    before_cpu = None
    if device.type == "cpu":
        with suppress(OSError, AttributeError):  # Linux with glibc only
            ctypes.CDLL("libc.so.6").malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before_cpu = _peak_resident()
    action()
    return None if before_cpu is None else _peak_resident() - before_cpu


def _peak_resident() -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields["VmHWM"].split()[0])


def matmul_gflops(device: torch.device, precision: str) -> float:
    """The best rate of a large square matrix product."""
    from oqc.training.products import onednn_mm, prefers_onednn  # loads the compiler

    size = 1024 if device.type == "cpu" else 8192
    a, b = torch.randn(2, size, size, device=device).to(getattr(torch, precision))
    with_onednn = a.is_cpu and a.dtype == torch.float32 and prefers_onednn()
    timed = repeated(lambda: onednn_mm(a, b) if with_onednn else a @ b, device)
    timed(1)
    steps = steps_for(timed, 0.1)
    return round(2 * size**3 * steps / min(timed(steps) for _ in range(5)) / 1e9, 1)
