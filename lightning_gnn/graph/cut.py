"""Where a batch lies in its graph, and how that moves to a device."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.graph import features as forms
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.devices import fits, placed
from lightning_gnn.graph.features import Features, LazyRows
from lightning_gnn.graph.rows import gathered

if TYPE_CHECKING:
    from lightning_gnn.graph.batch import Batch
    from lightning_gnn.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Cut:
    """What a batch is made from. Its indices and cut-offs stay on the CPU."""

    graph: "Graph"
    block: Block
    features: Features | None
    nodes: Tensor | None = None  # None: all, in order
    slots: Tensor | None = None  # None: all, in order
    hidden: Tensor | None = None
    reach: tuple[int, ...] | None = None
    seed_index: Tensor | None = None
    targets: dict[str, Tensor] = field(default_factory=dict)
    groups: Tensor | None = None
    lookup: Callable[[Any, "Batch"], Tensor] | None = None
    cutoffs: Tensor | None = None  # of each group
    seed_rows: int | None = None  # known once it has moved

    def gather(self, values: Tensor, index: Tensor | None) -> Tensor:
        rows = values if index is None else gathered(values, index)
        return placed(rows, self.block.csr.device)

    def edge_index(self) -> Tensor:
        csr = self.block.csr
        pairs = csr.rowptr.new_empty(2, csr.num_edges)
        pairs[0], pairs[1] = csr.col, csr.row
        return pairs

    def rows_to_last_seed(self) -> int:
        index = self.seed_index
        if index is None or self.seed_rows is not None:
            return self.block.num_dst if self.seed_rows is None else self.seed_rows
        return int(index.max()) + 1 if len(index) else 0

    def to(self, device: torch.device) -> "Cut":
        return replace(
            self,
            block=self.block.to(device),
            features=None if self.features is None else _moved(self.features, self.graph, device),
            seed_index=None if self.seed_index is None else placed(self.seed_index, device),
            targets={name: placed(values, device) for name, values in self.targets.items()},
            seed_rows=self.rows_to_last_seed(),
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cut":
        return self


def _moved(x: Features, graph: "Graph", device: torch.device) -> Features:
    """A graph's features stay on a GPU if they fit, and rows are then gathered there."""
    if x is graph.features:
        return graph.cached(("x", device), partial(_whole, x, device))
    if isinstance(x, LazyRows) and x.store is graph.features:
        stays = graph.cached(("fits", device), partial(fits, x.store, device))
        if stays:
            store = graph.cached(("x", device), partial(_whole, x.store, device))
            return LazyRows(store, placed(x.index, device))
    return forms.moved(x, device)


def _whole(x: Any, device: torch.device) -> Any:
    """Not through pinned memory, which torch never gives back."""
    return (
        x.to(device) if device.type == "cuda" and isinstance(x, Tensor) else forms.moved(x, device)
    )
