"""The sizes and degrees of a sampler's mini-batches, averaged over those that were observed."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph import Batch

# Degrees are counted in the bins 0, 1, 2-3, 4-7 and so on.
BINS = 33


def bins_of(degrees: Array) -> Array:
    """The bin of each degree, which is the number of its binary digits."""
    return np.frexp(np.rint(degrees))[1]


def bin_name(index: int) -> str:
    """The degrees in a bin, such as ``4-7``."""
    return str(index) if index < 2 else f"{2 ** (index - 1)}-{2**index - 1}"


def degrees_of(batch: Batch) -> tuple[Array, Array]:
    """``[nodes]`` in-degrees in the mini-batch, and in its graph without hidden and later edges."""
    block = batch.block
    return block.csr.counts.cpu().numpy(), block.degree().round().long().cpu().numpy()


class BatchStatistics:
    """Running means over mini-batches. One that was not sampled hop by hop counts as one layer.

    Attributes:
        count: How many mini-batches were added.
    """

    def __init__(self) -> None:
        self.count = 0
        self._sums: Any = Counter()
        # By layer: the histograms of the sampled and of the true degrees, and three totals.
        self._histograms: dict[str, Array] = defaultdict(lambda: np.zeros((2, BINS), np.int64))
        self._totals: dict[str, Array] = defaultdict(lambda: np.zeros(3, np.int64))

    def add(self, batch: Batch) -> None:
        """Count one mini-batch."""
        sampled, true = degrees_of(batch)
        nodes = len(sampled)
        edges = int(sampled.sum())
        seeds = len(batch.seed_index)
        distinct = nodes
        if batch.batch is not None:  # Disjoint subgraphs may hold copies of one node.
            distinct = len(np.unique(batch.graph_nodes.numpy()))
        drawn = nodes if batch.reach is None else seeds + edges
        duplicate_ratio = max(0, 1 - distinct / max(1, drawn))
        self._sums.update(seeds=seeds, nodes=nodes, edges=edges, duplicate_ratio=duplicate_ratio)
        self.count += 1
        if batch.reach is None:
            self._add_layer("all_layers", sampled, true)
            return
        ends = (0, *batch.reach)  # The nodes before ends[hop] receive that hop's edges.
        for hop in range(1, len(batch.reach)):
            start, end, next_end = ends[hop - 1 : hop + 2]
            self._sums[f"hop_{hop}/nodes"] += next_end - end
            self._sums[f"hop_{hop}/edges"] += int(sampled[start:end].sum())
            self._add_layer(f"layer_{len(batch.reach) - hop}", sampled[:end], true[:end])

    def _add_layer(self, name: str, sampled: Array, true: Array) -> None:
        self._histograms[name] += [np.bincount(bins_of(d), minlength=BINS) for d in (sampled, true)]
        self._totals[name] += sampled.sum(), true.sum(), (sampled < true).sum()

    def means(self) -> dict[str, float]:
        """The seeds, nodes, edges and duplicate ratio of a mini-batch, and what each hop adds."""
        return {name: total / self.count for name, total in self._sums.items()}

    def layers(self) -> dict[str, dict[str, Any]]:
        """For the nodes that each layer computes, their sampled and their true degrees."""
        layers = {}
        for name, histograms in sorted(self._histograms.items()):
            nodes = max(1, histograms[0].sum())
            bins = range(np.flatnonzero(histograms.any(0)).max(initial=0) + 1)
            sampled, true = (histograms[:, bins] / nodes).tolist()
            mean_sampled, mean_true, truncated = (self._totals[name] / nodes).tolist()
            layers[name] = {
                "bins": list(map(bin_name, bins)),
                "sampled": sampled,
                "true": true,
                "mean_sampled": mean_sampled,
                "mean_true": mean_true,
                "truncated": truncated,
            }
        return layers
