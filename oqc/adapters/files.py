"""A folder of adapters: `adapters.json` says how to insert them, and `adapters.safetensors` holds what trained."""

import json
import logging
from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from oqc.adapters.history import HISTORY, History, own_parameters, what_to_save
from oqc.adapters.recipe import Recipe
from oqc.errors import OQCError
from oqc.files import write_atomically

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
METADATA, TENSORS = "adapters.json", "adapters.safetensors"
_TRAINER_FILE = "model.safetensors"  # where a Trainer puts a state_dict
_OTHER = "model/"  # starts the keys of tensors that are not an adapter's

Fingerprint = dict[str, list[int]]


@dataclass
class Stored:
    calls: list[tuple[str, Recipe]]  # each with the prefix of the part that it adapted
    adapters: dict[str, Tensor]  # by their places
    others: dict[str, Tensor]  # by the model's own names
    trainable: list[str]  # those of `others` that were training
    backbone: Fingerprint  # of all other parameters


def save_adapters(model: nn.Module, folder: Path | str) -> None:
    """Write the adapters, the heads and whatever else trains. Of the frozen weights, only a fingerprint is written."""
    model = unwrapped(model)
    if not what_to_save(model)["calls"]:
        raise OQCError(f"This {type(model).__name__} has no adapters to save. Pass the model that add_adapters got.")
    _write(model, Path(folder).expanduser(), model.state_dict())


def unwrapped(model: Any) -> nn.Module:
    """Removes the wrappers of torch.compile and data parallelism, which the model may not have when it is loaded."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _write(model: nn.Module, folder: Path, state: dict[str, Tensor]) -> None:
    metadata = what_to_save(model)
    adapters, others = metadata.pop("adapters"), metadata.pop("others")
    names = adapters | {_OTHER + name: name for name in others}
    metadata = {"format_version": FORMAT_VERSION, **metadata, "backbone": _fingerprint(model, state, set(others))}
    write_atomically(
        folder / TENSORS, save({key: state[name].cpu().contiguous().clone() for key, name in names.items()})
    )
    write_atomically(folder / METADATA, json.dumps(metadata, indent=1) + "\n")


def _fingerprint(model: nn.Module, state: dict[str, Tensor], saved: Container[str]) -> Fingerprint:
    """Sums over the bits of the parameters that are not `saved`, rounded to each half type. `state` overrides them.

    The sums stay the same when the model is cast to that type, or when a library renames, reorders or fuses weights.
    """
    weights = [state.get(name, weight) for name, weight in own_parameters(model).items() if name not in saved]
    sums = {}
    for name, dtype in (("bfloat16", torch.bfloat16), ("float16", torch.float16)):
        total = squares = 0
        for part in (part for weight in weights for part in weight.detach().flatten().split(2**22)):
            bits = part.to(dtype).view(torch.int16).int()
            total, squares = total + int(bits.sum()), squares + int(bits.square().sum())
        sums[name] = [total, squares]
    return sums


def is_same_backbone(model: nn.Module, stored: Stored) -> bool:
    return any(stored.backbone[dtype] == sums for dtype, sums in _fingerprint(model, {}, stored.others).items())


def read(folder: Path, model: nn.Module) -> Stored:
    """Read our two files, or else the whole `state_dict` that a Trainer saved of a model like `model`."""
    try:
        if (folder / METADATA).exists():
            return _from_our_files(folder)
        if (folder / _TRAINER_FILE).exists():
            stored = _from_state(load_file(folder / _TRAINER_FILE), folder, model)
            if stored.calls:
                return stored
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OQCError(
            f"Cannot read the adapters in {folder}: {error!r}. Save them again with save_adapters."
        ) from error
    raise OQCError(
        f"{folder} has no {METADATA}. Give a folder from save_adapters, or from save_pretrained or a Trainer after "
        "add_adapters. A run of oqc train opens with load_model."
    )


def _from_our_files(folder: Path) -> Stored:
    metadata, tensors = _parsed((folder / METADATA).read_bytes(), folder), load_file(folder / TENSORS)
    others = {key.removeprefix(_OTHER): tensors.pop(key) for key in list(tensors) if key.startswith(_OTHER)}
    return Stored(metadata["calls"], tensors, others, metadata["trainable"], metadata["backbone"])


def _from_state(state: dict[str, Tensor], folder: Path, model: nn.Module) -> Stored:
    prefixes = [key.removesuffix(HISTORY) for key in state if key.endswith(HISTORY)]
    # Layers outside the adapted parts, such as a head, may have trained too.
    around = {name: tensor for name, tensor in state.items() if not name.startswith(tuple(prefixes))}
    trainable = [name for name, weight in model.named_parameters() if weight.requires_grad and name in around]
    stored = Stored([], {}, around, trainable, {})
    for prefix in (prefix for prefix in prefixes if sum(map(prefix.startswith, prefixes)) == 1):  # the outermost
        metadata = _parsed(state[prefix + HISTORY].numpy().tobytes(), folder)
        stored.calls += [(prefix + inner, recipe) for inner, recipe in metadata["calls"]]
        stored.adapters |= {prefix + key: state[prefix + name] for key, name in metadata["adapters"].items()}
        stored.others |= {prefix + name: state[prefix + name] for name in metadata["others"]}
        stored.trainable += [prefix + name for name in metadata["trainable"]]
    stored.backbone = _fingerprint(model, state, stored.others)
    return stored


def _parsed(text: bytes, folder: Path) -> dict[str, Any]:
    metadata = json.loads(text)
    if metadata["format_version"] > FORMAT_VERSION:
        raise OQCError(f"{folder} was written by a newer oqc. Upgrade to read it.")
    return metadata | {"calls": [(call.pop("prefix"), Recipe(**call)) for call in metadata["calls"]]}


def start_history(model: nn.Module, *, in_state_dict: bool = True) -> History:
    """Returns the model's history. From now on, the usual ways of saving it also write what `load_adapters` needs."""
    if HISTORY not in vars(model):
        setattr(model, HISTORY, History())
        if hasattr(model, "save_pretrained"):
            vars(model)["save_pretrained"] = partial(_save_pretrained, model)
        if in_state_dict:
            model.register_state_dict_post_hook(_add_history)
        model.register_load_state_dict_pre_hook(_drop_history)
    return vars(model)[HISTORY]


def _save_pretrained(model: Any, save_directory: Path | str, *args: Any, **kwargs: Any) -> Any:
    if what_to_save(model)["calls"]:
        # By default transformers renames weights as it saves, and a resuming Trainer would then miss the adapters.
        kwargs.setdefault("save_original_format", False)
        if args[0] if args else kwargs.get("is_main_process", True):
            # This must come first, because transformers empties the state_dict that it is given.
            _write(model, Path(save_directory), kwargs.get("state_dict") or model.state_dict())
            log.warning("from_pretrained leaves adapters out. Get them back with oqc.load_adapters(model, folder).")
    return type(model).save_pretrained(model, save_directory, *args, **kwargs)


def _add_history(model: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """A Trainer saves only the `state_dict` if the model has no `save_pretrained`, or if only a part was adapted."""
    if (prefix or not hasattr(model, "save_pretrained")) and (metadata := what_to_save(model))["calls"]:
        text = json.dumps({"format_version": FORMAT_VERSION} | metadata).encode()
        state[prefix + HISTORY] = torch.frombuffer(bytearray(text), dtype=torch.uint8).clone()


def _drop_history(model: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    state.pop(prefix + HISTORY, None)
