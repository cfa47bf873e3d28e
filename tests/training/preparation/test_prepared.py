"""Data is prepared once, without a Trainer, and no model changes it."""

from dataclasses import FrozenInstanceError

import lightning as L
import pytest
import torch
from helpers import QUIET, STOCK, same_weights

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, run
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import NodeTask


@pytest.fixture
def calls(monkeypatch):
    """The names of the costly steps, in the order in which they run."""
    names = []

    def count(cls, name):
        original = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *args: names.append(name) or original(*args))

    count(SyntheticDataset, "load")
    count(NodeTask, "split")
    return names


def new_data(**options):
    dataset = SyntheticDataset(nodes=120, features=8, classes=3)
    return GraphDataModule(dataset, sampler=NeighborSampler(batch_size=16), seed=0, **options)


def test_many_runs_load_and_split_once_and_train_as_on_new_data(calls):
    def weights(data, layers, out):
        model = GraphModule(GCN(hidden=8, layers=layers))
        run(model, data, out, seed=0, max_epochs=2, **QUIET)
        return model.state_dict()

    shared = new_data()
    shared.prepare_for("node")
    on_shared = [weights(shared, layers, f"shared-{layers}") for layers in (1, 3)]
    assert calls == ["load", "split"]
    for layers, expected in zip((1, 3), on_shared, strict=True):
        assert same_weights(weights(new_data(), layers, f"new-{layers}"), expected)


def test_a_plain_loop_over_prepared_data_trains_as_the_trainer_does():
    def new_model(spec):
        torch.manual_seed(0)
        return GraphModule(GCN(hidden=8, dropout=0), diagnostics=False).build(spec)

    prepared = new_data().prepare_for()
    by_hand = new_model(prepared.spec)
    optimizer = torch.optim.Adam(by_hand.parameters(), by_hand.lr)
    loader = prepared.for_encoder(by_hand.encoder).train_loader(seed=0)
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            by_hand.objective(by_hand.encoder, batch)["loss"].mean().backward()
            optimizer.step()

    by_trainer = new_model(prepared.spec)
    L.Trainer(max_epochs=2, **STOCK).fit(by_trainer, new_data())
    assert same_weights(by_hand.state_dict(), by_trainer.state_dict())


def test_each_encoder_gets_its_own_copy():
    prepared = new_data().prepare_for()
    shallow, deep = (prepared.for_encoder(GCN(layers=n).build(prepared.spec)) for n in (1, 3))
    assert (len(shallow.sampler.fanouts), len(deep.sampler.fanouts)) == (1, 3)
    assert prepared.sampler.config()["init_args"]["fanouts"] is None
    assert shallow.split is deep.split is prepared.split
    with pytest.raises(FrozenInstanceError):
        prepared.sampler = deep.sampler


def test_another_task_is_split_anew_but_not_loaded_anew(calls):
    data = new_data()
    first, second = (data.prepare_for(NodeTask(split_seed=seed)) for seed in (0, 1))
    assert calls == ["load", "split", "split"]
    assert first.fingerprints()["split"] != second.fingerprints()["split"]


def test_data_without_labels_is_prepared_for_inference_only():
    data = GraphDataModule(Graph([[0, 1], [1, 2]], torch.eye(3)))
    prepared = data.prepare_for(labelled=False)
    assert prepared.predict_stage().items.tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="without labels"):
        prepared.train_loader(seed=0)


def test_asking_for_the_split_later_keeps_the_evaluation_that_was_chosen():
    data = new_data(memory_limit=1e-9)
    data.pair(GCN().build(data.input_spec), training=False)
    assert len(data.split.stages["val"]) == 24
    assert data.evaluated == "layerwise"
