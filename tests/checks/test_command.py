import json
from pathlib import Path

import pytest
import torch
from helpers import same_weights, small_data, small_run

from lightning_gnn import GraphModule, InputError, check
from lightning_gnn.cli import main
from lightning_gnn.encoders import GCN


def tables(name):
    rows = [f"{i},{i * 37 % 11},{i % 3 * 2.5},c{i % 3}" for i in range(150)]
    Path("nodes.csv").write_text("\n".join([f"id,noise,{name},kind", *rows]))
    edges = [f"{i},{(i + step) % 150}" for i in range(150) for step in (3, 6)]
    Path("edges.csv").write_text("\n".join(["source,target", *edges]))
    line = (
        "check --data.dataset tables --data.dataset.edges edges.csv --data.dataset.nodes nodes.csv"
    )
    return [*line.split(), "--data.dataset.label", "kind", "--model.encoder", "gcn", "--out", "run"]


def test_a_failure_is_shown_and_written_and_its_remedy_works(capsys):
    name = "[bold]price\x1b[2J"
    with pytest.raises(SystemExit) as stop:
        main(tables(name))
    shown, written = capsys.readouterr().out, json.loads(Path("run/check.json").read_text())
    assert stop.value.code == 1 and written["format"] == 1 and not written["passed"]
    (failed,) = [entry for entry in written["checks"] if entry["status"] == "fail"]
    assert failed["name"] == "giveaway_feature" and "--data.dataset.ignore" in failed["remedy"]
    assert "[bold]price" in shown and "\x1b" not in shown and "giveaway_feature failed" in shown

    flags = [*tables("price"), "--data.dataset.ignore", "price", "--trainer.max_epochs", "1"]
    main(flags)
    assert "do not use --trainer.max_epochs" in capsys.readouterr().out
    main(["fit", *flags[1:]])
    assert json.loads(Path("run/check.json").read_text())["passed"]
    assert Path("run/result.json").exists()


def test_a_mistake_in_the_flags_is_no_finding():
    with pytest.raises(SystemExit) as stop:
        main(["check", "--model.task", "graph"])
    assert stop.value.code == 2
    with pytest.raises(InputError, match="batches=0"):
        check(GraphModule(), small_data(), batches=0)


def test_a_checked_model_trains_as_an_unchecked_one():
    encoder, data, state = GCN(hidden=8), small_data(sampler="neighbor"), torch.get_rng_state()
    assert check(GraphModule(encoder), data, verbose=False).passed
    assert encoder.spec is None and torch.equal(state, torch.get_rng_state())
    model = small_run("first", encoder, data)[0]
    weights = {name: values.clone() for name, values in model.state_dict().items()}
    unchecked = small_run("second", data=small_data(sampler="neighbor"))[0]
    assert same_weights(weights, unchecked.state_dict())
    assert check(model, data, verbose=False).passed
    assert same_weights(weights, model.state_dict())


def test_the_warnings_of_a_fit_are_a_finding():
    findings = check(GraphModule("pyg"), small_data(sampler="neighbor"), verbose=False)
    assert findings["set_up"].status == "warn" and "ignores sampling" in findings["set_up"].evidence
