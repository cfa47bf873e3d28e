"""Cluster and subgraph batches beside PyG's loaders, and LABOR's saving. Needs the extra pyg."""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from harness import describe_machine, race, report
from torch_geometric import loader as pyg
from torch_geometric.data import Data

from lightning_gnn import Seeds
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.graph import Stage
from lightning_gnn.samplers import (
    ClusterSampler,
    LayerwiseSampler,
    NeighborSampler,
    Sampler,
    SubgraphSampler,
)
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training.loader import Loader

TURN = 10  # batches in a row

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=200_000)
flags.add_argument("--degree", type=float, default=24)
flags.add_argument("--rounds", type=int, default=15)
args = flags.parse_args()
describe_machine()

graph = SyntheticDataset("power_law", args.nodes, args.degree, features=100, classes=47).load()
whole = graph.as_batch()
data = Data(whole.x, whole.edge_index, y=whole.y)
stage = Stage("train", graph, torch.arange(args.nodes), {"y": whole.y})


def compare(title: str, peer: Callable[[], Iterable[Any]], sampler: Sampler) -> None:
    """Both gather features and labels. Our layers read the CSR, and PyG's ``edge_index``."""
    notes: dict[str, str] = {}

    def ours() -> Loader:
        sampler.prepare(graph)
        return Loader(stage, NodeTask(), sampler, seed=len(notes))

    def contender(name: str, make: Callable[[], Iterable[Any]], as_coo: bool) -> Callable[[], None]:
        start = time.perf_counter()
        source = make()
        notes[name] = ""
        setup = time.perf_counter() - start
        sizes = []
        batches: Iterator[Any] = (batch for _ in itertools.count() for batch in source)

        def draw() -> None:
            for batch in itertools.islice(batches, TURN):
                edges = batch.edge_index.shape[1] if as_coo else batch.block.csr.num_edges
                sizes.append((len(batch.x), edges))
            nodes, edges = (sum(counts) // len(sizes) for counts in zip(*sizes, strict=True))
            notes[name] = f"{nodes:,} nodes, {edges:,} edges; set-up {setup:.1f} s"

        return draw

    sides = [("PyG", peer, True), ("ours", ours, False), ("ours, with edge_index", ours, True)]
    seconds = race({side[0]: contender(*side) for side in sides}, args.rounds)
    report(title, {name: value / TURN for name, value in seconds.items()}, notes)


def saint(kind: type, size: int, **options: int) -> Callable[[], Iterable[Any]]:
    return lambda: kind(data, size, num_steps=20, sample_coverage=20, log=False, **options)


with tempfile.TemporaryDirectory() as cache:
    os.environ["LIGHTNING_GNN_CACHE"] = cache
    parts = max(20, args.nodes // 1000)
    size = args.nodes // 100
    print(f"\n{graph}")
    compare(
        f"Cluster-GCN: 10 of {parts} parts",
        lambda: pyg.ClusterLoader(
            pyg.ClusterData(data, parts, log=False), batch_size=10, shuffle=True
        ),
        ClusterSampler(parts, 10),
    )
    compare(
        f"GraphSAINT: {size} walks of 2 steps",
        saint(pyg.GraphSAINTRandomWalkSampler, size, walk_length=2),
        SubgraphSampler("walk", size, coverage=20),
    )
    compare(
        f"GraphSAINT: {3 * size} nodes",
        saint(pyg.GraphSAINTNodeSampler, 3 * size),
        SubgraphSampler("node", 3 * size),
    )
    compare(
        "ShaDow: 256 seeds, 2 hops of 10",
        lambda: pyg.ShaDowKHopSampler(data, 2, 10, batch_size=256, shuffle=True),
        SubgraphSampler("shadow", fanouts=[10, 10]),
    )

print("\nA batch of 1,024 seeds at [10, 10, 10], as the mean of 10")
order = torch.randperm(args.nodes, generator=torch.Generator().manual_seed(0))
mean_nodes = {}
for name, kind in (("neighbor", NeighborSampler), ("LABOR", LayerwiseSampler)):
    sampler = kind(fanouts=[10] * 3)
    chunks = enumerate(order.split(1024)[:10])
    drawn = [sampler.sample(graph, Seeds(seeds), i) for i, seeds in chunks]
    nodes, edges = torch.tensor([[b.num_nodes, b.num_edges] for b in drawn]).double().mean(0)
    mean_nodes[name] = nodes
    saving = mean_nodes["neighbor"] / nodes
    print(f"  {name:<12}{nodes:>10,.0f} nodes{edges:>10,.0f} edges{saving:>8.2f}x fewer nodes")
