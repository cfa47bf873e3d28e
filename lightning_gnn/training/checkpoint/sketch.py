"""Recognise graphs that were trained on, also in another file, order or split."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import SparseRows

# The lowest hashes are a fair sample of the graphs, and the same one wherever they occur.
SIZE = 512


def sketch(graph: Graph, graphs: Tensor, earlier: list[int]) -> list[int]:
    """A sample of the hashes of some graphs of a collection, and of an earlier sample."""
    return np.union1d(hashes(graph)[array(graphs)], np.array(earlier, np.int64))[:SIZE].tolist()


def overlap(graph: Graph, graphs: Tensor, sample: list[int]) -> tuple[int, int]:
    """Of those graphs that the sample can speak for, how many are in it; and their number."""
    own = hashes(graph)[array(graphs)]
    own = own[own <= sample[-1]] if len(sample) == SIZE else own
    return int(np.isin(own, sample).sum()), len(own)


def hashes(graph: Graph) -> Array:
    """``[graphs]`` from the features and two rounds of colour refinement."""

    def mixed(values: Array) -> Array:
        values = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        return (values ^ (values >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)

    def summed(values: Array, pointers: Tensor) -> Array:
        return np.diff(np.append(np.uint64(0), values.cumsum())[array(pointers)])

    def make() -> Array:
        colours, x = np.zeros(graph.num_nodes, np.uint64), graph.features
        if x is not None:
            weights = torch.arange(2.0, x.shape[1] + 2, dtype=torch.float64).sqrt()[:, None]
            if isinstance(x, SparseRows):
                sums = ops.spmm(x.csr, weights, x.values.double())
            else:
                sums = torch.cat([part.double() @ weights for part in x.split(1 << 14)])
            colours = array(sums[:, 0].float()).view(np.uint32).astype(np.uint64)
        for _ in range(2):
            colours = mixed(
                colours + summed(mixed(colours)[array(graph.csr.col)], graph.csr.rowptr)
            )
        assert graph.graph_ptr is not None
        return (summed(mixed(colours), graph.graph_ptr) >> np.uint64(1)).astype(np.int64)

    return graph.cached("hashes", make)
