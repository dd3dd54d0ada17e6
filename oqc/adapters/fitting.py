"""Whether a stored task would give a model the outputs and the label names that it was trained to give."""

from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from oqc.adapters.configs import describe_model
from oqc.adapters.files import Call, Stored, fingerprint_of
from oqc.adapters.fingerprint import Fingerprint
from oqc.adapters.tasks import by_prefix, tensors_of
from oqc.errors import OQCError, first_few


def fitted(stored: Stored, model: nn.Module, folder: Path, *, own_head: bool, other_quantization: bool) -> Stored:
    """`stored` as far as it applies to `model`, which is the plain backbone. With `own_head`, the heads may differ."""
    theirs, ours, tensors = stored.backbone, fingerprint_of(model, stored.others), tensors_of(model)
    smaller = min(len(theirs.towers), len(ours.towers))
    # One model may be some of the other's towers, as CLIP's text encoder is.
    if by_tower := len(theirs.towers) != len(ours.towers) and 0 < smaller == len(names := theirs.towers_in(ours)):
        stored = _for_towers(stored, names, ours, tensors, folder)
        ours = fingerprint_of(model, stored.others)
    _refuse_other_config(stored, model, folder, own_head)

    embeddings = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    vocabulary = stored.model.get("settings", {}).get("vocab_size")
    misfits = [call.prefix for call in stored.calls if call.prefix not in by_prefix(model)]
    for name, tensor in stored.others.items():
        if name not in tensors:
            misfits.append(name)
        elif vocabulary not in tensor.shape:
            start = int(own_head or tensors[name] in embeddings)  # the first dimension counts the labels or tokens
            misfits += [name] * (tensors[name].shape[start:] != tensor.shape[start:])
    refuse_misfits(folder, misfits)

    part, whole = sorted((theirs, ours), key=lambda each: len(each.towers))
    if not (part.is_part_of(whole) if by_tower else theirs.equals(ours)):
        _refuse_other_weights(theirs, ours, folder, other_quantization)
    return stored


def refuse_misfits(folder: Path, names: list[str]) -> None:
    if names:
        raise OQCError(
            f"This model and {folder} differ in {names[0].rstrip('.')}. Build the model with the class and the "
            "backbone that it trained with. A task that you load with name= may have another number of labels."
        )


def _for_towers(
    stored: Stored, names: dict[str, str], ours: Fingerprint, known: Container[str], folder: Path
) -> Stored:
    """Keep what belongs to the towers that `names` has, under the names that the model has `known`."""
    calls, adapters = [], {}
    for call in stored.calls:
        # With `places`, the towers are the user's, and the paths say where the adapters belong.
        renamed = {tower: tower for tower in call.sizes} if call.recipe.places else names
        if sizes := {renamed[tower]: each for tower, each in call.sizes.items() if tower in renamed}:
            layers = {tower: list(map(int, each)) for tower, each in sizes.items()}
            size = {tower: list(each.values()) for tower, each in sizes.items()}
            calls.append(Call(call.prefix, replace(call.recipe, layers=layers, size=size), sizes))
            start = f"{call.prefix}{call.recipe.kind}/"
            for key, tensor in stored.adapters.items():
                tower, _, rest = key.removeprefix(start).partition("/")
                if key.startswith(start) and tower in renamed:
                    adapters[f"{start}{renamed[tower]}/{rest}"] = tensor
    if not calls:
        raise OQCError(f"{folder} has no adapters for the tower that this model has.")

    # The smaller model may lack the start of each path, such as `text_model.`.
    then, now = next((stored.backbone.towers[a]["path"], ours.towers[b]["path"]) for a, b in names.items())
    old, new = (then.removesuffix(now), "") if then.endswith(now) else ("", now.removesuffix(then))
    moved = {
        key: new + key.removeprefix(old) if key not in known and key.startswith(old) else key for key in stored.others
    }
    is_smaller = len(ours.towers) < len(stored.backbone.towers)
    others = {moved[key]: tensor for key, tensor in stored.others.items() if moved[key] in known or not is_smaller}
    trainable, facts = [moved[key] for key in stored.trainable], {"architecture": stored.model.get("architecture", {})}
    return Stored(calls, adapters, others, trainable, stored.backbone, facts)


def _refuse_other_weights(theirs: Fingerprint, ours: Fingerprint, folder: Path, other_quantization: bool) -> None:
    pairs = ((theirs, ours), (ours, theirs))
    if not any(a.quantized and a.is_part_of(b) for a, b in pairs):
        raise OQCError(f"This is not the backbone that the adapters in {folder} trained on: their weights differ.")
    if not other_quantization:
        raise OQCError(
            f"The adapters in {folder} trained on a backbone that was quantized differently, so their outputs would "
            "change. If it is the same backbone, pass allow_other_quantization=True, and measure the result."
        )


def _refuse_other_config(stored: Stored, model: nn.Module, folder: Path, own_head: bool) -> None:
    theirs, ours = stored.model, describe_model(model)
    then, now = (each.get("architecture", {}) for each in (theirs, ours))
    if then.get("model_type") != now.get("model_type"):
        then, now = _of_tower(then, now.get("model_type")), _of_tower(now, then.get("model_type"))
    elif theirs.get("class") and ours.get("class"):
        then, now = {"the class": theirs["class"]} | then, {"the class": ours["class"]} | now
    if key := next((key for key in then if then[key] != now.get(key, then[key])), None):
        raise OQCError(f"The adapters in {folder} trained with {key} {then[key]}, and this model has {now[key]}.")
    if not own_head and theirs.get("labels") and ours["labels"] and theirs["labels"] != ours["labels"]:
        raise OQCError(
            f"The head in {folder} gives the labels {first_few(list(map(str, theirs['labels'])))}, in that order, and "
            "this model has others. Build it without label names, or load with name=, to get those of the folder."
        )


def _of_tower(architecture: dict[str, Any], model_type: str | None) -> dict[str, Any]:
    """The config of the tower of that type, if there is one. The size of its projection is the whole model's."""
    ends = (key for key, value in architecture.items() if key.endswith(".model_type") and value == model_type)
    start = next(ends, "").removesuffix("model_type")
    own = {key.removeprefix(start): value for key, value in architecture.items() if key.startswith(start)}
    return {key: value for key, value in own.items() if not key.startswith("projection")}
