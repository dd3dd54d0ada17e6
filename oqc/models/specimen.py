"""A feed-forward layer by itself, to be tried on noise."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from oqc.errors import OQCError
from oqc.models.probe import noise
from oqc.models.seeding import seeded


@dataclass(frozen=True)
class Specimen:
    name: str
    factory: Callable[[], nn.Module]
    tokens: int
    width: int

    def new(self, seed: int = 0) -> nn.Module:
        with seeded(seed), torch.device("cpu"):
            return self.factory()

    def as_if_trained(self) -> list[nn.Module]:
        """Random weights show what a zero initialization would hide. Some layers need theirs near the initial ones."""
        return [randomized(self.new()), randomized(self.new(), kept=1, scale=0.1)]

    def batch(self, size: int = 4, seed: int = 0) -> Tensor:
        """The batch of seed 1 has another mean and spread, so that any statistic of it differs."""
        return (1 + 2 * seed) * noise(size, self.tokens, self.width, seed=seed) + seed


@torch.no_grad()
def randomized(layer: nn.Module, kept: float = 0, scale: float = 1) -> nn.Module:
    """Add noise to the share `kept` of each parameter. Buffers stay as they are, since they may be masks."""
    for place, weight in enumerate(layer.parameters()):
        if weight.is_floating_point():
            fan_in = max(1, weight.shape[1:].numel())
            weight.mul_(kept).add_(noise(*weight.shape, seed=place + 2), alpha=scale * fan_in**-0.5)
    return layer


def output_of(layer: nn.Module, x: Tensor, seed: int = 0) -> Tensor:
    """Each call with one `seed` draws the same random numbers."""
    with seeded(seed):
        return layer(x.clone())


def differs(found: Tensor, expected: Tensor, rounding: float = 1e-4) -> Tensor:
    """For each token, whether its outputs differ by more than `rounding`, relative to the largest output."""
    tolerance = rounding * expected.nan_to_num(0, 0, 0).abs().max().item()
    return ~torch.isclose(found, expected, rtol=0, atol=tolerance, equal_nan=True).all(-1)


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    """Turn an exception in a layer's code into a short message that names the line."""
    try:
        yield
    except (OQCError, MemoryError):
        raise
    except Exception as error:  # the user's code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if "torch" not in Path(frame.filename).parts), frames[-1])
        raise OQCError(
            f"{name} fails at {Path(frame.filename).name}:{frame.lineno}: {type(error).__name__}: "
            f"{str(error).rstrip('.')}. A layer must map [batch, tokens, width] to the same shape, at any batch size "
            "and also under autocast."
        ) from error
