"""The command takes the user's networks, losses and subclasses by their paths."""

import json
import sys
from pathlib import Path

import pytest
import yaml

from lightning_gnn.cli import main

BRIEF = "--data.dataset synthetic --data.dataset.nodes 120 --trainer.max_epochs 2"


def fit(out, *flags):
    main(["fit", *BRIEF.split(), "--out", out, *flags])
    return scores(out)


def scores(out):
    metrics = json.loads(Path(out, "result.json").read_text())["metrics"]
    return {name: value for name, value in metrics.items() if name.startswith("test/")}


def assert_repeats_and_reloads(out):
    main(["fit", "--config", f"{out}/config.yaml", "--out", "again"])
    main(["test", "--ckpt_path", f"{out}/best.ckpt", "--out", "tested"])
    assert scores("again") == pytest.approx(scores(out))
    assert scores("tested")["test/loss"] == pytest.approx(scores(out)["test/loss"])


@pytest.mark.parametrize(
    "flags",
    [
        "--model.encoder user_parts.Net --model.encoder.width 6",
        "--model.encoder module --model.encoder.module torch_geometric.nn.GAT "
        "--model.encoder.hidden 6",
        "--model.encoder torch_geometric.nn.GraphSAGE --model.encoder.in_channels -1 "
        "--model.encoder.hidden_channels 6 --model.encoder.num_layers 3",
    ],
)
def test_a_network_by_its_path(flags):
    fit("run", *flags.split())
    assert ": 6" in Path("run/config.yaml").read_text()
    assert_repeats_and_reloads("run")


def test_a_loss_and_metrics_in_a_config():
    options = {
        "loss": {"class_path": "user_parts.FocalLoss", "init_args": {"gamma": 0.0}},
        "metrics": {
            "mcc": "MatthewsCorrCoef",
            "top2": {"class_path": "Accuracy", "init_args": {"top_k": 2}},
        },
    }
    model = {"encoder": "gcn", "task": {"class_path": "node", "init_args": options}}
    Path("c.yaml").write_text(yaml.safe_dump({"model": model}))
    found = fit("run", "--config", "c.yaml")
    assert found["test/top2"] >= found["test/accuracy"] and "test/mcc" in found
    assert found["test/loss"] == pytest.approx(
        fit("plain", "--model.encoder", "gcn")["test/loss"], rel=1e-4
    )
    assert_repeats_and_reloads("run")


def test_a_subclass_of_the_model():
    fit("run", "--model", "user_parts.OneCycle", "--model.peak", "0.3", "--model.encoder", "gcn")
    model = yaml.safe_load(Path("run/config.yaml").read_text())["model"]
    assert (model["class_path"], model["peak"]) == ("user_parts.OneCycle", 0.3)
    assert_repeats_and_reloads("run")


def test_a_checkpoint_imports_nothing_unless_asked(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("local_net.py").write_text("import user_parts\nclass Local(user_parts.Net): ...\n")
    fit("run", "--model.encoder", "local_net.Local")
    del sys.modules["local_net"]
    predict = ["predict", "--ckpt_path", "run/best.ckpt", "--output", "p.csv", "--logits=true"]
    with pytest.raises(SystemExit):
        main(predict)
    assert "--import local_net" in capsys.readouterr().err and "local_net" not in sys.modules
    main([*predict, "--import", "local_net"])
    assert "logit_0" in Path("p.csv").read_text().split()[0]


def test_an_untyped_network_gets_its_width_and_a_loss_its_weights(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "def __init__(self, in_channels, width): super().__init__(in_channels, width)"
    Path("untyped.py").write_text(f"import user_parts\nclass Net(user_parts.Net):\n {source}\n")
    loss = "{class_path: torch.nn.CrossEntropyLoss, init_args: {weight: [1, 2, 3, 4, 5]}}"
    fit("run", "--model.encoder=untyped.Net", "--model.encoder.width=6", "--model.task.loss", loss)
    assert_repeats_and_reloads("run")
