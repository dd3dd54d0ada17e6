"""Finding the parameters that belong to the task and not to the backbone."""

from collections.abc import Sequence

from torch import nn

from oqc.adapters.blocks import find_blocks
from oqc.adapters.families import is_head
from oqc.adapters.places import matching
from oqc.adapters.structure import is_linear


def head_parameters(model: nn.Module, named: Sequence[str]) -> set[str]:
    """The names of the parameters in the model's heads, and in the modules or parameters that the user `named`."""
    heads = _heads(model)
    # A language model's head may be tied to its embedding, which belongs to the backbone and stays frozen.
    inside = {id(each) for head in heads for each in head.modules()}
    others = (module for module in model.modules() if id(module) not in inside)
    tied = {weight for module in others for weight in module.parameters(recurse=False)}
    found = {weight for head in heads for weight in head.parameters()} - tied
    parts = dict(model.named_modules()) | dict(model.named_parameters(remove_duplicate=False))
    for part in matching(parts, named, "heads").values():
        found |= set(part.parameters()) if isinstance(part, nn.Module) else {part}
    return {name for name, weight in model.named_parameters() if weight in found}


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
        if is_head(name) or (name in after and any(map(is_linear, child.modules())))
    ]


def never_loaded(model: nn.Module) -> set[str]:
    """Parameters that `from_pretrained` initialized at random because the checkpoint lacks them, such as BERT's pooler.

    They must be saved, because they differ each time the model is built. transformers marks the parameters it loads.
    """
    loaded = {weight for weight in model.parameters() if getattr(weight, "_is_hf_initialized", False)}
    of_timm = {weight for part in model.modules() if hasattr(part, "pretrained_cfg") for weight in part.parameters()}
    known = loaded | of_timm
    return {name for name, weight in model.named_parameters() if loaded and weight not in known}
