"""The base class of datasets."""

from abc import ABC, abstractmethod

from lightning_gnn.component import Component
from lightning_gnn.graph import Graph, Schema


class Dataset(Component, ABC):
    """The base class of datasets: a description of a graph, from which it can be loaded again.

    A plugin implements ``load``. Its constructor only keeps its arguments and reads nothing.
    Checkpoints store those arguments, so that ``test`` and ``predict`` find the same data.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.datasets import Dataset
        >>> class Triangle(Dataset):
        ...     def load(self): return Graph([[0, 1, 2], [1, 2, 0]], num_nodes=3)
        >>> Triangle().load().num_edges
        3
    """

    group = "datasets"

    def prepare(self) -> None:
        """Download or convert files. This runs once on each machine, before any rank loads."""

    @abstractmethod
    def load(self) -> Graph:
        """Load the graph, which must be the same on every call and every rank."""

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        """Load the graph for a trained model. Afterwards it is adapted to the model's schema.

        Override this if reading involves guesses that the model's columns should settle.

        Args:
            schema: The feature columns, node types and relations that the model was trained on.
            labelled: Whether labels are needed. For inference they are not.
        """
        return self.load()
