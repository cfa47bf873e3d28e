"""What a task asks of a sampler for one step."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.validate import as_indices, as_tensor


class Seeds:
    """The nodes whose embeddings one step needs. A sampler builds the mini-batch around them.

    They are one mini-batch of ``NeighborLoader``'s ``input_nodes`` and ``input_time``, or DGL's
    seed nodes. Every task asks in this form, which is why any sampler serves any task: the seeds
    are the labelled nodes in node classification, the ends of the positive and negative pairs in
    link prediction, and all nodes of some graphs in graph classification. An encoder returns one
    row for each seed, in this order.

    Args:
        nodes: ``[seeds]`` indices into the graph that is sampled. Repeats are allowed.
        time: ``[seeds]`` cut-off times, for samplers that declare ``respects_time``.
        hide: Ids (``e_id``) of edges that must carry no message and count in no degree, such as
            the links that the step predicts. With ``time`` it may also be ``[seeds, ids]``, padded
            with -1, to hide each row from its own seed only.
        targets: Tensors that the objective reads back as ``batch.targets``.

    Attributes:
        region: The nodes that the sampler proposed for this step, which the loader passes back.
        kept: The positions in the proposal's items, if the task uses only some of them.
        items: The positions in the stage of the items that the step scores, which the loader notes.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]])
        >>> batch = graph.as_batch(Seeds([1, 2], hide=[1]))  # to score 1 -> 2 without seeing it
        >>> batch.edge_index.tolist()
        [[2, 0], [0, 1]]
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
        self._known_slots: tuple[Tensor, Tensor] | None = None  # ``hide``, and its slots
        if self.time is not None and self.time.shape != self.nodes.shape:
            raise InputError(
                f"Seeds.time has shape {list(self.time.shape)} for {len(self.nodes)} seeds. "
                "Give one time for each seed."
            )

    def _checked_hide(self, hide: Tensor) -> Tensor:
        if self.time is not None and hide.dim() == 2 and len(hide) == len(self.nodes):
            return as_indices("Seeds.hide", hide.flatten()).view(hide.shape)
        return as_indices("Seeds.hide", hide)

    def _hidden_slots(self, graph: Any) -> Tensor:
        """``graph.slots_of(hide)``, without an index of all edges if the task has found them."""
        if self._known_slots is not None and self._known_slots[0] is self.hide:
            return self._known_slots[1]
        return graph.slots_of(self.hide)

    def __len__(self) -> int:
        return len(self.nodes)
