"""Finding the parameters that belong to the task and not to the backbone."""

from collections.abc import Container, Sequence

from torch import Tensor, nn

from oqc.adapters.blocks import find_blocks
from oqc.adapters.families import is_head
from oqc.adapters.places import matching
from oqc.adapters.quantized import is_quantized, is_quantizing
from oqc.adapters.structure import float32_like, is_linear
from oqc.adapters.tasks import by_prefix, own_parameters
from oqc.errors import OQCError


def head_parameters(model: nn.Module, named: Sequence[str], could_train: Container[str]) -> set[str]:
    """The names of the parameters that belong to the task.

    They are those of the model's heads, of what the user `named`, and of new layers as far as these `could_train`.
    """
    heads = _heads(model)
    # A language model's head may be tied to its embedding, which belongs to the backbone and stays frozen.
    inside = {id(each) for head in heads for each in head.modules()}
    others = (module for module in model.modules() if id(module) not in inside)
    tied = {weight for module in others for weight in module.parameters(recurse=False)}
    found = {weight for head in heads for weight in head.parameters()} - tied
    parts = dict(model.named_modules()) | dict(model.named_parameters(remove_duplicate=False))
    for part in matching(parts, named, "heads").values():
        found |= set(part.parameters()) if isinstance(part, nn.Module) else {part}
    weights, blocks = dict(model.named_parameters()), find_blocks(model)
    in_blocks, in_a_library = {weight for block in blocks for weight in block.module.parameters()}, _of_libraries(model)
    missing = {
        name for name in never_loaded(model) if weights[name] in in_a_library and not is_quantized(weights[name])
    }
    around = {name for name, weight in own_parameters(model).items() if weight not in in_a_library}
    # Without a pretrained backbone to tell them from, the other layers may be just as old as the blocks.
    new = (missing - _idle_pooler(model)) | (around if in_blocks & in_a_library else set())
    new = {name for name in new if name in could_train and weights[name] not in found}
    if unclear := sorted(name for name in new & around if weights[name] in in_blocks):
        part = unclear[0].partition(".")[0]
        raise OQCError(
            f"Is {part} new or pretrained? If it is new, train it with heads=[{part!r}]. If it is pretrained, call "
            "requires_grad_(False) on it first."
        )
    trained = new | {name for name, weight in weights.items() if weight in found}
    owners = {path: model.get_submodule(path) for path in sorted({name.rpartition(".")[0] for name in trained})}
    if quantized := [path for path, owner in owners.items() if is_quantizing(owner)]:
        raise OQCError(
            f"The head cannot train, because it is quantized. Load the model with llm_int8_skip_modules={quantized}."
        )
    return trained


def _of_libraries(model: nn.Module) -> set[nn.Parameter]:
    """The parameters of the parts that come from a library of pretrained models."""
    known = {weight for weight in model.parameters() if _was_loaded(weight)}
    for part in model.modules():
        home, is_of_transformers = type(part).__module__, hasattr(part, "config_class")
        # A user's own task model may inherit from transformers, and then only its base model is pretrained.
        is_whole = is_of_transformers and (home.startswith("transformers") or part.base_model is part)
        if is_whole or hasattr(part, "pretrained_cfg") or home.startswith("torchvision.models"):
            known |= set(part.parameters())
    return known


def _poolers(model: nn.Module) -> set[str]:
    """Many checkpoints of transformers lack the pooler, as their pretraining did not use it."""
    bases = ((prefix, part) for prefix, part in by_prefix(model).items() if hasattr(part, "config_class"))
    poolers = (
        (prefix, pooler) for prefix, part in bases if isinstance(pooler := getattr(part, "pooler", None), nn.Module)
    )
    return {name for prefix, pooler in poolers for name, _ in pooler.named_parameters(f"{prefix}pooler")}


def _idle_pooler(model: nn.Module) -> set[str]:
    """A task model has a pooler only if it uses it. Any other may not, and DDP refuses weights that get no gradient."""
    return set() if getattr(model, "base_model", model) is not model else _poolers(model)


def new_outputs(model: nn.Module, trained: Container[str], count: int) -> dict[Tensor, Tensor]:
    """New weights with `count` outputs for the head's last linear layer, by the weights that they replace."""
    linears = {p: each for p, each in model.named_modules() if isinstance(each, nn.Linear) and f"{p}.weight" in trained}
    named = {path: each for path, each in linears.items() if any(map(is_head, path.split(".")))} or linears
    last = {path.partition(".")[0]: layer for path, layer in named.items()}  # of each of the model's children
    known = model.config.num_labels if hasattr(model, "config_class") else getattr(model, "num_classes", None)  # type: ignore[union-attr]
    layers = [layer for layer in last.values() if known is None or layer.out_features == known]
    if not layers or (known is None and len(layers) > 1):
        raise OQCError(
            "labels needs a head that ends in one nn.Linear with an output for each label, as in "
            "AutoModelForSequenceClassification. Otherwise build the model with the right head."
        )
    new = (nn.Linear(old.in_features, count, old.bias is not None).to(float32_like(old)) for old in layers)
    return {
        a: b
        for old, each in zip(layers, new, strict=True)
        for a, b in zip(old.parameters(), each.parameters(), strict=True)
    }


def _heads(model: nn.Module) -> list[nn.Module]:
    if callable(get_classifier := getattr(model, "get_classifier", None)):  # timm
        heads = get_classifier()
        return [head for head in (heads if isinstance(heads, tuple) else [heads]) if isinstance(head, nn.Module)]
    base, children = getattr(model, "base_model", None), dict(model.named_children())
    sublayers = {part for block in find_blocks(model) for part in (block.attention, *block.ffn)}
    body = [name for name, child in children.items() if child is base or sublayers.intersection(child.modules())]
    outside = {name: child for name, child in children.items() if name not in body}
    if base is model:  # T5 holds its head beside its towers. SigLIP's `head` is a pretrained pooling layer.
        return [child for name, child in outside.items() if is_head(name) and name != "head"]
    with_weights = [name for name, child in children.items() if list(child.parameters())]
    if len(body) == 1 and with_weights == body:  # only a wrapper, such as a Lightning module
        return _heads(children[body[0]])
    if base is not None and "embeddings" not in outside:  # a task model of transformers
        return list(outside.values())
    # A user's own model, or one like DINOv3, whose base model is only its blocks. The head follows the blocks.
    after = list(children)[list(children).index(body[-1]) + 1 :] if body else []
    return [
        child
        for name, child in outside.items()
        if is_head(name) or (name in after and any(map(_computes, child.modules())))
    ]


def _computes(module: nn.Module) -> bool:
    """A norm or an embedding after the blocks belongs to the backbone."""
    return is_linear(module) or isinstance(module, nn.RNNBase | nn.Conv1d | nn.Bilinear)


def never_loaded(model: nn.Module) -> set[str]:
    """Parameters that `from_pretrained` initialized at random because the checkpoint lacks them, such as BERT's pooler.

    They must be saved, because they differ each time the model is built. transformers marks the parameters it loads.
    """
    loaded = {weight for weight in model.parameters() if _was_loaded(weight)}
    of_timm = {weight for part in model.modules() if hasattr(part, "pretrained_cfg") for weight in part.parameters()}
    known = loaded | of_timm
    return {name for name, weight in model.named_parameters() if loaded and weight not in known}


def perhaps_never_loaded(model: nn.Module) -> set[str]:
    """`never_loaded`, also for a copy of a model. A copy has lost the marks, so its pooler may be a random one."""
    was_loaded = any(getattr(part, "name_or_path", None) for part in model.modules())
    return _poolers(model) if was_loaded and not any(map(_was_loaded, model.parameters())) else never_loaded(model)


def _was_loaded(weight: Tensor) -> bool:
    return getattr(weight, "_is_hf_initialized", False)
