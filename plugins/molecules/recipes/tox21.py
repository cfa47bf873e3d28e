"""GIN with a virtual node on Tox21's twelve assays, from their CSV file, split by scaffold."""

import argparse
import statistics
import tempfile

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.samplers import GraphsSampler
from lightning_gnn.tasks import GraphTask
from lightning_gnn_molecules import MoleculeGIN, SmilesDataset

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("path", help="tox21.csv")
flags.add_argument("--seeds", type=int, default=3)
flags.add_argument("--epochs", type=int, default=35)
args = flags.parse_args()

data, scores = GraphDataModule(SmilesDataset(args.path), sampler=GraphsSampler(128)), []
for seed in range(args.seeds):
    encoder = MoleculeGIN(
        hidden=96, layers=3, dropout=0.2, norm="batch", residual=True, virtual_node=True
    )
    model = GraphModule(encoder, GraphTask("mean"), lr=0.002, scheduler="cosine")
    with tempfile.TemporaryDirectory() as out:
        found = run(
            model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False
        ).metrics
    scores.append(found["test/auroc"])
    print(f"seed {seed}: val {found['val/auroc']:.3f}, test {scores[-1]:.3f}", flush=True)
print(f"AUROC {statistics.mean(scores):.3f} +- {statistics.pstdev(scores):.3f}")
