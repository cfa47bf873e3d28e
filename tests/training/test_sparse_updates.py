import subprocess
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
from helpers import QUIET, STOCK, random_edges, same_weights
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, run
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.training import sparse_updates


@pytest.fixture(autouse=True)
def small_tables_too(monkeypatch):
    monkeypatch.setattr(sparse_updates, "MIN_ROWS", 10)


def parts(**options):
    torch.manual_seed(0)
    graph = Graph(random_edges(200, 300), y=torch.arange(200) % 3, num_nodes=200)
    data = GraphDataModule(graph, sampler=NeighborSampler([2], 16), seed=0)
    options = {"lr": 0.05, "weight_decay": 0, "baselines": False} | options
    return GraphModule(GraphSAGE(hidden=4, layers=1, dropout=0), **options).build(data.spec), data


@pytest.mark.parametrize("accumulated", [1, 2])
def test_the_table_moves_as_under_sparse_adam(accumulated):
    model, data = parts()
    trainer = L.Trainer(max_epochs=1, accumulate_grad_batches=accumulated, **STOCK)
    trainer.fit(model, data)
    assert model.encoder.filled.read_rows is None

    expected, _ = parts()
    table = expected.encoder.filled.vectors
    others = [p for p in expected.parameters() if p is not table]
    optimizers = torch.optim.Adam(others, 0.05), torch.optim.SparseAdam([table], 0.05)
    read = []
    for step, batch in enumerate(data._latest().train_loader(0), 1):
        (expected.objective(expected.encoder, batch)["loss"].mean() / accumulated).backward()
        read.append(batch.n_id)
        if step % accumulated == 0:
            rows, read = torch.cat(read).unique(), []
            sparse = torch.sparse_coo_tensor(
                rows[None], table.grad[rows], table.shape, check_invariants=True
            )
            table.grad = sparse
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    assert_close(model.state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-4)


def test_weight_decay_reaches_only_the_rows_that_are_read():
    model, data = parts(weight_decay=0.1)
    before = model.encoder.filled.vectors.clone()
    L.Trainer(max_steps=1, **STOCK).fit(model, data)
    changed = (model.encoder.filled.vectors != before).any(1).nonzero()[:, 0]
    assert torch.equal(changed, next(iter(data._latest().train_loader(0))).n_id.sort().values)


def test_a_resumed_run_ends_with_the_same_table():
    result = run(*parts(), "whole", seed=0, max_epochs=4, **QUIET)
    assert "embeddings" in result.protocol
    run(*parts(), "cut", seed=0, max_epochs=2, **QUIET)
    run(*parts(), ckpt_path="cut/last.ckpt", max_epochs=4, **QUIET)
    weights = (torch.load(f"{name}/last.ckpt")["state_dict"] for name in ("whole", "cut"))
    assert same_weights(*weights)


def test_what_needs_the_whole_gradient_is_named():
    with pytest.warns(GraphWarning, match="With gradient_clip_val, each step updates"):
        L.Trainer(max_steps=1, gradient_clip_val=1, **STOCK).fit(*parts())


PROGRAM = """
import sys, lightning as L, torch
from test_sparse_updates import STOCK, NeighborSampler, parts, sparse_updates
sparse_updates.MIN_ROWS = 10
devices = int(sys.argv[1])
model, data = parts()
data._sampler = NeighborSampler([-1], 16 // devices)
strategy = "ddp" if devices > 1 else "auto"
trainer = L.Trainer(max_epochs=2, devices=devices, strategy=strategy, **STOCK)
trainer.fit(model, data)
torch.save(model.state_dict(), f"{devices}-{trainer.global_rank}.pt")
"""


@pytest.mark.slow
def test_two_processes_keep_the_table_of_one(monkeypatch):
    here = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{here}:{here.parent}", prepend=":")
    Path("program.py").write_text(PROGRAM)
    for devices in "12":
        subprocess.run([sys.executable, "program.py", devices], check=True, timeout=300)
    assert same_weights(torch.load("2-0.pt"), torch.load("2-1.pt"))
    assert_close(torch.load("2-0.pt"), torch.load("1-0.pt"), atol=1e-3, rtol=1e-3)
