"""Records which edges and edge weights an encoder passes to our operations and to PyG's."""

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from lightning_gnn.graph import CSR, Graph
from lightning_gnn.ops import backend


class WeightedEdges(NamedTuple):
    """The edges of one aggregation: ``[edges]`` ends and ``[edges, heads]`` weights."""

    src: Tensor
    dst: Tensor
    weights: Tensor


@torch.no_grad()
def trace_edge_weights(encoder: nn.Module, graph: Graph) -> list[WeightedEdges]:
    """The weighted edges of every aggregation in one forward pass, on a graph without loops."""
    batch = graph.as_batch()
    edge_index = batch.edge_index
    traced = []

    def from_ops(csr: CSR, weights: Tensor) -> None:
        if csr.num_edges and csr.num_rows == graph.num_nodes:
            traced.append(WeightedEdges(csr.col, csr.row, weights.clone()))

    def from_pyg(frame: Any, event: str, weights: Any) -> None:
        # Each layer has imported the function by name, so only a profiler sees all calls.
        if event != "return" or frame.f_code is not softmax.__code__ or weights is None:
            return
        index = frame.f_locals["index"]
        count = graph.num_edges
        if index is not None and any(torch.equal(index[:count], end) for end in edge_index):
            added_loops = index[count:].expand(2, -1)
            src, dst = torch.cat([edge_index, added_loops], 1)
            traced.append(WeightedEdges(src, dst, weights.reshape(len(index), -1)))

    profiler = sys.getprofile()  # A profiler of the user's stays in place.
    try:
        with backend.watching(from_ops):
            torch.default_generator.manual_seed(0)
            if profiler is None:
                sys.setprofile(from_pyg)
            encoder(batch)
    finally:
        if profiler is None:
            sys.setprofile(None)
    return traced


def count_added_loops(encoder: nn.Module, graph: Graph) -> int:
    """The most self-loops that any layer uses at one node, on a graph that has none."""
    edge_lists: list[Any] = []

    def record(layer: nn.Module, inputs: Any) -> None:
        if isinstance(edge_index := inputs[0], Tensor) and edge_index.layout is torch.strided:
            edge_lists.append(edge_index)

    layers = (module for module in encoder.modules() if isinstance(module, MessagePassing))
    hooks = [layer.register_propagate_forward_pre_hook(record) for layer in layers]
    try:
        edge_lists += trace_edge_weights(encoder, graph)
    finally:
        for hook in hooks:
            hook.remove()
    counts = (dst[dst == src].bincount(minlength=1) for src, dst, *_ in edge_lists)
    return max((int(count.max()) for count in counts), default=0)
