"""The base class of datasets."""

from abc import ABC, abstractmethod

from lightning_gnn.component import Component
from lightning_gnn.graph import Graph, Schema


class Dataset(Component, ABC):
    """A description of a graph, from which a checkpoint can load it again.

    The constructor only notes its arguments. A plugin implements :meth:`load`.
    """

    group = "datasets"

    def prepare(self) -> None:
        """Download or convert files. Runs once on each machine, before any rank loads."""

    @abstractmethod
    def load(self) -> Graph:
        """The graph, the same on every call and every rank."""

    def load_for(self, schema: Schema, labelled: bool) -> Graph:
        """The graph for a trained model, to whose names and scaling it is adapted afterwards.

        Override this if reading involves guesses that the model's columns should settle.

        Args:
            schema: The model's.
            labelled: Whether labels are needed. For predictions they are not.
        """
        return self.load()
