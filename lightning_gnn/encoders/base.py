"""The base class of encoders."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from lightning_gnn.component import Component
from lightning_gnn.encoders.inputs import FilledInputs
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.features import Features, moved

# The width of the inputs of nodes without features, for an encoder that has no ``hidden``.
FILLED_WIDTH = 64


class Encoder(Component, nn.Module, ABC):
    """Turns a batch into one vector for each seed.

    The constructor takes hyperparameters only. A plugin implements :meth:`make_weights` and
    :meth:`encode`, sets ``out_dim`` and ``hops``, and keeps nothing of any graph.

    Attributes:
        out_dim: The width of the vectors, known once the encoder is built.
        hops: How far a message travels; None if there is no bound.
        reads: Which of ``edge_weight``, ``edge_attr``, ``edge_type`` and ``edge_time`` change the
            output. An encoder that reads times cannot do without them.
        corrects_sampling: Whether the sampling weights and whole-graph degrees are applied.
        follows_edges: Whether a node hears only of those from which a path leads to it. Otherwise
            any node of its graph may change its vector.
        attends_over: Learned edge weights sum to 1 at each ``dst`` or ``src``; None for gates.
        couples_graphs: Whether one graph of a batch can change another's output in evaluation.
        spec: What the encoder was built for; None before :meth:`build`.
        origin: What the weights were trained on; empty while they are untrained.
    """

    group = "encoders"
    out_dim: int
    hops: int | None = None
    reads: frozenset[str] = frozenset()
    corrects_sampling: bool = True
    follows_edges: bool = True
    attends_over: Literal["dst", "src"] | None = "dst"
    couples_graphs: bool = False
    spec: GraphSpec | None = None
    origin: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self.origin = {}
        # Follows .double(), also in an encoder without parameters.
        self._precision: Tensor
        self.register_buffer("_precision", torch.empty(0), persistent=False)

    @abstractmethod
    def make_weights(self, spec: GraphSpec) -> None:
        """Create the parameters, once. ``spec.num_features`` is the width of :meth:`inputs`."""

    @abstractmethod
    def encode(self, batch: Batch) -> Tensor:
        """``[seeds, out_dim]``. ``batch.at_seeds`` picks the seeds from one row a node."""

    def build(self, spec: GraphSpec) -> Self:
        """Make the weights for this data, unless they exist; then only check that they fit."""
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
        """Refuse data that the encoder cannot take, and warn of what it would ignore."""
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
        if self.hops != 0 and spec.weighted and "edge_weight" not in self.reads:
            warn(f"The graph has edge weights, which {name} ignores. gcn and grand use them.")
        if self.hops != 0 and spec.num_edge_features and "edge_attr" not in self.reads:
            warn(f"The graph has edge features, which {name} ignores. mpnn, gat and gin use them.")
        if self.hops != 0 and spec.num_relations > 1 and "edge_type" not in self.reads:
            warn(f"The graph has relations, which {name} treats alike. rgcn and mpnn do not.")

    def forward(self, batch: Batch) -> Tensor:
        """One row for each seed, in the seeds' order."""
        if isinstance(batch, Batch) and batch.lookup is not None:
            return batch.lookup(self, batch)
        self.check_batch(batch)
        return self.encode(batch)

    def check_batch(self, batch: Batch) -> None:
        """Refuse a call that cannot work."""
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
        """The batch's features in their cheapest form and the encoder's precision."""
        x = None if batch.features is None else moved(batch.features, None, self._precision.dtype)
        if self.spec is not None and self.spec.featureless_nodes:
            return self.filled(batch, x)
        assert x is not None
        return x

    @property
    def transductive(self) -> bool:
        """Whether the model has learned vectors for nodes, and so cannot take new ones."""
        spec = self.spec
        return spec is not None and spec.featureless_nodes > 0 and spec.featureless == "embeddings"

    def passes(self) -> list[Pass] | None:
        """Sweeps over the nodes whose last gives exactly :meth:`encode`'s vectors in evaluation.

        With them a graph is evaluated in chunks. None if the encoder needs all of it at once.
        """
        return None

    def states(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """A name and a row for each node, by layer or time, for a batch whose nodes are all seeds.

        The diagnostics measure oversmoothing on these.
        """
        yield "output", self.encode(batch)

    def alternatives(self, batch: Batch) -> Iterator[tuple[Any, Tensor]]:
        """Settings to choose among on validation after training, each with its output."""
        return iter(())

    def adopt(self, setting: Any) -> None:
        """Evaluate with one of the :meth:`alternatives` from now on; None returns to none."""

    def protocol(self) -> dict[str, Any]:
        """What was chosen on validation, as plain data."""
        return {}

    def statistics(self) -> dict[str, float]:
        """Figures about the latest forward pass, to be logged."""
        return {}

    def _check_fit(self, found: GraphSpec) -> None:
        if (own := self.spec) is None:
            return
        if own.schema and found.schema and own.schema != found.schema:
            raise InputError(
                "The graph's types or feature columns differ from the model's in order or scale. "
                "GraphDataModule adapts them; without one, pass graph.aligned(encoder.spec)."
            )
        widths = [("features a node", own.num_features, found.num_features)]
        if "edge_attr" in self.reads:
            widths.append(("features an edge", own.num_edge_features, found.num_edge_features))
        if "edge_type" in self.reads and found.num_relations > max(1, own.num_relations):
            widths.append(("relations", own.num_relations, found.num_relations))
        if "edge_type" in self.reads and own.num_relations > 1 and not found.num_relations:
            widths.append(("relations", own.num_relations, 0))
        for what, then, now in widths:
            if then != now:
                raise InputError(
                    f"The model was built for {then} {what}, but this data has {now}. Use data "
                    "like the model's, or train a new model."
                )
