"""From overrides to the checked settings of a run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.errors import HydraException
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from oqc.config import interpolation
from oqc.config import overrides as grammar
from oqc.config.adapter import effective_adapter
from oqc.config.checking import dotted_keys, unknown_key, validated
from oqc.config.dataset import ImageDataSettings, effective_augment, effective_dataset, is_text
from oqc.config.ffn import TARGET, OwnFFN
from oqc.config.limits import check_sizes
from oqc.config.loader import compose_run
from oqc.config.optimizer import effective_optimizer
from oqc.config.paths import default_data_dir
from oqc.config.settings import ImageSettings, ModelSettings, Settings, TextSettings, ViTSettings
from oqc.errors import OQCError


@dataclass(frozen=True)
class Template:
    """A run's config as it is written, with its interpolations not yet resolved."""

    values: dict[str, Any]

    @property
    def reads_seed(self) -> bool:
        return any("seed" in text for text in interpolation.find(self.values))

    def settings(self, seed: int | None = None) -> Settings:
        written = self.values if seed is None else self.values | {"seed": seed}
        with explained([]):
            settings = interpolation.resolve(written, _checked)
        check_sizes(settings)
        return settings


def compose_template(overrides: Sequence[str]) -> Template:
    with explained(overrides) as checked:
        values = cast(dict[str, Any], OmegaConf.to_container(compose_run(checked)))
    if values.get("adapter") is not None:
        for key in map(grammar.key_of, overrides):
            if key.partition(".")[0] in ("model", "ffn"):
                raise OQCError(f"{key} has no effect with an adapter, whose model is adapter.backbone. Leave it out.")
    return Template(values)


def compose_settings(overrides: Sequence[str] = ()) -> Settings:
    return compose_template(overrides).settings()


def with_mlp(settings: Settings) -> Settings:
    """The same settings with the MLP, which sizes and costs are measured against."""
    return settings.model_copy(update={"ffn": compose_settings(["ffn=mlp"]).ffn})


def compose_study_section(overrides: Sequence[str]) -> Any:
    """The value of `study`. Overrides and searched values keep their interpolations, for each run to resolve."""

    def plain(node: Any, key: object) -> Any:
        if isinstance(node, DictConfig):
            return {name: plain(node[name], name) for name in node}
        if isinstance(node, ListConfig):
            return OmegaConf.to_container(node, resolve=key in ("seeds", "contrasts"))
        return node

    with explained(overrides) as checked:
        return plain(compose_run(checked).get("study"), "study")


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[list[str]]:
    """Yield the checked overrides, and turn whatever Hydra raises about them into a short message."""
    checked = [grammar.check(override) for override in overrides]
    try:
        yield checked
    except MissingMandatoryValue as error:
        raise OQCError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except RecursionError as error:
        raise OQCError("The config is nested too deeply, or a file or value in it refers to itself.") from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        refused = re.match(r"Could not override '(.+?)'\.\nTo append", str(error))
        if refused and not refused[1].startswith("hydra."):
            raise _unknown(refused[1], checked) from error
        raise OQCError(f"Cannot compose the config: {' '.join(str(error).splitlines()[:3])}") from error


def _unknown(key: str, overrides: Sequence[str]) -> OQCError:
    groups = [each for each in overrides if grammar.choices(grammar.key_of(each))]
    values = cast(dict[str, Any], OmegaConf.to_container(compose_run(groups)))
    if key.startswith("adapter.") and "adapter" not in values:
        return OQCError(f"{key} needs an adapter. Add one, such as adapter=pfeiffer.")
    if key.startswith("augment.") and is_text(values["dataset"]):
        return OQCError(f"{key} applies only to images. Leave it out.")
    if "adapter" in values:  # an adapter takes the place of both
        values = {key: value for key, value in values.items() if key not in ("model", "ffn")}
    return unknown_key(key, dict.fromkeys([*dotted_keys(values), "adapter", "experiment", grammar.CONFIG_NAME]))


def _checked(values: dict[str, Any]) -> Settings:
    values = dict(values)
    values["data_dir"] = values.get("data_dir") or default_data_dir()
    values["optimizer"] = effective_optimizer(values.get("optimizer", {}))
    dataset = values["dataset"] = effective_dataset(values.get("dataset", {}))
    if is_text(dataset):
        return _with_layer(TextSettings, ModelSettings, _without_image_keys(values))
    values["augment"] = effective_augment(values.get("augment", {}), dataset)
    if values.get("adapter") is not None:
        adapter = effective_adapter(values["adapter"])
        return validated(ImageSettings, values | {"model": None, "ffn": None, "adapter": adapter})
    model = dict(values.get("model", {}))
    if model.get("patch_size") is None:
        model["patch_size"] = max(2, dataset["image_size"] // 8)
    return _with_layer(ImageSettings, ViTSettings, values | {"model": model})


def _with_layer(kind: type[Settings], model: type[ModelSettings], values: dict[str, Any]) -> Settings:
    width = validated(model, values.get("model", {}), "model.").width
    if values.get("ffn", {}).get("_target_") == TARGET:
        values = values | {"ffn": validated(OwnFFN, values["ffn"], "ffn.").effective(width)}
    return validated(kind, values)


def _without_image_keys(values: dict[str, Any]) -> dict[str, Any]:
    """A text's config file clears these keys, so any that has a value was set on purpose."""
    values, model = dict(values), dict(values.get("model", {}))
    given = {key: values.pop(key, None) for key in ("adapter", "augment", "label_smoothing")}
    for key in ViTSettings.model_fields.keys() - ModelSettings.model_fields.keys():
        given[f"model.{key}"] = model.pop(key, None)
    if keys := sorted(key for key, value in given.items() if value is not None):
        raise OQCError(f"{keys[0]} applies only to images, and {values['dataset']['name']} is a text. Leave it out.")
    return values | {"model": model}


def compose_for_data(name: str, overrides: Sequence[str] = ()) -> Settings:
    """Settings for reading a dataset. No model is built, so its patches need not fit the images."""
    values = compose_template([f"dataset={name}", *overrides]).values
    patches = {} if is_text(values["dataset"]) else {"model": values["model"] | {"patch_size": 1}}
    return Template(values | patches).settings()


def compose_dataset(name: str, overrides: Sequence[str] = ()) -> tuple[ImageDataSettings, Path]:
    """The settings of a dataset of images, and the resolved `data_dir`."""
    if not isinstance(settings := compose_for_data(name, overrides), ImageSettings):
        raise OQCError(f"{settings.dataset.name} is a text, and only images can be loaded this way.")
    return settings.dataset, settings.data_dir


def stored_settings(values: dict[str, Any]) -> Settings:
    """The settings of a recorded run. A record keeps no absolute path, so `data_dir` is this machine's."""
    optimizer = effective_optimizer(values.get("optimizer", {}))
    kind = TextSettings if is_text(values.get("dataset", {})) else ImageSettings
    return validated(kind, values | {"data_dir": default_data_dir(), "optimizer": optimizer})
