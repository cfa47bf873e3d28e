"""Self-supervised pretraining on Cora by masking edges, then fine-tuning for node classification.

For comparison, it also trains a head on the frozen encoder, and the same model from scratch.
"""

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
    def fit(name: str, model: GraphModule, epochs: int, validate_every: int = 1) -> Result:
        options = {"max_epochs": epochs, "check_val_every_n_epoch": min(validate_every, epochs)}
        data = GraphDataModule(cora)
        return run(model, data, out / name, seed=seed, enable_progress_bar=False, **options)

    pretraining = GraphModule(encoder(), MaskedTask("edges"), weight_decay=5e-5)
    checkpoint = fit("pretraining", pretraining, args.epochs, validate_every=20).out / "best.ckpt"
    epochs = min(50, args.epochs)
    tuned = fit("tuned", GraphModule(task="node", pretrained=checkpoint, lr=0.001), epochs)
    baselines = {
        "frozen": GraphModule(task="node", pretrained=checkpoint, freeze=True, weight_decay=0.01),
        "scratch": GraphModule(encoder(), "node", weight_decay=5e-4),
    }
    for name, model in baselines.items():
        tuned.metrics[f"test/{name}"] = fit(name, model, epochs).metrics["test/accuracy"]
    return tuned


repeat(train, args, "Fine-tuned on Cora", "none", more=["frozen", "scratch"])
