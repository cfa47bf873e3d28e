"""Filtered negatives for a batch of links, beside PyG's ``negative_sampling``."""

import argparse
import itertools
import time

import numpy as np
from harness import describe_machine, race, report
from torch_geometric.utils import negative_sampling

from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.tasks.link import DegreeNegatives, LinkTask, UniformNegatives

BATCH = 1024

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=100_000)
flags.add_argument("--rounds", type=int, default=30)
args = flags.parse_args()
describe_machine()

graph = SyntheticDataset("power_law", args.nodes, degree=12, features=1).load()
start = time.perf_counter()
stage = LinkTask().split(graph).stages["train"]
print(f"The split and the index of known links take {time.perf_counter() - start:.1f} s, once.")
edge_index, random, seeds = (
    stage.graph.as_batch().edge_index,
    np.random.default_rng(0),
    itertools.count(),
)
samplers = {
    "ours, uniform pairs": UniformNegatives(keep_source=False),
    "ours, uniform targets": UniformNegatives(),
    "ours, targets by degree": DegreeNegatives(),
}
contenders = {"PyG": lambda: negative_sampling(edge_index, graph.num_nodes, BATCH)}
for name, sampler in samplers.items():
    contenders[name] = lambda sampler=sampler: sampler.sample(
        stage.queries(random.integers(len(stage), size=BATCH)), 1, next(seeds)
    )
report(f"{BATCH} negatives that are no edge of {stage.graph}", race(contenders, args.rounds))
