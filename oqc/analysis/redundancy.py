"""How much of Δ a linear map of b predicts, on images that the map was not fitted to."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from oqc.analysis.observe import Step, observe
from oqc.models.precision import full_float32

PENALTY = 1e-3  # as a share of the mean variance of an input, so that the size of b does not matter
HELD_OUT = 0.2  # share of the images


class Ridge:
    """A ridge regression with an intercept, from batches of rows. It keeps sums, never the rows.

    Call `add` for each batch to fit, then `solve`, then `score` for each held-out batch, then `r2`.
    """

    def __init__(self) -> None:
        self.rows = self.scored_rows = 0

    def add(self, x: Tensor, y: Tensor) -> None:
        if not self.rows:
            # Sums around a rough mean keep their digits in float32.
            self.x_origin, self.y_origin = x.mean(0), y.mean(0)
            self.x_sum, self.y_sum = torch.zeros_like(self.x_origin), torch.zeros_like(self.y_origin)
            self.xx, self.xy = x.new_zeros(x.shape[1], x.shape[1]), x.new_zeros(x.shape[1], y.shape[1])
        x, y = x - self.x_origin, y - self.y_origin
        self.rows += len(x)
        self.x_sum += x.sum(0)
        self.y_sum += y.sum(0)
        self.xx.addmm_(x.T, x)
        self.xy.addmm_(x.T, y)

    def solve(self) -> None:
        x_mean, y_mean = self.x_sum / self.rows, self.y_sum / self.rows
        xx, xy = _double(self.xx.addr(self.x_sum, -x_mean)), _double(self.xy.addr(self.x_sum, -y_mean))
        xx.diagonal().add_((PENALTY * xx.diagonal().mean()).clamp(min=1e-30))
        self.weight = torch.cholesky_solve(xy, torch.linalg.cholesky(xx)).to(x_mean.dtype).to(x_mean.device)
        self.x_origin, self.y_origin = self.x_origin + x_mean, self.y_origin + y_mean
        self.scored_sum, self.squares, self.errors = (torch.zeros_like(y_mean) for _ in range(3))
        del self.xx, self.xy

    def score(self, x: Tensor, y: Tensor) -> None:
        y = y - self.y_origin
        self.scored_rows += len(y)
        self.scored_sum += y.sum(0)
        self.squares += y.square().sum(0)
        self.errors += (y - (x - self.x_origin) @ self.weight).square().sum(0)

    def r2(self) -> float:
        """1 − squared error / squared deviation from the held-out mean, both summed over the outputs."""
        deviation = self.squares - self.scored_sum.square() / self.scored_rows
        return (1 - self.errors.sum() / deviation.sum()).item()


def _double(matrix: Tensor) -> Tensor:
    """MPS has no float64."""
    return (matrix.cpu() if matrix.is_mps else matrix).double()


def redundancy(model: nn.Module, images: Tensor, batch_size: int) -> list[float] | None:
    """R² for each layer. Whole images are held out, since the tokens of one image are alike."""
    held_out = int(HELD_OUT * len(images))
    if not held_out:
        return None
    ridges: dict[int, Ridge] = defaultdict(Ridge)

    def by_token(step: Step) -> tuple[Tensor, Tensor]:
        return step.main.flatten(0, -2), step.trace.delta.flatten(0, -2)

    with full_float32():
        observe(model, images[:-held_out], batch_size, lambda step: ridges[step.depth].add(*by_token(step)))
        for ridge in ridges.values():
            ridge.solve()
        observe(model, images[-held_out:], batch_size, lambda step: ridges[step.depth].score(*by_token(step)))
    return [ridge.r2() for _, ridge in sorted(ridges.items())] or None
