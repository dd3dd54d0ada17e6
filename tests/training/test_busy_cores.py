import ctypes
import os
import sys
from pathlib import Path
from threading import Thread

import pytest
import torch

from oqc.training import busy_cores

THREADS = Path("/proc/self/task")


@pytest.mark.parametrize(
    ("later", "contested"),
    [
        ({"a": 50.01, "b": 7.01}, False),  # what they waited before the look does not count
        ({"a": 50.05, "b": 7.05}, True),
        ({"a": 50.1}, True),  # a thread that has ended hides nothing
        ({"a": 50.0, "b": 7.0, "new": 0.1}, True),
    ],
)
def test_cores_are_contested_when_our_threads_queue(later, contested, monkeypatch):
    monkeypatch.setattr(busy_cores, "_seconds_queued", iter([{"a": 50.0, "b": 7.0}, later]).__next__)
    monkeypatch.setattr(busy_cores, "sleep", lambda seconds: None)
    assert busy_cores._cores_are_contested() == contested


@pytest.mark.skipif(sys.platform != "linux", reason="needs libgomp")
def test_spare_threads_exist_while_held_and_change_no_result(monkeypatch):
    x = torch.randn(1_000_000, generator=torch.Generator().manual_seed(0))
    alone, threads, seen = (x.sum(), torch.get_num_threads()), set(THREADS.iterdir()), []
    monkeypatch.setattr(busy_cores, "sleep", lambda seconds: seen.extend(THREADS.iterdir()))
    holder = Thread(target=busy_cores._hold_team, args=(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD), 3))
    holder.start()
    holder.join()
    assert len(set(seen) - threads) == 1 + 3
    assert (x.sum(), torch.get_num_threads()) == alone
