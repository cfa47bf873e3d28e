"""R-GCN on AIFB, with a fifth of the training nodes for validation. PyG needs rdflib to read it."""

from pathlib import Path

from harness import parser, repeat

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import RGCN
from lightning_gnn.tasks import NodeTask

args = parser(__doc__, epochs=60).parse_args()


def train(seed: int, out: Path) -> Result:
    encoder = RGCN(hidden=32, blocks=8, input_dropout=0.7)
    task = NodeTask(split_seed=seed)
    # Accuracy on 28 nodes is too coarse to choose an epoch by.
    model = GraphModule(encoder, task, lr=0.01, weight_decay=5e-4, monitor="loss")
    data = GraphDataModule(PyGDataset("Entities/AIFB", args.root))
    return run(model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False)


repeat(train, args, "R-GCN on AIFB", published="95.8, trained on all 140 nodes")
