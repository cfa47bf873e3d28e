"""R-GCN on AIFB, with a fifth of the training nodes for validation. PyG needs rdflib to read it."""

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import RGCN
from lightning_gnn.tasks import NodeTask

args = parser(__doc__, epochs=60).parse_args()


def rgcn(seed: int) -> GraphModule:
    encoder = RGCN(hidden=32, blocks=8, input_dropout=0.7)
    task = NodeTask(split_seed=seed)
    # Accuracy on 28 nodes is too coarse to choose an epoch by.
    return GraphModule(encoder, task, lr=0.01, weight_decay=5e-4, monitor="loss")


data = GraphDataModule(PyGDataset("Entities/AIFB", args.root))
compare(
    {"R-GCN on AIFB": rgcn}, data, args.seeds, args.out, metric="accuracy", max_epochs=args.epochs
)
print("Published: 0.958, trained on all 140 nodes")
