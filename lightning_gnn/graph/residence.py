"""The one copy of a graph's features that stays on a device, whichever stage reads them."""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from lightning_gnn._support import clock
from lightning_gnn.graph import devices
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, LazyRows, SparseRows, moved
from lightning_gnn.graph.rows import gathered

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# The key under which a stage's subgraph remembers its features as rows of the whole graph's.
ROWS_OF_WHOLE = "rows_of_whole"
# Rows are gathered for a cache in parts of so many bytes, since a store may exceed the memory.
PART_BYTES = 1 << 28

_copies = WeakIdKeyDictionary()
"""For each tensor on the CPU, by device: its copy, or that of its most-read rows."""
_lock = threading.RLock()


@dataclass(frozen=True, eq=False)
class _MostRead:
    """Some rows of a store on a device.

    Attributes:
        rows: ``[kept, features]`` on the device.
        positions: ``[nodes]`` on the CPU: each node's place in ``rows``, or -1.
    """

    rows: Tensor
    positions: Tensor

    @staticmethod
    def of(store: Tensor, reads: Tensor, count: int, device: torch.device) -> "_MostRead":
        nodes = reads.topk(count, sorted=False).indices.sort().values
        positions = torch.full((len(store),), -1, dtype=torch.int32)
        positions[nodes] = torch.arange(count, dtype=torch.int32)
        rows = torch.empty(count, store.shape[1], dtype=store.dtype, device=device)
        step = max(1, PART_BYTES // store[0].nbytes)
        for start in range(0, count, step):
            rows[start : start + step].copy_(store[nodes[start : start + step]])
        return _MostRead(rows, positions)

    def take(self, store: Tensor, index: Tensor) -> Tensor:
        """``store[index]`` on the device, to which only the other rows are copied."""
        device = self.rows.device
        with clock.section("fetch"):
            positions = gathered(self.positions, index)
            missing = (positions < 0).nonzero()[:, 0]
            fetched = gathered(store, index[missing])
        if not len(self.rows):
            return placed(fetched, device)
        out = self.rows.index_select(0, placed(positions.clamp_(min=0), device))
        return placed(out.index_copy_(0, placed(missing, device), placed(fetched, device)), device)


def stage_subgraph(graph: "Graph", nodes: Tensor) -> "Graph":
    """The subgraph of ascending nodes, which on a device reads the whole graph's features."""
    subgraph = graph.subgraph(nodes)
    if isinstance(graph.features, Tensor):
        subgraph.remember(**{ROWS_OF_WHOLE: (subgraph.features, LazyRows(graph.features, nodes))})
    return subgraph


def _rows_of_whole(graph: "Graph") -> LazyRows | None:
    features, rows = graph.remembered(ROWS_OF_WHOLE).get(ROWS_OF_WHOLE, (None, None))
    return rows if features is graph.features else None  # a transform may have replaced them


def features_on(device: torch.device, x: Features, graph: "Graph") -> Features:
    """A batch's features on a device. Rows of the graph's own are gathered there."""
    is_whole = x is graph.features
    if device.type == "cpu" or not (
        is_whole or (isinstance(x, LazyRows) and x.store is graph.features)
    ):
        return moved(x, device)
    if isinstance(x, SparseRows):
        return SparseRows(x.csr.to(device), whole_on(device, x.values))
    rows = _in_shared_store(graph, None if isinstance(x, Tensor) else x.index)
    if isinstance(rows, Tensor):
        return whole_on(device, rows)
    copy = _resident(device, rows.store, graph)
    if isinstance(copy, Tensor):
        return LazyRows(copy, placed(rows.index, device))
    return copy.take(rows.store, rows.index)


def fits_on(device: torch.device, graph: "Graph") -> bool:
    """Whether the graph has no features, or dense ones that are all on the device from here on."""
    if not isinstance(graph.features, Tensor):
        return graph.features is None
    rows = _in_shared_store(graph, None)
    store = rows if isinstance(rows, Tensor) else rows.store
    return isinstance(_resident(device, store, graph), Tensor)


def whole_on(device: torch.device, tensor: Tensor) -> Tensor:
    """The copy of a tensor that stays on a device, as long as the tensor lives."""
    with _lock, torch.inference_mode(False):
        copies = _copies_of(tensor)
        if not isinstance(copies.get(device), Tensor):
            copies.pop(device, None)  # frees the most-read rows first
            # A plain copy avoids pinned memory, which torch never gives back.
            copies[device] = tensor.to(device) if device.type == "cuda" else placed(tensor, device)
        return copies[device]


def _copies_of(tensor: Tensor) -> dict[Any, Any]:
    """A tensor that has been written to since has no copies."""
    version = 0 if tensor.is_inference() else tensor._version
    if _copies.get(tensor, {}).get("version") != version:
        _copies[tensor] = {"version": version}
    return _copies[tensor]


def _in_shared_store(graph: "Graph", index: Tensor | None) -> Tensor | LazyRows:
    """Some rows (None: all) of the graph's dense features, in the tensor that all stages share."""
    assert isinstance(graph.features, Tensor)
    whole = _rows_of_whole(graph)
    if whole is None:
        return graph.features if index is None else LazyRows(graph.features, index)
    return whole if index is None else LazyRows(whole.store, whole.index[index])


def _resident(device: torch.device, store: Tensor, graph: "Graph") -> Tensor | _MostRead:
    """All of the store if it fits, and else as many rows as do: those with the most edges out."""
    with _lock, torch.inference_mode(False):
        copies = _copies_of(store)
        if device not in copies:
            room = devices.room(device)
            if store.nbytes <= room:
                return whole_on(device, store)
            reads = torch.zeros(len(store), dtype=torch.long)
            if count := room // store[0].nbytes:
                whole = _rows_of_whole(graph)
                nodes = slice(None) if whole is None else whole.index
                reads[nodes] = torch.bincount(graph.csr.col, minlength=graph.num_nodes)
            copies[device] = _MostRead.of(store, reads, count, device)
        return copies[device]
