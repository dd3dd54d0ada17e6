"""Keeps a run fast beside busy processes, without changing its number of threads or what it computes.

OpenMP's threads spin for milliseconds while they wait for each other. That is fastest on free cores, but on shared
ones they spin on the very core that the awaited thread needs. libgomp fixes the length of the spin as it loads, with
one documented exception: while it has more threads than there are cores, they hardly spin. So we keep spare,
sleeping threads for as long as others compete for the cores.
"""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread
from time import sleep

import torch

_SAMPLE_SECONDS = 0.2
_CALM_SECONDS = 3.0
# The share of the time that our threads may spend waiting for a core. One busy process makes it 0.5 or more.
_TOLERATED_WAIT = 0.3


@cache
def share_busy_cores() -> None:
    """Watch the cores until the process ends. This does nothing except on Linux with libgomp."""
    if torch.get_num_threads() > 1 and Path("/proc/self/schedstat").exists():
        with suppress(OSError):
            gomp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
            spare = max(len(os.sched_getaffinity(0)) - torch.get_num_threads() + 1, 1)
            Thread(target=_watch, args=(gomp, spare), daemon=True).start()


def _watch(gomp: ctypes.CDLL, spare: int) -> None:
    while True:
        if _cores_are_contested():
            # libgomp keeps a thread's team until that thread ends.
            holder = Thread(target=_hold_team, args=(gomp, spare), daemon=True)
            holder.start()
            holder.join()


def _hold_team(gomp: ctypes.CDLL, spare: int) -> None:
    nothing = ctypes.CDLL(None).getpid
    gomp.GOMP_parallel(nothing, None, 1 + spare, 0)
    sleep(_CALM_SECONDS)


def _cores_are_contested() -> bool:
    before = _seconds_queued()
    sleep(_SAMPLE_SECONDS)
    waits = (seconds - before.get(thread, 0) for thread, seconds in _seconds_queued().items())
    return sum(waits) > _TOLERATED_WAIT * _SAMPLE_SECONDS


def _seconds_queued() -> dict[Path, float]:
    queued = {}
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # it has just ended
            queued[thread] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return queued
