"""Sampling that never shows a seed its future."""

from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.errors import InputError, check_choice, check_count, check_range
from lightning_gnn.graph import CSR, Batch, Graph, Seeds
from lightning_gnn.graph.kernels import picked
from lightning_gnn.samplers import backends, kernels
from lightning_gnn.samplers.base import Sampler
from lightning_gnn.samplers.hops import checked_counts, for_hops
from lightning_gnn.samplers.past import History, Roots

DEFAULT_FANOUTS = (20, 10, 5)

Drawn = tuple[Array, Array, Array, Array, Array, list[int], Array]
"""The nodes, their roots, the CSR's two arrays, the edges' positions, the reach, the weights."""


class TemporalSampler(Sampler):
    """Gives each seed a subgraph of its own, from the edges before its cut-off, at every hop.

    Degrees are as of the cut-off. An edge counts from its ``edge_time``, or from its source's
    ``node_time`` if that is later. This is part of the model, so evaluation and prediction sample
    too, with draws that depend on the seed alone. A seed without a cut-off sees all edges.

    Args:
        fanouts: Edges drawn for each node, starting at the seeds; -1 takes all. By default 20,
            10, then 5, for as many hops as the encoder has layers.
        batch_size: Items in a step, on each device.
        strategy: ``recent`` takes the latest edges, and ``uniform`` draws without replacement.
        inclusive: Also show edges at the very time of the cut-off, but for the target itself.
        window: Show only edges that are at most this much older than the cut-off.
        backend: ``pyg`` draws with pyg-lib, for ``recent`` without ``inclusive`` and ``window``.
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
    ) -> None:
        check_count("batch_size", batch_size)
        check_choice("strategy", strategy, ("recent", "uniform"))
        if window is not None:
            check_range("window", window)
        if backend == "pyg" and (strategy != "recent" or inclusive or window is not None):
            raise InputError(
                "pyg-lib has no windows, cannot hide a target, and its uniform draws for a seed "
                "depend on the batch. With these options, leave backend out."
            )
        self.fanouts = checked_counts("fanouts", fanouts, DEFAULT_FANOUTS)
        self.batch_size: int = batch_size
        self.strategy, self.inclusive, self.window = strategy, inclusive, window
        self._backend = backends.find(backend)

    def for_depth(self, hops: int | None) -> Sampler:
        given = self._init_args.get("fanouts", self.fanouts)
        fanouts = for_hops("fanouts", given, DEFAULT_FANOUTS, hops)
        return self._with(fanouts=fanouts) if given is None else self

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        History.of(graph)
        return {}

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        roots = Roots.of(graph, seeds, self.inclusive, self.window)
        native = self._backend.name == "native" or not (len(seeds) and graph.num_edges)
        found = self._hops(roots, seed) if native else self._with_pyg(roots)
        nodes, groups, rowptr, col, positions, reach, weights = found
        return Batch.sampled(
            graph,
            seeds,
            nodes=torch.from_numpy(nodes),
            csr=CSR(torch.from_numpy(rowptr), torch.from_numpy(col), len(nodes)),
            slots=torch.from_numpy(picked(roots.history.line.order, positions)),
            seed_index=torch.from_numpy(roots.index),
            reach=tuple(reach),
            sample_weight=None if set(self.fanouts) <= {-1} else torch.from_numpy(weights),
            groups=torch.from_numpy(groups),
            cutoffs=torch.from_numpy(roots.cutoffs),
            totals=partial(roots.totals, nodes, groups, graph.block.totals.dtype),
        )

    def _hops(self, roots: Roots, seed: int) -> Drawn:
        count, recent = len(roots.nodes), self.strategy == "recent"
        nodes, groups, firsts = roots.nodes, [np.arange(count)], np.arange(count + 1)[None]
        frontier, states = nodes, np.empty(0, np.uint64)
        hops = [tuple(np.empty(0, t) for t in (np.int64, np.int32, np.int64, np.float32))]
        for fanout in self.fanouts:
            own = groups[-1]
            starts, ends = roots.visible(frontier, own)
            if not recent:
                times = roots.high[own].view(np.uint64)
                states = kernels.states_of(backends.key(seed), roots.nodes[own], times, frontier)
            offsets = roots.offsets[own]
            counts, positions, weights = kernels.draw_between(
                starts + offsets, ends + offsets, roots.hidden, states, fanout, recent
            )
            if len(roots.hidden):
                positions -= np.repeat(offsets, counts)
            edges = np.append(0, counts.cumsum())[firsts[-1] - firsts[-1, 0]]
            sources = picked(roots.history.sources, positions)
            col, frontier, following = kernels.renumber_apart(nodes, firsts, sources, edges)
            nodes, firsts = np.append(nodes, frontier), np.vstack([firsts, following])
            groups.append(np.repeat(groups[0], np.diff(following)))
            hops.append((counts, col, positions, weights))
        counts, col, positions, weights = map(np.concatenate, zip(*hops, strict=True))
        rowptr = np.full(len(nodes) + 1, len(col), np.int64)
        rowptr[: len(counts) + 1] = np.append(0, counts.cumsum())
        reach = firsts[:, -1].tolist()
        return nodes, np.concatenate(groups), rowptr, col, positions, reach, weights

    def _with_pyg(self, roots: Roots) -> Drawn:
        if len(roots.hidden):
            raise InputError("pyg-lib cannot hide edges before the cut-off. Leave backend out.")
        history = roots.history
        times, ranks = history.cached("ranks", lambda: np.unique(history.times, False, True))
        col = history.cached("wide_sources", lambda: torch.from_numpy(history.sources).long())
        bounds = times.searchsorted(roots.high)
        nodes, groups, rowptr, *rest = backends.latest_with_pyg(
            history.line.rowptr, col, torch.from_numpy(ranks), roots.nodes, bounds, self.fanouts
        )
        rows = np.flatnonzero(counts := np.diff(rowptr))
        starts, ends = roots.visible(nodes[rows], groups[rows])
        weights = np.repeat((ends - starts) / counts[rows], counts[rows]).astype(np.float32)
        return nodes, groups, rowptr, *rest, weights  # type: ignore[return-value]
