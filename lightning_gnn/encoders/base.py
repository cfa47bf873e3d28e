"""The base class of encoders."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_gnn.component import Component
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.features import Features, moved


class Encoder(Component, nn.Module, ABC):
    """Turns a batch into one vector for each seed.

    The constructor takes hyperparameters only. A plugin implements :meth:`make_weights` and
    :meth:`encode`, sets ``out_dim`` and ``hops``, and keeps nothing of any graph.

    Attributes:
        out_dim: The width of the vectors, known once the encoder is built.
        hops: How far a message travels; None if there is no bound.
        reads: Which of ``edge_weight`` and ``edge_attr`` change the output.
        corrects_sampling: Whether the sampling weights and whole-graph degrees are applied.
        couples_graphs: Whether one graph of a batch can change another's output in evaluation.
        spec: What the encoder was built for; None before :meth:`build`.
        origin: What the weights were trained on; empty while they are untrained.
    """

    group = "encoders"
    out_dim: int
    hops: int | None = None
    reads: frozenset[str] = frozenset()
    corrects_sampling: bool = True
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
        """Create the parameters. Called once."""

    @abstractmethod
    def encode(self, batch: Batch) -> Tensor:
        """``[seeds, out_dim]``. ``batch.at_seeds`` picks the seeds from one row a node."""

    def build(self, spec: GraphSpec) -> Self:
        """Make the weights for this data, unless they exist; then only check that they fit."""
        self.check(spec)
        if self.spec is None:
            self.make_weights(spec)
            self.to(self._precision).train(self.training)
            self.spec = spec
        return self

    def check(self, spec: GraphSpec) -> None:
        """Refuse data that the encoder cannot take, and warn of what it would ignore."""
        name = self.plugin_name()
        if not spec.num_features:
            raise InputError(
                f"The graph has no node features, which {name} needs. Give it x: for example "
                "torch.eye(num_nodes).to_sparse() to learn a vector for each node, or degrees."
            )
        self._check_width(spec.num_features)
        if self.spec is not None and self.spec.weighted == spec.weighted:
            return  # warned when it was built
        if self.hops != 0 and spec.weighted and "edge_weight" not in self.reads:
            warn(f"The graph has edge weights, which {name} ignores. gcn and grand use them.")
        if self.hops != 0 and spec.num_edge_features and "edge_attr" not in self.reads:
            warn(
                f"The graph has edge features, which {name} ignores. The encoder pyg passes them "
                "to a convolution that takes them, such as GINEConv."
            )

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
        self._check_width(0 if batch.features is None else batch.features.shape[1])

    def inputs(self, batch: Batch) -> Features:
        """The batch's features in their cheapest form and the encoder's precision."""
        assert batch.features is not None
        return moved(batch.features, None, self._precision.dtype)

    def passes(self) -> list[Pass] | None:
        """Sweeps over the nodes whose last gives exactly :meth:`encode`'s vectors in evaluation.

        With them a graph is evaluated in chunks. None if the encoder needs all of it at once.
        """
        return None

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

    def _check_width(self, width: int) -> None:
        if self.spec is not None and width != self.spec.num_features:
            raise InputError(
                f"The model was built for {self.spec.num_features} features a node, but this "
                f"data has {width}. Use data with the model's features, or train a new model."
            )
