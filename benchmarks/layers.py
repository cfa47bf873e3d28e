"""One layer, forward and backward, beside PyG's."""

import argparse
from collections.abc import Callable

import torch
from harness import describe_machine, race, report
from torch import Tensor
from torch_geometric.nn import GATConv
from torch_geometric.utils import add_self_loops

from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GAT

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=169_343)
flags.add_argument("--rounds", type=int, default=5)
args = flags.parse_args()
describe_machine()

graph = SyntheticDataset("power_law", args.nodes, degree=14, features=128).load()
batch = graph.as_batch()
x, probe = batch.x.clone().requires_grad_(), torch.randn(args.nodes, 128)
# Both sides get sorted edges, and add the self-loops once, outside the timing.
looped = add_self_loops(batch.edge_index, num_nodes=args.nodes)[0]
looped = looped[:, looped[1].argsort(stable=True)]


def both_ways(forward: Callable[[], Tensor]) -> Callable[[], None]:
    def call() -> None:
        x.grad = None
        forward().backward(probe)

    return call


theirs = GATConv(128, 16, heads=8, add_self_loops=False)
ours = GAT(hidden=128, heads=8, layers=1, dropout=0, activate_last=False).build(graph.spec)
contenders = {
    "GATConv": both_ways(lambda: theirs(x, looped)),
    "ours": both_ways(lambda: ours(batch.replace(x=x))),
}
title = f"A GAT layer, 8 heads, 128 wide, on {args.nodes:,} nodes and {looped.shape[1]:,} edges"
report(title, race(contenders, args.rounds))
