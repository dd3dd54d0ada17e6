"""Grouping a model's blocks into towers, such as an encoder and a decoder. Layers are numbered within each tower."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import nn

from oqc.adapters.blocks import Block, find_blocks
from oqc.adapters.families import MODALITIES

T = TypeVar("T")


@dataclass(frozen=True)
class Tower(Generic[T]):
    name: str
    layers: list[T]
    aliases: tuple[str, ...] = ()


def find_towers(model: nn.Module, *, pooling: bool = False) -> list[Tower[Block]]:
    """A single block outside the stacks, such as SigLIP's attention pooling, is included only with `pooling`."""
    blocks = find_blocks(model)
    stacked = [block for block in blocks if any(name.isdigit() for name in block.path.split("."))]
    stacks: dict[str, list[Block]] = {}
    for block in blocks if pooling or not stacked else stacked:
        stacks.setdefault(_stack_path(model, block.path), []).append(block)
    return [
        Tower(_name(path, list(stacks)), layers, aliases=(path, *path.split("."), *_modalities(path)))
        for path, layers in stacks.items()
    ]


def _stack_path(model: nn.Module, block_path: str) -> str:
    """The outermost list or timm model around a block, so that the stages of a model such as Swin form one tower."""
    names = block_path.split(".")
    for depth, name in enumerate(names):
        above = ".".join(names[:depth])
        if name.isdigit() or hasattr(model.get_submodule(above), "forward_features"):
            return above
    return ".".join(names[:-1])


def _modalities(path: str) -> list[str]:
    return [modality for modality, words in MODALITIES.items() if any(word in path for word in words)]


def _name(path: str, all_paths: list[str]) -> str:
    """The first name that no other tower shares: its modality, a module above it such as `decoder`, or its path."""
    if len(all_paths) == 1:
        return next(iter(_modalities(path)), "main")
    taken = {name for other in all_paths if other != path for name in _possible_names(other)}
    return next((name for name in _possible_names(path) if name not in taken), path) or "main"


def _possible_names(path: str) -> list[str]:
    return [*_modalities(path), *path.split(".")[:-1]]
