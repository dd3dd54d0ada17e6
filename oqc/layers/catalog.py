"""The base layers by name. It needs no torch, so that a config can be checked against it at once."""

from typing import Literal, NamedTuple

Activation = Literal["gelu", "silu", "relu", "relu2", "starrelu", "xielu", "polynorm", "identity"]
GateKind = Literal["fixed", "scalar", "channel", "token"]


class Host(NamedTuple):
    module: str  # its class in hosts.py
    activation: Activation
    options: tuple[str, ...] = ()  # the arguments of `FeedForward` that only some base layers have
    pointwise: str | None = None  # the class that is left of it with `spatial=False`


_CONVOLUTION = ("spatial", "kernel_size")
HOSTS = {
    "mlp": Host("MLP", "gelu"),
    "relu2": Host("MLP", "relu2"),
    "starrelu": Host("MLP", "starrelu"),
    "xielu": Host("MLP", "xielu"),
    "polynorm": Host("MLP", "polynorm"),
    "swiglu": Host("GLU", "silu"),
    "geglu": Host("GLU", "gelu"),
    "bilinear": Host("GLU", "identity"),
    "grn": Host("GRN", "gelu", ("spatial",), "MLP"),
    "mixffn": Host("MixFFN", "gelu", _CONVOLUTION, "MLP"),
    "convglu": Host("ConvGLU", "gelu", _CONVOLUTION, "GLU"),
    "canon": Host("Canon", "silu", ("spatial",), "GLU"),
    "afbo": Host("AFBO", "silu", (*_CONVOLUTION, "occm_groups", "gccm_groups", "gccm_order"), "AFBO"),
}


def default_rank(width: int) -> int:
    """The paper's 56 at width 256, and the same share of any other."""
    return max(2, round(width * 56 / 256))
