"""The accuracy when the complement is switched off."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch import nn

from oqc.analysis.observe import complement_layers, replaced
from oqc.layers.feed_forward import FeedForward
from oqc.tasks.images.analysis.accuracy import Accuracy, tally
from oqc.tasks.images.data.dataset import Split


def knockout(model: nn.Module, split: Split, subset: Split, batch_size: int) -> dict[str, Any]:
    """Measure top-1 on `split` with g = 0 in all layers, and on `subset` with g = 0 in no layer and in each one."""

    def top1(images: Split, shut: Sequence[FeedForward]) -> float:
        with ExitStack() as stack:
            for layer in shut:
                # The same function as g = 0, on every code path, and cheaper.
                stack.enter_context(replaced(layer, "complement", None))
            accuracy = Accuracy.of(tally(model, images, batch_size))
        # NaN logits still have a largest entry, which would pass for an answer.
        return accuracy.top1 if math.isfinite(accuracy.loss) else math.nan

    layers = complement_layers(model)
    return {
        "all": top1(split, layers),
        "subset_top1": top1(subset, []),
        "layers": [top1(subset, [layer]) for layer in layers],
    }
