"""Exact vectors for all nodes, without the whole graph's activations in memory at once."""

import torch
from torch import Tensor

from lightning_gnn.encoders import Encoder, LayerStack
from lightning_gnn.errors import check_count
from lightning_gnn.graph import Graph, Seeds
from lightning_gnn.graph.features import LazyRows, moved
from lightning_gnn.samplers import NeighborSampler


@torch.no_grad()
def embed(encoder: Encoder, graph: Graph, chunk: int = 65_536) -> Tensor:
    """``[nodes, out_dim]`` on the CPU, equal to ``encoder(graph.as_batch())`` in evaluation mode.

    A built-in layer stack runs one layer at a time, ``chunk`` nodes at a time. Any other
    encoder runs on the whole graph.
    """
    check_count("chunk", chunk)
    device, was_training = next(encoder.buffers()).device, encoder.training
    encoder.check_batch(graph.as_batch())
    try:
        encoder.eval()
        if not (isinstance(encoder, LayerStack) and encoder.corrects_sampling):
            return encoder(graph.as_batch().to(device)).cpu()
        sampler = NeighborSampler([-1] if encoder.hops else [])
        outputs: list[Tensor] = []
        for layer in range(encoder.layers):
            parts = []
            for nodes in torch.arange(graph.num_nodes).split(chunk):
                batch = sampler.sample(graph, Seeds(nodes)).to(device)
                if layer == 0:
                    x = encoder.inputs(batch)
                else:
                    x = moved(LazyRows(outputs[-1], batch.graph_nodes), device)
                block = batch.blocks(1)[0] if encoder.hops else batch.block
                parts.append(encoder.step(layer, x, block, batch).cpu())
            outputs = [*(outputs if encoder.jumping_knowledge else []), torch.cat(parts)]
        return encoder.combine(outputs)
    finally:
        encoder.train(was_training)
