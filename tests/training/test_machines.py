"""A store in parts on two "machines" of two processes each, which see only their own parts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import lightning as L
import pytest
import torch
from helpers import STOCK
from torch.testing import assert_close
from training import parts_program

from lightning_gnn import GraphModule
from lightning_gnn.datasets import StoreDataset, SyntheticDataset

pytestmark = pytest.mark.slow

PARTS_OF_MACHINE = [0, 2], [1]


def distribute(folder):
    graph = SyntheticDataset(nodes=200, features=8, classes=3).load()
    typed = graph.replace(edge_attrs={"edge_type": graph.e_id % 3})
    for name, source in (("plain", graph), ("typed", typed)):
        StoreDataset.write(source, folder / name)
        StoreDataset.write(source, folder / f"{name}-parts", parts=3)
    for machine, held in enumerate(PARTS_OF_MACHINE):
        others = shutil.ignore_patterns(*(f"part-{i}" for i in range(3) if i not in held))
        for name in ("plain", "typed", "lacking", "damaged"):
            source = "typed-parts" if name == "typed" else "plain-parts"
            shutil.copytree(folder / source, folder / f"machine-{machine}/{name}", ignore=others)
    shutil.rmtree(folder / "machine-0/lacking/part-2")
    next(folder.glob("machine-1/damaged/part-1/*-x.npy")).unlink()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    distribute(folder)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = []
    for rank in range(4):  # as torchrun does, which would also end the others when one dies
        variables = {"RANK": rank, "LOCAL_RANK": rank % 2, "GROUP_RANK": rank // 2, "WORLD_SIZE": 4}
        variables |= {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
            "TORCHELASTIC_RUN_ID": "test",
        }
        variables |= {"LOCAL_WORLD_SIZE": 2, "OMP_NUM_THREADS": 1}
        with open(folder / f"log-{rank}.txt", "w") as log:
            processes.append(
                subprocess.Popen(
                    [sys.executable, parts_program.__file__, folder],
                    cwd=folder / f"machine-{rank // 2}",
                    env=os.environ | {name: str(value) for name, value in variables.items()},
                    stderr=log,
                )
            )
    try:
        codes = [process.wait(300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    logs = [(folder / f"log-{rank}.txt").read_text() for rank in range(4)]
    paths = sorted(folder.glob("results-*.json"))
    assert len(paths) == 4, "\n".join(log[-1500:] for log in logs)
    ranks = [json.loads(path.read_text()) for path in paths]
    return SimpleNamespace(folder=folder, ranks=ranks, codes=codes, logs=logs)


def test_parts_change_nothing_and_failures_are_named(finished, monkeypatch):
    """One test, so that only one worker starts the processes."""
    check_training(finished)
    check_scores_in_one_process(finished, monkeypatch)
    check_failures(finished)


def check_training(finished):
    for number, rank in enumerate(finished.ranks):
        for case in parts_program.CASES:
            assert rank[case].pop("held") == PARTS_OF_MACHINE[number // 2]
            assert_close(rank[case], rank[f"{case}-whole"], rtol=0, atol=1e-5)
        # DDP sums the ranks' gradients in another order in its first step.
        assert_close(rank["resumed"], rank["nodes"], rtol=0, atol=1e-6)
        assert rank["defaults"]["metrics"]["test/accuracy"] > 0.5
    without_cache, with_cache = (sum(r[f"sent-{c}"] for r in finished.ranks) for c in (0, 0.5))
    assert with_cache < 0.75 * without_cache


def check_scores_in_one_process(finished, monkeypatch):
    monkeypatch.setattr(parts_program.links, "SAMPLE_EDGES", parts_program.SAMPLE_EDGES)
    for case in parts_program.CASES:
        model = GraphModule.load_from_checkpoint(finished.folder / f"runs/{case}-parts/best.ckpt")
        data, trainer = parts_program.data_of(case, finished.folder), L.Trainer(**STOCK)
        (scores,) = trainer.test(model, data, verbose=False)
        on_four = finished.ranks[0][case]["metrics"]
        assert scores == pytest.approx({name: on_four[name] for name in scores}, abs=1e-5)
        if case == "nodes":
            (predicted,) = trainer.predict(model, data)
            assert_close(predicted["probability_0"], torch.tensor(finished.ranks[2]["predicted"]))


def check_failures(finished):
    for rank in finished.ranks:
        outside, predictor, lacking, damaged, sampler = rank["errors"]
        assert "features are on other machines" in outside
        assert "needs them in one process" in predictor
        assert "lacks part-2 on every machine" in lacking
        assert "part-1 lacks" in damaged
        assert "Use the sampler neighbor" in sampler
    assert finished.codes == [1, 1, 1, 9]
    assert all("Another process of this run has stopped" in log for log in finished.logs[:3])
