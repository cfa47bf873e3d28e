import csv
import json
import os
import signal
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import QUIET, STOCK, same_weights, small_data

from lightning_gnn import Graph, GraphDataModule, GraphModule, InputError, auto, run
from lightning_gnn.cli import main
from lightning_gnn.encoders import MLP
from lightning_gnn.experiments import automatic, portfolio, trials
from lightning_gnn.experiments.portfolio import Portfolio
from lightning_gnn.experiments.settings import Setting
from lightning_gnn.tasks import GraphTask, LinkTask, NodeTask
from lightning_gnn.testing.base import example
from lightning_gnn.training import defaults
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.preparation.traits import Traits

GOOD = Setting("good", "gcn", {"hidden": 8}, 0.05, 0.0, transforms=["piecewise_linear"])
IDLE = Setting("idle", "mlp", {"hidden": 2}, 1e-9, 0.0)
BROKEN = Setting("broken", "sage", {"hidden": -1})


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)


@pytest.fixture
def no_plugins(monkeypatch):
    monkeypatch.setattr(portfolio, "plugin_settings", lambda traits: ([], []))


def contest(settings, data=None, out="out", time_limit=1000, **trainer):
    known = Portfolio({"nodes": settings}, {})
    options = {"monitor": None, "baselines": True}
    trainer = QUIET | {"max_epochs": 8} | trainer
    return automatic.run_auto(
        data or small_data(), None, time_limit, out, 0, options, trainer, known
    )


def leaderboard(out="out"):
    with open(f"{out}/leaderboard.csv") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def weights(out):
    return checkpoints.read(f"{out}/best.ckpt")["state_dict"]


class Stages(L.Callback):
    def __init__(self):
        self.tests = 0

    def on_test_start(self, trainer, module):
        self.tests += 1


def test_the_winner_is_the_best_on_validation_alone_tested_and_repeatable(
    no_search, no_plugins, capsys
):
    stages = Stages()
    result = contest([IDLE, BROKEN, GOOD], callbacks=[stages], enable_progress_bar=True)
    board = leaderboard()
    scored = {
        n: float(r["val/accuracy"]) for n, r in board.items() if r["rank"] and r["val/accuracy"]
    }
    assert result.protocol["auto"]["winner"] == max(scored, key=scored.get) != "idle"
    assert stages.tests == 1 and "test" not in Path("out/leaderboard.csv").read_text()
    assert board["broken"]["status"].startswith("failed: hidden=-1")
    assert board["good"]["runs"] == "3" and board["trees"]["status"] == "baseline"
    assert "Leaderboard" in Path("out/report.html").read_text()
    assert "lightning-gnn[search]" in capsys.readouterr().out
    assert not Path("out/trials").exists()

    main(["fit", "--config", "out/config.yaml", "--out", "again"])
    assert same_weights(weights("out"), weights("again"))
    assert json.loads(Path("again/result.json").read_text())["metrics"] == result.metrics
    main(["predict", "--ckpt_path", "out/best.ckpt"])
    assert len(Path("predictions.csv").read_text().splitlines()) == 121


def test_test_labels_do_not_change_the_choice(no_search):
    graph = small_data().source
    masks = {
        f"{s}_mask": torch.arange(120) % 3 == i for i, s in enumerate(("train", "val", "test"))
    }
    y = graph.node_attrs["y"]
    for out, labels in {"a": y, "b": y.where(~masks["test_mask"], (y + 1) % 3)}.items():
        data = Graph(graph.as_batch().edge_index, graph.features, y=labels, node_attrs=masks)
        contest([GOOD, replace(IDLE, task={"label_hops": 2})], GraphDataModule(data), out)
    assert same_weights(weights("a"), weights("b"))


class SlowSteps(L.Callback):
    """Lets a second pass in each step, on a clock that otherwise stands still."""

    def __init__(self, monkeypatch, signal_at=None):
        self.seconds = 0
        self.signal_at = signal_at
        clock = type("Clock", (), {"monotonic": lambda: float(self.seconds)})
        for module in (automatic, trials):
            monkeypatch.setattr(module, "time", clock)

    def on_train_batch_start(self, *args):
        self.seconds += 1
        if self.signal_at and self.seconds == self.signal_at[0]:
            os.kill(os.getpid(), self.signal_at[1])
            time.sleep(0.01)


def test_the_search_gets_the_time_that_is_left_and_the_limit_is_kept(monkeypatch):
    pytest.importorskip("optuna")
    clock = SlowSteps(monkeypatch)
    contest([GOOD], time_limit=100, callbacks=[clock])
    assert 85 <= clock.seconds <= 102
    assert sum(name.startswith("search-") for name in leaderboard()) >= 3


def test_a_winner_that_ran_out_of_time_within_an_epoch_is_repeated_by_its_config(monkeypatch):
    sampler = {"class_path": "neighbor", "init_args": {"batch_size": 2}}
    clock = SlowSteps(monkeypatch)
    contest([], small_data(sampler=sampler), time_limit=20, callbacks=[clock])
    assert clock.seconds <= 22
    assert {row["status"] for row in leaderboard().values()} == {"out of time", "baseline"}
    main(["fit", "--config", "out/config.yaml", "--out", "again"])
    assert same_weights(weights("out"), weights("again"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_best_so_far(monkeypatch, number):
    before = signal.getsignal(number)
    clock = SlowSteps(monkeypatch, signal_at=(11, number))
    result = contest([IDLE, GOOD], callbacks=[clock])
    assert clock.seconds == 11
    assert (
        result.protocol["auto"] | {"winner": "defaults", "interrupted": True}
        == result.protocol["auto"]
    )
    assert "test/accuracy" in json.loads(Path("out/result.json").read_text())["metrics"]
    assert signal.getsignal(number) == before


def test_a_trial_that_lags_is_ended_early(no_search, monkeypatch):
    monkeypatch.setattr(automatic, "SMALL_VALIDATION", 0)
    monkeypatch.setattr("lightning_gnn.training.defaults.patience", lambda *_: 10)
    contest([GOOD, replace(GOOD, name="also good", lr=0.04), IDLE], max_epochs=None)
    assert leaderboard()["idle"]["status"] == "pruned"
    assert leaderboard()["good"]["status"] == "finished"


def test_a_plugins_encoder_can_join(no_search, monkeypatch):
    monkeypatch.setattr(MLP, "portfolio", {"nodes": [{"hidden": 5, "lr": 0.02}]})
    contest([])
    assert leaderboard()["mlp-1"]["settings"].startswith("hidden=5 lr=0.02")


def test_a_setting_leaves_the_users_task_options_alone():
    setting = Setting("s", task={"readout": "sum", "scorer": "mlp"})
    assert setting.make_task(GraphTask()).readout.plugin_name() == "sum"
    assert setting.make_task(GraphTask("max")).readout.plugin_name() == "max"
    assert setting.make_task(LinkTask(loss="softmax")).loss == "softmax"
    assert Setting("s", task={"label_hops": 2}).make_task(NodeTask(label_hops=0)).label_hops == 0


def timed_nodes():
    arguments = example()
    return Graph(**arguments | {"node_attrs": {"node_time": arguments["x"][:, 0].argsort()}})


@pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")
@pytest.mark.parametrize(
    ("task", "graph"),
    [
        (NodeTask(), lambda: Graph(**example())),
        (NodeTask(split="time"), timed_nodes),
        (LinkTask(), lambda: Graph(**example())),
        (LinkTask(split="random"), lambda: small_data().source),
        (GraphTask(), lambda: Graph(**example())),
    ],
)
@pytest.mark.slow
def test_no_setting_of_the_portfolio_fails_on_its_kind_of_data(task, graph, no_search, monkeypatch):
    monkeypatch.setattr(automatic, "SMALL_VALIDATION", 0)
    auto(GraphDataModule(graph()), task, 1000, "out", max_epochs=1, **QUIET)
    statuses = [row["status"] for row in leaderboard().values() if row["rank"]]
    assert len(statuses) >= 3 and set(statuses) == {"finished"}


def test_every_stored_setting_can_be_made_and_has_been_scored():
    known = Portfolio.load()
    scored = {name for entry in known.datasets.values() for name in entry["trials"]}
    for settings in known.candidates.values():
        for setting in settings:
            assert setting.make_encoder().plugin_name() == setting.encoder
            assert setting.name in scored


def test_the_order_follows_the_most_similar_data_set():
    alike = Traits("nodes", 100, 0.05, 4.0, 1000, 4.0, 0.8, (), False)
    unlike = replace(alike, homophily=-0.2, labelled_share=0.6)
    names = "abc"

    def entry(traits, scores):
        trials = {n: {"score": s, "seconds": 1} for n, s in zip(names, scores, strict=True)}
        return {"traits": asdict(traits), "trials": trials}

    datasets = {"alike": entry(alike, [0.5, 0.6, 0.9]), "unlike": entry(unlike, [0.9, 0.6, 0.5])}
    known = Portfolio({"nodes": [Setting(name) for name in names]}, datasets)
    assert [known.ordered_for(data)[0].name for data in (alike, unlike)] == ["c", "a"]
    assert known.without("alike").ordered_for(alike)[0].name == "a"
    assert not portfolio.applies(GOOD, alike)


def test_the_command_refuses_a_model_of_the_users_and_a_wrong_monitor(capsys):
    for flag, message in (
        ("--model.encoder gcn", "Leave --model.encoder out"),
        ("--model.monitor acuracy --trainer.max_epochs 1", "Did you mean 'accuracy'"),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(f"auto {flag}".split())
        assert message in capsys.readouterr().err
    with pytest.raises(InputError, match="time_limit"):
        auto(small_data(), time_limit=0)


def test_the_winners_transforms_follow_it_to_the_users_data_and_leave_that_as_it_was(
    no_search, no_plugins, monkeypatch
):
    monkeypatch.setattr(defaults, "RULES", (defaults.Rule("", bool, "mlp", {}, lr=1e-9),))
    data = small_data()
    result = contest([GOOD], data)
    assert result.protocol["auto"]["winner"] == "good"
    model = GraphModule.load_from_checkpoint("out/best.ckpt")
    (scores,) = L.Trainer(**STOCK).test(model, data, verbose=False)
    assert scores["test/loss"] == pytest.approx(result.metrics["test/loss"])
    assert run(GraphModule("gcn"), data, max_epochs=1, **QUIET).protocol["transforms"] is None
    main(["test", "--ckpt_path", "out/best.ckpt", "--out", "test"])
    tested = json.loads(Path("test/result.json").read_text())["metrics"]
    assert tested["test/loss"] == result.metrics["test/loss"]


def test_losses_of_different_kinds_are_not_ranked_against_each_other(no_search):
    data = GraphDataModule(small_data().source)
    auto(data, "link", 1000, "out", monitor="loss", max_epochs=1, **QUIET)
    assert not any("loss=" in row["settings"] for row in leaderboard().values())


def test_settings_like_an_unbeaten_baseline_come_first():
    for unbeaten, first in ((set(), BROKEN), ({"trees"}, GOOD), ({"no_graph"}, IDLE)):
        assert portfolio.like_the_baseline_first([BROKEN, IDLE, GOOD], unbeaten)[0] == first
