"""Replaying a step's kernels as one CUDA graph. Without it, a small model waits on Python for each launch."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

log = logging.getLogger(__name__)

_WARMUP_CALLS = 3


class Graphed:
    """Calls `function` a few times as it is, which lets it compile and tune; then captures and replays it.

    Shapes must not change, and each call overwrites the tensor that the one before returned.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._calls = 0
        self._capturable = True
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if not self._capturable:
            return self._function(*inputs)
        if self._calls <= _WARMUP_CALLS:
            return self._warm_up(inputs)
        if self._graph is None:
            self._inputs = [tensor.clone() for tensor in inputs]
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._output = self._function(*self._inputs)
        for slot, tensor in zip(self._inputs, inputs, strict=True):
            slot.copy_(tensor)
        self._graph.replay()
        return self._output

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """Run on the stream of the capture. The last time, watch for waits on the GPU, which no graph can hold."""
        mode = torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn" if self._calls == _WARMUP_CALLS else "default")
            try:
                output = self._function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(self._stream)
        if any("called a synchronizing CUDA operation" in str(warning.message) for warning in caught):
            log.warning("The model reads a value from the GPU inside a step, so it runs without CUDA graphs.")
            self._capturable = False
        return output
