"""GIN with a virtual node on Tox21's twelve assays, from their CSV file, split by scaffold."""

import argparse

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.samplers import GraphsSampler
from lightning_gnn.tasks import GraphTask
from lightning_gnn_molecules import MoleculeGIN, SmilesDataset

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("path", help="tox21.csv")
flags.add_argument("--seeds", type=int, default=3)
flags.add_argument("--epochs", type=int, default=35)
args = flags.parse_args()


def gin() -> GraphModule:
    encoder = MoleculeGIN(
        hidden=96, layers=3, dropout=0.2, norm="batch", residual=True, virtual_node=True
    )
    return GraphModule(encoder, GraphTask("mean"), lr=0.002, scheduler="cosine")


data = GraphDataModule(SmilesDataset(args.path), sampler=GraphsSampler(128))
compare({"GIN": gin}, data, args.seeds, max_epochs=args.epochs)
