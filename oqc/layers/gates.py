"""How much of the complement joins the main branch."""

import torch
from torch import Tensor, nn

from oqc.layers.geometry import dot, float32_or_wider

GATES = ("fixed", "scalar", "channel", "token")


class Gate(nn.Module):
    """g = sigmoid(β), with β fixed, one number, or one for each channel; or sigmoid(w·x + β) for each token.

    The result broadcasts against [..., channels].
    """

    logit: Tensor

    def __init__(self, kind: str, width: int, channels: int, init: float) -> None:
        super().__init__()
        if kind not in GATES:
            raise ValueError(f"gate must be one of {', '.join(GATES)}, not {kind!r}.")
        self.kind = kind
        self.init = init
        logit = torch.empty(channels if kind == "channel" else 1)
        self.logit = nn.Buffer(logit) if kind == "fixed" else nn.Parameter(logit)
        self.weight = nn.Parameter(torch.empty(width)) if kind == "token" else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.logit, self.init)
        if self.weight is not None:
            nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        logit = float32_or_wider(self.logit)
        return torch.sigmoid(logit if self.weight is None else dot(x, self.weight) + logit)

    def extra_repr(self) -> str:
        return self.kind
