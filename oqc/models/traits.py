"""What a layer may do, but a run or a table has to know of. It is found by trying the layer on noise."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.models.specimen import Specimen, differs, explaining_failure, output_of


@dataclass(frozen=True)
class Traits:
    mixes_tokens: bool | None = None  # None for a model whose layers are not ours to choose
    needs_whole_batch: str = ""  # why a batch in several passes would train it differently


@torch.no_grad()
def traits_of(specimen: Specimen) -> Traits:
    with explaining_failure(specimen.name):
        mixes_tokens = any(_mixes_tokens(layer.eval(), specimen) for layer in specimen.as_if_trained())
        reasons = (_why_whole_batch(layer.train(), specimen) for layer in specimen.as_if_trained())
        with _WithoutDropout():
            return Traits(mixes_tokens, next(filter(None, reasons), ""))


class _WithoutDropout(TorchFunctionMode):
    """Which values dropout takes depends on the rest of the batch, but only by chance."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if "dropout" in getattr(function, "__name__", "") else function(*args, **(kwargs or {}))


def _mixes_tokens(layer: nn.Module, specimen: Specimen) -> bool:
    """Any two positions differ in some bit, so one of these changes keeps the one and replaces the other."""
    x, other, positions = specimen.batch(1), specimen.batch(1, seed=1), torch.arange(specimen.tokens)
    expected, bits = output_of(layer, x), range((specimen.tokens - 1).bit_length())
    kept_sets = ((positions >> bit) % 2 == value for bit in bits for value in (0, 1))
    return any(differs(output_of(layer, x.where(kept[:, None], other)), expected)[:, kept].any() for kept in kept_sets)


def _why_whole_batch(layer: nn.Module, specimen: Specimen) -> str:
    x, before = specimen.batch(), deepcopy(layer.state_dict())
    expected, changed = output_of(layer, x), torch.cat([x[:2], specimen.batch(2, seed=1)])
    state = ((before[name], now) for name, now in layer.state_dict().items() if isinstance(now, Tensor))
    if not all(torch.equal(then.nan_to_num(), now.nan_to_num()) for then, now in state):
        return "each training pass updates its state, as in batch norm"
    if differs(output_of(layer, changed), expected)[:2].any():
        return "in training, an example's output depends on the rest of its batch"

    def extra_loss(batch: Tensor) -> Tensor:
        output_of(layer, batch)
        return torch.as_tensor(aux_loss(aux_layers(layer))).reshape(1)

    if differs(extra_loss(changed[:2]) / 2 + extra_loss(changed[2:]) / 2, extra_loss(changed)):
        return "its auxiliary loss is not a mean over the examples"
    return ""
