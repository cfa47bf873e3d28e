"""What a model gets for the options that its user left out."""

import json
from pathlib import Path

import lightning as L
import pytest
import torch
import yaml
from helpers import QUIET, STOCK, same_weights, small_data
from torch_geometric.utils import assortativity, homophily

from lightning_gnn import Graph, GraphDataModule, GraphModule, check, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GRAND, Encoder, GraphSAGE
from lightning_gnn.experiments.portfolio import Portfolio
from lightning_gnn.experiments.settings import Setting
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import NodeTask
from lightning_gnn.training import defaults
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.preparation.traits import Traits

UNLIKE = "--data.dataset synthetic --data.dataset.nodes 200 --data.dataset.homophily 0.05"


def unlike(**options):
    return GraphDataModule(SyntheticDataset(nodes=200, homophily=0.05), **options)


def fitted(model, data):
    L.Trainer(max_epochs=1, **STOCK).fit(model, data)
    return model


def weights(out):
    return checkpoints.read(f"{out}/best.ckpt")["state_dict"]


def test_homophily_is_pygs_among_the_training_nodes_adjusted_for_chance():
    prepared = small_data().prepare_for()
    batch = prepared.graph.subgraph(prepared.split.stages["train"].items).as_batch()
    edges = batch.edge_index[:, batch.edge_index[0] != batch.edge_index[1]]
    by_chance = (batch.y[edges].flatten().bincount() / edges.numel()).square().sum()
    expected = (homophily(edges, batch.y) - by_chance) / (1 - by_chance)
    assert Traits.of(prepared).homophily == pytest.approx(float(expected), abs=1e-5)


def test_the_homophily_of_numbers_is_their_correlation():
    graph = small_data().source
    masks = {
        f"{s}_mask": torch.arange(122).clamp(min=119) == 119 + i
        for i, s in enumerate(("train", "val", "test"))
    }
    edges = graph.as_batch().edge_index
    edges = edges[:, edges[0] != edges[1]]
    degrees = edges[0].bincount(minlength=122).float()
    data = GraphDataModule(
        Graph(edges, torch.ones(122, 1), y=degrees, node_attrs=masks), NodeTask("regression")
    )
    assert Traits.of(data.prepare_for()).homophily == pytest.approx(assortativity(edges), abs=1e-4)


def test_the_encoder_follows_the_data_and_the_run_says_why(capsys):
    assert isinstance(fitted(GraphModule(), small_data()).encoder, GRAND)
    result = run(GraphModule(), unlike(), max_epochs=1, accelerator="cpu")
    assert "neighbours that differ: sage with layers=4" in capsys.readouterr().out
    assert result.out == Path("runs/sage-1")
    assert "neighbours that differ" in result.protocol["defaults"]


@pytest.mark.parametrize("rule", defaults.RULES, ids=lambda rule: rule.reason)
def test_each_rule_is_64_wide_and_has_been_scored_on_validation(rule):
    assert Encoder.create(rule.settings()["encoder"]).out_dim == 64
    if rule.reason.startswith("labels "):  # the portfolio has no such data; results.md has theirs
        return
    setting = Setting("", rule.encoder, rule.options, rule.lr, rule.weight_decay)
    candidates = [s for settings in Portfolio.load().candidates.values() for s in settings]
    assert any(setting.is_like(candidate) for candidate in candidates)


def test_what_the_user_gives_or_sets_stays():
    model = fitted(GraphModule(lr=0.003), unlike())
    assert isinstance(model.encoder, GraphSAGE) and (model.lr, model.weight_decay) == (0.003, 1e-4)
    model = GraphModule()
    model.encoder.time, model.weight_decay = 3.0, 0.5
    fitted(model, unlike())
    assert (model.encoder.time, model.weight_decay) == (3.0, 0.5)
    assert fitted(GraphModule("gcn"), GraphDataModule("digits")).weight_decay == 5e-3
    assert fitted(GraphModule("gcn", optimizer="sgd"), GraphDataModule("digits")).weight_decay == 0


def test_a_rule_yields_to_the_sampler_and_to_edge_weights():
    assert fitted(GraphModule(), unlike(sampler=NeighborSampler([3, 3]))).encoder.hops != 4
    graph = unlike().source
    weighted = graph.replace(edge_attrs={"edge_weight": torch.rand(graph.num_edges) + 1})
    assert "edge_weight" in fitted(GraphModule(), GraphDataModule(weighted)).encoder.reads


def test_the_config_holds_what_was_chosen(monkeypatch):
    monkeypatch.setattr(defaults, "patience", lambda *_: 3)
    main(f"fit {UNLIKE} --out first".split())
    config = yaml.safe_load(Path("first/config.yaml").read_text())
    assert (config["model"]["encoder"]["class_path"], config["patience"]) == ("sage", 3)
    best = json.loads(Path("first/result.json").read_text())["protocol"]["best_epoch"]
    assert checkpoints.read("first/last.ckpt")["epoch"] == best + 3

    monkeypatch.setattr(defaults, "RULES", ())
    main(["fit", "--config", "first/config.yaml", "--out", "again"])
    assert same_weights(weights("first"), weights("again"))
    # A limit takes the place of the patience that stood in for one.
    main(f"fit --ckpt_path first/last.ckpt --trainer.max_epochs {best + 10}".split())
    assert checkpoints.read("first/last.ckpt")["epoch"] == best + 9


def test_options_of_an_unnamed_encoder_are_grands(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--print_config"])
    Path("printed.yaml").write_text(capsys.readouterr().out)
    Path("unnamed.yaml").write_text("model: {encoder: {init_args: {time: 3}}}")
    for number, flags in enumerate(
        [
            "--model.encoder.time 3",
            "--config printed.yaml --model.encoder.time 3",
            "--config unnamed.yaml",
        ]
    ):
        main(f"fit {flags} {UNLIKE} --trainer.max_epochs 1 --out {number}".split())
        encoder = GraphModule.load_from_checkpoint(f"{number}/best.ckpt").encoder
        assert encoder.config() == GRAND(time=3.0).config()


def test_a_checkpoint_overrules_the_rules():
    trained = GraphModule("grand", lr=0.002)
    result = run(trained, unlike(), "run", seed=0, max_epochs=2, **QUIET)
    (scores,) = L.Trainer(**STOCK).test(GraphModule(), unlike(), "run/best.ckpt", verbose=False)
    assert scores["test/loss"] == pytest.approx(result.metrics["test/loss"])
    L.Trainer(max_epochs=3, **STOCK).fit(
        stock := GraphModule(), unlike(), ckpt_path="run/last.ckpt"
    )
    run(resumed := GraphModule(), unlike(), ckpt_path="run/last.ckpt", max_epochs=3, **QUIET)
    assert stock.config() == resumed.config() == trained.config()


def test_a_config_of_the_first_release_keeps_its_epochs_and_threshold(monkeypatch):
    monkeypatch.setattr("lightning_gnn.cli.earlier_defaults.FIXED_EPOCHS", 2)
    old = Path(__file__).parent.parent / "release/7fca92e/defaults.yaml"
    main(f"fit --config {old} --out old".split())
    config = yaml.safe_load(Path("old/config.yaml").read_text())
    assert (config["trainer"]["max_epochs"], config["patience"]) == (2, None)
    assert config["model"]["task"]["init_args"]["threshold"] == "argmax"
    assert config["model"]["encoder"] == GRAND().config() and config["model"]["weight_decay"] == 0


def test_a_schedule_that_spans_the_run_gets_a_fixed_length(monkeypatch):
    monkeypatch.setattr("lightning_gnn.training.runs.fitting.FIXED_EPOCHS", 4)
    run(GraphModule("gcn", scheduler="cosine"), small_data(), "run", **QUIET)
    assert checkpoints.read("run/last.ckpt")["lr_schedulers"][0]["T_max"] == 4
    assert yaml.safe_load(Path("run/config.yaml").read_text())["patience"] is None


def test_the_checks_look_at_the_chosen_encoder_and_leave_the_model_open():
    model = GraphModule()
    check(model, unlike(), "out", verbose=False)
    assert (
        json.loads(Path("out/check.json").read_text())["model"]["encoder"]["class_path"] == "sage"
    )
    assert isinstance(fitted(model, small_data()).encoder, GRAND)


def test_the_process_that_spawns_the_ranks_gets_their_encoder():
    model = GraphModule()
    model.load_state_dict((trained := fitted(GraphModule(), unlike())).state_dict())
    assert model.config() == trained.config()


def test_a_model_that_was_built_by_hand_keeps_its_encoder_and_takes_any_default_models_weights():
    data = unlike()
    assert isinstance(fitted(GraphModule().build(data.spec), data).encoder, GRAND)
    model, trained = GraphModule().build(data.spec), fitted(GraphModule(), data)
    model.load_state_dict(trained.state_dict())
    assert same_weights(model.state_dict(), trained.state_dict())


def test_the_default_encoder_can_do_the_evaluation_that_is_asked_for():
    data = GraphDataModule("digits", evaluation="layerwise")
    fitted(GraphModule(), data)
    assert data.evaluated == "layerwise"
