"""Run by every process of a test. Each writes what it found to ``found-RANK.json``."""

import json
import os
import sys
import warnings
from pathlib import Path

import lightning as L
import torch
from torch import nn
from torchmetrics import MatthewsCorrCoef

from lightning_gnn import Graph, GraphDataModule, GraphModule, run
from lightning_gnn.datasets import Dataset, SyntheticDataset
from lightning_gnn.encoders import GCN, GRAND, Encoder, GraphSAGE
from lightning_gnn.samplers import (
    ClusterSampler,
    GraphsSampler,
    LayerwiseSampler,
    NeighborSampler,
    SubgraphSampler,
    TemporalSampler,
)
from lightning_gnn.tasks import ContrastiveTask, GraphTask, LinkTask, MaskedTask, NodeTask
from lightning_gnn.testing.base import example
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.inference import evaluation, layerwise

RANKS, RANK = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
DEVICES = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
OPTIONS = {"accelerator": "cpu", "devices": DEVICES, "num_nodes": RANKS // DEVICES}
OPTIONS |= {"enable_progress_bar": False, "strategy": "ddp" if RANKS > 1 else "auto"}
STOCK = OPTIONS | {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}


class Noted(Dataset):
    def __init__(self):
        super().__init__()

    def prepare(self):
        with open("prepared.txt", "a") as file:
            print(RANK, file=file)

    def load(self):
        return SyntheticDataset(nodes=101, features=8, classes=2).load()


class Relations(Encoder):
    """Uses a weight only in a step that has an edge of its type."""

    hops, out_dim = 1, 4

    def make_weights(self, spec):
        self.maps = nn.ModuleList(nn.Linear(spec.num_features, 4) for _ in range(3))

    def encode(self, batch):
        out = self.maps[2](batch.x)
        for kind in batch.edge_type.unique().tolist():
            source, target = batch.edge_index[:, batch.edge_type == kind]
            out = out.index_add(0, target, self.maps[kind](batch.x[source]))
        return batch.at_seeds(out)


def ring(nodes, train, val, y):
    index = torch.arange(nodes)
    masks = {"train_mask": index < train, "test_mask": index >= train + val}
    masks["val_mask"] = ~masks["train_mask"] & ~masks["test_mask"]
    x = torch.randn(nodes, 3, generator=torch.Generator().manual_seed(0))
    types = {"edge_type": (index == 0).long()}
    return Graph(torch.stack([index.roll(1), index]), x, y, node_attrs=masks, edge_attrs=types)


def eleven(way):
    """Five test nodes, of which a model that always says 0 gets one right."""
    graph = ring(11, 5, 1, [0, 1, 2, 0, 1, 2, 1, 2, 0, 1, 2])
    sampler = SubgraphSampler("shadow", 2) if way == "sampled" else None
    data = GraphDataModule(graph, sampler=sampler, evaluation="auto" if sampler else way)
    torch.manual_seed(0)
    model = GraphModule(GCN()).build(data.spec)
    model.objective.head.bias.data[0] = 5
    counts, metrics = [], model.objective.metrics
    model.objective.metrics = lambda rows: counts.append(len(rows["y"])) or metrics(rows)
    # As if the user had forgotten num_nodes, which Lightning does not notice.
    trainer = L.Trainer(**STOCK | {"devices": RANKS, "num_nodes": 1})
    found = (
        trainer.test(model, data, verbose=False)[0]
        | trainer.validate(model, data, verbose=False)[0]
    )
    steps = trainer.predict(model, data)
    columns = {name: torch.cat([step[name] for step in steps]).tolist() for name in steps[0]}
    return found | columns | {"counts": counts}


def trained(name, encoder, data, lr=0.01, **options):
    """A run's metrics and weights, and its metrics when one process scores its checkpoint."""
    model = GraphModule(encoder, lr=lr, optimizer="sgd")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = run(model, data, name, seed=0, max_epochs=2, **OPTIONS | options)
    weights = torch.cat([value.flatten() for value in model.state_dict().values()]).tolist()
    said = [str(each.message) for each in caught]
    return {"metrics": result.metrics, "weights": weights, "warnings": said}


def samplers():
    return {
        "neighbor": NeighborSampler([2, 2], 8),
        "cluster": ClusterSampler(5, 1),
        "walk": SubgraphSampler("walk", 6, coverage=5),
        "shadow": SubgraphSampler("shadow", 8),
        "labor": LayerwiseSampler(batch_size=8),
    }


def links():
    """Trained on all ranks, then scored with weights that do not depend on their number."""
    source, found = SyntheticDataset(nodes=41, degree=6, features=8, classes=2).load(), {}
    edges = source.as_batch().edge_index
    timed = Graph(edges, source.features, edge_attrs={"edge_time": edges.sum(0)})
    for name, graph, sampler, task in [
        ("static", source, ClusterSampler(5, 1), LinkTask("common_neighbors", recall_at=[3])),
        ("events", timed, TemporalSampler(batch_size=8), LinkTask()),
    ]:
        data = GraphDataModule(graph, task, sampler)
        found[name] = trained(name, GraphSAGE(), data)
        torch.manual_seed(0)
        model, trainer = GraphModule(GraphSAGE(), task).build(data.spec), L.Trainer(**STOCK)
        found[name]["scores"] = trainer.test(model, data, verbose=False)[0]
        steps = trainer.predict(model, data.ask(top_k=2))
        found[name]["top"] = torch.cat([step["score"] for step in steps]).tolist()
    return found


def without_labels():
    """And graphs under a budget, whose steps some ranks lack."""
    given, source = example(), SyntheticDataset(nodes=101, features=8, classes=2)
    runs = {
        "infonce": (source, ContrastiveTask(), NeighborSampler([2, 2], 24)),
        "masked": (source, MaskedTask(probe=False), ClusterSampler(5, 1)),
        "masked edges": (source, MaskedTask("edges"), NeighborSampler([2, 2], 200)),
        "graph views": (Graph(**given), ContrastiveTask("cca"), GraphsSampler(4)),
        "graphs": (Graph(**given), GraphTask("set2set"), GraphsSampler(max_nodes=20)),
    }
    return {
        name: trained(name, GraphSAGE(hidden=8), GraphDataModule(*each))
        for name, each in runs.items()
    }


def user_objective():
    """A loss and metrics that are no mean over the items, scored with the same weights."""
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 7.0]))
    task = NodeTask(loss=loss, metrics={"mcc": MatthewsCorrCoef("binary"), "area": "AUROC"})
    data = GraphDataModule(Noted().load(), task, SubgraphSampler("shadow", 4, fanouts=[-1, -1]))
    torch.manual_seed(0)
    model = GraphModule(GraphSAGE(), task).build(data.spec)
    return L.Trainer(**STOCK).test(model, data, verbose=False)[0]


def main():
    layerwise.CHUNK_ELEMENTS, evaluation.LOOKUP_ITEMS = 700, 2
    found = {way: eleven(way) for way in ("whole", "layerwise", "sampled")}
    torch.manual_seed(RANK)
    found["split"] = GraphDataModule(Noted()).split.fingerprint
    found["full"] = trained(
        "full", GRAND(dropout=0, input_dropout=0, select_time=True), GraphDataModule(Noted())
    )

    # Steps of 24 items however many ranks there are, and nothing drawn at random.
    source = SyntheticDataset(nodes=101, features=8, classes=2)
    data = GraphDataModule(source, sampler=NeighborSampler([-1, -1], 24 // RANKS))
    found["accumulated"] = trained("accumulated", GCN(dropout=0), data, accumulate_grad_batches=2)

    data = GraphDataModule(ring(12, 9, 1, torch.arange(12) % 2), sampler=NeighborSampler([2], 4))
    found["relations"] = trained("relations", Relations(), data)
    rings = ring(40, 6, 2, torch.arange(40) % 2)
    data = GraphDataModule(rings, sampler=ClusterSampler(5, 1))
    found["unlabelled"] = trained("unlabelled", GCN(), data)
    for name, sampler in samplers().items():
        way = {} if name == "shadow" else {"evaluation": "layerwise"}
        data = GraphDataModule(source, sampler=sampler, **way)
        found[name] = trained(name, GraphSAGE(norm="batch"), data)
    data = GraphDataModule(source, sampler="neighbor", evaluation="layerwise")
    found["bf16"] = trained("bf16", GRAND(), data, precision="bf16-mixed")
    found["links"] = links()
    found["user objective"] = user_objective()
    found |= without_labels()
    if RANK == 0:
        found["devices"] = checkpoints.read("bf16/last.ckpt")["lightning_gnn"]["origin"]["training"]
    Path(f"found-{RANK}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    sys.exit(main())
