"""RelBench's three tasks on Formula 1, with the defaults.

``--root`` holds the nine tables of the Ergast database, and the label rows under ``tasks``. Each
model is tested twice: with the history up to each row, and with that of the start of the test.
"""

import statistics
import time
from pathlib import Path

import lightning as L
from harness import parser

from lightning_gnn import GraphDataModule, GraphModule, run
from lightning_gnn.datasets import DatabaseDataset
from lightning_gnn.tasks import NodeTask

PUBLISHED = {"dnf": "AUROC 0.726", "top3": "AUROC 0.755", "position": "MAE 4.02"}

flags = parser(__doc__, epochs=None, seeds=5)
flags.add_argument("--tasks", nargs="+", choices=PUBLISHED, default=PUBLISHED)
args = flags.parse_args()
limit = {"max_epochs": args.epochs} if args.epochs else {}

for name in args.tasks:
    labels = Path(args.root, f"tasks/driver-{name}.csv")
    metric, options = ("mae", {"loss": "l1"}) if name == "position" else ("auroc", {})
    classes = None if name == "position" else [0, 1]
    dataset = DatabaseDataset(
        args.root,
        entity="drivers",
        times={"races": "date"},
        labels=labels,
        classes=classes,
        verbose=False,
    )
    scores: dict[str, list[float]] = {}
    for seed in range(args.seeds):
        start = time.monotonic()
        model = GraphModule(task=NodeTask(**options), monitor=metric)
        out = args.out / f"{name}/seed-{seed}"
        result = run(
            model, GraphDataModule(dataset), out, seed=seed, enable_progress_bar=False, **limit
        )
        figures = {"rolling": result.metrics[f"test/{metric}"], "seconds": time.monotonic() - start}
        figures["trees, rolling"] = result.metrics[f"test/baseline/trees/{metric}"]

        task = NodeTask(**options, history="frozen")
        model, data = (
            GraphModule.load_from_checkpoint(out / "best.ckpt", task=task),
            GraphDataModule(dataset),
        )
        trainer = L.Trainer(devices=1, logger=False, enable_progress_bar=False)
        figures["frozen"] = trainer.test(model, data, verbose=False)[0][f"test/{metric}"]
        figures["trees, frozen"] = task.baselines(data.split)["trees"]["test"][metric]
        for key, value in figures.items():
            scores.setdefault(key, []).append(value)
    for key, values in scores.items():
        print(
            f"{name}, {key}: {statistics.mean(values):.4f}, from",
            *(f"{v:.4f}" for v in values),
            flush=True,
        )
    print(f"Published for RelBench's GraphSAGE, frozen: {PUBLISHED[name]}")
