"""A GRAND epoch: one training step and one evaluation, under the authors' stored settings."""

import copy
from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial

import torch
from harness import now
from torch import Tensor, nn
from torch_geometric.datasets import Planetoid

from lightning_gnn import Graph
from lightning_gnn.encoders import GRAND
from lightning_gnn.encoders.grand.continuous import ESTIMATE_EVERY
from lightning_gnn.solvers import Dopri5, Series, Solver
from workloads.base import HAS_EXTENSIONS, OURS, Workload
from workloads.grand_baseline import Baseline
from workloads.layers import data_folder

SHARED = {"normalizer": "squareplus", "learn_rate": True, "source": True, "detach_source": True}
SETTINGS = {
    "Cora": {"hidden": 80, "time": 18.295, "heads": 8, "attention_dim": 128, "dropout": 0.047}
    | {"normalize": "columns"},
    "PubMed": {"hidden": 128, "time": 12.942, "heads": 1, "attention_dim": 16, "dropout": 0.072}
    | {"score": "cosine"},
}
OPTIMIZER = {"Cora": (0.02292, 0.00508), "PubMed": (0.01467, 0.00182)}
TOLERANCE_SCALE = {"Cora": 822, "PubMed": 1991}
EPOCHS = 50  # of training before the measurement
# The error to which the peer's steps are tuned. For l it is the bound that our default promises.
MAX_ERROR = {"l": 1e-4, "nl": 1e-2}


class Trained:
    """A model after some training, and its state at the final time in double precision."""

    def __init__(self, flags: Namespace, dataset: str, variant: str) -> None:
        torch.manual_seed(0)
        self.dataset = dataset
        data = Planetoid(data_folder(flags, "planetoid"), dataset)[0]
        graph = Graph.from_pyg(data)
        self.data = data.to(flags.device)
        self.batch = graph.as_batch().to(flags.device)
        encoder = GRAND(variant, input_dropout=0.5, **SHARED, **SETTINGS[dataset]).build(graph.spec)
        head = nn.Linear(encoder.out_dim, int(self.data.y.max()) + 1)
        self.model = nn.Sequential(encoder, head).to(flags.device)
        if flags.memory_of and variant == "nl":
            encoder.solver_steps.fill_(flags.steps)
        train = self.epoch(self.model, self.batch, learn=True)
        for _ in range(1 if flags.memory_of else max(2, int(EPOCHS * flags.scale))):
            train()
        self.model.eval()

    def epoch(self, model: nn.Module, inputs: object, learn: bool = False) -> Callable[[], None]:
        """Without ``learn`` the step has a rate of 0, so that the weights stay comparable."""
        lr, decay = OPTIMIZER[self.dataset]
        mask = self.data.train_mask
        optimizer = torch.optim.Adamax(model.parameters(), lr if learn else 0, weight_decay=decay)

        def call() -> None:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.train()(inputs)[mask], self.data.y[mask]).backward()
            optimizer.step()
            with torch.no_grad():
                model.eval()(inputs)

        return call

    def solved_by(self, solver: Solver) -> nn.Sequential:
        model = copy.deepcopy(self.model)
        model[0].solver = solver
        return model

    @torch.no_grad()
    def errors(self) -> Callable[[Tensor], float]:
        """A function that gives a state's relative error, in the Frobenius norm."""
        precise = Series(1e-12) if self.model[0].variant == "l" else Dopri5(1e-8, 1e-9)
        exact = self.solved_by(precise).double()[0].diffuse(self.batch)
        return lambda state: float((state - exact).norm() / exact.norm())


def _cheapest(
    trained: Trained, peer: Baseline, error: Callable[[Tensor], float]
) -> tuple[str, int]:
    """The fixed-step method with the fewest evaluations that stays within ``MAX_ERROR``."""
    choices = [
        (stages * n, method, n)
        for method, stages in (("midpoint", 2), ("rk4", 4))
        for n in range(3, 40)
    ]
    for _, method, steps in sorted(choices):
        peer.fixed = method, steps
        if error(peer.eval().diffuse(trained.data.x)) < MAX_ERROR[trained.model[0].variant]:
            return peer.fixed
    raise AssertionError("no fixed-step method is accurate enough")


def _mean_epoch(epoch: Callable[[], None]) -> Callable[[], float]:
    """Our GRAND-nl estimates its error once in so many epochs, which a median would leave out."""

    def call() -> float:
        start = now()
        for _ in range(ESTIMATE_EVERY):
            epoch()
        return (now() - start) / ESTIMATE_EVERY

    return call


def grand(flags: Namespace, dataset: str, variant: str) -> Workload:
    trained = Trained(flags, dataset, variant)
    notes = {}
    baseline = partial(Baseline, *trained.model, trained.data.edge_index, TOLERANCE_SCALE[dataset])
    peers = {"PyG + torchdiffeq": baseline(sparse=False)}
    if HAS_EXTENSIONS:
        peers["PyG + torchdiffeq, SparseTensor"] = baseline(sparse=True)
    usual = list(peers)[-1]
    tuned = baseline(sparse=HAS_EXTENSIONS)
    errors = cache(trained.errors)
    if not flags.memory_of:  # a process that measures memory gets these from its parent
        with torch.no_grad():
            flags.fixed = _cheapest(trained, tuned, errors())
        flags.steps = int(getattr(trained.model[0], "solver_steps", 0))
    tuned.fixed = flags.fixed
    peers["PyG, that and {} with {} steps".format(*tuned.fixed)] = tuned
    ours = {OURS: trained.model}

    @torch.no_grad()
    def agree() -> str:
        states = {name: peer.eval().diffuse(trained.data.x) for name, peer in peers.items()}
        states |= {name: model.eval()[0].diffuse(trained.batch) for name, model in ours.items()}
        for name, state in states.items():
            notes[name] = f"error {errors()(state):.1e}"
            assert errors()(state) < 1e-2, f"{name} has the {notes[name]}"
        steps = getattr(trained.model[0], "solver_steps", None)
        notes[OURS] += "" if steps is None else f", {int(steps)} steps"
        return "errors are against a float64 solution"

    sides = {name: trained.epoch(peer, trained.data.x) for name, peer in peers.items()}
    sides |= {name: trained.epoch(model, trained.batch) for name, model in ours.items()}
    if variant == "nl":
        sides[OURS] = _mean_epoch(sides[OURS])
    title = f"GRAND-{variant} epoch on {dataset}"
    return Workload(title, sides, usual, agree, 7 if dataset == "Cora" else 3, notes)
