"""The model's randomness as a function of seed, epoch and step, so that resuming or splitting changes nothing."""

import numpy as np
import torch

_DROPOUT = 1002  # a stream apart from those that tasks draw their batches from


def seed_step(device: torch.device, seed: int, step: int, rank: int) -> None:
    """Seed the global generator for layers that draw from it, such as dropout in a user's layer."""
    value = int(np.random.SeedSequence([seed, step, rank, _DROPOUT]).generate_state(1)[0])
    # torch.manual_seed would visit every backend at every step.
    (torch.default_generator if device.type == "cpu" else torch.get_device_module(device)).manual_seed(value)
