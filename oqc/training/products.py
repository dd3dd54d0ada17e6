"""A pass of the compiler that gives float32 matrix products on a CPU to oneDNN. It changes results only by rounding."""

from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

aten = torch.ops.aten


def prefers_onednn() -> bool:
    """PyTorch multiplies in float32 with MKL, which leaves AVX-512 unused on AMD's CPUs. oneDNN is twice as fast."""
    is_amd = str(torch.cpu.get_capabilities().get("cpu_name")).startswith("AMD")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


@torch.library.custom_op("oqc::onednn_mm", mutates_args=(), device_types="cpu")
def onednn_mm(a: Tensor, b: Tensor) -> Tensor:
    def linear(inputs: Tensor, weight: Tensor) -> Tensor:
        dense = weight if weight.T.is_contiguous() else weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(inputs, dense, None, "none", [], "")

    # oneDNN copies a first operand that is transposed, as in a weight's gradient. So the smaller one goes first.
    if not a.is_contiguous() and a.numel() > b.numel():
        return linear(b.T, a).T.contiguous()
    return linear(a, b.T)


onednn_mm.register_fake(lambda a, b: a.new_empty(len(a), b.shape[1]))


class WithOneDNN(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        for node in [node for node in graph.nodes if _is_float32_product(node)]:
            with graph.inserting_before(node):
                *bias, a, b = node.args
                new = [graph.call_function(torch.ops.oqc.onednn_mm.default, (a, b))]
                new += [graph.call_function(aten.add.Tensor, (new[0], *bias))] if bias else []
            for each in new:
                each.meta.update(node.meta)
            node.replace_all_uses_with(new[-1])
            graph.erase_node(node)

    def uuid(self) -> Any:
        return get_hash_for_files((__file__,))


# One instance, because the compiler reuses a graph only under equal options.
OPTIONS: dict[str, Any] = {"post_grad_custom_post_pass": WithOneDNN()} if prefers_onednn() else {}


def _is_float32_product(node: fx.Node) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    return bool(node.meta["val"].dtype == torch.float32 and node.meta["val"].is_cpu)
