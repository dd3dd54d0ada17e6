"""Compiling a model block by block: the blocks are alike, so one graph serves them all, and the next seed."""

import logging

import torch
import torch._dynamo

from oqc.layers.feed_forward import FeedForward
from oqc.layers.fused import afbo_cpu, gated_conv_cpu
from oqc.models.classifier import Classifier

# Past its limit of graphs for one function, PyTorch falls back to eager with no more than a warning.
_MODELS_KEPT, _GRAPHS_A_MODEL = 16, 8
_compiled_models: set[str] = set()


def _is_of_use(record: logging.LogRecord) -> bool:
    """PyTorch looks for CUDA even when it compiles for a CPU, and warns where there is a toolkit but no card."""
    return not record.getMessage().startswith("No CUDA runtime is found")


def compile_blocks(model: Classifier, key: str) -> None:
    """Models with the same `key` reuse each other's graphs."""
    logging.getLogger("torch.utils.cpp_extension").addFilter(_is_of_use)
    if key not in _compiled_models and len(_compiled_models) >= _MODELS_KEPT:
        torch.compiler.reset()
        _compiled_models.clear()
    _compiled_models.add(key)
    torch._dynamo.config.recompile_limit = _MODELS_KEPT * _GRAPHS_A_MODEL
    for block in model.blocks.children():
        block.compile(dynamic=False)


def use_cpu_kernel(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """In every layer that the kernel covers, for a model that computes in `dtype`. The weights stay as they are."""
    for layer in model.modules():
        wanted = isinstance(layer, FeedForward) and layer.factored and not layer.prefix_tokens
        if wanted and afbo_cpu.is_covered(host := layer.get_submodule("host")) and gated_conv_cpu.is_available(dtype):
            host.__class__ = afbo_cpu.KernelAFBO
