"""Real processes under gloo: one, three on a machine, and two "machines" on loopback."""

import json
import math
import os
import socket
import subprocess
import sys
from pathlib import Path

import lightning as L
import pytest
from helpers import STOCK
from pyarrow import csv
from torch.testing import assert_close

from lightning_gnn import GraphDataModule, GraphModule
from lightning_gnn.cli import main
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.samplers import SubgraphSampler

pytestmark = pytest.mark.slow

PROGRAM = str(Path(__file__).with_name("ranks_program.py"))
SHAPES = {"one": (1, 1), "three": (1, 3), "two-machines": (2, 1)}
several = pytest.mark.parametrize("shape", ["three", "two-machines"])


def launch(folder, machines, devices, *program):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--nnodes {machines} --nproc-per-node {devices} --master-addr 127.0.0.1"
    torchrun = f"-m torch.distributed.run {flags} --master-port {port} --node-rank".split()
    starts = [[*torchrun, str(i)] for i in range(machines)] if machines * devices > 1 else [[]]
    options = {"cwd": folder, "env": os.environ | {"OMP_NUM_THREADS": "1"}, "text": True}
    with open(Path(folder, "log.txt"), "w") as log:
        processes = [
            subprocess.Popen([sys.executable, *start, *program], stderr=log, **options)
            for start in starts
        ]
    try:
        codes = [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.terminate()
    assert not any(codes), Path(folder, "log.txt").read_text()[-6000:]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    done = {}

    def found(shape):
        """The folder, and what each rank found."""
        if shape not in done:
            folder, done[shape] = tmp_path_factory.mktemp(shape), None
            launch(folder, *SHAPES[shape], PROGRAM)
            paths = [folder / f"found-{rank}.json" for rank in range(math.prod(SHAPES[shape]))]
            done[shape] = folder, [json.loads(path.read_text()) for path in paths]
        assert done[shape], "the processes failed in an earlier test"
        return done[shape]

    return found


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("way", ["whole", "layerwise", "sampled"])
def test_evaluation_and_prediction_have_no_padding(runs, shape, way):
    expected = runs("one")[1][0]["sampled" if way == "sampled" else "whole"]
    for rank in runs(shape)[1]:
        assert rank[way]["test/accuracy"] == pytest.approx(0.2)
        assert (rank[way]["counts"], rank[way]["id"]) == ([5, 1], list(range(11)))
        assert_close(rank[way], expected, rtol=0, atol=1e-5)


@several
def test_the_user_s_loss_and_metrics_are_those_of_one_process(runs, shape):
    expected = runs("one")[1][0]["user objective"]
    assert expected["test/area"] == pytest.approx(expected["test/auroc"]) and "test/mcc" in expected
    for rank in runs(shape)[1]:
        assert rank["user objective"] == pytest.approx(expected, abs=1e-5)


@several
@pytest.mark.parametrize("name", ["full", "accumulated"])
def test_the_same_steps_give_the_weights_of_one_process(runs, shape, name):
    expected, found = runs("one")[1][0][name], runs(shape)[1][0][name]
    assert_close(found["weights"], expected["weights"], rtol=0, atol=1e-5)
    assert found["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)
    assert any("will not be faster" in text for text in found["warnings"]) == (name == "full")


@several
def test_every_sampler_finishes_with_all_ranks_alike(runs, shape):
    first, *others = runs(shape)[1]
    names = [name for name, value in first.items() if "weights" in value]
    assert {"relations", "unlabelled", "cluster", "walk", "bf16"} < set(names)
    for name in names:
        assert all(map(math.isfinite, first[name]["weights"]))
        for other in others:
            assert other[name]["weights"] == first[name]["weights"]
            assert other[name]["metrics"] == first[name]["metrics"]
    assert {rank["split"] for rank in runs(shape)[1]} == {runs("one")[1][0]["split"]}
    assert first["devices"]["devices"] == 1 + len(others)


@several
@pytest.mark.parametrize("name", ["neighbor", "cluster", "walk", "shadow", "labor"])
def test_one_process_scores_the_checkpoint_alike(runs, shape, name):
    folder, (found, *_) = runs(shape)
    sampler = SubgraphSampler("shadow") if name == "shadow" else None
    data = GraphDataModule(SyntheticDataset(nodes=101, features=8, classes=2), sampler=sampler)
    model = GraphModule.load_from_checkpoint(folder / name / "best.ckpt")
    for key, value in L.Trainer(**STOCK).test(model, data, verbose=False)[0].items():
        assert value == pytest.approx(found[name]["metrics"][key], abs=1e-5)


@several
def test_data_is_prepared_once_on_each_machine(runs, shape):
    ranks = (runs(shape)[0] / "prepared.txt").read_text().split()
    assert sorted(ranks) == [str(machine) for machine in range(SHAPES[shape][0])]


@pytest.mark.parametrize("how", ["ddp_spawn", "torchrun"])
def test_two_processes_write_one_prediction_file(how):
    source = "--data.dataset synthetic --data.dataset.nodes 11 --data.dataset.classes 2"
    main(f"convert {source} --out store".split())
    cpu = "--trainer.accelerator cpu"
    stored = "--data.dataset store --data.dataset.path store"
    main(f"fit {stored} --trainer.max_epochs 1 {cpu} --out run".split())
    line = f"predict --ckpt_path run/best.ckpt {cpu} --data.evaluation layerwise --output"
    main(f"{line} one.csv".split())
    flags = (
        "devices 1 --trainer.num_nodes 2"
        if how == "torchrun"
        else f"strategy {how} --trainer.devices 2"
    )
    program = f"-m lightning_gnn {line} two.csv --trainer.{flags}".split()
    launch(".", 2 if how == "torchrun" else 1, 1, *program)
    one, two = (csv.read_csv(name).to_pydict() for name in ("one.csv", "two.csv"))
    assert two["id"] == list(range(11))
    assert_close(two, one, rtol=0, atol=1e-6)


@several
@pytest.mark.parametrize("kind", ["static", "events"])
def test_links_train_in_step_and_score_as_on_one_process(runs, shape, kind):
    expected, ranks = runs("one")[1][0]["links"][kind], runs(shape)[1]
    for rank in ranks:
        found = rank["links"][kind]
        assert found["weights"] == ranks[0]["links"][kind]["weights"]
        # A pair with one history is a link and a negative, and rounding may break that tie.
        for name, value in expected["scores"].items():
            tied = kind == "events" and "baseline" not in name and name != "test/loss"
            assert found["scores"][name] == pytest.approx(value, abs=0.01 if tied else 1e-5), name
        assert found["top"] == pytest.approx(expected["top"], abs=1e-5)


@several
@pytest.mark.parametrize("name", ["infonce", "masked", "masked edges", "graph views", "graphs"])
def test_pretraining_and_graphs_keep_the_ranks_in_step(runs, shape, name):
    first, *others = (rank[name] for rank in runs(shape)[1])
    assert math.isfinite(first["metrics"]["test/loss"])
    for other in others:
        assert (other["weights"], other["metrics"]) == (first["weights"], first["metrics"])
