import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from clubs import SHOP, members, served, shoppers, tables, trained
from helpers import random_edges
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, Predictor
from lightning_gnn.cli import main
from lightning_gnn.encoders import Encoder
from lightning_gnn.serving import plain_layers
from lightning_gnn.tasks import GraphTask, LinkTask

pytestmark = pytest.mark.filterwarnings("ignore:The graph has:UserWarning")

MAIN = [(name, {}) for name in ("gcn", "sage", "gat", "gin", "rgcn", "grand")]
OPTIONS = [
    ("mlp", {}),
    ("gcn", {"weightless": True, "self_loops": False}),
    ("gcn", {"normalization": "random_walk", "residual": True, "norm": "batch"}),
    ("gat", {"v2": True, "ego": True, "concat": False}),
    ("sage", {"aggregation": "max", "jumping_knowledge": "cat", "activation": "prelu"}),
    ("rgcn", {"bases": 2, "aggregation": "sum"}),
    ("rgcn", {"blocks": 2}),
    ("grand", {"source": True, "learn_rate": True, "score": "pearson", "self_loops": False}),
]


def arguments(nodes, edges, seed):
    torch.manual_seed(seed)
    return {
        "x": torch.randn(nodes, 5),
        "edge_index": random_edges(nodes, edges, seed),
        "edge_weight": torch.rand(edges) + 0.5,
        "edge_attr": torch.randn(edges, 2),
        "edge_type": torch.arange(edges) % 3,
    }


def graph_of(inputs, **more):
    inputs = dict(inputs)
    return Graph(edge_attrs={"edge_type": inputs.pop("edge_type")}, **inputs, **more)


def built(case, task="node", **more):
    encoder = Encoder.create({"class_path": case[0], "init_args": {"hidden": 8, **case[1]}})
    data = GraphDataModule(graph_of(arguments(40, 150, 0), y=torch.arange(40) % 3, **more), task)
    model = GraphModule(encoder, task).build(data.spec).eval()
    return model, Predictor(model, data)


def run_file(path, inputs):
    names = [entry["name"] for entry in json.loads(Path(f"{path}.json").read_text())["inputs"]]
    if path.endswith(".pt2"):
        return torch.export.load(path).module()(*(inputs[name] for name in names))
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return torch.from_numpy(session.run(None, {name: inputs[name].numpy() for name in names})[0])


@pytest.mark.parametrize(
    ("case", "path"),
    [(case, "m.pt2") for case in MAIN]
    + [pytest.param(case, "m.pt2", marks=pytest.mark.slow) for case in OPTIONS]
    + [pytest.param(case, "m.onnx", marks=pytest.mark.slow) for case in [*MAIN, OPTIONS[4]]],
    ids=str,
)
def test_the_file_gives_the_models_logits_on_graphs_of_other_sizes(case, path):
    if path.endswith(".onnx"):
        pytest.importorskip("onnxscript")
    model, predictor = built(case)
    predictor.export(path)
    for size in ((300, 2000), (1, 3)):
        inputs = arguments(*size, seed=1)
        expected = model.objective.head(model.encoder(graph_of(inputs).as_batch()))
        assert_close(run_file(path, inputs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scorer", ["dot", "mlp"])
def test_links_between_nodes_with_learned_embeddings(scorer):
    data = tables(shoppers(), **SHOP)
    _, predictor = served(data, "sage", LinkTask(scorer))
    predictor.export("m.pt2")
    batch, ids = data.graph.as_batch(), data.graph.names.ids.to_pylist()
    pairs = torch.tensor([[ids.index("3")], [ids.index("i4")]])
    inputs = dict(batch.to_dict()) | {
        "edge_label_index": pairs,
        "edge_label_type": torch.tensor([0]),
    }
    assert np.allclose(run_file("m.pt2", inputs), predictor.score([(3, "i4")])["score"], atol=1e-5)


@pytest.mark.parametrize("readout", ["mean", "max"])
def test_graphs(readout):
    ring = torch.stack(
        [torch.arange(120), torch.arange(120) // 4 * 4 + (torch.arange(120) + 1) % 4]
    )
    graph = Graph(ring, graph_ptr=torch.arange(0, 121, 4), graph_attrs={"y": torch.randn(30) + 9})
    _, predictor = served(
        GraphDataModule(graph.replace(x=torch.randn(120, 3))), "gin", GraphTask(readout)
    )
    predictor.export("m.pt2")
    x = predictor._state.view.graph.features
    inputs = {"x": x, "edge_index": ring, "graph_sizes": torch.full((30,), 4)}
    assert np.allclose(
        run_file("m.pt2", inputs)[:, 0], predictor.predict()["prediction"], atol=1e-4
    )


@pytest.mark.slow
def test_the_commands_file_runs_in_a_process_without_this_package():
    nodes, edges = members()
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    _, result = trained(tables("edges.csv", "nodes.csv"), "grand", out="run")
    main(["export", "--ckpt_path", "run/best.ckpt", "--output", "m.pt2"])
    program = """
import json, sys, torch, pandas as pd
sys.modules["lightning_gnn"] = sys.modules["torch_geometric"] = None
nodes, edges = pd.read_csv("nodes.csv"), pd.read_csv("edges.csv") - 100
age, town = json.load(open("m.pt2.json"))["features"]
columns = [(nodes.age - age["mean"]) / age["scale"], *(nodes.town == v for v in town["values"])]
x = torch.tensor(pd.concat(columns, axis=1).to_numpy("float32"))
rows = list(map(tuple, edges.to_numpy().tolist()))
edge_index = torch.tensor(rows + [(b, a) for a, b in rows if (b, a) not in rows]).t()
print(torch.export.load("m.pt2").module()(x, edge_index).softmax(1)[:, 0].tolist())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert np.allclose(json.loads(done.stdout), result.predict()["probability_art"], atol=1e-5)
    assert b"lightning_gnn/" not in Path("m.pt2").read_bytes()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("mpnn", {}), "encoder mpnn cannot be exported"),
        (("grand", {"variant": "nl"}), "variant='nl'"),
        (("gin", {"virtual_node": True}), "virtual_node=True"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(case, message):
    with pytest.raises(InputError, match=message):
        built(case)[1].export("m.pt2")


def test_a_file_that_differs_from_the_model_is_not_kept(monkeypatch):
    monkeypatch.setattr(plain_layers.Edges, "with_one_loop", lambda edges: edges)
    with pytest.raises(InputError, match="differs from the model"):
        built(MAIN[0])[1].export("m.pt2")
    assert not list(Path().iterdir())
