"""The typed form of a config. Defaults and their reasons live in configs/, not here."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from oqc.config.adapter import AdapterSettings
from oqc.config.dataset import AugmentSettings, DataSettings, ImageDataSettings, TextDataSettings
from oqc.config.section import Name, Section, Seed, Share, UserPath
from oqc.errors import OQCError

GCCMOrder = Literal["by_linear", "by_chunk"]
# `params` and `true` are one value, and so one hash.
Match = Annotated[Literal["params", "macs"] | bool, AfterValidator(lambda value: True if value == "params" else value)]


def check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise OQCError(f"device={name} is not valid. Choose from: auto, cpu, cuda, cuda:N, mps.")
    return name


class ModelSettings(Section):
    name: Name
    depth: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    mlp_ratio: PositiveFloat
    match_tolerance: PositiveFloat

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        return self


class ViTSettings(ModelSettings):
    patch_size: PositiveInt
    readout: Literal["penultimate", "last"]
    readout_init: float
    drop_path: Share


class TargetSettings(Section):
    """Any class or function. The keys that are not fields here are its `options`."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: Name
    target: str = Field(alias="_target_")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class FFNSettings(TargetSettings):
    label: Name | None = None  # its name in tables and figures
    match: Match = True
    hidden: PositiveInt | None = None
    multiple: PositiveInt | None = None
    gccm_order: GCCMOrder | None = None  # for every AFBO in the layer, also inside a user's own


class OptimizerSettings(TargetSettings):
    lr: PositiveFloat
    weight_decay: NonNegativeFloat | None = None


class ScheduleSettings(Section):
    warmup: Share
    decay: Literal["cosine", "linear", "constant"]


class LoggerSettings(Section):
    name: Literal["none", "wandb", "tensorboard"]
    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None


class Settings(Section):
    """Everything that one run needs. Each task has a subclass with its own keys."""

    seed: Seed
    epochs: PositiveInt
    batch_size: PositiveInt
    clip_norm: PositiveFloat | None
    train_subset: PositiveInt | None
    test_subset: PositiveInt | None
    holdout: Share
    tag: str | None

    # Either a model and its feed-forward layer, trained from scratch, or an adapter.
    model: ModelSettings | None
    ffn: SerializeAsAny[FFNSettings] | None
    adapter: AdapterSettings | None = None
    dataset: DataSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings

    data_dir: UserPath
    output_dir: UserPath
    device: Annotated[str, AfterValidator(check_device)]
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    compile: Literal["auto"] | bool
    cuda_graphs: bool
    micro_batch: Literal["auto"] | PositiveInt
    checkpoint_minutes: NonNegativeFloat
    evaluate_every: PositiveInt | None = 1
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


class TextSettings(Settings):
    model: ModelSettings
    ffn: SerializeAsAny[FFNSettings]
    dataset: TextDataSettings

    @model_validator(mode="after")
    def _heads_can_rotate(self) -> Self:
        if (size := self.model.width // self.model.heads) % 2:
            raise ValueError(f"Rotary positions need an even model.width / model.heads, not {size}")
        return self


class ImageSettings(Settings):
    model: ViTSettings | None
    dataset: ImageDataSettings
    augment: AugmentSettings
    label_smoothing: Share

    @model_validator(mode="after")
    def _patches_tile_the_image(self) -> Self:
        if self.model is None:
            return self
        size, patch = self.dataset.image_size, self.model.patch_size
        if size % patch:
            fitting = ", ".join(str(n) for n in range(1, min(size, 1024) + 1) if size % n == 0)
            raise ValueError(
                f"model.patch_size={patch} does not divide the {size} px images of {self.dataset.name}. "
                f"Choose from: {fitting}"
            )
        return self
