"""Load the user's graph, and no more often than needed."""

import copy
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lightning_gnn.datasets import Dataset, StoreDataset
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, GraphSpec, Schema
from lightning_gnn.graph.inputs import DIFFERENTIABLE
from lightning_gnn.graph.parts import exchange_of, together
from lightning_gnn.training.preparation.options import DataOptions
from lightning_gnn.training.ranks import Ranks


class SourceCache:
    """The latest graph that was loaded.

    Args:
        python_object: The ``Graph`` or PyG object that was given in place of a dataset plugin.
    """

    def __init__(self, python_object: Any) -> None:
        self.graph: Graph | None = None
        self._python_object = python_object
        self._loaded_for: tuple[Any, ...] = ()
        self._has_labels = False

    def is_in_parts(self, dataset: Dataset | None) -> bool:
        """Whether the data is a store in parts."""
        if (graph := self.graph or self._python_object) is not None:
            return isinstance(graph, Graph) and graph._parts is not None
        return isinstance(dataset, StoreDataset) and dataset._is_in_parts()

    def connected(self, options: DataOptions, ranks: Ranks) -> AbstractContextManager[None]:
        """For a store in parts, a block in which each rank reaches all. They enter it together."""
        if not self.is_in_parts(options.dataset):
            return nullcontext()
        graph = self.load(options)
        assert graph._parts is not None
        if ranks.size > 1:
            graph._parts.connect(ranks.host)
        elif exchange_of(graph):
            raise InputError(
                "The store's parts are on several machines, and this needs them in one process. "
                "Copy them to one machine, or use lightning-gnn test or predict on all of them."
            )
        return together(graph)

    def load(
        self, options: DataOptions, trained_spec: GraphSpec | None = None, labelled: bool = True
    ) -> Graph:
        """The dataset's graph. Some datasets read their files as a trained model's were read."""
        dataset = options.dataset
        follows_model = dataset is not None and type(dataset).load_for is not Dataset.load_for
        schema = trained_spec.schema if trained_spec is not None and follows_model else None
        request = dataset, options.add_reverse_edges, schema
        # Labels that were read do no harm where none are needed.
        enough_labels = self._has_labels or not labelled
        if self.graph is not None and request == self._loaded_for and enough_labels:
            return self.graph

        if dataset is None:
            loaded = self._python_object
        elif schema is None:
            loaded = dataset.load()
        else:
            loaded = dataset.load_for(Schema.parse(schema), labelled)
        graph = loaded if isinstance(loaded, Graph) else Graph.from_pyg(loaded)
        if graph.remembered(DIFFERENTIABLE):  # in training, the inputs are constants
            graph = copy.copy(graph)
        self.graph = graph.with_reverse_edges() if options.add_reverse_edges else graph
        self._loaded_for = request
        self._has_labels = labelled or schema is None
        return self.graph
