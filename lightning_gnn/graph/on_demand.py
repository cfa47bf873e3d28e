"""Graphs whose edges or features are virtual tensors, and so are read as they are needed."""

import copy
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu.jit import kernel
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.parts import exchange_of
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.virtual import VirtualTensor, in_memory

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# What a store knows of its edges without a pass over them.
_FACTS = ("negative_weights", "relations")


def materialized(graph: "Graph") -> "Graph":
    """The graph with ordinary tensors, as the layers need it when they run on all of it."""
    if graph._parts is None and not isinstance(graph.csr.col, VirtualTensor):
        return graph

    def read_all() -> "Graph":
        whole, x = copy.copy(graph), graph.features
        whole._parts = None
        whole.csr, whole.e_id = _in_memory(graph.csr), in_memory(graph.e_id)
        whole.edge_attrs = {name: in_memory(values) for name, values in graph.edge_attrs.items()}
        whole.features = in_memory(x)
        if isinstance(x, SparseRows):
            whole.features = SparseRows(_in_memory(x.csr), in_memory(x.values))
        whole.remember(spec=graph.spec)
        return whole

    return graph.cached("materialized", read_all)


def _in_memory(csr: CSR) -> CSR:
    return CSR._trusted(csr.rowptr, in_memory(csr.col), csr.num_cols)


def prefetched_attributes(graph: "Graph", slots: Tensor) -> dict[str, Tensor]:
    """What encoders read of some edges, if other machines have it and a step would wait for it."""
    if exchange_of(graph) is None:
        return {}
    names = sorted(graph.edge_attrs.keys() & {"edge_attr", "edge_type"})
    return {name: gathered(graph.edge_attrs[name], slots) for name in names}


def without_features(graph: "Graph") -> "Graph":
    """A graph to sample for a pass that reads no features, which parts would send at once."""
    if graph._parts is None:
        return graph
    bare = copy.copy(graph)
    bare.features = None
    bare.remember(block=graph.block, spec=graph.spec)
    return bare


def without_slots(graph: "Graph", slots: Tensor) -> "Graph":
    """The graph without a few edges, whose ``slots`` are sorted. No edge is copied."""
    removed = slots.numpy()
    # For each removed slot the number of kept ones before it, and an end that no search passes.
    kept_before = np.append(removed - np.arange(len(removed)), graph.num_edges)
    step = graph.num_edges // len(kept_before) + 1
    first_guess = kept_before.searchsorted(np.arange(0, graph.num_edges, step))

    def view(values: Tensor) -> Tensor:
        def read(index: Tensor) -> Tensor:
            old_slots = _old_slots(index.numpy(), kept_before, first_guess, step)
            return gathered(values, torch.from_numpy(old_slots))

        shape = len(values) - len(removed), *values.shape[1:]
        return VirtualTensor.through(values, shape, values.dtype, read)

    smaller, rowptr = copy.copy(graph), graph.csr.rowptr
    rowptr = rowptr - torch.searchsorted(slots, rowptr)
    smaller.csr = CSR._trusted(rowptr, view(graph.csr.col), graph.num_nodes)
    smaller.e_id = view(graph.e_id)
    smaller.edge_attrs = {name: view(values) for name, values in graph.edge_attrs.items()}
    totals = graph.block.totals_without(slots, torch.arange(graph.num_nodes))
    weight = None if graph.block.weight is None else smaller.edge_attrs["edge_weight"]
    smaller.remember(block=Block(smaller.csr, totals, weight), spec=graph.spec)
    smaller.remember(**graph.remembered(*_FACTS))
    return smaller


@kernel
def _old_slots(
    slots: np.ndarray, kept_before: np.ndarray, first_guess: np.ndarray, step: int
) -> np.ndarray:
    """Add to each slot the removed ones before it. About one lies after its guess."""
    out = np.empty_like(slots)
    for i, slot in enumerate(slots):
        skipped = first_guess[slot // step]
        while kept_before[skipped] <= slot:
            skipped += 1
        out[i] = slot + skipped
    return out
