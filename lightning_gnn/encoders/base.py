"""The base class of encoders."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn
from torch._dynamo import OptimizedModule

from lightning_gnn import registry
from lightning_gnn.component import Component
from lightning_gnn.encoders.compiled import Compiled
from lightning_gnn.encoders.inputs import FilledInputs, in_precision
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.features import Features, dense, moved
from lightning_gnn.graph.seeds_first import SeedsNotFirst
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.graph.unseen import UNSEEN

# The width of the inputs of nodes without features, for an encoder without ``hidden``.
FILLED_WIDTH = 64
# The methods through which a subclass's code can meet the inputs.
_READ_INPUTS = {"encode", "inputs", "initial", "make_conv", "convolve", "step", "first"}
NO_WEIGHTS = (
    "The {} has no weights yet, since their shapes come from the data. Call model.build(data.spec) "
    "first. To freeze the encoder, model.encoder.requires_grad_(False) also works before that."
)


class Encoder(Component, nn.Module, ABC):
    """The base class of GNNs: maps a ``Batch`` to ``[seeds, out_dim]`` node embeddings.

    The seeds are the nodes whose embeddings a step needs. The constructor takes hyperparameters
    only, because widths come from the data: ``build(spec)`` creates the weights later.

    A subclass implements ``make_weights`` and ``encode``, and sets ``out_dim`` and ``hops``. It
    stores nothing of any graph, so that it works with every sampler and on new graphs. For a stack
    of message passing layers, subclass ``LayerStack`` instead.

    Attributes:
        out_dim: The width of the embeddings, known once the encoder is built.
        hops: The depth of the receptive field, which a sampler must cover. None if it is unbounded.
        reads: Which of ``edge_weight``, ``edge_attr``, ``edge_type`` and ``edge_time`` change the
            output. An encoder that reads times cannot do without them.
        corrects_sampling: Whether it applies the sampling weights and the whole graph's degrees.
        follows_edges: Whether a node receives messages only from nodes with a path to it.
            Otherwise any node of its graph may change its embedding.
        attends_over: Whether learned edge weights sum to 1 at each ``dst`` or at each ``src``.
            None for gates, which are not normalised.
        couples_graphs: Whether one graph of a mini-batch can change another's output in inference.
        reads_queries: Whether the task ``link`` calls ``encode_queries`` in place of ``encode``.
        compact_inputs: Whether ``inputs`` may give features that are sparse or not yet gathered,
            which is faster. Only ``ops.linear``, ``ops.propagate`` and ``ops.dropout`` take those.
            A subclass with layers of its own does not inherit this.
        portfolio: The settings with which ``auto`` tries a registered encoder, by kind of problem,
            such as ``{"nodes": [{"layers": 3, "lr": 0.005}]}``. Each holds the encoder's options,
            and may hold ``lr``, ``weight_decay``, ``task``, ``transforms`` and ``last``.
        spec: The data that the encoder was built for. None before ``build``.
        training_items: How many items it is being trained on. None before a Trainer's ``fit``.
        origin: What the weights were trained on. Empty while they are untrained.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> from lightning_gnn.encoders import Encoder
        >>> class NeighborMean(Encoder):
        ...     out_dim, hops, corrects_sampling = 8, 1, False
        ...     def make_weights(self, spec):
        ...         self.linear = torch.nn.Linear(spec.num_features, self.out_dim)
        ...     def encode(self, batch):
        ...         x = self.linear(self.inputs(batch))
        ...         return batch.at_seeds(ops.spmm(batch.block.csr, x, reduce="mean"))
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> NeighborMean().build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    group = "encoders"
    out_dim: int
    hops: int | None = None
    reads: frozenset[str] = frozenset()
    corrects_sampling: bool = True
    follows_edges: bool = True
    attends_over: Literal["dst", "src"] | None = "dst"
    couples_graphs: bool = False
    reads_queries: bool = False
    compact_inputs: ClassVar[bool] = False
    portfolio: ClassVar[dict[str, list[dict[str, Any]]]] = {}
    spec: GraphSpec | None = None
    training_items: int | None = None
    origin: dict[str, Any]
    _precision: Tensor
    _has_begun_building = False
    _is_frozen = False
    _compiled: Compiled | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "compact_inputs" not in vars(cls) and not _READ_INPUTS.isdisjoint(vars(cls)):
            cls.compact_inputs = False

    @classmethod
    def create(cls, source: Any) -> Self:
        """As ``Component.create``. Any other ``nn.Module`` is wrapped in a ``ModuleEncoder``."""
        if isinstance(source, OptimizedModule):
            encoder = cls.create(source._orig_mod)
            encoder._compiled = Compiled(source.dynamo_ctx)
            return encoder
        if isinstance(source, nn.Module) and not isinstance(source, Component):
            source = registry.load("encoders", "module")(source)
        return super().create(source)

    def __init__(self) -> None:
        super().__init__()
        self.origin = {}
        # Follows .double(), also in an encoder without parameters.
        self.register_buffer("_precision", torch.empty(0), persistent=False)

    @abstractmethod
    def make_weights(self, spec: GraphSpec) -> None:
        """Create the parameters, once. ``spec.num_features`` is the width of ``inputs``."""

    @abstractmethod
    def encode(self, batch: Batch) -> Tensor:
        """Compute the seeds' embeddings, ``[seeds, out_dim]``.

        ``batch.at_seeds(x)`` picks the seeds' rows from a tensor with one row per node.
        """

    def encode_queries(self, batch: Batch, sources: Tensor, relations: Tensor) -> Tensor:
        """``[seeds, queries, out_dim]`` the seeds' embeddings as seen from each query's source.

        Args:
            batch: The mini-batch.
            sources: ``[queries]`` positions among its seeds.
            relations: ``[queries]`` coded as in ``Pairs``.
        """
        raise NotImplementedError

    def build(self, spec: GraphSpec) -> Self:
        """Create the weights for this data, and return the encoder.

        If the weights exist they are kept, and this only checks that they fit the data.
        """
        self.check(spec)
        if self.spec is None:
            self._has_begun_building = True
            self.make_weights(self._make_inputs(spec))
            self.to(self._precision).train(self.training)
            if self._is_frozen:
                self.requires_grad_(False)
            self._warn_of_ignored_inputs(spec)
            self.spec = spec
        return self

    def _make_inputs(self, spec: GraphSpec) -> GraphSpec:
        """Create the embeddings of nodes without features, and return the spec of ``inputs``."""
        if not spec.featureless_nodes:
            return spec
        width = getattr(self, "hidden", FILLED_WIDTH)
        self.filled = FilledInputs(spec, width)
        return replace(spec, num_features=width)

    def _add_embeddings(self, spec: GraphSpec) -> None:
        """Follow a spec that continues the encoder's own with further nodes."""
        if self.spec and self.transductive and spec.featureless_nodes > self.spec.featureless_nodes:
            self._check_has_table()
            self.filled.grow(spec.featureless_nodes)
            ids, count = spec.embedded_ids, spec.featureless_nodes
            self.spec = replace(self.spec, embedded_ids=ids, featureless_nodes=count)

    def _check_has_table(self) -> None:
        if "filled" not in self._modules:
            raise InputError(
                "The data has nodes that the model has not seen, and its network looks up "
                "embeddings of its own. Train a new model on this data."
            )

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze the weights, also those that ``build`` has yet to create."""
        self._is_frozen = not requires_grad
        for _, parameter in super().named_parameters():
            parameter.requires_grad = requires_grad
        return self

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """As ``nn.Module``'s. Before ``build`` it raises, since a loop over none does nothing."""
        if not self._has_begun_building and not any(super().named_parameters()):
            raise InputError(NO_WEIGHTS.format("encoder"))
        return super().named_parameters(*args, **kwargs)

    def check(self, spec: GraphSpec) -> None:
        """Raise ``InputError`` for data that the encoder cannot take; warn of what it ignores."""
        name = self.plugin_name()
        self._check_fit(spec)
        if "edge_time" in self.reads and not spec.timed:
            raise InputError(
                f"The encoder {name} needs times, and the graph has none. Give it edge_time (for "
                "tables, set --data.dataset.time), or choose another encoder."
            )
        if self.spec is None or self.spec.weighted == spec.weighted:
            return  # build gives the warnings
        if self.spec.weighted and "edge_weight" in self.reads:
            warn("The model was trained with edge weights, and here all are 1 or absent.")
        self._warn_of_ignored_inputs(spec)

    def _warn_of_ignored_inputs(self, spec: GraphSpec) -> None:
        name = self.plugin_name()
        if self.hops == 0:
            return
        if spec.weighted and "edge_weight" not in self.reads:
            warn(f"The graph has edge weights, which {name} ignores. gcn and grand use them.")
        if spec.num_edge_features and "edge_attr" not in self.reads:
            hint = "mpnn, gat and gin use them."
            hint += " If they are weights, name them edge_weight." * (spec.num_edge_features == 1)
            warn(f"The graph has edge features, which {name} ignores. {hint}")
        if spec.num_relations > 1 and "edge_type" not in self.reads:
            warn(f"The graph has relations, which {name} treats alike. rgcn and mpnn do not.")

    def forward(self, batch: Batch) -> Tensor:
        """The embeddings, ``[seeds, out_dim]``, in the seeds' order. Override ``encode``."""
        if isinstance(batch, Batch) and batch.lookup is not None:
            return batch.lookup(self, batch)
        self.check_batch(batch)
        if self._compiled is not None and not tracing():
            return self._compiled(self, batch)
        return self._encode_any(batch)

    def compile(self, **options: Any) -> None:  # type: ignore[override]
        """Run ``encode`` under ``torch.compile`` with these options, from here on.

        Unlike ``torch.compile(encoder)``, this computes what depends on the graph alone, such as
        GCN's normalisation of a whole graph or GRAND's edges, outside the compiled program.
        """
        self._compiled = Compiled(partial(torch.compile, **options))

    def _before_tracing(self, batch: Batch) -> Batch:
        """The batch, after the steps whose shapes depend on its values."""
        return batch

    def _encode_any(self, batch: Batch) -> Tensor:
        """``encode``, for code that was written for PyG's batches."""
        if not self.compact_inputs:
            batch = in_precision(batch, self._precision.dtype)
        try:
            return self.encode(batch)
        except SeedsNotFirst:
            if self.training:
                raise
        # The user chose a sampler that puts the seeds first, but evaluation takes the whole graph.
        return batch.at_seeds(self.encode(batch._with_all_as_seeds()))

    def check_batch(self, batch: Batch) -> None:
        """Raise ``InputError`` unless the encoder is built and the batch fits its weights."""
        if self.spec is None:
            raise InputError("The encoder has no weights yet. Call encoder.build(graph.spec).")
        if not isinstance(batch, Batch):
            raise InputError(
                f"An encoder takes a Batch, not a {type(batch).__name__}. "
                "Pass Graph.from_pyg(data).as_batch(), or what a sampler returns."
            )
        if UNSEEN in batch.graph.node_attrs:
            self._check_has_table()
        width = 0 if batch.features is None else batch.features.shape[1]
        self._check_fit(replace(batch.graph.spec, num_features=width))

    def inputs(self, batch: Batch) -> Features:
        """The batch's node features, ``[nodes, features]``, in the encoder's precision.

        They are a plain tensor, unless the class sets ``compact_inputs``. Nodes without features
        get learned embeddings.
        """
        x = None if batch.features is None else moved(batch.features, None, self._precision.dtype)
        if self.spec is not None and self.spec.featureless_nodes:
            return self.filled(batch, x)
        assert x is not None
        return x if self.compact_inputs else dense(x)

    @property
    def transductive(self) -> bool:
        """Whether the model has an embedding table of nodes, which has no row for a new one."""
        spec = self.spec
        return spec is not None and spec.featureless_nodes > 0 and spec.featureless == "embeddings"

    def passes(self) -> list[Pass] | None:
        """The encoder as a list of ``Pass``, for layer-wise inference on a large graph.

        In evaluation mode the last pass must give exactly what ``encode`` gives. None if the
        encoder needs the whole graph at once.
        """
        return None

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """Yield a name and ``[nodes, width]`` hidden states for each layer or time.

        All nodes of the batch are seeds. The diagnostics measure oversmoothing on these states.
        """
        yield "output", self._encode_any(batch)

    def alternatives(self, batch: Batch) -> Iterator[tuple[Any, Tensor]]:
        """Yield settings to choose among on validation after training, each with its embeddings."""
        return iter(())

    def adopt(self, setting: Any) -> None:
        """Run inference with one of the ``alternatives`` from here on. None resets the choice."""

    def protocol(self) -> dict[str, Any]:
        """What was chosen on validation, as plain data for the run's result."""
        return {}

    def statistics(self) -> dict[str, float]:
        """Figures about the latest forward pass, to be logged."""
        return {}

    def _step_statistics(self) -> dict[str, Any]:
        """``statistics``, of which some may be tensors, so that a step need not wait for them."""
        return self.statistics()

    def remarks(self) -> list[str]:
        """What a trained model's latest forward pass shows, for the run's summary and report."""
        return []

    def auxiliary_losses(self) -> dict[str, Tensor]:
        """Scalar losses of the latest forward pass, which training adds to the task's and logs."""
        return {}

    def _check_fit(self, data_spec: GraphSpec) -> None:
        trained_spec = self.spec
        if trained_spec is None:
            return
        if trained_spec.schema and data_spec.schema and trained_spec.schema != data_spec.schema:
            raise InputError(
                "The graph's types or feature columns differ from the model's in order or scale. "
                "GraphDataModule adapts them; without one, pass graph.aligned(encoder.spec)."
            )
        _check_size("features a node", trained_spec.num_features, data_spec.num_features)
        if "edge_attr" in self.reads:
            _check_size(
                "features an edge", trained_spec.num_edge_features, data_spec.num_edge_features
            )
        if "edge_type" in self.reads:
            known, present = trained_spec.num_relations, data_spec.num_relations
            # Data with only some of the model's relations is fine.
            if present > max(1, known) or (known > 1 and not present):
                _check_size("relations", known, present)


def _check_size(name: str, expected: int, actual: int) -> None:
    if expected != actual:
        raise InputError(
            f"The model was built for {expected} {name}, but this data has {actual}. Use data "
            "like the model's, or train a new model."
        )
