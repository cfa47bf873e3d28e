"""What tasks and samplers say to each other, so that neither imports the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.validate import as_indices, as_tensor

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


class Seeds:
    """The nodes whose vectors a step needs.

    Args:
        nodes: ``[seeds]`` indices into the graph that is sampled. Repeats are allowed.
        time: ``[seeds]`` cut-off times, for samplers that declare ``respects_time``.
        hide: Ids (``e_id``) of edges that must carry no message and count in no degree.
        targets: Tensors that the objective reads back as ``batch.targets``.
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
        self.hide = None if hide is None else as_indices("Seeds.hide", hide)
        self.targets = dict(targets or {})
        if self.time is not None and self.time.shape != self.nodes.shape:
            raise InputError(
                f"Seeds.time has shape {list(self.time.shape)} for {len(self.nodes)} seeds. "
                "Give one time for each seed."
            )

    def __len__(self) -> int:
        return len(self.nodes)


@dataclass(frozen=True, eq=False)
class Stage:
    """One part of a split.

    Attributes:
        name: ``train``, ``val``, ``test`` or ``predict``.
        graph: The message graph: all that an encoder may see in this stage.
        items: ``[items, ...]`` nodes of ``graph`` (or pairs, or graphs) that are scored.
        targets: ``[items, ...]`` tensors, such as the labels of these items and no others.
    """

    name: str
    graph: "Graph"
    items: Tensor
    targets: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.items)


@dataclass(frozen=True, eq=False)
class Proposal:
    """What a sampler offers a task for one step.

    Attributes:
        items: Positions in the stage's items.
        share: The factor on this step's mean loss that keeps ranks with unequal counts exact.
            A rank with nothing to do gets one item at share 0.
    """

    items: Tensor
    share: float = 1.0
