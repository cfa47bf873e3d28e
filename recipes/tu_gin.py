"""Graph classification with GIN on PROTEINS or MUTAG, in ten-fold cross-validation.

Seed k tests on fold k, and validates on the next.
"""

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GIN
from lightning_gnn.samplers import GraphsSampler
from lightning_gnn.tasks import GraphTask

# The layers, dropout, readout, batch size, and the published accuracy.
SETTINGS = {
    "MUTAG": (3, 0.0, "sum", 32, "89.4, with no test set"),
    "PROTEINS": (2, 0.2, "max", 64, "73.3"),
}

flags = parser(__doc__, epochs=40)
flags.add_argument("--dataset", choices=SETTINGS, default="MUTAG")
args = flags.parse_args()
layers, dropout, readout, batch_size, published = SETTINGS[args.dataset]


def gin(seed: int) -> GraphModule:
    encoder = GIN(hidden=32, layers=layers, dropout=dropout, norm="batch", jumping_knowledge="cat")
    task = GraphTask(readout, split="kfold", split_index=seed % 10, split_seed=seed // 10)
    # Accuracy on one fold is too coarse to choose an epoch by.
    return GraphModule(encoder, task, lr=0.005, scheduler="cosine", monitor="loss")


data = GraphDataModule(
    PyGDataset(f"TUDataset/{args.dataset}", args.root), sampler=GraphsSampler(batch_size)
)
compare(
    {f"GIN on {args.dataset}": gin},
    data,
    args.seeds,
    args.out,
    metric="accuracy",
    max_epochs=args.epochs,
)
print(f"Published, in percent: {published}")
