"""Where and how a run computes: device, precision, compilation and micro-batches. None changes its hash."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from math import ceil

import torch

from oqc.config.settings import Settings, check_device
from oqc.errors import OQCError
from oqc.records.result import Hardware
from oqc.training.compiling import can_compile

# `compile=auto` compiles a run of at least this many forward multiply-adds, where it wins its time back.
_WORTH_COMPILING = {"cpu": 1.5e12, "cuda": 2e13}
# On a CPU, the most multiply-adds in one forward pass: small passes keep the activations in the cache.
_CPU_PASS_MACS = 4e9
_CPU_PASS_EXAMPLES = range(32, 129)
_CPU_PASS_BYTES = 2048  # of a text, these are enough for a pass, also in fewer windows


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    compiled: bool
    cuda_graphs: bool
    micro_batch: int

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "float32":
            return nullcontext()
        # A cached cast would outlive the step that a CUDA graph captures.
        return torch.autocast(self.device.type, getattr(torch, self.precision), cache_enabled=False)

    @property
    def eval_batch(self) -> int:
        """Evaluation keeps no activations, so a GPU can take a larger batch, and needs one to stay busy."""
        return self.micro_batch * (4 if self.device.type == "cuda" else 1)


def choose_device(name: str) -> torch.device:
    check_device(name)
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(kind for kind in available if available[kind]) if name == "auto" else name)
    if not available[device.type]:
        raise OQCError(f"device={name}, but PyTorch finds no {device.type.upper()} device here. Use device=auto.")
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise OQCError(f"There is no cuda:{index}: this machine has {torch.cuda.device_count()} CUDA devices.")
    return torch.device("cuda", index)


def choose_precision(name: str, device: torch.device) -> str:
    if name != "auto":
        return name
    if has_bfloat16(device):
        return "bfloat16"
    return "float16" if device.type == "cuda" else "float32"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulation is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def choose_runtime(
    settings: Settings, device: torch.device, *, macs: int, examples: int, whole_batch: bool = False
) -> Runtime:
    """Resolve the `auto` settings for a run that trains on `examples` in all, at `macs` for each."""
    compiled = settings.compile is True or (
        settings.compile == "auto" and macs * examples >= _WORTH_COMPILING.get(device.type, float("inf"))
    )
    compiled = compiled and can_compile(device)
    micro_batch = settings.batch_size if settings.micro_batch == "auto" else settings.micro_batch
    if settings.micro_batch == "auto" and device.type == "cpu" and not whole_batch:
        fewest = min(_CPU_PASS_EXAMPLES[0], ceil(_CPU_PASS_BYTES / settings.dataset.example_size))
        micro_batch = min(max(int(_CPU_PASS_MACS / macs), fewest), _CPU_PASS_EXAMPLES[-1])
    return Runtime(device, choose_precision(settings.precision, device), compiled, settings.cuda_graphs, micro_batch)


def prepare_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # By default glibc returns large freed blocks to the system, and every step pays page faults for them.
        m_trim_threshold, m_mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_mmap_threshold, 32 << 20)
        mallopt(m_trim_threshold, 1 << 30)


@contextmanager
def denormals_as_zero() -> Iterator[None]:
    """Flush denormals on this thread. A saturated softmax has many, and they are slow on Intel CPUs."""
    was_on = sys.float_info.min / 2 == 0  # torch has no getter
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_on)


def describe_hardware(device: torch.device, world_size: int = 1) -> Hardware:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        name = f"{cpu} ({torch.backends.cpu.get_cpu_capability()})"
    return Hardware(device=device.type, name=name, threads=torch.get_num_threads(), world_size=world_size)
