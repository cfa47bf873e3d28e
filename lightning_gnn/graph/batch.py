"""What an encoder sees in one step."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_gnn._support import clock
from lightning_gnn.errors import InputError
from lightning_gnn.graph import features as forms
from lightning_gnn.graph import timeline
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.cut import Cut
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features
from lightning_gnn.graph.lazy import LazyMapping
from lightning_gnn.graph.relations import drawn_degrees, relation_degrees
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.seeds import Seeds

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


class Batch(Data):
    """A part of a graph: a PyG ``Data``, plus the structure that the fast layers use.

    ``x``, ``edge_index``, ``n_id``, ``e_id`` and the graph's attributes are gathered when they
    are first read. Edges are sorted by destination. Change them with :meth:`replace`.

    Attributes:
        loss_share: The factor on the step's mean loss; 0 for a step that only keeps ranks in time.
        loss_weights: ``[items]`` the sampler's factors on the items' losses, or None.
        step_seed: Seeds the step's dropout.
        asked: The seeds that a loader made this batch for.
    """

    _cut: Cut
    loss_share: float = 1.0
    loss_weights: Tensor | None = None
    step_seed: int | None = None
    asked: Seeds | None = None

    @classmethod
    def whole(cls, graph: "Graph", seeds: Seeds | None) -> "Batch":
        """All of ``graph``. Call ``graph.as_batch(seeds)``, which checks the seeds."""
        if seeds is None:
            return cls._of(Cut(graph, graph.block, graph.features))
        cut = Cut(graph, graph.block, graph.features, seed_index=seeds.nodes, targets=seeds.targets)
        if seeds.hide is None:
            return cls._of(cut)
        keep = torch.ones(graph.num_edges, dtype=torch.bool)
        keep[graph.slots_of(seeds.hide)] = False
        return cls._of(cut).replace(keep_edges=keep)

    @classmethod
    def sampled(
        cls,
        graph: "Graph",
        seeds: Seeds,
        *,
        nodes: Tensor,
        csr: CSR,
        slots: Tensor,
        seed_index: Tensor,
        reach: tuple[int, ...] | None = None,
        sample_weight: Tensor | Callable[[Block], Tensor] | None = None,
        groups: Tensor | None = None,
        cutoffs: Tensor | None = None,
        totals: Callable[[], Tensor] | None = None,
    ) -> "Batch":
        """The batch for what a sampler drew.

        Args:
            graph: The graph that was sampled.
            seeds: The seeds that were asked for.
            nodes: The graph's index of each node of the batch.
            csr: The edges, square over ``nodes``, without those of ``seeds.hide``.
            slots: The graph's slot of each edge.
            seed_index: The position of each seed in ``nodes``.
            reach: ``reach[k]`` nodes, the first ones, are within ``k`` hops of the seeds.
                None for a subgraph in which every layer computes every node.
            sample_weight: How many edges of the graph each edge stands for, or the function
                that tells it from the batch's edges and degrees.
            groups: Where the batch is several separate subgraphs, which one each node is in.
            cutoffs: The cut-off time of each group.
            totals: With ``cutoffs``, makes ``Block.totals`` as of them, without hidden edges.
        """
        if (cutoffs is None) != (totals is None) or (seeds.time is not None and cutoffs is None):
            raise InputError(
                "Whole-graph degrees would tell of edges after the seeds' cut-offs. Pass cutoffs, "
                "groups and totals to Batch.sampled, or derive the sampler from TemporalSampler."
            )
        whole, hidden = graph.block, None if totals else graph.slots_of(seeds.hide)
        degrees = totals or whole.totals_without(hidden, nodes)  # type: ignore[arg-type]
        weight = None if whole.weight is None else gathered(whole.weight, slots)
        x = None if graph.features is None else forms.take(graph.features, nodes)
        if callable(sample_weight):
            sample_weight = sample_weight(Block(csr, degrees, weight))
        block = Block(csr, degrees, weight, sample_weight)
        cut = Cut(graph, block, x, nodes, slots, hidden, reach, seed_index, seeds.targets, groups)
        return cls._of(replace(cut, cutoffs=cutoffs))

    @classmethod
    def looked_up(
        cls, graph: "Graph", seeds: Seeds, lookup: Callable[[Any, "Batch"], Tensor]
    ) -> "Batch":
        """Only the seeds, whose vectors an encoder gets from ``lookup(encoder, batch)``."""
        nodes, count = seeds.nodes, len(seeds)
        block = Block(CSR(nodes.new_zeros(count + 1), nodes[:0], count), graph.block.totals[nodes])
        cut = Cut(graph, block, None, nodes, nodes[:0], targets=seeds.targets, lookup=lookup)
        return cls._of(cut)

    @classmethod
    def _of(cls, cut: Cut) -> "Batch":
        batch = cls()
        batch._store.__dict__["_mapping"] = LazyMapping()
        batch._point_at(cut)
        return batch

    def _point_at(self, cut: Cut) -> None:
        self.__dict__["_cut"] = cut
        graph, mapping = cut.graph, self._store._mapping
        per_node = {"n_id": graph.n_id, "batch": graph.graph_index, **graph.node_attrs}
        per_edge = {"e_id": graph.e_id, **graph.edge_attrs}
        mapping["num_nodes"] = cut.block.num_src
        mapping.recipes["edge_index"] = cut.edge_index
        if cut.features is not None:
            mapping.recipes["x"] = partial(forms.widened, cut.features)
        for attributes, index in ((per_node, cut.nodes), (per_edge, cut.slots)):
            for name, values in attributes.items():
                if values is not None:
                    mapping.recipes[name] = partial(cut.gather, values, index)
        if cut.groups is not None:
            mapping.recipes["batch"] = partial(cut.gather, cut.groups, None)

    @property
    def lookup(self) -> Callable[[Any, "Batch"], Tensor] | None:
        """In evaluation layer by layer, where the seeds' vectors come from."""
        return self._cut.lookup

    @property
    def graph(self) -> "Graph":
        """The message graph that this batch was cut from."""
        return self._cut.graph

    @property
    def graph_nodes(self) -> Tensor:
        """``[nodes]`` on the CPU: each node's index in :attr:`graph`, which may be a subgraph."""
        return torch.arange(self.num_nodes) if self._cut.nodes is None else self._cut.nodes

    @property
    def graph_slots(self) -> Tensor | None:
        """``[edges]`` on the CPU: each edge's slot in :attr:`graph`. None stands for all."""
        return self._cut.slots

    @property
    def reach(self) -> tuple[int, ...] | None:
        """How many nodes, the first ones, lie within 0, 1, ... hops; None for a subgraph."""
        return self._cut.reach

    @property
    def features(self) -> Features | None:
        """``x`` in its cheapest form: sparse or not yet gathered, unless ``x`` was touched."""
        return self._store._mapping.made.get("x", self._cut.features)

    @property
    def block(self) -> Block:
        """All edges of the batch, in the order of ``edge_index``."""
        if self._cut.lookup is not None:
            raise InputError(
                "The graph is evaluated layer by layer, so this batch holds no edges and serves "
                "only encoder(batch). Set evaluation='whole' (--data.evaluation whole)."
            )
        mapping = self._store._mapping
        for name in mapping.made.keys() & mapping.recipes.keys() & {"edge_index", "edge_weight"}:
            value = mapping.made[name]
            if value.requires_grad or not torch.equal(value, mapping.recipes[name]()):
                raise InputError(
                    f"batch.{name} was changed, which the batch's CSR and degrees cannot follow. "
                    "Use batch.replace(keep_edges=mask), or make a new Graph."
                )
        return self._cut.block

    @property
    def seed_index(self) -> Tensor:
        """``[seeds]`` the position of each seed among the batch's nodes."""
        index, csr = self._cut.seed_index, self._cut.block.csr
        return torch.arange(csr.num_rows, device=csr.device) if index is None else index

    @property
    def seed_rows(self) -> int:
        """How many nodes, the first ones, include all seeds."""
        return self._cut.rows_to_last_seed()

    @property
    def targets(self) -> dict[str, Tensor]:
        """The tensors that the task put into ``Seeds.targets``."""
        return self._cut.targets

    def relation_degrees(self) -> Tensor:
        """``[edges]`` how many edges of the same type reach each one's destination in the graph.

        Under cut-offs, how many the drawn edges of that type stand for.
        """
        cut = self._cut
        if cut.cutoffs is not None:
            return drawn_degrees(cut.block, self.edge_type if "edge_type" in self else None)
        return cut.block.cached(
            "relation_degrees",
            lambda: placed(
                relation_degrees(cut.graph, cut.slots, cut.hidden), cut.block.csr.device
            ),
        )

    @property
    def cutoff(self) -> Tensor | None:
        """``[nodes]`` on the CPU: the time as of which each node is seen, if there is one."""
        cut = self._cut
        return None if cut.cutoffs is None else cut.cutoffs[cut.groups]

    def edge_ages(self) -> Tensor:
        """``[edges]`` the time from each edge to its cut-off, or to just after the graph's last."""
        cut = self._cut

        def make() -> Tensor:
            times, now = timeline.arrivals(cut.graph), self.cutoff
            times = times if cut.slots is None else times[cut.slots.numpy()]
            rows = (cut.block.csr.host or cut.block.csr).row.cpu()
            ends = timeline.after_all(cut.graph) if now is None else now[rows].numpy()
            return placed(torch.from_numpy(ends - times).float(), cut.block.csr.device)

        return cut.block.cached("ages", make)

    def by_graph(self) -> tuple[CSR, Tensor]:
        """A row of nodes for each separate graph of the batch, and ``[nodes]`` each one's row."""
        csr = self._cut.block.csr

        def make() -> tuple[CSR, Tensor]:
            nodes = torch.arange(csr.num_cols, device=csr.device)
            found, index = (nodes * 0 if self.batch is None else self.batch).unique(True, True)
            return CSR.from_pairs(index, nodes, len(found), len(nodes))[0], index

        return self._cut.block.cached("by_graph", make)

    def at_seeds(self, rows: Tensor) -> Tensor:
        """The seeds' rows, in their order."""
        index = self._cut.seed_index
        return rows if index is None else rows.index_select(0, index)

    def blocks(self, layers: int) -> list[Block]:
        """One block for each layer, first layer first, with only the rows that the next needs."""
        block, reach = self.block, self._cut.reach
        if reach is None:
            return [block] * layers
        if layers >= len(reach):
            raise InputError(
                f"The encoder has {layers} layers, but the batch reaches only {len(reach) - 1} "
                f"hops. Give the sampler {layers} fanouts, one for each layer."
            )
        return [
            block.cached(("hop", hop), partial(block.head, reach[hop], reach[hop + 1]))
            for hop in reversed(range(layers))
        ]

    def replace(self, x: Features | None = None, keep_edges: Tensor | None = None) -> "Batch":
        """A view with other features or fewer edges, whose blocks and degrees are right.

        Args:
            x: ``[nodes, features]``.
            keep_edges: A boolean mask over the columns of ``edge_index``.
        """
        cut = replace(self._cut, block=self.block, features=self.features if x is None else x)
        if x is not None and (len(x.shape) != 2 or x.shape[0] != cut.block.num_src):
            raise InputError(f"x has shape {list(x.shape)}. Give [{cut.block.num_src}, features].")
        if keep_edges is not None:
            count = cut.block.csr.num_edges
            if keep_edges.dtype is not torch.bool or keep_edges.shape != (count,):
                raise InputError(f"keep_edges must be a boolean mask over the {count} edges.")
            slots, keep = torch.arange(count) if cut.slots is None else cut.slots, keep_edges.cpu()
            hidden = slots[~keep] if cut.hidden is None else torch.cat([cut.hidden, slots[~keep]])
            block = cut.block.keep(keep_edges.to(cut.block.csr.device))
            cut = replace(cut, block=block, slots=slots[keep], hidden=hidden)
        return self._of(cut)

    def without_features(self) -> "Batch":
        """A view that takes no features along when it moves to a device."""
        return self._of(replace(self._cut, features=None))

    def induced(self) -> "Batch":
        """The same nodes with every edge of the graph between them that is not hidden.

        Under cut-offs it keeps the drawn edges, which are what defines the model there.
        """
        cut, block = self._cut, self.block
        if cut.cutoffs is not None:
            return self._of(replace(cut, features=self.features, reach=None))
        if cut.reach is None or cut.nodes is None:
            return self
        csr, slots = cut.graph.csr.among(cut.nodes)
        if cut.hidden is not None and len(cut.hidden):
            visible = ~torch.isin(slots, cut.hidden)
            csr, slots = csr.keep(visible), slots[visible]
        weight = cut.graph.block.weight
        weight = None if weight is None else cut.gather(weight, slots)
        block = Block(csr.to(block.csr.device), block.totals, weight)
        return self._of(replace(cut, block=block, features=self.features, slots=slots, reach=None))

    def to(self, device: Any, *args: Any, **kwargs: Any) -> "Batch":
        """Move the batch in place, as PyG does. What all batches share is copied only once."""
        device = torch.empty(0, device=device).device
        if device == self._cut.block.csr.device:
            return self
        with clock.section("transfer"):
            return self._to(device)

    def _to(self, device: torch.device) -> "Batch":
        if self.loss_weights is not None:
            self.__dict__["loss_weights"] = placed(self.loss_weights, device)
        made = self._store._mapping.made
        self._point_at(self._cut.to(device))
        made.update({k: placed(v, device) for k, v in made.items() if isinstance(v, Tensor)})
        return self

    def cpu(self, *args: Any) -> "Batch":
        return self.to("cpu")

    def cuda(self, device: int | str | None = None, *args: Any, **kwargs: Any) -> "Batch":
        return self.to("cuda" if device is None else device)

    def for_step(
        self, asked: Seeds, seed: int, share: float, weights: Tensor | None = None
    ) -> "Batch":
        """A copy that carries a step's seeds, its random seed and its factors on the loss."""
        other = copy.copy(self)
        other.__dict__.update(asked=asked, step_seed=seed, loss_share=share, loss_weights=weights)
        return other
