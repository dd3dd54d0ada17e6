"""`result.json`: the outcome of one run."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from oqc.errors import OQCError
from oqc.files import visible_folders
from oqc.records.metric import METRICS, Metric

FORMAT_VERSION = 3

Task = Annotated[str, AfterValidator(lambda name: name if name in METRICS else _unknown(name))]


class Stored(BaseModel):
    """Part of a stored file. Fields that a later release adds are kept, so that rewriting loses nothing."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class DataFacts(Stored):
    """A task may add facts of its own."""

    train: int  # the examples trained on
    evaluated: int  # the examples evaluated on
    partial: bool  # the copy had other counts than the official dataset
    fingerprint: str
    leaked: int | None = None  # evaluated examples that were also trained on. Counted for the user's own data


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
    """The outcome of a run. Extra fields hold the task's figures after the last epoch, and the training speed."""

    format_version: int = FORMAT_VERSION
    status: Literal["finished", "diverged"]
    task: Task = "images"
    variant: str
    label: str | None = None  # from the layer's file
    dataset: str
    seed: int
    split: Literal["test", "holdout"]
    loss: float | None = None  # on the evaluated examples, without label smoothing. None if the run diverged
    params: int
    trainable_params: int
    macs: int  # multiply-adds for one example, as the layers are defined
    hidden: int | None  # the FFN's hidden width
    mixes_tokens: bool | None = None  # whether the FFN lets tokens see each other. None where that is not known
    wall_seconds: float
    divergence: Divergence | None = None
    hash: str
    identity: dict[str, Any]  # what `hash` covers, with dotted keys
    data: DataFacts
    probes: dict[str, list[float]] = Field(default_factory=dict)  # see `oqc.records.code`; format 1 has none
    edited_relatives: dict[str, list[float]] = Field(default_factory=dict)  # see `oqc.training.relatives`
    code_fingerprint: str | None = None  # format 1 only: a hash of the model's source
    ended: str | None = None  # UTC, in ISO 8601. Where the seeds of a row differ in code, the latest counts
    commit: str | None
    versions: dict[str, str]
    hardware: Hardware
    precision: str
    compiled: bool
    analyses: dict[str, Any] = Field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return METRICS[self.task]

    @property
    def figures(self) -> dict[str, Any]:
        """The metric and what is recorded beside it, by key. They are None if the run diverged."""
        return {key: getattr(self, key, None) for key in self.metric.labels}

    @model_validator(mode="after")
    def _figures_are_valid(self) -> Self:
        metric = self.metric
        if self.status == "finished" and self.figures[metric.name] is None:
            raise ValueError(f"a finished run needs {metric.name}")
        bounds = dict.fromkeys(metric.labels, metric.bounds) | {metric.speed: (0, math.inf)}
        for key, (low, high) in bounds.items():
            value = getattr(self, key, None)
            if value is not None and not (isinstance(value, int | float) and low <= value <= high):
                raise ValueError(f"{key} must be a number from {low:g} to {high:g}")
        return self


def _unknown(task: str) -> str:
    raise ValueError(f"this oqc does not know the task {task}")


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
