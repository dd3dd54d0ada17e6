"""Compiling a model block by block: the blocks are alike, so one graph serves them all, and the next seed."""

import logging

import torch
import torch._dynamo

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
