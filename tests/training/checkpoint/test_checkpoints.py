import os
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import QUIET, STOCK, random_graph, same_weights, small_data, small_run

from lightning_gnn import GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GCN, MLP
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training.checkpoint import checkpoints


class Wrapped(MLP):
    def __init__(self, extra=None):
        super().__init__(hidden=4)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_files_that_are_no_checkpoint():
    small_run()
    good = checkpoints.read("run/best.ckpt")
    Path("text").write_text("hello")
    Path("cut").write_bytes(Path("run/best.ckpt").read_bytes()[:900])
    torch.save({"state_dict": {}}, "foreign")
    torch.save(good | {"extra": Trap()}, "objects")
    torch.save(good | {checkpoints.KEY: good[checkpoints.KEY] | {"format": 99}}, "newer")
    good[checkpoints.KEY]["model"]["encoder"]["class_path"] = "this.Encoder"
    torch.save(good, "imports")
    for name, message in {
        "absent": "no checkpoint file",
        "run": "best.ckpt",
        "text": "not a checkpoint",
        "cut": "cut off",
        "foreign": "does not describe a model",
        "objects": "Python objects",
        "newer": "format 99",
        "imports": "neither a registered plugin nor imported",
    }.items():
        with pytest.raises(InputError, match=message):
            GraphModule.load_from_checkpoint(name)
    assert not Path("sprung").exists()


def test_a_checkpoint_for_other_widths():
    small_run()
    model = GraphModule.load_from_checkpoint("run/best.ckpt")
    for options, message in [
        ({"features": 9}, "built for 8 features"),
        ({"features": 8}, "width 3"),
    ]:
        with pytest.raises(InputError, match=message):
            L.Trainer(**STOCK).test(model, GraphDataModule(SyntheticDataset(**options)))
    with pytest.raises(InputError, match=r"is \[8\] there and \[9\] here"):
        small_run(encoder=GCN(hidden=9), ckpt_path="run/last.ckpt")


def test_another_split_of_the_same_graph_is_noticed():
    model, _ = small_run()
    other = small_data(task=NodeTask(split_seed=1))
    with pytest.warns(GraphWarning, match="another split"):
        L.Trainer(**STOCK).test(model, other, verbose=False)
    with pytest.raises(InputError, match="split has changed"):
        small_run(data=other, ckpt_path="run/last.ckpt")


def test_arguments_that_are_objects_are_asked_for():
    model, _ = small_run(encoder=Wrapped(extra=torch.nn.ReLU()))
    with pytest.raises(InputError, match="extra as Python objects"):
        GraphModule.load_from_checkpoint("run/best.ckpt")
    loaded = GraphModule.load_from_checkpoint("run/best.ckpt", encoder=Wrapped())
    assert same_weights(loaded.state_dict(), model.state_dict())


def test_a_failed_save_leaves_the_earlier_file():
    checkpoints.write({"a": 1}, Path("file"))
    with pytest.raises(Exception, match="lambda"):
        checkpoints.write({"a": lambda: 2}, Path("file"))
    assert torch.load("file") == {"a": 1}
    assert os.listdir() == ["file"]


def test_reusing_a_trained_encoder_is_pointed_out():
    model, _ = small_run("first")
    with pytest.warns(GraphWarning) as caught:
        small_run("second", model.encoder, small_data(task=NodeTask(split_seed=1)))
    said = " ".join(str(each.message) for each in caught)
    assert "already trained" in said
    assert "another split" in said


def test_forgetting_reverse_edges_is_pointed_out():
    graph = random_graph(40, 80, y=torch.arange(40) % 2)
    model, _ = small_run(data=GraphDataModule(graph, add_reverse_edges=True))
    with pytest.warns(GraphWarning, match="add_reverse_edges=True"):
        L.Trainer(**STOCK).test(model, GraphDataModule(graph), verbose=False)


class Scaled(GraphModule):
    def __init__(self, alpha=1.0, lr=0.01):
        super().__init__("mlp", lr=lr)
        self.save_hyperparameters()


def test_a_subclass_and_an_option_changed_later_load_as_they_were():
    run(Scaled(alpha=5.0), small_data(), "subclass", max_epochs=1, **QUIET)
    assert Scaled.load_from_checkpoint("subclass/best.ckpt").hparams.alpha == 5
    encoder = GCN()
    encoder.dropout = 0.25
    small_run(encoder=encoder)
    assert GraphModule.load_from_checkpoint("run/best.ckpt").encoder.dropout == 0.25


class Stop(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = trainer.current_epoch == 2


@pytest.mark.parametrize(
    ("scheduler", "arguments"), [("cosine", None), ("plateau", {"patience": 0})]
)
def test_a_schedule_survives_resuming(scheduler, arguments):
    def go(out, **options):
        model = GraphModule("mlp", lr=0.5, scheduler=scheduler, scheduler_args=arguments)
        run(model, small_data(), out, seed=0, **{"max_epochs": 6, **QUIET, **options})
        return checkpoints.read(f"{out}/last.ckpt")

    straight = go("straight")
    assert go("run", callbacks=[Stop()])["epoch"] == 2
    resumed = go("run", ckpt_path="run/last.ckpt")
    assert same_weights(resumed["state_dict"], straight["state_dict"])
    assert resumed["lr_schedulers"] == straight["lr_schedulers"]
    if scheduler == "cosine":
        with pytest.raises(InputError, match="spans the run's 6 epochs"):
            go("run", ckpt_path="run/last.ckpt", max_epochs=9)
