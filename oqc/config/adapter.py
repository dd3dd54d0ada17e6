"""The `adapter` section of a config. The options of each kind of adapter are defined in `oqc.adapters.options`."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from oqc.adapters.options import DEFAULTS, Options, checked_options
from oqc.config.checking import validated
from oqc.config.section import Name, Section, UserPath
from oqc.errors import OQCError

_BACKBONE_FILES = ("*.safetensors", "*.bin", "*.pth", "config.json", "preprocessor_config.json")


class _CommonSettings(Section):
    name: Name
    kind: Literal["none", "full", "sequential", "parallel", "oqc", "lora"]
    backbone: Name  # for a local folder, only the last part of its path
    backbone_path: UserPath | None = None
    backbone_digest: str | None = None  # of a local folder's files
    image_size: PositiveInt | None = None

    reduction_factor: PositiveInt | list[PositiveInt] | None = None
    size: PositiveInt | list[PositiveInt] | None = None
    layers: Annotated[list[int], Field(min_length=1)] | None = None


class AdapterSettings(Options, _CommonSettings):
    """A pretrained backbone and what trains on it. Keys that do not apply to the kind are None."""

    @property
    def adapter_kind(self) -> str | None:
        """The kind as `add_adapters` calls it. None for a linear probe and for full fine-tuning."""
        if self.kind == "sequential":
            return "houlsby" if "attention" in (self.at or ()) else "pfeiffer"
        return self.kind if self.kind in DEFAULTS else None

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(DEFAULTS[self.adapter_kind])) if self.adapter_kind else {}


def effective_adapter(values: Any) -> dict[str, Any]:
    """Keep only the keys that affect the run, so that the others do not change its name."""
    adapter = validated(AdapterSettings, values, "adapter.")
    kept = adapter.model_dump(include={"name", "kind", "backbone", "image_size"})
    if adapter.adapter_kind:
        if adapter.size is None and adapter.reduction_factor is None:
            raise OQCError("Give adapter.reduction_factor or adapter.size.")
        kept["reduction_factor"] = adapter.reduction_factor if adapter.size is None else None
        kept |= {"size": adapter.size, "layers": adapter.layers}
        kept |= checked_options(adapter.adapter_kind, adapter.options, prefix="adapter.")
    if folder := local_folder(adapter.backbone):
        kept |= {"backbone": folder.name, "backbone_path": folder, "backbone_digest": _digest(folder)}
    return kept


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
    """Cached because every run of a study asks for it. `size` and `modified` make the cache notice a change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
