"""Train on a store in 1, 2 and 4 parts, with a process for each that sees only its own. Linux.

It prints what each process holds and sends, and from that an estimate for ogbn-papers100M.
"""

import argparse
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import lightning as L
import torch

from lightning_gnn import GraphDataModule, GraphModule
from lightning_gnn.datasets import StoreDataset, SyntheticDataset
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler

# ogbn-papers100M with its edges both ways.
PAPERS_NODES, DEGREE, FEATURES, LABELLED = 111_059_956, 29, 128, 0.014
FANOUTS, BATCH, WARM_UP = [15, 10, 5], 1024, 2


def anonymous_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])


class Meter(L.Callback):
    """The peak of the memory that no file backs, and the bytes sent until each step's end."""

    def __init__(self) -> None:
        self.memory, self.sent = 0, []

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self.memory = max(self.memory, anonymous_bytes())
        self.sent.append(bytes_sent(trainer.datamodule))


def bytes_sent(data: GraphDataModule) -> int:
    exchange = data.graph._parts.exchange
    return exchange.bytes_sent if exchange else 0


def train(cache: float, steps: int) -> None:
    """What each process runs. Without a loader's thread, the bytes of a step are its own."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    L.seed_everything(0, verbose=False)
    sampler = NeighborSampler(FANOUTS, BATCH)
    data = GraphDataModule(StoreDataset(cache=cache), "node", sampler, num_workers=0)
    model = GraphModule(GraphSAGE(hidden=128, layers=3), diagnostics=False, baselines=False)
    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    options = dict.fromkeys(off, False) | {"devices": 1, "num_nodes": int(os.environ["WORLD_SIZE"])}
    meter = Meter()
    trainer = L.Trainer(
        max_steps=WARM_UP + steps, limit_val_batches=0, callbacks=[meter], **options
    )
    trainer.fit(model, data)
    files = sum(path.stat().st_size for path in Path("store").rglob("*.npy"))
    step = (meter.sent[-1] - meter.sent[WARM_UP - 1]) / steps
    print(json.dumps({"files": files, "memory": meter.memory, "step": step}))


def measure(store: Path, parts: int, cache: float, steps: int) -> dict[str, float]:
    """The means over the processes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = []
    for rank in range(parts):
        machine = store.with_name(f"{store.name}-machine-{rank}")
        if not machine.exists():
            others = shutil.ignore_patterns(*(f"part-{i}" for i in range(parts) if i != rank))
            shutil.copytree(store, machine / "store", ignore=others, copy_function=os.link)
        variables = {"RANK": rank, "GROUP_RANK": rank, "LOCAL_RANK": 0, "WORLD_SIZE": parts}
        variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "0"}
        variables |= {"LOCAL_WORLD_SIZE": 1, "OMP_NUM_THREADS": 1}
        program = [sys.executable, Path(__file__).resolve(), "--train", str(cache), str(steps)]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        processes.append(
            subprocess.Popen(program, cwd=machine, env=environment, stdout=subprocess.PIPE)
        )
    results = [json.loads(process.communicate()[0].splitlines()[-1]) for process in processes]
    return {name: fmean(result[name] for result in results) for name in results[0]}


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--nodes", type=int, default=4_000_000)
    flags.add_argument("--steps", type=int, default=6)
    args = flags.parse_args()
    graph = SyntheticDataset("power_law", args.nodes, DEGREE, features=FEATURES).load()
    is_labelled = torch.rand(args.nodes, generator=torch.Generator().manual_seed(0)) < LABELLED
    graph = graph.replace(y=graph.node_attrs["y"].where(is_labelled, -1))
    print(graph)
    for parts in (1, 2, 4):
        with tempfile.TemporaryDirectory() as folder:
            store = Path(StoreDataset.write(graph, f"{folder}/store", "float16", parts=parts).path)
            for cache in (0.05, 0)[: 1 + (parts > 1)]:
                mean = measure(store, parts, cache, args.steps)
                print(
                    f"{parts} part(s), cache={cache}: each process has {mean['files'] / 1e9:.2f} "
                    f"GB of files and {mean['memory'] / 1e9:.2f} GB of its own, and sends "
                    f"{mean['step'] / 1e6:.1f} MB a step. Estimate for ogbn-papers100M: "
                    f"{mean['files'] * PAPERS_NODES / args.nodes / 1e9:.0f} GB of files.",
                    flush=True,
                )


if __name__ == "__main__":
    train(float(sys.argv[2]), int(sys.argv[3])) if "--train" in sys.argv else main()
