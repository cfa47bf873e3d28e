"""Positional and structural encodings. They are cached on disk, under a hash of the edges."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from lightning_gnn._cpu.jit import array
from lightning_gnn._support.files import cached_array
from lightning_gnn.errors import MAX_DEPTH, MAX_WIDTH, InputError, check_count
from lightning_gnn.graph import Graph
from lightning_gnn.graph.cache import digest
from lightning_gnn.transforms.base import Transform, with_features

# Connected components up to this size are solved as dense matrices.
DENSE_NODES = 300
# The encoding of a smaller graph than this is not worth a file.
CACHED_NODES = 2000
# The most matrix entries that are worked on at once.
CHUNK_ELEMENTS = 1 << 22


class RandomWalkEncoding(Transform):
    """Appends the probabilities that a random walk is back at its start after 1, 2, ... steps.

    Column ``k`` is the diagonal of ``(D⁻¹ A)ᵏ``, for the weighted adjacency matrix ``A``. It is
    exact, at a cost of up to nodes x edges for each connected component. From Dwivedi et al. 2022,
    "Graph Neural Networks with Learnable Structural and Positional Representations"
    (https://arxiv.org/abs/2110.07875).

    Args:
        steps: The length of the longest walk, which is the number of new columns.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import RandomWalkEncoding
        >>> cycle = Graph([[0, 1, 2], [1, 2, 0]])
        >>> RandomWalkEncoding(steps=3)(cycle).features[0].tolist()
        [0.0, 0.0, 1.0]
    """

    def __init__(self, steps: int = 16) -> None:
        check_count("steps", steps, most=MAX_DEPTH)
        self.steps = steps

    def apply(self, graph: Graph) -> Graph:
        """Append ``[nodes, steps]`` return probabilities to the features."""
        return _append_encoding(graph, f"walks-1-{self.steps}", self._encode)

    def _encode(self, adjacency: sparse.csr_array) -> Array:
        transition = (_degree_power(adjacency, -1) @ adjacency).tocsr()
        size = adjacency.shape[0]
        largest_component = np.bincount(connected_components(adjacency)[1]).max()
        chunk = max(1, CHUNK_ELEMENTS // largest_component)
        encoding = np.empty((size, self.steps))
        for start in range(0, size, chunk):
            walks = transition[start : start + chunk]
            for step in range(self.steps):
                if step:
                    walks = walks @ transition
                encoding[start : start + chunk, step] = walks.diagonal(start)
        return encoding


class LaplacianEncoding(Transform):
    """Appends the lowest non-trivial eigenvectors of the normalised Laplacian.

    The Laplacian is ``I - D^(-1/2) A D^(-1/2)``, where edges count in both directions. Each
    connected component has its own eigenvectors, scaled to a mean square of 1, and zeros where it
    is too small to have enough. The sign makes the sum of cubes positive. Where that sum is 0, or
    eigenvalues repeat, the result depends on the order of the nodes. From Dwivedi et al. 2020,
    "Benchmarking Graph Neural Networks" (https://arxiv.org/abs/2003.00982).

    Args:
        columns: The number of eigenvectors.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import LaplacianEncoding
        >>> path = Graph([[0, 1, 2], [1, 2, 3]])
        >>> LaplacianEncoding(columns=2)(path).features.shape
        torch.Size([4, 2])
    """

    def __init__(self, columns: int = 8) -> None:
        check_count("columns", columns, most=MAX_WIDTH)
        self.columns = columns

    def apply(self, graph: Graph) -> Graph:
        """Append ``[nodes, columns]`` eigenvectors to the features."""
        return _append_encoding(graph, f"laplacian-1-{self.columns}", self._encode)

    def _encode(self, adjacency: sparse.csr_array) -> Array:
        # The Laplacian's lowest eigenvectors are the normalised adjacency matrix's highest.
        adjacency = adjacency.maximum(adjacency.T)
        scale = _degree_power(adjacency, -0.5)
        adjacency = (scale @ adjacency @ scale).tocsr()
        _, component = connected_components(adjacency)
        by_component = component.argsort(kind="stable")
        sizes = np.bincount(component)
        encoding = np.zeros((len(component), self.columns))
        for size in np.unique(sizes[sizes > 1]):  # components of one size are solved together
            components = by_component[sizes[component[by_component]] == size].reshape(-1, size)
            is_dense = size <= max(DENSE_NODES, 4 * self.columns)
            chunk = max(1, CHUNK_ELEMENTS // size**2) if is_dense else 1
            for start in range(0, len(components), chunk):
                nodes = components[start : start + chunk]
                blocks = adjacency[nodes.ravel()][:, nodes.ravel()].tocoo()
                vectors = self._eigenvectors(blocks, size, is_dense)
                vectors = vectors[..., ::-1][..., 1 : self.columns + 1] * size**0.5
                vectors *= np.where((vectors**3).sum(1, keepdims=True) < 0, -1, 1)
                encoding[nodes, : vectors.shape[2]] = vectors
        return encoding

    def _eigenvectors(self, blocks: sparse.coo_array, size: int, is_dense: bool) -> Array:
        """``[components, size, vectors]`` of a block-diagonal matrix, by rising eigenvalue."""
        if not is_dense:
            start = np.random.default_rng(0).random(size)
            return eigsh(blocks.tocsr(), self.columns + 1, which="LA", v0=start, tol=1e-8)[1][None]
        stacked = np.zeros((blocks.shape[0], size))
        stacked[blocks.row, blocks.col % size] = blocks.data
        return np.linalg.eigh(stacked.reshape(-1, size, size))[1]


def _append_encoding(graph: Graph, name: str, encode: Callable[[sparse.csr_array], Array]) -> Graph:
    """Append what ``encode`` makes of the weighted adjacency matrix, whose rows are destinations.

    ``name`` starts the cache file's name, and must tell different encodings apart.
    """
    if graph.spec.negative_weights:
        raise InputError("Encodings need edge weights that are not negative. Map them to such.")
    csr, weight = graph.csr, graph.block.weight

    def compute() -> Array:
        values = np.ones(csr.num_edges) if weight is None else array(weight.double())
        adjacency = sparse.csr_array(
            (values, array(csr.col), array(csr.rowptr)), (csr.num_rows,) * 2, copy=True
        )
        adjacency.sum_duplicates()
        adjacency.eliminate_zeros()
        return encode(adjacency).astype(np.float32)

    if graph.num_nodes < CACHED_NODES:
        return with_features(graph, compute(), append=True)
    key = f"{name}-{csr.fingerprint}-{digest({'weight': weight})}"
    return with_features(graph, cached_array(key, compute), append=True)


def _degree_power(adjacency: sparse.csr_array, power: float) -> sparse.dia_array:
    """The degree matrix to a negative power, with 0 for nodes without edges."""
    degree = adjacency.sum(1)
    return sparse.diags_array(np.where(degree > 0, degree, np.inf) ** power)
