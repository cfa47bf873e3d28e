"""A model keeps its names and scaling on other files, and answers in the user's words."""

import warnings
from collections import defaultdict

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, STOCK, same_weights
from torch.testing import assert_close

from lightning_gnn import GraphDataModule, GraphModule, InputError, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import StoreDataset, TablesDataset
from lightning_gnn.encoders import GCN, MPNN
from lightning_gnn.graph.features import dense
from lightning_gnn.graph.schema import starts
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import PredictionWriter


def frames(size=60, cities=4):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"0{i}" for i in range(size)], "age": random.normal(1e6, 9, size)})
    nodes["city"] = [f"c{i % cities}" for i in range(size)]
    nodes["label"] = np.where(nodes.age > 1e6, "old", "young")
    nodes["split"] = np.resize(["train", "train", "val", "test", "train"], size)
    nodes.loc[::7, "age"] = None
    ends = random.choice(nodes.id, (2, 3 * size))
    edges = pd.DataFrame({"from": ends[0], "to": ends[1], "cost": random.normal(5, 2, 3 * size)})
    edges["relation"] = random.choice(["calls", "pays", "knows"], len(edges))
    return edges, nodes


def cli(line):
    main([*line.split(), "--trainer.accelerator", "cpu"])


def fitted(edges, nodes, more=""):
    edges.to_csv("e.csv", index=False)
    nodes.to_csv("n.csv", index=False)
    files = "--data.dataset tables --data.dataset.edges e.csv --data.dataset.nodes n.csv"
    cli(f"fit {files} --model.encoder mpnn --trainer.max_epochs 3 --out run {more}")
    return predicted()


def predicted(edges=None, nodes=None):
    files = ""
    if edges is not None:
        edges.to_csv("e2.csv", index=False)
        nodes.to_csv("n2.csv", index=False)
        files = "--data.dataset.edges e2.csv --data.dataset.nodes n2.csv"
    cli(f"predict --ckpt_path run/best.ckpt {files} --embeddings true --output p.csv")
    return pd.read_csv(
        "p.csv", dtype=defaultdict(lambda: float, id=str, prediction=str, fallback=str)
    ).set_index("id")


def shuffled(frame):
    return frame.sample(frac=1, random_state=1)[frame.columns[::-1]]


@pytest.mark.parametrize("cities", [4, 80], ids=["dense", "sparse"])
def test_numbers_are_standardised_by_the_training_rows_alone(cities):
    edges, nodes = frames(200, cities)
    nodes.loc[3, "age"] = 1e12
    graph = GraphDataModule(TablesDataset(edges, nodes)).graph
    train = nodes.age[nodes.split == "train"]
    expected = ((nodes.age - train.mean()) / train.std(ddof=0)).fillna(0)
    (age, start), _ = starts(graph.schema.columns)
    assert (age.mean, age.scale) == pytest.approx((train.mean(), train.std(ddof=0)))
    assert_close(dense(graph.features)[:, start], torch.tensor(expected.to_numpy()).float())
    assert dense(graph.features)[:, start + 1].tolist() == nodes.age.isna().tolist()


@pytest.mark.parametrize("cities", [4, 80], ids=["dense", "sparse"])
def test_other_files_in_another_order_with_new_nodes(cities, capsys):
    edges, nodes = frames(200, cities)
    expected = fitted(edges, nodes, "--data.dataset.directed true --data.add_reverse_edges true")
    assert list(expected.columns[:4]) == [
        "prediction",
        "probability_old",
        "probability_young",
        "embedding_0",
    ]
    assert (expected.prediction == np.where(expected.probability_old > 0.5, "old", "young")).all()
    assert list(expected.index) == list(nodes.id)

    new = pd.DataFrame({"id": ["n1", "n2"], "age": [5e6, 7e6], "city": "atlantis"})
    others = shuffled(pd.concat([nodes, new]).drop(columns=["label", "split"])).rename(
        columns=str.upper
    )
    with warnings.catch_warnings(action="always"):
        found = predicted(shuffled(edges), others)
    assert "such as 'atlantis', in 2 place(s)" in capsys.readouterr().err
    assert list(found.index) == list(others.ID)
    pd.testing.assert_frame_equal(found.loc[expected.index], expected, atol=1e-4)

    # Without the first relation and most cities, all others move up in the new files.
    edges.loc[edges.relation == "calls", "relation"] = "pays"
    part = edges[:1].assign(**{"from": "01", "to": "02", "relation": "pays"})
    whole = predicted(
        pd.concat([part, part.assign(**{"from": "05", "to": "06", "relation": "calls"})]), nodes
    )
    pd.testing.assert_frame_equal(predicted(part, nodes[1:3]), whole[1:3], atol=1e-4)


def test_what_a_model_cannot_take_is_refused_by_name(capsys):
    edges, nodes = frames()
    fitted(edges, nodes)
    for files, message in [
        ((edges.replace("pays", "bribes"), nodes), "relation 'bribes' is not known"),
        ((edges, nodes.drop(columns="age")), "reads the feature 'age'"),
        ((edges, nodes.assign(age="tall")), "line 2: 'age' is 'tall'"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            predicted(*files)
        assert message in capsys.readouterr().err


def test_learned_embeddings_follow_the_ids(capsys):
    edges, nodes = frames()
    nodes = nodes[["id", "label"]]
    expected = fitted(edges, nodes)
    assert "transductive" in capsys.readouterr().out
    pd.testing.assert_frame_equal(
        predicted(edges, shuffled(nodes)).loc[expected.index], expected, atol=1e-5
    )
    more = pd.concat([nodes, pd.DataFrame({"id": ["stranger"]})])
    with warnings.catch_warnings(action="default"):
        assert predicted(edges, more)["fallback"].dropna().to_dict() == {"stranger": "popular"}
    assert "The node 'stranger' is new" in capsys.readouterr().err

    model = GraphModule(MPNN())
    run(
        model,
        GraphDataModule(TablesDataset(edges, nodes), featureless="degree"),
        max_epochs=1,
        **QUIET,
    )
    (found,) = L.Trainer(**STOCK).predict(model, GraphDataModule(TablesDataset(edges, more)))
    assert found["id"].to_pylist() == list(more.id)


def test_scores_on_other_files_match_classes_by_name():
    edges, nodes = frames()
    nodes.loc[0, "label"] = "ancient"
    model = GraphModule(MPNN())
    result = run(model, GraphDataModule(TablesDataset(edges, nodes)), "run", max_epochs=5, **QUIET)
    other = TablesDataset(shuffled(edges), shuffled(nodes.replace("ancient", "old")))
    loaded = GraphModule.load_from_checkpoint("run/best.ckpt")
    for source in (other, StoreDataset.write(other, "store")):
        (found,) = L.Trainer(**STOCK).test(loaded, GraphDataModule(source), verbose=False)
        assert found["test/loss"] == pytest.approx(result.metrics["test/loss"], abs=1e-5)
    with pytest.raises(InputError, match="class 'new' is not known"):
        L.Trainer(**STOCK).test(
            loaded, GraphDataModule(TablesDataset(edges, nodes.replace("old", "new")))
        )
    with pytest.raises(InputError, match=r"graph.aligned\(encoder.spec\)"):
        loaded(other.load().as_batch())
    assert loaded(other.load().aligned(loaded.spec).as_batch()).shape == (60, 64)


def test_a_run_on_tables_resumes_exactly():
    edges, nodes = frames()
    fitted(edges, nodes)
    cli("fit --config run/config.yaml --trainer.max_epochs 5 --out straight")
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 5")
    weights = [torch.load(f"{name}/last.ckpt")["state_dict"] for name in ("run", "straight")]
    assert same_weights(*weights)


def test_numbered_labels_can_be_quantities():
    edges, nodes = frames()
    data = TablesDataset(edges[["from", "to"]], nodes.assign(label=100 + 10 * (nodes.index % 3)))
    assert (
        GraphDataModule(data, NodeTask("regression")).split.stages["val"].targets["y"].min() == 100
    )


def test_text_in_a_csv_cannot_run_as_a_formula():
    ids = ["=1+1", "+x", "-x", "@x", "'=x", "-5", "'plain", 'a,"b"\nc', "\tx", "x"]
    edges = pd.DataFrame({"from": ids, "to": ids[::-1]})
    nodes = pd.DataFrame({"id": ids, "v": range(10), "label": ["=a,b", "-c"] * 5})
    data = GraphDataModule(TablesDataset(edges, nodes))
    model = GraphModule(GCN()).build(data.spec)
    for name in ("p.csv", "p.parquet"):
        L.Trainer(callbacks=PredictionWriter(name), **STOCK).predict(model, data)
    safe, verbatim = pd.read_csv("p.csv", dtype=str), pd.read_parquet("p.parquet")
    assert list(verbatim.id) == ids
    assert list(safe.id) == ["'=1+1", "'+x", "'-x", "'@x", "''=x", *ids[5:8], "'\tx", "x"]
    assert list(safe.prediction) == ["'" + name for name in verbatim.prediction]
    assert list(safe.columns) == ["id", "prediction", "probability_-c", "probability_=a,b"]
