"""PyG's own ``GraphSAGE`` model, on PyG's loader and wrapped on our sampler."""

import copy
from argparse import Namespace

import lightning as L
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

from lightning_gnn import GraphDataModule, GraphModule, Seeds
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import NodeTask
from workloads import sampled
from workloads.base import OURS, Workload, same
from workloads.sampled import BATCH, CLASSES, FANOUTS, HIDDEN, STEPS


class Peer(L.LightningModule):
    def __init__(self, network: nn.Module, trim: bool) -> None:
        super().__init__()
        self.network, self.trim = copy.deepcopy(network), trim

    def forward(self, batch: Data) -> Tensor:
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        logits = self.network(batch.x, batch.edge_index, **counts if self.trim else {})
        return logits[: batch.batch_size]

    def training_step(self, batch: Data, index: int) -> Tensor:
        return nn.functional.cross_entropy(self(batch), batch.y[: batch.batch_size])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.001)


def wrapped(flags: Namespace) -> Workload:
    graph, data = sampled.products_sized(flags)
    size = min(BATCH, graph.num_nodes // 20)
    network = GraphSAGE(100, HIDDEN, len(FANOUTS), CLASSES)
    peers = {"PyG, default": Peer(network, False), "PyG, trim_to_layer": Peer(network, True)}
    module = GraphDataModule(graph, NodeTask(head="none"), NeighborSampler(FANOUTS, size))
    ours = GraphModule(network, module.task, lr=0.001).build(module.spec)
    nodes = module.split.stages["train"].items
    loader = NeighborLoader(data, FANOUTS, nodes, batch_size=size, shuffle=True, is_sorted=True)

    @torch.no_grad()
    def agree() -> str:
        part = graph.subgraph(NeighborSampler(FANOUTS).sample(graph, Seeds(nodes[:8])).graph_nodes)
        whole, seeds = part.as_batch(), torch.arange(8)
        (batch,) = NeighborLoader(Data(whole.x, whole.edge_index), [-1] * 3, seeds, batch_size=8)
        logits = ours(NeighborSampler([-1] * 3).sample(part, Seeds(seeds)))
        return same([[logits], *([peer(batch)] for peer in peers.values())])

    sides = {
        name: sampled.timed_fit(flags, peer, STEPS if peer.trim else 2, train_dataloaders=loader)
        for name, peer in peers.items()
    }
    sides[OURS] = sampled.timed_fit(flags, ours, STEPS, datamodule=module)
    title = "A step of torch_geometric.nn.GraphSAGE (100 -> 256 -> 256 -> 47), with that sampling"
    return Workload(title, sides, "PyG, trim_to_layer", agree, 5)
