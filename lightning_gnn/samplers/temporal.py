"""Temporal neighbour sampling, which never shows a seed its future."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Graph, Seeds
from lightning_gnn.graph.kernels import gather
from lightning_gnn.samplers import backends, kernels
from lightning_gnn.samplers.base import Sampler
from lightning_gnn.samplers.hops import NO_EDGES, checked_counts, row_pointers, with_fanouts
from lightning_gnn.samplers.past import History, Roots

DEFAULT_FANOUTS = (20, 10, 5)


class _Subgraphs(NamedTuple):
    """The subgraphs of all roots together, with the nodes ordered by hop."""

    nodes: Array
    groups: Array  # the root of each node
    reach: list[int]
    rowptr: Array
    col: Array
    positions: Array  # of the edges, in the history
    weights: Array


class TemporalSampler(Sampler):
    """Temporal neighbour sampling, as PyG's ``NeighborLoader`` with ``time_attr``.

    Each seed gets a subgraph of its own. At every hop, it sees only the edges with

        cut-off - window <= max(edge_time, node_time of the source) < cut-off

    Among edges of one time, a hash of their ends' ids says which count as more recent.
    Degrees are as of the cut-off too. This is part of the model, so evaluation and prediction also
    sample, with draws that depend on the seed alone. A seed without a cut-off sees all edges.

    Xu et al. 2020, "Inductive Representation Learning on Temporal Graphs".

    Args:
        fanouts: Edges drawn for each node, starting at the seeds; -1 takes all. By default 20,
            10, then 5, for as many hops as the encoder has layers.
        batch_size: Items in a step, on each device.
        strategy: ``recent`` takes the latest edges, and ``uniform`` draws without replacement.
        inclusive: Also show edges at the very time of the cut-off, but for the target itself.
        window: Show only edges that are at most this much older than the cut-off.
        backend: ``pyg`` draws with pyg-lib, for ``recent`` without ``inclusive`` and ``window``.
        per_relation: Draw a fan-out from each relation, so that frequent ones crowd out no other.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import TemporalSampler
        >>> graph = Graph([[1, 2, 3, 4], [0, 0, 0, 0]], edge_attrs={"edge_time": [10, 20, 30, 40]})
        >>> TemporalSampler([2]).sample(graph, Seeds([0], time=[40])).edge_time
        tensor([20, 30])
    """

    respects_time = True
    defines_model = True

    def __init__(
        self,
        fanouts: list[int] | None = None,
        batch_size: int = 200,
        strategy: Literal["recent", "uniform"] = "recent",
        inclusive: bool = False,
        window: float | None = None,
        backend: Literal["native", "pyg"] = "native",
        *,
        per_relation: bool = False,
    ) -> None:
        check_count("batch_size", batch_size)
        check_choice("strategy", strategy, ("recent", "uniform"))
        if window is not None:
            check_range("window", window)
        if backend == "pyg" and (strategy != "recent" or inclusive or window or per_relation):
            raise InputError(
                "pyg-lib has no windows, cannot hide a target, and its uniform draws for a seed "
                "depend on the batch. With these options, leave backend out."
            )
        self.fanouts = checked_counts("fanouts", fanouts, DEFAULT_FANOUTS)
        self.batch_size: int = batch_size
        self.strategy = strategy
        self.inclusive = inclusive
        self.window = window
        self.per_relation = per_relation
        self._backend = backends.find(backend)

    def for_depth(self, hops: int | None) -> Sampler:
        """The sampler with one fan-out for each of the encoder's hops."""
        return with_fanouts(self, DEFAULT_FANOUTS, hops)

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        """Sort each node's edges by time."""
        History.of(graph, self.per_relation)
        return {}

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """A separate subgraph for each distinct seed, as of its cut-off."""
        roots = Roots.of(graph, seeds, self.inclusive, self.window, self.per_relation)
        if self._backend.name == "pyg" and len(seeds) and graph.num_edges:
            drawn = _draw_with_pyg(roots, self.fanouts)
        else:
            drawn = _draw(roots, self.fanouts, self.strategy == "recent", backends.key(seed))
        return Batch.sampled(
            graph,
            seeds,
            nodes=torch.from_numpy(drawn.nodes),
            csr=CSR(torch.from_numpy(drawn.rowptr), torch.from_numpy(drawn.col), len(drawn.nodes)),
            slots=torch.from_numpy(gather(roots.history.line.order, drawn.positions)),
            seed_index=torch.from_numpy(roots.index),
            reach=tuple(drawn.reach),
            sample_weight=None if set(self.fanouts) <= {-1} else torch.from_numpy(drawn.weights),
            groups=torch.from_numpy(drawn.groups),
            cutoffs=torch.from_numpy(roots.cutoffs),
            totals=partial(roots.totals, drawn.nodes, drawn.groups, graph.block.totals.dtype),
        )


def _draw(roots: Roots, fanouts: list[int], recent: bool, key: np.uint64) -> _Subgraphs:
    nodes = frontier = roots.nodes
    groups = [np.arange(len(nodes))]
    firsts = np.arange(len(nodes) + 1)[None]  # where each root's nodes of each hop begin
    states = np.empty(0, np.uint64)
    hops = [NO_EDGES]
    for fanout in fanouts:
        rows, first_rows = roots.history.rows_of(frontier)
        group = groups[-1].repeat(np.diff(first_rows))
        starts, ends = roots.visible(rows, group)
        if not recent:
            times = roots.high[group].view(np.uint64)
            keys = roots.history.node_keys
            of_rows = keys[frontier].repeat(np.diff(first_rows))
            states = kernels.random_states(key, keys[roots.nodes[group]], times, of_rows)
        offsets = roots.offsets[group]
        counts, positions, weights = kernels.draw_between(
            starts + offsets, ends + offsets, roots.hidden, states, fanout, False, recent
        )
        if len(roots.hidden):
            positions -= np.repeat(offsets, counts)
        rowptr = np.append(0, counts.cumsum())[first_rows]
        counts, first_edges = np.diff(rowptr), rowptr[firsts[-1] - firsts[-1, 0]]
        sources = gather(roots.history.sources, positions)
        col, frontier, next_firsts = kernels.renumber_by_root(nodes, firsts, sources, first_edges)
        nodes = np.append(nodes, frontier)
        firsts = np.vstack([firsts, next_firsts])
        groups.append(np.repeat(groups[0], np.diff(next_firsts)))
        hops.append((counts, col, positions, weights))
    counts, col, positions, weights = map(np.concatenate, zip(*hops, strict=True))
    rowptr = row_pointers(counts, len(nodes))
    reach = firsts[:, -1].tolist()
    return _Subgraphs(nodes, np.concatenate(groups), reach, rowptr, col, positions, weights)


def _draw_with_pyg(roots: Roots, fanouts: list[int]) -> _Subgraphs:
    """pyg-lib needs integer times that are sorted within each row, and its bound is inclusive."""
    from pyg_lib.sampler import neighbor_sample

    if len(roots.hidden):
        raise InputError("pyg-lib cannot hide edges before the cut-off. Leave backend out.")
    history = roots.history
    times, ranks = history.cached("ranks", lambda: np.unique(history.times, return_inverse=True))
    row, col, roots_and_nodes, positions, hop_sizes, _ = neighbor_sample(
        torch.from_numpy(history.line.rowptr),
        history.cached("int64_sources", torch.from_numpy(history.sources).long),
        torch.from_numpy(roots.nodes),
        fanouts,
        edge_time=torch.from_numpy(ranks),
        seed_time=torch.from_numpy(times.searchsorted(roots.high) - 1),
        disjoint=True,
        temporal_strategy="last",
    )
    groups, nodes = array(roots_and_nodes.t())
    rowptr = array(torch.searchsorted(row, torch.arange(len(nodes) + 1)))
    counts = np.diff(rowptr)
    rows = np.flatnonzero(counts)
    starts, ends = roots.visible(nodes[rows], groups[rows])
    weights = np.repeat((ends - starts) / counts[rows], counts[rows]).astype(np.float32)
    reach = np.cumsum(hop_sizes).tolist()
    return _Subgraphs(nodes, groups, reach, rowptr, array(col), array(positions), weights)
