"""Whether a stored task would give a model the outputs and the label names that it was trained to give."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from oqc.adapters.configs import describe_model
from oqc.adapters.files import Call, Stored, fingerprint_of
from oqc.adapters.fingerprint import Fingerprint
from oqc.errors import OQCError, first_few


def fitted(stored: Stored, model: nn.Module, folder: Path, *, own_head: bool, other_quantization: bool) -> Stored:
    """`stored` as far as it applies to `model`, which is the plain backbone. With `own_head`, the heads may differ."""
    theirs, ours = stored.backbone, fingerprint_of(model, stored.others)
    tensors = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers())
    if is_one_tower := _shares_towers(theirs, ours):
        stored = _for_towers(stored, theirs.towers_in(ours), folder)
        if len(ours.towers) < len(theirs.towers):
            stored.others = {name: tensor for name, tensor in stored.others.items() if name in tensors}

    parts = {f"{path}.".lstrip(".") for path, _ in model.named_modules()}
    embeddings = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    misfits = [call.prefix for call in stored.calls if call.prefix not in parts]
    for name, tensor in stored.others.items():
        # The number of labels or of tokens is the first dimension.
        start = int(name in tensors and (own_head or tensors[name] in embeddings or _has_more_tokens(stored, tensor)))
        misfits += [name] * (name not in tensors or tensors[name].shape[start:] != tensor.shape[start:])
    refuse_misfits(folder, misfits)

    if not is_one_tower:
        if not theirs.equals(ours):
            _refuse_other_weights(theirs, ours, folder, other_quantization)
        _refuse_other_config(stored, model, folder, own_head)
    return stored


def refuse_misfits(folder: Path, names: list[str]) -> None:
    if names:
        raise OQCError(
            f"This model and {folder} differ in {names[0].rstrip('.')}. Build the model with the class and the "
            "backbone that it trained with. A task that you load with name= may have another number of labels."
        )


def _has_more_tokens(stored: Stored, tensor: object) -> bool:
    """Whether this is a language model's head, which grows with the vocabulary."""
    return getattr(tensor, "shape", ())[:1] == (stored.model.get("settings", {}).get("vocab_size"),)


def _shares_towers(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether one model is some of the other's towers, as CLIP's text encoder is."""
    smaller, larger = sorted((a, b), key=lambda each: len(each.towers))
    return 0 < len(smaller.towers_in(larger)) == len(smaller.towers) < len(larger.towers) and smaller.is_part_of(larger)


def _for_towers(stored: Stored, names: dict[str, str], folder: Path) -> Stored:
    """Keep the adapters of the towers that `names` has, under their names in the model."""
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
    return replace(stored, calls=calls, adapters=adapters, model={})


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
    then, now = ({"the class": each.get("class")} | each.get("architecture", {}) for each in (theirs, ours))
    for key in (key for key in then if None not in (then[key], now.get(key)) and then[key] != now[key]):
        raise OQCError(f"The adapters in {folder} trained with {key} {then[key]}, and this model has {now[key]}.")
    if not own_head and theirs.get("labels") and ours["labels"] and theirs["labels"] != ours["labels"]:
        raise OQCError(
            f"The head in {folder} gives the labels {first_few(list(map(str, theirs['labels'])))}, in that order, and "
            "this model has others. Build it without label names, or load with name=, to get those of the folder."
        )
