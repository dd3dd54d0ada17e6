"""Where a backbone came from, so that a folder of adapters can build its own model."""

import json
import os
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import nn

from oqc.errors import OQCError


def source_of(model: Any, folder: Path) -> dict[str, Any] | None:
    """None unless transformers or timm can build the whole model."""
    library = type(model).__module__.partition(".")[0]
    floats = [each for each in model.parameters() if each.is_floating_point()]
    dtype = str(min(floats, key=lambda each: each.itemsize).dtype).removeprefix("torch.")  # what trains is wider
    if library == "transformers" and (name := model.name_or_path):
        quantization = getattr(model.config, "quantization_config", None)
        return {
            "library": library,
            "name": name,
            # So that the two folders can move together, and open from anywhere.
            "folder": Path(os.path.relpath(Path(name).resolve(), folder.resolve())).as_posix()
            if Path(name).is_dir()
            else None,
            "revision": getattr(model.config, "_commit_hash", None),
            "dtype": dtype,
            "quantization": quantization.to_dict() if hasattr(quantization, "to_dict") else quantization,  # type: ignore[union-attr]
        }
    if library == "timm" and (config := getattr(model, "pretrained_cfg", {})).get("architecture"):
        return {
            "library": library,
            "name": ".".join(filter(None, (config["architecture"], config.get("tag")))),
            "dtype": dtype,
            "arguments": _timm_arguments(model),
        }
    return None


def _timm_arguments(model: Any) -> dict[str, Any]:
    """Those that are often changed. `load_adapters` refuses the model if others were."""
    arguments = {"num_classes": model.num_classes}
    if isinstance(pooling := getattr(model, "global_pool", None), str):
        arguments["global_pool"] = pooling
    size = getattr(getattr(model, "patch_embed", None), "img_size", None)
    return arguments | (
        {"img_size": size} if size and tuple(size) != tuple(model.pretrained_cfg["input_size"][1:]) else {}
    )


def build_backbone(facts: dict[str, Any], folder: Path, backbone: Path | str | None) -> nn.Module:
    """`facts` describe the saved model. `backbone` replaces its name."""
    if not (source := facts.get("source")):
        raise OQCError(
            f"{folder} does not name a model of transformers or timm. Build the model, and call load_adapters with it."
        )
    moved = source.get("folder") and folder / source["folder"]
    name = str(backbone or (moved if moved and moved.is_dir() else source["name"]))
    try:
        if source["library"] == "timm":
            import timm

            return timm.create_model(name, pretrained=True, **source["arguments"]).to(getattr(torch, source["dtype"]))
        return _from_transformers(name, source if backbone is None else source | {"revision": None}, facts)
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise OQCError(
            f"Cannot load the backbone {name}. Name another copy with backbone=. The cause: {cause}"
        ) from error


def _from_transformers(name: str, source: dict[str, Any], facts: dict[str, Any]) -> nn.Module:
    import transformers
    from transformers.quantizers import AutoQuantizationConfig

    kind = getattr(transformers, facts["class"])
    config = kind.config_class.from_pretrained(name, revision=source["revision"])
    for path, value in facts["architecture"].items():
        *above, key = path.split(".")
        owner = reduce(lambda part, step: _entries(part).get(step), above, config)
        if key in (entries := _entries(owner)) and json.dumps(entries[key], default=str) != json.dumps(value):
            entries[key] = value
    options = {"config": config, "revision": source["revision"], "dtype": getattr(torch, source["dtype"])}
    if source["quantization"] and not hasattr(config, "quantization_config"):
        options["quantization_config"] = AutoQuantizationConfig.from_dict(source["quantization"])
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would ask to train the head that is about to be loaded
    try:
        return kind.from_pretrained(name, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)


def _entries(part: Any) -> dict[str, Any]:
    """A config holds dicts, other configs, or None in their place."""
    return part if isinstance(part, dict) else getattr(part, "__dict__", {})
