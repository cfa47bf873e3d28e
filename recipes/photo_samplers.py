"""One GraphSAGE under every sampler, on Amazon Photo at 60/20/20: accuracy, time and memory."""

import argparse
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import lightning as L
import psutil
from harness import parser
from torch_geometric.datasets import Amazon

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import (
    ClusterSampler,
    FullSampler,
    LayerwiseSampler,
    NeighborSampler,
    SubgraphSampler,
)

# Each with the epochs that give it about 300 steps.
SAMPLERS = {
    "full": (FullSampler(), 300),
    "neighbor": (NeighborSampler([15, 10], 256), 17),
    "labor": (LayerwiseSampler("labor", [15, 10], batch_size=256), 17),
    "ladies": (LayerwiseSampler("ladies", batch_size=256), 17),
    "cluster": (ClusterSampler(parts=64, parts_per_batch=8), 38),
    "saint-node": (SubgraphSampler("node", 1500), 43),
    "saint-edge": (SubgraphSampler("edge", 600), 38),
    "saint-walk": (SubgraphSampler("walk", 400), 38),
    "shadow": (SubgraphSampler("shadow", 256, fanouts=[10, 5]), 17),
}


class StepMemory(L.Callback):
    """The most resident memory during a training step, above that at the start of training."""

    def on_train_start(self, *args: object) -> None:
        process, self.stepping, self.peak = psutil.Process(), False, 0
        idle = process.memory_info().rss

        def watch() -> None:
            while True:
                time.sleep(0.002)
                if self.stepping:
                    self.peak = max(self.peak, process.memory_info().rss - idle)

        threading.Thread(target=watch, daemon=True).start()

    def on_train_batch_start(self, trainer: L.Trainer, *args: object) -> None:
        self.stepping = trainer.current_epoch == 0  # evaluation has not yet grown the heap

    def on_train_batch_end(self, *args: object) -> None:
        self.stepping = False


def study(
    name: str, args: argparse.Namespace, out: Path
) -> tuple[list[float], list[float], float, int]:
    """All seeds of one sampler: validation and test accuracies, CPU seconds a run, bytes."""
    (sampler, epochs), photo = SAMPLERS[name], Amazon(args.root, "Photo")[0]
    val, test, seconds, memory = [], [], [], StepMemory()
    for seed in range(args.seeds):
        encoder = GraphSAGE(hidden=128, dropout=0.5, norm="layer", residual=True)
        model = GraphModule(encoder, lr=0.005, weight_decay=5e-4, scheduler="cosine")
        options = {"max_epochs": args.epochs or epochs, "callbacks": [memory] * (seed == 0)}
        data, start = GraphDataModule(photo, sampler=sampler), time.process_time()
        folder = out / name / f"seed-{seed}"
        metrics = run(model, data, folder, seed=seed, enable_progress_bar=False, **options).metrics
        seconds.append(time.process_time() - start)
        val.append(100 * metrics["val/accuracy"])
        test.append(100 * metrics["test/accuracy"])
    return val, test, statistics.median(seconds), memory.peak


if __name__ == "__main__":
    flags = parser(__doc__, epochs=None, seeds=3)
    flags.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    args = flags.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.samplers:
            # A process for each, so that none inherits another's memory.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                job = pool.submit(study, name, args, args.out or Path(scratch))
                val, test, seconds, peak = job.result()
            print(
                f"{name:<11} val {statistics.mean(val):.2f}  test {statistics.mean(test):.2f} +- "
                f"{statistics.pstdev(test):.2f}  {seconds:5.1f} CPU s a run  {peak / 1e6:4.0f} MB  "
                f"seeds: {' '.join(f'{each:.1f}' for each in test)}",
                flush=True,
            )
