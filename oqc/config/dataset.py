"""The keys of a dataset and of its augmentation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, ValidationInfo, field_validator, model_validator

from oqc.config.checking import validated
from oqc.config.section import Name, Probability, Section, Share, UserPath

MAX_IMAGE_SIZE = 4096
MAX_CONTEXT = 65_536
# A mirrored image keeps its class in these datasets. In others it may not, as with digits or arrows.
_SAFE_TO_MIRROR = ("cifar100", "tinyimagenet")
_AUGMENTATIONS = {
    "crop_padding": "crop",
    "flip": "flip",
    "randaugment_ops": "RandAugment",
    "mixup": "mixup",
    "cutmix": "CutMix",
    "erasing": "erasing",
}

Names = Name | tuple[Name, ...]


class DataSettings(Section):
    """What the datasets of all tasks have."""

    task: ClassVar[str]

    kind: str
    name: Name
    path: UserPath | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    fingerprint: str | None = None  # of the content at `path`; a sweep fills it in

    @property
    def example_size(self) -> int:
        """How many of the things that a run counts, images or bytes, make one example of a batch."""
        return 1


class TextDataSettings(DataSettings):
    task = "text"

    kind: Literal["wikitext2", "text"]
    context: Annotated[int, Field(ge=2, le=MAX_CONTEXT)]
    files: Names | None = None
    test: Names | None = None

    @property
    def example_size(self) -> int:
        return self.context

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "wikitext2" and (self.files or self.test or self.test_share):
            raise ValueError("WikiText-2 has its own split, so it takes no dataset.files, test or test_share")
        if self.kind == "text" and not (self.path and self.test_share):
            raise ValueError("dataset=text needs dataset.path and dataset.test_share")
        return self


class ImageDataSettings(DataSettings):
    task = "images"

    kind: Literal["cifar100", "tinyimagenet", "digits", "folder"]
    image_size: Annotated[int, Field(gt=0, le=MAX_IMAGE_SIZE)]
    allow_partial: bool = False

    # How to read the user's own images, where the conventions do not settle it.
    train: Name | None = None
    test: Name | None = None
    exclude: Names | None = None
    labels: Names | None = None
    image_column: Name | None = None
    label_column: Names | None = None
    split_column: Name | None = None
    group_column: Name | None = None
    white_level: Annotated[int, Field(ge=1, le=65535)] | None = None

    @property
    def tables_outside(self) -> dict[str, Path]:
        """The tables of labels that do not lie below `path`."""
        names = [name for name in each_of(self.labels) if name.startswith("../")]
        return {name: Path(os.path.normpath(self.path.absolute() / name)) for name in names if self.path}

    @field_validator("train", "test", "labels")
    @classmethod
    def _relative_to_path(cls, names: Names | None, info: ValidationInfo) -> Names | None:
        if names is None or (root := info.data.get("path")) is None:
            return names
        found = tuple(_relative(name, root, may_be_outside=info.field_name == "labels") for name in each_of(names))
        return found[0] if isinstance(names, str) else found


def _relative(name: str, root: Path, *, may_be_outside: bool) -> str:
    """A record holds no absolute path. The user may type one, or a path from the current folder."""
    typed = Path(name.replace("\\", "/")).expanduser()
    from_root = Path(os.path.relpath(typed, root))
    is_allowed = may_be_outside or ".." not in from_root.parts
    is_from_here = root.exists() and typed.exists() and not (root / typed).exists() and is_allowed
    return (from_root if typed.is_absolute() or is_from_here else typed).as_posix()


class AugmentSettings(Section):
    name: Name
    crop_padding: Share
    flip: bool
    randaugment_ops: NonNegativeInt
    randaugment_magnitude: Annotated[int, Field(ge=0, le=30)]
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    erasing: Probability


def each_of(names: Names | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names or ()


def is_text(values: Mapping[str, Any]) -> bool:
    return values.get("kind") in get_args(TextDataSettings.model_fields["kind"].annotation)


def effective_dataset(values: dict[str, Any]) -> dict[str, Any]:
    if values.get("name") is None and values.get("path") is not None:
        values = values | {"path": str(values["path"]), "name": Path(str(values["path"])).resolve().name}
    return validated(TextDataSettings if is_text(values) else ImageDataSettings, values, "dataset.").model_dump()


def effective_augment(values: dict[str, Any], dataset: dict[str, Any]) -> dict[str, Any]:
    """With `flip: null`, the dataset decides whether images are mirrored."""
    if values.get("flip") is None:
        return values | {"flip": dataset["kind"] in _SAFE_TO_MIRROR}
    return values


def describe_augmentation(identity: Mapping[str, Any]) -> str:
    """Describe the `augment.` keys of `identity` in words, such as `crop + flip`."""
    used = " + ".join(name for key, name in _AUGMENTATIONS.items() if identity.get(f"augment.{key}"))
    return used or "no augmentation" * all(f"augment.{key}" in identity for key in _AUGMENTATIONS)
