"""The record behind a mini-batch: which nodes and edges of a graph it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import kernels, timeline
from lightning_gnn.graph.block import LOOP_COUNT, Block
from lightning_gnn.graph.csr import CSR, without_hidden
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features
from lightning_gnn.graph.inputs import DIFFERENTIABLE, differentiable_inputs
from lightning_gnn.graph.residence import features_on
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.tracing import tracing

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
    edge_attrs: dict[str, Tensor] = field(default_factory=dict)  # those that replace the graph's
    fetched: dict[str, Tensor] = field(default_factory=dict)  # the graph's, from other machines
    seeds_lead: bool = False  # on a GPU: the seeds are the first rows, which saves gathering them

    @property
    def device(self) -> torch.device:
        return self.block.csr.device

    def measure(self, csr: CSR | None = None) -> None:
        """Let the CSR, or this copy of it on the CPU, note the sizes that the layers need."""
        if not tracing():
            graph = self.graph
            has_loops = graph.cached(
                "has_loops", lambda: bool(graph.block.totals[:, LOOP_COUNT].any())
            )
            (csr or self.block.csr)._measure(self.reach, has_loops)

    def gather(self, values: Tensor, index: Tensor | None = None) -> Tensor:
        """Some rows (None: all) of one of the graph's attributes, on the batch's device."""
        return placed(values if index is None else gathered(values, index), self.device)

    def edge_index(self) -> Tensor:
        csr = self.block.csr
        if csr._is_readable:
            return kernels.on_tensors(kernels.coordinates, csr.rowptr, csr.col)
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
        edge_attrs = {name: values[keep] for name, values in self.edge_attrs.items()}
        cut = replace(self, block=block, slots=slots[keep], hidden=hidden, edge_attrs=edge_attrs)
        return replace(cut, fetched={name: values[keep] for name, values in self.fetched.items()})

    def with_inputs(self, x: Features | None = None, **per_edge: Tensor | None) -> "Cut":
        """With other features, and another ``edge_weight``, ``edge_attr`` or ``edge_mask``."""
        block, edge_attrs = self.block, {k: v for k, v in per_edge.items() if v is not None}
        if x is not None and (len(x.shape) != 2 or x.shape[0] != block.num_src):
            raise InputError(f"x has shape {list(x.shape)}. Give [{block.num_src}, features].")
        for name, values in edge_attrs.items():
            count, is_one_number = block.csr.num_edges, name != "edge_attr"
            if values.shape[:1] != (count,) or (is_one_number and values.numel() != count):
                raise InputError(f"{name} has shape {list(values.shape)}. Give {count} rows.")
        if "edge_weight" in edge_attrs:
            block = block.reweighted(edge_attrs["edge_weight"].flatten())
        if "edge_mask" in edge_attrs:
            block = block.masked(edge_attrs["edge_mask"].flatten())
        features = self.features if x is None else x
        return replace(
            self, block=block, features=features, edge_attrs=self.edge_attrs | edge_attrs
        )

    @torch.compiler.disable
    def induced(self) -> "Cut":
        """With every edge among its nodes that is not hidden. ``nodes`` must be set."""
        assert self.nodes is not None
        if self.edge_attrs and not self.graph.remembered(DIFFERENTIABLE):
            raise InputError(
                "The encoder takes all edges among a batch's nodes, and only the sampled ones have "
                "the new attributes. Replace them in batch.induced()."
            )
        csr, slots = without_hidden(*self.graph.csr.among(self.nodes), self.hidden)
        weight = self.graph.block.weight
        if weight is not None:
            weight = self.gather(weight, slots)
        block = Block(csr.to(self.device), self.block.totals.detach(), weight)
        cut = replace(self, block=block, slots=slots, reach=None, edge_attrs={}, fetched={})
        per_edge = differentiable_inputs(self.graph, self.nodes, slots)
        return cut.with_inputs(**per_edge | {"x": None}) if per_edge else cut  # type: ignore[arg-type]

    def with_gradients(self) -> "Cut":
        """With the graph's tensors that need a gradient in place of their stored copies."""
        inputs = differentiable_inputs(self.graph, self.nodes, self.slots)
        return self.with_inputs(**inputs) if inputs else self

    def to(self, device: torch.device) -> "Cut":
        return replace(
            self,
            block=self.block.to(device),
            features=None
            if self.features is None
            else features_on(device, self.features, self.graph),
            seed_index=None if self.seed_index is None else placed(self.seed_index, device),
            targets={name: placed(values, device) for name, values in self.targets.items()},
            seed_rows=self.rows_to_last_seed(),
            seeds_lead=device.type != "cpu" and self._has_seeds_first(),
        )

    def _has_seeds_first(self) -> bool:
        index = self.seed_index
        return index is not None and index.is_cpu and index.equal(torch.arange(len(index)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cut":
        return self  # so that cloning a batch does not copy the whole graph
