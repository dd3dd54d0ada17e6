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

from oqc.adapters.notes import NOTES, Notes, contents, own_parameters
from oqc.adapters.recipe import Recipe
from oqc.errors import OQCError
from oqc.files import write_atomically

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FACTS, TENSORS = "adapters.json", "adapters.safetensors"
_WHOLE = "model.safetensors"  # where a Trainer puts a state_dict
_OTHER = "model/"  # starts the keys of tensors that are not an adapter's

Fingerprint = dict[str, list[int]]


@dataclass
class Stored:
    calls: list[tuple[str, Recipe]]  # each with the prefix of the part that it adapted
    adapters: dict[str, Tensor]  # by their places
    others: dict[str, Tensor]  # by the model's own names
    trainable: list[str]  # those of `others` that were training
    backbone: Fingerprint  # of all the rest


def save_adapters(model: nn.Module, folder: Path | str) -> None:
    """Write the adapters, the heads and whatever else trains. Of the rest, only a fingerprint."""
    model = unwrapped(model)
    if not contents(model)["calls"]:
        raise OQCError(f"This {type(model).__name__} has no adapters to save. Pass the model that add_adapters got.")
    _write(model, Path(folder).expanduser(), model.state_dict())


def unwrapped(model: Any) -> nn.Module:
    """Without the wrappers of torch.compile and data parallelism, which a fresh model need not have."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _write(model: nn.Module, folder: Path, state: dict[str, Tensor]) -> None:
    facts = contents(model)
    adapters, others = facts.pop("adapters"), facts.pop("others")
    names = adapters | {_OTHER + name: name for name in others}
    facts = {"format_version": FORMAT_VERSION, **facts, "backbone": _fingerprint(model, state, set(others))}
    write_atomically(
        folder / TENSORS, save({key: state[name].cpu().contiguous().clone() for key, name in names.items()})
    )
    write_atomically(folder / FACTS, json.dumps(facts, indent=1) + "\n")


def _fingerprint(model: nn.Module, state: dict[str, Tensor], saved: Container[str]) -> Fingerprint:
    """Sums over the bits of the parameters that are not `saved`, rounded to each half type. `state` overrides them.

    The sums survive a cast to that type, and a library's renaming, reordering or fusing of its weights.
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
    """Our two files, or the whole `state_dict` that a Trainer left of a model like `model`."""
    try:
        if (folder / FACTS).exists():
            return _from_our_files(folder)
        if (folder / _WHOLE).exists() and (stored := _from_state(load_file(folder / _WHOLE), folder, model)).calls:
            return stored
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OQCError(
            f"Cannot read the adapters in {folder}: {error!r}. Save them again with save_adapters."
        ) from error
    raise OQCError(
        f"{folder} has no {FACTS}. Give a folder from save_adapters, or from save_pretrained or a Trainer after "
        "add_adapters. A run of oqc train opens with load_model."
    )


def _from_our_files(folder: Path) -> Stored:
    facts, tensors = _parsed((folder / FACTS).read_bytes(), folder), load_file(folder / TENSORS)
    others = {key.removeprefix(_OTHER): tensors.pop(key) for key in list(tensors) if key.startswith(_OTHER)}
    return Stored(facts["calls"], tensors, others, facts["trainable"], facts["backbone"])


def _from_state(state: dict[str, Tensor], folder: Path, model: nn.Module) -> Stored:
    prefixes = [key.removesuffix(NOTES) for key in state if key.endswith(NOTES)]
    # What lies around the adapted parts, such as a head, may have trained.
    around = {name: tensor for name, tensor in state.items() if not name.startswith(tuple(prefixes))}
    trainable = [name for name, weight in model.named_parameters() if weight.requires_grad and name in around]
    stored = Stored([], {}, around, trainable, {})
    for prefix in (prefix for prefix in prefixes if sum(map(prefix.startswith, prefixes)) == 1):  # the outermost
        facts = _parsed(state[prefix + NOTES].numpy().tobytes(), folder)
        stored.calls += [(prefix + inner, recipe) for inner, recipe in facts["calls"]]
        stored.adapters |= {prefix + key: state[prefix + name] for key, name in facts["adapters"].items()}
        stored.others |= {prefix + name: state[prefix + name] for name in facts["others"]}
        stored.trainable += [prefix + name for name in facts["trainable"]]
    stored.backbone = _fingerprint(model, state, stored.others)
    return stored


def _parsed(text: bytes, folder: Path) -> dict[str, Any]:
    facts = json.loads(text)
    if facts["format_version"] > FORMAT_VERSION:
        raise OQCError(f"{folder} was written by a newer oqc. Upgrade to read it.")
    return facts | {"calls": [(call.pop("prefix"), Recipe(**call)) for call in facts["calls"]]}


def start_notes(model: nn.Module, *, in_state_dict: bool = True) -> Notes:
    """From here on, the usual ways of saving the model leave what `load_adapters` needs."""
    if NOTES not in vars(model):
        setattr(model, NOTES, Notes())
        if hasattr(model, "save_pretrained"):
            vars(model)["save_pretrained"] = partial(_save_pretrained, model)
        if in_state_dict:
            model.register_state_dict_post_hook(_add_notes)
        model.register_load_state_dict_pre_hook(_drop_notes)
    return vars(model)[NOTES]


def _save_pretrained(model: Any, save_directory: Path | str, *args: Any, **kwargs: Any) -> Any:
    if contents(model)["calls"]:
        # Under the names of older releases, a Trainer that resumes would not find the adapters again.
        kwargs.setdefault("save_original_format", False)
        if args[0] if args else kwargs.get("is_main_process", True):
            # First, as transformers empties the state_dict that it is given.
            _write(model, Path(save_directory), kwargs.get("state_dict") or model.state_dict())
            log.warning("from_pretrained leaves adapters out. Get them back with oqc.load_adapters(model, folder).")
    return type(model).save_pretrained(model, save_directory, *args, **kwargs)


def _add_notes(model: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    """Of a part, and of a model without `save_pretrained`, a Trainer saves the `state_dict` alone."""
    if (prefix or not hasattr(model, "save_pretrained")) and (facts := contents(model))["calls"]:
        text = json.dumps({"format_version": FORMAT_VERSION} | facts).encode()
        state[prefix + NOTES] = torch.frombuffer(bytearray(text), dtype=torch.uint8).clone()


def _drop_notes(model: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    state.pop(prefix + NOTES, None)
