"""Build a large store, train on it and predict every node; then time a step at two sizes. Linux."""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from harness import command, describe_machine, race, report

from lightning_gnn import GraphDataModule, GraphModule
from lightning_gnn.datasets import StoreDataset
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler

HIDDEN, BATCH = 128, 1024

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--nodes", type=int, default=10_000_000)
flags.add_argument("--rounds", type=int, default=100)
flags.add_argument("--folder", help="for about 20 GB of temporary files at the default size")
args = flags.parse_args()
describe_machine()


def convert(nodes: int) -> None:
    options = "kind power_law", f"nodes {nodes}", "degree 20", "features 128"
    source = " ".join(f"--data.dataset.{option}" for option in options)
    command(
        f"convert, {nodes:,} nodes",
        f"convert --data.dataset synthetic {source} --out {nodes}",
        folder,
    )


def stepper(nodes: int) -> Callable[[], None]:
    """A training step, sampling included. The store's pages are read once beforehand."""
    start = time.perf_counter()
    graph = StoreDataset(f"{folder}/{nodes}").load()
    print(f"  opening {graph} takes {1000 * (time.perf_counter() - start):.1f} ms")
    for values in (graph.features, graph.csr.col, graph.csr.rowptr, graph.block.totals):
        values.max()
    data = GraphDataModule(graph, sampler=NeighborSampler([15, 10], BATCH), num_workers=0)
    model = GraphModule(GraphSAGE(hidden=HIDDEN)).build(data.spec)
    optimizer = torch.optim.Adam(model.parameters())
    loader = data.train_dataloader()
    batches = (batch for _ in itertools.count() for batch in loader)

    def step() -> None:
        optimizer.zero_grad()
        model.objective(model.encoder, next(batches))["loss"].mean().backward()
        optimizer.step()

    return step


with tempfile.TemporaryDirectory(dir=args.folder) as folder:
    sizes = args.nodes, args.nodes // 10
    for size in sizes:
        convert(size)
    command(
        "fit: one epoch, validation and test",
        f"fit --data.dataset store --data.dataset.path {args.nodes} --data.spill_dir . "
        f"--data.sampler neighbor --data.sampler.batch_size {BATCH} --model.encoder sage "
        f"--model.encoder.hidden {HIDDEN} --trainer.max_epochs 1 --out run",
        folder,
    )
    command(
        "predict", "predict --ckpt_path run/best.ckpt --data.spill_dir . --output all.csv", folder
    )
    with open(f"{folder}/all.csv", "rb") as file:
        rows = sum(1 for _ in file) - 1
    accuracy = json.loads(Path(folder, "run/result.json").read_text())["metrics"]["test/accuracy"]
    print(f"  {rows:,} predictions; test accuracy {accuracy:.4f}")
    steps = {f"ours, {size:,} nodes": stepper(size) for size in sizes}
    report("A GraphSAGE step with its sampling, at two sizes", race(steps, args.rounds))
