"""Pretrain on Cora by masking edges, then fine-tune. Beside it: frozen, and from scratch."""

from pathlib import Path

from harness import parser, repeat

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks import MaskedTask

args = parser(__doc__, epochs=200, seeds=5).parse_args()
cora = PyGDataset("Planetoid/Cora", args.root)


def encoder() -> GCN:
    return GCN(
        hidden=128, input_dropout=0.5, norm="batch", activation="elu", jumping_knowledge="cat"
    )


def train(seed: int, out: Path) -> Result:
    def fit(name: str, model: GraphModule, epochs: int, every: int = 1) -> Result:
        options = {"max_epochs": epochs, "check_val_every_n_epoch": min(every, epochs)}
        return run(
            model,
            GraphDataModule(cora),
            out / name,
            seed=seed,
            enable_progress_bar=False,
            **options,
        )

    brief = min(50, args.epochs)
    first = fit(
        "pretraining",
        GraphModule(encoder(), MaskedTask("edges"), weight_decay=5e-5),
        args.epochs,
        20,
    )
    start = first.out / "best.ckpt"
    tuned = fit("tuned", GraphModule(task="node", pretrained=start, lr=0.001), brief)
    others = {
        "frozen": GraphModule(task="node", pretrained=start, freeze=True, weight_decay=0.01),
        "scratch": GraphModule(encoder(), "node", weight_decay=5e-4),
    }
    for name, model in others.items():
        tuned.metrics[f"test/{name}"] = fit(name, model, brief).metrics["test/accuracy"]
    return tuned


repeat(train, args, "Fine-tuned on Cora", "none", more=["frozen", "scratch"])
