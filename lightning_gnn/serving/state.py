"""A predictor's graph with its additions, and the cheapest exact way to compute on both."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.datasets import DatabaseDataset
from lightning_gnn.encoders import ModuleEncoder
from lightning_gnn.errors import InputError
from lightning_gnn.graph.id_index import has_integer_id
from lightning_gnn.serving import extending
from lightning_gnn.serving.additions import Additions
from lightning_gnn.serving.admission import Admission, mirroring_of
from lightning_gnn.serving.view import View, reach_of
from lightning_gnn.transforms import Normalize, PiecewiseLinear

# Each question reads all additions, so beyond this many rows they are merged into the graph.
MAX_ADDITIONS = 5_000
# For more seeds than this, one pass over the whole graph is about as fast as their neighbourhoods.
MAX_LOCAL_SEEDS = 1_000
_ROW_BY_ROW = (Normalize, PiecewiseLinear)


@dataclass(frozen=True, eq=False)
class State:
    """It never changes, so a call that fails leaves nothing behind.

    Attributes:
        view: The model on the graph without the additions.
        has_integer_ids: For each node type, whether its ids were integers.
    """

    view: View
    additions: Additions
    admission: Admission
    has_integer_ids: Array

    @staticmethod
    def of(view: View) -> "State":
        """The state without additions."""
        graph, options, encoder = view.graph, view.prepared._options, view.encoder
        additions = Additions.none(graph, mirroring_of(graph, options.add_reverse_edges))
        reads_attributes = isinstance(encoder, ModuleEncoder) or not _is_built_in(type(encoder))
        assert encoder.spec is not None
        admission = Admission(options.dataset, encoder.spec, graph, reads_attributes)
        admission.reader.reads_labels = view.prepared.task.predicts_from_labels
        integers = np.zeros(len(graph.schema.node_types), bool)
        if len(integers):
            integers[graph.node_attrs["node_type"].numpy()] = has_integer_id(graph)
        return State(view, additions, admission, integers)

    def adding(self, nodes: Any, edges: Any) -> "State":
        """The state with these rows too."""
        if nodes is None and edges is None:
            return self
        prepared = self.view.prepared
        if isinstance(prepared._options.dataset, DatabaseDataset):
            raise InputError(
                "A database's nodes and edges are its rows and keys. Write the new rows to it, and "
                "load the Predictor again."
            )
        if choosing := prepared._transforms.before_split:
            raise InputError(
                f"The transform {choosing[0].plugin_name()} chose the nodes from all the data, and "
                "new rows could change its choice. Load the Predictor with the updated data."
            )
        return replace(self, additions=self.admission.admit(self.additions, nodes, edges))

    def compacted(self) -> "State":
        """The same state, merged if its additions have become many."""
        return self.merged() if len(self.additions) > MAX_ADDITIONS else self

    def merged(self) -> "State":
        """The same state, whose graph holds the additions. Its nodes keep their numbers."""
        if not len(self.additions):
            return self
        graph = extending.whole(self.additions)
        none = Additions.none(graph, self.additions.mirroring)
        return replace(self, view=self.view.on(graph), additions=none)

    def around(self, nodes: Array) -> tuple[View, Array] | None:
        """A view of the nodes' neighbourhoods and their places in it, if that is exact."""
        view, encoder = self.view, self.view.encoder
        hops = reach_of(encoder)
        prepared = view.prepared
        is_local = all(type(transform) in _ROW_BY_ROW for transform in prepared._transforms.all)
        is_local = is_local and not (view.is_sampled or prepared.task.predicts_from_labels)
        is_local = is_local and all(map(_is_built_in, (prepared.task.predict_stage, type(encoder))))
        if isinstance(encoder, ModuleEncoder):  # a neighbourhood has an n_id of its own
            is_local = is_local and not encoder._call.takes("n_id", "data")
        if hops is None or not is_local or len(nodes) > MAX_LOCAL_SEEDS or not len(self.additions):
            return None
        # A node at the rim may take its input from its neighbours.
        hops += self.additions.has_unseen
        graph, places = extending.around(self.additions, nodes, hops)
        local = view.on(graph)
        if prepared._transforms.all:  # which make a copy that would count its own degrees
            prepared._transforms.apply_to_graph(graph).remember(block=graph.block)
        return local, places


def _is_built_in(code: Any) -> bool:
    """Of a plugin's class or method it is not known what it reads."""
    return code.__module__.startswith("lightning_gnn.")
