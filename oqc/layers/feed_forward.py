"""The feed-forward layer. Its base layer (the `host`), complement space and gate are independent choices."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from oqc.layers import hosts
from oqc.layers.activations import XIELU, PolyNorm, StarReLU
from oqc.layers.catalog import HOSTS, default_rank
from oqc.layers.causal import CausalConv
from oqc.layers.complement import Complement
from oqc.layers.factored import can_factor, factored_output
from oqc.layers.fused.hosts import fast_host
from oqc.layers.gates import Gate
from oqc.layers.grid import TokenGrid, fit_grid, grid_conv
from oqc.layers.hosts import ACTIVATIONS, AFBO, GRN, Canon
from oqc.layers.init import INITS, OUTPUT_STD, init_as_stock_vit, init_by_fan_in, init_normal
from oqc.layers.patches import follow_patches, vit_under_construction
from oqc.layers.untouched import mark_as_built, untouched


class FeedForward(nn.Module):
    """y = W·(b + g·Δ) + bias, with b = host(x) and Δ its orthogonal quadratic complement.

    The defaults give OQC-LR. `space=None` leaves the host alone. The input is [..., in_features], or
    [batch, tokens, in_features] for a host that mixes tokens, which `spatial=False` turns off. Such a host
    needs `grid` and perhaps `prefix_tokens`. Both may be changed between calls, and as the `mlp_layer` of a timm ViT
    they follow that model. With `causal=True` the tokens are a text, and each sees only those before it.
    docs/method.md explains every choice.

    The arguments from `act_layer` on are those that timm gives its `mlp_layer`. `act_layer` applies to the
    mlp host only, since timm always sends GELU; `activation` applies to any host.
    """

    # The fused kernels that it may use. Only our own compiled runs add "cpp", so that no model of yours depends on it.
    kernels: tuple[str, ...] = ("triton",)

    def __init__(
        self,
        in_features: int,
        hidden_features: int | None = None,
        out_features: int | None = None,
        *,
        host: str = "afbo",
        activation: str | None = None,
        spatial: bool = True,
        causal: bool = False,
        kernel_size: int = 3,
        occm_groups: int = 4,
        gccm_groups: int = 2,
        gccm_order: str = "by_linear",
        grid: tuple[int, int] | None = None,
        prefix_tokens: int | None = None,
        space: str | None = "rank",
        rank: int | None = None,
        reduction_factor: int | None = None,
        feature: str = "quadratic",
        project: bool = True,
        gate: str = "scalar",
        gate_init: float = -2.0,
        eps: float = 1e-6,
        factored: bool = True,
        init: str = "fan_in",
        act_layer: Callable[[], nn.Module] = nn.GELU,
        norm_layer: Callable[[int], nn.Module] | None = None,
        bias: bool = True,
        drop: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.init, self.causal = in_features, init, causal
        self.hidden_features = hidden = hidden_features or 4 * in_features
        self.grid, self.prefix_tokens, self.factored = grid, prefix_tokens, factored

        if host not in HOSTS:
            raise ValueError(f"host must be one of {', '.join(HOSTS)}, not {host!r}.")
        if init not in INITS:
            raise ValueError(f"init must be 'fan_in' or 'stock', not {init!r}.")
        if activation is not None and activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}.")
        module, usual_activation, options, pointwise = HOSTS[host]
        kind = getattr(hosts, module if spatial else pointwise or module)
        if kind is GRN and causal:
            raise ValueError("grn takes norms over all tokens, so it has no causal form and cannot run on text.")
        if kind is Canon and not causal:
            raise ValueError("canon runs only on text, where it is built with causal=True.")
        self.convolves = spatial and ("kernel_size" in options or kind is Canon)
        self.mixes_tokens = spatial and "spatial" in options
        conv = partial(CausalConv if causal else grid_conv, hidden, kernel_size, bias)
        shape: dict[str, Any] = {"conv": conv} if spatial and "kernel_size" in options else {}
        if kind is AFBO:
            shape |= {"occm_groups": occm_groups, "gccm_groups": gccm_groups, "gccm_order": gccm_order}
        make_activation = act_layer if host == "mlp" and not activation else ACTIVATIONS[activation or usual_activation]

        with nullcontext() if device is None else torch.device(device):
            self.host = kind(in_features, hidden, make_activation(), bias, **shape)
            self.complement = None
            if space is not None:
                self.complement = Complement(
                    in_features,
                    hidden,
                    Gate(gate, in_features, hidden, gate_init),
                    space=space,
                    rank=_choose_rank(in_features, rank, reduction_factor),
                    feature=feature,
                    project=project,
                    eps=eps,
                )
            self.drop = nn.Dropout(drop)
            self.norm = None if norm_layer is None else norm_layer(hidden)
            self.down = nn.Linear(hidden, out_features or in_features, bias)  # W
        self.to(dtype=dtype)
        self.init_weights()
        mark_as_built(self)
        if self.mixes_tokens and not causal and grid is None and (vit := vit_under_construction()) is not None:
            follow_patches(vit, self)
            if prefix_tokens is None and getattr(vit, "num_prefix_tokens", 0) > 1:  # a lone one may join late
                self.prefix_tokens = vit.num_prefix_tokens

    def init_weights(self) -> None:
        """timm calls a method of this name after it has initialised every Linear in its own way."""
        initialize = init_by_fan_in if self.init == "fan_in" else partial(init_as_stock_vit, width=self.in_features)
        initialize(self.host)
        if self.complement is not None:
            initialize(self.complement)
        init_normal(self.down, OUTPUT_STD)
        for part in self.modules():
            if isinstance(part, Gate | StarReLU | XIELU | PolyNorm | GRN | Canon):
                part.reset_parameters()

    def main(self, x: Tensor) -> Tensor:
        """b, [..., H]."""
        return self.host(x, _grid_of(self, x)) if self.mixes_tokens else self.host(x)

    def output(self, h: Tensor) -> Tensor:
        """y from h = b + g·Δ."""
        h = self.drop(h)
        return self.drop(self.down(h if self.norm is None else self.norm(h)))

    def forward(self, x: Tensor) -> Tensor:
        fast = self.factored and not isinstance(x, fx.Proxy)  # a feature extractor is to see every part
        b = self._fast_main(x) if fast else self.main(x)
        if fast and self._can_skip_h():
            return factored_output(self.complement, x, b, self.down)
        b = b[..., : self.hidden_features]
        if self.complement is None:
            return self.output(b)
        trace = self.complement(x, b)
        return self.output((b + trace.gate * trace.delta).to(b.dtype))

    def _fast_main(self, x: Tensor) -> Tensor:
        """b, perhaps followed by channels of zeros."""
        return fast_host(self.host, x, _grid_of(self, x), self.kernels) if self.convolves else self.main(x)

    def _can_skip_h(self) -> bool:
        """The factored form applies only if h goes straight into W, and no module that it skips has to be called."""
        if self.norm is not None or not untouched(self.complement, self.drop, self.down):
            return False
        return not (self.drop.training and self.drop.p > 0) and can_factor(self.complement)

    def logged_scalars(self) -> dict[str, Tensor]:
        """Numbers for the log of each epoch."""
        if self.complement is None:
            return {}
        return {"gate_logit": self.complement.gate.logit.mean()}


@fx.wrap  # a traced tensor has no shape yet
def _grid_of(layer: FeedForward, x: Tensor) -> TokenGrid | None:
    if x.ndim != 3:
        raise ValueError(f"A layer that mixes tokens needs [batch, tokens, width], not {list(x.shape)}.")
    return None if layer.causal else fit_grid(x.shape[1], layer.grid, layer.prefix_tokens)


def _choose_rank(width: int, rank: int | None, reduction_factor: int | None) -> int:
    if reduction_factor is None:
        return default_rank(width) if rank is None else rank
    if rank is not None:
        raise ValueError("Give rank or reduction_factor, not both.")
    if reduction_factor < 1:
        raise ValueError(f"reduction_factor must be 1 or more, not {reduction_factor}.")
    return width // reduction_factor
