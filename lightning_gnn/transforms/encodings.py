"""Positional and structural encodings. They are cached on disk under a hash of the edges."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from lightning_gnn._cpu.jit import array
from lightning_gnn._support.files import cached_array
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import Graph
from lightning_gnn.graph.cache import digest
from lightning_gnn.transforms.base import Transform, with_features

# Components up to this size are solved as dense matrices; smaller graphs are not worth a file.
DENSE_NODES, CACHED_NODES = 300, 2000
# The most entries that are worked on at once.
CHUNK_ELEMENTS = 1 << 22


def _appended(graph: Graph, name: str, make: Callable[[sparse.csr_array], Array]) -> Graph:
    """``make`` gets the weighted adjacency matrix, with a row for each destination."""
    if graph.spec.negative_weights:
        raise InputError("Encodings need edge weights that are not negative. Map them to such.")
    csr, weight = graph.csr, graph.block.weight

    def compute() -> Array:
        values = np.ones(csr.num_edges) if weight is None else array(weight.double())
        matrix = sparse.csr_array(
            (values, array(csr.col), array(csr.rowptr)), (csr.num_rows,) * 2, copy=True
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return make(matrix).astype(np.float32)

    if graph.num_nodes < CACHED_NODES:
        return with_features(graph, compute(), append=True)
    key = f"{name}-{csr.fingerprint}-{digest({'weight': weight})}"
    return with_features(graph, cached_array(key, compute), append=True)


def _scaling(matrix: sparse.csr_array, power: float) -> sparse.dia_array:
    degree = matrix.sum(1)
    return sparse.diags_array(np.where(degree > 0, degree, np.inf) ** power)


class RandomWalkEncoding(Transform):
    """Appends the chances that a walk is back at its start after 1, 2, ... steps.

    They are exact (Dwivedi et al. 2022), at a cost of up to nodes x edges for each component.

    Args:
        steps: The longest walk, and the number of columns.
    """

    def __init__(self, steps: int = 16) -> None:
        check_count("steps", steps)
        self.steps = steps

    def apply(self, graph: Graph) -> Graph:
        return _appended(graph, f"walks-1-{self.steps}", self._returns)

    def _returns(self, matrix: sparse.csr_array) -> Array:
        walk, size = (_scaling(matrix, -1) @ matrix).tocsr(), matrix.shape[0]
        largest = np.bincount(connected_components(matrix)[1]).max()
        found, chunk = np.empty((size, self.steps)), max(1, CHUNK_ELEMENTS // largest)
        for first in range(0, size, chunk):
            rows = walk[first : first + chunk]
            for step in range(self.steps):
                rows = rows @ walk if step else rows
                found[first : first + chunk, step] = rows.diagonal(first)
        return found


class LaplacianEncoding(Transform):
    """Appends the lowest eigenvectors of the normalised Laplacian, but for the trivial one.

    Each connected component has its own, scaled to a mean square of 1, and zeros where it is too
    small. Edges count in both directions. The sign makes the sum of cubes positive; where that is
    0, or eigenvalues repeat, the vectors depend on the order of the nodes.

    Args:
        columns: The number of eigenvectors.
    """

    def __init__(self, columns: int = 8) -> None:
        check_count("columns", columns)
        self.columns = columns

    def apply(self, graph: Graph) -> Graph:
        return _appended(graph, f"laplacian-1-{self.columns}", self._vectors)

    def _vectors(self, matrix: sparse.csr_array) -> Array:
        matrix = matrix.maximum(matrix.T)
        matrix = (_scaling(matrix, -0.5) @ matrix @ _scaling(matrix, -0.5)).tocsr()
        component = connected_components(matrix)[1]
        order, sizes = component.argsort(kind="stable"), np.bincount(component)
        found = np.zeros((len(order), self.columns))
        for size in np.unique(sizes[sizes > 1]):
            nodes = order[sizes[component[order]] == size].reshape(-1, size)
            dense = size <= max(DENSE_NODES, 4 * self.columns)
            step = max(1, CHUNK_ELEMENTS // size**2) if dense else 1
            for own in (nodes[first : first + step] for first in range(0, len(nodes), step)):
                vectors = self._highest(matrix[own.ravel()][:, own.ravel()].tocoo(), size, dense)
                vectors = vectors[..., ::-1][..., 1 : self.columns + 1] * size**0.5
                vectors *= np.where((vectors**3).sum(1, keepdims=True) < 0, -1, 1)
                found[own, : vectors.shape[2]] = vectors
        return found

    def _highest(self, blocks: sparse.coo_array, size: int, dense: bool) -> Array:
        """``[components, size, vectors]`` by rising eigenvalue of the adjacency matrix."""
        if not dense:
            start = np.random.default_rng(0).random(size)
            return eigsh(blocks.tocsr(), self.columns + 1, which="LA", v0=start, tol=1e-8)[1][None]
        stack = np.zeros((blocks.shape[0], size))
        stack[blocks.row, blocks.col % size] = blocks.data
        return np.linalg.eigh(stack.reshape(-1, size, size))[1]
