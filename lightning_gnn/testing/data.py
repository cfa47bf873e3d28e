"""The contracts of datasets and transforms."""

from typing import Any
from unittest import SkipTest

import torch

from lightning_gnn.datasets import Dataset
from lightning_gnn.graph import Graph
from lightning_gnn.testing.base import SIZES, Contract, assert_same, example, renumbered
from lightning_gnn.transforms import Transform


def _example(sizes: tuple[int, ...] = (20,)) -> dict[str, Any]:
    return example(sizes) | {"edge_attrs": {}}


class DatasetContract(Contract):
    """Loads the dataset, so give it a small one."""

    kind = Dataset

    def test_every_load_gives_the_same_graph(self) -> None:
        first, second = self.made(), self.made()
        first.prepare()
        graph = first.load()
        assert isinstance(graph, Graph), "load must return a Graph."
        torch.manual_seed(1)
        for other in (second.load(), second.load_for(graph.schema, labelled=True)):
            assert other.fingerprint == graph.fingerprint, "A checkpoint would not find its data."

    def test_ids_tell_the_nodes_and_graphs_apart(self) -> None:
        (own := self.made()).prepare()
        graph = own.load()
        columns = [
            values.tolist() for values in graph.identify(torch.arange(graph.num_nodes)).values()
        ]
        assert len(set(zip(*columns, strict=True))) == graph.num_nodes, "Two nodes have one id."
        assert len(graph.names.graphs) in (0, graph.num_graphs), "Give each graph one name."


class TransformContract(Contract):
    """Applies a transform to small graphs.

    Attributes:
        equivariant: Set this to False if the result is meant to depend on the nodes' order.
    """

    kind = Transform
    equivariant = True

    def applied(self, graph: Graph) -> Any:
        return self.made()(graph).as_batch()

    def test_it_is_a_function_of_a_graph_that_stays_as_it_is(self) -> None:
        graph, own = Graph(**_example()), self.made()
        first, second = (own(each).fingerprint for each in (graph, Graph(**_example())))
        assert first == second, "It is random. Give it a seed of its own."
        assert graph.fingerprint == Graph(**_example()).fingerprint, "It changes its input."

    def test_ids_lead_back_to_the_users_nodes_and_edges(self) -> None:
        given = _example()
        batch = self.applied(Graph(**given))
        assert_same(batch.y, given["y"][batch.n_id], "The labels are other nodes'.")
        ends = batch.n_id[batch.edge_index[:, batch.e_id >= 0]].sort(0).values
        expected = given["edge_index"][:, batch.e_id[batch.e_id >= 0]].sort(0).values
        assert_same(ends, expected, "Hiding an edge would hide another. Use with_edges.")

    def test_renumbering_only_permutes_the_result(self) -> None:
        graph, new = renumbered(_example())
        found, expected = self.applied(graph), self.applied(Graph(**_example()))
        order = torch.searchsorted(found.n_id, new[expected.n_id])
        assert_same(
            found.block.degree(True)[order], expected.block.degree(True), "The edges differ.", 1e-2
        )
        if self.equivariant:
            assert_same(found.x[order], expected.x, "The features differ.", 1e-4)

    def test_it_reads_no_labels_and_only_the_edges_that_it_declares(self) -> None:
        given = _example()
        expected = self.applied(Graph(**given)).x
        assert_same(
            self.applied(Graph(**given | {"y": given["y"].roll(1)})).x, expected, "Labels show."
        )
        if not self.made().reads_edges:
            other = Graph(**given | {"edge_index": given["edge_index"].flip(0)[:, ::2]})
            found, message = (
                self.applied(other),
                "Edges show or change. Declare reads_edges = True.",
            )
            assert_same(found.x, expected, message)
            assert_same(found.edge_index, other.as_batch().edge_index, message)

    def test_the_graphs_of_a_collection_stay_apart(self) -> None:
        if self.made().drops_nodes:
            raise SkipTest("It chooses nodes.")
        batch = self.applied(Graph(**_example(SIZES)))
        assert torch.equal(*batch.batch[batch.edge_index]), "An edge joins two graphs."

    def test_a_graph_without_edges(self) -> None:
        assert self.applied(Graph([[], []], torch.ones(3, 5))).x.isfinite().all(), (
            "NaN or infinity."
        )
