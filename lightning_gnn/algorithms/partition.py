"""Graph partitioning by METIS (Karypis and Kumar 1998)."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import CSR

Metis = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""Maps a symmetric CSR's ``rowptr`` and ``col``, and a number of parts, to each node's part."""


def pymetis_parts(rowptr: np.ndarray, col: np.ndarray, parts: int) -> np.ndarray:
    """METIS through the package pymetis."""
    import pymetis

    return np.asarray(pymetis.part_graph(parts, pymetis.CSRAdjacency(rowptr, col)).vertex_part)


def partition(csr: CSR, parts: int, metis: Metis = pymetis_parts) -> np.ndarray:
    """``[nodes]`` each node's part. They are numbered without gaps, and may be fewer than asked."""
    size = csr.num_rows
    # METIS crashes on directed input, and self-loops and repeated edges spoil its cut.
    is_not_loop = np.ones(csr.num_edges, bool)
    is_not_loop[csr.loops().numpy()] = False
    adjacency = csr_array((is_not_loop, array(csr.col), array(csr.rowptr)), (size, size))
    adjacency = adjacency + adjacency.T
    adjacency.sum_duplicates()
    adjacency.eliminate_zeros()
    if parts == 1 or not adjacency.nnz:
        return (np.arange(size) * parts // size).astype(np.int32)
    part_of = metis(adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64), parts)
    return np.unique(part_of, return_inverse=True)[1].astype(np.int32)
