"""Short messages for a model or a batch that does not fit into memory. This module imports no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from oqc.errors import OQCError

if TYPE_CHECKING:
    from oqc.config.settings import Settings

# torch raises a plain RuntimeError on a CPU and on MPS, so only its text tells.
_SIGNS = ("out of memory", "DefaultCPUAllocator")


def check_memory(settings: "Settings", device_type: str) -> None:
    """Refuse a model that cannot fit, because the system would kill the process without a message."""
    from oqc.config.limits import estimated_parameters

    if not hasattr(os, "sysconf"):  # Windows refuses the allocation instead
        return
    # Every model is built on the CPU. Training it there also takes gradients and the optimizer's state.
    needed = estimated_parameters(settings) * (12 if device_type == "cpu" else 4)
    if needed > (present := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise OQCError(
            f"The model needs about {needed / 1e9:,.0f} GB of memory, and this machine has {present / 1e9:,.0f} GB. "
            "Lower model.width, model.depth or ffn.hidden."
        )


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        raise OQCError(
            "The device is out of memory. Set a smaller micro_batch, which trains the same run in more passes. "
            "If that does not help or is refused, lower batch_size, model.width, model.depth or ffn.hidden."
        ) from error
