"""The layers that a recipe chooses in each tower, with their bottlenecks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from oqc.adapters.recipe import Places, Recipe, listed
from oqc.adapters.sublayers import Block, output_width
from oqc.adapters.towers import Tower, find_towers
from oqc.errors import OQCError, suggest

BY_HAND = 'Name the modules whose outputs to adapt, such as places=["blocks.*.mlp"].'


@dataclass(frozen=True)
class Named:
    """A module that the caller named. It stands where a block would, and takes one adapter."""

    path: str
    module: nn.Module
    width: int


@dataclass(frozen=True)
class Choice:
    tower: str
    index: int
    layer: Block | Named
    size: int


def towers_for(model: nn.Module, recipe: Recipe) -> Sequence[Tower[Any]]:
    if recipe.places is not None:
        return _by_hand(model, recipe.places)
    if towers := find_towers(model, pooling=recipe.pooling):
        return towers
    raise OQCError(f"Found no transformer blocks in {type(model).__name__}. {BY_HAND}")


def choose(towers: Sequence[Tower[Any]], recipe: Recipe) -> list[list[Choice]]:
    """A list for each tower that the recipe does not leave out."""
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
    wanted = range(depth) if layers is None else listed(layers)
    for layer in wanted:
        if not isinstance(layer, int) or not -depth <= layer < depth:
            raise OQCError(f"There is no layer {layer}: the {tower.name} tower has layers 0 to {depth - 1}.")
    indices = [layer % depth for layer in wanted]
    if not indices or len(set(indices)) < len(indices):
        raise OQCError(f"layers={list(wanted)} must name at least one layer, and each only once.")

    numbers = given if isinstance(given, list) else [given] * len(indices)
    if len(numbers) != len(indices):
        raise OQCError(f"{key} has {len(numbers)} entries for {len(indices)} layers. Give one number, or one a layer.")
    chosen = []
    for index, number in zip(indices, numbers, strict=True):
        width = tower.layers[index].width
        if not isinstance(number, int) or not 1 <= number <= width:
            raise OQCError(f"{key}={number} is not valid. Choose a whole number from 1 to the width, {width}.")
        chosen.append(Choice(tower.name, index, tower.layers[index], number if key == "size" else width // number))
    return chosen


def _by_hand(model: nn.Module, places: Places) -> list[Tower[Named]]:
    towers = []
    for name, patterns in (places if isinstance(places, Mapping) else {"main": places}).items():
        layers = []
        for path, module in matching(dict(model.named_modules()), listed(patterns), "places").items():
            if isinstance(module, nn.ModuleList | nn.ModuleDict) or (width := output_width(module)) is None:
                raise OQCError(f"places names {path}, which is not a layer with weights. Name the one that computes.")
            layers.append(Named(path, module, width))
        if not layers:
            raise OQCError(f"places is empty. {BY_HAND}")
        towers.append(Tower(name, layers))
    return towers


def matching(named: dict[str, Any], patterns: Sequence[str], key: str) -> dict[str, Any]:
    """Those whose path fits a pattern, in which `*` stands for one name or a part of it."""

    def fits(path: str, pattern: str) -> bool:
        return path.count(".") == pattern.count(".") and fnmatchcase(path, pattern)

    for pattern in patterns:
        if not any(fits(path, pattern) for path in named):
            near = [path for path in named if path.endswith(f".{pattern}")]
            near = near or [path for path in named if path.count(".") <= pattern.count(".") and path]
            raise OQCError(f"{key} names {pattern}, which the model does not have. {suggest(pattern, near)[:300]}")
    return {path: each for path, each in named.items() if path and any(fits(path, pattern) for pattern in patterns)}
