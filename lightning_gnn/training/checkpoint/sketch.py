"""Recognise graphs that were trained on, also in another file, order or split."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.ids import mix

# The lowest hashes are a fair sample of the graphs, and the same one wherever they occur.
SIZE = 512


def sketch(collection: Graph, graphs: Tensor, earlier: list[int]) -> list[int]:
    """The lowest hashes among some graphs of a collection and an earlier sketch."""
    merged = np.union1d(hashes(collection)[array(graphs)], np.array(earlier, np.int64))
    return merged[:SIZE].tolist()


def overlap(collection: Graph, graphs: Tensor, sample: list[int]) -> tuple[int, int]:
    """How many of these graphs are in a sketch, and how many of them it could have held."""
    candidates = hashes(collection)[array(graphs)]
    if len(sample) == SIZE:
        candidates = candidates[candidates <= sample[-1]]
    return int(np.isin(candidates, sample).sum()), len(candidates)


def hashes(collection: Graph) -> Array:
    """``[graphs]`` Weisfeiler-Leman hashes, from the features and two rounds of refinement."""

    def compute() -> Array:
        assert collection.graph_ptr is not None
        csr = collection.csr
        colours = _initial_colours(collection)
        for _ in range(2):
            colours = mix(colours + _segment_sums(mix(colours)[array(csr.col)], csr.rowptr))
        return (_segment_sums(mix(colours), collection.graph_ptr) >> np.uint64(1)).astype(np.int64)

    return collection.cached("hashes", compute)


def _initial_colours(graph: Graph) -> Array:
    """The bits of a weighted sum of each node's features."""
    x = graph.features
    if x is None:
        return np.zeros(graph.num_nodes, np.uint64)
    weights = torch.arange(2.0, x.shape[1] + 2, dtype=torch.float64).sqrt()[:, None]
    if isinstance(x, SparseRows):
        sums = ops.spmm(x.csr, weights, x.values.double())
    else:
        sums = torch.cat([chunk.double() @ weights for chunk in x.split(1 << 14)])
    return array(sums[:, 0].float()).view(np.uint32).astype(np.uint64)


def _segment_sums(values: Array, pointers: Tensor) -> Array:
    return np.diff(np.append(np.uint64(0), values.cumsum())[array(pointers)])
