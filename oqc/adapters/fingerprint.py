"""Recognising frozen weights without storing them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from oqc.adapters.quantized import is_quantized
from oqc.adapters.towers import find_towers

_HALVES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_SAMPLE = 256  # values of each weight

Sums = tuple[int, int]


@dataclass(frozen=True)
class Fingerprint:
    """Sums over the bits of weights that are rounded to each half type, so that a cast to it changes nothing."""

    totals: dict[str, list[int]]  # these also survive a library's renaming, reordering or fusing of weights
    weights: dict[str, str] = field(default_factory=dict)  # a digest of each weight that is not quantized
    quantized: str = ""  # a digest of all others
    towers: dict[str, dict[str, str]] = field(default_factory=dict)  # the path of each, and a digest of its blocks

    def equals(self, other: "Fingerprint") -> bool:
        alike = self.quantized == other.quantized and self.is_part_of(other) and other.is_part_of(self)
        return alike or any(self.totals[half] == other.totals[half] for half in _HALVES)

    def is_part_of(self, other: "Fingerprint") -> bool:
        """Whether `other` has all the weights that are not quantized here."""
        halves = (half for half in self.weights if half in other.weights)
        return any(Counter(self.weights[half].split()) <= Counter(other.weights[half].split()) for half in halves)

    def towers_in(self, other: "Fingerprint") -> dict[str, str]:
        """The name in `other` of each tower that both have."""
        pairs = ((a, b) for a in self.towers for b in other.towers)
        return {a: b for a, b in pairs if any(self.towers[a][half] == other.towers[b][half] for half in _HALVES)}


def fingerprint(model: nn.Module, frozen: Mapping[Tensor, Tensor]) -> Fingerprint:
    """`frozen` has the parameters of `model` to cover, each with the tensor that holds its values."""
    sums = {half: {weight: _sums(value, dtype) for weight, value in frozen.items()} for half, dtype in _HALVES.items()}
    plain = [weight for weight in frozen if not is_quantized(weight)]
    # The layout of packed weights depends on the device, but the counts of their codes do not.
    codes = [_code_counts(value) for weight, value in frozen.items() if is_quantized(weight)]
    towers = {}
    for tower in find_towers(model):
        weights = [weight for block in tower.layers for weight in block.module.parameters() if weight in frozen]
        digests = {half: _digest(_added(each[weight] for weight in weights)) for half, each in sums.items()}
        towers[tower.name] = digests | {"path": tower.layers[0].path}
    return Fingerprint(
        totals={half: _added(each.values()) for half, each in sums.items()},
        weights={half: " ".join(sorted(_digest(each[weight]) for weight in plain)) for half, each in sums.items()},
        quantized=_digest(sorted(codes)) if codes else "",
        towers=towers,
    )


def _parts(weight: Tensor) -> tuple[Tensor, ...]:
    values = weight.data if type(weight.data) is Tensor else weight.dequantize()
    return values.flatten().split(2**22)


def _sums(weight: Tensor, dtype: torch.dtype) -> Sums:
    bits = (part.to(dtype).view(torch.int16).int() for part in _parts(weight))
    total, squares = _added((int(each.sum()), int(each.square().sum())) for each in bits)
    return total, squares


def _code_counts(weight: Tensor) -> list[int]:
    packed = (part.view(torch.uint8) for part in _parts(weight))
    return sum(each.bincount(minlength=16).cpu() for part in packed for each in (part >> 4, part & 15)).tolist()  # type: ignore[union-attr]


def _added(sums: Iterable[Sums]) -> list[int]:
    return list(map(sum, zip((0, 0), *sums, strict=True)))


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def sample(weight: Tensor) -> tuple[torch.Size, Tensor] | None:
    """A few values of a weight. They show cheaply whether it has trained since, also if it is frozen again."""
    if weight.is_meta or is_quantized(weight):
        return None
    values = weight.detach().flatten()
    of_each_row = values[:: weight.shape[1:].numel() or 1]  # an embedding trains only the rows that it has seen
    return weight.shape, torch.cat([values[:: len(values) // _SAMPLE | 1], of_each_row]).cpu()


def has_changed(weight: Tensor, earlier: tuple[torch.Size, Tensor] | None) -> bool:
    """Rounding to another type is no change. A weight without an `earlier` sample is new."""
    if (now := sample(weight)) is None or earlier is None or now[0] != earlier[0]:
        return now is not None
    roundings = (earlier[1].to(dtype).to(weight.dtype) for dtype in (weight.dtype, *_HALVES.values()))
    return not any(torch.equal(now[1].nan_to_num(), each.nan_to_num()) for each in roundings)
