"""The contracts of datasets and transforms."""

from typing import Any
from unittest import SkipTest

import torch

from lightning_gnn.datasets import Dataset
from lightning_gnn.graph import Graph
from lightning_gnn.testing.base import (
    Contract,
    assert_finite,
    assert_same,
    example,
    example_graph,
    renumbered,
)
from lightning_gnn.transforms import Transform


class DatasetContract(Contract):
    """Tests a ``Dataset``. It is loaded several times, so give it options that make it small.

    Example:
        >>> from lightning_gnn.testing import DatasetContract
        >>> class TestSynthetic(DatasetContract):
        ...     component = "synthetic"
        >>> TestSynthetic().test_ids_tell_the_nodes_and_graphs_apart()
    """

    kind = Dataset

    def test_every_load_gives_the_same_graph(self) -> None:
        """Another instance loads the same graph under another seed, also through ``load_for``."""
        first, second = self.made(), self.made()
        first.prepare()
        graph = first.load()
        assert isinstance(graph, Graph), "load must return a Graph."
        torch.manual_seed(1)
        for loaded in (second.load(), second.load_for(graph.schema, labelled=True)):
            assert loaded.fingerprint == graph.fingerprint, "A checkpoint would not find its data."

    def test_ids_tell_the_nodes_and_graphs_apart(self) -> None:
        """No two nodes have the same id, and either every graph has a name or none has."""
        dataset = self.made()
        dataset.prepare()
        graph = dataset.load()
        columns = graph.identify(torch.arange(graph.num_nodes)).values()
        ids = set(zip(*(column.tolist() for column in columns), strict=True))
        assert len(ids) == graph.num_nodes, "Two nodes have one id."
        assert len(graph.names.graphs) in (0, graph.num_graphs), "Give each graph one name."


def _arguments() -> dict[str, Any]:
    return example((20,)) | {"edge_attrs": {}}


def _graph(**changes: Any) -> Graph:
    return Graph(**_arguments() | changes)


class TransformContract(Contract):
    """Tests a ``Transform`` on small graphs without times.

    Attributes:
        equivariant: Set this to False if the features are meant to depend on the nodes' order.

    Example:
        >>> from lightning_gnn.testing import TransformContract
        >>> class TestDegree(TransformContract):
        ...     component = "degree"
        >>> TestDegree().test_a_graph_without_edges()
    """

    kind = Transform
    equivariant = True

    def applied(self, graph: Graph) -> Any:
        """The transformed graph as a ``Batch``."""
        return self.made()(graph).as_batch()

    def test_it_is_a_function_of_a_graph_that_stays_as_it_is(self) -> None:
        """Two calls give the same result, and neither changes its input."""
        graph = _graph()
        transform = self.made()
        first, second = transform(graph).fingerprint, transform(_graph()).fingerprint
        assert first == second, "It is random. Give it a seed of its own."
        assert graph.fingerprint == _graph().fingerprint, "It changes its input."

    def test_ids_lead_back_to_the_users_nodes_and_edges(self) -> None:
        """``n_id`` and ``e_id`` still index the input. An added edge has a negative ``e_id``."""
        original = _arguments()
        batch = self.applied(_graph())
        assert_same(batch.y, original["y"][batch.n_id], "The labels are other nodes'.")
        kept = batch.e_id >= 0
        ends = batch.n_id[batch.edge_index[:, kept]].sort(0).values
        expected = original["edge_index"][:, batch.e_id[kept]].sort(0).values
        assert_same(ends, expected, "Hiding an edge would hide another. Use with_edges.")

    def test_renumbering_only_permutes_the_result(self) -> None:
        """The degrees, and the features if ``equivariant``, follow a permutation of the nodes."""
        graph, new_index = renumbered(_arguments())
        permuted, expected = self.applied(graph), self.applied(_graph())
        order = torch.searchsorted(permuted.n_id, new_index[expected.n_id])
        degrees = permuted.block.degree(True)[order]
        assert_same(degrees, expected.block.degree(True), "The edges differ.", 1e-2)
        if self.equivariant:
            assert_same(permuted.x[order], expected.x, "The features differ.", 1e-4)

    def test_it_reads_no_labels_and_only_the_edges_that_it_declares(self) -> None:
        """Other labels change no feature. Unless it has ``reads_edges``, nor do other edges."""
        original = _arguments()
        expected = self.applied(_graph()).x
        assert_same(self.applied(_graph(y=original["y"].roll(1))).x, expected, "Labels show.")
        if not self.made().reads_edges:
            rewired = _graph(edge_index=original["edge_index"].flip(0)[:, ::2])
            batch = self.applied(rewired)
            message = "Edges show or change. Declare reads_edges = True."
            assert_same(batch.x, expected, message)
            assert_same(batch.edge_index, rewired.as_batch().edge_index, message)

    def test_the_graphs_of_a_collection_stay_apart(self) -> None:
        """It adds no edge between two graphs."""
        if self.made().drops_nodes:
            raise SkipTest("It chooses nodes.")
        batch = self.applied(example_graph(edge_attrs={}))
        assert torch.equal(*batch.batch[batch.edge_index]), "An edge joins two graphs."

    def test_a_graph_without_edges(self) -> None:
        """Isolated nodes get finite features."""
        assert_finite(self.applied(Graph([[], []], torch.ones(3, 5))).x)
