"""Neighbour sampling beside pyg-lib, and a GraphSAGE step beside PyG. Needs pyg-lib."""

import argparse
import itertools
from collections.abc import Iterator

import torch
from harness import describe_machine, race, report
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.sampler import NodeSamplerInput
from torch_geometric.utils import trim_to_layer

from lightning_gnn import Seeds
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler

FANOUTS, BATCH, CLASSES = [15, 10, 5], 1024, 47

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=1_000_000)
flags.add_argument("--rounds", type=int, default=7)
args = flags.parse_args()
describe_machine()

graph = SyntheticDataset("power_law", args.nodes, degree=24, features=100, classes=CLASSES).load()
whole = graph.as_batch()
data = Data(whole.x, whole.edge_index, y=whole.y)
order = torch.randperm(args.nodes, generator=torch.Generator().manual_seed(0))
loader = NeighborLoader(data, FANOUTS, order, batch_size=BATCH, is_sorted=True)
sampler = NeighborSampler(FANOUTS)


def seed_batches() -> Iterator[Tensor]:
    """The same seeds, in the same order, for every contender."""
    return itertools.cycle(order.split(BATCH))


their_seeds, our_seeds, draws = seed_batches(), seed_batches(), itertools.count()
sizes = {}


def their_sample() -> None:
    found = loader.node_sampler.sample_from_nodes(NodeSamplerInput(None, next(their_seeds)))
    sizes["pyg-lib"] = f"{len(found.node):,} nodes, {len(found.row):,} edges"


def our_sample() -> None:
    batch = sampler.sample(graph, Seeds(next(our_seeds)), next(draws))
    sizes["ours"] = f"{batch.num_nodes:,} nodes, {batch.block.csr.num_edges:,} edges"


seconds = race({"pyg-lib": their_sample, "ours": our_sample}, 4 * args.rounds)
report(f"Sampling {BATCH} seeds at {FANOUTS} from {graph}, without features", seconds, sizes)

convs = nn.ModuleList([SAGEConv(100, 256), SAGEConv(256, 256), SAGEConv(256, CLASSES)])
# Ours has a third layer of 256 and then a head, which is slightly more work.
encoder, head = (
    GraphSAGE(hidden=256, layers=3, dropout=0).build(graph.spec),
    nn.Linear(256, CLASSES),
)
their_optimizer = torch.optim.Adam(convs.parameters())
our_optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()])
their_batches, our_seeds = (b for _ in itertools.count() for b in loader), seed_batches()


def update(optimizer: torch.optim.Optimizer, logits: Tensor, y: Tensor) -> None:
    optimizer.zero_grad()
    nn.functional.cross_entropy(logits, y).backward()
    optimizer.step()


def their_step() -> None:
    batch = next(their_batches)
    x, edges = batch.x, batch.edge_index
    for i, conv in enumerate(convs):
        x, edges, _ = trim_to_layer(i, batch.num_sampled_nodes, batch.num_sampled_edges, x, edges)
        x = conv(x, edges)
        x = x.relu_() if i < 2 else x
    update(their_optimizer, x[: batch.batch_size], batch.y[: batch.batch_size])


def our_step() -> None:
    seeds = next(our_seeds)
    batch = sampler.sample(graph, Seeds(seeds), next(draws))
    update(our_optimizer, head(encoder(batch)), data.y[seeds])


seconds = race({"PyG with trim_to_layer": their_step, "ours": our_step}, args.rounds)
report("A GraphSAGE step (100 -> 256 x 2 -> 47), with sampling and no prefetching", seconds)
