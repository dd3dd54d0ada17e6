"""A layer that sees later tokens can copy the answer, and would win any comparison. So each is tested first."""

import torch
from torch import Tensor, nn

from oqc.errors import OQCError
from oqc.models.counting import copy_of
from oqc.models.probe import noise
from oqc.models.specimen import differs, output_of, randomized

_ROUNDING = 1e-5  # relative to the largest output. A router's products round differently when their sizes change


@torch.no_grad()
def check_causal(layer: nn.Module, name: str, tokens: int, width: int) -> None:
    """Raise unless each output stays as it is when later tokens, or other windows of the batch, change."""
    x, other = noise(2, tokens, width), 3 * noise(2, tokens, width, seed=1) + 1
    # Every place of a short window, and odd places of a long one, which no chunks of 2ⁿ tokens line up with.
    cuts = {*range(1, tokens, min(tokens**2 // 4096, tokens // 8) | 1), tokens - 1}
    changes = {f"token {cut} or a later one": (slice(None), slice(cut)) for cut in sorted(cuts)}
    changes["another window of its batch"] = (slice(1), slice(None))  # the next window is this one's future
    # Random weights show what a layer's zero initialization would hide until it is trained.
    trained = randomized(copy_of(layer))
    for weighted, training in ((trained, False), (trained, True), (layer, True)):
        expected = _output(weighted, x, training)
        for what, kept in changes.items():
            changed = other.clone()
            changed[kept] = x[kept]
            found = _output(weighted, changed, training)
            if differs(found, expected, _ROUNDING)[kept].any():
                raise OQCError(
                    f"ffn={name} sees the future: in {'training' if training else 'evaluation'} mode, an output "
                    f"changes with {what}. On text, an output may depend only on its token and on earlier ones."
                )


def _output(layer: nn.Module, x: Tensor, training: bool) -> Tensor:
    """Each call has the same state and the same random numbers."""
    return output_of(copy_of(layer).train(training), x)
