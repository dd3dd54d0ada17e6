"""What the trainer calls. It chooses the head, freezes the backbone and saves the weights by itself."""

from torch import nn

from oqc.adapters.blocks import find_blocks
from oqc.adapters.insert import insert, plan
from oqc.adapters.recipe import Recipe
from oqc.adapters.towers import Tower
from oqc.errors import OQCError


def transformer_blocks(network: nn.Module) -> list[nn.Module]:
    return [block.module for block in find_blocks(network)]


def adapt_backbone(network: nn.Module, recipe: Recipe, tower: str) -> dict[str, nn.Module]:
    """Insert adapters, counting all blocks as one tower. Returns them under names such as `layer0_ffn`."""
    if not (blocks := find_blocks(network)):
        raise OQCError("The model has no transformer blocks to adapt. Choose a ViT, or linear_probe or full.")
    adapters = insert(network, plan(network, [Tower(tower, blocks)], recipe))
    for adapter in adapters:
        adapter.has_task = False
    return {adapter.place.name: adapter for adapter in adapters}
