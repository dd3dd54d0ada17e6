"""What training needs from the model of any task."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Model(nn.Module):
    blocks: nn.Module  # its children are compiled one by one
    hidden: int | None = None  # the feed-forward layers' hidden width, where we chose it

    def saved_part(self) -> nn.Module:
        """The part of the model that its weight file holds."""
        return self

    def renamed(self, stored: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Give stored tensors today's names, by position. That is safe if the probes agree, which go by position."""
        names = list(self.state_dict())
        return dict(zip(names, stored.values(), strict=True)) if len(names) == len(stored) else stored

    @torch.no_grad()
    def scalars(self) -> dict[str, float]:
        """Collect the numbers that modules offer for the log through a method `logged_scalars()`."""
        return {
            f"{prefix}.{name}": float(value)
            for prefix, module in self.named_modules()
            if callable(offered := getattr(module, "logged_scalars", None))
            for name, value in offered().items()
        }


def undecayed_names(model: nn.Module) -> set[str]:
    """Name the parameters without weight decay: vectors, and whatever a module lists in `no_weight_decay()`."""
    names = {name for name, parameter in model.named_parameters() if parameter.ndim <= 1}
    for prefix, module in model.named_modules():
        if callable(listed := getattr(module, "no_weight_decay", None)):
            names |= {f"{prefix}.{name}".lstrip(".") for name in listed()}
    return names
