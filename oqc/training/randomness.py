"""The model's randomness as a function of seed, epoch and step, so that resuming or splitting changes nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Streams apart from each other and from those of the batches.
_DROP_PATH, _DROPOUT = 1001, 1002


def drop_path_factors(rates: Sequence[float], seed: int, epoch: int, steps: int, batch_size: int) -> Tensor:
    """[steps, batch, branches]: 0 for a dropped residual branch, 1/(1 − rate) for a kept one."""
    survival = 1 - np.asarray(rates, dtype=np.float32)
    draws = np.random.default_rng([seed, epoch, _DROP_PATH]).random((steps, batch_size, len(rates)), np.float32)
    return torch.from_numpy((draws < survival) / survival)


def seed_step(device: torch.device, seed: int, step: int, rank: int) -> None:
    """For layers that draw from the global generator, such as dropout in a user's FFN."""
    value = int(np.random.SeedSequence([seed, step, rank, _DROPOUT]).generate_state(1)[0])
    # torch.manual_seed would visit every backend at every step.
    (torch.default_generator if device.type == "cpu" else torch.get_device_module(device)).manual_seed(value)
