"""Nodes for which a model has learned no embedding, and the warm start that learns one."""

import numpy as np
import pandas as pd
import pytest
import torch
from clubs import SHOP, assert_rows, by_trainer, members, served, shoppers, tables, trained
from torch_geometric.nn import SAGEConv

from lightning_gnn import GraphModule, GraphWarning, InputError, Predictor
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks import NodeTask

NEW_USER = pd.DataFrame({"user": 99, "item": ["i1", "i3", "i5"]})


@pytest.fixture(scope="module")
def shop():
    return served(tables(shoppers(), **SHOP), GCN(weightless=True, dropout=0), "link", epochs=40)


def test_a_new_user_gets_items_like_those_of_its_neighbours(shop):
    model, predictor = shop
    table = predictor.recommend([99, 4], k=5, edges=NEW_USER)
    assert table["fallback"].to_pylist() == ["neighbors"] * 5 + [None] * 5
    assert all(int(item[1:]) % 2 for item in table["target"][:5].to_pylist())
    updated = tables(pd.concat([shoppers(), NEW_USER]), **SHOP)
    assert_rows(table, by_trainer(model, updated, top_k=5), ["source", "target"])
    with pytest.warns(GraphWarning, match="'user 99' is new.*column fallback"):
        whole = Predictor(model, tables(pd.concat([shoppers(), NEW_USER]), **SHOP))
    assert_rows(predictor.embed([99, 4], edges=NEW_USER), whole.embed().to_pandas())


def test_its_input_is_the_mean_of_their_embeddings():
    model, predictor = served(tables(shoppers(), **SHOP), "mlp", "link")
    graph = tables(shoppers(), **SHOP).graph
    nodes = [graph.names.ids.to_pylist().index(item) for item in NEW_USER["item"]]
    x = model.encoder.filled.vectors[graph.embedding_rows[nodes]].mean(0)
    x = x + model.encoder.filled.linear.weight[:, graph.schema.node_types.index("user")]
    for layer in model.encoder.convs:
        x = layer(x).relu()
    row = predictor.embed([99], edges=NEW_USER).to_pandas().filter(like="embedding_")
    assert np.allclose(row.iloc[0], x.detach(), atol=1e-5)


def test_a_user_without_edges_gets_the_popular_items(shop):
    table = shop[1].recommend([99], k=3, nodes={"user": [{"id": 99}]})
    counts = shoppers()["item"].value_counts()
    assert counts[table["target"].to_pylist()].tolist() == counts[:3].tolist()
    assert set(table["fallback"].to_pylist()) == {"popular"}


def test_data_of_which_the_model_knows_no_node_is_refused(shop):
    with pytest.raises(InputError, match="is new"):
        Predictor(shop[0], tables(pd.DataFrame({"user": [500], "item": ["x"]}), **SHOP))


@pytest.mark.parametrize("keep_head", [True, False])
def test_a_warm_start_keeps_the_head_and_the_old_embeddings(keep_head):
    old, _ = trained(tables(shoppers(), **SHOP), "gcn", "link", out="old")
    data = tables(pd.concat([NEW_USER, shoppers()]), **SHOP)
    options = {"pretrained": "old/best.ckpt", "keep_head": keep_head, "lr": 1e-9}
    new, result = trained(data, None, "link", out="new", **options)
    vectors = new.encoder.filled.vectors
    assert len(vectors) == 101 and torch.allclose(vectors[:100], old.encoder.filled.vectors)
    weights = (model.objective.scorer.linear.weight for model in (old, new))
    assert torch.allclose(*weights, atol=1e-6) == keep_head == ("kept_head" in result.protocol)
    loaded = Predictor(GraphModule.load_from_checkpoint("new/best.ckpt"), data)
    assert loaded.recommend([99]).equals(result.predictor.recommend([99]))
    assert "fallback" not in loaded.recommend([99]).column_names


def test_a_warm_start_matches_classes_by_name_and_keeps_the_units_of_numbers():
    nodes, edges = members()
    later = nodes.assign(label=nodes["label"].where(nodes.index < 65, "archery"))
    amounts = nodes.assign(label=nodes["age"] ** 2)
    for before, after, column in (
        (nodes, later, "logit_golf"),
        (amounts, amounts.assign(label=3 * amounts["label"] + 7), "prediction"),
    ):
        logits = column != "prediction"
        _, old = trained(tables(edges, before), out=f"old {column}")
        options = {"pretrained": f"old {column}/best.ckpt", "lr": 1e-9}
        _, new = trained(tables(edges, after), None, NodeTask(), **options)
        assert np.allclose(*(r.predict(logits=logits)[column] for r in (old, new)), atol=1e-3)


class OwnTable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = torch.nn.Embedding(100, 8), SAGEConv(8, 8)

    def forward(self, n_id, edge_index):
        return self.conv(self.table(n_id), edge_index)


def test_a_network_with_a_table_of_its_own_takes_new_edges_but_no_new_nodes():
    model, predictor = served(tables(shoppers(), **SHOP), OwnTable(), "link")
    new = NEW_USER.assign(user=8)
    whole = Predictor(model, tables(pd.concat([shoppers(), new]), **SHOP))
    assert_rows(predictor.embed([8], edges=new), whole.embed().to_pandas())
    with pytest.raises(InputError, match="embeddings of its own"):
        predictor.recommend([99], edges=NEW_USER)
