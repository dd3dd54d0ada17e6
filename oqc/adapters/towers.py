"""A model's transformer blocks, in towers: the stacks within which layers are counted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from torch import nn

from oqc.adapters.sublayers import Block, as_blocks, children, join

_SENSES = {"vision": r"vision|visual|image|img", "text": r"text|language", "audio": r"audio|speech"}

T = TypeVar("T")


@dataclass(frozen=True)
class Tower(Generic[T]):
    name: str
    layers: list[T]
    aliases: tuple[str, ...] = ()


def find_blocks(module: nn.Module, path: str = "") -> list[Block]:
    """The innermost modules that are blocks, in the model's order. One that is used twice counts once."""
    inner = {block.module: block for name, child in children(module) for block in find_blocks(child, join(path, name))}
    # T5's block holds its sublayers in a list, which computes nothing.
    if type(only := getattr(module, "layer", None)) is nn.ModuleList and list(inner) == [only]:
        return [replace(inner[only], path=path, module=module)]
    return list(inner.values()) or as_blocks(path, module)


def find_towers(model: nn.Module, *, pooling: bool = False) -> list[Tower[Block]]:
    """A lone block beside stacks of them, such as SigLIP's attention pooling, is no layer, unless `pooling`."""
    blocks = find_blocks(model)
    stacked = [block for block in blocks if any(name.isdigit() for name in block.path.split("."))]
    stacks: dict[str, list[Block]] = {}
    for block in blocks if pooling or not stacked else stacked:
        stacks.setdefault(_stack(model, block.path), []).append(block)
    names = dict(zip(stacks, _names(list(stacks)), strict=True))
    return [Tower(names[path], layers, (path, *path.split("."), *_senses(path))) for path, layers in stacks.items()]


def _stack(model: nn.Module, path: str) -> str:
    """The outermost list around a block, so that stages make one tower. So does a whole model of timm."""
    names = path.split(".")
    for depth, name in enumerate(names):
        above = ".".join(names[:depth])
        if name.isdigit() or hasattr(model.get_submodule(above), "forward_features"):
            return above
    return ".".join(names[:-1])


def _senses(path: str) -> list[str]:
    return [sense for sense, words in _SENSES.items() if re.search(words, path)]


def _names(paths: list[str]) -> Iterator[str]:
    """The first that no other tower has: its sense, a module above it such as `decoder`, or the whole path."""
    words = [[*_senses(path), *path.split(".")[:-1]] for path in paths]
    for path, own in zip(paths, words, strict=True):
        if len(paths) == 1:
            yield next(iter(_senses(path)), "main")
        else:
            yield next((word for word in own if sum(word in other for other in words) == 1), path) or "main"
