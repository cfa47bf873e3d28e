from importlib.util import find_spec

import pytest
import torch

from lightning_gnn import Graph, GraphDataModule, GraphModule, registry, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GCN, Encoder
from lightning_gnn.samplers import Sampler

QUIET = {"enable_progress_bar": False, "accelerator": "cpu"}
STOCK = QUIET | {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}


def built_in(group):
    """The names that this package registers, whatever plugins are installed."""
    points = registry.installed()[group]
    return [point.name for point in points if registry.package_of(point) == "lightning-gnn"]


# The samplers that take any one graph without times.
PLAIN_SAMPLERS = [name for name in built_in("samplers") if name not in ("temporal", "graphs")]
# Every built-in encoder with its defaults, and the options that take another path.
_TIMED = [n for n in built_in("encoders") if "edge_time" in Encoder.create(n).reads]
TIMED_ENCODERS = [*((name, {}) for name in _TIMED), ("tgat", {"time_encoding": "linear"})]
PLAIN_ENCODERS = [name for name in built_in("encoders") if name not in _TIMED]
ENCODERS = [(name, {}) for name in PLAIN_ENCODERS] + [
    ("gcn", {"weightless": True}),
    ("gcn", {"normalization": "random_walk", "residual": True, "norm": "layer"}),
    ("gcn", {"self_loops": False, "jumping_knowledge": "cat", "layers": 3}),
    ("gat", {"v2": True, "ego": True}),
    ("gat", {"concat": False, "self_loops": False, "jumping_knowledge": "max"}),
    ("sage", {"aggregation": "max", "norm": "batch"}),
    ("sage", {"aggregation": "sum", "residual": True, "ego": True}),
    ("gin", {"learn_epsilon": True, "layers": 1}),
    ("rgcn", {"bases": 2, "aggregation": "sum"}),
    ("rgcn", {"blocks": 2}),
    ("mpnn", {"aggregation": "attention", "heads": 2}),
    ("mpnn", {"aggregation": "max"}),
    ("mpnn", {"aggregation": "sum"}),
    ("pyg", {"conv": "TransformerConv", "heads": 2}),
    ("grand", {"variant": "nl", "score": "gaussian", "normalizer": "squareplus", "augment": 2}),
    ("grand", {"normalize": "columns", "self_loops": False, "source": True, "learn_rate": True}),
    ("grand", {"variant": "nl", "pagerank_neighbors": 3, "keep_edges": 0.7, "score": "pearson"}),
    ("grand", {"solver": "implicit", "min_attention": 0.05, "score": "cosine", "norm": "batch"}),
]


def label(case):
    return "-".join([case[0], *(f"{key}={value}" for key, value in case[1].items())])


NEEDS_PYG = [
    pytest.mark.pyg,
    pytest.mark.skipif(
        not (find_spec("pyg_lib") and find_spec("torch_sparse")),
        reason="needs pyg-lib and torch-sparse",
    ),
]
BACKENDS = ["native", pytest.param("pyg", marks=NEEDS_PYG)]

# Options that leave something out of a small graph, and that take another path.
_SAMPLERS = [
    ("neighbor", {"fanouts": [3, 2], "batch_size": 16}),
    ("neighbor", {"fanouts": [3, 2], "batch_size": 16, "replace": True}),
    ("cluster", {"parts": 5, "parts_per_batch": 2}),
    ("subgraph", {"kind": "node", "batch_size": 40}),
    ("subgraph", {"kind": "edge", "batch_size": 20, "coverage": 10}),
    ("subgraph", {"kind": "walk", "batch_size": 12, "coverage": 10}),
]
_NATIVE_SAMPLERS = [
    ("subgraph", {"kind": "shadow", "fanouts": [3, 2], "batch_size": 16}),
    ("layerwise", {"fanouts": [3, 2], "batch_size": 16}),
    ("layerwise", {"kind": "ladies", "sizes": [24, 24], "batch_size": 16}),
]
SMALL_SAMPLERS = _SAMPLERS + _NATIVE_SAMPLERS
SAMPLERS = [
    *((name, {}) for name in PLAIN_SAMPLERS),
    *SMALL_SAMPLERS,
    *(pytest.param((name, own | {"backend": "pyg"}), marks=NEEDS_PYG) for name, own in _SAMPLERS),
]


def sampler(case):
    return Sampler.create({"class_path": case[0], "init_args": case[1]})


def star(leaves, **more):
    edges = [list(range(1, leaves + 1)), [0] * leaves]
    return Graph(edges, torch.arange(leaves + 1.0)[:, None], **more)


def encoder(case, graph):
    name, options = case
    made = Encoder.create({"class_path": name, "init_args": {"hidden": 8, **options}})
    return made.double().build(graph.spec).eval()


def random_edges(nodes, edges, seed=0):
    """Directed, unsorted, with repeats and self-loops."""
    return torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(seed))


def random_graph(nodes=20, edges=60, width=5, seed=0, **more):
    x = torch.randn(nodes, width, generator=torch.Generator().manual_seed(seed)).double()
    return Graph(random_edges(nodes, edges, seed), x, **more)


def both_ways(pairs):
    edges = torch.tensor(pairs).t()
    return torch.cat([edges, edges.flip(0)], 1)


def small_data(**options):
    return GraphDataModule(SyntheticDataset(nodes=120, features=8, classes=3), **options)


def small_run(out="run", encoder=None, data=None, **options):
    model = GraphModule(encoder or GCN(hidden=8))
    options = {"max_epochs": 3, "seed": 0, **QUIET, **options}
    return model, run(model, data or small_data(), out, **options)


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
