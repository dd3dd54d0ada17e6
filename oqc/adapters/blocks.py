"""Finding transformer blocks: modules that hold self-attention and a feed-forward layer of the same width."""

from dataclasses import dataclass, replace

from torch import nn

from oqc.adapters.families import CROSS_ATTENTION, EXPERTS, FEED_FORWARD, is_projection
from oqc.adapters.structure import (
    children,
    has_matrices,
    in_features,
    is_linear,
    join,
    linear_layers,
    out_features,
    without_wrappers,
)
from oqc.adapters.sublayers import (
    Site,
    adds_residual,
    attention_width,
    could_be_feed_forward,
    has_experts,
    is_attention,
    output_layer,
)


@dataclass(frozen=True, eq=False)
class Block:
    path: str
    module: nn.Module
    width: int
    attention: nn.Module
    ffn: list[nn.Module]  # one module, or the linear layers that the block calls itself, as in OPT

    def site(self, sublayer: str) -> Site | None:
        """Where "attention" or "ffn" gives its output, before the residual sum. None if no module gives that."""
        parts = self.ffn if sublayer == "ffn" else [self.attention]
        last = output_layer(parts, self.width)
        if len(parts) == 1 and not adds_residual(parts[0], last, self.width):
            return Site(parts[0], parts[0], self.width)
        first = next((layer for layer in _linear_layers(parts) if in_features(layer) == self.width), None)
        return Site(last, first, self.width) if first is not None and last is not None else None

    def lora_targets(self, role: str) -> list[nn.Module]:
        """The linear layers of "ffn", or those of one projection of the attention, such as "query"."""
        if role == "ffn":
            return _linear_layers(self.ffn)
        if role != "output" and isinstance(self.attention, nn.MultiheadAttention):
            return [self.attention] if self.attention.in_proj_weight is not None else []
        layers = linear_layers(self.attention)
        if named := [layer for path, layer in layers.items() if is_projection(path, role)]:
            return named
        if role == "output":
            return list(layers.values())[-1:]
        fused_shape = self.width, 3 * self.width
        return [layer for layer in layers.values() if (in_features(layer), out_features(layer)) == fused_shape]


def _linear_layers(parts: list[nn.Module]) -> list[nn.Module]:
    """Leaves out the complement of an `oqc.FeedForward`, whose fast path does not call its linear layers."""
    return [layer for part in parts for path, layer in linear_layers(part).items() if "complement." not in path]


def find_blocks(module: nn.Module, path: str = "") -> list[Block]:
    """The innermost modules that are blocks, in the model's order. A block that is used twice counts once."""
    inner = {
        block.module: block
        for name, child in children(module).items()
        for block in find_blocks(child, join(path, name))
    }
    # T5's block keeps its sublayers in a list, which cannot be called, so the list's owner is the block.
    if type(sublayers := getattr(module, "layer", None)) is nn.ModuleList and list(inner) == [sublayers]:
        return [replace(inner[sublayers], path=path, module=module)]
    return list(inner.values()) or as_blocks(module, path)


def as_blocks(module: nn.Module, path: str = "") -> list[Block]:
    """`module` as a block, if it is one. XLM holds a list of each kind of sublayer, and gives a block for each pair."""
    attentions, others = _parts(module)
    if not attentions:
        return []
    self_attentions = {name: part for name, part in attentions.items() if not CROSS_ATTENTION.fits(name, part)}
    attention = without_wrappers(next(iter((self_attentions or attentions).values())))
    width = attention_width(attention)
    if all(in_features(layer) != width for layer in linear_layers(attention).values()):
        return []  # its output does not come from a linear layer, so its width is unknown

    ffns = _feed_forward_modules(others, width)
    if len(self_attentions) == len(ffns) > 1:
        pairs = zip(self_attentions.values(), ffns.items(), strict=True)
        return [_block_of_pair(join(path, name), attention, ffn) for attention, (name, ffn) in pairs]
    if sum("." in name and name.rpartition(".")[2].isdigit() for name in self_attentions) > 1:
        return []  # a whole stack of layers, whose other parts are the model's input layer and head
    if ffns:
        return [Block(path, module, width, attention, [without_wrappers(list(ffns.values())[-1])])]
    layers = [layer for part in others.values() for layer in linear_layers(part).values()]
    layers = [layer for layer in layers if width in (in_features(layer), out_features(layer))]
    return [] if output_layer(layers[1:], width) is None else [Block(path, module, width, attention, layers)]


def _block_of_pair(path: str, attention: nn.Module, ffn: nn.Module) -> Block:
    attention, ffn = without_wrappers(attention), without_wrappers(ffn)
    return Block(path, nn.ModuleList([attention, ffn]), attention_width(attention), attention, [ffn])


def _parts(module: nn.Module, path: str = "") -> tuple[dict[str, nn.Module], dict[str, nn.Module]]:
    """The attention layers and the other parts with weights, looking inside lists and inside wrappers of attention."""
    attentions: dict[str, nn.Module] = {}
    others: dict[str, nn.Module] = {}
    for name, child in children(module).items():
        if is_attention(name, child):
            attentions[join(path, name)] = child
            continue
        inner_attentions, inner_others = _parts(child, join(path, name))
        if inner_attentions or (isinstance(child, nn.ModuleList) and not EXPERTS.fits(name)):
            attentions |= inner_attentions
            others |= inner_others
        elif has_matrices(child):
            others[join(path, name)] = child
    return attentions, others


def _feed_forward_modules(parts: dict[str, nn.Module], width: int) -> dict[str, nn.Module]:
    found = {name: part for name, part in parts.items() if could_be_feed_forward(name, part, width)}
    found = {name: part for name, part in found.items() if FEED_FORWARD.fits(name, part)} or found
    # Helpers such as `mlp_sconv` are named after the feed-forward layer, but have no linear layers or experts.
    return {name: part for name, part in found.items() if linear_layers(part) or has_experts(part)} or found


def output_width(module: nn.Module) -> int | None:
    """The width of the output of a module that the user named in `places`."""
    if is_linear(module):
        return out_features(module)
    if blocks := as_blocks(module):
        return blocks[0].width
    if layers := list(linear_layers(module).values()):
        return out_features(output_layer([module], in_features(layers[0])) or layers[-1])
    return next((len(weight) for weight in module.parameters() if weight.ndim == 1), None)
