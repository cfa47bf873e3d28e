"""What the recipes share: their flags, the loop over seeds, and the printed result."""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from lightning_gnn import Result


def parser(description: str | None, epochs: int | None, seeds: int = 10) -> argparse.ArgumentParser:
    """The flags of every recipe."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--root", default="data", help="where PyG keeps the data set")
    flags.add_argument("--seeds", type=positive, default=seeds, help="run seeds 0 to SEEDS - 1")
    flags.add_argument("--out", type=Path, help="keep the runs in this folder")
    flags.add_argument("--epochs", type=positive, default=epochs, help="to try a recipe briefly")
    return flags


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def repeat(
    train: Callable[[int, Path], Result], args: argparse.Namespace, name: str, published: str
) -> None:
    """Call ``train(seed, folder)`` for each seed, and print the mean test accuracy."""
    scores: dict[str, list[float]] = {"val": [], "test": []}
    with tempfile.TemporaryDirectory() as scratch:
        out = args.out or Path(scratch)
        for seed in range(args.seeds):
            metrics = train(seed, out / f"seed-{seed}").metrics
            for stage, values in scores.items():
                values.append(100 * metrics[f"{stage}/accuracy"])
            print(
                f"seed {seed}: val {scores['val'][-1]:.1f}, test {scores['test'][-1]:.1f}",
                flush=True,
            )
        (out / "summary.json").write_text(json.dumps({"name": name, **scores}))
    mean, deviation = statistics.mean(scores["test"]), statistics.pstdev(scores["test"])
    print(f"{name}: {mean:.2f} +- {deviation:.2f} over {args.seeds} seeds (published: {published})")
