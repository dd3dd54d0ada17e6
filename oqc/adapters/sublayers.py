"""The parts of one transformer block, told by their shapes and behaviour, with the usual words as hints."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from oqc.adapters.attach import first_output
from oqc.adapters.modules import Adapter

_ATTENTION = re.compile(r"attn|attention|(^|_)(att|mha|mhsa|msa)($|_)", re.I)
_CROSS = re.compile(r"cross|encoder_att|encdec", re.I)
_FFN = re.compile(r"mlp|ffn|feed_?forward|moe|(^|[_.])ff($|[_.\d])", re.I)
_RESIDUAL = re.compile(r"resid|shortcut|skip|identity|input_tensor")
_FUSED = r"qkv|c_attn|query_key_value|in|att|mixed_qkv"
_PROJECTIONS = {
    point: re.compile(rf"(w_?|to_|linear_|projection_)?({words})(_proj|_lin|_linear|_net|_layer|_head)?", re.I)
    for point, words in {
        "query": rf"q|query|q_b|qk|{_FUSED}",
        "key": rf"k|key|qk|kv|kv_b|key_value|{_FUSED}",
        "value": rf"v|value|kv|kv_b|key_value|{_FUSED}",
        "output": r"o|out|output|proj|projection|dense|c_proj",
    }.items()
}


@dataclass(frozen=True)
class Site:
    """An adapter corrects the output of `host`. Its x is the input of `source`."""

    host: nn.Module
    source: nn.Module
    width: int


@dataclass(frozen=True, eq=False)
class Block:
    path: str
    module: nn.Module
    width: int
    parts: dict[str, list[nn.Module]]  # "attention" and "ffn" -> one module, or the linear layers that the block calls

    def site(self, point: str) -> Site | None:
        """The output of a sublayer before the residual sum. None where no module gives that."""
        parts = self.parts[point]
        last = _last_linear(parts, self.width)
        if len(parts) == 1 and not _adds_residual(parts[0], last, self.width):
            return Site(parts[0], parts[0], self.width)
        first = next((layer for layer in self.linears(point) if features(layer)[0] == self.width), None)
        return Site(last, first, self.width) if first is not None and last is not None else None

    def linears(self, point: str) -> list[nn.Module]:
        """Those of a sublayer, or of one projection. `nn.MultiheadAttention` is its own query, key and value."""
        parts = self.parts["ffn" if point == "ffn" else "attention"]
        named = [each for part in parts for each in _linears(part)]
        if point not in _PROJECTIONS:  # a complement's factored form reads its weights without calling them
            return [layer for name, layer in named if "complement." not in name]
        if point != "output" and isinstance(parts[0], nn.MultiheadAttention):
            return parts if parts[0].in_proj_weight is not None else []
        found = [layer for name, layer in named if _is_projection(name, point)]
        if point == "output":
            return found or [named[-1][1]]
        return found or [layer for _, layer in named if features(layer) == (self.width, 3 * self.width)]


def as_blocks(path: str, module: nn.Module) -> list[Block]:
    """`module` as a block, if it holds self-attention and a feed-forward layer of one width.

    One that holds several of each, as XLM does in two lists, gives a block for each pair.
    """
    attentions: list[tuple[str, nn.Module]] = []
    others: list[tuple[str, nn.Module]] = []
    for name, child in _weighted_children(module):
        (attentions if _is_attention(name, child) else others).append((name, child))
    if not attentions:
        return []
    own = {name: _core(child) for name, child in attentions if not _CROSS.search(name + type(child).__name__)}
    attention = next(iter(own.values()), _core(attentions[0][1]))
    width = _width(attention)
    if all(features(layer)[0] != width for _, layer in _linears(attention)):  # its output is no linear layer's
        return []

    wholes = {name: child for name, child in others if _could_be_ffn(name, child, width)}
    wholes = {name: child for name, child in wholes.items() if _FFN.search(f"{name}.{type(child).__name__}")} or wholes
    # Helpers such as `mlp_sconv` or `ffn_hc` share the layer's name, but have neither linear layers nor experts.
    wholes = {name: child for name, child in wholes.items() if _linears(child) or _has_experts(child)} or wholes
    if len(own) == len(wholes) > 1:
        pairs = {ffn: nn.ModuleList([own[name], _core(wholes[ffn])]) for name, ffn in zip(own, wholes, strict=True)}
        return [
            Block(join(path, name), pair, _width(pair[0]), {"attention": [pair[0]], "ffn": [pair[1]]})
            for name, pair in pairs.items()
        ]
    if sum(bool(re.search(r"\.\d+$", name)) for name in own) > 1:  # a stack of something, between its input and head
        return []
    if wholes:
        ffn = [_core([*wholes.values()][-1])]
    else:
        ffn = [layer for _, child in others for _, layer in _linears(child) if width in features(layer)]
        if _last_linear(ffn[1:], width) is None:
            return []
    return [Block(path, module, width, {"attention": [attention], "ffn": ffn})]


def _width(attention: nn.Module) -> int:
    linears = _linears(attention)
    outputs = [layer for name, layer in linears if _is_projection(name, "output")] or [linears[-1][1]]
    return features(outputs[-1])[1]


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def is_linear(module: nn.Module) -> bool:
    """Also GPT-2's `Conv1D`, and the wrappers of peft and of quantisers."""
    return all(hasattr(module, name) for name in ("in_features", "out_features", "weight")) or hasattr(module, "nf")


def features(layer: Any) -> tuple[int, int]:
    """The widths of a linear layer's input and output."""
    if isinstance(layer, nn.MultiheadAttention):
        return layer.embed_dim, 3 * layer.embed_dim
    return (layer.nx, layer.nf) if hasattr(layer, "nf") else (layer.in_features, layer.out_features)


def output_width(module: nn.Module) -> int | None:
    """Of a module named by hand."""
    if is_linear(module):
        return features(module)[1]
    if blocks := as_blocks("", module):
        return blocks[0].width
    if linears := [layer for _, layer in _linears(module)]:
        return features(_last_linear([module], features(linears[0])[0]) or linears[-1])[1]
    return next((len(weight) for weight in module.parameters() if weight.ndim == 1), None)


def children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Without what we added, and without the indexer of sparse attention, through which no gradient flows."""
    return [
        (name, each) for name, each in module.named_children() if name != "indexer" and not isinstance(each, Adapter)
    ]


def code_words(module: nn.Module) -> set[str]:
    """The attributes and globals that the methods of its class use."""
    kinds = [kind for kind in type(module).__mro__ if not kind.__module__.startswith(("torch.", "oqc.", "builtins"))]
    methods = [
        each for kind in kinds for name, each in vars(kind).items() if inspect.isfunction(each) and "init" not in name
    ]
    return {word for method in methods for word in inspect.unwrap(method).__code__.co_names}


def _linears(module: nn.Module, path: str = "") -> list[tuple[str, nn.Module]]:
    if is_linear(module):
        return [(path, module)]
    return [each for name, child in children(module) for each in _linears(child, f"{path}.{name}")]


def _has_matrices(module: nn.Module) -> bool:
    return is_linear(module) or _owns_matrices(module) or any(_has_matrices(child) for _, child in children(module))


def _owns_matrices(module: nn.Module) -> bool:
    return any(weight.ndim > 1 for weight in module.parameters(recurse=False))


def _has_experts(module: nn.Module) -> bool:
    return any("expert" in name for name, _ in module.named_modules())


def _is_projection(path: str, point: str) -> bool:
    name = re.sub(r"(\.\d+)+$", "", path).rpartition(".")[2]
    return bool(_PROJECTIONS[point].fullmatch(name))


def _is_attention(name: str, module: nn.Module) -> bool:
    if isinstance(module, nn.MultiheadAttention):
        return True
    if isinstance(module, nn.ModuleList) or is_linear(module):
        return False
    linears = _linears(module)
    inner = any(isinstance(each, nn.MultiheadAttention) for each in module.modules())
    return (len(linears) >= 2 or inner) and bool(
        _ATTENTION.search(name.rpartition(".")[2])
        or _ATTENTION.search(type(module).__name__)
        or any("head" in key and type(value) is int for key, value in vars(module).items())
        or isinstance(getattr(module, "heads", None), nn.ModuleList)
        or any(re.fullmatch(r"\.(to_|w_?)?(q|qkv|query)(_proj)?", path) for path, _ in linears)
        or _attends(code_words(module), [features(layer) for _, layer in linears])
    )


def _attends(words: set[str], shapes: list[tuple[int, int]]) -> bool:
    """A softmax also routes to experts, but not over three projections of one shape, or one three times as wide."""
    projects = any(shapes.count(shape) in (3, 4) or shape[1] == 3 * shape[0] for shape in shapes)
    return "scaled_dot_product_attention" in words or ("softmax" in words and projects and len(shapes) <= 4)


def _holds_attention(module: nn.Module) -> bool:
    return any(_is_attention(name, child) or _holds_attention(child) for name, child in children(module))


def _weighted_children(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Looking through lists, and through whatever merely holds attention, such as T5's sublayers."""
    for name, child in children(module):
        is_list = isinstance(child, nn.ModuleList) and "expert" not in name
        if not _is_attention(name, child) and (is_list or _holds_attention(child)):
            yield from _weighted_children(child, f"{path}{name}.")
        elif _has_matrices(child):
            yield path + name, child


def _core(module: nn.Module) -> nn.Module:
    """The smallest module with all its matrices: without wrappers that add a norm or the residual."""
    inner = [child for _, child in children(module) if _has_matrices(child)]
    if len(inner) != 1 or _owns_matrices(module) or is_linear(inner[0]) or isinstance(inner[0], nn.ModuleList):
        return module
    return _core(inner[0])


def _could_be_ffn(name: str, module: nn.Module, width: int) -> bool:
    if is_linear(module) or isinstance(module, nn.ModuleList):
        return False
    linears = _linears(module)
    if len(linears) >= 2 and any(features(layer)[1] == width for _, layer in linears):
        return True
    # Experts are often stacked in plain tensors. A layer of convolutions alone keeps its channels elsewhere.
    channels_first = nn.Conv2d if code_words(module) & {"transpose", "permute"} else nn.Conv1d | nn.Conv2d
    only_convolutions = not linears and any(isinstance(each, channels_first) for each in module.modules())
    return bool(_FFN.search(name)) and not only_convolutions


def _last_linear(parts: list[nn.Module], width: int) -> nn.Module | None:
    """The linear layer that gives a sublayer's output. Experts have no such one."""
    linears = [each for part in parts for each in _linears(part)]
    if any(map(_has_experts, parts)):
        return None
    fitting = [(name, layer) for name, layer in linears if features(layer)[1] == width]
    named = [layer for name, layer in fitting if _is_projection(name, "output")]
    narrowing = [layer for _, layer in fitting if features(layer)[0] != width]
    return next(reversed(named or narrowing or [layer for _, layer in fitting]), None)


def _adds_residual(module: nn.Module, last: nn.Module | None, width: int) -> bool:
    """By trying it. One that needs more than x, such as positions, is judged by its arguments and its norms."""
    if any(_RESIDUAL.search(name) for name in inspect.signature(module.forward).parameters):
        return True
    try:
        return _passes_input_on(module, last, width)
    except Exception:  # whatever a stranger's module raises for want of its other inputs
        norms = [each for name, each in module.named_modules() if "norm" in (name + type(each).__name__).lower()]
        return any(weight.shape == (width,) for norm in norms for weight in norm.parameters())


@torch.no_grad()
def _passes_input_on(module: nn.Module, last: nn.Module | None, width: int) -> bool:
    """Whether the output still follows x when the last linear layer is silenced."""
    x = torch.randn(1, 16, width, generator=torch.Generator().manual_seed(0), device="cpu").to(weight_like(module))
    modes = {each: each.training for each in module.modules()}
    hooks = [] if last is None else [last.register_forward_hook(lambda layer, inputs, output: 0 * output)]
    try:
        change = first_output(module.eval()(x.clone())) - first_output(module(-x))
    finally:
        for hook in hooks:
            hook.remove()
        for each, mode in modes.items():
            each.training = mode
    return (change * x > 0).float().mean().item() > 0.8


def weight_like(module: nn.Module) -> torch.Tensor:
    """An empty tensor with the device of `module`, and the widest floating-point type of its matrices."""
    weight = max(module.parameters(), key=lambda each: (each.is_floating_point(), each.ndim > 1, each.itemsize))
    return torch.empty(0, device=weight.device, dtype=weight.dtype if weight.is_floating_point() else None)
