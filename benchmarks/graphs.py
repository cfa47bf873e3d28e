"""An epoch of batches of small graphs, beside PyG's ``DataLoader``."""

import argparse
from functools import partial

import torch
from harness import describe_machine, race, report
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader

from lightning_gnn import Graph, GraphDataModule
from lightning_gnn.samplers import GraphsSampler

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=250_000, help="in all, about 25 a graph")
flags.add_argument("--rounds", type=int, default=7)
args = flags.parse_args()
describe_machine()

torch.manual_seed(0)
molecules = []
for size in torch.randint(10, 41, (args.nodes // 25,)).tolist():
    bonds = torch.randint(size, (2, size + 2))
    edges = torch.cat([bonds, bonds.flip(0)], 1)
    molecules.append(
        Data(torch.randn(size, 9), edges, torch.randn(edges.shape[1], 3), torch.randn(1, 1))
    )
graph = Graph.from_pyg(molecules)


def epoch(loader: DataLoader) -> int:
    """Ours gathers what is read, so both read all that a model would."""
    nodes = 0
    for batch in loader:
        assert len(batch.edge_attr) == batch.edge_index.shape[1] and batch.batch is not None
        nodes += len(batch.x)
    return nodes


for size in (32, 128, 512):
    data = GraphDataModule(graph, "graph", GraphsSampler(size), num_workers=0)
    training = [molecules[i] for i in data.split.stages["train"].items]
    packed = InMemoryDataset()
    packed.data, packed.slices = InMemoryDataset.collate(training)
    loaders = {
        "PyG, from a list of Data": DataLoader(training, size, shuffle=True),
        "PyG, from an InMemoryDataset": DataLoader(packed, size, shuffle=True),
        "ours": data.train_dataloader(),
    }
    assert len(set(map(epoch, loaders.values()))) == 1
    seconds = race({name: partial(epoch, loader) for name, loader in loaders.items()}, args.rounds)
    report(f"{len(training):,} graphs in batches of {size}", seconds)
