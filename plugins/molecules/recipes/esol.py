"""GIN on ESOL's solubilities, with OGB's scaffold split."""

import argparse

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.tasks import GraphTask
from lightning_gnn_molecules import MoleculeGIN, OGBDataset

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("path", help="the folder ogbg_molesol")
flags.add_argument("--seeds", type=int, default=5)
flags.add_argument("--epochs", type=int, default=60)
args = flags.parse_args()


def gin() -> GraphModule:
    encoder = MoleculeGIN(hidden=64, layers=3, dropout=0.1, norm="batch", residual=True)
    return GraphModule(encoder, GraphTask("sum"), lr=0.002, scheduler="cosine")


compare({"GIN": gin}, GraphDataModule(OGBDataset(args.path)), args.seeds, max_epochs=args.epochs)
print("Published: 1.173")
