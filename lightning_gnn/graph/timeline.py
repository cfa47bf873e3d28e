"""Times, and rows that are sorted by them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import kernels
from lightning_gnn.graph.validate import check_finite

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

_FAR = 2.0**62


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows whose entries are sorted by time, so that a binary search finds a row's past.

    Attributes:
        rowptr: ``[rows + 1]``.
        order: ``[entries]`` where each entry was before sorting. Equal times keep their order.
        times: ``[entries]``, or None if there are none, and all of a row is always there.
    """

    rowptr: Array
    order: Array
    times: Array | None

    @staticmethod
    def of(rows: Array, times: Array | None, size: int) -> "Timeline":
        if times is None:
            rowptr, order = kernels.counting_sort(rows.astype(np.int32), size)
            return Timeline(rowptr, order, None)
        by_time = np.argsort(times, kind="stable")
        rowptr, order = kernels.counting_sort(rows.astype(np.int32)[by_time], size)
        order = by_time[order]
        return Timeline(rowptr, order, times[order])

    def ends(self, rows: Array, bounds: Array | None) -> Array:
        """For each row, the position after its entries that are earlier than its bound."""
        if self.times is None or bounds is None:
            return self.rowptr[rows + 1]
        return kernels.row_search(self.rowptr, self.times, rows.astype(np.int64), bounds)

    def pick(self, rows: Array, bounds: Array | None, random: np.random.Generator) -> Array:
        """For each row, the origin of a random entry before its bound; or -1."""
        starts = self.rowptr[rows]
        counts = self.ends(rows, bounds) - starts
        places = starts + (random.random(len(rows)) * counts).astype(np.int64)
        return looked_up(self.order, np.where(counts > 0, places, -1))


def looked_up(values: Array, places: Array) -> Array:
    """``values[places]``, and -1 where the place is -1."""
    out = np.full((len(places), *values.shape[1:]), -1, values.dtype)
    out[places >= 0] = values[places[places >= 0]]
    return out


def exact(name: str, role: str, times: Tensor) -> Array:
    """Checked times as int64 or float64. In single precision, seconds since 1970 would merge."""
    if times.shape[1:].numel() != 1 or times.dtype is torch.bool:
        raise InputError(
            f"{name} has shape {list(times.shape)} and type {times.dtype}. Give one number for "
            f"each {role}."
        )
    check_finite(name, role, times)
    return array(times.flatten().to(torch.float64 if times.is_floating_point() else torch.int64))


def has_times(graph: "Graph") -> bool:
    return "edge_time" in graph.edge_attrs or "node_time" in graph.node_attrs


def _stored(graph: "Graph", role: str) -> Array | None:
    def make() -> Array | None:
        if (given := getattr(graph, f"{role}_attrs").get(f"{role}_time")) is None:
            return None
        times = exact(f"{role}_time", role, given)
        rounded = given.is_floating_point() and given.dtype is not torch.float64 and len(times)
        if rounded and np.abs(times).max() * torch.finfo(given.dtype).eps > 2:
            warn(
                f"{role}_time is {given.dtype}, which rounds times as large as {times.max():.0f}, "
                "so that different ones become equal. Give them as int64 or float64."
            )
        return times

    return graph.cached(f"{role}_time", make)


def node_times(graph: "Graph") -> Array | None:
    """``[nodes]`` from when each node exists, or None."""
    return _stored(graph, "node")


def edge_times(graph: "Graph") -> Array | None:
    """``[slots]`` each edge's own time, or None."""
    return _stored(graph, "edge")


def arrivals(graph: "Graph") -> Array:
    """``[slots]`` from when an edge carries a message: its time, or its source's if later."""

    def make() -> Array:
        own, born = edge_times(graph), node_times(graph)
        if born is None and own is None:
            raise InputError(
                "The graph has no times. Give it edge_time or node_time; for tables, set "
                "--data.dataset.time."
            )
        sources = own if born is None else born[array(graph.csr.col)]
        return sources if own is None else np.maximum(own, sources)  # type: ignore[arg-type,return-value]

    return graph.cached("arrivals", make)


def after_all(graph: "Graph") -> Any:
    """A time after all of the graph's, by the median step between them."""

    def make() -> Any:
        born = node_times(graph)
        times = np.unique(arrivals(graph) if born is None else np.append(arrivals(graph), born))
        steps = np.sort(np.diff(times))
        return (times[-1] if len(times) else 0) + (steps[len(steps) // 2] if len(steps) else 1)

    return graph.cached("after_all", make)


def cutoffs(graph: "Graph", time: Tensor) -> Array:
    """Cut-offs, rounded as the graph's times are: in single precision 0.7 is less than 0.7."""
    times = exact("Seeds.time", "seed", time)
    own = graph.edge_attrs.get("edge_time", graph.node_attrs.get("node_time"))
    if own is not None and own.is_floating_point():
        return array(torch.from_numpy(times).to(own.dtype).double())
    return times


def span(like: Array, times: Array, inclusive: bool, window: float | None) -> tuple[Any, Array]:
    """``low <= t < high`` for the times ``t`` that cut-offs see, in the type of ``like``.

    Without a window, ``low`` is None.
    """
    if like.dtype.kind == "f":
        times = times.astype(np.float64)
        low = None if window is None else times - window
        return low, np.nextafter(times, np.inf) if inclusive else times
    if times.dtype.kind == "f":
        low = None if window is None else np.ceil(times - window).clip(-_FAR, _FAR).astype(np.int64)
        high = np.floor(times) + 1 if inclusive else np.ceil(times)
        return low, high.clip(-_FAR, _FAR).astype(np.int64)
    return None if window is None else times - int(min(window, _FAR)), times + inclusive
