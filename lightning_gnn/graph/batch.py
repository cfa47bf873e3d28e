"""The mini-batch: what an encoder sees in one step."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn._support import clock
from lightning_gnn.errors import InputError
from lightning_gnn.graph.ages import at_cutoffs
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.cut import Cut
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, take, widened
from lightning_gnn.graph.lazy import lazy_attributes, make_lazy
from lightning_gnn.graph.on_demand import materialized, prefetched_attributes
from lightning_gnn.graph.relations import estimated_relation_degrees, relation_degrees
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.seeds import Seeds
from lightning_gnn.graph.seeds_first import SeedsFirst

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


class Batch(SeedsFirst):
    """A mini-batch: the seed nodes of one step, and the part of the graph that is around them.

    It is a PyG ``Data``, like those that ``NeighborLoader`` yields, so any PyG layer runs on
    ``batch.x`` and ``batch.edge_index``. Nodes are numbered from 0, and ``n_id`` and ``e_id``
    lead back to the user's graph. It differs from PyG's in these ways:

    - The seeds need not be the first rows, so use ``batch.at_seeds(out)``. ``batch_size``,
      ``num_sampled_nodes`` and ``num_sampled_edges`` raise an error where they would be wrong.
    - ``x``, ``edge_index`` and the other attributes are gathered when they are first read.
    - The edges are sorted by destination, and are also there as ``block`` and ``blocks(layers)``,
      with whole-graph degrees and sampling weights. The built-in layers read those. To drop
      edges, call ``replace``, since assigning to ``edge_index`` would leave them stale.

    Get one from ``sampler.sample(graph, seeds)``, or for the whole graph from ``graph.as_batch()``.

    Attributes:
        loss_share: The factor on the step's mean loss; 0 for a step that only keeps ranks in sync.
        loss_weights: ``[items]`` the sampler's factors on the items' losses, or None.
        step_seed: The random seed of the step's dropout.
        asked: The ``Seeds`` that a loader sampled this batch for.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import NeighborSampler
        >>> path = Graph([[0, 1, 2], [1, 2, 3]])
        >>> batch = NeighborSampler([5, 5]).sample(path, Seeds([3]))
        >>> batch.n_id.tolist(), batch.edge_index.tolist(), batch.at_seeds(batch.n_id).tolist()
        ([3, 2, 1], [[1, 2], [0, 1]], [3])
    """

    _cut: Cut
    loss_share: float = 1.0
    loss_weights: Tensor | None = None
    step_seed: int | None = None
    asked: Seeds | None = None

    @classmethod
    def whole(cls, graph: "Graph", seeds: Seeds | None) -> "Batch":
        """All of ``graph``. Prefer ``graph.as_batch(seeds)``, which checks the seeds."""
        graph = materialized(graph)
        x = at_cutoffs(graph, graph.features, None)
        if seeds is None:
            return cls._of(Cut(graph, graph.block, x).with_gradients())
        cut = Cut(graph, graph.block, x, seed_index=seeds.nodes, targets=seeds.targets)
        if seeds.hide is not None:
            visible = torch.ones(graph.num_edges, dtype=torch.bool)
            visible[seeds._hidden_slots(graph)] = False
            cut = cut.keep_edges(visible)
        return cls._of(cut.with_gradients())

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
        """Build the batch from the nodes and edges that a sampler drew.

        Args:
            graph: The graph that was sampled.
            seeds: The seeds that were asked for.
            nodes: ``[nodes]`` the index in ``graph`` of each node of the batch.
            csr: The edges between positions in ``nodes``, without those of ``seeds.hide``.
            slots: ``[edges]`` the slot in ``graph`` of each edge.
            seed_index: ``[seeds]`` the position of each seed in ``nodes``.
            reach: The first ``reach[k]`` nodes are those within ``k`` hops of the seeds. None
                for a subgraph, in which every layer computes every node.
            sample_weight: ``[edges]`` how many edges of the graph each edge stands for, or a
                function that computes this from the batch's block.
            groups: ``[nodes]`` each node's subgraph, if the batch consists of separate ones.
            cutoffs: ``[groups]`` the cut-off time of each subgraph.
            totals: With ``cutoffs``, computes ``Block.totals`` as of them, without hidden edges.
        """
        if (cutoffs is None) != (totals is None) or (seeds.time is not None and cutoffs is None):
            raise InputError(
                "Whole-graph degrees would tell of edges after the seeds' cut-offs. Pass cutoffs, "
                "groups and totals to Batch.sampled, or derive the sampler from TemporalSampler."
            )
        whole = graph.block
        hidden = None if totals else seeds._hidden_slots(graph)
        degrees = totals or whole.totals_without(hidden, nodes)  # type: ignore[arg-type]
        weight = None if whole.weight is None else gathered(whole.weight, slots)
        x = None if graph.features is None else take(graph.features, nodes)
        x = at_cutoffs(graph, x, None if cutoffs is None else cutoffs[groups])
        if callable(sample_weight):
            sample_weight = sample_weight(Block(csr, degrees, weight))
        block = Block(csr, degrees, weight, sample_weight)
        where = nodes, slots, hidden, reach, seed_index
        fetched = prefetched_attributes(graph, slots)
        cut = Cut(graph, block, x, *where, seeds.targets, groups, cutoffs, fetched=fetched)
        return cls._of(cut.with_gradients())

    @classmethod
    def looked_up(
        cls, graph: "Graph", seeds: Seeds, lookup: Callable[[Any, "Batch"], Tensor]
    ) -> "Batch":
        """The seeds without edges, for layer-wise inference.

        An encoder gets their embeddings from ``lookup(encoder, batch)``.
        """
        nodes = seeds.nodes
        no_edges = CSR(nodes.new_zeros(len(nodes) + 1), nodes[:0], len(nodes))
        block = Block(no_edges, graph.block.totals[nodes])
        cut = Cut(graph, block, None, nodes, nodes[:0], targets=seeds.targets, lookup=lookup)
        return cls._of(cut)

    @classmethod
    def _of(cls, cut: Cut) -> "Batch":
        cut.measure()
        batch = cls()
        make_lazy(batch)
        batch._attach(cut)
        return batch

    def _attach(self, cut: Cut) -> None:
        """Let the attributes that have not been read yet come from ``cut``."""
        self.__dict__["_cut"] = cut
        graph = cut.graph
        attributes = lazy_attributes(self)
        attributes["num_nodes"] = cut.block.num_src
        attributes.factories["edge_index"] = cut.edge_index
        if cut.features is not None:
            attributes.factories["x"] = partial(widened, cut.features)
        per_node = {"n_id": graph.n_id, "batch": graph.graph_index, **graph.node_attrs}
        per_edge = {"e_id": graph.e_id, **graph.edge_attrs}
        for tensors, index in ((per_node, cut.nodes), (per_edge, cut.slots)):
            for name, values in tensors.items():
                if values is not None:
                    attributes.factories[name] = partial(cut.gather, values, index)
        if cut.groups is not None:
            attributes.factories["batch"] = partial(cut.gather, cut.groups)
        for name, values in (cut.fetched | cut.edge_attrs).items():
            attributes.factories[name] = partial(cut.gather, values)

    @property
    def lookup(self) -> Callable[[Any, "Batch"], Tensor] | None:
        """In layer-wise inference, the function that gives the seeds' embeddings."""
        return self._cut.lookup

    @property
    def graph(self) -> "Graph":
        """The message graph that this batch was sampled from."""
        return self._cut.graph

    @property
    def graph_nodes(self) -> Tensor:
        """``[nodes]`` on the CPU: indices in ``graph``, unlike ``n_id`` if that is a subgraph."""
        return torch.arange(self.num_nodes) if self._cut.nodes is None else self._cut.nodes

    @property
    def graph_slots(self) -> Tensor | None:
        """``[edges]`` on the CPU: each edge's slot in ``graph``. None stands for all of them."""
        return self._cut.slots

    @property
    def reach(self) -> tuple[int, ...] | None:
        """The first ``reach[k]`` nodes lie within ``k`` hops of the seeds. None for a subgraph."""
        return self._cut.reach

    @property
    def features(self) -> Features | None:
        """``x`` in its cheapest form: sparse or not yet gathered, unless ``x`` was read or set."""
        return lazy_attributes(self).computed.get("x", self._cut.features)

    @property
    def block(self) -> Block:
        """All edges of the batch, in the order of ``edge_index``."""
        if self._cut.lookup is not None:
            raise InputError(
                "The graph is evaluated layer by layer, so this batch holds no edges and serves "
                "only encoder(batch). Set evaluation='whole' (--data.evaluation whole)."
            )
        if self._was_changed("edge_index"):
            raise InputError(
                "batch.edge_index was changed, which the batch's CSR and degrees cannot follow. "
                "Use batch.replace(keep_edges=mask), or make a new Graph."
            )
        if self._was_changed("edge_weight"):
            return self._cut.with_inputs(edge_weight=self.edge_weight).block
        return self._cut.block

    def _was_changed(self, name: str) -> bool:
        attributes = lazy_attributes(self)
        if (value := attributes.computed.get(name)) is None:
            return False
        original = attributes.factories.get(name, lambda: None)()
        if original is None or (value.requires_grad and name not in self._cut.edge_attrs):
            return True
        return value is not original and not torch.equal(value.to(original.dtype), original)

    def blocks(self, layers: int) -> list[Block]:
        """One block for each layer, first layer first, like the blocks of DGL's ``DataLoader``.

        Each computes only the nodes that the next one reads. In a subgraph, all are ``block``.
        """
        block, reach = self.block, self.reach
        if reach is None:
            return [block] * layers
        if layers >= len(reach):
            raise InputError(
                f"The encoder has {layers} layers, but the batch reaches only {len(reach) - 1} "
                f"hops. Give the sampler {layers} fanouts, one for each layer."
            )
        return list(block.cached(("hops", layers), lambda: block._hops(reach, layers)))

    @property
    def seed_index(self) -> Tensor:
        """``[seeds]`` the position of each seed among the batch's nodes."""
        cut = self._cut
        if cut.seed_index is None:
            return torch.arange(cut.block.num_dst, device=cut.device)
        return cut.seed_index

    @property
    def seed_rows(self) -> int:
        """The first ``seed_rows`` nodes include all seeds."""
        return self._cut.rows_to_last_seed()

    def at_seeds(self, rows: Tensor) -> Tensor:
        """From a tensor with a row for each node, the seeds' rows in the seeds' order."""
        index = self._cut.seed_index
        if index is None or (self._cut.seeds_lead and rows.shape[0] == index.shape[0]):
            return rows
        return rows.index_select(0, index)

    @property
    def targets(self) -> dict[str, Tensor]:
        """The tensors that the task put into ``Seeds.targets``, such as the seeds' labels."""
        return self._cut.targets

    @property
    def cutoff(self) -> Tensor | None:
        """``[nodes]`` on the CPU: the time as of which each node is seen, if there is one."""
        cut = self._cut
        return None if cut.cutoffs is None else cut.cutoffs[cut.groups]

    def edge_ages(self) -> Tensor:
        """``[edges]`` the time from each edge to its cut-off, or to just after the graph's last."""
        return self._cut.block.cached("ages", self._cut.edge_ages)

    def relation_degrees(self) -> Tensor:
        """``[edges]`` how many edges of the graph have the same type and destination as each.

        Under cut-offs, this is estimated from the sampled edges and their sampling weights.
        """
        cut = self._cut
        if cut.cutoffs is not None:
            return estimated_relation_degrees(cut.block, getattr(self, "edge_type", None))

        def count() -> Tensor:
            types = cut.graph.edge_attrs.get("edge_type")
            num_relations = cut.graph.spec.num_relations
            degrees = relation_degrees(cut.graph.csr, types, num_relations, cut.slots, cut.hidden)
            return cut.gather(degrees)

        return cut.block.cached("relation_degrees", count)

    def by_graph(self) -> tuple[CSR, Tensor]:
        """For pooling: a CSR with a row of nodes for each separate graph, and each node's row."""

        def group() -> tuple[CSR, Tensor]:
            nodes = torch.arange(self._cut.block.num_src, device=self._cut.device)
            graph_of_node = torch.zeros_like(nodes) if self.batch is None else self.batch
            graphs, rows = graph_of_node.unique(return_inverse=True)
            return CSR.from_pairs(rows, nodes, len(graphs), len(nodes))[0], rows

        return self._cut.block.cached("by_graph", group)

    def replace(
        self,
        x: Features | None = None,
        keep_edges: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_mask: Tensor | None = None,
    ) -> "Batch":
        """A view with other inputs or fewer edges, whose blocks and degrees match.

        Gradients reach the new tensors. Those of the edges are in the order of ``edge_index``.

        Args:
            x: ``[nodes, features]``.
            keep_edges: A boolean mask over the columns of ``edge_index``.
            edge_weight: ``[edges]``.
            edge_attr: ``[edges, features]``.
            edge_mask: ``[edges]`` factors on the messages, as explainers learn them. They work in
                all layers that apply sampling weights, and leave the degrees as they are.
        """
        cut = self._current().with_inputs(
            x, edge_weight=edge_weight, edge_attr=edge_attr, edge_mask=edge_mask
        )
        if keep_edges is not None:
            count = cut.block.csr.num_edges
            if keep_edges.dtype is not torch.bool or keep_edges.shape != (count,):
                raise InputError(f"keep_edges must be a boolean mask over the {count} edges.")
            cut = cut.keep_edges(keep_edges)
        return self._of(cut)

    def _current(self) -> Cut:
        """The cut with the inputs that have been assigned since."""
        assigned = {n: self[n] for n in ("edge_weight", "edge_attr") if self._was_changed(n)}
        edge_attrs = self._cut.edge_attrs | assigned
        return replace(self._cut, block=self.block, features=self.features, edge_attrs=edge_attrs)

    def _with_all_as_seeds(self) -> "Batch":
        """A view whose seeds are all nodes, and which therefore has nothing to trim."""
        cut = self._current()
        return self._of(replace(cut, seed_index=None, seed_rows=None, reach=None))

    def without_features(self) -> "Batch":
        """A view that takes no features along when it moves to a device."""
        return self._of(replace(self._cut, features=None))

    def induced(self) -> "Batch":
        """The subgraph that the batch's nodes induce: every edge among them that is not hidden.

        Under cut-offs it keeps the sampled edges, which are what defines the model there.
        """
        if self._cut.cutoffs is not None:
            return self._of(replace(self._current(), reach=None))
        if self.block and (self._cut.reach is None or self._cut.nodes is None):
            return self
        return self._of(self._current().induced())

    def to(self, device: Any, *args: Any, **kwargs: Any) -> "Batch":
        """Move the batch in place, as PyG does. What all batches share is copied only once."""
        device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
        if self.loss_weights is not None:
            self.__dict__["loss_weights"] = placed(self.loss_weights, device)
        if device == self._cut.device:
            return self
        with clock.section("transfer"):
            self._attach(self._cut.to(device))
            computed = lazy_attributes(self).computed
            for name, value in computed.items():
                if isinstance(value, Tensor):
                    computed[name] = placed(value, device)
        return self

    def cpu(self, *args: Any) -> "Batch":
        """Move the batch to the CPU, in place."""
        return self.to("cpu")

    def cuda(self, device: int | str | None = None, *args: Any, **kwargs: Any) -> "Batch":
        """Move the batch to a GPU, in place."""
        return self.to("cuda" if device is None else device)

    def for_step(
        self, asked: Seeds, seed: int, share: float, weights: Tensor | None = None
    ) -> "Batch":
        """A copy with a step's ``asked``, ``step_seed``, ``loss_share`` and ``loss_weights``."""
        batch = copy.copy(self)
        batch.__dict__.update(asked=asked, step_seed=seed, loss_share=share, loss_weights=weights)
        return batch
