"""The record behind a mini-batch: which nodes and edges of a graph it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.graph import timeline
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.devices import fits, placed
from lightning_gnn.graph.features import Features, LazyRows, moved
from lightning_gnn.graph.rows import gathered

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


@dataclass(frozen=True, eq=False)
class Cut:
    """All that a ``Batch`` computes its attributes from. ``Batch.sampled`` explains the fields.

    ``block``, ``features``, ``seed_index`` and ``targets`` move to a device. The graph, the
    indices into it and the cut-offs stay on the CPU.
    """

    graph: "Graph"
    block: Block
    features: Features | None
    nodes: Tensor | None = None  # None: all, in order
    slots: Tensor | None = None  # None: all, in order
    hidden: Tensor | None = None  # the graph's slots that carry no message and count in no degree
    reach: tuple[int, ...] | None = None
    seed_index: Tensor | None = None  # None: every node is a seed
    targets: dict[str, Tensor] = field(default_factory=dict)
    groups: Tensor | None = None
    cutoffs: Tensor | None = None
    lookup: Callable[..., Tensor] | None = None
    seed_rows: int | None = None  # computed before a move, since reading it later would wait

    @property
    def device(self) -> torch.device:
        return self.block.csr.device

    def gather(self, values: Tensor, index: Tensor | None = None) -> Tensor:
        """Some rows (None: all) of one of the graph's attributes, on the batch's device."""
        return placed(values if index is None else gathered(values, index), self.device)

    def edge_index(self) -> Tensor:
        csr = self.block.csr
        edge_index = csr.rowptr.new_empty(2, csr.num_edges)
        edge_index[0], edge_index[1] = csr.col, csr.row
        return edge_index

    def edge_ages(self) -> Tensor:
        times = timeline.arrivals(self.graph)
        if self.slots is not None:
            times = times[self.slots.numpy()]
        if self.cutoffs is None:
            cutoffs = timeline.after_all(self.graph)
        else:
            rows = (self.block.csr.host or self.block.csr).row.cpu()
            cutoffs = self.cutoffs[self.groups][rows].numpy()
        return self.gather(torch.from_numpy(cutoffs - times).float())

    def rows_to_last_seed(self) -> int:
        if self.seed_rows is not None:
            return self.seed_rows
        if self.seed_index is None:
            return self.block.num_dst
        return int(self.seed_index.max()) + 1 if len(self.seed_index) else 0

    def keep_edges(self, mask: Tensor) -> "Cut":
        """Only the edges where ``mask`` is true. The others become hidden."""
        slots = torch.arange(len(mask)) if self.slots is None else self.slots
        keep = mask.cpu()
        hidden = slots[~keep] if self.hidden is None else torch.cat([self.hidden, slots[~keep]])
        block = self.block.keep(mask.to(self.device))
        return replace(self, block=block, slots=slots[keep], hidden=hidden)

    def to(self, device: torch.device) -> "Cut":
        return replace(
            self,
            block=self.block.to(device),
            features=None if self.features is None else self._move_features(self.features, device),
            seed_index=None if self.seed_index is None else placed(self.seed_index, device),
            targets={name: placed(values, device) for name, values in self.targets.items()},
            seed_rows=self.rows_to_last_seed(),
        )

    def _move_features(self, x: Features, device: torch.device) -> Features:
        """The graph's features stay on a GPU if they fit, and rows are then gathered there."""
        store: Any = self.graph.features

        def move_store() -> Any:
            # A plain copy avoids pinned memory, which torch never gives back.
            is_plain = device.type == "cuda" and isinstance(store, Tensor)
            return store.to(device) if is_plain else moved(store, device)

        if x is store:
            return self.graph.cached(("x", device), move_store)
        if (
            isinstance(x, LazyRows)
            and x.store is store
            and self.graph.cached(("fits", device), lambda: fits(store, device))
        ):
            return LazyRows(self.graph.cached(("x", device), move_store), placed(x.index, device))
        return moved(x, device)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cut":
        return self  # so that cloning a batch does not copy the whole graph
