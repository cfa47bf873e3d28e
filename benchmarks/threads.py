"""Our kernels on torch's own OpenMP threads, beside the same kernels on a plain thread pool.

Each step mixes them with torch's operations, whose threads spin for a while afterwards. The two
ways take turns in one process, so run this with at least two threads on a quiet machine.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from unittest.mock import patch

import torch
from harness import Call, describe_machine, report, timings
from torch import nn

from lightning_gnn import Batch, Graph, Seeds
from lightning_gnn._cpu import openmp
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GCN, GRAND, Encoder, GraphSAGE
from lightning_gnn.samplers import NeighborSampler

POOL, OURS = "a thread pool", "ours, torch's OpenMP threads"
CLASSES = 7

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=169_343, help="of the large graph")
flags.add_argument("--rounds", type=int, default=11)
args = flags.parse_args()
describe_machine()
if torch.get_num_threads() == 1 or not openmp.available():
    print("Both rows run the same code here: torch has one thread, or no OpenMP.")


def gcn_layer(graph: Graph) -> Call:
    layer = GCN(hidden=128, layers=1).build(graph.spec)
    batch = graph.as_batch()
    x = batch.x.clone().requires_grad_()
    grad = torch.randn(graph.num_nodes, layer.out_dim)
    return lambda: torch.autograd.grad(layer(batch.replace(x=x)), [x, *layer.parameters()], grad)


def training_step(encoder: Encoder, graph: Graph, next_batch: Callable[[], Batch]) -> Call:
    """The learning rate is 0, so that every step does the same work."""
    model = nn.Sequential(encoder.build(graph.spec), nn.Linear(encoder.out_dim, CLASSES))
    optimizer = torch.optim.Adam(model.parameters(), lr=0)

    def step() -> None:
        batch = next_batch()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), batch.at_seeds(batch.y)).backward()
        optimizer.step()

    return step


def grand_step() -> Call:
    """Cora's size and share of non-zero features, with the authors' width and time."""
    nodes = min(2708, args.nodes)
    edges = SyntheticDataset("power_law", nodes, degree=4, features=1).load().as_batch().edge_index
    words = (torch.rand(nodes, 1433) < 0.013).float()
    graph = Graph(edges, words, torch.randint(CLASSES, (nodes,)))
    batch = graph.as_batch()
    encoder = GRAND(time=18.3, hidden=80, heads=8, attention_dim=128, learn_rate=True, source=True)
    return training_step(encoder, graph, lambda: batch)


def sage_step(graph: Graph) -> Call:
    sampler = NeighborSampler([15, 10, 5])
    draws = itertools.count()

    def next_batch() -> Batch:
        return sampler.sample(graph, Seeds(torch.randperm(graph.num_nodes)[:1024]), next(draws))

    return training_step(GraphSAGE(hidden=256, layers=3), graph, next_batch)


def compare(title: str, step: Call) -> None:
    def on_pool() -> None:
        with patch.object(openmp, "available", lambda: False):
            step()

    def on_openmp() -> None:
        with patch.object(openmp, "available", openmp.available):  # the same cost of patching
            step()

    seconds = timings({POOL: on_pool, OURS: on_openmp}, args.rounds, turn=0.4)
    ratios = [pool / ours for pool, ours in zip(seconds[POOL], seconds[OURS], strict=True)]
    wins = sum(ratio > 1 for ratio in ratios)
    note = f"faster in {wins} of {args.rounds} rounds, {min(ratios):.2f}x to {max(ratios):.2f}x"
    note += f", median {statistics.median(ratios):.2f}x"
    report(title, {name: statistics.median(times) for name, times in seconds.items()}, {OURS: note})


torch.manual_seed(0)
large = SyntheticDataset("power_law", args.nodes, degree=14, features=128, classes=CLASSES).load()
compare(f"A GCN layer, forward and backward, on {large.num_edges:,} edges", gcn_layer(large))
compare("A GRAND-l training step on a graph like Cora", grand_step())
compare("A GraphSAGE training step, with its neighbour sampling", sage_step(large))
