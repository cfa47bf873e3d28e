"""What the recipes share: their flags, and a figure for those that plot."""

import argparse
import logging
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)


def parser(description: str | None, epochs: int | None, seeds: int = 10) -> argparse.ArgumentParser:
    """The flags of every recipe."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--root", default="data", help="the folder of the data set")
    flags.add_argument("--seeds", type=positive, default=seeds, help="run seeds 0 to SEEDS - 1")
    out = Path("runs", Path(sys.argv[0]).stem)
    flags.add_argument("--out", type=Path, default=out, help="a later call goes on with its runs")
    flags.add_argument("--epochs", type=positive, default=epochs, help="to try a recipe briefly")
    return flags


def positive(text: str) -> int:
    """The type of a flag that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def print_scores(metric: str, args: argparse.Namespace, train: Callable[..., float]) -> None:
    """Call ``train`` with the options of ``run`` for each seed, and print the test scores."""
    scores = []
    for seed in range(args.seeds):
        torch.manual_seed(seed)  # PyG's models draw their weights when they are made
        scores.append(train(out=args.out / f"seed-{seed}", seed=seed, max_epochs=args.epochs))
    print(f"Test {metric}: {statistics.mean(scores):.3f}, from", *(f"{s:.3f}" for s in scores))


def new_figure(width: float, height: float) -> Any:
    """A matplotlib figure of so many inches."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SystemExit("This recipe plots. In the clone, run: pip install '.[recipes]'") from None
    return Figure(figsize=(width, height), layout="constrained")
