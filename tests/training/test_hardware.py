"""Accelerators, precisions, and what several GPUs must not wait for."""

from types import SimpleNamespace

import lightning as L
import pytest
import torch
from helpers import STOCK, small_data, small_run
from lightning.pytorch.accelerators import MPSAccelerator
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_gnn import GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import hardware
from lightning_gnn.training.runs import fitting, interruption


def test_a_mac_trains_on_its_cpu_and_refuses_its_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(
        "lightning.fabric.accelerators.mps._get_all_available_mps_gpus", lambda: [0]
    )
    assert fitting.make_trainer({"logger": False}).strategy.root_device.type == "cpu"
    with pytest.raises(InputError, match="accelerator='cpu'"):
        fitting.make_trainer({"logger": False, "accelerator": "mps"})


def test_true_half_precision_is_refused_by_a_run_and_under_a_trainer():
    with pytest.raises(InputError, match="16-true gives NaN"):
        small_run(precision="16-true")
    with pytest.raises(InputError, match="16-true gives NaN"):
        L.Trainer(precision="16-true", **STOCK).fit(GraphModule("gcn"), small_data())


def test_several_gpus_are_announced_unless_they_were_asked_for():
    trainer = SimpleNamespace(num_devices=4, is_global_zero=True)
    hardware.announce(trainer, {"devices": 4})
    with pytest.warns(GraphWarning, match="all 4 GPUs"):
        hardware.announce(trainer, {})


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.elements = max(self.elements, result.numel() if torch.is_tensor(result) else 0)
        return result


def test_deterministic_metrics_take_no_more_memory_than_the_logits():
    data = GraphDataModule(SyntheticDataset(nodes=1000, features=8, classes=40))
    model = GraphModule(
        "mlp", NodeTask(metrics=["matthews_corrcoef"]), diagnostics=False, baselines=False
    )
    try:
        with Largest() as largest:
            run(model, data, max_epochs=1, deterministic=True, enable_progress_bar=False)
        assert torch.are_deterministic_algorithms_enabled()
    finally:
        torch.use_deterministic_algorithms(False)
    assert 40 * 1000 <= largest.elements <= 64 * 1000


def test_ranks_tell_each_other_of_signals_about_once_a_second(monkeypatch):
    now, polls = [0.0], []
    monkeypatch.setattr(interruption.time, "monotonic", lambda: now[0])
    strategy = SimpleNamespace(root_device="cpu", reduce=lambda x, reduce_op: polls.append(1) or x)
    trainer, request = SimpleNamespace(world_size=2, strategy=strategy), interruption.StopRequest()
    answers = []
    for step in range(300):
        now[0] += 1 / 64
        request.number = 15 * (step >= 200)
        answers.append(request.after_a_step(trainer))
    assert len(polls) == 5 and answers.index(15) == 256
