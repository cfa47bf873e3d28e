"""Accuracy and Dirichlet energy against depth on Cora's public split: GRAND versus GCN."""

import tempfile

import numpy as np
import torch
from harness import new_figure, parser
from torch_geometric.datasets import Planetoid

from lightning_gnn import Graph, GraphDataModule, GraphModule, run
from lightning_gnn.encoders import GCN, GRAND

flags = parser(__doc__, epochs=100, seeds=3)
flags.add_argument("--depths", type=int, nargs="+", default=[2, 4, 8, 16, 32])
args = flags.parse_args()
cora = Graph.from_pyg(Planetoid(args.root, "Cora"))


def diffusion(time: float, source: bool, uniform: bool = False) -> GraphModule:
    encoder = GRAND(
        time=time,
        heads=2,
        input_dropout=0.7,
        dropout=0.3,
        learn_rate=True,
        source=source,
        detach_source=source,
        uniform_attention=uniform,
    )
    groups = None if uniform else {"encoder.attention": {"weight_decay": 0}}
    options = {"optimizer": "adamax", "lr": 0.023, "weight_decay": 0.03}
    return GraphModule(encoder, parameter_groups=groups, **options)


MODELS = {
    "GRAND-l": lambda depth: diffusion(depth, source=False),
    "GRAND-l with source": lambda depth: diffusion(depth, source=True),
    "The same, uniform attention": lambda depth: diffusion(depth, source=True, uniform=True),
    "GCN": lambda depth: GraphModule(GCN(layers=depth, input_dropout=0.5), weight_decay=5e-4),
    "GCN with residuals and layer norm": lambda depth: GraphModule(
        GCN(layers=depth, input_dropout=0.5, dropout=0.2, residual=True, norm="layer"),
        weight_decay=5e-4,
    ),
}


@torch.no_grad()
def energy(model: GraphModule) -> float:
    """The mean of |x_i - x_j|^2 over edges, relative to that of |x_i|^2 over nodes."""
    batch = cora.as_batch()
    x = model.eval().cpu()(batch).double()
    if isinstance(model.encoder, GCN):  # Its smoothest signal is the root of the degree.
        x /= batch.block.with_self_loops().degree().sqrt()[:, None]
    source, target = x[batch.edge_index]
    return float((source - target).square().mean() / x.square().mean().clamp(min=1e-300))


def measure(name: str, depth: int, seed: int) -> tuple[float, float, float]:
    """One model's test accuracy, energy, and share of weight that attention moves."""
    model = MODELS[name](depth)
    with tempfile.TemporaryDirectory() as folder:
        options = {"seed": seed, "max_epochs": args.epochs, "enable_progress_bar": False}
        result = run(model, GraphDataModule(cora), folder, **options)
    scores = 100 * result.metrics["test/accuracy"], energy(model)
    return *scores, 100 * model.encoder.statistics().get("attention_deviation", np.nan)


figure = new_figure(13, 3.8)
left, middle, right = figure.subplots(1, 3)
for name in MODELS:
    runs = np.array([[measure(name, d, seed) for seed in range(args.seeds)] for d in args.depths])
    accuracies, energies, moved = runs.mean(1).T
    deviations = runs.std(1)[:, 0]
    for i, depth in enumerate(args.depths):
        accuracy = f"{accuracies[i]:.1f} +- {deviations[i]:.1f}"
        print(
            f"{name}, depth {depth}: {accuracy}, energy {energies[i]:.2g}, {moved[i]:.1f}%",
            flush=True,
        )
    left.errorbar(args.depths, accuracies, deviations, marker="o", capsize=3, label=name)
    middle.semilogy(args.depths, energies, marker="o")
    right.plot(args.depths, moved, marker="o")
left.set_ylabel("Test accuracy (%)")
middle.set_ylabel("Relative Dirichlet energy of the output")
right.set_ylabel("Weight that attention moves (%)")
right.set_ylim(bottom=0)
for axes in (left, middle, right):
    axes.set_xscale("log", base=2)
    axes.set_xticks(args.depths, map(str, args.depths))
    axes.set_xlabel("Time T, or layers")
    axes.grid(alpha=0.3)
left.legend()
out = args.out
out.mkdir(parents=True, exist_ok=True)
figure.savefig(out / "grand_depth.png", dpi=110)
print("Published: GRAND keeps its accuracy with depth, and GCN loses half beyond 4 layers.")
print(f"Wrote {out / 'grand_depth.png'}")
