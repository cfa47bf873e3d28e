"""A GRAND epoch (one training step and one evaluation) beside PyG + torchdiffeq, with errors.

Both sides start from the same trained weights, under the authors' stored settings.
"""

import argparse
import copy
from collections.abc import Callable

import torch
from grand_baseline import Baseline
from harness import describe_machine, race, report
from torch import Tensor, nn
from torch_geometric.datasets import Planetoid

from lightning_gnn import Graph
from lightning_gnn.encoders import GRAND
from lightning_gnn.solvers import RK4, Dopri5, Exponential, Implicit, Series, Solver

SHARED = {"normalizer": "squareplus", "learn_rate": True, "source": True, "detach_source": True}
SETTINGS = {
    "Cora": {"hidden": 80, "time": 18.295, "heads": 8, "attention_dim": 128, "dropout": 0.047}
    | {"normalize": "columns"},
    "PubMed": {"hidden": 128, "time": 12.942, "heads": 1, "attention_dim": 16, "dropout": 0.072}
    | {"score": "cosine"},
}
OPTIMIZER = {"Cora": (0.02292, 0.00508), "PubMed": (0.01467, 0.00182)}
TOLERANCE_SCALE = {"Cora": 822, "PubMed": 1991}

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--root", default="data")
flags.add_argument("--dataset", choices=list(SETTINGS), default="Cora")
flags.add_argument("--variant", choices=["l", "nl"], default="l")
flags.add_argument("--epochs", type=int, default=50, help="of training before the measurement")
flags.add_argument("--rounds", type=int, default=5)
flags.add_argument("--solvers", action="store_true", help="also time our other solvers")
args = flags.parse_args()
describe_machine()

torch.manual_seed(0)
data = Planetoid(args.root, args.dataset)[0]
graph = Graph.from_pyg(data)
encoder = GRAND(args.variant, input_dropout=0.5, **SHARED, **SETTINGS[args.dataset]).build(
    graph.spec
)
ours = nn.Sequential(encoder, nn.Linear(encoder.out_dim, int(data.y.max()) + 1))


def epoch_of(
    model: nn.Module, inputs: Callable[[], object], learn: bool = False
) -> Callable[[], None]:
    """Without ``learn`` the step is computed with a rate of 0, so the weights stay comparable."""
    lr, decay = OPTIMIZER[args.dataset]
    optimizer = torch.optim.Adamax(model.parameters(), lr * learn, weight_decay=decay)

    def epoch() -> None:
        optimizer.zero_grad()
        logits = model.train()(inputs())
        nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            model.eval()(inputs())

    return epoch


def solved_by(solver: Solver) -> nn.Sequential:
    model = copy.deepcopy(ours).eval()
    model[0].solver = solver
    return model


train = epoch_of(ours, graph.as_batch, learn=True)
for _ in range(args.epochs):
    train()

solvers = {f"ours, {encoder.solver.plugin_name()} (default)": encoder.solver}
if args.solvers:
    solvers |= {f"ours, exponential, {n} steps": Exponential(n) for n in (3, 12)}
    solvers |= {f"ours, rk4, step {h}": RK4(h) for h in (1.0, 2.0)}
    solvers |= {f"ours, dopri5, rtol {r}": Dopri5(r, r / 10) for r in (1e-2, 1e-3)}
    solvers |= {"ours, implicit, step 1": Implicit(1.0)}
models = {name: solved_by(solver) for name, solver in solvers.items()}
peer = Baseline(encoder, ours[1], data.edge_index, TOLERANCE_SCALE[args.dataset]).eval()

with torch.no_grad():
    precise = Series(1e-12) if args.variant == "l" else Dopri5(1e-8, 1e-9)
    reference = solved_by(precise).double()[0].diffuse(graph.as_batch())

    def note(state: Tensor, evaluations: object) -> str:
        return f"error {(state - reference).norm() / reference.norm():.1e}, {evaluations}"

    notes = {"PyG + torchdiffeq": note(peer.diffuse(data.x), f"{peer.evaluations} evaluations")}
    for name, model in models.items():
        state = model[0].diffuse(graph.as_batch())
        counts = "{evaluations} evaluations, {attention_evaluations} of attention"
        notes[name] = note(state, counts.format(**model[0].statistics()))

contenders = {"PyG + torchdiffeq": epoch_of(peer, lambda: data.x)}
contenders |= {name: epoch_of(model, graph.as_batch) for name, model in models.items()}
report(f"A GRAND-{args.variant} epoch on {args.dataset}", race(contenders, args.rounds), notes)
