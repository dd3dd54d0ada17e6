"""Saying what rows share and how they differ, from their identities."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oqc.config.dataset import describe_augmentation
from oqc.config.ffn import TARGET
from oqc.report.formats import counted

Identity = Mapping[str, Any]

# These keys describe the method that is compared. All other keys are the protocol.
_METHOD = ("ffn.", "adapter.")
_BACKBONE = ("adapter.backbone", "adapter.image_size")  # for adapters, these take the place of `model`
# The overrides that a table puts into words, and the keys that `describe` gives as overrides.
_DESCRIBED = re.compile(
    r"\+*(study\.|(dataset(\.context)?|model(\.depth|\.width)?|epochs|batch_size|optimizer(\.lr)?|augment)=)"
)
_AS_TYPED = ("dataset.path", "ffn.init", "train_subset", "test_subset", "holdout", "tag")


def protocol_of(identity: Identity) -> dict[str, Any]:
    # The initialization of our layers is part of the protocol too. In a user's layer, `init` may mean anything.
    kept = (*_BACKBONE, "ffn.init") if identity.get("ffn._target_") == TARGET else _BACKBONE
    return {k: v for k, v in identity.items() if not k.startswith(_METHOD) or k.startswith(kept)}


def as_used(identity: Identity, train: int | None) -> dict[str, Any]:
    """Limit the batch size to the `train` examples that there are, as training does."""
    most = train and train // identity.get("dataset.context", 1)
    return {key: min(value, most) if key == "batch_size" and most else value for key, value in identity.items()}


def as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def apart_from(identity: Identity, *keys: str) -> str:
    """Return a string that is equal for identities that differ only in `keys`."""
    return as_key({key: value for key, value in identity.items() if key not in keys})


def shared(identities: Sequence[Identity]) -> dict[str, Any]:
    first = identities[0] if identities else {}
    return {key: value for key, value in first.items() if all(i.get(key) == value for i in identities)}


def differing(identities: Sequence[Identity]) -> list[str]:
    """The keys that are not the same throughout, names of presets first."""
    keys = {key for identity in identities for key in identity} - shared(identities).keys()
    return sorted(keys, key=lambda key: (not key.endswith(".name"), key))


def telling_apart(identities: Sequence[Identity], known: Sequence[str] = ()) -> list[str]:
    """Choose a few keys, beyond the `known`, that tell the identities apart. A preset's name stands for its values."""

    def kinds(*keys: str) -> int:
        return len({as_key([identity.get(key) for key in (*known, *keys)]) for identity in identities})

    keys: list[str] = []
    for key in differing(identities):
        if kinds(*keys, key) > kinds(*keys):
            keys.append(key)
    return keys


def as_overrides(identity: Identity, keys: Iterable[str]) -> str:
    """Write the keys as on the command line: `epochs=5 ffn.project=false`."""
    values = ((key, identity.get(key)) for key in keys)
    return " ".join(f"{key}={v if isinstance(v, str) else json.dumps(v, separators=(',', ':'))}" for key, v in values)


def output_override(folder: Path) -> str:
    """Write `output_dir=...`, in quotes if Hydra needs them."""
    path = folder.as_posix()
    plain = re.fullmatch(r"[A-Za-z_./][\w./ -]*", path, re.ASCII)
    return f"output_dir={path}" if plain else 'output_dir="{}"'.format(path.replace('"', r"\""))


def with_shape(model: str, identity: Identity) -> str:
    """`small (6×96)`. Overrides can make depth and width differ from the named config's."""
    depth, width = identity.get("model.depth"), identity.get("model.width")
    return f"{model} ({depth}×{width})" if depth and width else model


def describe(identity: Identity, overrides: Sequence[str] = ()) -> str:
    """The main facts of a protocol, as far as `identity` has them, and whatever else a study's `overrides` changed."""
    get = identity.get
    model = get("model.name") or get("adapter.backbone")
    if model:
        model = with_shape(model, identity)
    if model and get("adapter.image_size"):
        model = f"{model} at {get('adapter.image_size')} px"
    optimizer = get("optimizer.name")
    if optimizer and get("optimizer.lr"):
        optimizer = f"{optimizer} at {get('optimizer.lr')}"
    parts = [
        get("dataset.name"),
        model,
        get("dataset.context") and f"windows of {get('dataset.context')} bytes",
        isinstance(epochs := get("epochs"), int) and counted(epochs, "epoch"),
        get("batch_size") and f"batch {get('batch_size')}",
        optimizer,
        describe_augmentation(identity),
        as_overrides(identity, filter(get, _AS_TYPED)),
        *(each for each in overrides if not _DESCRIBED.match(each) and each.partition("=")[0] not in _AS_TYPED),
    ]
    return ", ".join(str(part) for part in parts if part)
