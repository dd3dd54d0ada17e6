"""Finding the parts of a transformer, under the names that timm and transformers give them."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from oqc.errors import OQCError

_ATTENTION = ("attn", "attention", "self_attn")
_PROJECTIONS = {
    "query": ("q_proj", "query", "qkv"),
    "key": ("k_proj", "key", "qkv"),
    "value": ("v_proj", "value", "qkv"),
    "output": ("o_proj", "out_proj", "proj", "dense"),
}


@dataclass(frozen=True)
class Block:
    index: int
    module: nn.Module
    sublayers: dict[str, str]  # "attention" and "ffn" -> the child's name
    norm_gain: Tensor  # has the block's width, device and type

    def linears(self, point: str) -> list[str]:
        """The names of the linear layers at a point where LoRA can go."""
        sublayer = self.sublayers["ffn" if point == "ffn" else "attention"]
        modules = self.module.get_submodule(sublayer).named_modules(prefix=sublayer)
        names = [name for name, module in modules if type(module) is nn.Linear]
        if point == "ffn":  # the factored form reads a complement's weights, and would skip LoRA
            return [name for name in names if ".complement." not in name]
        return [name for name in names if name.rpartition(".")[2] in _PROJECTIONS[point]]


def find_blocks(model: nn.Module) -> list[Block]:
    """Every module with attention, an `mlp` and a norm among its children."""
    blocks: list[Block] = []
    for module in model.modules():
        children = dict(module.named_children())
        attention = [name for name in _ATTENTION if name in children]
        gains = [gain for name, child in children.items() if "norm" in name for gain in child.parameters()]
        if attention and gains and "mlp" in children:
            blocks.append(Block(len(blocks), module, {"attention": attention[0], "ffn": "mlp"}, gains[0]))
    return blocks


def choose_blocks(
    model: nn.Module,
    layers: Sequence[int] | None,
    reduction_factor: int | Sequence[int] | None,
    size: int | Sequence[int] | None,
) -> list[tuple[Block, int]]:
    """The chosen blocks, each with its bottleneck. `size` wins over `reduction_factor`."""
    blocks = find_blocks(model)
    if not blocks:
        raise OQCError("The model has no transformer blocks to adapt. Choose a ViT, or linear_probe or full.")
    if layers is not None:
        for layer in layers:
            if not -len(blocks) <= layer < len(blocks):
                raise OQCError(f"There is no layer {layer}: the model has layers 0 to {len(blocks) - 1}.")
        blocks = [blocks[layer] for layer in layers]
        if not blocks or len({block.index for block in blocks}) < len(blocks):
            raise OQCError(f"layers={list(layers)} must name at least one layer, and each only once.")

    key, given = ("reduction_factor", reduction_factor) if size is None else ("size", size)
    numbers = list(given) if isinstance(given, Sequence) else [given] * len(blocks)
    if len(numbers) != len(blocks):
        raise OQCError(f"{key} has {len(numbers)} entries for {len(blocks)} layers. Give one number, or one a layer.")
    chosen = []
    for block, number in zip(blocks, numbers, strict=True):
        width = len(block.norm_gain)
        if not isinstance(number, int) or not 1 <= number <= width:
            raise OQCError(f"{key}={number} is not valid. Choose a whole number from 1 to the width, {width}.")
        chosen.append((block, width // number if size is None else number))
    return chosen
