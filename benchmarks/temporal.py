"""Temporal neighbour sampling beside pyg-lib, on rows that are sorted for it. Needs pyg-lib."""

import argparse
import itertools

import torch
from harness import describe_machine, race, report
from pyg_lib.sampler import neighbor_sample

from lightning_gnn import Batch, Graph, Seeds
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.samplers import TemporalSampler

BATCH, SPAN = 1024, 10**9

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=1_000_000)
flags.add_argument("--rounds", type=int, default=30)
args = flags.parse_args()
describe_machine()

torch.manual_seed(0)
source = SyntheticDataset("power_law", args.nodes, degree=24, features=1)
edges = source.load().as_batch().edge_index
times = torch.randperm(edges.shape[1]) * (SPAN // edges.shape[1])
graph = Graph(edges, num_nodes=args.nodes, edge_attrs={"edge_time": times})
order = (edges[1] * SPAN + times).argsort()
rowptr = graph.csr.rowptr
col, sorted_times = edges[0, order], times[order]
# The seeds are the ends of events at their own times, as in link prediction.
events = [torch.randint(len(times), (BATCH,)) for _ in range(args.rounds + 1)]
queries = [(edges[1, batch], times[batch]) for batch in events]


def compare(fanouts: list[int], strategy: str) -> None:
    sampler = TemporalSampler(fanouts, strategy=strategy)
    theirs, ours = itertools.tee(itertools.cycle(queries))
    options = {"disjoint": True, "temporal_strategy": strategy.replace("recent", "last")}

    def their_sample() -> torch.Tensor:
        nodes, cutoffs = next(theirs)
        bounds = cutoffs - 1  # pyg-lib's bound is inclusive
        drawn = neighbor_sample(rowptr, col, nodes, fanouts, None, sorted_times, bounds, **options)
        return drawn[3]  # the edges' positions

    def our_sample() -> Batch:
        return sampler.sample(graph, Seeds(*next(ours)))

    expected, actual = order[their_sample()], our_sample().e_id
    assert strategy == "uniform" or torch.equal(expected.unique(), actual.unique())
    notes = {"pyg-lib": f"{len(expected):,} edges", "ours": f"{len(actual):,} edges"}
    seconds = race({"pyg-lib": their_sample, "ours": our_sample}, args.rounds)
    report(f"{BATCH} seeds at {fanouts}, {strategy}, from {graph}", seconds, notes)


for fanouts, strategy in itertools.product(([20, 10], [15, 10, 5]), ("recent", "uniform")):
    compare(fanouts, strategy)
