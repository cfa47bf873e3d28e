"""METIS partitions (Karypis and Kumar 1998)."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import CSR

Metis = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


def pymetis_parts(rowptr: np.ndarray, col: np.ndarray, parts: int) -> np.ndarray:
    import pymetis

    return np.asarray(pymetis.part_graph(parts, pymetis.CSRAdjacency(rowptr, col)).vertex_part)


def partition(csr: CSR, parts: int, metis: Metis = pymetis_parts) -> np.ndarray:
    """``[nodes]`` each node's part. They are numbered without gaps, and may be fewer than asked."""
    size = csr.num_rows
    # METIS crashes on directed input, and self-loops and repeats spoil its cut.
    others = np.ones(csr.num_edges, bool)
    others[csr.loops().numpy()] = False
    matrix = csr_array((others, array(csr.col), array(csr.rowptr)), (size, size))
    matrix = matrix + matrix.T
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if parts == 1 or not matrix.nnz:
        return (np.arange(size) * parts // size).astype(np.int32)
    found = metis(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), parts)
    return np.unique(found, return_inverse=True)[1].astype(np.int32)
