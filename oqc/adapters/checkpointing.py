"""Gradient checkpointing in a frozen model of transformers.

For checkpointing, transformers makes the output of each frozen embedding require gradients. That output is then a leaf
tensor, which autograd forbids changing in place, as BLIP and many other models do. We hand them a copy instead.
"""

from functools import partial
from typing import Any

from torch import Tensor, nn


def allow_checkpointing(model: Any) -> None:
    if hasattr(model, "enable_input_require_grads"):
        vars(model)["enable_input_require_grads"] = partial(_enable_input_grads, model)
        if getattr(model, "_require_grads_hooks", None):
            model.enable_input_require_grads()


def _enable_input_grads(model: Any) -> None:
    model.disable_input_require_grads()
    type(model).enable_input_require_grads(model)
    embeddings = (module for module in model.modules() if isinstance(module, nn.Embedding) and module._forward_hooks)
    model._require_grads_hooks += [embedding.register_forward_hook(_copy) for embedding in embeddings]


def _copy(embedding: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.clone()
