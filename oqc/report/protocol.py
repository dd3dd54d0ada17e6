"""Saying what rows share and how they differ, from their identities."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from oqc.report.formats import counted

Identity = Mapping[str, Any]

# What a comparison is about. All other keys are its protocol.
_METHOD = ("ffn.", "adapter.")
_BACKBONE = ("adapter.backbone", "adapter.image_size")  # to adapters what `model` is to feed-forward layers
_AUGMENTATIONS = {
    "crop_padding": "crop",
    "flip": "flip",
    "randaugment_ops": "RandAugment",
    "mixup": "mixup",
    "cutmix": "CutMix",
    "erasing": "erasing",
}


def protocol_of(identity: Identity) -> dict[str, Any]:
    return {k: v for k, v in identity.items() if not k.startswith(_METHOD) or k.startswith(_BACKBONE)}


def as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def shared(identities: Sequence[Identity]) -> dict[str, Any]:
    first = identities[0] if identities else {}
    return {key: value for key, value in first.items() if all(i.get(key) == value for i in identities)}


def differing(identities: Sequence[Identity]) -> list[str]:
    """The keys that are not the same throughout, names of presets first."""
    keys = {key for identity in identities for key in identity} - shared(identities).keys()
    return sorted(keys, key=lambda key: (not key.endswith(".name"), key))


def telling_apart(identities: Sequence[Identity]) -> list[str]:
    """A few keys that are enough to tell the identities apart: `model.name` stands for all that follows."""
    keys: list[str] = []
    kinds = 1
    for key in differing(identities):
        if (finer := len({as_key([i.get(k) for k in (*keys, key)]) for i in identities})) > kinds:
            keys, kinds = [*keys, key], finer
    return keys


def spell(identity: Identity, keys: Sequence[str]) -> str:
    """As on the command line: `epochs=5 ffn.project=false`."""
    values = (identity.get(key) for key in keys)
    texts = (v if isinstance(v, str) else json.dumps(v, separators=(",", ":")) for v in values)
    return " ".join(f"{key}={text}" for key, text in zip(keys, texts, strict=True))


def with_shape(model: str, identity: Identity) -> str:
    """`small (6×96)`. Overrides can make depth and width differ from the named config's."""
    depth, width = identity.get("model.depth"), identity.get("model.width")
    return f"{model} ({depth}×{width})" if depth and width else model


def describe(identity: Identity) -> str:
    """The main facts of a protocol, as far as `identity` has them."""
    get = identity.get
    model = get("model.name") or get("adapter.backbone")
    if model:
        model = with_shape(model, identity)
    if model and get("adapter.image_size"):
        model = f"{model} at {get('adapter.image_size')} px"
    optimizer = get("optimizer.name")
    if optimizer and get("optimizer.lr"):
        optimizer = f"{optimizer} at {get('optimizer.lr')}"
    augmentation = " + ".join(name for key, name in _AUGMENTATIONS.items() if get(f"augment.{key}"))
    if all(f"augment.{key}" in identity for key in _AUGMENTATIONS):
        augmentation = augmentation or "no augmentation"
    parts = [
        get("dataset.name"),
        model,
        isinstance(epochs := get("epochs"), int) and counted(epochs, "epoch"),
        get("batch_size") and f"batch {get('batch_size')}",
        optimizer,
        augmentation,
        spell(identity, [key for key in ("train_subset", "test_subset", "holdout", "tag") if get(key)]),
    ]
    return ", ".join(str(part) for part in parts if part)
