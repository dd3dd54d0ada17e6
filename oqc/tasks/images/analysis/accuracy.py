"""Loss and accuracy on a split."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oqc.tasks.images.data.dataset import Split


class Accuracy(NamedTuple):
    loss: float
    top1: float  # percent
    top5: float

    @classmethod
    def of(cls, totals: Tensor) -> "Accuracy":
        loss, top1, top5, images = totals.tolist()
        return cls(loss / images, 100 * top1 / images, 100 * top5 / images)


@torch.no_grad()
def tally(model: nn.Module, split: Split, batch_size: int) -> Tensor:
    """Summed loss, top-1 hits, top-5 hits and images. Tallies of parts of a split add up."""
    device = next(model.parameters()).device
    totals = torch.zeros(4, device=device)
    for start in range(0, len(split), batch_size):
        images, labels = (part[start : start + batch_size].to(device) for part in (split.images, split.labels))
        logits = model(images).float()
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]  # [batch, 5]
        totals[:3] += torch.stack([F.cross_entropy(logits, labels, reduction="sum"), hits[:, 0].sum(), hits.sum()])
    totals[3] = len(split)
    return totals
