"""Feed-forward layers that misbehave on request, also inside a launcher's processes."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch._inductor.config as compiler
from torch import nn

REPOSITORY = Path(__file__).parents[2]
MOODY = ["ffn=mlp", "ffn._target_=tests.sweep.layers.Moody"]


class Moody(nn.Sequential):
    """At its `at`th training step in a process, it does what `mood` says."""

    def __init__(self, width, hidden, mood="calm", at=3, **keys_of_mlp):
        super().__init__(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.mood, self.at, self.steps = mood, at, 0

    def forward(self, tokens):
        is_step = self.training and len(tokens) >= 10  # the probes also train a layer, on fewer examples
        self.steps += is_step
        if is_step and self.steps == self.at:
            with Path("visits").open("a") as file:
                print(self.mood, os.getpid(), max(torch.get_num_threads(), compiler.compile_threads or 99), file=file)
            if self.mood == "raises":
                raise RuntimeError("a bug in the layer")
            if self.mood == "exits":
                sys.exit(0)
            if self.mood == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.mood == "diverges":
                return tokens * torch.nan
        if is_step and self.mood == "crawls" and self.steps >= self.at and not Path("go").exists():
            time.sleep(0.5)
        return super().forward(tokens)


def visits(folder):
    """(mood, process id, threads of torch or of its compiler) of each time that a run came to its `at`th step."""
    lines = (folder / "visits").read_text().splitlines() if (folder / "visits").exists() else []
    return [(mood, int(pid), int(threads)) for mood, pid, threads in map(str.split, lines)]
