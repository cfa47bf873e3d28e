"""Self-supervised pretraining on Cora, scored by a linear probe before and after training."""

import statistics

import lightning as L
from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, compare
from lightning_gnn.datasets import PyGDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.tasks.pretraining import ContrastiveTask, EdgeDrop, FeatureMask, MaskedTask
from lightning_gnn.transforms import Normalize

MASKED = {"input_dropout": 0.5, "dropout": 0.5, "norm": "batch", "activation": "elu"}
# The task; the options of GCN and of GraphModule; the epochs; and the published accuracy.
METHODS = {
    "dgi": (
        ContrastiveTask("dgi"),
        {"hidden": 1024, "layers": 1, "input_dropout": 0.3, "dropout": 0, "activation": "prelu"},
        {"lr": 0.0007},
        200,
        "82.3",
    ),
    "grace": (
        ContrastiveTask(
            "infonce", [EdgeDrop(0.4), FeatureMask(0.4)], temperature=0.7, group_size=256
        ),
        {"hidden": 256, "layers": 5, "dropout": 0, "weightless": True},
        {"lr": 0.001},
        80,
        "81.9",
    ),
    "cca": (
        ContrastiveTask("cca", [EdgeDrop(0.5), FeatureMask(0.1)]),
        {
            "hidden": 512,
            "input_dropout": 0.5,
            "dropout": 0,
            "activation": "elu",
            "activate_last": False,
        },
        {"lr": 0.001},
        60,
        "84.0",
    ),
    "attributes": (
        MaskedTask("attributes", 0.7, token=False),
        {"hidden": 512, **MASKED},
        {"lr": 0.003, "weight_decay": 5e-5},
        160,
        "84.2",
    ),
    "edges": (
        MaskedTask("edges"),
        {"hidden": 128, "jumping_knowledge": "cat", **MASKED},
        {"lr": 0.01, "weight_decay": 5e-5},
        300,
        "83.8",
    ),
}

flags = parser(__doc__, epochs=None, seeds=5)
flags.add_argument("--method", choices=METHODS, default="cca")
args = flags.parse_args()
task, encoder_options, optimizer_options, epochs, published = METHODS[args.method]
epochs = args.epochs or epochs


transforms = [Normalize("l1")] if args.method in ("dgi", "cca") else None
data = GraphDataModule(PyGDataset("Planetoid/Cora", args.root), task, transforms=transforms)


def model() -> GraphModule:
    return GraphModule(GCN(**encoder_options), task, **optimizer_options)


options = {"max_epochs": epochs, "check_val_every_n_epoch": max(1, epochs // 10)}
compare({args.method: model}, data, args.seeds, args.out, **options)

untrained = []
for seed in range(args.seeds):
    L.seed_everything(seed, verbose=False)
    trainer = L.Trainer(devices=1, logger=False, enable_progress_bar=False)
    untrained.append(trainer.test(model(), data, verbose=False)[0]["test/accuracy"])
print(f"Untrained: {statistics.mean(untrained):.4f}. Published, in percent: {published}")
