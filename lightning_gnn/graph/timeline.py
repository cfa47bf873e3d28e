"""The times of a graph's nodes and edges, and an index that finds what came before a cut-off."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import kernels, timescale
from lightning_gnn.graph.cache import memoized
from lightning_gnn.graph.validate import check_finite

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# Integer bounds are clipped to this, so that they do not overflow.
_MAX_TIME = 2.0**62
# Up to so many relations, the times of each are looked at separately.
_MAX_RELATIONS = 32


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows whose entries are sorted by time, so that a binary search finds a row's past.

    Attributes:
        rowptr: ``[rows + 1]``.
        order: ``[entries]`` where each entry was before sorting.
        times: ``[entries]``. Without times it is None, and every bound sees the whole row.
    """

    rowptr: Array
    order: Array
    times: Array | None

    @staticmethod
    def of(rows: Array, times: Array | None, size: int, ties: Array | None = None) -> "Timeline":
        """Sort entries into ``size`` rows by their times, and equal times by the keys ``ties``."""
        if times is None:
            rowptr, order = kernels.counting_sort(rows.astype(np.int32), size)
            return Timeline(rowptr, order, None)
        by_time = np.argsort(times, kind="stable") if ties is None else np.lexsort((ties, times))
        rowptr, order = kernels.counting_sort(rows.astype(np.int32)[by_time], size)
        order = by_time[order]
        return Timeline(rowptr, order, times[order])

    def ends(self, rows: Array, bounds: Array | None) -> Array:
        """For each row, the position after its entries that are earlier than its bound."""
        if self.times is None or bounds is None:
            return self.rowptr[rows + 1]
        return kernels.row_search(self.rowptr, self.times, rows.astype(np.int64), bounds)

    def pick(self, rows: Array, bounds: Array | None, random: np.random.Generator) -> Array:
        """For each row, the original index of a random entry before its bound; or -1."""
        starts = self.rowptr[rows]
        counts = self.ends(rows, bounds) - starts
        positions = starts + (random.random(len(rows)) * counts).astype(np.int64)
        return looked_up(self.order, np.where(counts > 0, positions, -1))


def looked_up(values: Array, places: Array) -> Array:
    """``values[places]``, and -1 where the place is -1."""
    out = np.full((len(places), *values.shape[1:]), -1, values.dtype)
    valid = places >= 0
    out[valid] = values[places[valid]]
    return out


def _checked_times(name: str, role: str, times: Tensor) -> Array:
    """Times as int64 or float64. In single precision, seconds since 1970 would merge."""
    if times.shape[1:].numel() != 1 or times.dtype is torch.bool:
        raise InputError(
            f"{name} has shape {list(times.shape)} and type {times.dtype}. Give one number for "
            f"each {role}."
        )
    check_finite(name, role, times)
    return array(times.flatten().to(torch.float64 if times.is_floating_point() else torch.int64))


def _attribute_times(role: str, stored: Tensor | None) -> Array | None:
    if stored is None:
        return None
    times = _checked_times(f"{role}_time", role, stored)
    may_round = stored.is_floating_point() and stored.dtype is not torch.float64
    if may_round and np.abs(times).max(initial=0) * torch.finfo(stored.dtype).eps > 2:
        warn(
            f"{role}_time is {stored.dtype}, which rounds times as large as {times.max():.0f}, "
            "so that different ones become equal. Give them as int64 or float64."
        )
    return times


def has_times(graph: "Graph") -> bool:
    """Whether the edges or the nodes have times."""
    return "edge_time" in graph.edge_attrs or "node_time" in graph.node_attrs


@memoized
def node_times(graph: "Graph") -> Array | None:
    """``[nodes]`` the time from which each node exists, or None."""
    return _attribute_times("node", graph.node_attrs.get("node_time"))


@memoized
def edge_times(graph: "Graph") -> Array | None:
    """``[edges]`` the time of each slot's edge, or None."""
    return _attribute_times("edge", graph.edge_attrs.get("edge_time"))


def unit(graph: "Graph") -> str:
    """The unit of the graph's times, as far as its dataset has found one."""
    return dict(graph.schema.reading).get("time unit", "")


def named_times(graph: "Graph") -> dict[str, Array]:
    """The times that the graph has, under what messages call them."""
    columns = {"the edges' times": edge_times(graph), "the nodes' times": node_times(graph)}
    return {name: times for name, times in columns.items() if times is not None}


@memoized
def unit_conflict(graph: "Graph") -> timescale.Conflict | None:
    """The sign that the graph's times are not on one scale."""
    return timescale.unit_conflict(named_times(graph))


def rounding_conflict(graph: "Graph", cutoffs: Array) -> timescale.Conflict | None:
    """The sign that some edges are dated more coarsely than the cut-offs."""
    times, types = edge_times(graph), graph.edge_attrs.get("edge_type")
    if times is None:
        return None
    columns = {"the edges' times": times}
    if types is not None and 1 < graph.spec.num_relations <= _MAX_RELATIONS:
        for code, name in enumerate(graph.schema.relations or range(graph.spec.num_relations)):
            if len(of_relation := times[array(types) == code]) > 2:
                columns[f"the times of the relation {name!r}"] = of_relation
    return timescale.rounding_conflict(columns, cutoffs)


@memoized
def arrivals(graph: "Graph") -> Array:
    """``[edges]`` from when each slot carries a message: its time, or its source's if later."""
    of_edges, of_nodes = edge_times(graph), node_times(graph)
    if (conflict := unit_conflict(graph)) and conflict.certain:
        timescale.report(conflict)
    if of_nodes is not None:
        of_sources = of_nodes[array(graph.csr.col)]
        return of_sources if of_edges is None else np.maximum(of_edges, of_sources)
    if of_edges is None:
        raise InputError(
            "The graph has no times. Give it edge_time or node_time; for tables, set "
            "--data.dataset.time."
        )
    return of_edges


@memoized
def after_all(graph: "Graph") -> Any:
    """A time that is later than all of the graph's, by the median step between them."""
    of_nodes = node_times(graph)
    times = np.unique(arrivals(graph) if of_nodes is None else np.append(arrivals(graph), of_nodes))
    steps = np.sort(np.diff(times))
    return (times[-1] if len(times) else 0) + (steps[len(steps) // 2] if len(steps) else 1)


def cutoffs(graph: "Graph", time: Tensor) -> Array:
    """Cut-offs, rounded as the graph's times are: in single precision 0.7 is less than 0.7."""
    times = _checked_times("Seeds.time", "seed", time)
    stored = graph.edge_attrs.get("edge_time", graph.node_attrs.get("node_time"))
    if stored is not None and stored.is_floating_point():
        return array(torch.from_numpy(times).to(stored.dtype).double())
    return times


def span(like: Array, times: Array, inclusive: bool, window: float | None) -> tuple[Any, Array]:
    """The bounds ``low <= t < high`` of what the cut-offs ``times`` see, in the type of ``like``.

    Without a window, ``low`` is None.
    """
    if like.dtype.kind == "f":
        times = times.astype(np.float64)
        low = None if window is None else times - window
        high = np.nextafter(times, np.inf) if inclusive else times
    elif times.dtype.kind == "f":
        low = None if window is None else _as_integers(np.ceil(times - window))
        high = _as_integers(np.floor(times) + 1 if inclusive else np.ceil(times))
    else:
        low = None if window is None else times - int(min(window, _MAX_TIME))
        high = times + inclusive
    return low, high


def _as_integers(times: Array) -> Array:
    return times.clip(-_MAX_TIME, _MAX_TIME).astype(np.int64)
