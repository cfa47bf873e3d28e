import os
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import STOCK, same_weights, small_data, small_run

from lightning_gnn import GraphDataModule, GraphModule, GraphWarning, InputError
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GCN, MLP
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import checkpoints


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
