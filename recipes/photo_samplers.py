"""One GraphSAGE under every sampler, on Amazon Photo at 60/20/20: accuracy, time and memory."""

import statistics
import tempfile
import time
from pathlib import Path

from harness import parser
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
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


flags = parser(__doc__, epochs=None, seeds=3)
flags.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
args = flags.parse_args()
photo = Amazon(args.root, "Photo")[0]


def step_bytes(model: GraphModule, data: GraphDataModule) -> float:
    """What a training step keeps for its backward pass, on average over an epoch."""
    kept: dict[tuple[int, int], Tensor] = {}
    sizes = []

    def record(tensor: Tensor) -> Tensor:
        return kept.setdefault((tensor.data_ptr(), tensor.nbytes), tensor)

    for batch in data.train_dataloader():
        with saved_tensors_hooks(record, lambda tensor: tensor):
            model.train().objective(model.encoder, batch)
        sizes.append(sum(size for _, size in kept))
        kept.clear()
    return statistics.mean(sizes)


with tempfile.TemporaryDirectory() as scratch:
    for name in args.samplers:
        sampler, epochs = SAMPLERS[name]
        val, test, seconds = [], [], []
        for seed in range(args.seeds):
            encoder = GraphSAGE(hidden=128, dropout=0.5, norm="layer", residual=True)
            model = GraphModule(encoder, lr=0.005, weight_decay=5e-4, scheduler="cosine")
            data = GraphDataModule(photo, sampler=sampler)
            start = time.process_time()
            out = (args.out or Path(scratch)) / name / f"seed-{seed}"
            options = {"max_epochs": args.epochs or epochs, "enable_progress_bar": False}
            metrics = run(model, data, out, seed=seed, **options).metrics
            seconds.append(time.process_time() - start)
            val.append(100 * metrics["val/accuracy"])
            test.append(100 * metrics["test/accuracy"])
        memory = step_bytes(model, GraphDataModule(photo, sampler=sampler.for_depth(2)))
        print(
            f"{name:<11} val {statistics.mean(val):.2f}  test {statistics.mean(test):.2f} +- "
            f"{statistics.pstdev(test):.2f}  {statistics.median(seconds):5.1f} CPU s a run  "
            f"{memory / 1e6:5.1f} MB a step  seeds: {' '.join(f'{score:.1f}' for score in test)}",
            flush=True,
        )
