"""The table, files and plot that sum up the runs of a comparison."""

import statistics
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from rich import box
from rich.table import Table
from scipy import stats

from lightning_gnn._support.files import replacing
from lightning_gnn._support.terminal import console
from lightning_gnn.diagnostics import report
from lightning_gnn.errors import printable, warn
from lightning_gnn.training.inference.predictions import write_csv

BASELINE = "(baseline)"
_SCHEMA = pa.schema(
    {"model": pa.string(), "metric": pa.string(), "runs": pa.int64()}
    | dict.fromkeys(("mean", "std", "val", "difference", "margin"), pa.float64())
)


class Run(NamedTuple):
    """The result of one model with one seed."""

    model: str
    seed: int
    metrics: dict[str, float]
    fingerprints: dict[str, str]


def write(runs: list[Run], metric: str, out: Path, verbose: bool) -> pa.Table:
    """Write ``runs.csv``, ``comparison.csv`` and ``comparison.html``, and return the table."""
    _warn_of_other_splits(runs)
    scores: dict[str, list[tuple[float, float]]] = {}
    for run in runs:
        pair = run.metrics[f"val/{metric}"], run.metrics[f"test/{metric}"]
        scores.setdefault(run.model, []).append(pair)
    of_first = [run.metrics for run in runs if run.model == runs[0].model]
    if all(f"test/baseline/{metric}" in metrics for metrics in of_first):
        scores[BASELINE] = [
            (metrics[f"val/baseline/{metric}"], metrics[f"test/baseline/{metric}"])
            for metrics in of_first
        ]
    tests = {name: [test for _, test in pairs] for name, pairs in scores.items()}
    reference = runs[0].model
    rows = [
        {"model": name, "metric": metric, "val": statistics.fmean(val for val, _ in scores[name])}
        | _statistics(tests[name], None if name == reference else tests[reference])
        for name in scores
    ]
    table = pa.Table.from_pylist(rows, _SCHEMA)

    names = dict.fromkeys(name for run in runs for name in run.metrics)
    singles = [{"model": r.model, "seed": r.seed} | names | r.metrics for r in runs]
    write_csv(pa.Table.from_pylist(singles), out / "runs.csv")
    write_csv(table, out / "comparison.csv")
    head = ["", f"test {metric}", f"difference from {reference}", f"val {metric}", "runs"]
    cells = [_cells(row) for row in rows]
    note = "Scores are mean ± standard deviation, and differences mean ± 95% margin at equal seeds."
    with replacing(out / "comparison.html") as file:
        file.write(report.comparison_page(head, cells, note, tests, metric))
    if verbose:
        _show(head, cells, [note, f"Written to {out}; the plot is in {out / 'comparison.html'}"])
    return table


def _statistics(scores: list[float], reference: list[float] | None) -> dict[str, Any]:
    count = len(scores)
    row = {"runs": count, "mean": statistics.fmean(scores)}
    if count > 1:
        row["std"] = statistics.stdev(scores)
    if reference is not None:
        differences = [score - other for score, other in zip(scores, reference, strict=True)]
        row["difference"] = statistics.fmean(differences)
        if count > 1:
            standard_error = statistics.stdev(differences) / count**0.5
            row["margin"] = float(stats.t.ppf(0.975, count - 1)) * standard_error
    return row


def _cells(row: dict[str, Any]) -> list[str]:
    def with_spread(value: str, spread: str, sign: str) -> str:
        if value not in row:
            return ""
        return f"{row[value]:{sign}.4f}" + (f" ± {row[spread]:.4f}" if spread in row else "")

    mean, difference = with_spread("mean", "std", ""), with_spread("difference", "margin", "+")
    return [row["model"], mean, difference, f"{row['val']:.4f}", str(row["runs"])]


def _show(head: list[str], rows: list[list[str]], notes: list[str]) -> None:
    table = Table("", box=box.SIMPLE_HEAD)
    for title in head[1:]:
        table.add_column(printable(title), justify="right")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)
    for note in notes:
        console().print(printable(note), soft_wrap=True)


def _warn_of_other_splits(runs: list[Run]) -> None:
    first = {run.seed: run for run in runs if run.model == runs[0].model}
    for run in runs:
        if run.fingerprints["split"] != first[run.seed].fingerprints["split"]:
            warn(
                f"{run.model!r} and {runs[0].model!r} were tested on different splits, so their "
                "difference is not only that of the models. Give them the same task and data."
            )
            return
