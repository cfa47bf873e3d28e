import csv
import json
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import (
    PLAIN_ENCODERS,
    PLAIN_SAMPLERS,
    QUIET,
    STOCK,
    random_graph,
    same_weights,
    small_data,
    small_run,
)
from torch_geometric.data import Data

from lightning_gnn import (
    Graph,
    GraphDataModule,
    GraphModule,
    GraphWarning,
    InputError,
    run,
)
from lightning_gnn.encoders import GCN, GRAND, PyGEncoder
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training.checkpoint import checkpoints


def history(folder="run"):
    with Path(folder, "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


@pytest.mark.parametrize("sampler", PLAIN_SAMPLERS)
@pytest.mark.parametrize("encoder", PLAIN_ENCODERS)
@pytest.mark.filterwarnings("ignore:The encoder pyg ignores")
@pytest.mark.slow
def test_every_pairing_learns_under_a_stock_trainer(encoder, sampler):
    data, model = small_data(sampler=sampler), GraphModule(encoder)
    trainer = L.Trainer(max_epochs=15, **STOCK)
    trainer.fit(model, data)
    (found,) = trainer.test(model, data, verbose=False)
    assert found["test/accuracy"] > (0.5 if encoder == "mlp" else 0.7)
    trainer.save_checkpoint("stock.ckpt")
    loaded = GraphModule.load_from_checkpoint("stock.ckpt")
    assert L.Trainer(**STOCK).test(loaded, small_data(), verbose=False) == [found]


def test_the_run_folder_holds_the_best_epoch():
    model, result = small_run(max_epochs=12)
    names = {"config.yaml", "best.ckpt", "last.ckpt", "metrics.csv", "result.json"}
    names |= {"diagnostics.json", "report.html"}
    assert {path.name for path in Path("run").iterdir()} == names
    stored = json.loads(Path("run/result.json").read_text())
    assert (stored["metrics"], stored["protocol"]) == (result.metrics, result.protocol)
    assert stored["counts"] == {"train": 72, "val": 24, "test": 24}
    best = max(history(), key=lambda row: (row["val/accuracy"], -row["val/loss"]))
    assert result.protocol["best_epoch"] == best["epoch"]
    assert result.metrics["val/loss"] == pytest.approx(best["val/loss"])
    assert same_weights(
        model.state_dict(), torch.load("run/best.ckpt", weights_only=True)["state_dict"]
    )
    assert checkpoints.read("run/last.ckpt")["epoch"] == 11


def test_patience_and_monitor():
    model = GraphModule(GCN(dropout=0), lr=0.2, monitor="loss")
    result = run(model, small_data(), "run", seed=0, patience=3, **QUIET)
    losses = [row["val/loss"] for row in history()]
    assert result.protocol["best_epoch"] == losses.index(min(losses)) == len(losses) - 4
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        run(GraphModule("mlp", monitor="acuracy"), small_data(), **QUIET)


def test_a_run_never_overwrites_another():
    assert [small_run(None)[1].out for _ in range(2)] == [Path("runs/gcn-1"), Path("runs/gcn-2")]
    with pytest.raises(InputError, match="not empty"):
        small_run("runs/gcn-1")
    with pytest.raises(InputError, match="no labels"):
        small_run("fresh", data=GraphDataModule(random_graph()))
    assert small_run("fresh")[1].out == Path("fresh")


class SaveAt(L.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == self.step:
            trainer.save_checkpoint("first/middle.ckpt")


@pytest.mark.parametrize("name", ["last", "middle"])
@pytest.mark.parametrize("step", [7, 10])
def test_a_resumed_run_ends_with_the_same_weights(name, step):
    def go(out, workers, **options):
        data = small_data(sampler=NeighborSampler([2, 2], 16), num_workers=workers)
        small_run(out, data=data, **options)
        return checkpoints.read(f"{out}/last.ckpt")["state_dict"]

    straight = go("straight", 0, max_epochs=4)
    go("first", 2, max_epochs=2, callbacks=[SaveAt(step)])
    assert same_weights(straight, go("first", 2, max_epochs=4, ckpt_path=f"first/{name}.ckpt"))
    assert [row["step"] for row in history("first")] == [5, 10, 15, 20]


def test_the_time_chosen_on_validation_is_saved_and_recorded():
    plain = small_run("plain", GRAND(time=0.3), max_epochs=10)[1]
    model, result = small_run("run", GRAND(time=0.3, select_time=True), max_epochs=10)
    loaded = GraphModule.load_from_checkpoint("run/best.ckpt")
    assert loaded.encoder.evaluation_time == result.protocol["selected_time"] > 0.3
    assert result.metrics["val/accuracy"] >= plain.metrics["val/accuracy"]
    assert same_weights(model.state_dict(), loaded.state_dict())
    assert all(row["train/evaluations"] > 0 for row in history())


def test_a_spent_budget_leaves_the_last_checkpoint():
    class Lengthen(L.Callback):
        def on_train_epoch_start(self, trainer, module):
            module.encoder.time = 100.0 if trainer.current_epoch == 2 else 0.5

    with pytest.raises(InputError, match="max_evaluations=50"):
        small_run(encoder=GRAND("nl", max_evaluations=50), callbacks=[Lengthen()])
    assert checkpoints.read("run/last.ckpt")["epoch"] == 1


def test_seeds_without_incoming_edges_get_a_warning():
    authors, papers = torch.arange(30), 30 + torch.arange(30) % 10
    y = torch.cat([authors % 2, torch.full((10,), -1)])
    data = Data(torch.randn(40, 4), torch.stack([authors, papers]), y=y)
    with pytest.warns(
        GraphWarning, match="No training seed has an incoming edge.*add_reverse_edges"
    ):
        small_run("one-way", data=GraphDataModule(data))
    small_run("both-ways", data=GraphDataModule(data, add_reverse_edges=True))


def test_pairings_that_mislead():
    with pytest.warns(GraphWarning, match="ignores sampling weights"):
        small_run("a", PyGEncoder("GCNConv"), small_data(sampler="neighbor"))
    with pytest.raises(InputError, match="one fan-out for each layer"):
        small_run("b", GCN(layers=3), small_data(sampler=NeighborSampler([2, 2])))
    with pytest.raises(InputError, match="one task object"):
        run(GraphModule("mlp", NodeTask(split_seed=1)), small_data(task=NodeTask()), **QUIET)


def test_divergence_is_an_error():
    with pytest.raises(InputError, match="diverged"):
        run(GraphModule("gin", optimizer="sgd", lr=1e12), small_data(), max_epochs=9, **QUIET)


@pytest.mark.parametrize(
    ("scheduler", "arguments", "lr"),
    [("cosine", None, 0), ("step", {"step_size": 2}, 1e-4), ("plateau", None, 1e-2)],
)
def test_optimizers_and_schedulers_by_name(scheduler, arguments, lr):
    options = {"optimizer_args": {"momentum": 0.5}, "scheduler_args": arguments}
    model = GraphModule("mlp", optimizer="sgd", scheduler=scheduler, **options)
    run(model, small_data(), "run", max_epochs=4, **QUIET)
    (group,) = checkpoints.read("run/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert (group["momentum"], group["lr"]) == (0.5, pytest.approx(lr))


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
@pytest.mark.parametrize("encoder", ["grand", "gat", "sage"])
def test_other_precisions(encoder, precision):
    result = small_run(encoder=encoder, precision=precision, max_epochs=10)[1]
    assert result.metrics["test/accuracy"] > 0.7


def test_a_model_keeps_its_scaling_on_a_graph_that_it_has_not_seen():
    def data(shift):
        graph = random_graph(50, 200, seed=shift)
        return GraphDataModule(
            Graph(graph.as_batch().edge_index, graph.features, shift + graph.features[:, 0])
        )

    model, _ = small_run(encoder=GRAND(), data=data(0))
    (expected,) = L.Trainer(**STOCK).test(model, data(100), verbose=False)
    assert expected["test/rmse"] > 90
    trainer = L.Trainer(**STOCK)
    assert trainer.test(GraphModule(GRAND()), data(100), "run/best.ckpt", False) == [expected]


def test_a_loader_without_a_trainer_moves_on_to_the_next_epoch():
    loader = small_data(sampler=NeighborSampler([2], 40)).train_dataloader()
    first, second = ([batch.n_id.tolist() for batch in loader] for _ in range(2))
    assert first != second


def test_data_without_a_task_follows_each_model():
    data = small_data()
    for task, split in [(NodeTask(split="random"), "random"), (None, "stratified")]:
        assert run(GraphModule("mlp", task), data, max_epochs=1, **QUIET).protocol["split"] == split
