"""How far each gate is open, and what that depends on."""

from collections import defaultdict

import torch
from torch import Tensor

from oqc.analysis.observe import Step


def gate_values(step: Step) -> Tensor:
    """g as [batch, tokens, channels], with size 1 along tokens or channels where it is constant."""
    g, batch = step.trace.gate, len(step.main)
    return g.expand(batch, 1, -1) if g.ndim == 1 else g.reshape(batch, -1, g.shape[-1])


class GateUse:
    """The spreads are population ones, so that a token gate has std² = std_tokens² + std_images²."""

    def __init__(self) -> None:
        self.images: dict[int, list[Tensor]] = defaultdict(list)  # [3, batch] for each layer and batch

    def add(self, step: Step) -> None:
        g = gate_values(step)
        variance, mean = torch.var_mean(g, dim=(1, 2), correction=0)
        self.images[step.depth].append(torch.stack([mean, variance, g.mean(2).var(1, correction=0)]))

    def result(self) -> dict[str, list[float]]:
        found = defaultdict(list)
        for _, batches in sorted(self.images.items()):
            means, variances, token_variances = torch.cat(batches, dim=1).cpu().double()
            between = means.var(correction=0)
            found["mean"].append(means.mean().item())
            found["std"].append((variances.mean() + between).sqrt().item())
            found["std_tokens"].append(token_variances.mean().sqrt().item())
            found["std_images"].append(between.sqrt().item())
        return dict(found)
