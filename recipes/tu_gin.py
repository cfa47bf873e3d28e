"""Graph classification with GIN on PROTEINS or MUTAG, in ten-fold cross-validation.

Seed k tests on fold k, and validates on the next.
"""

from pathlib import Path

from harness import parser, repeat

from lightning_gnn import GraphDataModule, GraphModule, Result, run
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


def train(seed: int, out: Path) -> Result:
    encoder = GIN(hidden=32, layers=layers, dropout=dropout, norm="batch", jumping_knowledge="cat")
    task = GraphTask(readout, split="kfold", split_index=seed % 10, split_seed=seed // 10)
    # Accuracy on one fold is too coarse to choose an epoch by.
    model = GraphModule(encoder, task, lr=0.005, scheduler="cosine", monitor="loss")
    data = GraphDataModule(
        PyGDataset(f"TUDataset/{args.dataset}", args.root), sampler=GraphsSampler(batch_size)
    )
    return run(model, data, out, seed=seed, max_epochs=args.epochs, enable_progress_bar=False)


repeat(train, args, f"GIN on {args.dataset}", published)
