"""Overrides -> Hydra's composition -> checked settings."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from oqc.config import overrides as grammar
from oqc.config.adapter import effective_adapter
from oqc.config.checking import dotted_keys, unknown_key, validated
from oqc.config.dataset import DatasetSettings, effective_augment, effective_dataset
from oqc.config.ffn import TARGET, OwnFFN
from oqc.config.optimizer import effective_optimizer
from oqc.config.paths import config_dirs, default_data_dir
from oqc.config.settings import ModelSettings, Settings
from oqc.config.source import ConfigFiles
from oqc.errors import OQCError


@contextmanager
def hydra_app(overrides: Sequence[str]) -> Iterator[tuple[Hydra, str, list[str]]]:
    """Hydra over our folders, the primary config's name, and the other overrides.

    It is not Hydra's global instance, which a user's own Hydra app may be holding.
    """
    names = [each.partition("=")[2] for each in overrides if grammar.key_of(each) == grammar.CONFIG_NAME]
    ours, *theirs = config_dirs()
    if names[-1:] == ["config"] and any((folder / "config.yaml").exists() for folder in theirs):
        raise OQCError(f"The name config always means the bundled file. Give {theirs[0] / 'config.yaml'} another.")
    base = version.getbase()
    version.setbase("1.3")
    try:
        Plugins.instance().register(ConfigFiles)
        path = create_config_search_path(f"{ConfigFiles.scheme()}://{ours}")
        for folder in theirs:
            path.append("user", f"{ConfigFiles.scheme()}://{folder}", SearchPathQuery("main"))
        rest = [each for each in overrides if grammar.key_of(each) != grammar.CONFIG_NAME]
        yield Hydra("oqc", ConfigLoaderImpl(path)), names[-1] if names else "config", rest
    finally:
        version.VersionBase.instance().version_base = base


def compose_with_hydra(overrides: Sequence[str]) -> DictConfig:
    """The config as Hydra composes it, with its own settings under `hydra`."""
    with hydra_app(overrides) as (hydra, name, rest):
        return hydra.compose_config(name, rest, RunMode.RUN, from_shell=False)


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[list[str]]:
    """The overrides, checked. Whatever Hydra raises while it composes them becomes a short message."""
    checked = [grammar.check(override) for override in overrides]
    try:
        yield checked
    except MissingMandatoryValue as error:
        raise OQCError(f"{error.full_key} needs a value: add {error.full_key}=...") from error
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        refused = re.match(r"Could not override '(.+?)'\.\nTo append", str(error))
        if refused and not refused[1].startswith("hydra."):
            raise _unknown(refused[1], checked) from error
        raise OQCError(f"Cannot compose the config: {' '.join(str(error).splitlines()[:3])}") from error


def _unknown(key: str, overrides: Sequence[str]) -> OQCError:
    groups = [each for each in overrides if grammar.choices(grammar.key_of(each))]
    values = cast(dict[str, Any], OmegaConf.to_container(_compose(groups)))
    if key.startswith("adapter.") and "adapter" not in values:
        return OQCError(f"{key} needs an adapter. Add one, such as adapter=pfeiffer.")
    if "adapter" in values:  # which takes their place
        values = {key: value for key, value in values.items() if key not in ("model", "ffn")}
    return unknown_key(key, dict.fromkeys([*dotted_keys(values), "adapter", "experiment", grammar.CONFIG_NAME]))


def compose_values(overrides: Sequence[str], only: str | None = None) -> dict[str, Any]:
    """The composed config as plain values, not yet checked. With `only`, that section: others may lack a value."""
    with explained(overrides) as checked:
        config = _compose(checked)
        part = config if only is None else config.get(only)
        values = OmegaConf.to_container(part, resolve=True, throw_on_missing=True) if OmegaConf.is_dict(part) else {}
        return cast(dict[str, Any], values)


def _compose(overrides: list[str]) -> DictConfig:
    config = compose_with_hydra(overrides)
    chosen = config.hydra.runtime.choices
    if chosen.get("model/ffn") not in (None, "oqc_lr", chosen.get("ffn")) and "ffn" not in map(
        grammar.key_of, overrides
    ):
        raise OQCError(f"The files choose model/ffn: {chosen['model/ffn']} and ffn: {chosen['ffn']}. Use one name.")
    if (name := config.hydra.job.config_name) != "config" and "schedule" not in config:
        raise OQCError(f"{name}.yaml is not a whole config. Start it with `defaults: [config, _self_]`.")
    with open_dict(config):
        del config["hydra"]
    return config


def compose_settings(overrides: Sequence[str] = ()) -> Settings:
    values = compose_values(overrides)
    values.pop("study", None)
    values["data_dir"] = values.get("data_dir") or default_data_dir()
    values["optimizer"] = effective_optimizer(values.get("optimizer", {}))
    dataset = values["dataset"] = effective_dataset(values.get("dataset", {}))
    values["augment"] = effective_augment(values.get("augment", {}), dataset)
    if values.get("adapter") is not None:
        for key in map(grammar.key_of, overrides):
            if key.partition(".")[0] in ("model", "ffn"):
                raise OQCError(f"{key} has no effect with an adapter, whose model is adapter.backbone. Leave it out.")
        adapter = effective_adapter(values["adapter"])
        return validated(Settings, values | {"model": None, "ffn": None, "adapter": adapter})
    model = dict(values.get("model", {}))
    if model.get("patch_size") is None:
        model["patch_size"] = max(2, dataset["image_size"] // 8)
    width = validated(ModelSettings, model, "model.").width
    values["model"] = model
    if values.get("ffn", {}).get("_target_") == TARGET:
        values["ffn"] = validated(OwnFFN, values["ffn"], "ffn.").effective(width)
    return validated(Settings, values)


def compose_dataset(name: str, overrides: Sequence[str] = ()) -> tuple[DatasetSettings, Path]:
    """A dataset's settings and the resolved `data_dir`."""
    # Any patch size fits the images here, as no model is built.
    settings = compose_settings([f"dataset={name}", "model.patch_size=1", *overrides])
    return settings.dataset, settings.data_dir


def stored_settings(values: dict[str, Any]) -> Settings:
    """The settings of a recorded run. A record keeps no absolute path, so `data_dir` is this machine's."""
    optimizer = effective_optimizer(values.get("optimizer", {}))
    return validated(Settings, values | {"data_dir": default_data_dir(), "optimizer": optimizer})
