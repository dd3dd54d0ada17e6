"""The keys of an adapter, reduced to those that shape it, and with a local backbone known by its content."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from oqc.config.checking import validated
from oqc.config.section import Name, Section, UserPath
from oqc.errors import OQCError, suggest

_SUBLAYERS = ("attention", "ffn")
_PROJECTIONS = ("query", "key", "value", "output", "ffn")

_ALWAYS = {"name", "kind", "backbone", "image_size"}
_PLACED = {"reduction_factor", "size", "layers", "at"}
_KEYS = {
    "none": _ALWAYS,
    "full": _ALWAYS,
    "sequential": _ALWAYS | _PLACED | {"activation", "scale"},
    "parallel": _ALWAYS | _PLACED | {"activation", "scale"},
    "oqc": _ALWAYS | _PLACED | {"project", "gate", "gate_init"},
    "lora": _ALWAYS | _PLACED | {"alpha"},
}
_OPTIONAL = {"image_size", "reduction_factor", "size", "layers", "alpha"}
_BACKBONE_FILES = ("*.safetensors", "*.bin", "*.pth", "config.json", "preprocessor_config.json")


class AdapterSettings(Section):
    """A pretrained backbone and what trains on it. Keys that do not apply to the kind are None."""

    name: Name
    kind: Literal["none", "full", "sequential", "parallel", "oqc", "lora"]
    backbone: Name  # of a local folder, only its last part
    backbone_path: UserPath | None = None
    backbone_digest: str | None = None  # of a local folder's files
    image_size: PositiveInt | None = None

    reduction_factor: PositiveInt | list[PositiveInt] | None = None
    size: PositiveInt | list[PositiveInt] | None = None
    layers: Annotated[list[int], Field(min_length=1)] | None = None
    at: Annotated[list[str], Field(min_length=1)] | None = None

    activation: Literal["gelu", "silu", "relu"] | None = None
    scale: PositiveFloat | None = None
    alpha: PositiveFloat | None = None
    project: bool | None = None
    gate: Literal["fixed", "scalar", "channel", "token"] | None = None
    gate_init: float | None = None


def effective_adapter(values: Any) -> dict[str, Any]:
    adapter = validated(AdapterSettings, values, "adapter.")
    kept = adapter.model_dump(include=_KEYS[adapter.kind])
    for key in sorted(kept.keys() - _OPTIONAL):
        if kept[key] is None:
            raise OQCError(f"adapter={adapter.name} needs a value for adapter.{key}.")
    if "at" in kept:
        kept["at"] = checked_points(adapter.kind, kept["at"], "adapter.at")
        if adapter.size is not None:
            kept["reduction_factor"] = None
        elif adapter.reduction_factor is None:
            raise OQCError("Give adapter.reduction_factor or adapter.size.")
    if folder := local_folder(adapter.backbone):
        kept |= {"backbone": folder.name, "backbone_path": folder, "backbone_digest": _digest(folder)}
    return kept


def checked_points(kind: str, at: list[str], key: str) -> list[str]:
    """In one order, however they were given."""
    points = _PROJECTIONS if kind == "lora" else _SUBLAYERS
    for point in [point for point in at if point not in points] if at else ["nothing"]:
        raise OQCError(f"{key} names {point}, where this adapter cannot go. {suggest(str(point), points)}")
    return [point for point in points if point in at]


def local_folder(backbone: str | Path) -> Path | None:
    """The folder that `backbone` names. None for the name of a published model."""
    path = Path(backbone).expanduser()
    if path.is_dir():
        return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its name)
    if isinstance(backbone, Path) or path.is_absolute() or backbone.startswith(".") or backbone.count("/") > 1:
        raise OQCError(f"The backbone {backbone} is not a folder. Give a model's folder, a finished run or a name.")
    return None


def _digest(folder: Path) -> str:
    files = sorted(file for pattern in _BACKBONE_FILES for file in folder.glob(pattern))
    if all(file.suffix == ".json" for file in files):
        raise OQCError(f"{folder} holds no weights. Give a folder saved by transformers or timm, or a finished run.")
    try:
        digests = [_file_digest(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    except OSError as error:
        raise OQCError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


@cache
def _file_digest(path: Path, size: int, modified: int) -> bytes:
    """Every row of a study asks. `size` and `modified` make the cache notice a change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
