"""The time and the error of a GRAND-nl epoch on Cora under each of our solvers."""

import argparse

import torch
from harness import describe_machine, race, report
from workloads.grand import Trained

from lightning_gnn.solvers import RK4, Dopri5, Exponential, Implicit

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--root", default="data", help="holds planetoid/")
flags.add_argument("--rounds", type=int, default=5)
flags.add_argument("--scale", type=float, default=1, help="of the training beforehand")
flags.set_defaults(device="cpu", download=True, memory_of=None)
args = flags.parse_args()
describe_machine()

trained = Trained(args, "Cora", "nl")
solvers = {f"ours, exponential, {n} steps": Exponential(n) for n in (6, 3, 12)}
solvers |= {"ours, implicit, step 1": Implicit(1.0), "ours, rk4, step 2": RK4(2.0)}
solvers |= {"ours, dopri5, rtol 1e-3": Dopri5(1e-3, 1e-4)}
models = {name: trained.solved_by(solver) for name, solver in solvers.items()}
error = trained.errors()
notes = {}
with torch.no_grad():
    for name, (encoder, _) in models.items():
        relative_error = error(encoder.diffuse(trained.batch))
        count = encoder.statistics()["attention_evaluations"]
        notes[name] = f"error {relative_error:.1e}, attention computed {count} times"
epochs = {name: trained.epoch(model, trained.batch) for name, model in models.items()}
report("A GRAND-nl epoch on Cora", race(epochs, args.rounds), notes)
