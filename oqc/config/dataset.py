"""The keys of a dataset and of its augmentation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from oqc.config.checking import validated
from oqc.config.section import Name, Probability, Section, Share, UserPath

_AUGMENTATIONS = {
    "crop_padding": "crop",
    "flip": "flip",
    "randaugment_ops": "RandAugment",
    "mixup": "mixup",
    "cutmix": "CutMix",
    "erasing": "erasing",
}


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

    @property
    def task(self) -> str:
        return "images"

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


class AugmentSettings(Section):
    name: Name
    crop_padding: Share
    flip: bool
    randaugment_ops: NonNegativeInt
    randaugment_magnitude: Annotated[int, Field(ge=0, le=30)]
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    erasing: Probability


def effective_dataset(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("name") is None and values.get("path") is not None:
        values = values | {"path": str(values["path"]), "name": Path(str(values["path"])).resolve().name}
    return validated(DatasetSettings, values, "dataset.").model_dump()


def effective_augment(values: dict[str, Any], dataset: dict[str, Any]) -> dict[str, Any]:
    """The augmentation that a run on this dataset gets."""
    return values


def describe_augmentation(identity: Mapping[str, Any]) -> str:
    """Such as `crop + flip`, from the `augment.` keys that `identity` has."""
    used = " + ".join(name for key, name in _AUGMENTATIONS.items() if identity.get(f"augment.{key}"))
    return used or "no augmentation" * all(f"augment.{key}" in identity for key in _AUGMENTATIONS)
