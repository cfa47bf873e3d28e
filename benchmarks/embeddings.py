"""Time a training step with learned embeddings at two sizes, by rows and with plain Adam.

Run it from a checkout: python benchmarks/embeddings.py
"""

import argparse
import statistics
import time
import warnings
from typing import Any

import lightning as L
import numpy as np
import torch

from lightning_gnn import Graph, GraphDataModule, GraphModule
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler


class Stopwatch(L.Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: Any) -> None:
        self.ends.append(time.perf_counter())


def milliseconds(graph: Graph, steps: int, rules: Any) -> float:
    """The median step, with its sampling. The first rules update every row."""
    data = GraphDataModule(graph, sampler=NeighborSampler([5, 5], 512), rules=rules)
    model = GraphModule(GraphSAGE(hidden=32), lr=0.01, weight_decay=0, diagnostics=False)
    stopwatch = Stopwatch()
    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    quiet |= {"enable_model_summary": False, "limit_val_batches": 0, "accelerator": "cpu"}
    L.Trainer(max_steps=steps, callbacks=[stopwatch], **quiet).fit(model, data)
    return 1e3 * statistics.median(np.diff(stopwatch.ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100_000, 10_000_000])
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for nodes in options.nodes:
        graph = Graph(
            torch.randint(nodes, (2, 5 * nodes)), y=torch.arange(nodes) % 3, num_nodes=nodes
        )
        by_rows, whole = milliseconds(graph, options.steps, None), milliseconds(graph, 8, 1)
        print(f"{nodes:,} nodes: {by_rows:.1f} ms; {whole:.0f} ms when every row is updated")


if __name__ == "__main__":
    main()
