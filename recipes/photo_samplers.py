"""One GraphSAGE under every sampler, on Amazon Photo at 60/20/20: accuracy, time and memory."""

import statistics
import time
from functools import partial

from harness import parser
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch_geometric.datasets import Amazon

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import (
    ClusterSampler,
    FullSampler,
    LayerwiseSampler,
    NeighborSampler,
    Sampler,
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


def sage(sampler: Sampler) -> tuple[GraphModule, GraphDataModule]:
    encoder = GraphSAGE(hidden=128, dropout=0.5, norm="layer", residual=True)
    model = GraphModule(encoder, lr=0.005, weight_decay=5e-4, scheduler="cosine", baselines=False)
    return model, GraphDataModule(photo, sampler=sampler)


for name in args.samplers:
    sampler, epochs = SAMPLERS[name]
    start = time.process_time()
    options = {"max_epochs": args.epochs or epochs, "verbose": False}
    table = compare({name: partial(sage, sampler)}, None, args.seeds, args.out / name, **options)
    seconds = (time.process_time() - start) / args.seeds
    model, data = sage(sampler.for_depth(2))
    memory = step_bytes(model.build(data.spec), data)
    (row,) = table.to_pylist()
    print(
        f"{name:<11} val {row['val']:.4f}  test {row['mean']:.4f} ± {row['std'] or 0:.4f}  "
        f"{seconds:5.1f} CPU s a run  {memory / 1e6:5.1f} MB a step",
        flush=True,
    )
