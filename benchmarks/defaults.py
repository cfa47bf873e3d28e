"""What a user gets without tuning: fit with no options, and auto, on public data.

auto gets a portfolio from which the data set's own scores are left out. Each run adds a row to a
CSV file, and runs that it already holds are not repeated.
"""

import argparse
import csv
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch
from public_data import DATASETS, METRICS

from lightning_gnn import GraphDataModule, GraphModule, Result, run
from lightning_gnn.experiments.automatic import run_auto
from lightning_gnn.experiments.portfolio import Portfolio

REPORTED = "Cora CiteSeer Photo Minesweeper Texas chameleon Reddit MovieLens ESOL".split()  # noqa: SIM905
ENCODERS = ("mlp", "gcn")
SAMPLERS = ("neighbor", "layerwise", "cluster", "subgraph")
COLUMNS = (
    "data",
    "model",
    "run",
    "metric",
    "val",
    "test",
    "baseline",
    "seconds",
    "threads",
    "encoder",
)
QUIET = {"enable_progress_bar": False, "devices": 1}

flags = argparse.ArgumentParser(description=__doc__)
flags.add_argument("--root", type=Path, default=Path("data"), help="see public_data.py")
flags.add_argument("--only", nargs="*", choices=DATASETS, default=REPORTED, metavar="NAME")
flags.add_argument(
    "--models",
    nargs="+",
    choices=["defaults", "auto", *ENCODERS, *SAMPLERS],
    default=["defaults", *ENCODERS, "auto"],
    help="an encoder's name or a sampler's is the run's only option",
)
flags.add_argument("--runs", type=int, default=3, help="seeds, and splits where there are several")
flags.add_argument("--time_limit", type=float, default=300, help="of auto")
flags.add_argument("--file", type=Path, default=Path("defaults.csv"))
args = flags.parse_args()
warnings.simplefilter("ignore")


def train(name: str, model: str, number: int, out: str) -> Result:
    data, monitor = DATASETS[name](args.root, number), METRICS.get(name)
    if model.startswith("auto"):
        options, unseen = {"monitor": monitor, "baselines": True}, Portfolio.load().without(name)
        return run_auto(data, None, args.time_limit, out, number, options, QUIET, unseen)
    if model in SAMPLERS:
        data = GraphDataModule(data.source, data.task, model)
    module = GraphModule(model if model in ENCODERS else None, monitor=monitor)
    return run(module, data, out, seed=number, **QUIET)


def measure(name: str, model: str, number: int) -> list[object]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        result = train(name, model, number, out)
        seconds = round(time.monotonic() - start)
        encoder = GraphModule.load_from_checkpoint(Path(out, "best.ckpt")).encoder.plugin_name()
    metric = result.protocol["monitor"].removeprefix("val/")
    baselines = [
        value
        for key, value in result.metrics.items()
        if key.startswith("test/baseline/") and key.endswith(f"/{metric}")
    ]
    best_baseline = min(baselines) if metric == "rmse" else max(baselines)
    scores = result.metrics[f"val/{metric}"], result.metrics[f"test/{metric}"], best_baseline
    winner = result.protocol.get("auto", {}).get("winner")
    chosen = f"{encoder} ({winner})" if winner else encoder
    rounded = (round(score, 4) for score in scores)
    return [name, model, number, metric, *rounded, seconds, torch.get_num_threads(), chosen]


def recorded() -> list[dict[str, str]]:
    with args.file.open(newline="") as file:
        return list(csv.DictReader(file))


def append(row: list[object] | tuple[str, ...]) -> None:
    with args.file.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(row)


if not args.file.exists():
    append(COLUMNS)
for number in range(args.runs):
    for name in args.only:
        for model in args.models:
            label = f"auto, {args.time_limit:g} s" if model == "auto" else model
            is_done = (name, label, str(number)) in {tuple(r.values())[:3] for r in recorded()}
            if not is_done and (model not in ENCODERS or name not in ("MovieLens", "ESOL")):
                append(row := measure(name, label, number))
                print(*row, flush=True)

groups: dict[tuple[str, str, str], list[dict[str, str]]] = {}
for row in sorted(recorded(), key=lambda row: list(DATASETS).index(row["data"])):
    groups.setdefault((row["data"], row["metric"], row["model"]), []).append(row)
print(f"\n{'Data':<22}{'Metric':<11}{'Model':<13}{'Test':>16}{'Baseline':>15}{'Seconds':>9}  Runs")
for (name, metric, model), rows in groups.items():
    test, baseline, seconds = ([float(r[k]) for r in rows] for k in ("test", "baseline", "seconds"))
    print(
        f"{name:<22}{metric:<11}{model:<13}{statistics.mean(test):>7.4f} ± "
        f"{statistics.pstdev(test):.4f}{statistics.mean(baseline):>15.4f}"
        f"{statistics.mean(seconds):>9.0f}{len(rows):>6}"
    )
