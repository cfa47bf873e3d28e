"""The private names of Lightning and torch that training and the command rely on."""

import lightning as L
import torch
from helpers import STOCK, small_data
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector

from lightning_gnn import GraphModule


def test_the_methods_of_the_cli_that_we_replace_exist():
    for name in ("_parse_ckpt_path", "_add_instantiators", "_set_seed"):
        assert name in vars(LightningCLI), f"GraphCLI.{name} no longer overrides anything."


def test_lightning_counts_the_steps_that_loggers_use():
    model, trainer = GraphModule("mlp"), L.Trainer(max_epochs=3, **STOCK)
    assert model._trainer is None
    trainer.fit(model, small_data())
    assert model._trainer is trainer
    assert trainer.fit_loop.epoch_loop._batches_that_stepped == 3


def test_a_state_dict_carries_its_metadata_through_a_file():
    built = GraphModule("mlp").build(small_data().spec)
    torch.save(built.state_dict(), "weights.pt")
    unbuilt = GraphModule("mlp")
    unbuilt.load_state_dict(torch.load("weights.pt", weights_only=True))
    assert unbuilt.spec == built.spec


def test_lightning_looks_for_slurm_s_checkpoints_where_we_stop_it():
    assert isinstance(vars(_CheckpointConnector)["_hpc_resume_path"], property)
    assert isinstance(L.Trainer(**STOCK)._checkpoint_connector, _CheckpointConnector)
