"""Modules that the user names by a pattern, and the patterns that we suggest when we cannot find the places."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from oqc.adapters.blocks import output_width
from oqc.adapters.options import as_list
from oqc.adapters.recipe import Places
from oqc.adapters.structure import children, is_linear, join, linear_layers
from oqc.adapters.towers import Tower
from oqc.errors import OQCError, suggest

_MAX_CANDIDATES = 12


@dataclass(frozen=True)
class NamedModule:
    """A module that `places` names. It counts as one layer, and takes one adapter."""

    path: str
    module: nn.Module
    width: int


def named_towers(model: nn.Module, places: Places) -> list[Tower[NamedModule]]:
    towers = []
    for name, patterns in (places if isinstance(places, Mapping) else {"main": places}).items():
        layers = []
        for path, module in matching(dict(model.named_modules()), as_list(patterns), "places").items():
            if isinstance(module, nn.ModuleList | nn.ModuleDict) or (width := output_width(module)) is None:
                raise OQCError(f"places names {path}, which is not a layer with weights. {ask_for_places(model)}")
            layers.append(NamedModule(path, module, width))
        if not layers:
            raise OQCError(f"places is empty. {ask_for_places(model)}")
        towers.append(Tower(name, layers))
    return towers


def matching(named: dict[str, Any], patterns: Sequence[str], argument: str) -> dict[str, Any]:
    """The entries whose path fits one of the patterns. A `*` stands for one name in a path, or for a part of one."""

    def fits(path: str, pattern: str) -> bool:
        return path.count(".") == pattern.count(".") and fnmatchcase(path, pattern)

    for pattern in patterns:
        if not any(fits(path, pattern) for path in named):
            near = [path for path in named if path.endswith(f".{pattern}")]
            near = near or [path for path in named if path.count(".") <= pattern.count(".") and path]
            hint = suggest(pattern, near)[:300]
            raise OQCError(f"{argument} names {pattern}, which the model does not have. {hint}")
    return {path: each for path, each in named.items() if path and any(fits(path, pattern) for pattern in patterns)}


def ask_for_places(module: nn.Module, path: str = "", *, linear_only: bool = False) -> str:
    """The end of an error message. It lists patterns for the modules within `module` that could take an adapter."""
    prefix = ".".join("*" if name.isdigit() else name for name in path.split("."))
    found = [
        pattern for pattern, each in _candidates(module, prefix) if pattern and (is_linear(each) or not linear_only)
    ]
    patterns = list(dict.fromkeys(found))
    request = "Name the modules whose outputs to adapt with places=[...]."
    if not patterns:
        return request
    patterns.sort(key=lambda pattern: "*" not in pattern)  # repeated layers are the likelier ones
    lines = [f'  places=["{pattern}"]' for pattern in patterns[:_MAX_CANDIDATES]]
    if len(patterns) > _MAX_CANDIDATES:
        lines.append(f"  and {len(patterns) - _MAX_CANDIDATES} more, which print(model) shows")
    return "\n".join([f"{request} Candidates:", *lines])


def _candidates(module: nn.Module, pattern: str) -> Iterator[tuple[str, nn.Module]]:
    """The modules that have linear layers, each with a pattern in which `*` replaces the numbers of repeated layers."""
    if linear_layers(module) and not isinstance(module, nn.ModuleList | nn.ModuleDict):
        yield pattern, module
    parts = {} if is_linear(module) else children(module)
    repeats = isinstance(module, nn.ModuleList) or len(set(map(type, parts.values()))) == 1
    for name, child in parts.items():
        yield from _candidates(child, join(pattern, "*" if repeats and name.isdigit() else name))
