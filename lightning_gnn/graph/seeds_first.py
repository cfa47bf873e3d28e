"""The attributes of ``NeighborLoader``'s batches that rely on the order of the nodes."""

from itertools import pairwise

import torch
from torch_geometric.data import Data

from lightning_gnn.errors import InputError
from lightning_gnn.graph.cut import Cut


class SeedsNotFirst(InputError):
    """A batch was asked for a count that would pick the wrong rows."""


class SeedsFirst(Data):
    """Gives PyG's counts where they are right, and raises an error where they cannot be."""

    _cut: Cut

    @property
    def batch_size(self) -> int:
        """The number of seeds, if they are the first nodes, as ``out[:batch_size]`` needs."""
        if "batch_size" in self:
            return self["batch_size"]
        index = self._cut.seed_index
        if index is None:
            return self._cut.block.num_dst
        if not torch.equal(index, torch.arange(len(index), device=index.device)):
            raise SeedsNotFirst(
                "The seeds are not the first nodes of this batch, so out[:batch.batch_size] would "
                "take the rows of other nodes. Use batch.at_seeds(out), which suits every sampler, "
                "or len(batch.seed_index) for their number."
            )
        return len(index)

    @property
    def num_sampled_nodes(self) -> list[int]:
        """The number of seeds, and then of the nodes that each hop added."""
        return [last - first for first, last in pairwise([0, *self._reach()])]

    @property
    def num_sampled_edges(self) -> list[int]:
        """The number of edges that each hop added."""
        csr = self._cut.block.csr
        return (csr.host or csr).rowptr[[0, *self._reach()[:-1]]].diff().tolist()

    def _reach(self) -> tuple[int, ...]:
        if self._cut.reach is None:
            raise SeedsNotFirst(
                "The nodes of this batch are not ordered by hop, so there is nothing to trim. Pass "
                "the counts only if batch.reach is not None, as under the sampler neighbor."
            )
        return self._cut.reach
