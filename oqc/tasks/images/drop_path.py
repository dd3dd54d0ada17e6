"""Stochastic depth, drawn for the global batch so that splitting it over passes or devices changes nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_STREAM = 1001  # apart from the random numbers of the batches and of dropout


def drop_path_factors(rates: Sequence[float], seed: int, epoch: int, steps: int, batch_size: int) -> Tensor:
    """[steps, batch, branches]: 0 for a dropped residual branch, 1/(1 − rate) for a kept one."""
    survival = 1 - np.asarray(rates, dtype=np.float32)
    draws = np.random.default_rng([seed, epoch, _STREAM]).random((steps, batch_size, len(rates)), np.float32)
    return torch.from_numpy((draws < survival) / survival)
