"""What the recipes share: their flags, the loop over seeds, and the printed result."""

import argparse
import json
import logging
import statistics
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning_gnn import Result

logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)


def parser(description: str | None, epochs: int | None, seeds: int = 10) -> argparse.ArgumentParser:
    """The flags of every recipe."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--root", default="data", help="the folder of the data set")
    flags.add_argument("--seeds", type=positive, default=seeds, help="run seeds 0 to SEEDS - 1")
    flags.add_argument("--out", type=Path, help="keep the runs in this folder")
    flags.add_argument("--epochs", type=positive, default=epochs, help="to try a recipe briefly")
    return flags


def positive(text: str) -> int:
    """The type of a flag that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def new_figure(width: float, height: float) -> Any:
    """A matplotlib figure of so many inches."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SystemExit("This recipe plots. In the clone, run: pip install '.[recipes]'") from None
    return Figure(figsize=(width, height), layout="constrained")


def repeat(
    train: Callable[[int, Path], Result],
    args: argparse.Namespace,
    name: str,
    published: str,
    metric: str = "accuracy",
    more: Sequence[str] = (),
) -> None:
    """Call ``train(seed, folder)`` for each seed, and print the mean test score in percent.

    Args:
        train: Trains and tests one model.
        args: The flags of ``parser``.
        name: The label of the printed result.
        published: The figure to compare it with.
        metric: The metric to report.
        more: Other test metrics, whose means are printed first.
    """
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        out = args.out or Path(scratch)
        for seed in range(args.seeds):
            metrics = train(seed, out / f"seed-{seed}").metrics
            runs.append({key: 100 * value for key, value in metrics.items()})
            val, test = runs[-1][f"val/{metric}"], runs[-1][f"test/{metric}"]
            print(f"seed {seed}: val {val:.1f}, test {test:.1f}", flush=True)
        scores = {stage: [run[f"{stage}/{metric}"] for run in runs] for stage in ("val", "test")}
        (out / "summary.json").write_text(json.dumps({"name": name, **scores}))

    def summary(key: str) -> str:
        values = [run[f"test/{key}"] for run in runs]
        return f"{statistics.mean(values):.2f} +- {statistics.pstdev(values):.2f}"

    for key in more:
        print(f"{key}: {summary(key)}")
    print(f"{name}: {summary(metric)} over {args.seeds} seeds (published: {published})")
