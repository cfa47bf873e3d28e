"""Checks on how the data was read: the dataset's decisions, and features from the future."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.hindsight import filled_in_later
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Column, Graph, features, timeline, timescale
from lightning_gnn.graph.schema import SCALED, starts

# The most rows whose dates are compared with their times, and the most numbers in them.
ROWS = 20_000
NUMBERS = 20_000_000


def reading(trial: Trial) -> Finding:
    """Reports the record that the dataset's summary and warnings come from."""
    decisions = trial.prepared.source.decisions
    if not decisions:
        raise NotApplicable("The dataset left nothing to be guessed.")
    if doubts := [decision for decision in decisions if decision.remedy]:
        texts, remedies = zip(*((doubt.text, doubt.remedy) for doubt in doubts), strict=True)
        return Finding("warn", "\n".join(texts), " ".join(dict.fromkeys(remedies)))
    return Finding("pass", f"None of the dataset's {len(decisions)} decisions is in doubt.")


def future_features(trial: Trial) -> Finding:
    """Looks for a date that is later than its row's time, and for totals over the future."""
    graph, train = trial.data.graph, trial.raw.stages["train"]
    if graph.label_rows and (finding := filled_in_later(graph, train)):
        return finding
    compared = []
    for column, dates, times in _dates_with_times(graph):
        # Features have single precision, around their mean.
        is_later = dates > times + 1e-6 * (np.abs(dates - column.mean) + column.scale)
        if is_later.mean() > 0.5:
            return Finding(
                "warn",
                f"The feature {column} is later than its row's time in {is_later.mean():.0%} of "
                "the rows that have it, so it was probably filled in afterwards.",
                "Unless it was known in advance, as a due date is, list it in ignore.",
            )
        compared.append(str(column))
    if graph.label_rows:
        return Finding("pass", "No column looks as if it was filled in after the cut-offs.")
    if not compared:
        raise NotApplicable("No row with a time has a date among its features.")
    return Finding("pass", f"{', '.join(compared)} mostly lie(s) before the time of the row.")


def _dates_with_times(graph: Graph) -> Iterator[tuple[Column, Array, Array]]:
    """Each feature that holds points in time, and its rows' times in the same unit."""
    schema = graph.schema
    for columns, x, all_times in (
        (schema.columns, graph.features, timeline.node_times(graph)),
        (schema.edge_columns, graph.edge_attrs.get("edge_attr"), timeline.edge_times(graph)),
    ):
        if x is None or all_times is None or not (scale := timescale.scale_of(all_times)):
            continue
        rows = spread(len(all_times), min(ROWS, max(100, NUMBERS // x.shape[1])))
        matrix = features.dense(features.take(x, rows))
        for column, start in starts(columns):
            if column.kind not in (*SCALED, "age"):
                continue
            values = matrix[:, start : start + column.width].double()
            known = (
                values[:, -1] == 0 if column.flagged else torch.ones(len(rows), dtype=torch.bool)
            )
            if column.owner:
                known &= graph.node_attrs["node_type"][rows] == schema.node_types.index(
                    column.owner
                )
            if column.kind == "age":  # it is in the unit of the times, and 0 where it is missing
                known &= (values[:, 0] != 0) & torch.from_numpy(all_times[rows] > all_times.min())
            dates = column.mean + column.scale * values[known, 0].numpy()
            dates_scale = timescale.scale_of(dates)
            unit = "seconds" if column.kind == "date" else dates_scale and dates_scale.unit
            times = all_times[rows[known].numpy()].astype(np.float64)
            if unit in timescale.PER_SECOND and scale.unit in timescale.PER_SECOND:
                times *= timescale.PER_SECOND[unit] / timescale.PER_SECOND[scale.unit]
            elif (not unit or unit != scale.unit) and column.kind != "age":
                continue
            if len(dates):
                yield column, dates, times
