"""``Graph.replace`` against the constructor."""

import inspect

import pytest
import torch
from helpers import random_edges

from lightning_gnn import Graph, InputError
from lightning_gnn.graph import Names, Schema

EDGES = torch.tensor([[0, 1, 3, 2], [1, 0, 2, 3]])
ARGUMENTS = {
    "edge_index": EDGES,
    "x": torch.arange(8.0).view(4, 2),
    "y": [0, 1, 0, 1],
    "edge_weight": [1.0, 2, 3, 4],
    "node_attrs": {"node_type": [0, 0, 1, 1]},
    "edge_attrs": {"edge_type": [0, 1, 2, 0]},
    "graph_attrs": {"size": [2, 2]},
    "graph_ptr": [0, 2, 4],
}


def test_it_takes_the_keywords_of_the_constructor():
    constructor, replace = map(inspect.signature, (Graph.__init__, Graph.replace))
    assert list(replace.parameters) == list(constructor.parameters)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"num_nodes": 4},
        {"x": [[1], [2], [3], [4]]},
        {"x": torch.eye(4, 100)},
        {"x": None},
        {"y": torch.ones(4, 3)},
        {"y": None, "edge_weight": None},
        {"node_attrs": {"node_type": [[1], [1], [0], [0]], "age": [5, 6, 7, 8]}},
        {"graph_attrs": {"size": [4]}, "graph_ptr": None},
        {"schema": Schema(("a", "b"), ("r", "s", "t")), "names": Names(classes=("no", "yes"))},
        {"edge_index": [[3, 0], [2, 1]], "edge_weight": [7, 8], "edge_attrs": {"cost": [1, 2]}},
    ],
    ids=lambda changes: "+".join(changes),
)
def test_the_copy_is_what_the_constructor_makes_and_the_original_stays(changes):
    graph, expected = Graph(**ARGUMENTS), Graph(**ARGUMENTS | changes)
    before = graph.fingerprint, graph.spec  # fills the cache, which the copy must not inherit
    changed = graph.replace(**changes)
    assert (changed.fingerprint, changed.spec) == (expected.fingerprint, expected.spec)
    assert torch.equal(changed.e_id, expected.e_id)
    assert torch.equal(changed.block.totals, expected.block.totals)
    assert changed.names.classes == expected.names.classes
    assert (graph.replace().fingerprint, graph.replace().spec) == before


def test_edge_attributes_are_in_slot_order_and_ids_stay():
    edges = random_edges(20, 60)
    graph = Graph(edges, torch.ones(20, 3)).subgraph(range(5, 20))
    source, target = graph.n_id[graph.as_batch().edge_index]
    changed = graph.replace(edge_weight=100 * source + target, edge_attr=edges.t()[graph.e_id])
    batch = changed.as_batch()
    assert batch.n_id.tolist() == list(range(5, 20))
    assert torch.equal(batch.edge_attr, batch.n_id[batch.edge_index].t())
    assert batch.edge_weight.tolist() == (100 * edges[0] + edges[1])[batch.e_id].tolist()
    assert changed.csr is graph.csr
    assert changed.features is graph.features


def test_mappings_add_and_remove_but_new_edges_drop_the_old_attributes():
    graph = Graph(**ARGUMENTS)
    changed = graph.replace(node_attrs={"age": [1, 2, 3, 4], "y": None}, graph_attrs={"size": None})
    assert (set(changed.node_attrs), changed.graph_attrs) == ({"node_type", "age"}, {})
    assert graph.replace(edge_index=EDGES.flip(0)).edge_attrs == {}


def test_it_takes_the_sparse_features_of_another_graph():
    x = torch.eye(4, 100)
    assert torch.equal(Graph(**ARGUMENTS).replace(x=Graph(EDGES, x).features).as_batch().x, x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": torch.ones(5, 2)}, r"Reshape it to \[4"),
        ({"x": torch.full((4, 2), torch.nan)}, "NaN at node 0"),
        ({"y": [0]}, "each of the 4 nodes"),
        ({"y": None, "node_attrs": {"y": [0] * 4}}, "given twice"),
        ({"num_nodes": 5}, "keeps the graph's 4 nodes"),
        ({"edge_weight": [1, 2, 3, torch.inf]}, "inf at edge 3"),
        ({"edge_attrs": {"node_type": [0] * 4}}, "is taken"),
        ({"edge_index": [[0], [4]]}, "does not exist"),
        ({"edge_index": [[0], [3]]}, "joins two graphs"),
        ({"graph_ptr": [0, 1, 4]}, "joins two graphs"),
        ({"graph_ptr": [0, 4]}, "each of the 1 graphs"),
        ({"schema": Schema(node_types=("a",))}, "node_type runs from 0 to 1"),
        ({"schema": Schema(relations=("r", "s"))}, "edge_type runs from 0 to 2"),
    ],
)
def test_changes_are_checked(changes, message):
    with pytest.raises(InputError, match=message):
        Graph(**ARGUMENTS).replace(**changes)
