"""Selecting the layers that a recipe asks for in each tower, and the bottleneck size of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from oqc.adapters.blocks import Block
from oqc.adapters.options import as_list
from oqc.adapters.places import NamedModule, ask_for_places, named_towers
from oqc.adapters.recipe import Recipe
from oqc.adapters.towers import Tower, find_towers
from oqc.errors import OQCError, suggest


@dataclass(frozen=True)
class Choice:
    tower: str
    index: int
    layer: Block | NamedModule
    size: int


def towers_for(model: nn.Module, recipe: Recipe) -> Sequence[Tower[Any]]:
    if recipe.places is not None:
        return named_towers(model, recipe.places)
    if towers := find_towers(model, pooling=recipe.pooling):
        return towers
    request = ask_for_places(model, linear_only=recipe.kind == "lora")
    raise OQCError(f"Found no transformer blocks in {type(model).__name__}. {request}")


def choose(towers: Sequence[Tower[Any]], recipe: Recipe) -> list[list[Choice]]:
    """Returns one list for each tower that the recipe includes."""
    key, sizes = ("reduction_factor", recipe.reduction_factor) if recipe.size is None else ("size", recipe.size)
    numbers, layers = _by_tower(towers, key, sizes), _by_tower(towers, "layers", recipe.layers)
    wanted = [tower for tower in towers if tower.name in numbers and tower.name in layers]
    if not wanted:
        raise OQCError(f"{key} and layers name no tower in common.")
    return [_in_tower(tower, layers[tower.name], key, numbers[tower.name]) for tower in wanted]


def _by_tower(towers: Sequence[Tower[Any]], key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return {tower.name: value for tower in towers}
    values = {}
    for name, each in value.items():
        meant = [tower for tower in towers if name == tower.name] or [t for t in towers if name in t.aliases]
        if not meant:
            raise OQCError(f"{key} names no tower with {name!r}. {suggest(str(name), (t.name for t in towers))}")
        for tower in meant:
            if tower.name in values:
                raise OQCError(f"{key} names the tower {tower.name} twice.")
            values[tower.name] = each
    return values


def _in_tower(tower: Tower[Any], layers: Any, key: str, given: Any) -> list[Choice]:
    depth = len(tower.layers)
    wanted = range(depth) if layers is None else as_list(layers)
    for layer in wanted:
        if not isinstance(layer, int) or not -depth <= layer < depth:
            raise OQCError(f"There is no layer {layer}: the {tower.name} tower has layers 0 to {depth - 1}.")
    indices = [layer % depth for layer in wanted]
    if not indices or len(set(indices)) < len(indices):
        raise OQCError(f"layers={list(wanted)} must name at least one layer, and each only once.")

    numbers = given if isinstance(given, list) else [given] * len(indices)
    if len(numbers) != len(indices):
        raise OQCError(f"{key} has {len(numbers)} entries for {len(indices)} layers. Give one, or one for each.")
    chosen = []
    for index, number in zip(indices, numbers, strict=True):
        width = tower.layers[index].width
        if not isinstance(number, int) or not 1 <= number <= width:
            raise OQCError(f"{key}={number} is not valid. Choose a whole number from 1 to the width, {width}.")
        chosen.append(Choice(tower.name, index, tower.layers[index], number if key == "size" else width // number))
    return chosen
