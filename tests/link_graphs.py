"""Small graphs for the tests of links and of time."""

import numpy as np
import torch
from helpers import both_ways

from lightning_gnn import Graph
from lightning_gnn.graph import Proposal


def ring(nodes=500, repeats=1):
    edges = both_ways([(i, (i + 1) % nodes) for i in range(nodes)]).repeat(1, repeats)
    return Graph(edges, torch.randn(nodes, 4, generator=torch.Generator().manual_seed(0)))


def random_pairs(nodes, count, seed=0):
    """``[2, count]`` distinct unordered pairs."""
    every = np.stack(np.triu_indices(nodes, 1))
    return torch.from_numpy(np.random.default_rng(seed).permutation(every, axis=1)[:, :count])


def undirected(nodes=60, count=300, seed=0, width=4, **more):
    pairs = random_pairs(nodes, count, seed)
    x = torch.randn(nodes, width, generator=torch.Generator().manual_seed(seed))
    return Graph(torch.cat([pairs, pairs.flip(0)], 1), x, **more)


def event_list(nodes=30, count=400, seed=0, span=100):
    random = np.random.default_rng(seed)
    source = random.integers(nodes, size=count)
    target = (source + random.integers(1, 6, size=count)) % nodes
    return np.stack([source, target]), random.integers(span, size=count)


def events(nodes=30, count=400, seed=0, born=False):
    """Directed events among near nodes, with repeats and equal times."""
    edges, time = event_list(nodes, count, seed)
    births = (np.arange(nodes) * 3).clip(20) - 20
    time = np.maximum(time, births[edges].max(0)) if born else time
    x = torch.randn(nodes, 4, generator=torch.Generator().manual_seed(seed))
    more = {"node_attrs": {"node_time": births}} if born else {}
    return Graph(edges, x, edge_attrs={"edge_time": time}, **more)


def shop(users=12, items=15, count=90, seed=0, **more):
    """Directed from users to items."""
    cells = np.random.default_rng(seed).permutation(users * items)[:count]
    types = {"node_type": [0] * users + [1] * items}
    edges = np.stack([cells // items, users + cells % items])
    return Graph(edges, num_nodes=users + items, node_attrs=types, **more)


def triples(nodes=15, count=260, relations=3, seed=0):
    cells = np.random.default_rng(seed).permutation(nodes * nodes * relations)[:count]
    edges = np.stack([cells % nodes, cells // nodes % nodes])
    return Graph(edges, num_nodes=nodes, edge_attrs={"edge_type": cells // nodes**2})


def pairs_of(graph):
    return set(zip(graph.csr.col.tolist(), graph.csr.row.tolist(), strict=True))


def items_of(stage):
    return [tuple(pair) for pair in stage.items.tolist()]


def step(task, stage, items=None, seed=0, **more):
    items = torch.arange(len(stage)) if items is None else torch.as_tensor(items)
    return task.seeds(stage, Proposal(items, **more), seed)


def grid(seeds):
    """``[queries, 1 + negatives, 2]`` the nodes of a step's pairs, and which are valid."""
    ends = torch.broadcast_tensors(seeds.targets["source"], seeds.targets["target"])
    return seeds.nodes[torch.stack(ends, 2)], seeds.targets["valid"].flatten(0, 1)
