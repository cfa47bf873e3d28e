"""What a sampler's batches hold, summed over the steps that were looked at."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.graph import Batch

# Degrees are counted in the bins 0, 1, 2-3, 4-7 and so on.
BINS = 33


def bins_of(degrees: Array) -> Array:
    return np.frexp(np.rint(degrees))[1]


def bin_name(index: int) -> str:
    return str(index) if index < 2 else f"{2 ** (index - 1)}-{2**index - 1}"


def degrees_of(batch: Batch) -> tuple[Array, Array]:
    """``[nodes]`` the incoming edges in the batch, and in its graph less hidden and later ones."""
    block = batch.block
    return block.csr.counts.cpu().numpy(), block.degree().round().long().cpu().numpy()


class BatchStatistics:
    """Means over batches. One that was not drawn hop by hop counts as one layer."""

    def __init__(self) -> None:
        self.count = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._layers: dict[str, Array] = {}

    def add(self, batch: Batch) -> None:
        (drawn, true), reach = degrees_of(batch), batch.reach
        nodes, edges, seeds = len(drawn), int(drawn.sum()), len(batch.seed_index)
        found: dict[str, float] = {"seeds": seeds, "nodes": nodes, "edges": edges}
        distinct = nodes
        if batch.batch is not None:  # subgraphs that are kept apart may share nodes
            distinct = len(np.unique(batch.graph_nodes.numpy()))
        named = nodes if reach is None else seeds + edges
        found["duplicate_ratio"] = max(0, 1 - distinct / max(1, named))
        layers = {"all_layers": nodes} if reach is None else {}
        ends = (0, *(reach or ()))
        for hop in range(1, len(ends) - 1):
            found[f"hop_{hop}/nodes"] = ends[hop + 1] - ends[hop]
            found[f"hop_{hop}/edges"] = int(drawn[ends[hop - 1] : ends[hop]].sum())
            layers[f"layer_{len(ends) - 1 - hop}"] = ends[hop]
        for name, value in found.items():
            self._sums[name] += value
        for name, end in layers.items():
            own, whole = drawn[:end], true[:end]
            counts = self._layers.setdefault(name, np.zeros((3, BINS), np.int64))
            counts[0] += np.bincount(bins_of(own), minlength=BINS)
            counts[1] += np.bincount(bins_of(whole), minlength=BINS)
            counts[2, :3] += own.sum(), whole.sum(), (own < whole).sum()
        self.count += 1

    def means(self) -> dict[str, float]:
        """Of a batch."""
        return {name: total / self.count for name, total in self._sums.items()}

    def layers(self) -> dict[str, dict[str, Any]]:
        """For the nodes that each layer computes, their degrees in the batch and in the graph."""
        found = {}
        for name, counts in sorted(self._layers.items()):
            nodes, used = max(1, int(counts[0].sum())), np.flatnonzero(counts[:2].any(0))
            shown = range(used.max(initial=0) + 1)
            found[name] = {
                "bins": list(map(bin_name, shown)),
                "sampled": (counts[0, shown] / nodes).tolist(),
                "true": (counts[1, shown] / nodes).tolist(),
                "mean_sampled": int(counts[2, 0]) / nodes,
                "mean_true": int(counts[2, 1]) / nodes,
                "truncated": int(counts[2, 2]) / nodes,
            }
        return found
