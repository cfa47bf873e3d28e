"""What tasks and samplers say to each other, so that neither imports the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.cache import Cached
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.validate import as_indices, as_tensor, check_nodes

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


class Seeds:
    """The nodes whose vectors a step needs.

    Args:
        nodes: ``[seeds]`` indices into the graph that is sampled. Repeats are allowed.
        time: ``[seeds]`` cut-off times, for samplers that declare ``respects_time``.
        hide: Ids (``e_id``) of edges that must carry no message and count in no degree. With
            ``time`` also ``[seeds, ids]``, padded with -1, to hide each row from its own seed only.
        targets: Tensors that the objective reads back as ``batch.targets``.

    Attributes:
        region: The nodes that the sampler proposed for this step, which the loader passes back.
        kept: The positions in the proposal's items, if the task uses only some of them.
        items: The positions in the stage of the items that the step scores, which the loader notes.
    """

    def __init__(
        self,
        nodes: Any,
        time: Any = None,
        hide: Any = None,
        targets: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.nodes = as_indices("Seeds.nodes", nodes)
        self.time = None if time is None else as_tensor("Seeds.time", time)
        self.hide = None if hide is None else self._checked_hide(as_tensor("Seeds.hide", hide))
        self.targets = dict(targets or {})
        self.region: Tensor | None = None
        self.kept: Tensor | None = None
        self.items: Tensor | None = None
        if self.time is not None and self.time.shape != self.nodes.shape:
            raise InputError(
                f"Seeds.time has shape {list(self.time.shape)} for {len(self.nodes)} seeds. "
                "Give one time for each seed."
            )

    def _checked_hide(self, hide: Tensor) -> Tensor:
        if self.time is not None and hide.dim() == 2 and len(hide) == len(self.nodes):
            return as_indices("Seeds.hide", hide.flatten()).view(hide.shape)
        return as_indices("Seeds.hide", hide)

    def __len__(self) -> int:
        return len(self.nodes)


@dataclass(frozen=True, eq=False)
class Stage(Cached):
    """One part of a split.

    Attributes:
        name: ``train``, ``val``, ``test`` or ``predict``.
        graph: The message graph: all that an encoder may see in this stage.
        items: ``[items, ...]`` nodes of ``graph`` (or pairs, or graphs) that are scored.
        targets: ``[items, ...]`` tensors, such as the labels of these items and no others.
        step_items: The most items in a step of evaluation, where each needs much memory.
        of_graphs: The same as ``kind="graph"``.
        needs_edges: Whether evaluation makes views of its batches, so that it must sample where
            it would otherwise go layer by layer.
        kind: What an item is: a ``node``, a ``link`` (a pair of nodes) or a ``graph`` of a
            collection. If a task does not declare it, it follows from ``items`` and ``of_graphs``.
    """

    name: str
    graph: "Graph"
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
        ends = self.items.view(len(self), -1)

        def by_node() -> CSR:
            size = self.graph.num_nodes
            check_nodes("Stage.items", ends, size)
            return CSR.from_pairs(ends[:, 0], torch.arange(len(self)), size, len(self))[0]

        def positions() -> Tensor | None:
            """Where no node has two items, one number a node is enough, and faster."""
            rows = by_node()
            if rows.counts.max() > 1:
                return None
            return torch.full((rows.num_rows,), -1).int().index_put_((rows.row,), rows.col)

        if (single := self.cached("positions", positions)) is None:
            found = self.cached("by_node", by_node).take(region)[0].col.long()
        else:
            places = single.numpy().take(region.numpy())
            found = torch.from_numpy(places[places >= 0].astype(np.int64))
        return found[torch.isin(ends[found, 1:], region).all(1)] if ends.shape[1] > 1 else found


@dataclass(frozen=True, eq=False)
class Proposal:
    """What a sampler offers a task for one step.

    Attributes:
        items: Positions in the stage's items.
        share: The factor on this step's mean loss that keeps ranks with unequal counts exact.
            A rank with nothing to do gets one item at share 0.
        region: The nodes that the step will see, if the sampler chooses them before the items.
        weights: ``[items]`` factors on the items' losses, where some are drawn more often.
        whole_graph: Whether the step will see all nodes, so that the graph is its region.
    """

    items: Tensor
    share: float = 1.0
    region: Tensor | None = None
    weights: Tensor | None = None
    whole_graph: bool = False
