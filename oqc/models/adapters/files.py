"""A folder of adapters: `adapters.json` says how to insert them, and `adapters.safetensors` holds what trained."""

import json
import logging
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from oqc.errors import OQCError
from oqc.files import write_atomically
from oqc.layers.adapters import Adapter
from oqc.models.adapters.recipe import Recipe

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FACTS, TENSORS = "adapters.json", "adapters.safetensors"
_NOTES = "oqc_adapters"  # an attribute of the model, and a key of its state_dict
MODEL = "model/"  # starts the keys of tensors that are not an adapter's


@dataclass
class Notes:
    """What a model remembers of the calls that adapted it."""

    recipes: list[Recipe] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)  # parameters to save even when they are frozen


@dataclass
class Stored:
    recipes: list[Recipe]
    tensors: dict[str, Tensor]
    trainable: list[str]  # the parameters outside the adapters that were training
    backbone: dict[str, list[int]]  # the fingerprint of all that `tensors` lacks


def notes_of(model: nn.Module) -> Notes | None:
    return vars(model).get(_NOTES)


def start_notes(model: nn.Module, *, in_state_dict: bool) -> Notes:
    """From here on, the model's usual ways of being saved leave what `load_adapters` needs."""
    if (notes := notes_of(model)) is not None:
        return notes
    setattr(model, _NOTES, notes := Notes())
    if hasattr(model, "save_pretrained"):
        # It renames weights, ours among them, so ours go into files of their own as well.
        vars(model)["save_pretrained"] = partial(_save_pretrained, model)
    elif in_state_dict:  # all that a Trainer saves of such a model
        model.register_state_dict_post_hook(_add_notes)
        model.register_load_state_dict_pre_hook(_drop_notes)
    return notes


def save_adapters(model: nn.Module, folder: Path | str) -> None:
    """Write the adapters, the heads and whatever else trains. Of the rest, only a fingerprint."""
    _write(model, Path(folder).expanduser(), model.state_dict())


def _write(model: nn.Module, folder: Path, state: dict[str, Tensor]) -> None:
    if not ((notes := notes_of(model)) and notes.recipes):
        raise OQCError(f"This {type(model).__name__} has no adapters to save. Pass the model that add_adapters got.")
    facts = _facts(model)
    tensors = {key: state[name].detach().cpu().contiguous().clone() for key, name in facts.pop("names").items()}
    text = json.dumps(facts | {"backbone": fingerprint(_frozen(model, state, tensors))}, indent=1)
    write_atomically(folder / TENSORS, save(tensors))
    write_atomically(folder / FACTS, text + "\n")


def _facts(model: nn.Module) -> dict[str, Any]:
    notes = notes_of(model) or Notes()
    names = {
        f"{adapter.place.key}.{name}": f"{path}.{name}"
        for path, adapter in model.named_modules()
        if isinstance(adapter, Adapter)
        for name in adapter.state_dict()
    }
    weights = own_parameters(model)
    trainable = [name for name, weight in weights.items() if weight.requires_grad]
    statistics = [  # they move in training, frozen or not
        f"{path}.{name}"
        for path, module in model.named_modules()
        if getattr(module, "track_running_stats", False)
        for name, _ in module.named_buffers(recurse=False)
    ]
    others = [name for name, weight in weights.items() if weight.requires_grad or name in notes.kept]
    names |= {MODEL + name: name for name in (*others, *statistics)}
    recipes = [asdict(recipe) for recipe in notes.recipes]
    return {"format_version": FORMAT_VERSION, "recipes": recipes, "trainable": trainable, "names": names}


def own_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """All but the adapters'."""
    ours = {weight for module in model.modules() if isinstance(module, Adapter) for weight in module.parameters()}
    return {name: weight for name, weight in model.named_parameters() if weight not in ours}


def outside_adapters(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Under the model's own names."""
    return {key.removeprefix(MODEL): tensor for key, tensor in tensors.items() if key.startswith(MODEL)}


def _frozen(model: nn.Module, state: dict[str, Tensor], tensors: dict[str, Tensor]) -> list[Tensor]:
    return [state.get(name, weight) for name, weight in own_parameters(model).items() if MODEL + name not in tensors]


def fingerprint(weights: list[Tensor]) -> dict[str, list[int]]:
    """Sums over the bits of the values, rounded to each half type.

    They survive a cast to that type, and a library's renaming, reordering or fusing of its weights.
    """
    sums = {}
    for name, dtype in (("bfloat16", torch.bfloat16), ("float16", torch.float16)):
        total = squares = 0
        for part in (part for weight in weights for part in weight.detach().flatten().split(2**22)):
            bits = part.to(dtype).view(torch.int16).int()
            total, squares = total + int(bits.sum()), squares + int(bits.square().sum())
        sums[name] = [total, squares]
    return sums


def is_same_backbone(model: nn.Module, stored: Stored) -> bool:
    now = fingerprint(_frozen(model, {}, stored.tensors))
    return any(stored.backbone[dtype] == sums for dtype, sums in now.items())


def read(folder: Path, model: nn.Module) -> Stored:
    """Our two files, or the whole `state_dict` that a Trainer left of a model like `model`."""
    try:
        if (folder / FACTS).exists():
            facts, tensors = json.loads((folder / FACTS).read_bytes()), load_file(folder / TENSORS)
        elif (folder / "model.safetensors").exists() and _NOTES in (state := load_file(folder / "model.safetensors")):
            facts = json.loads(state[_NOTES].numpy().tobytes())
            tensors = {key: state[name] for key, name in facts["names"].items()}
            facts["backbone"] = fingerprint(_frozen(model, state, tensors))
        else:
            raise OQCError(
                f"{folder} has no {FACTS}. Give a folder from save_adapters, or from save_pretrained or a Trainer for "
                "the very model that add_adapters got. A run of oqc train opens with load_model."
            )
        if facts["format_version"] > FORMAT_VERSION:
            raise OQCError(f"{folder} was written by a newer oqc. Upgrade to read it.")
        return Stored([Recipe(**each) for each in facts["recipes"]], tensors, facts["trainable"], facts["backbone"])
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise OQCError(f"The adapters in {folder} are damaged: {error}") from error


def _save_pretrained(model: Any, save_directory: Path | str, *args: Any, **kwargs: Any) -> Any:
    notes, leads = notes_of(model), args[0] if args else kwargs.get("is_main_process", True)
    if notes and notes.recipes and leads:  # first, as transformers empties the state_dict that it is given
        _write(model, Path(save_directory), kwargs.get("state_dict") or model.state_dict())
        log.warning("from_pretrained leaves adapters out. Get them back with oqc.load_adapters(model, folder).")
    return type(model).save_pretrained(model, save_directory, *args, **kwargs)


def _add_notes(model: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    if (facts := _facts(model))["recipes"]:
        state[prefix + _NOTES] = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8).clone()


def _drop_notes(model: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    state.pop(prefix + _NOTES, None)
