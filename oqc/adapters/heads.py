"""What belongs to a task and not to the backbone."""

import re
from collections.abc import Sequence

from torch import nn

from oqc.adapters.choose import matching
from oqc.adapters.sublayers import is_linear
from oqc.adapters.towers import find_blocks

_HEAD = re.compile(r"(.*_)?(heads?|classifier)|score|fc|qa_outputs")


def head_parameters(model: nn.Module, named: Sequence[str]) -> set[str]:
    """The names of those in the heads that we find, and in the modules or parameters `named`."""
    heads = _heads(model)
    # A language model's head may be its embedding, which is the backbone's.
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
    sublayers = {each for block in find_blocks(model) for part in block.parts.values() for each in part}
    body = [name for name, child in children.items() if child is base or sublayers.intersection(child.modules())]
    outside = [name for name in children if name not in body]
    weighted = [name for name, child in children.items() if list(child.parameters())]
    if base is not model and len(body) == 1 and weighted == body:
        return _heads(children[body[0]])  # a mere wrapper, as for Lightning
    # Anyone's model, or one like DINOv3, whose base is only its blocks: what follows these, but for a last norm.
    if base is None or (base is not model and "embeddings" in outside):
        after = list(children)[list(children).index(body[-1]) + 1 :] if body else []
        outside = [
            n for n in outside if _HEAD.fullmatch(n) or (n in after and any(map(is_linear, children[n].modules())))
        ]
    elif base is model:  # T5 holds its head beside its towers. CLIP's projections and SigLIP's `head` are pretrained
        outside = [name for name in outside if _HEAD.fullmatch(name) and name != "head"]
    return [children[name] for name in outside]


def never_loaded(model: nn.Module) -> set[str]:
    """Parameters that `from_pretrained` drew at random, as the checkpoint lacked them: often BERT's pooler.

    A fresh model would have others. transformers marks those that it loads, and tells of the rest in no other way.
    """
    loaded = {weight for weight in model.parameters() if getattr(weight, "_is_hf_initialized", False)}
    of_timm = {weight for part in model.modules() if hasattr(part, "pretrained_cfg") for weight in part.parameters()}
    known = loaded | of_timm
    return {name for name, weight in model.named_parameters() if loaded and weight not in known}
