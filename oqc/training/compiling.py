"""Compiling a model block by block: the blocks are alike, so one graph serves them all, and the next seed."""

import logging
from functools import cache
from random import SystemRandom
from warnings import catch_warnings

import torch
import torch._functorch.config

from oqc.models.base import Model

log = logging.getLogger(__name__)

# A model needs one graph for each shape of pass, mode and kind of block.
_GRAPHS_PER_MODEL = 32


def _is_relevant(record: logging.LogRecord) -> bool:
    """PyTorch looks for CUDA even when it compiles for a CPU, and warns where there is a toolkit but no card."""
    return not record.getMessage().startswith("No CUDA runtime is found")


@cache
def can_compile(device: torch.device) -> bool:
    """Try to compile a function, since a compiler, the Python headers, Triton or a supported GPU may be missing."""
    logging.getLogger("torch.utils.cpp_extension").addFilter(_is_relevant)
    new = SystemRandom().random()  # a new constant, so that the compiler's cache cannot answer
    try:
        with catch_warnings(action="ignore"):  # the warning below explains the failure
            torch.compile(lambda x: x + new, dynamic=False)(torch.zeros(8, device=device))
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if "error" in line.lower()), type(error).__name__)
        log.warning("torch.compile fails on this machine, so models run uncompiled: %s", cause.strip()[:200])
        return False
    return True


def compile_blocks(model: Model) -> None:
    from oqc.training.products import OPTIONS  # loads the compiler

    # By default the compiler takes the backward pass to run under autocast, and narrows our float32 regions there.
    torch._functorch.config.backward_pass_autocast = "off"
    # The blocks of all models share one limit, past which PyTorch would go on eagerly in a run recorded as compiled.
    limits = torch.compiler.config
    limits.recompile_limit += _GRAPHS_PER_MODEL
    limits.accumulated_recompile_limit += _GRAPHS_PER_MODEL
    limits.fail_on_recompile_limit_hit = True
    for block in model.blocks.children():
        block.compile(dynamic=False, options=OPTIONS)
