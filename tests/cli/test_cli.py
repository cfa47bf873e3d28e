import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import built_in, same_weights, small_data, small_run

from lightning_gnn import GraphDataModule, GraphModule
from lightning_gnn.cli import main
from lightning_gnn.cli.app import GraphCLI
from lightning_gnn.cli.names import short_names
from lightning_gnn.training.checkpoint import checkpoints

SMALL = "--data.dataset synthetic --data.dataset.nodes 100 --trainer.max_epochs 2"
CPU = ["--trainer.accelerator", "cpu"]


def cli(line):
    main([*line.split(), *CPU])


def process(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def weights(folder):
    return checkpoints.read(f"{folder}/last.ckpt")["state_dict"]


@pytest.mark.slow
def test_fit_with_no_argument():
    done = process("-m", "lightning_gnn", "fit")
    assert done.stderr == ""
    assert "1,797 nodes" in done.stdout
    assert result("runs/grand-1")["metrics"]["test/accuracy"] >= 0.94


def test_plugins_and_help_do_not_import_torch():
    code = "import sys; from lightning_gnn.cli import main; main(['plugins']); main(['--help'])"
    done = process("-c", f"{code}; assert 'torch' not in sys.modules")
    assert all(word in done.stdout for word in ("NeighborSampler", "dopri5", "predict"))


def test_a_checkpoint_alone_validates_tests_and_predicts(monkeypatch):
    cli(
        f"fit {SMALL} --data.sampler neighbor --data.sampler.fanouts [4,3] --model.encoder sage "
        "--model.encoder.layers 2 --model.task node --model.task.split random --out run"
    )
    fitted = result("run")["metrics"]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for command, stage in (("validate", "val"), ("test", "test")):
        cli(f"{command} --ckpt_path ../run/best.ckpt --out {stage}")
        assert result(stage)["metrics"] == {k: v for k, v in fitted.items() if k.startswith(stage)}
    cli("predict --ckpt_path ../run/best.ckpt --output out/all.csv --data.dataset.nodes 37")
    with Path("out/all.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["id"]) for row in rows] == list(range(37))
    for row in rows:
        chances = [float(row[f"probability_{i}"]) for i in range(5)]
        assert sum(chances) == pytest.approx(1, abs=1e-5)
        assert int(row["prediction"]) == chances.index(max(chances))


def test_the_stored_and_the_printed_config_repeat_a_run(capsys):
    line = f"fit {SMALL} --model.encoder.solver rk4 --model.encoder.solver.step 0.5"
    line += " --seed_everything 3"
    with pytest.raises(SystemExit):
        cli(f"{line} --print_config")
    Path("printed.yaml").write_text(capsys.readouterr().out)
    cli(f"{line} --out a")
    cli("fit --config a/config.yaml --out b")
    cli("fit --config printed.yaml --out c")
    assert same_weights(weights("a"), weights("b"))
    assert same_weights(weights("a"), weights("c"))
    solver = yaml.safe_load(Path("b/config.yaml").read_text())["model"]["encoder"]["init_args"][
        "solver"
    ]
    assert (solver["class_path"], solver["init_args"]["step"]) == ("rk4", 0.5)


def test_python_and_the_command_train_alike():
    small_run("python")
    cli("fit --config python/config.yaml --out command")
    assert same_weights(weights("python"), weights("command"))


@pytest.mark.parametrize("name", built_in("encoders"))
def test_a_plugin_has_its_own_defaults_and_not_those_of_the_default_plugin(name):
    with short_names():
        app = GraphCLI("fit", ["--model.encoder", name, "--data.dataset", "synthetic"])
    assert app.model.config() == GraphModule(name).config()
    assert app.datamodule.config() == GraphDataModule("synthetic").config()


def test_resuming_needs_only_the_checkpoint():
    cli(
        f"fit {SMALL} --model.encoder gat --seed_everything 4 --trainer.max_epochs 5 --out straight"
    )
    cli(f"fit {SMALL} --model.encoder gat --seed_everything 4 --out run")
    cli("fit --ckpt_path run/last.ckpt --trainer.max_epochs 5")
    assert same_weights(weights("run"), weights("straight"))
    assert result("run") == result("straight")


@pytest.mark.filterwarnings("always:The encoder runs with other options")
def test_flags_beside_a_checkpoint_take_effect(capsys):
    cli(f"fit {SMALL} --out run")
    cli("test --ckpt_path run/best.ckpt --model.encoder.time 0.5 --out test")
    assert "time=0.5 (was 2.0)" in capsys.readouterr().err
    assert result("test")["metrics"]["test/loss"] != result("run")["metrics"]["test/loss"]


def test_a_file_named_like_a_plugin_is_not_read():
    Path("gcn").write_text("notes")
    cli(f"fit {SMALL} --model.encoder gcn --out run")
    assert "encoder.convs.0.linear.weight" in weights("run")


def test_a_plugins_help_lists_inherited_options(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--model.encoder.help", "gat"])
    text = capsys.readouterr().out
    assert all(
        word in text for word in ("attention_dropout", "jumping_knowledge", "Layer or batch")
    )


def refused(line, capsys):
    with pytest.raises(SystemExit) as stop:
        cli(line)
    text = capsys.readouterr().err
    assert stop.value.code == 2
    assert len(text) < 600
    return text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "no command"),
        ("fit --model.encoder gnc", "Did you mean 'gcn'"),
        ("fit --model.encoder.solver dopri", "Did you mean 'dopri"),
        ("fit --model.encoder gcn --model.encoder.hiden 3", "Did you mean 'hidden'"),
        ("fit --model.encoder.time 3 --model.encoder gcn", "no option of GCN"),
        ("fit --model.encoder.time -1", "time=-1"),
        ("fit --model.encoder.variant x", "variant"),
        ("fit --trainer.max_epoch 3", "--trainer.max_epochs"),
        ("fit --trainer.devices 0", "devices"),
        ("fit --data.sampler neighbor --data.sampler.fanouts [0]", "fanouts"),
        ("fit --config absent.yaml", "absent.yaml"),
        ("fit --model.lr", "--model.lr has no value"),
        ("fit --model.encoder.time --out run", "has no value"),
        ("fit --lr 0.1", "Did you mean '--model.lr'"),
        ("fit --data.sampler.batch_size 3", "--data.sampler NAME"),
        ("fit --model.encoder.solver.tolerance 0.1", "--model.encoder.solver NAME"),
        ("fit --trainer.check_val_every_n_epoch 3000", "no epoch is validated"),
        ("fit --trainer.callbacks EarlyStopping --trainer.callbacks.monitor x", "val/loss"),
        ("fit --format 2", "Upgrade"),
        ("test", "--ckpt_path"),
        ("test --ckpt_path absent.ckpt", "no checkpoint file"),
    ],
)
def test_mistakes_end_in_a_short_message(line, message, capsys):
    assert message in refused(line, capsys)


@pytest.mark.filterwarnings("ignore:The encoder runs with other options")
def test_mistakes_with_a_checkpoint(capsys):
    small_run("run")
    small_run("object", data=GraphDataModule(small_data().graph))
    config = Path("run/config.yaml").read_text()
    stale, foreign = (checkpoints.read("run/best.ckpt") for _ in range(2))
    stale[checkpoints.KEY]["origin"]["fingerprints"]["graph"] = "0"
    foreign[checkpoints.KEY]["model"]["optimizer_args"] = {"x": {"class_path": "this.Class"}}
    torch.save(stale, "stale.ckpt")
    torch.save(foreign, "foreign.ckpt")
    for line, message in {
        "test --ckpt_path run/best.ckpt --model.encoder sage": "encoder is gcn",
        "test --ckpt_path run/best.ckpt --model.encoder.hidden 9": "does not fit",
        "test --ckpt_path run/best.ckpt --data.dataset digits": "built for 8 features",
        "fit --ckpt_path run/last.ckpt --model.lr 0.5": "lr differs",
        "fit --ckpt_path run/last.ckpt --seed_everything 5": "has the seed 0",
        "fit --ckpt_path run/last.ckpt --data.seed 5": "has the seed 0",
        "fit --ckpt_path run/last.ckpt --out other": "its own folder",
        "predict --ckpt_path run/best.ckpt --output x.txt": ".csv",
        "test --ckpt_path object/best.ckpt": "--data.dataset",
        "test --ckpt_path stale.ckpt": "graph has changed",
        "test --ckpt_path foreign.ckpt": "neither a registered plugin nor imported",
    }.items():
        assert message in refused(line, capsys), line
    assert Path("run/config.yaml").read_text() == config
    assert "this" not in sys.modules


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
@pytest.mark.slow
def test_two_processes_give_the_result_of_one(strategy):
    line = f"fit {SMALL} --data.dataset.nodes 102 --model.encoder gcn --model.encoder.dropout 0"
    cli(f"{line} --out one")
    several = f"{line} --trainer.devices 2 --trainer.strategy {strategy} --out two"
    process("-m", "lightning_gnn", *several.split(), *CPU)
    assert result("one")["counts"]["train"] % 2
    assert result("two")["metrics"] == pytest.approx(result("one")["metrics"], abs=1e-5)
