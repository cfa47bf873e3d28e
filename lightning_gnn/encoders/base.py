"""The base class of encoders."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from lightning_gnn.component import Component
from lightning_gnn.encoders.inputs import FilledInputs
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.features import Features, moved

# The width of the inputs of nodes without features, for an encoder without ``hidden``.
FILLED_WIDTH = 64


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
        portfolio: The settings with which ``auto`` tries a registered encoder, by kind of problem,
            such as ``{"nodes": [{"layers": 3, "lr": 0.005}]}``. Each holds the encoder's options,
            and may hold ``lr``, ``weight_decay`` and ``task``.
        spec: The data that the encoder was built for. None before ``build``.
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
        ...         x = ops.linear(self.inputs(batch), self.linear)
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
    portfolio: ClassVar[dict[str, list[dict[str, Any]]]] = {}
    spec: GraphSpec | None = None
    origin: dict[str, Any]
    _precision: Tensor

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

    def build(self, spec: GraphSpec) -> Self:
        """Create the weights for this data, and return the encoder.

        If the weights exist they are kept, and this only checks that they fit the data.
        """
        self.check(spec)
        if self.spec is None:
            width = spec.num_features
            if spec.featureless_nodes:
                width = getattr(self, "hidden", FILLED_WIDTH)
                self.filled = FilledInputs(spec, width)
            self.make_weights(replace(spec, num_features=width))
            self.to(self._precision).train(self.training)
            self.spec = spec
        return self

    def check(self, spec: GraphSpec) -> None:
        """Raise ``InputError`` for data that the encoder cannot take; warn of what it ignores."""
        name = self.plugin_name()
        self._check_fit(spec)
        if "edge_time" in self.reads and not spec.timed:
            raise InputError(
                f"The encoder {name} needs times, and the graph has none. Give it edge_time (for "
                "tables, set --data.dataset.time), or choose another encoder."
            )
        if self.spec is not None and self.spec.weighted == spec.weighted:
            return  # warned when it was built
        if self.spec is not None and self.spec.weighted and "edge_weight" in self.reads:
            warn("The model was trained with edge weights, and here all are 1 or absent.")
        if self.hops == 0:
            return
        if spec.weighted and "edge_weight" not in self.reads:
            warn(f"The graph has edge weights, which {name} ignores. gcn and grand use them.")
        if spec.num_edge_features and "edge_attr" not in self.reads:
            warn(f"The graph has edge features, which {name} ignores. mpnn, gat and gin use them.")
        if spec.num_relations > 1 and "edge_type" not in self.reads:
            warn(f"The graph has relations, which {name} treats alike. rgcn and mpnn do not.")

    def forward(self, batch: Batch) -> Tensor:
        """The embeddings, ``[seeds, out_dim]``, in the seeds' order. Override ``encode``."""
        if isinstance(batch, Batch) and batch.lookup is not None:
            return batch.lookup(self, batch)
        self.check_batch(batch)
        return self.encode(batch)

    def check_batch(self, batch: Batch) -> None:
        """Raise ``InputError`` unless the encoder is built and the batch fits its weights."""
        if self.spec is None:
            raise InputError("The encoder has no weights yet. Call encoder.build(graph.spec).")
        if not isinstance(batch, Batch):
            raise InputError(
                f"An encoder takes a Batch, not a {type(batch).__name__}. "
                "Pass Graph.from_pyg(data).as_batch(), or what a sampler returns."
            )
        width = 0 if batch.features is None else batch.features.shape[1]
        self._check_fit(replace(batch.graph.spec, num_features=width))

    def inputs(self, batch: Batch) -> Features:
        """The batch's node features, ``[nodes, features]``, in the encoder's precision.

        They may be sparse or not yet gathered. ``ops.linear``, ``ops.propagate`` and
        ``ops.dropout`` take every form. Nodes without features get learned embeddings.
        """
        x = None if batch.features is None else moved(batch.features, None, self._precision.dtype)
        if self.spec is not None and self.spec.featureless_nodes:
            return self.filled(batch, x)
        assert x is not None
        return x

    @property
    def transductive(self) -> bool:
        """Whether the model has an embedding table of nodes, and so cannot take new nodes."""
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
        yield "output", self.encode(batch)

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
