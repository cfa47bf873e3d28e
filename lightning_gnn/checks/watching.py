"""See which edges and weights an encoder hands to our operations and to PyG's."""

import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax

from lightning_gnn.graph import CSR, Graph
from lightning_gnn.ops import backend

Weights = tuple[dict[str, Tensor], Tensor]
"""Each edge's ends, and ``[edges, heads]``."""


@torch.no_grad()
def edge_weights(encoder: nn.Module, graph: Graph) -> list[Weights]:
    """Those of one call, on a graph without self-loops."""
    batch, found = graph.as_batch(), []
    given = batch.edge_index

    def from_ops(csr: CSR, weights: Tensor) -> None:
        if csr.num_edges and csr.num_rows == graph.num_nodes:
            found.append(({"dst": csr.row, "src": csr.col}, weights.clone()))

    def from_pyg(frame: Any, event: str, weights: Any) -> None:
        # Each layer has imported the function by name, so only a profiler sees all calls.
        if event != "return" or frame.f_code is not softmax.__code__ or weights is None:
            return
        index, count = frame.f_locals["index"], given.shape[1]
        if index is not None and any(torch.equal(index[:count], end) for end in given):
            source, target = torch.cat([given, index[count:].expand(2, -1)], 1)  # added loops
            found.append(({"dst": target, "src": source}, weights.reshape(len(index), -1)))

    profiler = sys.getprofile()
    try:
        with backend.watching(from_ops):
            torch.default_generator.manual_seed(0)
            if profiler is None:
                sys.setprofile(from_pyg)
            encoder(batch)
    finally:
        if profiler is None:
            sys.setprofile(None)
    return found


def loops_added(encoder: nn.Module, graph: Graph) -> int:
    """The most self-loops at a node in any layer, on a graph that has none."""
    seen = []

    def note(layer: nn.Module, inputs: Any) -> None:
        if isinstance(edges := inputs[0], Tensor) and edges.layout is torch.strided:
            seen.append({"src": edges[0], "dst": edges[1]})

    layers = (each for each in encoder.modules() if isinstance(each, MessagePassing))
    hooks = [layer.register_propagate_forward_pre_hook(note) for layer in layers]
    try:
        seen += [ends for ends, _ in edge_weights(encoder, graph)]
    finally:
        for hook in hooks:
            hook.remove()
    loops = (ends["dst"][ends["dst"] == ends["src"]] for ends in seen)
    return max((int(own.bincount().max()) for own in loops if len(own)), default=0)
