"""The typed form of a config. Defaults and their reasons live in configs/, not here."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from oqc.errors import OQCError

Share = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
GCCMOrder = Literal["by_linear", "by_chunk"]
# `params` and `true` are one value, and so one hash.
Match = Annotated[Literal["params", "macs"] | bool, AfterValidator(lambda value: True if value == "params" else value)]


def check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise OQCError(f"device={name} is not valid. Choose from: auto, cpu, cuda, cuda:N, mps.")
    return name


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ModelSettings(Section):
    name: Name
    depth: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    patch_size: PositiveInt
    mlp_ratio: PositiveFloat
    match_tolerance: PositiveFloat
    readout: Literal["penultimate", "last"]
    readout_init: float
    drop_path: Share

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        return self


class TargetSettings(Section):
    """Any class or function. The keys that are no fields here are its `options`."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: Name
    target: str = Field(alias="_target_")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class FFNSettings(TargetSettings):
    match: Match = True
    hidden: PositiveInt | None = None
    multiple: PositiveInt | None = None
    gccm_order: GCCMOrder | None = None  # for every AFBO in the layer, also inside a user's own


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


class DatasetSettings(Section):
    kind: Literal["cifar100", "tinyimagenet", "digits", "folder"]
    name: Name
    image_size: PositiveInt
    allow_partial: bool = False
    path: UserPath | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    fingerprint: str | None = None  # of the content at `path`; a sweep fills it in

    # What the user's own folder does not tell by itself.
    train: Name | None = None
    test: Name | None = None
    labels: Name | None = None
    image_column: Name | None = None
    label_column: Name | None = None
    split_column: Name | None = None
    white_level: Annotated[int, Field(ge=1, le=65535)] | None = None

    @field_validator("train", "test", "labels")
    @classmethod
    def _seen_from_path(cls, name: str | None, info: ValidationInfo) -> str | None:
        """Also where it is typed as the shell completes it, since a record holds no absolute path."""
        if name is None or (root := info.data.get("path")) is None:
            return name
        typed = Path(name.replace("\\", "/")).expanduser()
        from_here = Path(os.path.relpath(typed, root))
        may_lie_there = info.field_name == "labels" or ".." not in from_here.parts  # only a table may be outside
        is_completed = root.exists() and typed.exists() and not (root / typed).exists() and may_lie_there
        return (from_here if typed.is_absolute() or is_completed else typed).as_posix()


class OptimizerSettings(TargetSettings):
    lr: PositiveFloat
    weight_decay: NonNegativeFloat | None = None


class ScheduleSettings(Section):
    warmup: Share
    decay: Literal["cosine", "linear", "constant"]


class AugmentSettings(Section):
    name: Name
    crop_padding: Share
    flip: bool
    randaugment_ops: NonNegativeInt
    randaugment_magnitude: Annotated[int, Field(ge=0, le=30)]
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    erasing: Probability


class LoggerSettings(Section):
    name: Literal["none", "wandb", "tensorboard"]
    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None


class Settings(Section):
    """Everything that one run needs."""

    seed: Annotated[int, Field(ge=0, lt=2**64)]  # what torch's generators take
    epochs: PositiveInt
    batch_size: PositiveInt
    label_smoothing: Share
    clip_norm: PositiveFloat | None
    train_subset: PositiveInt | None
    test_subset: PositiveInt | None
    holdout: Share
    tag: str | None

    # Either a model and its feed-forward layer, trained from scratch, or an adapter.
    model: ModelSettings | None
    ffn: SerializeAsAny[FFNSettings] | None
    adapter: AdapterSettings | None = None
    dataset: DatasetSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    augment: AugmentSettings

    data_dir: UserPath
    output_dir: UserPath
    device: Annotated[str, AfterValidator(check_device)]
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    compile: Literal["auto"] | bool
    cuda_graphs: bool
    micro_batch: Literal["auto"] | PositiveInt
    checkpoint_minutes: NonNegativeFloat
    analyze: bool
    rerun: bool
    logger: LoggerSettings

    @property
    def variant(self) -> str:
        method = self.adapter or self.ffn
        assert method is not None
        return method.name

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if self.adapter is None and (self.model is None or self.ffn is None):
            raise ValueError("The config needs model and ffn, or an adapter")
        return self

    @model_validator(mode="after")
    def _patches_tile_the_image(self) -> Self:
        if self.model is None:
            return self
        size, patch = self.dataset.image_size, self.model.patch_size
        if size % patch:
            fitting = ", ".join(str(n) for n in range(1, size + 1) if size % n == 0)
            raise ValueError(
                f"model.patch_size={patch} does not divide the {size} px images of {self.dataset.name}. "
                f"Choose from: {fitting}"
            )
        return self
