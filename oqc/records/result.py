"""`result.json`: the outcome of one run."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from oqc.errors import OQCError
from oqc.files import visible_folders

FORMAT_VERSION = 3

Percent = Annotated[float, Field(ge=0, le=100)]


class Stored(BaseModel):
    """Part of a stored file. Fields that a later release adds are kept, so that rewriting loses nothing."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class DataFacts(Stored):
    train: int  # images trained on, after subset and holdout
    evaluated: int  # images behind top1
    classes: int
    partial: bool  # the copy had other counts than the official dataset
    fingerprint: str
    leaked: int | None = None  # evaluated images whose picture was trained on. Counted for the user's own images


class Hardware(Stored):
    device: str  # cpu, cuda or mps
    name: str
    threads: int
    world_size: int = 1


class Divergence(Stored):
    epoch: int
    step: int
    module: str


class Result(Stored):
    format_version: int = FORMAT_VERSION
    status: Literal["finished", "diverged"]
    variant: str
    dataset: str
    seed: int
    split: Literal["test", "holdout"]
    top1: Percent | None  # after the last epoch; None when diverged
    top5: Percent | None
    loss: float | None = None  # on the same images, without label smoothing
    params: int
    trainable_params: int
    macs: int  # multiply-adds an image, as the layers are defined
    hidden: int | None  # the FFN's hidden width
    images_per_second: float | None  # steady training, augmentation included
    wall_seconds: float
    divergence: Divergence | None = None
    hash: str
    identity: dict[str, Any]  # what `hash` covers, with dotted keys
    data: DataFacts
    probes: dict[str, list[float]] = Field(default_factory=dict)  # see `oqc.records.code`; format 1 has none
    code_fingerprint: str | None = None  # format 1 only: a hash of the model's source
    ended: str | None = None  # UTC, in ISO 8601. Where the seeds of a row differ in code, the latest counts
    commit: str | None
    versions: dict[str, str]
    hardware: Hardware
    precision: str
    compiled: bool
    analyses: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _finished_runs_have_an_accuracy(self) -> Self:
        if self.status == "finished" and self.top1 is None:
            raise ValueError("a finished run needs top1")
        return self


def check_format(version: object, path: Path) -> None:
    if not isinstance(version, int):
        raise OQCError(f"{path} is damaged: it has no format version.")
    if version > FORMAT_VERSION:
        raise OQCError(f"{path} has format version {version}, and this oqc reads up to {FORMAT_VERSION}. Upgrade oqc.")


S = TypeVar("S", bound=Stored)


def find_stored(root: Path, folder_name: str) -> list[Path]:
    """The JSON files in every folder of that name below `root`."""
    folders = ((folder, files) for folder, files in visible_folders(root) if folder != root)
    found = (folder / file for folder, files in folders if folder.name == folder_name for file in files)
    return sorted(path for path in found if path.suffix == ".json")


def read_stored(path: Path, kind: type[S], migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> S:
    """Read a versioned JSON file, or say in one line why it cannot be read."""
    try:
        content = json.loads(path.read_bytes())
        check_format(content.get("format_version") if isinstance(content, dict) else None, path)
        return kind.model_validate(migrate(content))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its content"
        raise OQCError(f"{path} is damaged: {where}: {first['msg']}.") from error
    except ValueError as error:
        raise OQCError(f"{path} is damaged: it is not JSON.") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise OQCError(f"{path} is damaged: it lacks the fields of its format.") from error
    except OSError as error:
        raise OQCError(f"Cannot read {path}: {error.strerror}.") from error
