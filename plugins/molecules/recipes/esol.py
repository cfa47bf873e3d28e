"""GIN on ESOL's solubilities, with OGB's scaffold split."""

import argparse
import statistics
import tempfile

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.tasks import GraphTask
from lightning_gnn_molecules import MoleculeGIN, OGBDataset

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("path", help="the folder ogbg_molesol")
flags.add_argument("--seeds", type=int, default=5)
flags.add_argument("--epochs", type=int, default=60)
args = flags.parse_args()

data, scores = GraphDataModule(OGBDataset(args.path)), []
for seed in range(args.seeds):
    encoder = MoleculeGIN(hidden=64, layers=3, dropout=0.1, norm="batch", residual=True)
    model = GraphModule(encoder, GraphTask("sum"), lr=0.002, scheduler="cosine")
    with tempfile.TemporaryDirectory() as out:
        found = run(
            model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False
        ).metrics
    scores.append(found["test/rmse"])
    print(f"seed {seed}: val {found['val/rmse']:.3f}, test {scores[-1]:.3f}", flush=True)
print(f"RMSE {statistics.mean(scores):.3f} +- {statistics.pstdev(scores):.3f} (published: 1.173)")
