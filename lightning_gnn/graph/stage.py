"""What tasks and samplers exchange about a split, so that neither imports the other."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph.cache import Cached, memoized
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.graph import Graph
from lightning_gnn.graph.validate import check_nodes


@dataclass(frozen=True, eq=False)
class Stage(Cached):
    """One part of a split: the items that are scored, and the graph that may be used for them.

    An **item** is one example: a node, a link or a graph. In PyG's terms, ``graph`` is the ``data``
    of a loader, and ``items`` are its ``input_nodes`` or ``edge_label_index``. What a stage must
    not know, such as held-out links, is not masked later: it is not in the stage's graph at all.

    Attributes:
        name: ``train``, ``val``, ``test`` or ``predict``.
        graph: The message graph: all that an encoder may see in this stage.
        items: ``[items]`` nodes or graphs of ``graph``, or ``[items, 2]`` pairs of nodes.
        targets: ``[items, ...]`` tensors, such as the labels of these items and no others.
        step_items: The most items in a step of evaluation, where each needs much memory.
        of_graphs: The same as ``kind="graph"``.
        needs_edges: Whether evaluation makes views of its mini-batches, so that it must sample
            where it would otherwise use layer-wise inference.
        kind: What an item is: a ``node``, a ``link`` (a pair of nodes) or a ``graph`` of a
            collection. If a task does not declare it, it follows from ``items`` and ``of_graphs``.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import Graph, Stage
        >>> stage = Stage("train", Graph([[0, 1, 2], [1, 2, 3]]), torch.tensor([3, 0]), kind="node")
        >>> len(stage), stage.within(torch.tensor([0, 1])).tolist()
        (2, [1])
    """

    name: str
    graph: Graph
    items: Tensor
    targets: dict[str, Tensor] = field(default_factory=dict)
    step_items: int | None = None
    of_graphs: bool = False
    needs_edges: bool = False
    kind: Literal["node", "link", "graph"] | None = None

    def __post_init__(self) -> None:
        # A plugin may put other items into a built-in task's stage with ``dataclasses.replace``.
        has_pairs = self.items.dim() > 1
        if self.of_graphs:
            object.__setattr__(self, "kind", "graph")
        elif self.kind is None or has_pairs != (self.kind == "link"):
            object.__setattr__(self, "kind", "link" if has_pairs else "node")
        object.__setattr__(self, "of_graphs", self.kind == "graph")

    def __len__(self) -> int:
        return len(self.items)

    def within(self, region: Tensor) -> Tensor:
        """The positions of the items whose nodes all lie in a region of distinct nodes."""
        if (item_of_node := self._item_of_node()) is None:
            inside = self.cached("items_by_node", self._items_by_node).take(region)[0].col.long()
        else:
            items = item_of_node.take(region.numpy())
            inside = torch.from_numpy(items[items >= 0].astype(np.int64))
        ends = self.items.view(len(self), -1)
        return inside[torch.isin(ends[inside, 1:], region).all(1)] if ends.shape[1] > 1 else inside

    def _items_by_node(self) -> CSR:
        """A row for each node, with the items whose first node it is."""
        ends = self.items.view(len(self), -1)
        check_nodes("Stage.items", ends, self.graph.num_nodes)
        positions = torch.arange(len(self))
        return CSR.from_pairs(ends[:, 0], positions, self.graph.num_nodes, len(self))[0]

    @memoized
    def _item_of_node(self) -> np.ndarray | None:
        """``[nodes]`` each node's item or -1, which is faster; None if some node has several."""
        by_node = self._items_by_node()
        if by_node.counts.max() > 1:
            return None
        items = np.full(by_node.num_rows, -1, np.int32)
        items[by_node.row.numpy()] = by_node.col.numpy()
        return items


@dataclass(frozen=True, eq=False)
class Proposal:
    """The items that a sampler offers a task for one step, before any edge is sampled.

    It plays the part of the indices that a torch ``BatchSampler`` yields. The task turns it into
    ``Seeds``, for example by adding negatives to links, and the sampler turns those into a
    ``Batch``. Cluster-GCN and GraphSAINT choose a **region** of nodes first, and offer the items
    that lie in it. The step's loss is

        share · mean(weights · loss of each item)

    Attributes:
        items: Positions in the stage's items.
        share: The factor on this step's mean loss, which keeps the gradient exact where steps or
            ranks have unequal numbers of items. A rank with nothing to do gets one item at share 0.
        region: The nodes that the step will see, if the sampler chooses them before the items.
        weights: ``[items]`` factors on the items' losses, where some are drawn more often.
        whole_graph: Whether the step will see all nodes, so that the graph is its region.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import Graph, Stage
        >>> from lightning_gnn.samplers import NeighborSampler
        >>> stage = Stage("train", Graph([[0, 1], [1, 2]]), torch.arange(3))
        >>> [len(step.items) for step in NeighborSampler(batch_size=2).plan(stage, seed=0)]
        [2, 1]
    """

    items: Tensor
    share: float = 1.0
    region: Tensor | None = None
    weights: Tensor | None = None
    whole_graph: bool = False
