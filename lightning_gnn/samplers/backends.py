"""The back ends that do a sampler's basic steps: our kernels, or pyg-lib and torch-sparse."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.algorithms.partition import pymetis_parts
from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph import CSR
from lightning_gnn.graph.csr import without_hidden
from lightning_gnn.samplers import kernels

Drawn = tuple[Array, Array, Array]
"""For each node the number of edges drawn; for each edge its slot and its sampling weight."""

_generator_lock = threading.Lock()


def key(seed: int) -> np.uint64:
    """A random seed in the type that the kernels hash."""
    return np.uint64(seed % 2**64)


def visible_rows(csr: CSR, nodes: Array, hidden: Array) -> tuple[CSR, Tensor]:
    """The rows of ``nodes`` without the hidden slots, and the slots that they came from."""
    rows, slots = csr.take(torch.from_numpy(nodes))
    return without_hidden(rows, slots, torch.from_numpy(hidden))


class Native:
    """The compiled kernels, and pymetis.

    Attributes:
        threadsafe: Whether it may run beside a training step.
    """

    name = "native"
    threadsafe = True

    def draw_evenly(
        self, csr: CSR, nodes: Array, fanout: int, replace: bool, hidden: Array, seed: int
    ) -> Drawn:
        """Draw ``fanout`` edges into each node uniformly, but none of the ``hidden`` slots."""
        return kernels.draw_evenly(array(csr.rowptr), nodes, fanout, replace, hidden, key(seed))

    def draw_by_weight(
        self, rows: CSR, weight: Tensor, nodes: Array, fanout: int, replace: bool, seed: int
    ) -> tuple[Array, Array]:
        """The counts and slots drawn from ``rows``, which are those of ``nodes``."""
        rowptr = array(rows.rowptr)
        return kernels.draw_by_weight(rowptr, array(weight), nodes, fanout, replace, key(seed))

    def induce(self, csr: CSR, nodes: Tensor) -> tuple[CSR, Tensor]:
        """The subgraph of distinct nodes, and the slots that its edges came from."""
        return csr.among(nodes)

    def walk(self, csr: CSR, roots: Array, length: int, seed: int) -> Array:
        """``[length + 1, roots]`` random walks against the direction of the edges."""
        return kernels.walk(array(csr.rowptr), array(csr.col), roots, length, key(seed))

    def metis(self, rowptr: Array, col: Array, parts: int) -> Array:
        """The part of each node of an undirected graph."""
        return pymetis_parts(rowptr, col, parts)


class PyG(Native):
    """pyg-lib and torch-sparse. They draw from torch's global generator, as dropout does."""

    name = "pyg"
    threadsafe = False

    def draw_evenly(
        self, csr: CSR, nodes: Array, fanout: int, replace: bool, hidden: Array, seed: int
    ) -> Drawn:
        if len(hidden):  # pyg-lib cannot leave edges out
            rows, origin = visible_rows(csr, nodes, hidden)
            counts, slots = _sample_one_hop(*_as_seed_rows(rows), fanout, replace, None, seed)
            slots = array(origin)[slots]
        else:
            seeds = torch.from_numpy(nodes)
            counts, slots = _sample_one_hop(
                csr.rowptr, _int64_col(csr), seeds, fanout, replace, None, seed
            )
        degrees = kernels.visible_degrees(*kernels.row_ranges(array(csr.rowptr), nodes), hidden)
        return counts, slots, np.repeat(degrees / counts.clip(1), counts).astype(np.float32)

    def draw_by_weight(
        self, rows: CSR, weight: Tensor, nodes: Array, fanout: int, replace: bool, seed: int
    ) -> tuple[Array, Array]:
        return _sample_one_hop(*_as_seed_rows(rows), fanout, replace, weight.float(), seed)

    def induce(self, csr: CSR, nodes: Tensor) -> tuple[CSR, Tensor]:
        int64_row = csr.cached("int64_row", csr.row.long)
        row, col, slots = _torch_sparse().saint_subgraph(
            nodes, csr.rowptr, int64_row, _int64_col(csr)
        )
        rowptr = torch.searchsorted(row, torch.arange(len(nodes) + 1))
        return CSR(rowptr, col, len(nodes)), slots

    def walk(self, csr: CSR, roots: Array, length: int, seed: int) -> Array:
        # At a dead end torch-sparse follows an edge of the next node, so give each one a loop.
        closed = csr.cached("closed", lambda: csr.with_loops(csr.counts == 0)[0])
        with _seeded(seed):
            starts = torch.from_numpy(roots)
            return array(
                _torch_sparse().random_walk(closed.rowptr, _int64_col(closed), starts, length).t()
            )

    def metis(self, rowptr: Array, col: Array, parts: int) -> Array:
        from pyg_lib.partition import metis

        return metis(torch.from_numpy(rowptr), torch.from_numpy(col), parts).numpy()


def find(name: str) -> Native:
    """The back end of this name. If it is not installed, the error says how to get it."""
    check_choice("backend", name, ("native", "pyg"))
    if name == "native":
        return Native()
    for package in ("pyg_lib", "torch_sparse"):
        try:
            importlib.import_module(package)
        except (ImportError, OSError) as error:
            version = torch.__version__.partition("+")[0].rpartition(".")[0]
            build = "cu" + torch.version.cuda.replace(".", "") if torch.version.cuda else "cpu"
            raise InputError(
                f"backend='pyg' needs {package}, which does not load ({error}). Install it with "
                f"pip install 'lightning-gnn[pyg]' -f https://data.pyg.org/whl/torch-{version}.0+"
                f"{build}.html, or with conda install -c conda-forge pyg-lib pytorch_sparse. "
                "The default back end needs neither."
            ) from error
    return PyG()


def _torch_sparse() -> Any:
    importlib.import_module("torch_sparse")  # registers its operators, also in a spawned process
    return torch.ops.torch_sparse


def _int64_col(csr: CSR) -> Tensor:
    return csr.cached("int64_col", csr.col.long)


def _as_seed_rows(rows: CSR) -> tuple[Tensor, Tensor, Tensor]:
    """Rows as a graph of their own, in which only the slots matter, with each row a seed."""
    return rows.rowptr, rows.rowptr.new_zeros(rows.num_edges), torch.arange(rows.num_rows)


def _sample_one_hop(
    rowptr: Tensor,
    col: Tensor,
    seeds: Tensor,
    fanout: int,
    replace: bool,
    weight: Tensor | None,
    seed: int,
) -> tuple[Array, Array]:
    from pyg_lib.sampler import neighbor_sample

    if not len(seeds):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    with _seeded(seed):
        rows, _, _, slots, *_ = neighbor_sample(
            rowptr, col, seeds, [fanout], edge_weight=weight, replace=replace
        )
    return array(rows.bincount(minlength=len(seeds))), array(slots)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with _generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(key(seed)))
        yield
