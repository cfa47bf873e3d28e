"""Self-supervised pretraining on Cora by masking edges, then fine-tuning for node classification.

For comparison, it also trains a head on the frozen encoder, and the same model from scratch.
"""

from typing import Any

from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks import MaskedTask

args = parser(__doc__, epochs=200, seeds=5).parse_args()
cora = PyGDataset("Planetoid/Cora", args.root)


def encoder() -> GCN:
    return GCN(
        hidden=128, input_dropout=0.5, norm="batch", activation="elu", jumping_knowledge="cat"
    )


def fine_tuned(seed: int, **options: Any) -> GraphModule:
    checkpoint = args.out / f"pretraining/masked/seed-{seed}/best.ckpt"
    return GraphModule(task="node", pretrained=checkpoint, **options)


compare(
    {"masked": lambda: GraphModule(encoder(), MaskedTask("edges"), weight_decay=5e-5)},
    GraphDataModule(cora),
    args.seeds,
    args.out / "pretraining",
    max_epochs=args.epochs,
    check_val_every_n_epoch=min(20, args.epochs),
)
models = {
    "from scratch": lambda: GraphModule(encoder(), "node", weight_decay=5e-4),
    "frozen": lambda seed: fine_tuned(seed, freeze=True, weight_decay=0.01),
    "fine-tuned": lambda seed: fine_tuned(seed, lr=0.001, weight_decay=0),
}
compare(
    models, GraphDataModule(cora), args.seeds, args.out / "node", max_epochs=min(50, args.epochs)
)
print("Published: none")
