"""Error and time against step size for each solver, on a GRAND-nl trained on Cora."""

import tempfile
import timeit
import warnings
from copy import deepcopy

import numpy as np
import torch
from harness import new_figure, parser
from torch_geometric.datasets import Planetoid

from lightning_gnn import Graph, GraphDataModule, GraphModule, run, solvers
from lightning_gnn.encoders import GRAND

TIME = 8.0
flags = parser(__doc__, epochs=50, seeds=1)
flags.add_argument("--steps", type=float, nargs="+", default=[4, 2, 1, 0.5, 0.25, 0.125, 0.0625])
args = flags.parse_args()
cora = Graph.from_pyg(Planetoid(args.root, "Cora"))
warnings.filterwarnings("ignore", "Functional iteration")  # implicit Adams, beyond its limit

STEPPED = {
    "exponential": lambda step: solvers.Exponential(max(1, round(TIME / step)), tolerance=1e-5),
    "implicit": solvers.Implicit,
    "euler": lambda step: solvers.Euler(step, allow_unstable=True),
    "rk4": lambda step: solvers.RK4(step, allow_unstable=True),
    "explicit_adams": lambda step: solvers.ExplicitAdams(step, allow_unstable=True),
    "implicit_adams": lambda step: solvers.ImplicitAdams(step, allow_unstable=True),
}


def trained(seed: int) -> GRAND:
    encoder = GRAND("nl", time=TIME, heads=2, input_dropout=0.5, max_evaluations=50_000)
    with tempfile.TemporaryDirectory() as folder:
        options = {"seed": seed, "max_epochs": args.epochs, "enable_progress_bar": False}
        run(GraphModule(encoder, weight_decay=0.005), GraphDataModule(cora), folder, **options)
    return encoder.eval().cpu()


@torch.no_grad()
def solve(encoder: GRAND, solver: solvers.Solver) -> torch.Tensor:
    encoder.solver = solver
    return encoder.diffuse(cora.as_batch())


encoders = [trained(seed) for seed in range(args.seeds)]
references = [solve(deepcopy(e).double(), solvers.Dopri5(1e-9, 1e-10)) for e in encoders]


def measure(name: str, solver: solvers.Solver, step: float | None = None) -> list[float]:
    """The step, the relative error and the milliseconds of a forward pass."""
    rows = []
    for encoder, reference in zip(encoders, references, strict=True):
        error = float((solve(encoder, solver) - reference).norm() / reference.norm())
        seconds = min(timeit.repeat(lambda e=encoder: solve(e, solver), number=1, repeat=5))
        # dopri5 spends 2 evaluations on choosing its first step, and then 6 on each.
        mean_step = step or TIME * 6 / (encoder.statistics()["evaluations"] - 2)
        rows.append([mean_step, error, 1000 * seconds])
    step, error, time = np.mean(rows, 0)
    spread = np.std(rows, 0)[1]
    print(f"{name}, step {step:.3g}: error {error:.1e} +- {spread:.0e}, {time:.0f} ms", flush=True)
    return [step, error, time]


curves = {name: [measure(name, make(h), h) for h in args.steps] for name, make in STEPPED.items()}
curves["dopri5"] = [measure("dopri5", solvers.Dopri5(0.1**k, 0.1 ** (k + 1))) for k in range(1, 7)]

figure = new_figure(12, 3.8)
labels = ["Mean step", "Relative error", "Forward pass (ms)"]
for axes, (x, y) in zip(figure.subplots(1, 3), [(0, 1), (0, 2), (2, 1)], strict=True):
    for name, points in curves.items():
        axes.loglog(*np.array(points).T[[x, y]], marker="o", markersize=4, label=name)
    axes.set(xlabel=labels[x], ylabel=labels[y], ylim=(1e-7, 10) if y == 1 else None)
    axes.grid(alpha=0.3)
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(curves))
out = args.out
out.mkdir(parents=True, exist_ok=True)
figure.savefig(out / "grand_solvers.png", dpi=100)
print("Published: explicit Adams is stable only for short steps, and implicit Adams for longer.")
print(f"Wrote {out / 'grand_solvers.png'}")
